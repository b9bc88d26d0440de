"""A CuPy matrix with any strides, served by the CUDA kernels and cuBLAS."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, cached_property

import cupy
import cupy.cublas
import numpy as np

from ..._kernels.cuda.dense import View
from ..._typing import Array, Floats
from ..cuda_space import CudaSpace
from ..pending import eager
from ..space import HOST, Space
from .array_api import ArrayApiMatrix
from .base import MAX_BLOCK, Matrix, Moments, weighted

# A block of 32 MB takes about as long to read as its kernels take to launch.
MIN_BLOCK = 2**22
# Fewer vectors than this take a pass each. Packing X for cuBLAS costs three passes, or five from
# float32.
MIN_PACKED = 5
# The host takes as long over a vector of this length as it does to launch a kernel.
MIN_DEVICE_LENGTH = 2**14
# Up to so many columns, stored by rows or by columns, the fused Gram kernel beats packing X for
# cuBLAS. Past the first, cuBLAS's syrk also beats its general product. Both are from an H100.
FUSED_BY_ROWS, FUSED_BY_COLUMNS = 512, 128
# A Gram matrix gets this many multiply-adds in the time of reading an entry, divided by how many
# times slower the card is in float64 than in float32. That is 2 for an H100, and 64 for a GeForce.
PRODUCTS_PER_READ = 64


class OnCupy(Matrix):
    """What the dense and sparse matrices share."""

    space: CudaSpace
    # An H100 reads 25 times the entries that 16 cores get through in a Cholesky factorisation.
    speed = 20.0
    overhead = 2e7  # a few launches and a wait take 0.1 ms

    @property
    def column_space(self) -> Space:
        return self.space if self.shape[1] >= MIN_DEVICE_LENGTH else HOST

    def row_ranges(self) -> list[tuple[int, int]]:
        n, p = self.shape
        height = max(1, min(max(self.entries // 8, MIN_BLOCK), MAX_BLOCK) // max(p, 1))
        return [(start, min(start + height, n)) for start in range(0, n, height)]

    @eager
    def rmatvec(self, r: Array) -> Callable[[], Floats]:
        return self.space.queue(self._rmatvec(r))

    def column_products(self, r: Array) -> Array:
        return self.rmatvec(r) if self.column_space is HOST else self._rmatvec(r)

    def normal(self, v: Array, weights: Array | None) -> Array:
        product = self._rmatvec(weighted(self.matvec(v), weights))
        return self.space.to_host(product) if isinstance(v, np.ndarray) else product

    def row_normal(self, factors: Floats) -> Callable[[Array], Array]:
        moved = self.space.asarray(factors)
        return lambda u: self.matvec(moved * self._rmatvec(u))

    @eager
    def moments(self, y: Array, weights: Array | None) -> Callable[[], Moments]:
        rows = self.space.queue(self._moments(y, weights))
        return lambda: Moments(*rows())

    @eager
    def gram(self, weights: Array | None, start: int = 0) -> Callable[[], Floats]:
        return self.space.queue(self._gram(weights, start))

    @eager
    def moments_with_gram(self, y: Array, weights: Array | None) -> Callable[[], Moments]:
        both = self.space.queue(self._moments_and_gram(y, weights))
        return lambda: Moments(both()[0], both()[1], both()[2], both()[3:])

    @eager
    def weighted_gram(self, weights: Array) -> Callable[[], Moments]:
        """To find the rows that have a weight takes a wait, and to copy them about a pass."""
        if self.gram_passes * self.entries <= 2 * (self.entries + self.overhead):
            return self.space.later(self.moments_with_gram, weights, weights)
        moments = super().weighted_gram(weights)
        return lambda: moments

    @abstractmethod
    def _rmatvec(self, r: Array) -> Array:
        """`rmatvec`, on the device."""

    @abstractmethod
    def _moments(self, y: Array, weights: Array | None) -> Array:
        """`moments`, as three rows on the device."""

    @abstractmethod
    def _gram(self, weights: Array | None, start: int) -> Array:
        """`gram`, on the device."""

    def _moments_and_gram(self, y: Array, weights: Array | None) -> Array:
        return cupy.concatenate([self._moments(y, weights), self._gram(weights, 0)])

    def _triangle(self, block: Array) -> Array:
        return cupy.linalg.qr(block, mode="r")


class CupyMatrix(OnCupy, ArrayApiMatrix):
    """Most operations read X in place. cuBLAS multiplies by a matrix, in float64 blocks.

    It could neither shift each entry nor sum float32 in float64.
    """

    name = "CUDA dense"

    @property
    def gram_passes(self) -> float:
        return 1 + self.shape[1] / 2 * _float64_slowdown(self.space.device.id) / PRODUCTS_PER_READ

    @cached_property
    def _view(self) -> View:
        columns = None if self._columns is None else self.space.asarray(self._columns, cupy.int64)
        return View(self._X, columns, self.space.asarray(self.shift))

    def _blocks(self, ranges: list[tuple[int, int]] | None = None) -> Iterator[tuple[slice, Array]]:
        for start, stop in ranges or self.row_ranges():
            yield slice(start, stop), self._view.pack(slice(start, stop))

    def matvec(self, w: Floats) -> Array:
        return self._view.matvec(w)

    def _rmatvec(self, r: Array) -> Array:
        return self._view.rmatvec(r)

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
        if self._fuses:
            return self._view.moments_and_gram(None, weights, start)[3:]
        p, roots = self.shape[1], None if weights is None else cupy.sqrt(weights)
        total, symmetric = cupy.zeros((p - start, p)), not start and p > FUSED_BY_ROWS
        for rows in self.row_ranges():
            block = self._view.pack(slice(*rows), roots)
            if symmetric:
                cupy.cublas.syrk("T", block, total, beta=1.0)
            else:
                total += block[:, start:].T @ block
        return total + cupy.triu(total, 1).T if symmetric else total

    def _moments_and_gram(self, y: Array, weights: Array | None) -> Array:
        fused = self._view.moments_and_gram if self._fuses else super()._moments_and_gram
        return fused(y, weights)

    @property
    def _fuses(self) -> bool:
        return self.shape[1] <= (FUSED_BY_ROWS if self._view.by_rows else FUSED_BY_COLUMNS)

    def max_abs(self) -> Floats:
        # CuPy's reductions are fast only along memory.
        columns = (cupy.abs(cupy.ascontiguousarray(block.T)) for _, block in self._blocks())
        return cupy.stack([block.max(axis=1) for block in columns]).max(axis=0).get()


@cache
def _float64_slowdown(device: int) -> int:
    return cupy.cuda.Device(device).attributes["SingleToDoublePrecisionPerfRatio"]
