"""Least squares by a factorisation, refined on the true residual down to rounding.

Each step is d = (Z'SZ)⁺ Z'Sr, for r = y - Zw. The step that remains is also the proof: r - Zd is a
feasible dual point, and its gap is |Zd|² / 2.
"""

from collections.abc import Iterator

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._model.certificate import Certificate
from ..._model.rounding import EPS, ROUNDING_SHARE
from ..._typing import Array, Floats, Mask
from .pseudoinverse import Pseudoinverse
from .targets import Targets, certify_targets

# `Design.noise` allows this many eps. The first solve leaves about one eps of y and of the terms of
# Zw in the correlations, so they are zero to rounding if those are within this factor of r.
MAX_SPAN = 64


class Refinement:
    certificate: Certificate

    def __init__(self, targets: Targets, inverse: Pseudoinverse, tol: float) -> None:
        self._targets, self._inverse, self._tol = targets, inverse, tol
        self.method, self.rank = inverse.method, inverse.rank
        self.norm_in_doubt = inverse.norm_in_doubt
        self.W, self._lengths = inverse.step(targets.Y, targets.C)
        self._R: Array = None
        self._U: Array = None
        self._taken = False  # whether W has taken the step D, which R has not

    def iterate(self) -> Iterator[Certificate]:
        targets, inverse = self._targets, self._inverse
        moving: Array = True
        if len(self.W) > 1 and self._first_solve_suffices():
            self._squares = targets.squares - self._lengths**2
            self._certify(np.zeros(len(self.W)), MAX_SPAN * inverse.contraction)
            self.certificate.gap[:] += self._errors
            yield self.certificate
            return
        while True:
            before, self._R = self._lengths, None  # frees the old residuals first
            self._R, self._C = targets.descend(targets.Y, self.W)
            self._D, self._lengths = inverse.step(self._R, self._C)
            self._squares = targets.products(self._R, self._R)
            settled = self._certify(self._lengths, inverse.error)
            if HOST.all(settled) and inverse.contraction < 1 / 2:
                self.W, self._taken = self.W + self._D, True
                self.certificate = Certificate(self._after, *self.certificate[1:])
                break
            if not HOST.any(moving := moving & ~settled & (self._lengths < before / 2)):
                break
            yield self.certificate._replace(converged=settled)
            self.W += self._D * moving[:, None]
        yield self.certificate

    def _certify(self, lengths: Floats, error: float) -> Mask:
        """Given |Zd|. Returns whether one more step would leave only rounding."""
        sizes, floors = self._targets.roundings(self.W, self._targets.norms)
        gap, self._zero_dual, settled, self._after = _kernels.gaps.of_steps(
            self._squares, lengths, sizes, floors, self._inverse.contraction, error
        )
        self.certificate = certify_targets(self._squares / 2, gap, floors, self._tol)
        return settled & self.certificate.converged

    def _first_solve_suffices(self) -> bool:
        """For many targets, r and Z'Sr each cost as much as the solve, so they are left out.

        Then |r|² is |y|² - |Zw|², whose error joins the gap.
        """
        targets, inverse = self._targets, self._inverse
        terms = self.W * targets.design.matrix_norms
        spans = targets.norms + np.sqrt(HOST.dots(terms, terms))
        accurate = inverse.contraction <= min(MAX_SPAN**2 * targets.design.noise, self._tol)
        squares, self._errors = targets.squares - self._lengths**2, targets.design.noise * spans**2
        short = (spans**2 < MAX_SPAN**2 * squares) & (
            self._errors < ROUNDING_SHARE * self._tol * squares
        )
        return inverse.is_backward_stable and accurate and HOST.all(short)

    @property
    def has_residuals(self) -> bool:
        return self._R is not None

    def residuals(self) -> Array:
        if self._R is None:
            self._R = self._U = self._targets.subtract(self._targets.Y, self.W, recentre=False)
        return self._projected() if self._taken else self._R

    def duals(self) -> Array:
        """The part of each residual that no step can remove, or zero if that proves as much."""
        kept, R = ~self._zero_dual, self._R if self.has_residuals else self.residuals()
        return self._targets.only(self._projected() if HOST.any(kept) else R, kept)

    def _projected(self) -> Array:
        """The last residuals less their step. It must not be asked for before the end."""
        if self._U is None:
            self._U = self._R if self._are_orthogonal(self._C, self._squares) else self._step_off()
        return self._U

    def _step_off(self) -> Array:
        """R - ZD, without the rounding that D leaves in the correlations if it is long."""
        targets, inverse = self._targets, self._inverse
        U = targets.subtract(self._R, self._D)
        # A move along a null vector adds to the terms of a step, but not to its length.
        terms = HOST.dots(np.abs(self._D), targets.design.matrix_norms)
        rounding = np.maximum(inverse.contraction * self._lengths, EPS * terms)
        if not HOST.any(rounding > EPS * np.sqrt(2 * self._after)):
            return U
        before: Array = np.inf
        while not self._are_orthogonal(C := targets.correlate(U), targets.products(U, U)):
            D, lengths = inverse.step(U, C, short=True)
            if not HOST.any(lengths < before / 2):
                break
            U, before = targets.subtract(U, D), np.minimum(before, lengths)
        return U

    def _are_orthogonal(self, C: Floats, squares: Floats) -> bool:
        design = self._targets.design
        return _kernels.gaps.are_orthogonal(C, design.norms, squares, design.noise)
