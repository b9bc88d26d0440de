"""Least squares by a factorisation, refined on the true residual down to rounding."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ... import _kernels
from ..._backends.dispatch import HOST
from ..._typing import Array, Floats
from .pseudoinverse import PivotedQR, Pseudoinverse
from .targets import Standing, Targets, rounding_floor

# A target is given up when its step no longer shrinks by this factor.
MIN_SHRINKAGE = 2
# Short steps that clear the rounding of a long one from a dual point. Each gains up to 8 digits.
POLISHING_STEPS = 2


class Refinement:
    """The step that remains is also the proof: the gap is half the square of its length."""

    def __init__(
        self, targets: Targets, correlations: Floats, inverse: Pseudoinverse, tol: float
    ) -> None:
        self._targets, self._inverse, self._tol = targets, inverse, tol
        self.name, self.rank, self.norm_in_doubt = inverse.name, inverse.rank, inverse.norm_in_doubt
        self.W = np.zeros(correlations.shape)
        self._R, self._C = targets.Y, correlations
        self._D, self._lengths = inverse.step(self._R, self._C)
        self._taken = False  # whether W has taken the step D, which R has not

    def iterate(self) -> Iterator[Standing]:
        targets, inverse = self._targets, self._inverse
        moving = np.ones(len(self.W), bool)
        while HOST.any(moving):
            self.W += self._D if HOST.all(moving) else self._D * moving[:, None]
            before, self._R = self._lengths, None  # frees the old residuals first
            self._R, self._C = targets.observe(self.W)
            self._D, self._lengths = inverse.step(self._R, self._C)
            squares = targets.products(self._R, self._R)
            self._norms, objective = np.sqrt(squares), squares / 2
            sizes = targets.sizes(self.W)
            floors, errors = (
                rounding_floor(sizes, targets.norms),
                (inverse.contraction, inverse.error),
            )
            gap, self._zero_dual, converged, settled = _kernels.standing.of_steps(
                self._norms, self._lengths, sizes, floors, *errors, self._tol
            )
            if HOST.all(settled):
                if inverse.contraction < 1 / MIN_SHRINKAGE:
                    self.W += self._D
                    self._taken, objective = True, np.maximum(objective - self._lengths**2 / 2, 0)
                yield Standing(objective, gap, converged)
                return
            moving &= ~settled & (MIN_SHRINKAGE * self._lengths < before)
            yield Standing(
                objective, gap, converged if not HOST.any(moving) else converged & settled
            )

    def residuals(self) -> Array:
        return self._projected if self._taken else self._R

    def duals(self) -> Array:
        """The part of each residual that no step can remove, or zero if that proves as much."""
        if not HOST.any(self._zero_dual):
            return self._projected
        kept = self._targets.design.matrix.space.asarray(1.0 - self._zero_dual[:, None])
        return (self._R if self._zero_dual.all() else self._projected) * kept

    @cached_property
    def _projected(self) -> Array:
        """The last residuals less their step. It must not be asked for before the end."""
        targets = self._targets
        if self._is_orthogonal(self._C):
            return self._R
        R = targets.subtract(self._R, self._D)
        if isinstance(self._inverse, PivotedQR):
            for _ in range(POLISHING_STEPS):
                if self._is_orthogonal(C := targets.correlate(R)):
                    break
                R = targets.subtract(R, self._inverse.short_step(C))
        return R

    def _is_orthogonal(self, C: Floats) -> bool:
        design = self._targets.design
        return HOST.all(np.abs(C) <= (design.noise * self._norms)[:, None] * design.reach)
