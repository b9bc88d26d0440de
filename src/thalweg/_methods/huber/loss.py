"""A linear model under Huber's loss. With a tilt, that is also a smoothed pinball loss.

For r = y - X @ w - b, sample weights s and a scale σ, the loss is::

    sum(s * (σ * huber(r / σ) + tilt * r))

where huber(e) is e**2 / 2 for abs(e) <= ε, the inliers, and linear beyond. As σ goes to 0, it
becomes sum(s * (ε * abs(r) + tilt * r)).
"""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from ..._backends.datafits.huber import Huber
from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._model.design import Design
from ..._typing import Array, Floats

# A line search ends once the slope is this share of the first, as in the strong Wolfe condition.
WOLFE = 0.1
# It takes Newton steps on the slope, and after NEWTON_TRIALS it bisects. That reaches the rounding
# of a length within MAX_TRIALS.
NEWTON_TRIALS, MAX_TRIALS = 4, 40
# The Levenberg-Marquardt damping starts at this share of the Hessian's diagonal. It falls by RELIEF
# after a nearly full step, and grows after a short one.
FIRST_DAMPING, RELIEF = 1e-7, 30
# A step of under this length is short: too many rows have crossed ±ε for the model to hold.
SHORT = 0.25

#: The slope and the curvature of the penalty, at a length t along a step.
Slope = Callable[[float], tuple[float, float]]


class SmoothedLoss:
    """Holds the present point: `coef`, `intercept`, `scale`, and the `residual` there."""

    dual: Array  #: u, the derivative of the loss in r
    curvature: Array  #: σ * du/dr

    def __init__(self, design: Design, y: Array, epsilon: float, tilt: float = 0.0) -> None:
        self.design, self.y, self.epsilon, self.tilt = design, y, epsilon, tilt
        self.space, weights = design.matrix.space, design.weights
        self.datafit = Huber(self.space, weights)
        #: The number of rows that have a weight.
        self.count = y.shape[0] if weights is None else int(self.space.xp.count_nonzero(weights))
        self.coef, self.intercept, self.residual = np.zeros(design.matrix.shape[1]), 0.0, y
        self.scale, self.damping = 1.0, FIRST_DAMPING
        self.predicted_dual: Array = None  #: u to first order, after a Newton step
        self.y_size = self.datafit.sums(y, -1).outlier_abs  #: sum(s * abs(y))
        self.typical_y = self.typical_residual()  #: a size that no outlier affects

    def move_to(self, coef: Floats, intercept: float) -> None:
        self.coef, self.intercept, self.predicted_dual = coef, intercept, None
        self.residual = self.residual_at(coef, intercept)

    def recentre(self, coef: Floats) -> None:
        """Move to `coef`, with about the best intercept for σ = 0."""
        self.move_to(coef, 0.0)
        if self.design.mean is not None:
            self.intercept = self.design.rough_quantile(self.residual, 0.5 + self.tilt)
            self.residual = self.residual - self.intercept

    def residual_at(self, coef: Floats, intercept: float) -> Array:
        if not HOST.any(coef):
            return self.y - intercept
        z = self.design.matrix.matvec(coef)
        return self.space.combine((-1, z), (1, self.y), constant=-intercept, out=z)

    def value(self, residual: Array, scale: float) -> float:
        """The data term of the problem: for Huber's, this loss plus sum(s) * σ / 2."""
        return self.datafit.value(residual, scale, self.epsilon) / 2

    def typical_residual(self) -> float:
        """The median size of those that are not zero, or 1 if all are."""
        sizes = np.abs(self.design.thinned(self.residual))
        if len(sizes := sizes[sizes > 0]):
            return float(np.sort(sizes)[len(sizes) // 2])
        return self.datafit.sums(self.residual, -1).outlier_abs / self.design.total or 1.0

    def sample(self, least_rows: int, most_stride: int) -> Self | None:
        """The same loss on one random row of each stride, or None if there are none to spare."""
        if (found := self.design.sample(least_rows, most_stride, self.count)) is None:
            return None
        design, rows = found
        return type(self)(design, self.space.xp.take(self.y, rows), self.epsilon, self.tilt)

    def differentiate(self) -> None:
        """Set `dual` and `curvature`."""
        self.dual, self.curvature = self.datafit.derivatives(
            self.residual, self.predicted_dual, self.scale, self.epsilon, self.tilt
        )

    def advance(
        self,
        dw: Floats,
        db: float,
        decrement: float,
        penalty: Slope,
        longest: float,
        d_scale: float = 0.0,
        du_per_scale: Array = None,
    ) -> float:
        """Go along a Newton step (dw, db, dσ) to near the minimum, and return the length t.

        `decrement` is minus the slope at 0, and `du_per_scale` is -σ du/dσ.
        """
        dz = self.design.matrix.matvec(dw) if HOST.any(dw) else self.space.xp.zeros_like(self.y)
        combine, rate = self.space.combine, -1 / (self.scale + min(d_scale, 0.0))
        dz = combine((1, dz), constant=db, out=dz)
        rescaled = [(rate * d_scale, du_per_scale)] if d_scale else []
        self.predicted_dual = combine((rate, self.curvature, dz), *rescaled, (1, self.dual))
        if not 0 < decrement < math.inf:
            return 0.0
        t = self._line_search(dz, d_scale, decrement, penalty, longest)
        self.coef, self.intercept = self.coef + t * dw, self.intercept + t * db
        self.residual = combine((1, self.residual), (-t, dz), out=dz)
        self.scale += t * d_scale
        if t < SHORT:
            self.damping = min(self.damping / max(t, RELIEF**-2), 1.0)
        elif t > 1 - SHORT:
            self.damping = max(self.damping / RELIEF, self.design.noise)
        return t

    def _line_search(
        self, dz: Array, d_scale: float, decrement: float, penalty: Slope, longest: float
    ) -> float:
        """For loss + penalty + sum(s) * σ / 2, on r - t dz and σ + t dσ."""
        design, epsilon = self.design, self.epsilon
        tilted = self.tilt and self.space.later(self.space.sum, weighted(dz, design.weights))
        low, high, t = 0.0, math.inf, min(1.0, longest)
        for trial in range(MAX_TRIALS):
            scale = self.scale + t * d_scale
            s, rate = self.datafit.sums(self.residual, epsilon * scale, dz, t), d_scale / scale
            slope, curvature = penalty(t)
            slope -= s.inlier_ez / scale + epsilon * s.outlier_sign_z
            slope -= self.tilt * tilted() if tilted else 0.0
            clipped_squares = s.inlier_ee / scale / scale + epsilon * epsilon * s.outlier_weight
            slope += d_scale * (design.total - clipped_squares) / 2
            curvature += (s.inlier_zz + rate * (2 * s.inlier_ez + rate * s.inlier_ee)) / scale
            if abs(slope) <= WOLFE * decrement or (slope < 0 and t == longest):
                return t
            low, high = (t, high) if slope < 0 else (low, t)
            t = min(t - slope / curvature if curvature > 0 else 2 ** (1 + trial) * t, longest)
            if not low < t < high or (trial >= NEWTON_TRIALS and high < math.inf):
                t = math.sqrt(low * high) if low else high / 2 ** (1 + trial)
        return low
