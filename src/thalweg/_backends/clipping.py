"""The passes over a vector of residuals that Huber and quantile fits are written against."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._typing import Array, Floats, Indices
from .dispatch import blocks
from .space import Space

# An outlier whose guessed dual value is within this share of its bound has settled there.
SETTLED = 0.02


class Sums(NamedTuple):
    """Weighted sums over the inliers, abs(e) <= bound, and over the outliers."""

    inliers: float  #: of 1
    outliers: float  #: of 1
    squares: float  #: of e**2, over the inliers
    sizes: float  #: of abs(e), over the outliers
    products: float  #: of e * change, over the inliers
    changes: float  #: of change**2, over the inliers
    pulls: float  #: of sign(e) * change, over the outliers


@dataclass
class Rows:
    """A weight and a sharpness for each row, or None for ones.

    Sharpness multiplies a row's residual and divides its weight. That narrows the quadratic part of
    its loss and leaves the slopes of the linear parts alone.
    """

    space: Space
    weights: Array | None
    sharpness: Array | None = None

    def sums(
        self, residual: Array, bound: float, change: Array | None = None, time: float = 0.0
    ) -> Sums:
        """For e = residual - time * change."""
        if self.space.blocked:
            return blocks().run_fused(self.sums, residual, bound, change, time)
        if kernels := self.space.kernels:
            arguments = self.weights, self.sharpness, bound, change, time
            return Sums(*kernels.clipping.sums(residual, *arguments))
        xp, (s, k) = self.space.xp, self._filled(residual)
        z = xp.zeros_like(residual) if change is None else k * change
        e = k * residual - time * z
        inner = xp.where(xp.abs(e) <= bound, s / k, 0.0)
        outer = s / k - inner
        signed, heavy = xp.copysign(outer, e), inner * e
        pairs = [(heavy, e), (signed, e), (heavy, z), (inner * z, z), (signed, z)]
        totals = [xp.sum(inner), xp.sum(outer), *(xp.sum(a * b) for a, b in pairs)]
        return Sums(*self.space.to_host(xp.stack(totals)).tolist())

    def linearise(
        self, residual: Array, guess: Array | None, width: float, limit: float, tilt: float
    ) -> tuple[Array, Array]:
        """The dual point weights * (clip(residual / width, limit) + tilt), and its slope * width.

        An outlier has no slope. But if `guess` has its dual value short of the bound, it gets the
        slope of a chord, as in the primal-dual Newton methods for total variation.
        """
        if self.space.blocked:
            arguments = residual, guess, width, limit, tilt
            return blocks().run_fused(self.linearise, *arguments, vectors=2, sums=False)
        if kernels := self.space.kernels:
            return kernels.clipping.linearise(
                residual, self.weights, self.sharpness, guess, width, limit, tilt, SETTLED * limit
            )
        xp, (s, k) = self.space.xp, self._filled(residual)
        e = k * residual / width
        size, share = xp.abs(e), xp.zeros_like(e)
        if guess is not None:
            slack = s * limit - xp.sign(e) * (guess - s * tilt)
            chord = xp.minimum(xp.minimum(slack, 2 * limit * s) / xp.maximum(size, limit), s)
            share = xp.where(slack > SETTLED * limit * s, chord, share)
        dual = s * (xp.copysign(xp.minimum(size, limit), e) + tilt)
        return dual, k * xp.where(size <= limit, s, share)

    def _filled(self, like: Array) -> list[Array]:
        ones = self.space.xp.ones_like(like)
        return [ones if vector is None else vector for vector in (self.weights, self.sharpness)]


def gather(space: Space, vector: Array, rows: Indices) -> Floats:
    """vector[rows], on the host."""
    if space.compiled:
        return vector[rows]
    return space.to_host(space.xp.take(vector, space.asarray(rows)))


def replace(space: Space, vector: Array, rows: Indices, values: Floats) -> Array:
    """A copy of `vector` with other values at these increasing positions."""
    if space.blocked:
        return blocks().replace(vector, rows, values)
    if space.compiled:
        vector = vector.copy()
        vector[rows] = values
        return vector
    # The standard cannot assign through an array of positions, so each entry looks itself up.
    xp, places = space.xp, space.asarray(np.append(rows, vector.shape[0]))
    everywhere = xp.arange(vector.shape[0], device=space.device)
    nearest = xp.searchsorted(places, everywhere)
    new = xp.take(space.asarray(np.append(values, 0.0)), nearest)
    return xp.where(xp.take(places, nearest) == everywhere, new, vector)
