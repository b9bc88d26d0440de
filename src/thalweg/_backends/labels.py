"""The logistic loss of a vector of labels, and its dual, each in one pass over the rows."""

from dataclasses import dataclass
from typing import NamedTuple

from .._typing import Array
from .dispatch import blocks
from .matrices import weighted
from .space import Space


class Rows(NamedTuple):
    """The loss at a point of a line, and its derivatives in each z. All include the weights."""

    z: Array
    residual: Array  #: minus the first derivative
    curvature: Array  #: the second
    loss: float
    total_residual: float
    total_curvature: float
    descent: float  #: minus the first derivative along the line
    bend: float  #: the second


@dataclass(frozen=True)
class Labels:
    """Signs y of ±1, and their weights."""

    y: Array
    weights: Array | None
    space: Space

    def evaluate(self, start: Array, direction: Array, t: float) -> Rows:
        """The loss at z = start + t * direction."""
        if self.space.blocked:
            return Rows(*blocks().run_fused(self.evaluate, start, direction, t, vectors=3))
        if kernels := self.space.kernels:
            return Rows(*kernels.logistic.evaluate(self.y, self.weights, start, direction, t))
        xp, z = self.space.xp, start + t * direction
        e, right = xp.exp(-xp.abs(z)), self.y * z > 0
        terms = weighted(xp.log1p(e) + xp.where(right, 0.0, xp.abs(z)), self.weights)
        r = weighted(self.y * xp.where(right, e, 1.0) / (1 + e), self.weights)
        h = weighted(e / (1 + e) ** 2, self.weights)
        sums = [xp.sum(v) for v in (terms, r, h, r * direction, h * direction * direction)]
        return Rows(z, r, h, *self.space.to_host(xp.stack(sums)).tolist())

    def entropy(self, u: Array, factor: float) -> float:
        """The weighted sum of the binary entropies of the shares factor * y * u / weights."""
        if self.space.blocked:
            return blocks().run_fused(self.entropy, u, factor)
        if kernels := self.space.kernels:
            return kernels.logistic.entropy(self.y, self.weights, u, factor)
        xp, a = self.space.xp, factor * self.y * u
        if self.weights is not None:
            a = a / xp.where(self.weights > 0, self.weights, 1.0)
        a = xp.minimum(a, 1 - a)
        a = xp.where(a > 0, a, 0.0)
        terms = a * xp.log(xp.where(a > 0, a, 1.0)) + (1 - a) * xp.log1p(-a)
        return -float(xp.sum(weighted(terms, self.weights)))

    def counted(self, vector: Array) -> Array:
        """Zero on the rows of zero weight, which may hold values that overflow."""
        return (
            vector if self.weights is None else self.space.xp.where(self.weights > 0, vector, 0.0)
        )
