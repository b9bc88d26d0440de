"""An L1-penalised quadratic by conjugate gradients, for supports too large for a Gram matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._backends.space import HOST
from ..._typing import Floats, Mask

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

dot = HOST.dot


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
        product: Callable[[Floats], Floats],
        diagonal: Floats,
        w: Floats,
        c: Floats,
        lam: Floats,
        tolerance: Floats,
        positive: bool,
        max_products: int,
        common: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Return w + d and d, once each condition is within `tolerance` or the products run out.

        outer(common, common) is a known part of G, which the preconditioner inverts exactly.
        """
        dominant = common is not None and dot(common, common / diagonal) > DOMINANT
        self._common = common if dominant else None
        self._product, self._diagonal, self._tolerance = product, diagonal, tolerance
        self._limit = self.products + max_products
        kinked = (lam > 0) | positive
        start, total = w, np.zeros_like(w)
        before = -1
        while before < self.products < self._limit:
            before = self.products
            pull = c if positive else np.abs(c)
            signs = np.where(w != 0, np.sign(w), np.sign(c) * (pull > lam + tolerance))
            slope = (c - lam * signs) * np.abs(signs)
            if (np.abs(slope) <= tolerance).all():
                break
            free = (signs != 0) | ~kinked
            found = self._descend(w, np.where(kinked, slope, c), signs * kinked, free)
            if found is None:
                self._damping = max(4 * self._damping, MIN_DAMPING)
            else:
                step, curved = found
                w, c, total = w + step, c - curved, total + step
        return w, np.where(w == 0, -start, total)

    def _descend(
        self, w: Floats, slope: Floats, signs: Floats, free: Mask
    ) -> tuple[Floats, Floats] | None:
        """A downhill step that keeps the signs, and G times it."""
        step, curved = np.zeros_like(w), np.zeros_like(w)
        goal = FORCING**2 * dot(slope, self._preconditioner(free, self._damping)(slope))
        for correction in range(CORRECTIONS):
            self._conjugate_gradients(w, slope, signs, free, step, curved, goal)
            crossed = (w + step) * signs < 0
            if crossed.any():
                curved += self._multiply(np.where(crossed, -(w + step), 0))
                step[crossed] = -w[crossed]
                free = free & ~crossed
                if not correction:
                    continue
            if dot(step, slope - curved / 2) > 0:
                self._damping /= 2 if correction <= 1 else 1
                return step, curved
        return None

    def _conjugate_gradients(
        self,
        w: Floats,
        slope: Floats,
        signs: Floats,
        free: Mask,
        step: Floats,
        curved: Floats,
        goal: float,
    ) -> None:
        """Improve `step` on the free variables, and keep `curved` equal to G times it."""
        ridge, inverse = self._damping * self._diagonal, self._preconditioner(free, self._damping)
        residual = slope - curved - ridge * step
        direction = inverse(residual)
        size = dot(direction, residual)
        first = True
        while size > goal and self.products < self._limit:
            product = self._multiply(direction)
            damped = product + ridge * direction
            curvature = dot(direction, damped)
            if curvature <= 0:
                return
            step += size / curvature * direction
            curved += size / curvature * product
            residual -= size / curvature * damped
            scaled = inverse(residual)
            size, previous = dot(scaled, residual), size
            direction = scaled + size / previous * direction
            beyond = np.minimum((w + step) * signs, 0)
            if not first and dot(beyond, beyond * self._diagonal) > CROSSING**2 * size:
                return
            if (np.abs(residual) * free <= self._tolerance / 2).all():
                return
            first = False

    def _preconditioner(self, free: Mask, damping: float) -> Callable[[Floats], Floats]:
        """On the free variables, the inverse of G's common part plus the diagonal of the rest.

        It is taken times 1 + damping, so that sizes under it stay comparable.
        """
        if self._common is None:
            return partial(np.multiply, free / self._diagonal)
        rest = (1 + damping) * self._diagonal - self._common**2
        inverse = free * (1 + damping) / np.maximum(rest, MIN_DIAGONAL * self._diagonal)
        scaled = inverse * self._common
        share = 1 / (1 + damping + dot(scaled, self._common))  # Sherman and Morrison's formula
        return lambda r: inverse * r - share * dot(scaled, r) * scaled

    def _multiply(self, vector: Floats) -> Floats:
        self.products += 1
        return self._product(vector)
