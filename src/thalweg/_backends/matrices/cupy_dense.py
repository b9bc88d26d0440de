"""A CuPy matrix with any strides, served by the CUDA kernels and cuBLAS."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import cupy

from ..._kernels.cuda.dense import View
from ..._typing import Array, Floats
from .array_api import ArrayApiMatrix
from .base import MAX_BLOCK, Matrix, Moments

# A block of 32 MB takes about as long to read as its kernels take to launch.
MIN_BLOCK = 2**22
# Fewer vectors than this take a pass each. Packing X for cuBLAS costs three passes, or five from
# float32.
MIN_PACKED = 5


class OnCupy(Matrix):
    """What the dense and sparse matrices share."""

    speed = 20.0  # an estimate: cards have 10 to 60 times the memory bandwidth of their hosts

    def row_ranges(self) -> list[tuple[int, int]]:
        n, p = self.shape
        height = max(1, min(max(self.entries // 8, MIN_BLOCK), MAX_BLOCK) // max(p, 1))
        return [(start, min(start + height, n)) for start in range(0, n, height)]

    def moments(self, y: Array, weights: Array | None) -> Moments:
        return Moments(*self._moments(y, weights).get())

    def gram(self, weights: Array | None, start: int = 0) -> Floats:
        return self._gram(weights, start).get()

    def moments_with_gram(self, y: Array, weights: Array | None) -> Moments:
        both = cupy.concatenate([self._moments(y, weights), self._gram(weights, 0)]).get()
        return Moments(both[0], both[1], both[2], both[3:])

    @abstractmethod
    def _moments(self, y: Array, weights: Array | None) -> Array:
        """`moments`, as three rows on the device."""

    @abstractmethod
    def _gram(self, weights: Array | None, start: int) -> Array:
        """`gram`, on the device."""

    def _triangle(self, block: Array) -> Array:
        return cupy.linalg.qr(block, mode="r")


class CupyMatrix(OnCupy, ArrayApiMatrix):
    """Products with a vector read X in place. Those with a matrix go to cuBLAS, in float64 blocks.

    cuBLAS cannot do the former: it could neither shift each entry nor sum float32 in float64.
    """

    name = "CUDA dense"

    @cached_property
    def _view(self) -> View:
        columns = None if self._columns is None else self.space.asarray(self._columns, cupy.int64)
        return View(self._X, columns, self.space.asarray(self.shift))

    def _blocks(self, ranges: list[tuple[int, int]] | None = None) -> Iterator[tuple[slice, Array]]:
        for start, stop in ranges or self.row_ranges():
            yield slice(start, stop), self._view.pack(slice(start, stop))

    def matvec(self, w: Floats) -> Array:
        return self._view.matvec(w)

    def rmatvec(self, r: Array) -> Floats:
        return self._view.rmatvec(r).get()

    def matmat(self, W: Floats) -> Array:
        return Matrix.matmat(self, W) if len(W) < MIN_PACKED else super().matmat(W)

    def rmatmat(self, R: Array) -> Floats:
        if len(R) < MIN_PACKED:
            return cupy.stack([self._view.rmatvec(r) for r in R]).get()
        return super().rmatmat(R)

    def row_squares(self, factors: Floats) -> Array:
        return self._view.matvec(factors, squared=True)

    def _moments(self, y: Array, weights: Array | None) -> Array:
        return self._view.moments(y, weights)

    def _gram(self, weights: Array | None, start: int) -> Array:
        roots = None if weights is None else cupy.sqrt(weights)
        total = cupy.zeros((self.shape[1] - start, self.shape[1]))
        for rows in self.row_ranges():
            block = self._view.pack(slice(*rows), roots)
            total += block[:, start:].T @ block
        return total
