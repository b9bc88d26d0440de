"""Non-negative least squares for one target or many.

All targets are solved at once on the Gram matrix or, without one, in turn by the Lasso's working
sets. Those left unproven go on with a copy of the columns if X is small, and then with R from QR.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ... import _kernels
from ..._backends.dispatch import HOST
from ..._backends.matrices import as_matrix
from ..._typing import Array, Floats, Indices, Mask
from ..costs import GRAM_BYTES
from ..design import Design, Survey
from ..lasso.descent import Certificate, LassoDescent
from ..rounding import INNER_SHARE
from .cancellation import MAX_BATCH_RANK, TIE_MARGIN, Cone, tied
from .targets import Standing, Targets, rounding_floor

# Rounds on the Gram matrix. One finds the support and one removes its rounding; a nearly exact
# fit takes one more for each eight digits. Later ones seldom succeed.
GRAM_ROUNDS = 4
# The other methods end after this many rounds that lower no objective by the last share.
ORTHOGONAL_ROUNDS, CONE_ROUNDS, PROGRESS = 4, 3, 1e-3
# Short steps that clear the rounding of a long one. Each gains up to eight digits.
POLISHING_ROUNDS = 2
# Working sets end within a few iterations once the support no longer grows by this factor. More
# mean collinear columns, of which each set holds only a cluster of neighbours.
MIN_GROWTH, MAX_IDLE = 1.25, 6
# A sparse X counts as dense if filling it in would multiply its entries by no more than this.
MAX_FILL = 4
# Terms that exceed y by this factor cancel too much to be chance.
WILD_SIZE = 1e3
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
        self._standing = Standing(targets.norms**2 / 2, np.zeros(k), np.zeros(k, bool))
        self._floors = rounding_floor(targets.norms, targets.norms)
        self._feasible = np.zeros(k, bool)  # whether the residual is the dual point
        self._stationary = np.zeros(k, bool)  # whether no correlation exceeds its rounding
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
        design, cold = self._design, not HOST.any(self.W)
        n, p = design.matrix.shape
        batch = self._gram is not None and min(n, p) <= MAX_BATCH_RANK
        if not (batch and cold):
            self._review(self.W, independent=cold)
            if not len(self._open):
                yield self._standing
        if batch:
            yield from self._gram_rounds(cold)
        if not len(self._open):
            return
        cone = Cone(design, np.flatnonzero(design.norms), self._gram)
        may_copy = 8 * n * p <= GRAM_BYTES
        # QR of all columns would fill in a sparse X.
        dense = may_copy or (n * p <= MAX_FILL * design.matrix.entries and cone.affordable)
        if not (batch and dense):
            yield from self._working_sets(dense, cold)
        if np.count_nonzero(self.W[self._open], axis=1).max(initial=0) > MAX_BATCH_RANK:
            return
        if len(self._open) and may_copy:
            yield from self._orthogonal_rounds()
        if len(self._open):
            cone = cone if dense else self._tied(self.W[self._open], self._C, self._norms())
            if cone.affordable:
                yield from self._cone_rounds(cone)

    def residuals(self) -> Array:
        parts = [part for part in [*self._closed, (self._open, self._R)] if len(part[0])]
        if len(parts) == 1:
            return parts[0][1]
        places = np.argsort(np.concatenate([which for which, _ in parts]))
        return self._take(self._space.xp.concat([R for _, R in parts]), places)

    def duals(self) -> Array | None:
        if HOST.any(np.isnan(self._standing.gap)):
            return None
        if HOST.all(self._feasible):
            return self.residuals()
        return self.residuals() * self._space.asarray(1.0 * self._feasible[:, None])

    def coarse(self, cutoff: float) -> Floats | None:
        """W without the huge coefficients on combinations shorter than `cutoff`, if it has any."""
        targets, sizes = self._targets, self._targets.sizes(self.W)
        wild = np.flatnonzero((sizes > WILD_SIZE * targets.norms) & self._feasible)
        if not len(wild) or np.isnan(self._standing.gap).any():
            return None
        used = self.W[wild] > 0
        cone = Cone(self._design, np.flatnonzero(used.any(axis=0)), None)
        if not cone.affordable:
            return None
        W, C = self.W.copy(), targets.correlate(self._take(targets.Y, wild))
        C -= ~used * targets.norms[wild, None] * self._design.norms  # keeps the others at zero
        W[wild] = cone.minimum(C, cutoff)
        tamed = targets.sizes(W) < sizes / 2
        return np.where(tamed[:, None], W, self.W) if tamed.any() else None

    def _take(self, R: Array, rows: Indices) -> Array:
        if len(rows) == R.shape[0] and HOST.all(rows[1:] > rows[:-1]):
            return R
        return self._space.xp.take(R, self._space.asarray(rows), axis=0)

    def _gram_rounds(self, cold: bool) -> Iterator[Standing]:
        for _ in range(GRAM_ROUNDS):
            if len(self._open):
                yield self._round(lambda W: self._improve(W, None), independent=cold)

    def _orthogonal_rounds(self) -> Iterator[Standing]:
        self.name, columns = "QR active set", HostColumns(self._design)
        for _ in self._while_useful(ORTHOGONAL_ROUNDS):
            yield self._round(lambda W: self._improve(W, columns))

    def _cone_rounds(self, cone: Cone) -> Iterator[Standing]:
        self.name = "QR active set"
        for _ in self._while_useful(CONE_ROUNDS):
            step = cone.resolve if self._stationary[self._open].any() else cone.improve
            yield self._round(partial(step, C=self._C, residual_norms=self._norms()))
            for _ in range(POLISHING_ROUNDS):
                if not self._stationary[self._open].all():
                    yield self._round(partial(cone.polish, C=self._C))

    def _while_useful(self, patience: int) -> Iterator[None]:
        """Go on until all targets are proven, or so many rounds have lowered no objective."""
        lowest = self._standing.objective.copy()
        while patience and len(self._open):
            yield None
            objective = np.maximum(self._standing.objective, (INNER_SHARE * self._floors) ** 2 / 2)
            patience -= not (objective < (1 - PROGRESS) * lowest)[self._open].any()
            lowest = np.minimum(lowest, objective)

    def _norms(self) -> Floats:
        return np.sqrt(2 * self._standing.objective[self._open])

    def _improve(self, W: Floats, columns: HostColumns | None) -> tuple[Floats, Mask]:
        design, rows = self._design, self._gram if columns is None else columns.rows
        assert rows is not None
        return _kernels.nonnegative.improve(
            rows,
            columns is not None,
            min(*design.matrix.shape, MAX_BATCH_RANK),
            design.norms,
            W,
            self._C if columns is None else columns.coordinates(self._R),
            2 * self._standing.objective[self._open],
            INNER_SHARE * self._floors[self._open],
            INNER_SHARE * design.noise,
        )[:2]

    def _round(
        self, improve: Callable[[Floats], tuple[Floats, Mask]], independent: bool = False
    ) -> Standing:
        """Improve the open targets in place, and check them on their residuals."""
        targets, which, space = self._targets, self._open, self._space
        W = self.W if len(which) == len(self.W) else self.W[which]
        steps, whole = improve(W)
        if W is not self.W:
            self.W[which] = W
        if HOST.any(whole):
            Y, mask = self._take(targets.Y, which), space.asarray(whole[:, None])
            self._R = Y if HOST.all(whole) else space.xp.where(mask, Y, self._R)
        del self._C  # its memory serves the next product
        self._R, self._C = targets.descend(self._R, steps)
        del steps
        self._review(W, independent)
        return self._standing

    def _review(self, W: Floats, independent: bool) -> None:
        """Find the gaps of the open targets, whose coefficients are W, and close the proven.

        A support that was built up on the Gram matrix is `independent`: it cannot cancel unseen.
        """
        design, which, C = self._design, self._open, self._C
        squares, y_norms = self._targets.products(self._R, self._R), self._targets.norms[which]
        norms, objective = np.sqrt(squares), squares / 2
        noise = design.noise * norms
        violations, slack, sizes, ties = _kernels.nonnegative.review(
            W, C, design.reach, noise, TIE_MARGIN
        )
        self._floors[which] = floors = rounding_floor(terms := y_norms + sizes, y_norms)
        # Correlations under the noise still cost something if large coefficients cancel.
        slack += np.minimum(noise * sizes, INNER_SHARE * self._tol * objective)
        self._stationary[which] = feasible = (violations == 0) & (slack < objective)
        if len(t := (feasible & (ties > 0) if independent else feasible).nonzero()[0]):
            slack[t] += self._hidden(W[t], C[t], norms[t], which[t])
        gap, self._feasible[which], proven = _kernels.standing.of_slacks(
            objective, slack, feasible, terms, floors, self._tol
        )
        self._record(which, objective, gap, proven)
        self._close(proven)

    def _tied(self, W: Floats, C: Floats, norms: Floats) -> Cone:
        return Cone(self._design, tied(self._design, W, C, norms), self._gram)

    def _hidden(self, W: Floats, C: Floats, norms: Floats, which: Indices) -> Floats:
        """What cancelling columns may gain, beyond the rounding of the objective itself."""
        gains = self._tied(W, C, norms).hidden_gains(W, C, norms)
        return np.maximum(gains - self._design.noise * norms * self._targets.norms[which], 0)

    def _close(self, done: Mask) -> None:
        if HOST.all(done):
            self._closed.append((self._open, self._R))
            self._open = self._open[:0]
        elif done.any():
            closed, rest = np.flatnonzero(done), np.flatnonzero(~done)
            self._closed.append((self._open[closed], self._take(self._R, closed)))
            self._open, self._R, self._C = (
                self._open[rest],
                self._take(self._R, rest),
                self._C[rest],
            )

    def _working_sets(self, hand_over: bool, cold: bool) -> Iterator[Standing]:
        """Solve the open targets as Lassos without a penalty. A lone one reports on the way.

        With `hand_over`, the first sign of collinear columns leaves the rest to a better method.
        """
        targets, which = self._targets, self._open
        Y, R = self._take(targets.Y, which), [self._R[i, :] for i in range(len(which))]
        products, self._C = targets.correlate(Y) if self.W[which].any() else self._C, self._C.copy()
        for i, t in enumerate(which.tolist()):
            survey = Survey(self._design, None, Y[i, :], (0.0, 0.0), products[i], self._gram)
            descent, largest, idle = LassoDescent(survey, True, self._tol, 1), 0, 0
            for proof in islice(self._lasso(descent, self.W[t]), self._max_iter):
                self.name, self.W[t] = descent.set.method, descent.coef
                R[i], self._C[i] = descent.residual(), descent.correlation
                self._accept(t, proof, self._C[i], cold and self.name == "Gram active set")
                if len(which) == 1:
                    self._R = R[0][None, :]
                    yield self._standing
                size = int(np.count_nonzero(descent.coef))
                idle, largest = idle + (size <= MIN_GROWTH * largest), max(size, largest)
                slow = self.name == "QR active set" or (idle > MAX_IDLE and descent.set.has_gram)
                if collinear := hand_over and slow and 2 * size <= MAX_BATCH_RANK:
                    break
            if collinear:
                break
        if len(which) > 1:
            self._R = self._space.xp.stack(R)
        self._close(self._standing.converged[which])
        if len(which) > 1:
            yield self._standing

    def _lasso(self, descent: LassoDescent, w: Floats) -> Iterator[Certificate]:
        norms = self._design.norms
        penalty = np.where(norms > 0, 0.0, np.inf)
        if w.any():
            descent.start_from(w.copy(), penalty)
        elif self._gram is None and len(penalty):
            scores = np.where(norms > 0, descent.correlation / norms, -np.inf)
            descent.set.assign(scores, self._first_size())
        return descent.iterate(penalty)

    def _accept(self, t: int, proof: Certificate, c: Floats, independent: bool) -> None:
        """Record the Lasso's certificate, with what it does not see."""
        gap, converged, w = proof.gap, proof.converged, self.W[t]
        if proof.factor > 0 and gap < proof.objective:
            W, C, norms = w[None, :], c[None, :], np.sqrt([2 * proof.objective])
            if not (independent and w[tied(self._design, W, C, norms)].all()):
                hidden = float(self._hidden(W, C, norms, np.array([t]))[0])
                gap = min(gap + hidden, gap + proof.objective)
                converged &= not hidden or gap <= self._tol * proof.objective
        self._record(t, proof.objective, gap, converged)
        self._stationary[t] = proof.factor > 0
        self._feasible[t] = proof.factor > 0 and gap < proof.objective

    def _first_size(self) -> int:
        """Without a penalty supports are large, and a large first set saves iterations."""
        X = self._design.matrix
        affordable = X.shape[1] * math.sqrt(FIRST_SET_PASSES / X.gram_passes)
        return max(1, int(min(affordable, X.shape[0] / 2)))

    def _record(self, which: Any, objective: Any, gap: Any, converged: Any) -> None:
        standing = self._standing
        standing.objective[which], standing.gap[which] = objective, gap
        standing.converged[which] = converged
