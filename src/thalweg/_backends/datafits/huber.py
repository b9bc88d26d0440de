"""The passes over the residuals of a Huber loss, which is also a smoothed pinball loss."""

from dataclasses import dataclass
from typing import NamedTuple

from ... import _kernels
from ..._typing import Array
from ..dispatch import blocks
from ..space import Space

# An outlier has no curvature once its estimated dual value is within this share of its bound.
AT_BOUND = 0.02


class Sums(NamedTuple):
    """Weighted sums of residuals e and a direction z, over the inliers or over the outliers."""

    inlier_weight: float
    outlier_weight: float
    inlier_ee: float  #: of e**2
    outlier_abs: float  #: of abs(e)
    inlier_ez: float  #: of e * z
    inlier_zz: float  #: of z**2
    outlier_sign_z: float  #: of sign(e) * z


@dataclass
class Huber:
    """A weight and an inverse width for each row, or None for ones.

    An inverse width multiplies a row's residual and divides its weight. That narrows the quadratic
    part of its loss and leaves the slopes of the linear parts alone.
    """

    space: Space
    weights: Array | None
    inverse_widths: Array | None = None

    def widen(self, squares: Array, constant: float, most: float) -> None:
        """Let each width be the root of min(squares + constant, most). It may reuse `squares`."""
        if self.space.compiled:
            self.inverse_widths = _kernels.huber.inverse_roots(squares, constant, most)
        else:
            xp = self.space.xp
            self.inverse_widths = 1 / xp.sqrt(xp.minimum(squares + constant, float(most)))

    def sums(
        self, residual: Array, threshold: float, direction: Array | None = None, t: float = 0.0
    ) -> Sums:
        """For e = residual - t * direction. The inliers have abs(e) <= threshold."""
        if self.space.blocked:
            return blocks().run_fused(self.sums, residual, threshold, direction, t)
        if kernels := self.space.kernels:
            arguments = self.weights, self.inverse_widths, threshold, direction, t
            return Sums(*kernels.huber.sums(residual, *arguments))
        xp, (s, k) = self.space.xp, self._filled(residual)
        z = xp.zeros_like(residual) if direction is None else k * direction
        e = k * residual - t * z
        inner = xp.where(xp.abs(e) <= threshold, s / k, 0.0)
        outer = s / k - inner
        signed, inner_e = xp.copysign(outer, e), inner * e
        pairs = [(inner_e, e), (signed, e), (inner_e, z), (inner * z, z), (signed, z)]
        totals = [xp.sum(inner), xp.sum(outer), *(xp.sum(a * b) for a, b in pairs)]
        return Sums(*self.space.to_host(xp.stack(totals)).tolist())

    def value(self, residual: Array, scale: float, epsilon: float) -> float:
        """The data term of `huber_l2`, or its limit where the scale is 0."""
        sums = self.sums(residual, epsilon * scale)
        quadratic = sums.inlier_ee / scale if scale else 0.0
        linear = 2 * epsilon * sums.outlier_abs - epsilon**2 * scale * sums.outlier_weight
        return scale * (sums.inlier_weight + sums.outlier_weight) + quadratic + linear

    def pinball(self, residual: Array, quantile: float) -> float:
        """The data term of `quantile_l1`, times the total weight."""
        if self.space.compiled:
            return _kernels.huber.pinball(residual, self.weights, quantile)
        r = residual if self.weights is None else self.weights * residual
        return self.space.sum(self.space.xp.maximum(quantile * r, (quantile - 1) * r))

    def derivatives(
        self, residual: Array, estimate: Array | None, scale: float, epsilon: float, tilt: float
    ) -> tuple[Array, Array]:
        """The dual point u = weights * (clip(residual / scale, epsilon) + tilt), and scale * du/dr.

        That is zero for an outlier, unless its `estimate` of u is short of the bound. Then it is
        the slope of the chord from that estimate, which anticipates rows that become inliers.

        Chan, Golub and Mulet (1999), "A nonlinear primal-dual method for total variation-based
        image restoration".
        """
        if self.space.blocked:
            arguments = residual, estimate, scale, epsilon, tilt
            return blocks().run_fused(self.derivatives, *arguments, vectors=2, sums=False)
        if kernels := self.space.kernels:
            rows = residual, self.weights, self.inverse_widths, estimate
            return kernels.huber.derivatives(*rows, scale, epsilon, tilt, AT_BOUND * epsilon)
        xp, (s, k) = self.space.xp, self._filled(residual)
        e = k * residual / scale
        size, chord = xp.abs(e), xp.zeros_like(e)
        if estimate is not None:
            slack = s * epsilon - xp.sign(e) * (estimate - s * tilt)
            slope = xp.minimum(xp.minimum(slack, 2 * epsilon * s) / xp.maximum(size, epsilon), s)
            chord = xp.where(slack > AT_BOUND * epsilon * s, slope, chord)
        dual = s * (xp.copysign(xp.minimum(size, epsilon), e) + tilt)
        return dual, k * xp.where(size <= epsilon, s, chord)

    def _filled(self, like: Array) -> list[Array]:
        ones = self.space.xp.ones_like(like)
        return [ones if v is None else v for v in (self.weights, self.inverse_widths)]
