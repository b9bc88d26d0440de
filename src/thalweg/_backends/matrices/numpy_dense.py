"""A C- or Fortran-contiguous NumPy matrix, served by the Cython kernels."""

from typing import Any, Self

import numpy as np

from ... import _kernels
from ..._typing import Array, Floats, Indices
from .array_api import ArrayApiMatrix
from .base import Matrix, Moments, weighted

# Fewer vectors than the first take a pass each. Up to the second they share one, and more repay
# packing X, as do rows or columns that are shorter than the third.
MIN_SHARED, MAX_UNPACKED, SHORT_LINE = 3, 32, 16
# The most columns for which a block of rows fits the cache and is still read in long runs.
FUSED_COLUMNS = {"C": 2048, "F": 128}
# With fewer columns, a Gram matrix waits for memory, so single precision gains little.
MIN_ROUGH_COLUMNS = 48
# With many, it takes this share of the time.
ROUGH_SHARE = 0.6
# Sums of squares within this factor of 1 lose nothing to the range of float32.
ROUGH_SQUARES = 1e24

# Picking more than this share of a row's entries takes longer than streaming all of them.
WHOLE_ROW_SHARE = 1 / 16
# A matrix with fewer entries stays in the cache, where no copy of it is much quicker to read.
CACHED_ENTRIES = 2**19
# With fewer rows, the calls that copy a table of dummies take longer than the passes that it saves.
MIN_TABLE_ROWS = 2**12
# The rows in which zeros are looked for.
CENTRE_ROWS = 32
# The most columns of which `GatheringMatrix` holds copies, as a share of all.
GATHERED_SHARE = 0.3
# A new pool has room for this many times the set that starts it.
POOL_GROWTH = 4


class NumpyMatrix(ArrayApiMatrix):
    name = "Cython dense"

    @property
    def stored(self) -> Array:
        """The array beneath, before any choice of columns and any shift."""
        return self._X

    @property
    def rough_gram_passes(self) -> float:
        return 1 + ROUGH_SHARE * (self.gram_passes - 1)

    @property
    def _may_be_table(self) -> bool:
        large = self.entries >= CACHED_ENTRIES and self.shape[0] >= MIN_TABLE_ROWS
        return large and self._columns is None

    def compacted(self) -> Matrix:
        from .numpy_table import tabulated  # which subclasses this

        return tabulated(self) if self._may_be_table else self

    def for_working_sets(self) -> Matrix:
        if self._X.flags.f_contiguous or self.entries < CACHED_ENTRIES:
            return self
        return GatheringMatrix(self._X, self.space, self._columns, self.shift)

    def take_rows(self, rows: Indices) -> Self:
        # The copy keeps the layout, so that it is read and written along the same lines.
        by_rows = not self._X.flags.f_contiguous
        if self._columns is None:
            X = self._X.take(rows, axis=0) if by_rows else self._X.T.take(rows, axis=1).T
        elif by_rows:
            X = self._X[rows[:, None], self._columns]
        else:
            X = self._X.T[self._columns[:, None], rows].T
        return type(self)(X, self.space, None, self.shift)

    def _picked(self, block: Array, columns: Indices) -> Array:
        # `take` would first put the whole block in C order.
        return block.take(columns, axis=1) if block.flags.c_contiguous else block[:, columns]

    def max_abs(self) -> Floats:
        if self.shape[1] >= MIN_ROUGH_COLUMNS:
            return super().max_abs()
        # NumPy is slow to reduce along many short rows.
        return np.max([np.abs(part, order="F").max(axis=0) for _, part in self._blocks()], axis=0)

    def rough_centre(self) -> Floats:
        centre = _kernels.centring.rough_centre(self._X, self._columns, self.shift)
        if self._may_be_table:  # a column with many zeros is near its centre, and keeps them
            zeros = self._X[:: self.shape[0] // CENTRE_ROWS | 1] == self.shift
            centre[np.count_nonzero(zeros, axis=0) > 1] = 0
        return centre

    def matvec(self, w: Floats) -> Floats:
        if self._streams():
            return _kernels.dense.matvec(self._X, None, self._spread(self.shift), self._spread(w))
        return _kernels.dense.matvec(self._X, self._columns, self.shift, w)

    def rmatvec(self, r: Floats) -> Floats:
        if self._streams():
            return _kernels.dense.rmatvec(self._X, None, self._spread(self.shift), r)[self._columns]
        return _kernels.dense.rmatvec(self._X, self._columns, self.shift, r)

    def quantized(self, weights: Floats | None) -> "_kernels.quantized.Quantized | None":
        if self.single or self.entries < CACHED_ENTRIES:
            return None
        return _kernels.quantized.Quantized(self._X, self._columns, self.shift, weights)

    def normal(self, v: Floats, weights: Floats | None) -> Floats:
        fused = self._fused(None, -v, 0.0, weights)
        return super().normal(v, weights) if fused is None else fused[1]

    def residual(
        self, y: Floats, w: Floats, offset: float, weights: Floats | None
    ) -> tuple[Floats, Floats]:
        return self._fused(y, w, offset, weights) or super().residual(y, w, offset, weights)

    def _fused(
        self, y: Floats | None, w: Floats, offset: float, weights: Floats | None
    ) -> tuple[Floats, Floats] | None:
        """`residual` in one pass, unless the matrix is too wide for that."""
        X, streams = self._X, self._streams()
        if (X.shape[1] if streams else len(w)) > FUSED_COLUMNS["CF"[X.flags.f_contiguous]]:
            return None
        if not streams:
            return _kernels.dense.residual(X, self._columns, self.shift, y, w, offset, weights)
        shift, w = self._spread(self.shift), self._spread(w)
        r, products = _kernels.dense.residual(X, None, shift, y, w, offset, weights)
        return r, products[self._columns]

    def _streams(self) -> bool:
        """Whether this is a choice of columns that is quicker to serve from whole rows."""
        chosen = self._columns is not None and not self._X.flags.f_contiguous
        return chosen and self.shape[1] > WHOLE_ROW_SHARE * self._X.shape[1]

    def _spread(self, values: Floats) -> Floats:
        whole = np.zeros(self._X.shape[1])
        whole[self._columns] = values
        return whole

    def matmat(self, W: Floats) -> Floats:
        if len(W) < MIN_SHARED:
            return Matrix.matmat(self, W)
        if self._needs_no_packing(len(W)):
            return _kernels.few_products.product(self._X, self._columns, self.shift, W, False)
        return _kernels.products.matmat(self._X, self._columns, self.shift, W)

    def _needs_no_packing(self, count: int) -> bool:
        (n, p), by_rows = self.shape, not self._X.flags.f_contiguous
        whole = p >= SHORT_LINE and self._columns is None if by_rows else n >= SHORT_LINE and p > 0
        return whole and count <= MAX_UNPACKED

    def residuals(self, Y: Floats, W: Floats, offsets: Floats | None) -> Floats:
        if len(W) < MIN_SHARED:
            return super().residuals(Y, W, offsets)
        Y, offsets = self.space.contiguous(Y), np.zeros(len(W)) if offsets is None else offsets
        return _kernels.products.matmat(self._X, self._columns, self.shift, -W, Y, offsets)

    def rmatmat(self, R: Floats) -> Floats:
        if len(R) < MIN_SHARED:
            return Matrix.rmatmat(self, R)
        if self._needs_no_packing(len(R)):
            return _kernels.few_products.product(self._X, self._columns, self.shift, R, True)
        return _kernels.products.rmatmat(self._X, self._columns, self.shift, R)

    def r_factor(self, weights: Floats | None, mean: Floats | None) -> Floats:
        if self.shape[0] <= self.shape[1]:
            return super().r_factor(weights, mean)
        return _kernels.qr.triangle(self._X, self._columns, self.shift, weights, mean)

    def row_gram(self, factors: Floats | None = None) -> Floats:
        n, shift = self.shape[0], self.shift
        if self._columns is not None:  # the kernel skips the others, as they get no weight
            shift = self._spread(shift)
            factors = self._spread(np.ones(self.shape[1]) if factors is None else factors)
        if factors is not None and not factors.any():
            return np.zeros((n, n))
        return _kernels.gram.gram(self._X.T, None, np.zeros(n), factors, 0, None, row_shift=shift)

    def row_squares(self, factors: Floats) -> Floats:
        return _kernels.dense.matvec(self._X, self._columns, self.shift, factors, True)

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        r = weighted(y, weights)
        return Moments(*_kernels.dense.moments(self._X, self._columns, self.shift, r, weights))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        return _kernels.gram.gram(self._X, self._columns, self.shift, weights, start, None)

    def moments_with_gram(self, y: Floats, weights: Floats | None) -> Moments:
        return self._bordered(y, weights, every_row=True)

    def weighted_gram(self, weights: Floats) -> Moments:
        return self._bordered(weights, weights, every_row=False)

    def rough_gram(self, weights: Floats | None) -> Moments | None:
        if self.shape[1] < MIN_ROUGH_COLUMNS:
            return None
        y = np.ones(self.shape[0]) if weights is None else weights
        moments = self._bordered(y, weights, every_row=False, rough=True)
        squares = moments.squares[moments.squares != 0]
        return (
            moments if ((squares > 1 / ROUGH_SQUARES) & (squares < ROUGH_SQUARES)).all() else None
        )

    def _bordered(
        self, y: Floats, weights: Floats | None, every_row: bool, rough: bool = False
    ) -> Moments:
        X, p = self._X, self.shape[1]
        bordered = _kernels.gram.gram(X, self._columns, self.shift, weights, 0, y, every_row, rough)
        gram = np.ascontiguousarray(bordered[:p, :p])
        return Moments(bordered[p + 1, :p].copy(), bordered[p, :p].copy(), gram.diagonal(), gram)


class GatheringMatrix(NumpyMatrix):
    """In C order, each entry of a column costs a cache line. So `take` copies a column only once.

    The copies are appended to a pool in Fortran order, which all subsets share.
    """

    _pool: Array = None
    _slots: Indices  #: where each column is in the pool, or -1
    _used: int

    def take(self, columns: Indices) -> Any:
        source = columns if self._columns is None else self._columns[columns]
        most = int(GATHERED_SHARE * self._X.shape[1])
        if not 0 < len(source) <= most:
            self._pool = None
            return NumpyMatrix(self._X, self.space, source, self.shift[columns])
        new = source if self._pool is None else source[self._slots[source] < 0]
        if self._pool is None or self._used + len(new) > self._pool.shape[1]:
            self._renew(source, min(POOL_GROWTH * len(source), most))
            new = source[self._slots[source] < 0]
        _kernels.gather.copy_columns(self._X, new, self._append(new))
        return NumpyMatrix(self._pool, self.space, self._slots[source], self.shift[columns])

    def _renew(self, wanted: Indices, capacity: int) -> None:
        """Start another pool, with those of the wanted columns that the old one has."""
        old, n = self._pool, self.shape[0]
        kept = wanted[:0] if old is None else wanted[self._slots[wanted] >= 0]
        places = kept if old is None else self._slots[kept]
        self._pool = np.empty((n, capacity), self._X.dtype, order="F")
        self._slots, self._used = np.full(self._X.shape[1], -1), 0
        if old is not None:  # "clip" writes straight to `out`
            old.T.take(places, axis=0, out=self._append(kept).T, mode="clip")

    def _append(self, columns: Indices) -> Array:
        """Room for these columns."""
        start, self._used = self._used, self._used + len(columns)
        self._slots[columns] = np.arange(start, self._used)
        return self._pool[:, start : self._used]
