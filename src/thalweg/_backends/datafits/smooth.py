"""What the smooth data terms share: F(z) = sum(weights * d(y, z)), in one pass over the rows.

Each d is half a unit deviance. It is convex in z with infimum 0, and |d'''| <= d''. So a Newton
step that moves no z by more than 1 predicts a residual that is a feasible dual point.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..._typing import Array
from ..dispatch import blocks
from ..matrices import weighted
from ..space import Space

# The rounding of a residual, relative to its curvature: a few eps.
ROUNDING = 1e-15


class Derivatives(NamedTuple):
    """F at a point of a line, and its derivatives. All include the weights."""

    z: Array
    residual: Array  #: minus the first derivative in each z
    curvature: Array  #: the second
    value: float
    total_residual: float
    total_curvature: float
    descent: float  #: minus the first derivative along the line
    line_curvature: float  #: the second


@dataclass(frozen=True)
class SmoothDatafit(ABC):
    """Its fields are vectors of `space`, or numbers, so that it can be split into blocks."""

    y: Array
    weights: Array | None
    space: Space
    saturated: Array | None = None  #: the z at which each d is 0, where that is finite
    power: float = 0.0
    unit: float = 1.0  #: the caller's F is this one times the unit

    #: Its number in `_kernels/smooth_formulas.h`. Without one, `terms` and `gaps` do the work.
    formula: ClassVar[int | None] = None

    @abstractmethod
    def terms(self, z: Array) -> tuple[Array, Array, Array]:
        """d, -d' and d'' of each row, for a weight of 1."""

    @abstractmethod
    def gaps(self, z: Array, v: Array) -> Array:
        """d(z) + d*(-v) + v * z of each row, or an upper bound that is tight near v = -d'(z)."""

    @abstractmethod
    def null_intercept(self, offset: Array | None) -> float:
        """The best intercept if all coefficients are zero, or a guess at it."""

    @abstractmethod
    def recession_signs(self) -> Array | None:
        """±1 where d falls for ever as z goes that way, and 0 elsewhere; None if it never does."""

    def clip(self, u: Array, r: Array, h: Array, before: Array) -> Array:
        """u, which a step has made of `before`, moved into the domain of the conjugate.

        r and h are the residual and the curvature.
        """
        xp = self.space.xp
        # A row that a column fits exactly must have a u of exactly zero, not of its rounding.
        return xp.where(xp.abs(u) > ROUNDING * h, xp.minimum(xp.maximum(u, r - h), r + h), 0.0)

    def feasible(self, u: Array, rows: Derivatives, before: Array, zero_sum: bool) -> Array:
        """`clip`, with the heavier sign scaled down if u must sum to zero. 0 is always feasible."""
        space, u = self.space, self.clip(u, rows.residual, rows.curvature, before)
        if not zero_sum:
            return u
        return self.balanced(u, *space.together((space.sum, u), (space.sum, space.xp.abs(u))))

    def balanced(self, u: Array, excess: float, size: float) -> Array:
        """u, of this sum and this sum of magnitudes, with the heavier sign scaled to match."""
        part = excess / (size + abs(excess)) if excess else 0.0
        return (1 - abs(part)) * u - part * self.space.xp.abs(u)

    def predict(
        self, z: Array, r: Array, h: Array, before: Array, model: Array, move: Array, mean: float
    ) -> tuple[Array, float, float, float]:
        """u = `clip` of before - model * (move - mean), its gap at z, and its sum and size."""
        arguments = z, r, h, before, model, move, mean
        if self.space.blocked:
            return blocks().run_fused(self.predict, *arguments, vectors=1)
        if self.formula is not None and (kernels := self.space.kernels):
            return kernels.smooth.predict(self.arguments(), *arguments)
        xp, u = self.space.xp, self.clip(before - model * (move - mean), r, h, before)
        sums = [xp.sum(v) for v in (self._weighted_gaps(z, u), u, xp.abs(u))]
        return u, *self.space.to_host(xp.stack(sums)).tolist()

    def evaluate(self, start: Array, direction: Array, t: float) -> Derivatives:
        """At z = start + t * direction."""
        if self.space.blocked:
            return Derivatives(*blocks().run_fused(self.evaluate, start, direction, t, vectors=3))
        if self.formula is not None and (kernels := self.space.kernels):
            return Derivatives(*kernels.smooth.evaluate(self.arguments(), start, direction, t))
        xp, z = self.space.xp, start + t * direction
        d, r, h = (weighted(self.counted(part), self.weights) for part in self.terms(z))
        sums = [xp.sum(v) for v in (d, r, h, r * direction, h * direction * direction)]
        return Derivatives(z, r, h, *self.space.to_host(xp.stack(sums)).tolist())

    def at(self, z: Array) -> Derivatives:
        return self.evaluate(z, z, 0.0)

    def fenchel_gap(self, z: Array, u: Array, scale: float = 1.0) -> float:
        """F(z) + F*(-v) + v @ z, for v = scale * u."""
        if self.space.blocked:
            return blocks().run_fused(self.fenchel_gap, z, u, scale)
        if self.formula is not None and (kernels := self.space.kernels):
            return kernels.smooth.fenchel_gap(self.arguments(), z, u, scale)
        return float(self.space.xp.sum(self._weighted_gaps(z, scale * u)))

    def _weighted_gaps(self, z: Array, u: Array) -> Array:
        v = u if self.weights is None else u / self.weights
        return weighted(self.counted(self.gaps(z, v)), self.weights)

    def arguments(self) -> tuple[Any, ...]:
        """As the kernels take it."""
        return self.formula, self.power, self.y, self.saturated, self.weights

    def counted(self, vector: Array) -> Array:
        """Zero on the rows of zero weight, which may hold values that overflow."""
        if self.weights is None:
            return vector
        return self.space.xp.where(self.weights > 0, vector, 0.0)

    def total(self, vector: Array) -> float:
        return self.space.sum(weighted(vector, self.weights))


def relative_entropy(xp: Any, x: Array, log_x: Array, change: Array, slack: Any) -> Array:
    """new * log(new / x) - change, for new = x + change. It is infinite if new is under -slack."""
    new, near = x + change, xp.abs(change) < x / 2
    log_ratio = xp.where(near, xp.log1p(change / x), xp.log(new) - log_x)
    return xp.where(new > 0, new * log_ratio - change, xp.where(new < -slack, xp.inf, x))


def exp_excess(xp: Any, x: Array) -> Array:
    """exp(x) - 1 - x. Near 0, the series keeps the digits that the subtraction would lose."""
    series = x * x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6))))
    return xp.where(xp.abs(x) < 4e-3, series, xp.expm1(x) - x)
