"""A C- or Fortran-contiguous NumPy matrix, served by the Cython kernels."""

from functools import reduce
from operator import iadd
from typing import Self

import numpy as np

from ... import _kernels
from ..._typing import Array, Floats, Indices
from .array_api import ArrayApiMatrix
from .base import Matrix, Moments, weighted

# Fewer vectors than this take a pass each, which is quicker than one pass that packs X.
MIN_PACKED = 3
# The most columns for which a block of rows fits the cache and is still read in long runs.
FUSED_COLUMNS = {"C": 2048, "F": 128}

# Picking more than this share of a row's entries takes longer than streaming all of them.
WHOLE_ROW_SHARE = 1 / 6


class NumpyMatrix(ArrayApiMatrix):
    name = "Cython dense"

    @property
    def stored(self) -> Array:
        """The array beneath, before any choice of columns and any shift."""
        return self._X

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

    def matvec(self, w: Floats) -> Floats:
        width, columns = self._X.shape[1], self._columns
        by_rows = not self._X.flags.f_contiguous
        if by_rows and columns is not None and len(columns) > WHOLE_ROW_SHARE * width:
            shift, padded = np.zeros((2, width))
            shift[columns], padded[columns] = self.shift, w
            return _kernels.dense.matvec(self._X, None, shift, padded)
        return _kernels.dense.matvec(self._X, self._columns, self.shift, w)

    def rmatvec(self, r: Floats) -> Floats:
        return _kernels.dense.rmatvec(self._X, self._columns, self.shift, r)

    def residual(
        self, y: Floats, w: Floats, offset: float, weights: Floats | None
    ) -> tuple[Floats, Floats]:
        widest = FUSED_COLUMNS["F" if self._X.flags.f_contiguous else "C"]
        if self._columns is not None or self.shape[1] > widest:
            return super().residual(y, w, offset, weights)
        return _kernels.dense.residual(self._X, None, self.shift, y, w, offset, weights)

    def matmat(self, W: Floats) -> Floats:
        if len(W) < MIN_PACKED:
            return Matrix.matmat(self, W)
        return _kernels.products.matmat(self._X, self._columns, self.shift, W)

    def rmatmat(self, R: Floats) -> Floats:
        if len(R) < MIN_PACKED:
            return Matrix.rmatmat(self, R)
        return _kernels.products.rmatmat(self._X, self._columns, self.shift, R)

    def root(self, weights: Floats | None, mean: Floats | None) -> Floats:
        if self.shape[0] <= self.shape[1]:
            return super().root(weights, mean)
        return _kernels.qr.triangle(self._X, self._columns, self.shift, weights, mean)

    def row_gram(self, factors: Floats | None = None) -> Floats:
        plain, zeros = self._columns is None and not self.shift.any(), np.zeros(self.shape[0])
        blocks = [(self._X, factors)] if plain else self._column_blocks(factors)
        grams = (_kernels.gram.gram(block.T, None, zeros, part, 0, None) for block, part in blocks)
        return reduce(iadd, grams)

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

    def _bordered(self, y: Floats, weights: Floats | None, every_row: bool) -> Moments:
        p = self.shape[1]
        bordered = _kernels.gram.gram(self._X, self._columns, self.shift, weights, 0, y, every_row)
        gram = np.ascontiguousarray(bordered[:p, :p])
        return Moments(bordered[p + 1, :p].copy(), bordered[p, :p].copy(), gram.diagonal(), gram)
