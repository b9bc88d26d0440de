"""Mehrotra's predictor-corrector method for a loss with a kink, which serves where Newton's fails.

That is where the inliers are hardly more than the coefficients. A row's dual value v, per unit of
weight, lies in a box, and its residual is scale * v + above - below. Each of those parts, times the
room between v and its own side of the box, is driven to zero. An L1 penalty is one more such row
for each coefficient. A fitted scale has for its room the amount by which mean(v**2) is under 1.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._backends.matrices import weighted
from ..._backends.space import HOST, Space
from ..._typing import Array, Floats
from .newton_system import ColumnSystem, RowSystem, Step
from .smoothed_loss import SmoothedLoss

# A step goes at most this share of the way to the boundary.
CAUTION = 0.995
# The products start at no less than this share of the mean size of y.
LEAST_GAP = 1e-3
# A weight under this share of the mean does not show in any sum, and is not inverted.
LIGHTEST = 1e-16


class _Move(NamedTuple):
    """The change in a box's dual values, and the relative changes in the parts of its residuals."""

    dual: Array
    above: Array
    below: Array


class _Box:
    """The rows of the data, or those of a penalty."""

    def __init__(
        self,
        space: Space,
        residual: Array,
        weights: Array | None,
        bounds: tuple[float, float],
        gap: float,
    ) -> None:
        self._space, self._weights, xp = space, weights, space.xp
        self.dual = xp.zeros_like(residual)
        # The rooms are kept apart from the dual values, since they become far smaller.
        self._up, self._down = self.dual + bounds[1], self.dual - bounds[0]
        # Every weighted product has the same goal, or the lightest rows would block each step.
        self._shares: Array | float = 1.0
        if weights is not None:
            mean = float(xp.sum(weights)) / int(xp.count_nonzero(weights))
            self._shares = mean / xp.maximum(weights, LIGHTEST * mean)
        self._above = xp.maximum(residual, 0.0) + gap / bounds[1] * self._shares
        self._below = xp.maximum(-residual, 0.0) - gap / bounds[0] * self._shares

    def gap(self, move: _Move | None = None, t: float = 0.0) -> float:
        """The weighted sum of the products, now or at a length t along a predictor."""
        upper, lower = self._above * self._up, self._below * self._down
        if move is not None:
            upper = (upper - t * self._above * move.dual) * (1 + t * move.above)
            lower = (lower + t * self._below * move.dual) * (1 + t * move.below)
        return float(self._space.xp.sum(weighted(upper + lower, self._weights)))

    def slope(self, scale: float) -> Array:
        """The change in a dual value for a unit of residual."""
        return 1 / (scale + self._above / self._up + self._below / self._down)

    def aim(self, product: float, predictor: _Move | None) -> Array | float:
        """Set the goal for the products. Returns the residuals that it needs if no room changes."""
        self._goals: tuple[Array, Array] = 0.0, 0.0
        if predictor is not None:
            goal = product * self._shares
            self._goals = (
                (goal + predictor.dual * predictor.above * self._above) / self._up,
                (goal - predictor.dual * predictor.below * self._below) / self._down,
            )
        return self._goals[0] - self._goals[1]

    def move(self, dual: Array) -> tuple[_Move, float]:
        """The move that goes with a change in the dual values, and 1 / the longest length."""
        xp, rise, fall = self._space.xp, dual / self._up, dual / self._down
        above = self._goals[0] / self._above + rise - 1
        below = self._goals[1] / self._below - fall - 1
        worst = xp.maximum(xp.maximum(rise, -fall), -xp.minimum(above, below))
        return _Move(dual, above, below), float(xp.max(worst))

    def advance(self, move: _Move, t: float) -> None:
        change = t * move.dual
        self.dual, self._up, self._down = self.dual + change, self._up - change, self._down + change
        self._above = self._above * (1 + t * move.above)
        self._below = self._below * (1 + t * move.below)


class _Direction(NamedTuple):
    step: Step
    moves: list[_Move]
    scale: float  #: the relative change in the scale
    room: float  #: and in its room
    length: float  #: to the boundary


class InteriorPoint:
    """Moves `loss` toward the minimum for a width of zero, or with `scaled`, for the best width.

    The penalty is sum(ridge * w**2) / 2 + sum(penalty * abs(w)). The dual point starts at zero, so
    it always meets the constraints of the intercept and of the free columns.
    """

    def __init__(
        self,
        loss: SmoothedLoss,
        system: ColumnSystem | RowSystem,
        ridge: Floats,
        penalty: Floats | None = None,
        scaled: bool = False,
        refinements: int = 0,
    ) -> None:
        self._loss, self.system, self._ridge, self._refinements = loss, system, ridge, refinements
        design, xp = loss.design, loss.space.xp
        weights, r = design.weights, loss.residual
        self._divisors = None if weights is None else xp.where(weights > 0, weights, 1.0)
        low, high = loss.tilt - loss.limit, loss.tilt + loss.limit
        gap = float(xp.sum(weighted(xp.maximum(low * r, high * r), weights))) / design.total
        # A start that fits every row would be on the boundary, with no room to find a dual point.
        gap = max(gap, LEAST_GAP * min(high, -low) * loss.y_size / design.total) or 1.0
        self._boxes = [_Box(loss.space, self._residual(), weights, (low, high), gap)]
        self._penalty = penalty if penalty is not None and penalty.any() else None
        self._mass = 2 * design.total  # the total weight of the products
        if self._penalty is not None:
            shares = np.full(len(ridge), design.total / loss.count)
            self._rates = self._penalty / shares  # of a penalty's residual with its coefficient
            self._boxes.append(_Box(HOST, self._rates * loss.coef, shares, (-1.0, 1.0), gap))
            self._mass += 2 * float(shares.sum())
        # The scale's product has the weight of its first room.
        self.scale, self._room = (gap, design.total / 2) if scaled else (0.0, 0.0)
        self._scale_mass = self._room
        self._mass += self._room

    @property
    def dual(self) -> Array:
        return weighted(self._boxes[0].dual, self._loss.design.weights)

    def gap(self) -> float:
        """The duality gap, if all the equations hold."""
        return sum(box.gap() for box in self._boxes) + self.scale * self._room

    def step(self) -> bool:
        """Take one step, and say whether that was possible."""
        loss, rows, ridge = self._loss, self._boxes[0], self._ridge
        self._slope = weighted(rows.slope(self.scale), loss.design.weights)
        if self._penalty is not None:
            self._penalty_slope = self._boxes[1].slope(0.0)
            ridge = ridge + self._penalty * self._penalty_slope * self._rates
        self.system.factor(self._slope, ridge)
        if self.scale:
            self._response = self.system.solve(0 * rows.dual, -rows.dual, np.zeros_like(ridge))

        gap, first = self.gap(), self._direction(0.0, None)
        t = min(first.length, 1.0)
        reached = sum(box.gap(move, t) for box, move in zip(self._boxes, first.moves, strict=True))
        reached += self.scale * self._room * (1 + t * first.scale) * (1 + t * first.room)
        share = min(abs(reached) / gap, 1.0) if gap else math.nan
        second = self._direction(share**3 * gap / self._mass, first)
        t = min(CAUTION * second.length, 1.0)
        if not (t > 0 and np.isfinite(second.step.coef).all() and math.isfinite(share)):
            return False
        for box, move in zip(self._boxes, second.moves, strict=True):
            box.advance(move, t)
        self.scale *= 1 + t * second.scale
        self._room *= 1 + t * second.room
        loss.move_to(loss.coef + t * second.step.coef, loss.intercept + t * second.step.intercept)
        return True

    def _residual(self) -> Array:
        loss, weights = self._loss, self._loss.design.weights
        return loss.residual if weights is None else loss.space.xp.sign(weights) * loss.residual

    def _direction(self, product: float, predictor: _Direction | None) -> _Direction:
        """The Newton step toward this product, corrected for the predictor's second-order terms."""
        loss, dual, v = self._loss, self.dual, self._boxes[0].dual
        aims = [
            box.aim(product, None if predictor is None else predictor.moves[i])
            for i, box in enumerate(self._boxes)
        ]
        target, pull = self._residual() - aims[0], -self._ridge * loss.coef
        if self._penalty is not None:
            held = self._penalty_slope * (self._rates * loss.coef - aims[1])
            pull -= self._penalty * (self._boxes[1].dual + held)
        step = self.system.solve(dual, target - self.scale * v if self.scale else target, pull)

        scale = room = 0.0
        if self.scale:
            # The room must come to (total - sum(weights * v**2)) / 2, to first order.
            goal = product * self._scale_mass / self.scale
            goal -= 0 if predictor is None else self._room * predictor.scale * predictor.room
            left = (loss.design.total - loss.space.dot(dual, v)) / 2 - loss.space.dot(v, step.dual)
            stiffness = self._room - self.scale * min(loss.space.dot(v, self._response.dual), 0.0)
            scale = (goal - left) / stiffness
            room = goal / self._room - scale - 1
            step = step.plus(self._response, scale * self.scale)
            target -= self.scale * (1 + scale) * v
        # The slopes span many digits, which the constraints on the dual point must not lose.
        for _ in range(0 if predictor is None else self._refinements):
            step = self.system.refine(step, dual, target, pull)

        changes = [step.dual if self._divisors is None else step.dual / self._divisors]
        if self._penalty is not None:
            changes.append(held + self._penalty_slope * self._rates * step.coef)
        moves = [box.move(change) for box, change in zip(self._boxes, changes, strict=True)]
        worst = float(np.max([-scale, -room, *(rate for _, rate in moves)]))
        length = 1 / worst if worst else math.inf
        return _Direction(step, [move for move, _ in moves], scale, room, length)
