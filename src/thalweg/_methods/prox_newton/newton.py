"""Proximal Newton on working sets: minimises F(X @ w + b + offset) + g(w) for a smooth F.

Each iteration of the working-set loop takes a step (`step.py`) with a model of the Hessian
(`hessian.py`), and `progress.py` answers a stall. An unpenalised fit also tests that it has a
minimiser (`existence.py`), and ends with `irls.py` if it is too large to factorise.

Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing composite functions".
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._backends.space import HOST
from ..._model.certificate import without_gap
from ..._model.penalties import Penalty, Review
from ..._model.rounding import EPS, ROUNDING_SHARE
from ..._typing import Mask
from .. import outer_loop
from ..linear.qr import hides_a_direction
from ..outer_loop import Stage, Status
from ..working_set import MAX_GROWTH, MIN_SPARE, SMALL_SET, TALL, WorkingSet
from . import existence, small_set
from .existence import EXISTS, Verdict
from .hessian import Hessian
from .irls import exact_steps
from .iterate import Iterate
from .progress import Progress
from .step import UNDERFLOW, Goal, Move, Stepper

# Far from its goal, the L1 penalty falls by this factor in each iteration.
CONTINUATION = 0.15
# Near separation, a step cuts the loss and its gradient by e at most. A penalty that fell faster
# would soon let in more columns than there are rows.
SEPARATING_CONTINUATION = 0.5
# A sparse or small set may grow by this multiple of its support, to need fewer models.
GROWTH = 2
# Conjugate gradients give way to a factor after this many iterations, which well-conditioned fits
# do not need. If none fits, `irls.py` takes over after as many again.
MAX_CG_ITERATIONS = 15
# A solve that fails on fewer entries than this tests all of its rows for separation.
WHOLE_TEST_ENTRIES = 1e6


class ProxNewton:
    """Moves an iterate to the minimum under one penalty after another."""

    def __init__(self, point: Iterate, watched: bool) -> None:
        """If it is `watched`, no iteration hides a whole solve."""
        self._point, self._watched = point, watched
        self.set = WorkingSet(point.design, None, 1)
        self._hessian = Hessian(point.design, self.set, point.datafit.saturated)
        self._stepper = Stepper(point, self.set, self._hessian)
        self.method: str | None = None  #: of the last iteration, for `Fit.method`
        self.verdict: Verdict = EXISTS  #: for the unpenalised columns, as far as it is known

    @property
    def growth(self) -> float:
        """The cost of a dense set grows with the square of its size, so a large one grows less."""
        block = self.set.block.matrix
        return GROWTH if block.is_sparse or block.shape[1] < SMALL_SET else MAX_GROWTH

    def iterate(self, penalty: Penalty, tol: float) -> Iterator[Status]:
        """At least one status, until `tol` is met or nothing more can be done."""
        current, not_held = self._point.certify(penalty, tol), penalty.l1 < np.inf
        self._unpenalised = HOST.all(penalty.unpenalised == not_held)
        if not HOST.any(not_held) or (current.certificate.converged and not self._unpenalised):
            yield current
            return
        level = min(current.review.level, 1 / EPS) if self._continuation_pays() else 1.0
        self._begin(penalty, tol, current)
        for status in outer_loop.iterate(self, penalty, current, level):
            if self._needs_exact_steps(status):
                yield from self._finish_without_gap(penalty, status)
                return
            if self._unpenalised:
                self._test_existence(penalty, status)
            yield status
            if self._progress.exhausted or (self._progress.stalled and self.verdict.no_minimiser):
                return

    def _continuation_pays(self) -> bool:
        """It keeps the set small, from a point that is optimal for a multiple of the penalty."""
        matrix = self._point.design.matrix
        (n, p), dense = matrix.shape, not matrix.is_sparse
        return not self._point.jumped and p > max(MIN_SPARE, dense * n / TALL)

    def _begin(self, penalty: Penalty, tol: float, start: Status) -> None:
        """Fit the set and the model to a new penalty, and to any jump of the iterate."""
        point, hessian, smooth = self._point, self._hessian, penalty.is_smooth
        self._tol, self._smooth = tol, smooth
        self._progress = Progress(start.certificate, tol, point.datafit.space.xp)
        self._move: Move | None = None  # the last step, unless the kernel took it
        self._use_kernel, self._set_is_solved, self._tested = not self._watched, False, False
        jumped, point.jumped = point.jumped, False
        self._stepper.restart()
        wanted, was_smooth = (penalty.l1 == 0) | (point.coef != 0), hessian.has_system
        if smooth and point.design.matrix.is_sparse:
            empty = point.design.norms == 0  # a few are not worth a copy of the rest
            wanted |= empty & (np.count_nonzero(empty) < len(empty) / 2)
        if smooth and was_smooth and np.array_equal(wanted.nonzero()[0], self.set.columns):
            if jumped:
                hessian.invalidate()
        elif smooth or was_smooth or jumped:
            hessian.forget_columns()
            self.set.assign(wanted, in_order=smooth)

    def certify(self, penalty: Penalty) -> Status:
        """The iterate's gap, with what correlations that pass for rounding may hide."""
        point, hessian, hidden = self._point, self._hessian, 0.0
        if hessian.qr is not None and point.dual.error is not None:
            excused, columns = self._within_rounding(penalty), self.set.columns
            c = penalty.less_ridge(point.dual.correlation, point.coef) * excused
            hidden = hessian.qr.gain(c[columns], (point.typical_error() * excused)[columns])
        certificate, review = point.certify(penalty, self._tol, hidden)
        if certificate.converged and self._rank_is_doubtful(penalty):
            # That gap rests on columns that Cholesky took for dependent. QR can tell.
            self._progress.exhausted = not hessian.strengthen()
            point.dual = point.dual._replace(error=None)
            certificate, review = point.certify(penalty, self._tol)
        if self._unpenalised and not certificate.converged and self._is_matrix_free():
            cosine = max(self._tol**2, point.design.noise)
            flat = not self._smooth and review.violation <= cosine * math.sqrt(point.rows.value)
            certificate = without_gap(certificate.objective, flat)
        return Status(certificate, review)

    def _within_rounding(self, penalty: Penalty) -> Mask:
        """The columns whose penalty is too weak to bound what the rounding of c may hide."""
        error, allowed = self._point.dual.error, ROUNDING_SHARE * self._tol * self._point.rows.value
        if penalty.l2 is None or error is None:
            return penalty.unpenalised
        return (penalty.l1 == 0) & (error * error >= allowed * penalty.l2)

    def _rank_is_doubtful(self, penalty: Penalty) -> bool:
        factor, rows = self._hessian.factor, self._point.rows
        exact_fit = rows.value < EPS * rows.total_curvature
        if factor is None or self._hessian.qr or exact_fit or self.verdict.no_minimiser:
            return False
        return hides_a_direction(factor, self._within_rounding(penalty)[self.set.columns])

    def _is_matrix_free(self) -> bool:
        return self.set.matrix_free and not self._hessian.factored

    def next_level(self, level: float, current: Review) -> float:
        separating = self._progress.decrement > self._point.rows.value + current.value
        if separating and self._move:
            return level * SEPARATING_CONTINUATION
        return level * self.set.fall(CONTINUATION)

    def improve(self, stage: Stage) -> None:
        point, hessian, columns = self._point, self._hessian, self.set.columns
        if stage.grew:
            hessian.follow_set()
        penalty, objective = stage.penalty.take(columns), stage.start.certificate.objective
        goal = Goal(penalty, self._smooth, self._tol, objective, stage.rough)
        steps = "Newton" if self._smooth else "proximal Newton"
        self._progress.iterations += 1
        if self._solve_in_kernel(goal, stage.grew):
            self._move, self.method = None, f"{steps}, small set"
            if not HOST.any(penalty.unpenalised):
                return
            # Only the dual point of a step is feasible for unpenalised columns.
            goal = goal._replace(objective=point.rows.value + penalty.value(point.coef[columns]))
        self._move = self._take_step(goal)
        self.method = f"{'sampled ' * hessian.sampled}{steps}, {hessian.method}"

    def _solve_in_kernel(self, goal: Goal, grew: bool) -> bool:
        """Say whether the set was small and unsolved, and the iterate went to its minimum."""
        due = self._use_kernel and (grew or not self._set_is_solved)
        if not (due and small_set.is_small(self.set, self._point.datafit, goal.smooth)):
            return False
        self._use_kernel = small_set.minimise(self._point, self.set, goal)
        if self._use_kernel:
            self._set_is_solved = not goal.rough
            self._progress.decrement = goal.objective if goal.rough else 0.0
            self._hessian.invalidate()
            self._point.observe()
        return self._use_kernel

    def _take_step(self, goal: Goal) -> Move:
        """A step on the set, and the pass over X that finds the new correlations."""
        move = self._stepper.step(goal, self._progress.decrement / (goal.objective or 1))
        with_error = move.dual is not None and self._error_matters(goal)
        self._point.observe(move.dual, with_error, move.gap)
        return move

    def _error_matters(self, goal: Goal) -> bool:
        """Whether the rounding of some correlation could use up a real share of `tol`."""
        rows, design = self._point.rows, self._point.design
        error = design.noise * math.sqrt(rows.total_curvature + rows.value)
        allowed = goal.penalty.tolerances(ROUNDING_SHARE * goal.tol, goal.objective)
        return not HOST.all(error * design.matrix_norms[self.set.columns] < allowed)

    def can_go_on(self, stage: Stage, current: Status, level: float) -> bool:
        progress, hessian, move = self._progress, self._hessian, self._move
        if move is None:
            return True
        # After a step that went nowhere, the same columns would be chosen again.
        settled = (level <= 1 and move.decrement <= 0) or not (stage.rough or stage.grew)
        progress.exhausted |= not self._point.rows.total_curvature > UNDERFLOW
        patience = self.set.patience(hessian.factored)
        progress.record(move, current.certificate, settled, hessian, patience)
        # CG cannot prove an unpenalised fit, and its damping can outweigh the true curvature.
        late = self._unpenalised and progress.is_late(current.certificate.objective, self._tol)
        if not hessian.factored and (late or progress.iterations % MAX_CG_ITERATIONS == 0):
            hessian.insist_on_a_factor()
        return not progress.exhausted

    def _needs_exact_steps(self, current: Status) -> bool:
        """Whether an unpenalised fit that has no Gram matrix has gone as far as its steps can."""
        large = self._unpenalised and self._smooth and self.set.matrix_free
        if current.certificate.converged or not large:
            return False
        flat = current.review.violation <= self._tol * math.sqrt(self._point.rows.value)
        late = flat or self._progress.iterations == 2 * MAX_CG_ITERATIONS
        return self._progress.exhausted or (late and not self._hessian.factored)

    def _finish_without_gap(self, penalty: Penalty, current: Status) -> Iterator[Status]:
        """A fit that has no minimiser is left where it is."""
        point, self._progress.exhausted = self._point, True
        current = Status(without_gap(current.certificate.objective, False), current.review)
        self._test_existence(penalty, current)
        if self.verdict.no_minimiser:
            yield current
            return
        self.method = "Newton, conjugate gradients"
        steps = exact_steps(point, self.set.block, self.set.columns, self._tol)
        for taken, stationary in enumerate(steps, 1):
            review = point.certify(penalty, self._tol).review
            current = Status(without_gap(point.rows.value, stationary), review)
            if stationary and taken > 1:  # the steps may have gone far, along a separation
                self._test_existence(penalty, current)
            yield current
        if not stationary:
            self._test_existence(penalty, current)
            yield current

    def _test_existence(self, penalty: Penalty, current: Status) -> None:
        """At the end of an unpenalised solve, and when it first drifts or its loss vanishes."""
        progress, (objective, gap, converged, _) = self._progress, current.certificate
        if (verdict := existence.of_all_rows(self._point, penalty)).no_minimiser:
            self.verdict, progress.exhausted = verdict, True
        # Once the other rows are fitted exactly, the steps of separable ones never stall for long.
        vanished = objective < EPS * self._point.rows.total_curvature
        due = converged or progress.exhausted
        due |= (progress.drifting or vanished) and not self._tested
        if self.verdict.no_minimiser or not due:
            return
        # Without a gap to go by, every row is suspect, if that is affordable.
        affordable = self.set.block.matrix.entries < WHOLE_TEST_ENTRIES
        proved = (converged or (progress.exhausted and affordable)) and gap >= 0
        excess = 2 * gap if proved else progress.estimated_excess(objective)
        self.verdict = existence.of_some_rows(self._point, self.set, penalty, excess, proved)
        self._tested = True
        progress.exhausted |= vanished and bool(self.verdict.no_minimiser)
