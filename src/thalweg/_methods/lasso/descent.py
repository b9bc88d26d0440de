"""The outer loop of the Lasso: choose columns, solve on them, and check all the others."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._typing import Array, Floats
from ..design import Design, Survey
from ..rounding import EPS, INNER_SHARE, MAX_CANCELLATION, RESIDUAL_EPS, ROUNDING_SHARE
from .screening import screened_correlation
from .working_set import MIN_SPARE, WorkingSet

# Continuation: far from its goal, the penalty falls by this factor in each iteration.
CONTINUATION = 0.3
# It is near its goal once no more columns want to move than this many times the working set,
# nor than there are rows. More would be dependent, and a long jump among those loses digits.
NEAR_GOAL = 8
# While more columns are sure to enter, the inner solve stops at this share of the worst violation.
FORCING = 0.02
# The relative error allowed in an objective that comes from the Gram matrix, not from the residual.
GRAM_ERROR = 5e-10
# For a remote X, the Gram matrix also serves free columns while the terms that it has summed are
# within this factor of the residual. Its correlations are then right to rounding. If they do not
# settle in so many iterations, the columns are dependent and the residual takes over.
REMOTE_SPAN, REMOTE_ITERATIONS = 32, 2
# A correlation is zero to rounding within this many eps of the column's norm as it was given, and
# never beyond this many eps of its norm once shifted. Less resolves worse conditioning.
RAW_SLACK, SHIFTED_SLACK = 4, 64
# A step under this share of the terms of the residual adds less rounding to it than starting again
# from y would. But each leaves a rounding of w behind, so their number is bounded.
SHORT_STEP, MAX_CARRIED = 1 / 8, 32
# Iterations without progress before a stronger method is tried, or the solve is given up.
# Conjugate gradients get more, since their progress is uneven and nothing can take over.
PATIENCE, MATRIX_FREE_PATIENCE = 3, 20

dot = HOST.dot


class Certificate(NamedTuple):
    objective: float
    gap: float
    converged: bool
    factor: float  #: the dual point is the weighted residual times this
    violation: float  #: the worst in any optimality condition, for columns of unit norm
    level: float  #: the multiple of the penalty at which the next column enters
    scores: Floats


class LassoDescent:
    """Minimises |y - Zw|^2 / 2 + sum(penalty * |w|) for one penalty after another.

    The residual is also the dual point. Near the end it is updated by the inner solver's step
    rather than recomputed, so it can meet conditions that are finer than the rounding of w.
    """

    def __init__(
        self, survey: Survey, positive: bool, tol: float, solves: int, cosine: float
    ) -> None:
        """A solve without a gap stops at this `cosine` between the residual and the columns."""
        self._cosine = cosine
        self.design, self._y, self._positive, self._tol = survey.design, survey.y, positive, tol
        self.set = WorkingSet(survey.design, survey.gram, solves)
        self.coef = np.zeros(len(survey.correlation))
        self.correlation = survey.correlation  #: with a draft, only a bound outside the set
        self.draft: _kernels.draft.Draft | None = None  #: a caller may give it one, to save passes
        self.squares = self.design.squares(survey.y)
        self.y_norm = math.sqrt(self.squares)
        self.size = self.y_norm  #: a bound on the norm of |y| + |Z| |w|
        self._noise, self._slack = self.design.noise, _slack(self.design)
        self._residual: Array | None = survey.y  # None while the Gram matrix stands in for it
        self._span = self.y_norm  # the size of all that has been summed since the last pass
        self._carried = 0  # steps since the residual was last computed from y
        self._sparing = self.design.matrix.remote  # whether REMOTE_SPAN applies
        self._on_path = True  # whether coef is optimal for some larger multiple of the penalty

    def residual(self) -> Array:
        if self._residual is None:
            return self.set.block.subtract(self._y, self.coef[self.set.columns])
        return self._residual

    def dual_residual(self) -> Array:
        """`residual`, which for a remote X stays lazy: nothing will be added to its rounding."""
        if self._residual is None and self.design.matrix.remote:
            return self.set.block.subtract(self._y, self.coef[self.set.columns], recentre=False)
        return self.residual()

    def start_from(self, coef: Floats, penalty: Floats) -> None:
        """Move to `coef`, unless that is no better than the present point."""
        before = self.certify(penalty).objective
        support = np.flatnonzero(coef)
        if not len(support):
            return
        residual = self.design.take(support).subtract(self._y, coef[support])
        squares = self.design.squares(residual)
        if squares / 2 + dot(penalty[support], np.abs(coef[support])) < before:
            if not self.set.has_whole_gram:
                self.set.assign(np.where(coef != 0, np.inf, -np.inf), len(support))
            self.coef, self._on_path = coef, False
            self._move(coef[self.set.columns])
            self._observe(residual, squares, penalty)

    def iterate(self, penalty: Floats) -> Iterator[Certificate]:
        """One certificate for each iteration, until `tol` is met or nothing more can be done."""
        current = self.certify(penalty)
        level = 1 / EPS if self._on_path else 1.0
        best, idle, count = _Best(current), 0, 0
        while not current.converged:
            count += 1
            level = self._next_level(level, current)
            if level > 1:
                self._improve(level * penalty, self.certify(level * penalty), rough=True)
            else:
                self._improve(penalty, current, rough=False)
            current = self.certify(penalty)
            if self._sparing and count >= REMOTE_ITERATIONS and not current.converged:
                self._sparing = False
                current = self.certify(penalty)
            if current.converged:
                break
            yield current
            idle = 0 if best.update(current, self.coef, self._tol) or level > 1 else idle + 1
            if idle >= (MATRIX_FREE_PATIENCE if self.set.matrix_free else PATIENCE):
                if not self.set.strengthen():
                    return
                idle = 0
        self._on_path = True
        yield current

    def _next_level(self, level: float, current: Certificate) -> float:
        """The multiple of the penalty at which to aim."""
        level = min(level, current.level) * CONTINUATION
        if level <= 1 or self.set.has_whole_gram:
            return 1.0
        few = min(NEAR_GOAL * max(len(self.set.columns), MIN_SPARE), self.design.max_rank)
        return level if np.count_nonzero(current.scores > 0) > few else 1.0

    def certify(self, penalty: Floats) -> Certificate:
        """The duality gap at the residual, shrunk until it is feasible."""
        if self._residual is None and not self._gram_suffices(penalty, self.squares, self._span):
            residual = self.residual()
            self._observe(residual, self.design.squares(residual), penalty)
        norm = math.sqrt(self.squares)
        factor, value, gap, violation, level, scores = _kernels.optimality.review(
            self.coef,
            self.correlation,
            penalty,
            self.design.norms,
            self._slack,
            norm,
            ROUNDING_SHARE * self._tol,
            self._positive,
        )
        if self._residual is None:
            error = self._noise * self._span + EPS * self.size
            gap += 2 * error * (self.size - self.y_norm)  # for each column, times its coefficient
            if (share := self._share_of_penalty(error, penalty)) <= ROUNDING_SHARE * self._tol:
                factor, gap = factor / (1 + share), gap + share * value  # feasible in spite of it
        objective, rounding = self.squares / 2 + value, EPS * self.size  # w's, in the residual
        gap += ((1 - factor) ** 2 * self.squares + rounding * rounding) / 2
        floor = RESIDUAL_EPS * min(rounding, EPS * MAX_CANCELLATION * self.y_norm)
        converged = gap <= self._tol * objective + floor**2 / 2
        if not (converged or value or self.set.has_gram) and self._has_no_gap(penalty):
            gap, converged = math.nan, violation <= self._cosine * norm
        return Certificate(objective, gap, converged, factor, violation, level, scores)

    def _has_no_gap(self, penalty: Floats) -> bool:
        """Whether every column is free or held, and no Gram matrix fits."""
        return self.set.matrix_free and not penalty[np.isfinite(penalty)].any()

    def _improve(self, penalty: Floats, current: Certificate, rough: bool) -> None:
        earlier = self.set.columns
        rough |= not self.set.has_whole_gram and self.set.choose(current.scores)
        columns, block = self.set.columns, self.set.block
        if not len(columns):
            return
        if self.draft is not None and columns is not earlier:
            self.correlation[columns] = block.correlate(self.residual())
        lam, c = penalty[columns], self.correlation[columns]
        norm = math.sqrt(self.squares)
        slack = self._slack[columns]
        tolerance = np.maximum(INNER_SHARE * self._tol * lam, INNER_SHARE * norm * slack)
        if rough:
            # No scaling makes the dual point feasible for a free column, so those are solved well.
            loose = block.norms if self.set.matrix_free else block.norms * (lam > 0)
            tolerance = np.maximum(tolerance, FORCING * current.violation * loose)
        w, step = self.set.solve(self.coef[columns], c, lam, tolerance, EPS * norm, self._positive)
        length, size = dot(np.abs(step), block.reach), self.size

        if self.set.has_whole_gram:
            after = c - self.set.product(step)
            squares = self.squares - dot(step, c + after)
            if self._gram_suffices(penalty, squares, self._span + length):
                self._move(w)
                self.correlation[columns] = after
                self.squares, self._residual, self._span = squares, None, self._span + length
                return
        self._carried = self._carried + 1 if length < SHORT_STEP * size else 0
        if self._residual is not None and self._carried % MAX_CARRIED:
            residual = block.subtract(self._residual, step)
        else:
            residual = block.subtract(self._y, w)
        squares = block.squares(residual)
        objective = squares / 2 + dot(np.where(w != 0, lam, 0), np.abs(w))
        # Large coefficients must gain more than their own rounding may lose.
        loss = EPS * max(dot(np.abs(w), block.reach) - size, 0)
        objective += loss * loss / 2  # after a wild step, ** would raise where this is infinite
        allowance = self._noise * min(size, MAX_CANCELLATION * self.y_norm)
        if math.sqrt(objective) <= math.sqrt(current.objective) + allowance:
            self._move(w)
            self._observe(residual, squares, penalty)

    def _move(self, w: Floats) -> None:
        """Give the set's columns these coefficients."""
        columns = self.set.columns
        self.coef[columns] = w
        self.size = self.y_norm + _kernels.reductions.magnitude(
            self.coef, self.design.reach, columns
        )

    def _observe(self, residual: Array, squares: float, penalty: Floats) -> None:
        self._residual, self.squares, self._span = residual, squares, math.sqrt(squares)
        if self.draft is None or not self.set.allows_copies:
            self.draft = None
            self.correlation = self.design.correlate(residual)
        else:
            self.correlation = screened_correlation(
                self.draft, self.set, residual, penalty, self._positive
            )

    def _share_of_penalty(self, error: float, penalty: Floats) -> float:
        """The most that an error in a unit column's correlation is for any, over its penalty."""
        return error * _kernels.reductions.largest_ratio(self.design.reach, penalty)

    def _gram_suffices(self, penalty: Floats, squares: float, span: float) -> bool:
        if not gram_keeps_objective(self._noise, span, squares, self._tol):
            return False
        allowed, size = ROUNDING_SHARE * self._tol, self.size
        error = self._noise * span + EPS * size  # between the Gram matrix and `residual()`
        return self._share_of_penalty(error, penalty) <= allowed or (
            self._sparing
            and max(span, size) <= REMOTE_SPAN * math.sqrt(squares)
            and error * size <= min(allowed, GRAM_ERROR) * squares
        )


def gram_keeps_objective(noise: float, span: Any, squares: Any, tol: float) -> Any:
    """Whether squares that come from the Gram matrix are right, after terms of size `span`."""
    return noise * span * span <= min(ROUNDING_SHARE * tol, GRAM_ERROR) * squares / 4


def _slack(design: Design) -> Floats:
    """For each column, the largest correlation with a unit vector that rounding explains."""
    summing = math.sqrt(design.matrix.shape[0]) / 8
    least, most = EPS * (RAW_SLACK + summing), EPS * (SHIFTED_SLACK + summing)
    per_shift = EPS * RAW_SLACK * math.sqrt(design.total)
    return _kernels.optimality.slacks(design.reach, design.matrix.shift, least, per_shift, most)


class _Best:
    """Where a solve stood when it last made progress, so that small gains add up."""

    def __init__(self, start: Certificate) -> None:
        self._objective, self._violation, self._support = start.objective, start.violation, 0
        self._gap = start.gap

    def update(self, current: Certificate, coef: Floats, tol: float) -> bool:
        support = int(np.count_nonzero(coef))
        lower = current.objective < self._objective * (1 - max(tol / 100, 100 * EPS))
        closer = current.violation < self._violation / 2 or current.gap < self._gap / 2
        improved = lower or closer or support > self._support
        if improved:
            self._objective = min(self._objective, current.objective)
            self._violation = min(self._violation, current.violation)
            self._gap = min(self._gap, current.gap)
            self._support = max(self._support, support)
        return improved
