"""The data terms of logistic regression, for class labels and for proportions."""

import math
from typing import Self

from ..._typing import Array
from ..space import Space
from .smooth import SmoothDatafit, exp_excess, relative_entropy

# A share that a step has cut to this part of itself is only what cancellation left of zero.
CANCELLED = 1e-6


class Logistic(SmoothDatafit):
    """d = log(1 + exp(-y * z)) for y = ±1. A dual point is y times a share in [0, 1]."""

    formula = 0

    def terms(self, z: Array) -> tuple[Array, Array, Array]:
        xp = self.space.xp
        e, right = xp.exp(-xp.abs(z)), self.y * z > 0
        value = xp.log1p(e) + xp.where(right, 0.0, xp.abs(z))
        return value, self.y * xp.where(right, e, 1.0) / (1 + e), e / (1 + e) ** 2

    def gaps(self, z: Array, v: Array) -> Array:
        """The conjugate is minus the binary entropy of the share."""
        xp, a = self.space.xp, self.y * v
        a = xp.minimum(a, 1 - a)
        conjugate = xp.where(a > 0, a * xp.log(a) + (1 - a) * xp.log1p(-a), 0.0)
        return self.terms(z)[0] + conjugate + v * z

    def clip(self, u: Array, r: Array, h: Array, before: Array) -> Array:
        xp, size = self.space.xp, self.y * u
        size = xp.minimum(size, 1.0 if self.weights is None else self.weights)
        return xp.where(size > CANCELLED * xp.abs(before), self.y * size, 0.0)

    def null_intercept(self, offset: Array | None) -> float:
        if self.weights is not None:  # which can make a class too light to show in the mean
            return _log_odds(self, 1 + self.y, 1 - self.y)
        return 2 * math.atanh(self.space.sum(self.y) / self.y.shape[0])

    def recession_signs(self) -> Array:
        return self.y


class Binomial(SmoothDatafit):
    """d = log(1 + exp(z)) - y * z - entropy(y) for y in [0, 1].

    With many trials, d is far smaller than those terms. So for δ = z - logit(y) it is taken as
    log(y * exp((1 - y) δ) + (1 - y) * exp(-y δ)), in which the terms linear in δ cancel exactly.
    """

    formula = 1

    @classmethod
    def of(cls, y: Array, weights: Array | None, space: Space) -> Self:
        inside = space.xp.where((y > 0) & (y < 1), y, 0.5)
        return cls(y, weights, space, space.xp.log(inside) - space.xp.log1p(-inside))

    def terms(self, z: Array) -> tuple[Array, Array, Array]:
        xp, y, delta = self.space.xp, self.y, z - self.saturated
        m, tail, label = xp.where(delta > 0, y, 1 - y), xp.exp(-xp.abs(delta)), y * (1 - y) == 0
        near = xp.log1p(y * exp_excess(xp, (1 - y) * delta) + (1 - y) * exp_excess(xp, -y * delta))
        rest = xp.where(delta > 0, 1 - y, y)
        far = xp.where(m > rest, xp.log1p(rest * (tail - 1)), xp.log(m + rest * tail))
        far = xp.where(label, xp.log1p(tail), far) + rest * xp.abs(delta)
        e = xp.exp(-xp.abs(z))
        residual = xp.where(z > 0, e / (1 + e) - (1 - y), y - e / (1 + e))
        return xp.where(label | (xp.abs(delta) >= 1), far, near), residual, e / (1 + e) ** 2

    def gaps(self, z: Array, v: Array) -> Array:
        """The Kullback-Leibler divergence of the probability y - v from the fitted one."""
        xp, e = self.space.xp, self.space.xp.exp(-self.space.xp.abs(z))
        change = xp.where(z > 0, 1 - self.y + v, self.y - v) - e / (1 + e)
        smaller = relative_entropy(xp, e / (1 + e), -xp.log1p(e) - xp.abs(z), change, 1.0)
        return smaller + relative_entropy(xp, 1 / (1 + e), -xp.log1p(e), -change, 1.0)

    def null_intercept(self, offset: Array | None) -> float:
        return _log_odds(self, self.y, 1 - self.y)

    def recession_signs(self) -> Array:
        xp = self.space.xp
        return xp.astype(self.y == 1, xp.float64) - xp.astype(self.y == 0, xp.float64)


def _log_odds(datafit: SmoothDatafit, successes: Array, failures: Array) -> float:
    return math.log(datafit.total(successes)) - math.log(datafit.total(failures))
