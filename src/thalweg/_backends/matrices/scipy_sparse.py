"""A SciPy CSR or CSC matrix without repeated entries: in SciPy's own terms, and in Cython."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from ... import _kernels
from ..._typing import Array, Floats, Indices
from ..space import HOST
from .base import Matrix, Moments, weighted
from .compressed import CompressedMatrix
from .scipy_formats import by_rarest_column, lines

# Up to this many shifted columns are held beside X. Each adds a pass to every Gram matrix.
MAX_PATCHED = 16
# A matrix with fewer entries is quicker to copy.
MIN_PATCHED_ENTRIES = 2**17
# Interleaving vectors takes a cache line for each position, which needs this many entries to pay.
INTERLEAVED_ENTRIES = 2
# Copying a tall matrix into a `Table` takes about this many passes, so it waits for as many.
TABLE_PASSES = 2
# It may have this many places for each entry. It is then no larger than float64 CSR.
MAX_PADDING = 1.5
# Its passes are then this many times as quick.
TABLE_SPEED = 2.5
# With fewer rows, a pass is mostly calls.
MIN_COPIED_ROWS = 2**13
# With fewer columns for each entry of a row, a QR of whole rows is quicker than picking them out.
COLUMNS_PER_ENTRY = 64


class SparseMatrix(CompressedMatrix):
    """The plain implementation, and the reference in tests."""

    name = "SciPy sparse"
    space = HOST

    def __init__(self, X: Any, shift: Floats | None = None) -> None:
        self._X, self.shape, self.entries = X, X.shape, int(X.nnz)
        self.single, self._index_bytes = X.dtype == np.float32, X.indices.itemsize
        self.shift = np.zeros(self.shape[1]) if shift is None else shift

    def _like(self, X: Any, shift: Floats | None = None) -> Any:
        """Another matrix of this backend."""
        return SparseMatrix(X, shift)

    def take(self, columns: Indices) -> Self:
        return self._like(self._X[:, columns], self.shift[columns])

    def take_rows(self, rows: Indices) -> Self:
        return self._like(self._X[rows].tocsr(), self.shift)

    def shifted(self, shift: Floats, weights: Floats | None) -> Self:
        """This fills in the shifted columns, so it is meant for those that are nearly full."""
        if not shift.any():
            return self
        counted = np.ones(self.shape[0]) if weights is None else np.sign(weights)
        fill = sp.csr_array(counted[:, None]) @ sp.csr_array(shift[None, :])
        return self._like(self._X - fill, self.shift + shift)

    def scaled(self, factors: Floats) -> Self:
        return self._like((self._X @ sp.diags_array(factors)).asformat(self._X.format))

    def rows(self, start: int, stop: int) -> Floats:
        return self._X[start:stop].toarray().astype(np.float64, copy=False)

    def matvec(self, w: Floats) -> Floats:
        return self._X @ w

    def rmatvec(self, r: Floats) -> Floats:
        return self._X.T @ r

    def matmat(self, W: Floats) -> Floats:
        return np.ascontiguousarray((self._X @ W.T).T)

    def rmatmat(self, R: Floats) -> Floats:
        return np.ascontiguousarray((self._X.T @ R.T).T)

    def row_squares(self, factors: Floats) -> Floats:
        return self._with(np.square(self._X.data, dtype=np.float64)) @ factors

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        s = np.ones(self.shape[0]) if weights is None else weights
        X = self._with(self._X.data.astype(np.float64, copy=False))
        return Moments(X.T @ (s * y), X.T @ s, self._with(X.data**2).T @ s)

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        s = np.ones(self.shape[0]) if weights is None else weights
        return (self._X[:, start:].T @ sp.diags_array(s) @ self._X).toarray(order="C")

    def row_gram(self, factors: Floats | None = None) -> Floats:
        return self._like(self._X.T).gram(factors)

    def max_abs(self) -> Floats:
        return self._host(self._with(np.abs(self._X.data)).max(axis=0).toarray()).ravel()

    def first_nonfinite(self) -> tuple[int, int, float] | None:
        X = self._X.tocoo()
        bad = np.flatnonzero(~np.isfinite(X.data))
        if not len(bad):
            return None
        first = bad[np.lexsort((X.col[bad], X.row[bad]))[0]]
        return int(X.row[first]), int(X.col[first]), float(X.data[first])

    def sparse_copy(self) -> Any:
        return sp.csr_array(self._X, dtype=np.float64, copy=True)

    def _with(self, data: Floats) -> Any:
        # SciPy sorts indices in place whenever it likes, and these may be the caller's.
        return type(self._X)((data, self._X.indices.copy(), self._X.indptr.copy()), self.shape)


class CompiledSparseMatrix(SparseMatrix):
    """Uses either layout as it comes. A subset of columns is a compact CSR copy.

    A table of dummies that is read again and again is also copied, into a quicker layout.
    """

    name = "Cython sparse"
    _passes = 0
    _copy: "_kernels.table.Table | None" = None

    def __init__(self, X: Any, shift: Floats | None = None) -> None:
        super().__init__(X, shift)
        self._by_rows = X.format == "csr"

    @cached_property
    def _lines(self) -> Any:
        return lines(self._X)

    @property
    def gram_passes(self) -> float:
        return super().gram_passes * self.speed

    def _next_pass(self) -> "_kernels.table.Table | None":
        """Count a pass, make the copy once that is due, and return it if there is one."""
        self._passes += 1
        if self._passes == TABLE_PASSES + 1 and self._may_be_table():
            places = MAX_PADDING * self.entries / self.shape[0]
            self._copy = _kernels.table.of_sparse(self.sparse_rows(), self.shape[1], places)
            self.speed = 1.0 if self._copy is None else TABLE_SPEED
        return self._copy

    def _may_be_table(self) -> bool:
        """In CSC, few columns may end on another value than they start. Text needs no transpose."""
        (n, p), data, ends = self.shape, self._X.data, self._X.indptr
        if not (tall := n >= max(p, MIN_COPIED_ROWS)) or self._by_rows:
            return tall
        filled = np.flatnonzero(np.diff(ends))
        varying = data[ends[filled]] != data[ends[filled + 1] - 1]
        return int(np.count_nonzero(varying)) < self.entries / n

    def _like(self, X: Any, shift: Floats | None = None) -> Any:
        return CompiledSparseMatrix(X, shift)

    def shifted(self, shift: Floats, weights: Floats | None) -> Any:
        places = np.flatnonzero(shift)
        if not 0 < len(places) <= MAX_PATCHED or self.entries < MIN_PATCHED_ENTRIES:
            return super().shifted(shift, weights)
        patch = SparseMatrix.shifted(self.take(places), shift[places], weights)
        return PatchedSparseMatrix(self, places, patch)

    def take(self, columns: Indices) -> Self:
        part = self._lines.select(columns) if self._by_rows else self._lines.transpose(columns)
        # Pointers as narrow as the indices keep SciPy from widening those into a copy.
        indptr = part.indptr.astype(part.indices.dtype, copy=False)
        X = sp.csr_array((part.data, part.indices, indptr), shape=(self.shape[0], len(columns)))
        return self._like(X, self.shift[columns])

    def matvec(self, w: Floats) -> Floats:
        if table := self._next_pass():
            return table.gather(w)
        return self._lines.gather(w) if self._by_rows else self._lines.scatter(w)

    def rmatvec(self, r: Floats) -> Floats:
        if table := self._next_pass():
            return table.scatter(r)
        return self._lines.scatter(r) if self._by_rows else self._lines.gather(r)

    def matmat(self, W: Floats) -> Floats:
        product = self._product(W, scatter=not self._by_rows)
        return Matrix.matmat(self, W) if product is None else product

    def rmatmat(self, R: Floats) -> Floats:
        product = self._product(R, scatter=self._by_rows)
        return Matrix.rmatmat(self, R) if product is None else product

    def _product(self, vectors: Floats, scatter: bool) -> Floats | None:
        """For all the vectors at once, or None if a pass for each is quicker."""
        length = self.shape[1 if self._by_rows else 0]
        if len(vectors) < 2 or self.entries < INTERLEAVED_ENTRIES * length:
            return None
        return _kernels.sparse_products.product(self._lines, length, vectors, scatter)

    def row_squares(self, factors: Floats) -> Floats:
        # The last of the moments, with the roles of rows and columns exchanged.
        return self._lines.moments(factors, factors, not self._by_rows)[2]

    def _qr_blocks(
        self, height: int, weights: Floats | None, mean: Floats | None
    ) -> Iterator[Floats]:
        """Rows that share their rarest column go together, so a block of dummies meets few columns.

        Its other columns are constant, so a QR of those few and a column of ones shortens it.
        """
        n, p = self.shape
        if n <= p or p < COLUMNS_PER_ENTRY * max(self.entries / n, 1):
            yield from super()._qr_blocks(height, weights, mean)
            return
        X, waiting = self._X.tocsr(), []
        mean, order = np.zeros(p) if mean is None else mean, by_rarest_column(X)
        for start in range(0, n, height):
            part = X[rows := order[start : start + height]]
            met = np.unique(part.indices)
            block = np.c_[part[:, met].toarray() - mean[met], np.ones(len(rows))]
            block = block if weights is None else block * np.sqrt(weights[rows, None])
            block = self._triangle(block) if 2 * len(met) < p else block
            waiting.append(np.outer(block[:, -1], -mean))
            waiting[-1][:, met] = block[:, :-1]
            if sum(map(len, waiting)) >= height or start + height >= n:
                yield np.concatenate(waiting)
                waiting.clear()

    def _triangle(self, block: Floats) -> Floats:
        zeros = np.zeros(block.shape[1])
        return _kernels.qr.triangle(np.ascontiguousarray(block), None, zeros, None, None)

    def normal(self, v: Floats, weights: Floats | None) -> Floats:
        if table := self._next_pass():
            return table.normal(v, weights)
        return self._lines.normal(v, weights) if self._by_rows else super().normal(v, weights)

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        if table := self._next_pass():
            return Moments(*table.moments(weighted(y, weights), weights))
        return Moments(*self._lines.moments(weighted(y, weights), weights, self._by_rows))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        return self.sparse_rows().gram(weights, start)

    def sparse_rows(self) -> Any:
        return self._lines if self._by_rows else self._lines.transpose(np.arange(self.shape[1]))


class PatchedSparseMatrix(CompiledSparseMatrix):
    """A matrix with a few columns replaced, which saves a copy of all the others.

    Only the operations that are not listed here make that copy.
    """

    def __init__(self, base: CompiledSparseMatrix, places: Indices, patch: SparseMatrix) -> None:
        self._base, self._places, self._patch = base, places, patch
        self.shape, self.entries, self.single = base.shape, base.entries, base.single
        self._by_rows, self._index_bytes = base._by_rows, base._index_bytes
        self.shift = self._patched(base.shift.copy(), patch.shift)

    def _patched(self, values: Array, replacements: Array) -> Array:
        values[..., self._places] = replacements
        return values

    @cached_property
    def _X(self) -> Any:
        p = self.shape[1]
        columns = self._patched(np.arange(p), p + np.arange(len(self._places)))
        return sp.hstack([self._base._X, self._patch._X], self._base._X.format)[:, columns]

    def shifted(self, shift: Floats, weights: Floats | None) -> Any:
        if np.delete(shift, self._places).any():
            return CompiledSparseMatrix(self._X, self.shift).shifted(shift, weights)
        patch = SparseMatrix.shifted(self._patch, shift[self._places], weights)
        return PatchedSparseMatrix(self._base, self._places, patch)

    def take(self, columns: Indices) -> Any:
        part, places = self._base.take(columns), np.flatnonzero(np.isin(columns, self._places))
        if not len(places):
            return part
        chosen = np.argmax(columns[places, None] == self._places, axis=1)
        return PatchedSparseMatrix(part, places, self._patch.take(chosen))

    def matvec(self, w: Floats) -> Floats:
        result = self._base.matvec(self._patched(w.copy(), np.zeros(1)))
        result += self._patch.matvec(w[self._places])
        return result

    def rmatvec(self, r: Floats) -> Floats:
        return self._patched(self._base.rmatvec(r), self._patch.rmatvec(r))

    def matmat(self, W: Floats) -> Floats:
        result = self._base.matmat(self._patched(W.copy(), np.zeros(1)))
        result += self._patch.matmat(np.ascontiguousarray(W[:, self._places]))
        return result

    def rmatmat(self, R: Floats) -> Floats:
        return self._patched(self._base.rmatmat(R), self._patch.rmatmat(R))

    def normal(self, v: Floats, weights: Floats | None) -> Floats:
        return Matrix.normal(self, v, weights)

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        parts = self._base.moments(y, weights), self._patch.moments(y, weights)
        return Moments(*self._patched(*(np.array(part[:3]) for part in parts)))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        gram = self._base.gram(weights, start)
        for place, unit in zip(self._places, np.eye(len(self._places)), strict=True):
            products = self.rmatvec(weighted(self._patch.matvec(unit), weights))
            gram[:, place] = products[start:]
            if place >= start:
                gram[place - start] = products
        return gram
