"""Non-negative least squares for one target or many.

All targets are solved at once on the Gram matrix or, without one, in turn by the Lasso's working
sets. Those left unproven go on with a copy of the columns, or by working sets if that is too large.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from .. import _kernels
from .._backends.dispatch import HOST
from .._backends.matrices import as_matrix
from .._typing import Array, Floats, Indices, Mask
from .design import Design, Survey
from .lasso_descent import INNER_SHARE, RESIDUAL_EPS, LassoDescent
from .targets import Standing, Targets, rounding_floor
from .working_set import GRAM_BYTES

# Rounds of each batch method. One finds the support and one removes its rounding; a nearly exact
# fit takes one more for each eight digits. Later ones seldom succeed.
GRAM_ROUNDS, ORTHOGONAL_ROUNDS = 4, 6
# A task of the batch kernel cannot be interrupted. At this rank it takes under a second.
MAX_BATCH_RANK = 1500
# The Gram matrix of the first working set may cost this many passes over X.
FIRST_SET_PASSES = 2


class HostColumns:
    """A host copy of the weighted columns, as `rows`, in coordinates that keep their lengths.

    Tall columns are written in an orthonormal basis of their span. One more coordinate, in which
    they are zero, holds the length of the rest of a residual.
    """

    def __init__(self, design: Design) -> None:
        self._space, (n, p) = design.matrix.space, design.matrix.shape
        weights = np.ones(n) if design.weights is None else self._space.to_host(design.weights)
        Z, self._roots = self._space.to_host(design.matrix.rows(0, n)), np.sqrt(weights)
        Z, self._basis = (
            (Z if design.mean is None else Z - design.mean) * self._roots[:, None],
            None,
        )
        if n > 2 * p:
            Q, R = np.linalg.qr(Z)
            Z, self._basis = np.vstack([R, np.zeros(p)]), as_matrix("Q", Q, HOST)
        self.rows = np.ascontiguousarray(Z.T)

    def coordinates(self, R: Array) -> Floats:
        rooted = np.ascontiguousarray(self._space.to_host(R) * self._roots)
        if self._basis is None:
            return rooted
        inside = self._basis.rmatmat(rooted)
        rooted -= self._basis.matmat(inside)
        return np.ascontiguousarray(np.column_stack([inside, np.sqrt(HOST.dots(rooted, rooted))]))


class ConeDescent:
    """Minimises |y - Zw|^2 / 2 over w >= 0. The residual is the dual point once it is feasible.

    After a short step the residual is updated, not recomputed, so that it can meet conditions
    that are finer than the rounding of w.
    """

    def __init__(
        self, targets: Targets, C: Floats, gram: Floats | None, tol: float, max_iter: int
    ) -> None:
        self._targets, self._gram, self._tol, self._max_iter = targets, gram, tol, max_iter
        self._design, self._space, k = targets.design, targets.design.matrix.space, len(C)
        self.name, self.W = "Gram active set", np.zeros(C.shape)
        self._standing = Standing(np.zeros(k), np.zeros(k), np.zeros(k, bool))
        self._feasible, self._floors = np.zeros(k, bool), np.zeros(k)
        # The targets that are still open, with their residuals and correlations.
        self._open, self._R, self._C = np.arange(k), targets.Y, C
        self._closed: list[tuple[Indices, Array]] = []

    def start_from(self, W: Floats) -> None:
        """Move to the non-negative part of W, for the targets where that beats zero."""
        targets, W = self._targets, np.maximum(W, 0) * (self._design.norms > 0)
        R = targets.subtract(targets.Y, W)
        better = (targets.products(R, R) < targets.norms**2)[:, None]
        self.W = np.where(better, W, 0.0)
        self._R = self._space.xp.where(self._space.asarray(better), R, targets.Y)
        self._C = targets.correlate(self._R)

    def iterate(self) -> Iterator[Standing]:
        self._review(self.W)
        if not len(self._open):
            yield self._standing
        n, p = self._design.matrix.shape
        batch = min(n, p) <= MAX_BATCH_RANK
        may_copy = batch and 8 * n * p <= GRAM_BYTES
        if batch and self._gram is not None:
            yield from self._rounds(self._gram, GRAM_ROUNDS)
        elif len(self._open):
            yield from self._working_sets()
            if may_copy and not self._standing.converged.all():
                self._reopen()
                if not len(self._open):
                    yield self._standing
        if len(self._open) and may_copy:
            self.name, columns = "QR active set", HostColumns(self._design)
            yield from self._rounds(columns.rows, ORTHOGONAL_ROUNDS, columns)
        elif len(self._open):
            yield from self._working_sets()

    def _reopen(self) -> None:
        self._R, self._closed, self._open = self.residuals(), [], np.arange(len(self.W))
        self._C = self._targets.correlate(self._R)
        self._review(self.W)

    def residuals(self) -> Array:
        parts = [part for part in [*self._closed, (self._open, self._R)] if len(part[0])]
        if len(parts) == 1:
            return parts[0][1]
        places = np.argsort(np.concatenate([which for which, _ in parts]))
        return self._take(self._space.xp.concat([R for _, R in parts]), places)

    def duals(self) -> Array | None:
        if np.isnan(self._standing.gap).any():
            return None
        if self._feasible.all():
            return self.residuals()
        return self.residuals() * self._space.asarray(1.0 * self._feasible[:, None])

    def _take(self, R: Array, rows: Indices) -> Array:
        if len(rows) == R.shape[0] and (np.diff(rows) > 0).all():
            return R
        return self._space.xp.take(R, self._space.asarray(rows), axis=0)

    def _rounds(
        self, rows: Floats, count: int, columns: HostColumns | None = None
    ) -> Iterator[Standing]:
        targets, design, space = self._targets, self._design, self._space
        for _ in range(count):
            if not len(which := self._open):
                return
            W = self.W if len(which) == len(self.W) else self.W[which]
            steps, whole = _kernels.nonnegative.improve(
                rows,
                columns is not None,
                min(design.matrix.shape),
                design.norms,
                W,
                self._C if columns is None else columns.coordinates(self._R),
                2 * self._standing.objective[which],
                INNER_SHARE * self._floors[which],
                INNER_SHARE * design.noise,
            )
            if W is not self.W:
                self.W[which] = W
            if whole.any():
                Y, mask = self._take(targets.Y, which), space.asarray(whole[:, None])
                self._R = Y if whole.all() else space.xp.where(mask, Y, self._R)
            self._R = targets.subtract(self._R, steps)
            del steps, self._C  # their memory serves the next product
            self._C = targets.correlate(self._R)
            self._review(W)
            yield self._standing

    def _review(self, W: Floats) -> None:
        """Find the gaps of the open targets, whose coefficients are W, and close the proven."""
        design, which = self._design, self._open
        squares, y_norms = self._targets.products(self._R, self._R), self._targets.norms[which]
        noise = design.noise * np.sqrt(squares)
        violations, slack, sizes = _kernels.nonnegative.review(W, self._C, design.reach, noise)
        self._floors[which] = floors = rounding_floor(y_norms + sizes, y_norms)
        # Correlations under the noise still cost something if large coefficients cancel.
        slack += np.minimum(noise * sizes, INNER_SHARE * self._tol * squares / 2)
        # The zero dual point is always feasible, and it proves an exact fit.
        self._feasible[which] = feasible = (violations == 0) & (slack < squares / 2)
        gap = np.where(feasible, slack, squares / 2) + (floors / RESIDUAL_EPS) ** 2 / 2
        converged = gap <= self._tol * squares / 2 + floors**2 / 2
        self._record(which, squares / 2, gap, converged)
        self._close(converged)

    def _close(self, done: Mask) -> None:
        if done.any():
            closed, rest = np.flatnonzero(done), np.flatnonzero(~done)
            self._closed.append((self._open[closed], self._take(self._R, closed)))
            self._open, self._R, self._C = (
                self._open[rest],
                self._take(self._R, rest),
                self._C[rest],
            )

    def _working_sets(self) -> Iterator[Standing]:
        """Solve the open targets as Lassos without a penalty. A lone one reports on the way."""
        targets, penalty = self._targets, np.where(self._design.norms > 0, 0.0, np.inf)
        which, self._open = self._open, self._open[:0]
        Y = self._take(targets.Y, which)
        C = targets.correlate(Y) if self.W[which].any() else self._C
        for i, t in enumerate(which):
            survey = Survey(self._design, None, Y[i, :], (0.0, 0.0), C[i], self._gram)
            descent = LassoDescent(survey, True, self._tol, 1)
            if self.W[t].any():
                descent.start_from(self.W[t].copy(), penalty)
            elif self._gram is None and len(penalty):
                scores = np.where(penalty == 0, C[i] / self._design.norms, -np.inf)
                descent.set.assign(scores, self._first_size())
            self._closed.append((which[i : i + 1], None))
            for proof in islice(descent.iterate(penalty), self._max_iter):
                self.name, self.W[t] = descent.set.method, descent.coef
                self._record(t, proof.objective, proof.gap, proof.converged)
                self._feasible[t] = proof.factor > 0
                self._closed[-1] = (which[i : i + 1], descent.residual()[None, :])
                if len(which) == 1:
                    yield self._standing
        if len(which) > 1:
            yield self._standing

    def _first_size(self) -> int:
        """Without a penalty supports are large, and a large first set saves iterations."""
        X = self._design.matrix
        affordable = X.shape[1] * math.sqrt(FIRST_SET_PASSES / X.gram_passes)
        return max(1, int(min(affordable, X.shape[0] / 2)))

    def _record(self, which: Any, objective: Any, gap: Any, converged: Any) -> None:
        standing = self._standing
        standing.objective[which], standing.gap[which] = objective, gap
        standing.converged[which] = converged
