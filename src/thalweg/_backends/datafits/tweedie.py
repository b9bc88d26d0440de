"""The data terms with a log link and a variance of mean**power: Poisson, gamma and between.

For a = 1 - power, b = 2 - power, δ = z - log(y) and φ(x) = exp(x) - 1 - x::

    d = y**b * (φ(b δ) / b - φ(a δ) / a),   or exp(b z) / b where y is 0

Both terms are at least 0, so nothing cancels however large y is. Poisson's a and gamma's b are 0,
which removes their terms. The residual is Q - P, for P = y**b exp(b δ) and Q = y**b exp(a δ).
"""

import math
from typing import Self

from ..._typing import Array
from ..space import Space
from .smooth import ROUNDING, SmoothDatafit, exp_excess, relative_entropy


class Tweedie(SmoothDatafit):
    """Its `y` holds y**b over the unit, which brings the curvature near 1 in any units."""

    formula = 4

    @classmethod
    def of(cls, y: Array, weights: Array | None, space: Space, power: float) -> Self:
        xp, b = space.xp, 2 - power
        y = y if weights is None else xp.where(weights > 0, y, 0.0)
        exponent = math.frexp((largest := float(xp.max(y))) ** b)[1] - 1
        # Products with masks stand for `where`, and no logarithm of 0 is taken. Both are slow.
        positive = xp.astype(y > 0, xp.float64)
        size = (y if b == 1 else (y + (1 - positive)) ** b * positive) * 2.0**-exponent
        zero = xp.astype(size == 0, xp.float64)
        at_zero = exponent * math.log(2) / b if b else math.log(largest)
        saturated = space.combine((1, xp.log(y + zero)), (at_zero, zero))
        return cls(size, weights, space, saturated, power, 2.0**exponent)

    def terms(self, z: Array) -> tuple[Array, Array, Array]:
        xp, a, b = self.space.xp, 1 - self.power, 2 - self.power
        delta, (P, Q) = z - self.saturated, self._parts(z)
        value = self.y * sum(exp_excess(xp, k * delta) / abs(k) for k in (a, b) if k)
        return xp.where(self.y > 0, value, P / (b or 1)), Q - P, b * P - a * Q

    def gaps(self, z: Array, v: Array) -> Array:
        """The conjugate of a sum is at most the sum of the conjugates, however v is shared.

        Here P and Q share the change from the residual as a Newton step would. That is exact where
        only one of them varies, and exact to second order elsewhere.
        """
        xp, a, b = self.space.xp, 1 - self.power, 2 - self.power
        delta, (P, Q) = z - self.saturated, self._parts(z)
        step, log_size = (Q - P - v) / (b * P - a * Q), xp.log(xp.where(self.y > 0, self.y, 1.0))
        step, slack = xp.where(v == Q - P, 0.0, step), ROUNDING * (P + Q)
        return sum(
            relative_entropy(xp, x, log_size + k * delta, k * x * step, slack) / abs(k)
            for k, x in ((b, P), (a, Q))
            if k
        )

    def _parts(self, z: Array) -> tuple[Array, Array]:
        xp, delta, positive = self.space.xp, z - self.saturated, self.y > 0
        P = xp.where(positive, self.y, 1.0) * xp.exp((2 - self.power) * delta)
        return P, xp.where(positive, self.y * xp.exp((1 - self.power) * delta), 0.0)

    def null_intercept(self, offset: Array | None) -> float:
        """A shift t in z multiplies P by exp(b t) and Q by exp(a t), and b - a is 1."""
        xp = self.space.xp
        if offset is None:  # the logarithm of the mean of y
            count = self.y.shape[0] if self.weights is None else self.space.sum(self.weights)
            largest = xp.max(self.saturated)
            shares = xp.exp(self.saturated - largest) * xp.astype(self.y > 0, xp.float64)
            return float(largest) + math.log(self.total(shares)) - math.log(count)
        a, b, delta = 1 - self.power, 2 - self.power, offset - self.saturated
        log_size = xp.log(xp.where(self.y > 0, self.y, 1.0))
        log_Q = xp.where(self.y > 0, log_size + a * delta, -math.inf)
        return self._log_total(log_Q) - self._log_total(log_size + b * delta)

    def _log_total(self, logs: Array) -> float:
        xp = self.space.xp
        logs = logs if self.weights is None else xp.where(self.weights > 0, logs, -math.inf)
        largest = float(xp.max(logs))
        return largest + math.log(self.total(xp.exp(logs - largest)))

    def recession_signs(self) -> Array | None:
        return -self.space.xp.astype(self.y == 0, self.space.xp.float64)


class Poisson(Tweedie):
    formula = 2


class Gamma(Tweedie):
    formula = 3

    def recession_signs(self) -> None:
        return None
