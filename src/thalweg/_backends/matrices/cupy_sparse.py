"""A `cupyx` sparse matrix, served by the CUDA kernels."""

from functools import cached_property
from typing import Any, Self

import cupy
import numpy as np
import scipy.sparse as sp

from ..._kernels.cuda.sparse import Lines
from ..._typing import Array, Floats, Indices
from ..cuda_space import CudaSpace
from ..space import Space
from .compressed import CompressedMatrix, corrupt, stored_dtype
from .cupy_dense import OnCupy

# Indices are stored in 32 bits, since every pass reads them. Offsets into them have 64.
MAX_LENGTH = 2**31 - 2


class CupySparseMatrix(OnCupy, CompressedMatrix):
    """Held both by rows and by columns, so that every product is a sum in a fixed order.

    cuSPARSE would sum float32 in float32. The second layout is sorted out on its first use.
    """

    name = "CUDA sparse"
    _index_bytes = 4

    def __init__(
        self,
        space: CudaSpace,
        rows: Lines | None,
        columns: Lines | None,
        shift: Floats | None = None,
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
        (n, p), moved = self.shape, np.flatnonzero(shift)
        own = self._columns.select(self.space.asarray(moved))
        counted = cupy.arange(n) if weights is None else cupy.nonzero(weights)[0]
        i = cupy.tile(counted.astype(np.int32), len(moved))
        j = cupy.repeat(cupy.arange(len(moved), dtype=np.int32), len(counted))
        pairs = (
            (own.data, self.space.asarray(-shift[moved])[j]),
            (own.indices, i),
            (own.owners(), j),
        )
        data, i, j = (cupy.concatenate(pair) for pair in pairs)
        filled = Lines.of_entries(data, i, j, (n, len(moved))).transposed().merged()
        order = np.arange(p)
        order[moved] = p + np.arange(len(moved))
        columns = self._columns.joined(filled).select(self.space.asarray(order))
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

    def _rmatvec(self, r: Array) -> Array:
        return self._columns.gather(r)

    def rmatmat(self, R: Array) -> Floats:
        return cupy.stack([self._columns.gather(r) for r in R]).get()

    def row_squares(self, factors: Floats) -> Array:
        return self._rows.gather(factors, squared=True)

    def _moments(self, y: Array, weights: Array | None) -> Array:
        return self._columns.moments(y, weights)

    def _gram(self, weights: Array | None, start: int) -> Array:
        own = self._columns
        return (own.select(cupy.arange(start, own.count)) if start else own).gram(
            self._rows, weights
        )

    def row_gram(self, factors: Floats | None = None) -> Floats:
        return self.space.to_host(self._rows.gram(self._columns, factors))

    def sparse_copy(self) -> Any:
        own = self._rows
        parts = own.data.get(), own.indices.get(), own.bounds.get()
        return sp.csr_array(parts, shape=self.shape, dtype=np.float64)

    def max_abs(self) -> Floats:
        return self._host(self._columns.max_abs())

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
    # There is no generic code for these, so they take the kernels even where that is forced.
    dtype, space = stored_dtype(name, X), CudaSpace(space.xp, space.device)
    if max(X.shape) > MAX_LENGTH:
        raise ValueError(f"{name} has shape {X.shape}; on a GPU, the limit is {MAX_LENGTH} a side")
    lines: Lines | None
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
    crossing = None
    if not space.all(lines.rising()):
        crossing = lines.transposed()
        if not space.all(crossing.rising()):
            lines, crossing = None, crossing.merged()
            if X.dtype.kind == "b":  # two trues make one
                cupy.sign(crossing.data, out=crossing.data)
    return CupySparseMatrix(space, *((crossing, lines) if X.format == "csc" else (lines, crossing)))


def _indices(name: str, indices: Array, length: int) -> Array:
    if ((indices < 0) | (indices >= length)).any():
        raise corrupt(name, "an index is out of range")
    return indices.astype(np.int32, copy=False)
