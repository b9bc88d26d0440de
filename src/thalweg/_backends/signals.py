"""The passes that ICA makes over a recording."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._typing import Array, Floats
from .dispatch import blocks
from .matrices import Matrix, as_matrix
from .matrices.array_api import ArrayApiMatrix
from .matrices.base import MAX_BLOCK, MIN_BLOCK
from .matrices.numpy_dense import NumpyMatrix
from .space import Space

# The generic code holds about eight float64 temporaries of a block: with this many blocks, that
# is half of a float32 recording.
BLOCKS = 32
# A GPU forms this many float32 sources at once, 256 MB, so that it outlasts their launches.
CUDA_BLOCK = 2**26
# At this scale tanh is linear to about 1e-4 on white samples, and float32 still resolves it.
LINEAR_SCALE = 1e-2
# The most float32 numbers in a vector; and the samples from which filling it pays for the calls.
FLOAT32_LANES, MIN_FOLDED = 16, 2**15


class Scores(NamedTuple):
    """Means over the samples y of the sources, with t = tanh(y)."""

    log_cosh: Floats
    slope: Floats  #: of 1 - t**2
    curvature: Floats  #: of (1 - t**2) * y**2
    moments: Floats  #: of outer(t, y)
    pairwise: Floats | None  #: of outer(1 - t**2, y**2), if asked for


class Signals:
    """Centred samples, as the rows of a matrix, and a white float32 copy of them."""

    name = "array API"

    def __init__(self, samples: Matrix) -> None:
        self._samples, self._space = samples, samples.space
        self.count = samples.shape[0]
        self._white: Any = None

    def store_white(self, whitener: Floats, with_covariance: bool) -> Floats | None:
        """Store samples @ whitener.T, and if asked return its covariance before rounding."""
        xp, total, self._white = self._space.xp, 0.0, []
        for Y in self._sources(whitener):
            self._white.append(xp.astype(Y, xp.float32))
            if with_covariance:
                total = total + Y.T @ Y
        return self._space.to_host(total) / self.count if with_covariance else None

    def scores(self, unmixing: Floats, pairwise: bool) -> Scores:
        """In float64, for the sources samples @ unmixing.T."""
        return self._reduce(self._sources(unmixing), pairwise)

    def white_scores(self, W: Floats, stride: int, pairwise: bool) -> Scores:
        """In float32, for the sources (white copy) @ W.T, from about one sample in `stride`."""
        right = self._space.asarray(np.ascontiguousarray(W.T, dtype=np.float32))
        return self._reduce((block[::stride, :] @ right for block in self._white), pairwise)

    def white_covariance(self, k: int, stride: int) -> Floats:
        """To about four digits, that of the samples in the k columns that `white_scores` reads."""
        return self.white_scores(LINEAR_SCALE * np.eye(k), stride, False).moments / LINEAR_SCALE**2

    def sample(self, count: int) -> Floats:
        """On the host, as columns: up to so many samples, from random places in even stretches."""
        stride = math.ceil(self.count / min(count, self._samples.sample_rows))
        starts = np.arange(0, self.count - stride + 1, stride)
        rows = starts + np.random.default_rng(0).integers(stride, size=len(starts))
        part = self._samples.take_rows(self._space.asarray(rows))
        return part.space.to_host(part.rows(0, len(rows))).T

    def _sources(self, unmixing: Floats) -> Iterator[Array]:
        right = self._space.asarray(np.ascontiguousarray(unmixing.T))
        return (block @ right for block in self._blocks())

    def _blocks(self) -> Iterator[Array]:
        n, d = self._samples.shape
        height = max(1, min(max(n * d // BLOCKS, MIN_BLOCK), MAX_BLOCK) // d)
        for start in range(0, n, height):
            yield self._samples.rows(start, min(start + height, n))

    def _reduce(self, blocks: Iterator[Array], pairwise: bool) -> Scores:
        xp, total, count = self._space.xp, 0.0, 0
        for Y in blocks:
            T, squares = xp.tanh(Y), Y * Y
            slopes = 1 - T * T
            terms = (xp.abs(Y) - xp.log1p(xp.abs(T)), T * T, slopes * squares)
            rows = [xp.sum(term, axis=0, dtype=xp.float64, keepdims=True) for term in terms]
            products = [T.T @ Y, slopes.T @ squares] if pairwise else [T.T @ Y]
            total = total + xp.concat(rows + [xp.astype(p, xp.float64) for p in products])
            count += Y.shape[0]
        return _means(self._space.to_host(total), count)


class CompiledSignals(Signals):
    """Each pass is a fused kernel."""

    name = "Cython dense"

    def store_white(self, whitener: Floats, with_covariance: bool) -> Floats | None:
        self._white = np.empty((self.count, len(whitener)), np.float32)
        start, total = 0, np.zeros((len(whitener) * with_covariance, len(whitener)))
        for X, shift in self._parts():
            total += _kernels.ica.copy(X, shift, whitener, self._white[start:], with_covariance)
            start += len(X)
        return total / self.count if with_covariance else None

    def scores(self, unmixing: Floats, pairwise: bool) -> Scores:
        sums = (_kernels.ica.scores(X, shift, unmixing, pairwise) for X, shift in self._parts())
        return _means(reduce(iadd, sums), self.count)

    def white_scores(self, W: Floats, stride: int, pairwise: bool) -> Scores:
        white, k = self._white[::stride], len(W)
        fold = FLOAT32_LANES // k if len(white) >= MIN_FOLDED else 1
        if fold < 2:
            return _means(_kernels.ica.scores(white, None, W, pairwise), len(white))
        # Vectors run along the sources, so a few sources go several samples to a row.
        whole, n = np.ascontiguousarray(white), len(white) // fold * fold
        rows = whole[:n].reshape(-1, fold * k)
        repeated: Array = np.kron(np.eye(fold), W)
        folded = _kernels.ica.scores(rows, None, repeated, pairwise)
        vectors, products = np.split(folded, [len(folded) - (1 + pairwise) * fold * k])
        squares = np.einsum("sfafb->sab", products.reshape(-1, fold, k, fold, k))
        sums = np.vstack([vectors.reshape(-1, fold, k).sum(axis=1), *squares])
        return _means(sums + _kernels.ica.scores(whole[n:], None, W, pairwise), len(white))

    def _parts(self) -> Iterable[tuple[Array, Floats]]:
        """Consecutive samples in a form that the kernels read, and the shift that centres them."""
        X = self._samples
        if isinstance(X, NumpyMatrix):
            return [(X.stored, X.shift)]
        return ((block, np.zeros(X.shape[1])) for block in self._blocks())


class CudaSignals(Signals):
    """cuBLAS forms the sources, and one kernel takes all the sums from them."""

    name = "CUDA dense"

    def store_white(self, whitener: Floats, with_covariance: bool) -> Floats | None:
        start, total, kernels = 0, 0.0, self._space.kernels
        self._white = self._space.xp.empty((self.count, len(whitener)), dtype=np.float32)
        self._subsample, zeros = (1, self._white), self._space.asarray(np.zeros(len(whitener)))
        for Y in self._sources(whitener):
            self._white[start : (start := start + len(Y))] = Y
            if with_covariance:
                total = total + kernels.dense.View(Y, None, zeros).moments_and_gram(None, None)
        return self._space.to_host(total)[3:] / self.count if with_covariance else None

    def white_scores(self, W: Floats, stride: int, pairwise: bool) -> Scores:
        right = self._space.asarray(np.ascontiguousarray(W.T, dtype=np.float32))
        if stride != self._subsample[0]:  # cuBLAS would be given a new copy in each pass
            self._subsample = stride, self._space.contiguous(self._white[::stride])
        white, height = self._subsample[1], max(1, CUDA_BLOCK // len(right))
        starts = range(0, len(white), height)
        return self._reduce((white[i : i + height] @ right for i in starts), pairwise)

    def _blocks(self) -> Iterator[Array]:
        return (self._samples.rows(*rows) for rows in self._samples.row_ranges())

    def _reduce(self, blocks: Iterator[Array], pairwise: bool) -> Scores:
        total, count = None, 0
        for Y in blocks:
            sums = self._space.kernels.ica.scores(Y, pairwise)
            total, count = sums if total is None else total + sums, count + len(Y)
        sums = self._space.to_host(total)
        # The diagonal's terms all have one sign, so a long sum of them in float32 loses digits.
        np.fill_diagonal(sums[4 : 4 + sums.shape[1]], sums[3])
        return _means(np.delete(sums, 3, axis=0), count)


def as_samples(X: Array, space: Space) -> Matrix:
    """X.T, with no copy: what the kernels cannot read is converted a block at a time."""
    if space.blocked:
        return blocks().as_samples(X)
    if space.compiled and X.dtype in (np.float32, np.float64) and X.flags.forc and X.flags.aligned:
        return NumpyMatrix(X.T, space)
    if space.cuda and X.dtype in (np.float32, np.float64):
        return as_matrix("X", X.T, space)
    return ArrayApiMatrix(X.T, space)


def as_signals(samples: Matrix, mean: Floats) -> Signals:
    """The fastest passes for a dense matrix, whose columns have this mean."""
    if samples.space.blocked:
        return blocks().BlockedSignals(samples.shifted(mean, None))
    if samples.space.cuda:
        return CudaSignals(samples.shifted(mean, None))
    return (CompiledSignals if samples.space.compiled else Signals)(samples.shifted(mean, None))


def _means(sums: Floats, count: int) -> Scores:
    means, k = sums / count, sums.shape[1]
    pairwise = means[3 + k :] if len(means) > 3 + k else None
    return Scores(means[0], 1 - means[1], means[2], means[3 : 3 + k], pairwise)
