"""A `cupyx` sparse matrix, served by the CUDA kernels."""

from functools import cached_property
from typing import Any, Self

import cupy
import numpy as np
import scipy.sparse as sp

from ..._kernels.cuda.sparse import Lines
from ..._typing import Array, Floats, Indices
from ..space import Space
from .compressed import CompressedMatrix, corrupt, stored_dtype
from .cupy_dense import OnCupy

# Indices are stored in 32 bits, since every pass reads them. Offsets into them have 64.
MAX_LENGTH = 2**31 - 2


class CupySparseMatrix(OnCupy, CompressedMatrix):
    """Held both by rows and by columns, so that every product is a sum in a fixed order.

    cuSPARSE would sum float32 in float32. A subset makes its second layout when it first needs it.
    """

    name = "CUDA sparse"
    _index_bytes = 4

    def __init__(
        self, space: Space, rows: Lines | None, columns: Lines | None, shift: Floats | None = None
    ) -> None:
        if rows is not None:
            self._rows, self.shape, data = rows, (rows.count, rows.length), rows.data
        if columns is not None:
            self._columns, self.shape, data = columns, (columns.length, columns.count), columns.data
        self.space, self.entries, self.single = space, len(data), data.dtype == np.float32
        self.shift = np.zeros(self.shape[1]) if shift is None else shift

    @cached_property
    def _rows(self) -> Lines:
        return self._columns.transposed()

    @cached_property
    def _columns(self) -> Lines:
        return self._rows.transposed()

    def take(self, columns: Indices) -> Self:
        part = self._columns.select(self.space.asarray(columns))
        return type(self)(self.space, None, part, self.shift[columns])

    def take_rows(self, rows: Array) -> Self:
        return type(self)(self.space, self._rows.select(rows), None, self.shift)

    def shifted(self, shift: Floats, weights: Array | None) -> Self:
        """This fills in the shifted columns, so it is meant for those that are nearly full."""
        if not shift.any():
            return self
        own, moved = self._columns, self.space.asarray(np.flatnonzero(shift), np.int32)
        counted = cupy.arange(self.shape[0]) if weights is None else cupy.nonzero(weights)[0]
        i, j = cupy.tile(counted.astype(np.int32), len(moved)), cupy.repeat(moved, len(counted))
        pairs = (own.data, self.space.asarray(-shift)[j]), (own.indices, i), (own.owners(), j)
        data, i, j = (cupy.concatenate(pair) for pair in pairs)
        columns = Lines.of_entries(data, i, j, self.shape).transposed().merged()
        return type(self)(self.space, None, columns, self.shift + shift)

    def scaled(self, factors: Floats) -> Self:
        own = self._rows
        data = own.data * self.space.asarray(factors)[own.indices]
        return type(self)(self.space, Lines(data, own.indices, own.bounds, own.length), None)

    def rows(self, start: int, stop: int) -> Array:
        part = self._rows.select(cupy.arange(start, stop))
        block = cupy.zeros((stop - start, self.shape[1]))
        block[part.owners(), part.indices] = part.data
        return block

    def matvec(self, w: Floats) -> Array:
        return self._rows.gather(w)

    def rmatvec(self, r: Array) -> Floats:
        return self._columns.gather(r).get()

    def rmatmat(self, R: Array) -> Floats:
        return cupy.stack([self._columns.gather(r) for r in R]).get()

    def row_squares(self, factors: Floats) -> Array:
        return self._rows.gather(factors, squared=True)

    def _moments(self, y: Array, weights: Array | None) -> Array:
        return self._columns.moments(y, weights)

    def _gram(self, weights: Array | None, start: int) -> Array:
        return self._columns.gram(self._rows, weights, start)

    def row_gram(self, factors: Floats | None = None) -> Floats:
        return self._rows.gram(self._columns, factors, 0).get()

    def sparse_copy(self) -> Any:
        own = self._rows
        parts = own.data.get(), own.indices.get(), own.bounds.get()
        return sp.csr_array(parts, shape=self.shape, dtype=np.float64)

    def max_abs(self) -> Floats:
        own = self._columns
        largest = cupy.zeros(self.shape[1], own.data.dtype)
        cupy.maximum.at(largest, own.owners(), cupy.abs(own.data))
        return self._host(largest)

    def first_nonfinite(self) -> tuple[int, int, float] | None:
        own = self._rows
        bad = cupy.nonzero(~cupy.isfinite(own.data))[0]
        if not len(bad):
            return None
        places = own.owners()[bad].astype(np.int64) * own.length + own.indices[bad]
        first = int(places.argmin())
        return *divmod(int(places[first]), own.length), float(own.data[int(bad[first])])


def as_sparse_matrix(name: str, X: Any, space: Space) -> CupySparseMatrix:
    """Any `cupyx` sparse matrix, checked and without repeats.

    A kernel that read through a bad index would leave the whole process without its GPU.
    """
    dtype = stored_dtype(name, X)
    if max(X.shape) > MAX_LENGTH:
        raise ValueError(f"{name} has shape {X.shape}; on a GPU, the limit is {MAX_LENGTH} a side")
    X = X if X.format in ("csr", "csc", "coo") else X.tocsc()
    count, length = X.shape[::-1] if X.format == "csc" else X.shape
    if X.format == "coo":
        owners, indices = _indices(name, X.row, count), _indices(name, X.col, length)
        lines = Lines.of_entries(X.data.astype(dtype, copy=False), owners, indices, X.shape)
    else:
        bounds = X.indptr.astype(np.int64)
        size = int(bounds[-1]) if len(bounds) == count + 1 else -1
        stored = min(len(X.data), len(X.indices))
        if not 0 <= size <= stored or (bounds[0] != 0) | (cupy.diff(bounds) < 0).any():
            raise corrupt(name, "indptr does not fit its entries")
        data = X.data[:size].astype(dtype, copy=False)
        lines = Lines(data, _indices(name, X.indices[:size], length), bounds, length)
    crossing = lines.transposed()
    if (merged := crossing.merged()) is not crossing:
        if X.dtype.kind == "b":  # two trues make one
            cupy.sign(merged.data, out=merged.data)
        lines, crossing = merged.transposed(), merged
    return CupySparseMatrix(space, *((crossing, lines) if X.format == "csc" else (lines, crossing)))


def _indices(name: str, indices: Array, length: int) -> Array:
    if ((indices < 0) | (indices >= length)).any():
        raise corrupt(name, "an index is out of range")
    return indices.astype(np.int32, copy=False)
