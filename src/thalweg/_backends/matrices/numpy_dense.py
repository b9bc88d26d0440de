"""A C- or Fortran-contiguous NumPy matrix, served by the Cython kernels."""

import numpy as np

from ... import _kernels
from ..._typing import Floats
from .array_api import ArrayApiMatrix
from .base import Moments, weighted


class NumpyMatrix(ArrayApiMatrix):
    name = "Cython dense"

    def matvec(self, w: Floats) -> Floats:
        return _kernels.dense.matvec(self._X, self._columns, self.shift, w)

    def rmatvec(self, r: Floats) -> Floats:
        return _kernels.dense.rmatvec(self._X, self._columns, self.shift, r)

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        r = weighted(y, weights)
        return Moments(*_kernels.dense.moments(self._X, self._columns, self.shift, r, weights))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        return _kernels.gram.gram(self._X, self._columns, self.shift, weights, start, None)

    def moments_with_gram(self, y: Floats, weights: Floats | None) -> Moments:
        p = self.shape[1]
        bordered = _kernels.gram.gram(self._X, self._columns, self.shift, weights, 0, y)
        gram = np.ascontiguousarray(bordered[:p, :p])
        return Moments(bordered[p + 1, :p].copy(), bordered[p, :p].copy(), gram.diagonal(), gram)
