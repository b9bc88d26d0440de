"""A SciPy CSR or CSC matrix without repeated entries: in SciPy's own terms, and in Cython."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from ... import _kernels
from ..._typing import Floats, Indices
from ..dispatch import HOST
from .base import Matrix, Moments, weighted


class SparseMatrix(Matrix):
    """The plain implementation, and the reference in tests."""

    name = "SciPy sparse"
    space = HOST
    take_copies = True

    def __init__(self, X: Any, shift: Floats | None = None) -> None:
        self._X, self.shape, self.entries = X, X.shape, int(X.nnz)
        self.single = X.dtype == np.float32
        self.shift = np.zeros(self.shape[1]) if shift is None else shift

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.entries * self._X.indices.itemsize

    @property
    def gram_passes(self) -> float:
        return 2 + self.entries / self.shape[0]  # each entry meets the others of its row

    def take(self, columns: Indices) -> Self:
        return type(self)(self._X[:, columns], self.shift[columns])

    def take_rows(self, rows: Indices) -> Self:
        return type(self)(self._X[rows].tocsr(), self.shift)

    def shifted(self, shift: Floats, weights: Floats | None) -> Self:
        """This fills in the shifted columns, so it is meant for those that are nearly full."""
        if not shift.any():
            return self
        counted = np.ones(self.shape[0]) if weights is None else np.sign(weights)
        fill = sp.csr_array(counted[:, None]) @ sp.csr_array(shift[None, :])
        return type(self)(self._X - fill, self.shift + shift)

    def scaled(self, factors: Floats) -> Self:
        return type(self)((self._X @ sp.diags_array(factors)).asformat(self._X.format))

    def rough_centre(self) -> Floats:
        return np.zeros(self.shape[1])

    def rows(self, start: int, stop: int) -> Floats:
        return self._X[start:stop].toarray().astype(np.float64, copy=False)

    def matvec(self, w: Floats) -> Floats:
        return self._X @ w

    def rmatvec(self, r: Floats) -> Floats:
        return self._X.T @ r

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
        return type(self)(self._X.T).gram(factors)

    def max_abs(self) -> Floats:
        return self._host(self._with(np.abs(self._X.data)).max(axis=0).toarray()).ravel()

    def first_nonfinite(self) -> tuple[int, int, float] | None:
        X = self._X.tocoo()
        bad = np.flatnonzero(~np.isfinite(X.data))
        if not len(bad):
            return None
        first = bad[np.lexsort((X.col[bad], X.row[bad]))[0]]
        return int(X.row[first]), int(X.col[first]), float(X.data[first])

    def _with(self, data: Floats) -> Any:
        # SciPy sorts indices in place whenever it likes, and these may be the caller's.
        return type(self._X)((data, self._X.indices.copy(), self._X.indptr.copy()), self.shape)


class CompiledSparseMatrix(SparseMatrix):
    """Uses either layout as it comes. A subset of columns is a compact CSR copy."""

    name = "Cython sparse"

    def __init__(self, X: Any, shift: Floats | None = None) -> None:
        super().__init__(X, shift)
        self._by_rows = X.format == "csr"
        self._lines = lines(X)

    def take(self, columns: Indices) -> Self:
        part = self._lines.select(columns) if self._by_rows else self._lines.transpose(columns)
        # Pointers as narrow as the indices keep SciPy from widening those into a copy.
        indptr = part.indptr.astype(part.indices.dtype, copy=False)
        X = sp.csr_array((part.data, part.indices, indptr), shape=(self.shape[0], len(columns)))
        return type(self)(X, self.shift[columns])

    def matvec(self, w: Floats) -> Floats:
        return self._lines.gather(w) if self._by_rows else self._lines.scatter(w)

    def rmatvec(self, r: Floats) -> Floats:
        return self._lines.scatter(r) if self._by_rows else self._lines.gather(r)

    def row_squares(self, factors: Floats) -> Floats:
        # The last of the moments, with the roles of rows and columns exchanged.
        return self._lines.moments(factors, factors, not self._by_rows)[2]

    def _triangle(self, block: Floats) -> Floats:
        zeros = np.zeros(self.shape[1])
        return _kernels.qr.triangle(np.ascontiguousarray(block), None, zeros, None, None)

    def normal(self, v: Floats, weights: Floats | None) -> Floats:
        return self._lines.normal(v, weights) if self._by_rows else super().normal(v, weights)

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        return Moments(*self._lines.moments(weighted(y, weights), weights, self._by_rows))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        return self.sparse_rows().gram(weights, start)

    def sparse_rows(self) -> Any:
        return self._lines if self._by_rows else self._lines.transpose(np.arange(self.shape[1]))


def lines(X: Any) -> Any:
    """The kernels' view of a CSR or CSC matrix whose pointers are known to be sound."""
    data, indices = (np.require(array, requirements=["C", "A"]) for array in (X.data, X.indices))
    length = X.shape[1] if X.format == "csr" else X.shape[0]
    return _kernels.sparse.Lines(data, indices, np.require(X.indptr, np.intp, ["C", "A"]), length)


def compressed(name: str, X: Any) -> Any:
    """Any SciPy sparse matrix as CSR or CSC of float32 or float64, checked and without repeats."""
    if X.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real, but its dtype is {X.dtype}")
    dtype = np.float32 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else np.float64
    logical = X.dtype.kind == "b"  # repeated entries add up, but two trues make one
    try:
        clean = _rebuilt(X, dtype)
        out_of_range, repeats = lines(clean).inspect()
        if out_of_range:
            raise ValueError("an index is out of range")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None
    if repeats:
        clean = clean.copy()
        clean.sum_duplicates()
    if logical:
        np.sign(clean.data, out=clean.data)
    return clean


def _rebuilt(X: Any, dtype: Any) -> Any:
    """X as CSR or CSC with sound pointers. SciPy's conversions trust what is checked here."""
    if X.format in ("csr", "csc"):
        _check_pointers(X, X.shape[0] if X.format == "csr" else X.shape[1])
        layout = sp.csr_array if X.format == "csr" else sp.csc_array
        return layout((X.data.astype(dtype, copy=False), X.indices, X.indptr), shape=X.shape)
    if X.format == "bsr":
        _check_pointers(X, X.shape[0] // X.blocksize[0])
        X = sp.bsr_array((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format()
    elif X.format == "dia":
        X = sp.dia_array((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = [len(row) for row in X.rows]
        if len(lengths) != X.shape[0] or lengths != [len(row) for row in X.data]:
            raise ValueError("its rows do not fit its entries")
    X = X.tocoo()
    _check_integers(*X.coords)
    return sp.coo_array((X.data.astype(dtype, copy=False), X.coords), shape=X.shape).tocsr()


def _check_pointers(X: Any, count: int) -> None:
    _check_integers(X.indices, X.indptr)
    ends, stored = X.indptr, min(len(X.data), len(X.indices))
    if len(ends) != count + 1 or ends[0] or ends[-1] > stored or (ends[1:] < ends[:-1]).any():
        raise ValueError("indptr does not fit its entries")


def _check_integers(*arrays: Any) -> None:
    if any(array.dtype.kind not in "iu" or array.ndim != 1 for array in arrays):
        raise ValueError("its indices are not vectors of integers")
