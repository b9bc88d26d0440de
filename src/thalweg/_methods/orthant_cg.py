"""A penalised quadratic by conjugate gradients, for supports too large for a Gram matrix.

It minimises, given only products with G and its diagonal::

    d @ (G + diag(l2)) @ d / 2 - c @ d + sum(l1 * |w + d|),   for lower <= w + d <= upper

Each round picks a face: it fixes the variables that rest on a breakpoint (zero or a bound), and the
signs of the rest. The objective is quadratic there, and CG solves (H + μ diag(H)) d = slope. Any
variable that leaves the face is fixed at its breakpoint, and CG goes on with the others. If the
result is not downhill, the damping μ grows, which turns the step into a projected gradient step.
That always descends, and also copes with a singular G.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends.space import HOST, Space
from .._model.penalties import Penalty
from .._typing import Array, Floats, Indices
from .linear import conjugate_gradients

# A face is left once its residual has fallen by this factor, since it may be the wrong one.
FORCING = 0.1
# CG also stops once the variables that have left the face outweigh its residual by this factor.
CROSSING = 2.0
# Times that such variables are fixed and the rest solved again, before the step is damped.
CORRECTIONS = 8
# The first damping μ.
MIN_DAMPING = 1e-2
# The preconditioner keeps this share of each diagonal entry, so that its inverse keeps its digits.
MIN_DIAGONAL = 1e-4
# A zero seldom moves if its correlation is under the first share of its l1, once all conditions
# hold to within the second.
NEAR_SHARE, FIRST_TOLERANCE = 0.6, 0.1


class Face(NamedTuple):
    free: Array  #: which variables may move
    slope: Array  #: minus the gradient of the whole objective in those
    lowest: Array  #: how far each may step before it meets a breakpoint
    highest: Array


class OrthantCG:
    def __init__(self) -> None:
        self.products = 0
        self._damping = 0.0

    def solve(
        self,
        product: Callable[[Array], Array],
        diagonal: Floats,
        w: Floats,
        c: Floats,
        penalty: Penalty,
        tolerance: Floats,
        max_products: int,
        common: Floats | None = None,
        space: Space = HOST,
    ) -> tuple[Floats, Floats]:
        """Return w + d and d, once each condition is within `tolerance` or the products run out.

        outer(common, common) is a known part of G, which the preconditioner inverts exactly. The
        vectors of the iteration, and so those of `product`, are arrays of `space`.
        """
        self._space, self._limit = space, self.products + max_products
        total, rough = np.zeros(len(w)), np.maximum(tolerance, FIRST_TOLERANCE * penalty.l1)
        # While most variables are far from leaving zero, the vectors hold only the others. A rough
        # solve shows which those are.
        for goal in (rough, tolerance):
            near = ((w != 0) | (np.abs(c) >= NEAR_SHARE * penalty.l1)).nonzero()[0]
            if len(near) > len(w) / 2:
                w, step = self._solve(product, diagonal, w, c, penalty, tolerance, common)
                return w, total + step
            part = diagonal[near], w[near], c[near], penalty.take(near), goal[near]
            w, subset = w.copy(), _restricted(product, near, len(w), space)
            w[near], step = self._solve(subset, *part, None if common is None else common[near])
            total[near] += step
            if HOST.all(goal[near] == tolerance[near]):
                break
            c = penalty.less_ridge(c - space.to_host(product(space.asarray(total))), total)
        return w, total

    def _solve(
        self,
        product: Callable[[Array], Array],
        diagonal: Floats,
        w: Floats,
        c: Floats,
        penalty: Penalty,
        tolerance: Floats,
        common: Floats | None,
    ) -> tuple[Floats, Floats]:
        space, xp = self._space, self._space.xp
        diagonal = diagonal if penalty.l2 is None else diagonal + penalty.l2
        self._common = None if common is None else space.asarray(common)
        self._smooth = penalty.is_smooth
        parts: list[Array] = [None if part is None else space.asarray(part) for part in penalty]
        l1, self._l2, lower, upper = parts
        diagonal, w, c, tolerance = map(space.asarray, (diagonal, w, c, tolerance))
        self._product, self._diagonal, self._tolerance = product, diagonal, tolerance
        lower, upper = (-np.inf, np.inf) if lower is None else (lower, upper)
        start, total, before = w, xp.zeros_like(w), -1
        while before < self.products < self._limit:
            before = self.products
            signs = xp.sign(xp.where(w != 0, w, xp.where(xp.abs(c) > l1, c, 0.0)))
            slope = c - xp.where(signs != 0, l1, 0.0) * signs
            low = xp.where((signs >= 0) & (l1 > 0) & (lower < 0), 0.0, lower)
            high = xp.where((signs <= 0) & (l1 > 0) & (upper > 0), 0.0, upper)
            free = ((w > low) | (slope > tolerance)) & ((w < high) | (slope < -tolerance))
            face = Face(free, xp.where(free, slope, 0.0), low - w, high - w)
            if space.all(xp.abs(face.slope) <= tolerance):
                break
            if (found := self._descend(face)) is None:
                self._damping = max(4 * self._damping, MIN_DAMPING)
                continue
            step, curved = found
            w = xp.where(step == face.lowest, low, xp.where(step == face.highest, high, w + step))
            c, total = c - curved, total + step
        resting = (w == 0) | (w == lower) | (w == upper)
        return space.to_host(w), space.to_host(xp.where(resting, w - start, total))

    def _descend(self, face: Face) -> tuple[Array, Array] | None:
        """A downhill step that stays on the face, and the Hessian times it."""
        space, slope, self._ridge = self._space, face.slope, self._damping * self._diagonal
        step, residual = space.xp.zeros_like(slope), 1.0 * slope
        goal = FORCING**2 * space.dot(slope, self._preconditioner(face.free)(slope))
        for correction in range(CORRECTIONS):
            self._improve(face, step, residual, goal)
            if space.any(crossed := (kept := self._clip(step, face)) != step):
                residual -= self._multiply(kept - step)
                step, face = kept, face._replace(free=face.free & ~crossed)
                if not correction:
                    continue
            if space.dot(step, slope - (curved := slope - residual - self._ridge * step) / 2) > 0:
                self._damping /= 2 if correction <= 1 else 1
                return step, curved
        return None

    def _improve(self, face: Face, step: Array, residual: Array, goal: float) -> None:
        """CG on the free variables, in place."""
        space, xp, inverse = self._space, self._space.xp, self._preconditioner(face.free)
        allowed = xp.where(face.free, self._tolerance / 2, np.inf)
        steps = conjugate_gradients(self._multiply, inverse, step, residual, 0.0, space)
        for count, squares in enumerate(steps):
            solved, crossing = space.later(space.all, xp.abs(residual) <= allowed), None
            if count > 1 and not self._smooth:
                beyond = step - self._clip(step, face)
                crossing = space.later(space.dot, beyond, beyond * self._diagonal)
            if squares() <= goal or self.products >= self._limit or (count and solved()):
                return
            if crossing and crossing() > CROSSING**2 * squares():
                return

    def _clip(self, step: Array, face: Face) -> Array:
        return self._space.xp.minimum(self._space.xp.maximum(step, face.lowest), face.highest)

    def _preconditioner(self, free: Array) -> Callable[[Array], Array]:
        """On the free variables, the inverse of G's common part plus the diagonal of the rest.

        It is taken times 1 + μ, so that sizes under it stay comparable.
        """
        xp, dot, damping = self._space.xp, self._space.dot, self._damping
        if self._common is None:
            return partial(xp.multiply, free / self._diagonal)
        rest = (1 + damping) * self._diagonal - self._common**2
        inverse = free * (1 + damping) / xp.maximum(rest, MIN_DIAGONAL * self._diagonal)
        scaled = inverse * self._common
        share = 1 / (1 + damping + dot(scaled, self._common))  # Sherman and Morrison's formula
        return lambda r: inverse * r - share * dot(scaled, r) * scaled

    def _multiply(self, v: Array) -> Array:
        """(H + μ diag(H)) v."""
        self.products += 1
        product = self._product(v) if self._l2 is None else self._product(v) + self._l2 * v
        return product + self._ridge * v if self._damping else product


def _restricted(
    product: Callable[[Array], Array], places: Indices, size: int, space: Space
) -> Callable[[Array], Array]:
    """The product with the rows and columns of G at these places."""
    whole, moved = space.asarray(np.zeros(size)), space.asarray(places)

    def restricted(v: Array) -> Array:
        whole[moved] = v
        return product(whole)[moved]

    return restricted
