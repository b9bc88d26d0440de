"""The coefficients of all targets, and their certificates.

With c = Z'Sr, the residual r is a feasible dual point if c <= 0, and its gap is then -c'w. Under a
constraint a'w = total, c - m a takes the place of c, for the least multiplier m that makes it so.
"""

import math
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._model.certificate import Certificate
from ..._model.rounding import EPS, INNER_SHARE, RESIDUAL_EPS
from ..._typing import Array, Floats, Indices, Mask
from ..ols.targets import Targets, certify_targets
from .cancellation import TIE_MARGIN, hidden_gains


class Constraint(NamedTuple):
    """a @ w = totals[t] for each target t, where a is positive."""

    a: Floats
    totals: Floats


class State:
    """Methods propose points to `update`, which alone proves them. A target is open until then.

    After a short step the residual is updated, not recomputed, so that it can meet conditions
    that are finer than the rounding of w.
    """

    method = "Gram active set"  #: the last that has run

    def __init__(
        self, targets: Targets, gram: Floats | None, tol: float, constraint: Constraint | None
    ) -> None:
        self.targets, self.design, self.gram, self.tol = targets, targets.design, gram, tol
        self.space, self.constraint, k = targets.space, constraint, len(targets.norms)
        self.W, self.R, self.C = np.zeros(targets.C.shape), targets.Y, targets.C
        del targets.C  # so that the first move frees them
        self.certificate = Certificate(targets.squares / 2, np.zeros(k), np.zeros(k, bool))
        self.open = np.arange(k)
        self.feasible = np.zeros(k, bool)  #: whether the dual point is the residual, and not zero
        self.hidden = np.zeros(k)  #: the gain that the rounding of the correlations may hide
        self.floors = targets.roundings(self.W, targets.norms)[1]  #: of the residuals' norms

    def start_from(self, W: Floats) -> None:
        """Move to the non-negative part of W, for the targets where that beats zero."""
        W = np.maximum(W, 0)
        if self.constraint is None:
            W = self.targets.better_than_zero(W)
        else:
            W[~W.any(axis=1)] = 1
            W *= (self.constraint.totals / HOST.dots(W, self.constraint.a))[:, None]
        self.update(self.open, W, *self.targets.descend(self.targets.Y, W))

    def advance(
        self, which: Indices, W: Floats, steps: Floats, whole: Mask, independent: bool = False
    ) -> None:
        """Move some targets to W by these steps, which start from zero where they are `whole`."""
        space, R = self.space, self.space.take_rows(self.targets.Y, which)
        if not HOST.all(whole):
            R = space.xp.where(space.asarray(whole[:, None]), R, space.take_rows(self.R, which))
        if len(which) == len(self.W):
            del self.C  # its memory serves the next product
        self.update(which, W, *self.targets.descend(R, steps), independent)

    def update(
        self, which: Indices, W: Floats, R: Array, C: Floats, independent: bool = False
    ) -> Certificate:
        """Move some targets to W, with residuals R and correlations C, and find their gaps.

        A support that was built up on the Gram matrix is `independent`: it cannot cancel unseen.
        """
        design, squares, a = self.design, self.targets.products(R, R), None
        sizes, floors = self.targets.roundings(W, self.targets.norms[which])
        if self.constraint is not None:  # then long terms are no sign of wild coefficients
            a, floors = self.constraint.a, RESIDUAL_EPS * EPS * sizes
        stationary, slack, ties = _kernels.gaps.of_nonnegative(
            W, C, design.matrix_norms, squares, design.noise, TIE_MARGIN, INNER_SHARE * self.tol, a
        )
        objective, hidden = squares / 2, np.zeros(len(W))
        if len(t := (ties if independent else stationary).nonzero()[0]):
            hidden[t] = self._hidden_gains(which[t], W[t], C[t], np.sqrt(squares[t]))
            slack += np.fmax(hidden, 0)
        gap, feasible = _kernels.gaps.of_slacks(objective, slack, stationary, sizes)
        certificate = certify_targets(objective, gap, floors, self.tol)
        if len(t):  # without a bound, a target has converged as a matrix-free `ols` does
            gap[np.isnan(hidden)] = np.nan
        self.store(which, W, R, certificate, feasible)
        self.C = C if len(W) == len(self.W) else HOST.put_rows(self.C, which, C)
        self.hidden[which], self.floors[which] = hidden, floors
        return self.certificate

    def store(self, which: Indices, W: Floats, R: Array, new: Certificate, feasible: Array) -> None:
        if self.R is self.targets.Y and len(which) < len(self.W):
            self.R = 1.0 * self.R  # Y must not be written to
        self.W, self.R = HOST.put_rows(self.W, which, W), self.space.put_rows(self.R, which, R)
        objective, gap, converged, _ = self.certificate
        objective[which], gap[which], converged[which], _ = new
        self.feasible[which], self.open = feasible, (~converged).nonzero()[0]

    def _hidden_gains(self, which: Indices, W: Floats, C: Floats, norms: Floats) -> Floats:
        """What cancelling columns may gain, beyond the rounding of the objective itself."""
        design, most = self.design, np.full(len(W), np.nan)
        if self.constraint is not None:  # which bounds the coefficients
            longest = np.max(design.matrix_norms / self.constraint.a)
            most = design.noise * norms * longest * self.constraint.totals[which]
        if not HOST.all(most <= INNER_SHARE * self.tol * norms**2 / 2):
            most = np.fmin(most, hidden_gains(design, self.gram, W, C, norms))
        return np.maximum(most - design.noise * norms * self.targets.norms[which], 0)

    def residuals(self) -> Array:
        return self.R

    def duals(self) -> Array | None:
        if math.isnan(HOST.sum(self.certificate.gap)):
            return None
        return self.targets.only(self.R, self.feasible)
