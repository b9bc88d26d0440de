"""L-BFGS over invertible or orthogonal matrices, in the relative coordinates W -> expm(E) @ W.

The criteria of ICA and of joint diagonalisation both have the form F(W) - log|det W|. Near a
separation, their Hessians in E couple E[a, b] to E[b, a] alone, and those 2 x 2 blocks are the
preconditioner (Ablin, Cardoso and Gramfort 2018).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._kernels.threads import serial_blas
from ..._typing import Floats
from ..interrupts import interruptible

Sums = TypeVar("Sums")

# No entry of a step exceeds this: a turn by more than π/4 only swaps two sources.
MAX_ENTRY = 0.75
# The share of the first-order decrease that a step must achieve (Armijo).
SUFFICIENT = 1e-4
MAX_TRIALS = 8


@dataclass
class Point(Generic[Sums]):
    """A criterion at W."""

    W: Floats
    log_det: float  #: of W, which each step changes by exactly its trace
    objective: float
    gradient: Floats  #: in E, and skew if W must stay orthogonal
    norm: float  #: what `tol` bounds
    curvature: Floats  #: the second derivative in each E[a, b], as if the sources were separate
    sums: Sums  #: what the pass over the data returned


def inverse_hessian(
    curvature: Floats, floor: Floats | float, orthogonal: bool
) -> tuple[Floats, Floats]:
    """`own` and `mirror` of G -> own * G + mirror * G.T, with no eigenvalue under `floor`."""
    H = curvature
    if orthogonal:
        return 1 / np.maximum((H + H.T) / 2, floor), np.zeros(H.shape)
    return _kernels.relative.inverse_blocks(np.ascontiguousarray(H), np.full(H.shape, floor))


class RelativeLbfgs(Generic[Sums]):
    """Takes steps, and remembers the curvature that the last `depth` of them reveal."""

    def __init__(
        self, evaluate: Callable[[Floats, float], Point[Sums]], orthogonal: bool, depth: int
    ) -> None:
        self._evaluate, self._orthogonal, self._depth = evaluate, orthogonal, depth
        self._memory: list[tuple[Floats, Floats, float]] = []

    def forget(self) -> None:
        self._memory.clear()

    def step(self, point: Point[Sums], floor: Floats | float, noise: float) -> Point[Sums] | None:
        """A lower point, if one can be found. `noise` is the error of the objective."""
        blocks = inverse_hessian(point.curvature, floor, self._orthogonal)
        while True:
            E = _kernels.relative.direction(point.gradient, *blocks, self._memory)
            found = self._search(point, E, noise)
            if found or not self._memory:
                return found
            self.forget()

    def _search(self, point: Point[Sums], E: Floats, noise: float) -> Point[Sums] | None:
        largest = float(np.abs(E).max())
        if largest > MAX_ENTRY:
            E *= MAX_ENTRY / largest
        for _ in range(MAX_TRIALS):
            slope = _inner(point.gradient, E)
            if not -math.inf < slope < 0:
                return None
            W = _kernels.relative.advance(E, point.W)
            trial = self._evaluate(W, point.log_det + float(E.trace()))
            end_slope, change = _inner(trial.gradient, E), trial.objective - point.objective
            # Near the end the objective changes by less than its rounding error. The slopes at
            # both ends still give the change, by the trapezium rule.
            if abs(change) <= noise:
                change = (slope + end_slope) / 2
            if change <= SUFFICIENT * slope and math.isfinite(end_slope):
                if end_slope > slope:
                    self._memory.append((E, trial.gradient - point.gradient, end_slope - slope))
                    del self._memory[: -self._depth]
                return trial
            # To the lowest point of the parabola through what is known, within reason.
            shrink = slope / (2 * (slope - change)) if math.isfinite(end_slope + change) else 0
            E = E * min(max(shrink, 0.1), 0.5)
        return None


class Patience:
    """Tells slow progress from wandering in the rounding errors."""

    def __init__(self, steps: int) -> None:
        self._steps = self._left = steps
        self._objective = self._norm = math.inf

    def lasts(self, point: Point[Sums], noise: float) -> bool:
        """Whether one of the last few points has set a record, in objective or in gradient."""
        self._left -= 1
        if point.objective < self._objective - noise:
            self._objective, self._norm, self._left = point.objective, point.norm, self._steps
        elif point.norm < self._norm:
            self._norm, self._left = point.norm, self._steps
        return self._left > 0


@serial_blas()
def log_abs_det(W: Floats) -> float:
    return float(interruptible(np.linalg.slogdet, W)[1])


def _inner(A: Floats, B: Floats) -> float:
    return HOST.dot(A.ravel(), B.ravel())
