"""An L1-penalised quadratic by conjugate gradients, for supports too large for a Gram matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._backends.space import HOST, Space
from ..._typing import Array, Floats

# A face is left once its residual has fallen by this factor, since the signs may be wrong.
FORCING = 0.1
# CG also stops once the variables that have crossed zero outweigh its residual by this factor.
CROSSING = 2.0
# Times that crossers are fixed at zero and the rest solved again, before the step is damped.
CORRECTIONS = 8
# The first damping, relative to the diagonal.
MIN_DAMPING = 1e-2
# For a unit diagonal, an eigenvalue up to this is no larger than those of well-conditioned data.
DOMINANT = 4
# The preconditioner keeps this share of each diagonal entry, so that its inverse keeps its digits.
MIN_DIAGONAL = 1e-4


class OrthantCG:
    """Minimises d'Gd/2 - c'd + sum(lam * |w + d|), given only products with G and its diagonal.

    Each round fixes the signs, runs CG on the variables that have one, and sets those that cross
    zero to zero. If that fails to go downhill, the step is damped toward a projected gradient
    step, which always does. That also copes with a singular G.
    """

    def __init__(self) -> None:
        self.products = 0
        self._damping = 0.0

    def solve(
        self,
        product: Callable[[Array], Array],
        diagonal: Floats,
        w: Floats,
        c: Floats,
        lam: Floats,
        tolerance: Floats,
        positive: bool,
        max_products: int,
        common: Floats | None = None,
        space: Space = HOST,
    ) -> tuple[Floats, Floats]:
        """Return w + d and d, once each condition is within `tolerance` or the products run out.

        outer(common, common) is a known part of G, which the preconditioner inverts exactly. The
        vectors of the iteration, and so those of `product`, are arrays of `space`.
        """
        dominant = common is not None and HOST.dot(common, common / diagonal) > DOMINANT
        self._common = space.asarray(common) if dominant else None
        diagonal, w, c, lam, tolerance = map(space.asarray, (diagonal, w, c, lam, tolerance))
        self._product, self._diagonal, self._tolerance = product, diagonal, tolerance
        self._limit, self._space, xp = self.products + max_products, space, space.xp
        kinked = (lam > 0) | positive
        self._smooth = not space.any(kinked)
        start, total = w, xp.zeros_like(w)
        before = -1
        while before < self.products < self._limit:
            before = self.products
            pull = c if positive else xp.abs(c)
            signs = xp.where(w != 0, xp.sign(w), xp.sign(c) * (pull > lam + tolerance))
            slope = (c - lam * signs) * xp.abs(signs)
            if space.all(xp.abs(slope) <= tolerance):
                break
            free = (signs != 0) | ~kinked
            found = self._descend(w, xp.where(kinked, slope, c), signs * kinked, free)
            if found is None:
                self._damping = max(4 * self._damping, MIN_DAMPING)
            else:
                step, curved = found
                w, c, total = w + step, c - curved, total + step
        return space.to_host(w), space.to_host(xp.where(w == 0, -start, total))

    def _descend(
        self, w: Array, slope: Array, signs: Array, free: Array
    ) -> tuple[Array, Array] | None:
        """A downhill step that keeps the signs, and G times it."""
        space, xp = self._space, self._space.xp
        step, curved = xp.zeros_like(w), xp.zeros_like(w)
        goal = FORCING**2 * space.dot(slope, self._preconditioner(free, self._damping)(slope))
        for correction in range(CORRECTIONS):
            self._conjugate_gradients(w, slope, signs, free, step, curved, goal)
            if not self._smooth and space.any(crossed := (w + step) * signs < 0):
                curved += self._multiply(xp.where(crossed, -(w + step), 0.0))
                step, free = xp.where(crossed, -w, step), free & ~crossed
                if not correction:
                    continue
            if space.dot(step, slope - curved / 2) > 0:
                self._damping /= 2 if correction <= 1 else 1
                return step, curved
        return None

    def _conjugate_gradients(
        self,
        w: Array,
        slope: Array,
        signs: Array,
        free: Array,
        step: Array,
        curved: Array,
        goal: float,
    ) -> None:
        """Improve `step` on the free variables, and keep `curved` equal to G times it."""
        space, xp = self._space, self._space.xp
        ridge, inverse = self._damping * self._diagonal, self._preconditioner(free, self._damping)
        allowed = xp.where(free, self._tolerance / 2, np.inf)
        residual = slope - curved - ridge * step
        direction = inverse(residual)
        size = space.dot(direction, residual)
        first = True
        while size > goal and self.products < self._limit:
            product = self._multiply(direction)
            damped = product + ridge * direction if self._damping else product
            curvature = space.dot(direction, damped)
            if curvature <= 0:
                return
            step += size / curvature * direction
            curved += size / curvature * product
            residual -= size / curvature * damped
            scaled = inverse(residual)
            # These three share a wait.
            solved = space.later(space.all, xp.abs(residual) <= allowed)
            crossing = None if first or self._smooth else self._crossing(w + step, signs)
            size, previous = space.dot(scaled, residual), size
            if solved() or (crossing and crossing() > CROSSING**2 * size):
                return
            direction *= size / previous
            direction += scaled
            first = False

    def _crossing(self, w: Array, signs: Array) -> Callable[[], float]:
        """The squared norm, under the diagonal, of what has passed through zero."""
        beyond = self._space.xp.minimum(w * signs, 0.0)
        return self._space.later(self._space.dot, beyond, beyond * self._diagonal)

    def _preconditioner(self, free: Array, damping: float) -> Callable[[Array], Array]:
        """On the free variables, the inverse of G's common part plus the diagonal of the rest.

        It is taken times 1 + damping, so that sizes under it stay comparable.
        """
        xp, dot = self._space.xp, self._space.dot
        if self._common is None:
            return partial(xp.multiply, free / self._diagonal)
        rest = (1 + damping) * self._diagonal - self._common**2
        inverse = free * (1 + damping) / xp.maximum(rest, MIN_DIAGONAL * self._diagonal)
        scaled = inverse * self._common
        share = 1 / (1 + damping + dot(scaled, self._common))  # Sherman and Morrison's formula
        return lambda r: inverse * r - share * dot(scaled, r) * scaled

    def _multiply(self, vector: Array) -> Array:
        self.products += 1
        return self._product(vector)
