"""Newton's method for a Huber fit, jointly in the coefficients, the intercept and the scale."""

import math

import numpy as np

from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._typing import Array, Floats
from .newton_system import ColumnSystem, Method
from .smoothed_loss import SmoothedLoss

# In one step the scale changes by at most this factor, which doubles while it keeps falling.
# The loss is linear along some rays.
MAX_RESCALING = 8
# A sample that is solved first has at least this many rows for each column, and so many in all.
SAMPLE_PER_COLUMN, MIN_SAMPLE = 10, 1500
# It has one row in at least the first of these, and in at most the second.
MIN_STRIDE, MAX_STRIDE = 5, 32
SAMPLE_STEPS = 12
# Rounds of clipping and repair that bring an early dual point near its box.
CLIPPINGS = 2
# The search for the best scale ends in a few steps. These only bound its rounding and its length.
SCALE_TOL, SCALE_STEPS = 1e-12, 100

dot = HOST.dot


def best_scale(loss: SmoothedLoss, residual: Array, scale: float, least: float = 0.0) -> float:
    """The scale at which the clipped residuals have mean square 1, from a guess; at least `least`.

    That mean is concave and piecewise linear in 1 / scale**2, so Newton's method ends exactly.
    """
    limit, total = loss.limit, loss.design.total
    if limit <= 1:
        return least
    for _ in range(SCALE_STEPS):
        s = loss.rows.sums(residual, limit * scale)
        room, before = total - limit * limit * s.outliers, scale
        if room > 0:
            scale = max(math.sqrt(s.squares / room), least)
        else:  # too many outliers for any scale
            scale = 4 * scale or s.sizes / total
        if abs(scale - before) <= SCALE_TOL * before:
            break
    return scale


class HuberNewton:
    """The scale is the width of the loss. It enters a step like one more free column."""

    def __init__(self, loss: SmoothedLoss, ridge: Floats, method: Method) -> None:
        self._loss, self._ridge = loss, ridge
        self._system = ColumnSystem(loss.design, method)
        typical = loss.typical_residual()
        # Where most residuals are zero the best scale is too, but it need not be at the optimum.
        loss.width = best_scale(loss, loss.residual, typical, typical / loss.limit / 2)
        self.length = 1.0  #: of the last step
        self.falls = 0  #: steps in a row that shrank the scale as far as they might

    def step(self) -> float:
        """Take a step, and return minus its first slope. `loss.guess` is its dual point."""
        loss, ridge, system, space = self._loss, self._ridge, self._system, self._loss.space
        loss.linearise()
        width, weights, dual = loss.width, loss.design.weights, loss.dual
        clipped = dual if weights is None else dual / space.xp.where(weights > 0, weights, 1.0)
        heavy, centre = loss.curvature * clipped, loss.design.mean is not None
        correlation = space.later(loss.design.matrix.rmatvec, dual)
        powers = [space.later(space.dot, v, clipped) for v in (dual, heavy)]
        sums = [space.later(space.sum, v) for v in (dual, heavy) if centre]
        system.factor(loss.curvature, width * ridge, clipped, loss.damping, update=True)
        pull, (power, squares) = correlation() - ridge * loss.coef, (f() for f in powers)
        lift, mass = (total() for total in sums) if centre else (0.0, 0.0)
        centred = system.centred(pull, lift)
        force = (power - loss.design.total) / 2  # on the width
        step, rise = system.respond(width * centred, width * lift)

        # The others give way to a unit of width by `yielded`, which takes from its curvature.
        yielded, sunk = system.respond(system.products, mass)
        left = squares - dot(system.products, yielded) - mass * mass / system.model.total
        push = force - dot(centred, yielded) - lift * mass / system.model.total
        growth = push / left if left > 0 else math.copysign(math.inf, push)
        least = 1 / MAX_RESCALING / 2 ** min(self.falls, 3)
        growth = min(max(growth, least - 1), MAX_RESCALING - 1)
        # The residuals that give a dual point are in proportion to the scale, so the rest of the
        # step shrinks with it. That keeps the step right as the scale heads for zero.
        widening, share = growth * width, 1 + min(growth, 0.0)
        step, rise = share * step - widening * yielded, share * rise - widening * sunk

        change = loss.design.matrix.matvec(step)
        change += rise
        loss.guess = loss.curvature * change
        loss.guess += widening * heavy
        loss.guess *= -1 / (share * width)
        loss.guess += dual
        descent, self.length = dot(pull, step) + lift * rise + force * widening, 0.0
        if not (descent > 0 and HOST.all(np.isfinite(step))):
            return 0.0
        pushed = ridge * step
        slope, bend = dot(pushed, loss.coef), dot(pushed, step)
        longest = (least - 1) / growth if growth < 0 else math.inf
        t = loss.search(change, descent, lambda t: (slope + t * bend, bend), longest, widening)
        loss.advance(t, step, rise, change)
        loss.width, self.length = width + t * widening, t
        self.falls = self.falls + 1 if t == longest else 0
        return descent

    def boxed_dual(self) -> Array:
        """A dual point for a step far from the optimum, where `loss.guess` is well outside its box.

        Clipping alone would break the constraints of the free columns. So the inliers restore them,
        and what that takes outside the box is scaled away.
        """
        loss, xp = self._loss, self._loss.space.xp
        limits, u = weighted(loss.limit, loss.design.weights), loss.guess
        for _ in range(CLIPPINGS):
            u = xp.maximum(xp.minimum(u, limits), -limits)
            u = u + self._system.solve(u, 0.0, -self._ridge * loss.coef).dual
        u = u + self._system.solve(u, 0.0, -self._ridge * loss.coef).dual  # for the damping
        return u / max(float(xp.max(xp.where(u == 0, 0.0, xp.abs(u) / limits))), 1.0)


def start_on_sample(loss: SmoothedLoss, ridge: Floats, method: Method) -> None:
    """Move to a rough fit of a sample, if there are rows to spare."""
    n, p = loss.design.matrix.shape
    stride = min(n // max(SAMPLE_PER_COLUMN * p, MIN_SAMPLE), MAX_STRIDE)
    if stride < MIN_STRIDE or (part := loss.sample(stride)) is None:
        return
    newton = HuberNewton(part, ridge * (part.design.total / loss.design.total), method)
    for _ in range(SAMPLE_STEPS):
        # The sample's own error is worth about half this much.
        if newton.step() < (p + 1) * part.width * part.design.total / part.count:
            break
    loss.move_to(part.coef, part.intercept)
    loss.damping = part.damping
