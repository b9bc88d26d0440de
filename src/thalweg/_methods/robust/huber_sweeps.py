"""Dual coordinate ascent for a Huber fit, with momentum, where a backend can visit sparse rows.

The dual problem is a quadratic on a box, whatever the scale. So the sweeps are not troubled by a
scale at or near zero, where the equations of the other methods are too ill conditioned for CG.
"""

import math
from typing import Any

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._typing import Floats
from .smoothed_loss import SmoothedLoss

# Sweeps in a random order are noisy, and more momentum than this would pile the noise up.
MOMENTUM = 0.9
# The intercept and the scale are multipliers, each moved in proportion to the excess in its
# constraint. These are their stiffnesses, relative to that of a typical row.
INTERCEPT_SHARE, SCALE_SHARE = 0.2, 0.2
# The scale grows by about this factor at most in one sweep, or it would swing ever wider.
MAX_GROWTH = 1.3

dot = HOST.dot


class DualSweeps:
    """Keeps w = X.T @ dual / ridge. Every ridge must be above zero."""

    def __init__(self, loss: SmoothedLoss, lines: Any, ridge: Floats) -> None:
        design = loss.design
        self._loss, self._lines, self._inverse = loss, lines, 1 / ridge
        self._weights = np.ones(len(loss.y)) if design.weights is None else design.weights
        self._squares = design.matrix.row_squares(self._inverse)
        #: The scale that would be as stiff as a typical row.
        self._typical = dot(self._squares, self._weights) / loss.count
        self._divisors = np.where(self._weights > 0, self._weights, 1.0)
        self._shuffle = np.random.default_rng(0).permutation
        self.dual, self._coef = np.zeros(len(loss.y)), np.zeros(len(ridge))
        self._before = self.dual, self._coef
        self._intercept, self.scale = loss.intercept, 0.0
        self.count = 0  #: of all sweeps
        self._run = 0  # sweeps since the momentum was last dropped

    def run(self, count: int) -> None:
        """Sweep so many times, and move the loss to the result."""
        for _ in range(count):
            self._sweep()
        self.count += count
        self._loss.move_to(self._coef, self._intercept)

    def _sweep(self) -> None:
        loss, momentum = self._loss, min(self._run / (self._run + 3), MOMENTUM)
        start = self.dual + momentum * (self.dual - self._before[0])
        dual, coef = start.copy(), self._coef + momentum * (self._coef - self._before[1])
        give = INTERCEPT_SHARE * (self._typical + self.scale) * loss.count / loss.design.total
        give = 0.0 if loss.design.mean is None else give
        self._intercept = _kernels.huber_sweep.sweep(
            self._lines,
            self._shuffle(len(dual)),
            loss.y,
            self._weights,
            self._squares + give,
            self._inverse,
            dual,
            coef,
            loss.limit,
            self.scale,
            self._intercept + give * float(start.sum()),
            give,
        )
        # A sweep that undoes the momentum ends it (O'Donoghue and Candes 2015).
        self._run = 0 if dot(dual - start, dual - self.dual) < 0 else self._run + 1
        self._before, self.dual, self._coef = (self.dual, self._coef), dual, coef
        size = min(math.sqrt(dot(dual, dual / self._divisors) / loss.design.total), MAX_GROWTH)
        self.scale = max(self.scale + (self.scale + SCALE_SHARE * self._typical) * (size - 1), 0.0)
