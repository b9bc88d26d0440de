"""Penalised least squares by working sets: minimises ‖y - Z @ w‖² / 2 + g(w).

The objective is quadratic, so each iteration solves the problem on the working set to its end. The
dual point is the residual r times a scale s, for which the data term's bracket of the gap is::

    (1 - s)² ‖r‖² / 2

If the set holds the Gram matrix G of all columns, a step d updates the correlations as c - G @ d,
and X is not read again. That loses the digits of ‖y‖ / ‖r‖, so the residual takes over when they
would show in the gap. Near the end the residual is updated by each step, not computed afresh, so
that it can meet conditions which are finer than the rounding of w.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._model.certificate import Bracket, certify, without_gap
from ..._model.design import Design, Survey
from ..._model.penalties import Penalty, Review
from ..._model.rounding import EPS, INNER_SHARE, MAX_CANCELLATION, RESIDUAL_EPS, ROUNDING_SHARE
from ..._typing import Array, Floats
from .. import outer_loop
from ..linear import Factor, LinearSystem
from ..outer_loop import Stage, Status
from ..working_set import MAX_GROWTH, MIN_SPARE, WorkingSet
from .screening import screened_correlation

# Far from its goal, the L1 penalty falls by this factor in each iteration.
CONTINUATION = 0.3
# It is near its goal once no more columns want to move than this many times the working set,
# nor than there are rows. More would be dependent, and a long jump among those loses digits.
NEAR_GOAL = 8
# While more columns are sure to enter, the inner solve stops at this share of the worst violation.
FORCING = 0.02
# The relative error allowed in an objective that comes from the Gram matrix, not from the residual.
GRAM_ERROR = 5e-10
# To spare a remote X a pass, the Gram matrix also serves unpenalised columns while the terms that
# it has summed are within this factor of the residual. Its correlations are then right to rounding.
REMOTE_SPAN = 32
# A correlation is zero to rounding within this many eps of the column's norm once it is shifted.
# Less resolves worse conditioning.
SHIFTED_SLACK = 64
# A step under this share of the terms of the residual adds less rounding to it than starting again
# from y would. But each leaves a rounding of w behind, so their number is bounded.
SHORT_STEP, MAX_CARRIED = 1 / 8, 32

dot = HOST.dot


class QuadraticDescent:
    """Keeps its iterate from one penalty to the next."""

    growth = MAX_GROWTH

    def __init__(self, survey: Survey, tol: float, solves: int, cosine: float) -> None:
        """A solve without a gap stops at this `cosine` between the residual and the columns."""
        self.design, self._y, self._tol, self._cosine = survey.design, survey.y, tol, cosine
        self.set = WorkingSet(survey.design, survey.gram, solves)
        self.coef = np.zeros(len(survey.correlation))
        self.correlation = survey.correlation  #: with `quantized`, only a bound outside the set
        self.quantized: _kernels.quantized.Quantized | None = None  #: X in 16 bits, to save passes
        self.squares = self.design.squares(survey.y)  #: of the residual
        self.y_norm = math.sqrt(self.squares)
        self.term_norm = self.y_norm  #: a bound on the norm of |y| + |Z| @ |w|
        self._noise, self._slack = self.design.noise, _slack(self.design)
        self._residual: Array | None = survey.y  # None while the Gram matrix stands in for it
        self._summed = self.y_norm  # the size of all that has been summed since the last pass
        self._carried = 0  # steps since the residual was last computed from y
        self._spare_passes = self.design.matrix.remote
        self._system: LinearSystem | None = None
        self._factor: Factor | None = None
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

    def start_from(self, coef: Floats, penalty: Penalty, always: bool = False) -> None:
        """Move to `coef` if that is better than the present point, or `always`."""
        support = np.flatnonzero(coef)
        if not len(support):
            return
        before = math.inf if always else self.certify(penalty).certificate.objective
        residual = self.design.take(support).subtract(self._y, coef[support])
        squares = self.design.squares(residual)
        if squares / 2 + penalty.value(coef) < before:
            if not self.set.has_whole_gram:
                self.set.assign(coef != 0)
            self.coef, self._on_path = coef, always
            self._move(coef[self.set.columns])
            self._observe(residual, squares, penalty)

    def iterate(self, penalty: Penalty) -> Iterator[Status]:
        """At least one status, until `tol` is met or nothing more can be done."""
        current = self.certify(penalty)
        if current.certificate.converged:
            yield current
        else:
            self._choose_solver(penalty)
            self._best, self._idle = _Best(current), 0
            level = 1 / EPS if self._on_path and not self.set.has_whole_gram else 1
            yield from outer_loop.iterate(self, penalty, current, level)
        self._on_path = True

    @property
    def method(self) -> str:
        return self.set.method if self._factor is None else self._factor.method

    def _choose_solver(self, penalty: Penalty) -> None:
        """A ridge is one linear system in all columns, unless the set has their Gram matrix."""
        if penalty.l2 is not None and penalty.is_smooth and not self.set.has_whole_gram:
            self._system = self._system or LinearSystem(self.design)
            self.set.assign(np.ones(len(self.coef), bool), in_order=True)
            self._factor = self._system.refactor(penalty.diagonal())
        else:
            self._leave_factor(penalty)

    def _leave_factor(self, penalty: Penalty) -> None:
        if self._factor is not None:
            self.set.assign(penalty.l1 < np.inf)
            self._system = self._factor = None

    def next_level(self, level: float, current: Review) -> float:
        level = min(level, current.level) * self.set.fall(CONTINUATION)
        few = min(NEAR_GOAL * max(len(self.set.columns), MIN_SPARE), self.design.max_rank)
        return level if np.count_nonzero(current.scores > 0) > few else 1.0

    def can_go_on(self, stage: Stage, current: Status, level: float) -> bool:
        improved = self._best.update(current, self.coef, self._tol)
        self._spare_passes &= self._best.count < 2  # or else the columns are dependent
        self._idle = 0 if improved or level > 1 else self._idle + 1
        if self._idle < self.set.patience(self._factor is not None and self._factor.exact):
            return True
        self._idle = 0
        if self._system is not None:
            self._leave_factor(stage.penalty)
            return True
        return self.set.strengthen()

    def certify(self, penalty: Penalty) -> Status:
        """The duality gap at the residual, shrunk until it is feasible."""
        if self._residual is None and not self._gram_suffices(penalty, self.squares, self._summed):
            residual = self.residual()
            self._observe(residual, self.design.squares(residual), penalty)
        loss, norm = self.squares / 2, math.sqrt(self.squares)
        review = penalty.review(
            self.coef, self.correlation, self.design.norms, norm * self._slack, self._tol, loss
        )
        if self._residual is None:
            review = self._allow_for_gram_error(review, penalty)
        rounding = EPS * self.term_norm  # that of w, as it shows in the residual
        data = Bracket(loss, (1 - review.scale) ** 2 * loss + rounding * rounding / 2)
        floor = RESIDUAL_EPS * min(rounding, EPS * MAX_CANCELLATION * self.y_norm)
        certificate = certify(data, review, self._tol, floor**2 / 2)
        if not (certificate.converged or review.value) and self._has_no_gap(penalty):
            certificate = without_gap(loss, review.violation <= self._cosine * norm)
        return Status(certificate, review)

    def _allow_for_gram_error(self, review: Review, penalty: Penalty) -> Review:
        error = (
            self._noise * self._summed + EPS * self.term_norm
        )  # in the correlation of a unit column
        value, gap, scale, violation, level, scores = review
        gap += 2 * error * (self.term_norm - self.y_norm)  # for each column, times its coefficient
        if (share := self._share_of_l1(error, penalty)) <= ROUNDING_SHARE * self._tol:
            scale, gap = scale / (1 + share), gap + share * value  # feasible in spite of it
        return Review(value, gap, scale, violation, level, scores)

    def _has_no_gap(self, penalty: Penalty) -> bool:
        """Whether every column is unpenalised or held, and no Gram matrix fits."""
        if self.set.has_gram or not self.set.matrix_free:
            return False
        return HOST.all(penalty.unpenalised | (penalty.l1 == np.inf))

    def improve(self, stage: Stage) -> None:
        columns, block = self.set.columns, self.set.block
        if not len(columns):
            return
        if self.quantized is not None and stage.grew:
            self.correlation[columns] = block.correlate(self.residual())
        penalty, old, c = stage.penalty.take(columns), self.coef[columns], self.correlation[columns]
        norm, objective = math.sqrt(self.squares), stage.start.certificate.objective
        slope = penalty.less_ridge(c, old)
        if self._factor is None:
            tolerance = self._tolerances(stage, penalty, norm)
            w, step = self.set.solve(old, slope, penalty, tolerance, EPS * norm)
        else:
            forcing = penalty.forcing(slope, INNER_SHARE**2 * self._tol * objective)
            w = old + (step := self._factor.solve(slope * (penalty.l1 == 0), forcing))
        length, size = dot(np.abs(step), block.matrix_norms), self.term_norm

        if self.set.has_whole_gram:
            after = c - self.set.product(step)
            squares = self.squares - dot(step, c + after)
            if self._gram_suffices(stage.penalty, squares, self._summed + length):
                self._move(w)
                self.correlation[columns] = after
                self.squares, self._residual, self._summed = squares, None, self._summed + length
                return
        self._carried = self._carried + 1 if length < SHORT_STEP * size else 0
        if self._residual is not None and self._carried % MAX_CARRIED:
            residual = block.subtract(self._residual, step)
        else:
            residual = block.subtract(self._y, w)
        squares = block.squares(residual)
        # Large coefficients must gain more than their own rounding may lose.
        lost = EPS * max(dot(np.abs(w), block.matrix_norms) - size, 0)
        reached = (squares + lost * lost) / 2 + penalty.value(w)  # ** would raise on overflow
        allowance = self._noise * min(size, MAX_CANCELLATION * self.y_norm)
        if math.sqrt(reached) <= math.sqrt(objective) + allowance:
            self._move(w)
            self._observe(residual, squares, stage.penalty)

    def _tolerances(self, stage: Stage, penalty: Penalty, norm: float) -> Floats:
        """For the inner solve: what `tol` needs of each condition, down to its rounding."""
        needed = penalty.tolerances(INNER_SHARE * self._tol, stage.start.certificate.objective)
        if penalty.l2 is not None and self.set.has_gram:
            needed = INNER_SHARE * self._tol * penalty.l1  # an exact solve costs no more
        tolerance = np.maximum(needed, INNER_SHARE * norm * self._slack[self.set.columns])
        if not stage.rough:
            return tolerance
        # No scaling makes the dual point feasible for an unpenalised column, so it is solved well.
        norms = self.set.block.norms
        loose = norms if self.set.matrix_free else norms * ~penalty.unpenalised
        return np.maximum(tolerance, FORCING * stage.start.review.violation * loose)

    def _move(self, w: Floats) -> None:
        """Give the set's columns these coefficients."""
        columns, norms = self.set.columns, self.design.matrix_norms
        self.coef[columns] = w
        self.term_norm = self.y_norm + _kernels.reductions.magnitude(self.coef, norms, columns)

    def _observe(self, residual: Array, squares: float, penalty: Penalty) -> None:
        """Take a pass over X for the correlations of a new residual."""
        self._residual, self.squares, self._summed = residual, squares, math.sqrt(squares)
        if self.quantized is None or not self.set.allows_copies:
            self.quantized = None
            self.correlation = self.design.correlate(residual)
        else:
            self.correlation = screened_correlation(self.quantized, self.set, residual, penalty.l1)

    def _share_of_l1(self, error: float, penalty: Penalty) -> float:
        """The most that an error in a unit column's correlation is for any, over its l1."""
        return error * _kernels.reductions.largest_ratio(self.design.matrix_norms, penalty.l1)

    def _gram_suffices(self, penalty: Penalty, squares: float, summed: float) -> bool:
        """Whether correlations from the Gram matrix are accurate enough for the gap."""
        if not gram_keeps_objective(self._noise, summed, squares, self._tol):
            return False
        allowed, size = ROUNDING_SHARE * self._tol, self.term_norm
        error = self._noise * summed + EPS * size  # between the Gram matrix and `residual()`
        if self._share_of_l1(error, penalty) <= allowed:
            return True
        if penalty.l2 is not None:  # under a ridge, an error e adds e² / (2 l2) to the gap
            errors = error * self.design.matrix_norms
            costs = np.where(penalty.l1 < np.inf, errors * errors / penalty.l2, 0)
            if HOST.sum(costs) + error * size <= allowed * squares / 2:
                return True
        return (
            self._spare_passes
            and max(summed, size) <= REMOTE_SPAN * math.sqrt(squares)
            and error * size <= min(allowed, GRAM_ERROR) * squares
        )


def gram_keeps_objective(noise: float, summed: Any, squares: Any, tol: float) -> Any:
    """Whether squares that come from the Gram matrix are right, after terms of size `summed`."""
    return noise * summed * summed <= min(ROUNDING_SHARE * tol, GRAM_ERROR) * squares / 4


def _slack(design: Design) -> Floats:
    """For each column, the largest correlation with a unit vector that rounding explains."""
    summing = math.sqrt(design.matrix.shape[0]) / 8
    least, most = EPS * (RESIDUAL_EPS + summing), EPS * (SHIFTED_SLACK + summing)
    per_shift = EPS * RESIDUAL_EPS * math.sqrt(design.total)
    norms, shift = design.matrix_norms, design.matrix.shift
    return _kernels.optimality.slacks(norms, shift, least, per_shift, most)


class _Best:
    """Where a solve stood when it last made progress, so that small gains add up."""

    def __init__(self, start: Status) -> None:
        self._objective, self._gap = start.certificate[:2]
        self._violation, self._support = start.review.violation, 0
        self.count = 0  #: of the iterations so far

    def update(self, current: Status, coef: Floats, tol: float) -> bool:
        (objective, gap), violation = current.certificate[:2], current.review.violation
        support, self.count = int(np.count_nonzero(coef)), self.count + 1
        lower = objective < self._objective * (1 - max(tol / 100, 100 * EPS))
        closer = violation < self._violation / 2 or gap < self._gap / 2
        improved = lower or closer or support > self._support
        if improved:
            self._objective, self._gap = min(self._objective, objective), min(self._gap, gap)
            self._violation = min(self._violation, violation)
            self._support = max(self._support, support)
        return improved
