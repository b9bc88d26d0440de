"""Non-negative least squares: its choice of method, and its constraint in the solver's units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _inputs
from .._backends.matrices import Matrix, weighted
from .._backends.space import HOST
from .._methods import costs
from .._methods.dependence import Dependence, stay_at_zero
from .._methods.nnls import active_set
from .._methods.nnls.cancellation import ties
from .._methods.nnls.state import Constraint, State
from .._methods.nnls.working_sets import WorkingSets
from .._methods.ols.pseudoinverse import qr_fits
from .._model.certificate import Certificate
from .._typing import Floats, Indices
from .masking import NONE
from .monitor import DEFAULT_MAX_ITER
from .target_problem import TargetProblem
from .target_units import target_count

# Writing an entry of a dense matrix takes as long as reading this many of X.
READS_PER_WRITE = 4


def gram_pays(X: Matrix, k: int) -> bool:
    """Whether the whole Gram matrix costs less than k solves by working sets, and has room."""
    (n, p), solve = X.shape, costs.WORKING_SET_PASSES * X.entries + costs.current().solve_entries
    cheap = X.gram_passes * X.entries + READS_PER_WRITE * p * p <= k * solve
    return p > 0 and cheap and costs.gram_fits(p, max(X.nbytes, 8 * k * (n + p)))


def descend(state: State, max_iter: int) -> Iterator[Certificate]:
    """The choice of method. Each takes the targets that those before it have left unproven."""
    design, X, limits = state.design, state.design.matrix, costs.current()
    (n, p), free = X.shape, state.constraint is None
    if not len(state.open):
        yield state.certificate
    if batch := not free or (state.gram is not None and min(n, p) <= limits.batch_support):
        yield from active_set.by_gram(state)
    if not len(state.open):
        return
    # QR of all columns would fill in a large sparse X, so there it takes only those in play.
    dense = n * p <= max(READS_PER_WRITE * X.entries, limits.gram_bytes / 8) and qr_fits(X, p)
    if free and not (batch and dense):
        yield from WorkingSets(state, hand_over=dense).iterate(max_iter)
    W, C, objective = (a[state.open] for a in (state.W, state.C, state.certificate.objective))
    if len(W) and np.count_nonzero(W, axis=1).max() <= limits.batch_support:
        in_play = dense | ties(design, W, C, np.sqrt(2 * objective)).any(axis=0)
        columns = np.flatnonzero(in_play & ((design.norms > 0) | (not free)))
        if len(columns) and qr_fits(X, len(columns)):
            yield from active_set.by_qr(state, columns)


class NonNegative(TargetProblem):
    _bounded = True
    _solution: State

    def __init__(
        self, data: _inputs.Data, tol: float, *, fit_intercept: bool, max_iter: Any, sum_to: Any
    ) -> None:
        k, self._max_iter = target_count(data), int(max_iter or DEFAULT_MAX_ITER)
        totals = None if sum_to is None else _inputs.totals(sum_to, k, data)
        super().__init__(data, tol, centre=fit_intercept, with_gram=gram_pays(data.X, k))
        self._has_multiplier = totals is not None
        self._fields["sum_to"] = totals if totals is None or data.y.ndim == 2 else totals.item()
        constraint = None if totals is None else self._constraint(totals)
        self._solution = State(self._targets, self._units.survey.gram, tol, constraint)

    def _constraint(self, totals: Floats) -> Constraint:
        """That the caller's coefficients sum to `totals`.

        Its scale is free. Gram matrices get aa' added, so a is made about as long as the columns.
        """
        least = self._units.columns.min()
        a, totals = least / self._units.columns, totals * least / self._units.y
        lengths = self._targets.design.norms / a
        typical = HOST.sum(self._targets.norms) / (HOST.sum(totals) or 1)
        scale = np.clip(typical, lengths.min(where=lengths > 0, initial=np.inf), lengths.max()) or 1
        return Constraint(scale * a, scale * totals)

    def _solve(self, start: Floats | None) -> Iterator[Certificate]:
        if start is not None:
            self._solution.start_from(start)
        return descend(self._solution, self._max_iter)

    def _drop_rounding(self) -> bool:
        """Each such target is solved again, without its redundant columns."""
        state = self._solution
        if state.constraint is not None or not len(suspects := self._suspects()):
            return False
        waiting, replaced = self._redundant(NONE, suspects, state.W[suspects]), 0
        while waiting:
            held, which = waiting.pop()
            W, count = self._solve_without(held, which)
            replaced += count
            # Only columns in use were found, and others may have taken their place.
            if HOST.any(again := self._may_fit_rounding(W, which)):
                waiting += self._redundant(held, which[again], W[again])
        return replaced > 0

    def _redundant(self, held: Indices, which: Indices, W: Floats) -> list[tuple[Indices, Indices]]:
        """Larger sets of columns to hold, each with the targets that it is for."""
        search = Dependence(self._solution.design, self._X.single, W, W.max(axis=0) > 0)
        groups: dict[tuple[int, ...], list[int]] = {}
        for t, w in zip(which, W, strict=True):
            if len(more := search.redundant(w, positive=True)):
                groups.setdefault(tuple(np.union1d(held, more)), []).append(t)
        return [(np.array(columns), np.array(targets)) for columns, targets in groups.items()]

    def _solve_without(self, held: Indices, which: Indices) -> tuple[Floats, int]:
        """The coefficients, and for how many of these targets they replace the first."""
        state, W = self._solution, np.zeros((len(which), self._X.shape[1]))
        kept = np.delete(np.arange(W.shape[1]), held)
        gram = None if state.gram is None or not len(kept) else state.gram[np.ix_(kept, kept)]
        part = State(state.targets.take(which, kept), gram, self._tol, None)
        *_, (objective, gap, converged, _) = descend(part, self._max_iter)
        W[:, kept], U = part.W, weighted(part.R, state.design.weights)
        better = converged & self._loses_only_rounding(W, objective, len(held), which)
        if len(t := np.flatnonzero(better & stay_at_zero(state.design, self._X.single, held, U))):
            new, R = Certificate(objective[t], gap[t], True), state.space.take_rows(part.R, t)
            state.store(which[t], W[t], R, new, part.feasible[t])
        return W, len(t)
