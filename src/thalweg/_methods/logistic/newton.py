"""Proximal Newton steps for logistic regression, each a weighted Lasso on a working set."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backends.dispatch import HOST
from ..._backends.labels import Labels, Rows
from ..._typing import Array, Floats
from ..design import Survey
from ..lasso.descent import CONTINUATION, MATRIX_FREE_PATIENCE, PATIENCE
from ..lasso.working_set import MAX_GROWTH, MIN_SPARE, WorkingSet
from ..rounding import EPS, INNER_SHARE
from .curvature import Curvature
from .dual import Certificate, Certifier, Dual, Penalty, admissible, examine
from .line_search import Line, search
from .separability import separable

# Far from the answer, the inner solve stops at this share of the worst violation.
FORCING = 0.1
# Until the last steps, it stops at this share. Rounding level can need a QR factor, which is slow.
FINE = 1e-8
# Passes of conjugate gradients that a Gram matrix saves: in an early step, or in the last ones.
EARLY_PASSES, LATE_PASSES = 10, 30
# A product with a view of dense columns takes two passes, and each reads more than it uses.
VIEW_PASSES = 4
# Steps count as early while they gain more than this share of the objective.
EARLY_GAIN = 0.03
# A sparse or small set may grow by this multiple of its support, to need fewer models.
GROWTH, SMALL_SET = 2.0, 200
# Continuation keeps the set small and its model regular. That saves nothing if the first set holds
# every column, or if a dense X has this many rows for each.
TALL = 20
# A step is refused if rounding would put an error this large into the z that matter...
WILD_ERROR = 1e-4
# ...and z is computed afresh once its error is this many times what that would leave.
STALE_ERROR = 64
# Curvature falls along a step that goes well, so the best length is often above 1.
LONGEST = 4.0
# Two steps count as parallel if the squared sine of their angle is below this.
PARALLEL = 1e-6
# Newton's method moves a row whose loss is a pure exponential by 1 in each step, for ever.
DRIFT = 0.5
# Such steps are followed this often without a gain, which takes the row's loss to underflow.
MAX_DRIFTS = 200
# With every margin above this, the coefficients separate the classes beyond any rounding.
CLEAR_MARGIN = 1e-2
# The classes are tested for separation once a step gains under `tol`, kept within these bounds.
SETTLED_GAIN = 1e-12, 1e-6
# A solve that fails on fewer entries than this tests all of its rows.
WHOLE_TEST_ENTRIES = 1e6
# Empty columns are left out if they are this share of all. Fewer are not worth a copy of the rest.
MOSTLY_EMPTY = 0.5
# No model can be formed from less curvature than this: its terms would be subnormal.
UNDERFLOW = 1e-290
# At an optimum, the penalty is at most the loss times a margin, which underflow keeps below this.
# A start beyond that is shrunk, since it has no curvature to guide a step.
OVERFITTED = 1e3
# An intercept that is far off is moved by at most LONGEST**2 at a time, so this is plenty.
MAX_INTERCEPT_STEPS = 100

dot = HOST.dot
#: A change in the coefficients of the set, in z and in the offset.
Step = tuple[Floats, Array, float]


class Move(NamedTuple):
    """What a step did."""

    gain: float  #: the fall in the objective that its slope promised
    direction: Array  #: of z
    dual: Array | None  #: the residual as the model predicts it, if that is worth a pass


class LogisticNewton:
    """Minimises the logistic loss of z = matrix @ coef + offset, plus one penalty after another.

    The residual that a step's model predicts meets the model's optimality conditions exactly,
    whatever row weights the model used. That makes it a far better dual point than the true
    residual, and one that is feasible for unpenalised columns too.
    """

    def __init__(self, survey: Survey, labels: Labels, tol: float) -> None:
        self.design, self.labels = survey.design, labels
        self.set = WorkingSet(self.design, None, 1)
        self.certifier = Certifier(self.design, labels, tol)
        self.curvature = Curvature(self.design, self.set)
        self.coef, self.offset = np.zeros(len(survey.correlation)), 0.0
        self.separable = False  #: whether the free columns are known to separate some rows
        self.separated = False  #: whether they separate all rows
        self.undecided = False  #: whether the last test for that could not tell
        self._centre = self.design.mean is not None
        self._no_error = np.zeros(len(self.coef))
        self._previous: Step | None = None
        self._error = 0.0  # the rounding that the steps have left in z
        self._on_path = True  # whether coef is optimal for some larger multiple of the penalty

        space, zeros = labels.space, labels.space.xp.zeros_like(labels.y)
        if self._centre:
            s = 1.0 if labels.weights is None else labels.weights
            classes = space.together(*((space.sum, s * (1 + sign * labels.y)) for sign in (1, -1)))
            self.offset = math.log(classes[0]) - math.log(classes[1])
        self.rows = labels.evaluate(zeros + self.offset, zeros, 0.0)
        # The survey correlated the centred labels, which are twice the first residual.
        self.dual = Dual(self.rows.residual, survey.correlation / 2, self._no_error)
        self._at_residual = True  # whether `dual` is the present residual, and so the gradient

    def certify(self, penalty: Penalty) -> Certificate:
        return self.certifier.certify(self.coef, self.rows, self.dual, penalty)

    def start_from(self, coef: Floats, penalty: Penalty) -> None:
        """Move to `coef` with its best intercept, unless that is no better than the present."""
        offset = self.offset
        if self.design.mean is not None:
            offset += dot(self.design.mean, self.coef - coef)
        if self.jump(coef, offset, penalty, precision=1e-8):
            self.observe(None)

    def jump(self, coef: Floats, offset: float, penalty: Penalty, precision: float = 1.0) -> bool:
        """Move to a point if it is better, and say whether it was. `observe` must follow."""
        z = self.labels.counted(self.design.matrix.matvec(coef)) + offset
        rows = self.labels.evaluate(z, z, 0.0)
        while math.inf > penalty.value(coef) > OVERFITTED * rows.loss:
            coef, offset, rows = coef / 2, offset / 2, self.labels.evaluate(rows.z, rows.z, -0.5)
        rows, change = self._fit_intercept(rows, precision)
        if not rows.loss + penalty.value(coef) < self.rows.loss + penalty.value(self.coef):
            return False
        self.coef, self.offset, self.rows, self._on_path = coef, offset + change, rows, False
        self.curvature.invalidate()
        return True

    def observe(self, u: Array | None, with_error: bool = True) -> None:
        """Take a pass to make u the dual point; or the residual, which gives the gradient."""
        self._at_residual = u is None
        if u is None or not with_error:
            u = self._residual() if u is None else u
            self.dual = Dual(u, self.design.matrix.rmatvec(u), self._no_error)
        else:
            self.dual = examine(self.design, self.labels, u)

    def iterate(self, penalty: Penalty) -> Iterator[Certificate]:
        """One certificate for each iteration, until `tol` is met or nothing more can be done."""
        current, tol = self.certify(penalty), self.certifier.tol
        movable = HOST.any(penalty.l1 < np.inf)
        unpenalised = penalty.smooth and movable and not HOST.any(penalty.ridge)
        if not movable or (current.converged and not penalty.smooth):
            yield current
            return
        self._prepare(penalty)
        (n, p), dense = self.design.matrix.shape, not self.design.matrix.take_copies
        staged = self._on_path and p > max(MIN_SPARE, dense * n / TALL)
        level = min(current.level, 1 / EPS) if staged else 1.0
        self._on_path = True
        best, gain, idle, drifts = current.gap, current.objective, 0, 0
        settled = min(max(tol, SETTLED_GAIN[0]), SETTLED_GAIN[1])
        tested = not unpenalised
        while True:
            level = max(1.0, level * CONTINUATION)
            stage = penalty._replace(l1=level * penalty.l1) if level > 1 else penalty
            state = self.certify(stage) if level > 1 else current
            grew, crowded = self._choose(state.scores)
            rough = crowded or level > 1
            move = self._step(stage, state, gain / (state.objective or 1), rough)
            self.observe(move.dual)
            current, gain, before = self.certify(penalty), move.gain, gain
            if unpenalised and self.set.matrix_free and not current.converged:
                stationary = current.violation <= tol * math.sqrt(self.rows.loss)
                current = current._replace(gap=math.nan, converged=stationary)

            stalled = not (rough or grew) and gain <= settled * current.objective
            drifting = stalled and self._largest(move.direction) > DRIFT
            closing = current.gap < best / 2 or EPS * current.objective < gain < before / 4
            if stalled and not (current.converged or closing or self.curvature.in_credit):
                self.curvature.sharpen()
                drifts, idle = drifts + drifting, idle + (self.curvature.exact and not drifting)
            best = min(best, current.gap)
            exhausted = drifts == MAX_DRIFTS or not self.rows.total_curvature > UNDERFLOW
            if idle >= (MATRIX_FREE_PATIENCE if self.set.matrix_free else PATIENCE):
                idle, exhausted = 0, not self.curvature.strengthen()

            if unpenalised and self._separates():
                self.separable = self.separated = exhausted = True
            elif unpenalised and (current.converged or exhausted or (drifting and not tested)):
                # Without a gap to go by, every row is suspect, if that is affordable.
                small = self.set.block.matrix.entries < WHOLE_TEST_ENTRIES
                trusted = (current.converged or (exhausted and small)) and current.gap >= 0
                bound = 2 * current.gap if trusted else max(100 * gain, settled * current.objective)
                verdict = self.separable or separable(
                    self.set, self.labels, self.rows, self.coef[self.set.columns], bound
                )
                self.separable, self.undecided = bool(verdict), verdict is None
                tested = True
            yield current
            if current.converged or exhausted or (self.separable and stalled):
                return

    def _prepare(self, penalty: Penalty) -> None:
        self._previous = None
        self.curvature.restart()
        if penalty.smooth:
            wanted, empty = penalty.l1 == 0, self.design.norms == 0
            if np.count_nonzero(empty) > MOSTLY_EMPTY * len(empty):
                wanted &= ~empty
            if np.array_equal(np.flatnonzero(wanted), self.set.columns):  # along a path
                self.curvature.forget_ridge()
                return
            self.curvature.forget_columns()
            self.set.assign(np.where(wanted, np.inf, -np.inf), len(self.coef))
            return
        if self.curvature.inverse is not None:
            self.curvature.forget_columns()
        if not self._on_path:
            wanted = (self.coef != 0) | (penalty.l1 == 0)
            self.set.assign(np.where(wanted, np.inf, -np.inf), len(self.coef))

    def _choose(self, scores: Floats | None) -> tuple[bool, bool]:
        """Say whether the set changed, and whether columns had to be left out of it."""
        if scores is None or not self.set.lacks(scores):
            return False, False
        self.curvature.invalidate()
        # A dense set's cost grows with the square of its size, so a large one grows as the Lasso's.
        block = self.set.block.matrix
        cheap = block.take_copies or block.shape[1] < SMALL_SET
        return True, self.set.choose(scores, GROWTH if cheap else MAX_GROWTH)

    def _step(self, penalty: Penalty, state: Certificate, last_gain: float, rough: bool) -> Move:
        """One Newton step. `last_gain` is relative to the objective."""
        columns, rows, space = self.set.columns, self.rows, self.labels.space
        if not (len(columns) and rows.total_curvature > UNDERFLOW):
            return Move(0.0, space.xp.zeros_like(rows.z), None)
        old, l1, ridge = self.coef[columns], penalty.l1[columns], penalty.ridge[columns]
        self.set.budget = self._budget(ridge, early=rough or last_gain > EARLY_GAIN)
        residual = self.dual.u if self._at_residual else self._residual()
        fresh = None if self._at_residual else space.later(self.set.block.matrix.rmatvec, residual)
        self.curvature.update(rows, ridge, penalty.smooth)
        model, tol = self.set.block, self.certifier.tol
        c = (fresh() if fresh else self.dual.correlation[columns]) - ridge * old

        if self.curvature.inverse is None:
            noise = INNER_SHARE * self.design.noise * math.sqrt(rows.total_curvature)
            tolerance = np.maximum(INNER_SHARE * tol * l1, noise * model.reach)
            if not self.curvature.factored:
                # A residual e in a column adds e**2 / (2 ridge) to the gap.
                allowed = np.sqrt(INNER_SHARE * tol * state.objective / len(columns) * ridge)
                tolerance = np.maximum(tolerance, allowed)
                rough = rough or last_gain > math.sqrt(tol) / 10
            if rough or (penalty.smooth and last_gain > tol):
                pull = np.where(old != 0, np.abs(c - np.copysign(l1, old)), np.abs(c) - l1)
                # Under the model's norms, one rare column without curvature would excuse the rest.
                norms = model.norms if penalty.smooth else self.design.norms[columns]
                worst = float((pull / norms).max())
                tolerance = np.maximum(tolerance, (FORCING if rough else FINE) * worst * norms)
            new, step = self.set.solve(old, c, l1, tolerance, noise, False)
        else:
            step = self.curvature.inverse(c)
            new = old + step
        if not self._error_of(step) < WILD_ERROR:
            if self.curvature.damp():
                return self._step(penalty, state, last_gain, rough)
            return Move(0.0, space.xp.zeros_like(rows.z), None)
        product = self.labels.counted(model.matrix.matvec(step))

        gain, direction = self._advance(penalty, old, new, step, product, state.objective)
        dual = None
        if not rough and gain <= math.sqrt(10 * tol) * state.objective:
            if model.mean is not None:
                product -= dot(model.mean, step)
            dual = admissible(
                self.labels, residual - model.weights * product, residual, self._centre
            )
            if not self.certifier.row_gap(self.rows, dual) <= tol * state.objective / 2:
                dual = None
        return Move(gain, direction, dual)

    def _budget(self, ridge: Floats, early: bool) -> float:
        """The passes that a Gram matrix would save, beyond twice the recent products of CG."""
        if not early and self.set.cg_products and not self.curvature.factored and ridge.all():
            return -self.set.cg_products  # few steps are left, and none needs rounding level
        view = not self.set.block.matrix.take_copies and len(ridge) < len(self.coef)
        return (EARLY_PASSES if early else LATE_PASSES) * (VIEW_PASSES if view else 1)

    def _advance(
        self, penalty: Penalty, old: Floats, new: Floats, step: Floats, product: Array, scale: float
    ) -> tuple[float, Array]:
        """Search along a step and move. Returns the gain it promised, and its direction in z."""
        columns, rows, space = self.set.columns, self.rows, self.labels.space
        l1, ridge = penalty.l1[columns], penalty.ridge[columns]
        shift, direction, t = 0.0, product, 1.0
        if self._centre and rows.total_curvature > 0:
            shift = (
                rows.total_residual - space.dot(rows.curvature, product)
            ) / rows.total_curvature
            direction = product + shift
        if penalty.smooth and not self.curvature.exact and self._previous is not None:
            step, direction, shift = self._combine(ridge, old, (step, direction, shift))
            new = old + step
        self._previous = step, direction, shift

        if penalty.smooth:
            slope, bend, longest = dot(ridge * old, step), dot(ridge * step, step), LONGEST
        else:
            slope, bend = dot(l1, np.abs(new) - np.abs(old)), 0.0
            # Only the length 1 keeps the zeros that the step has found.
            crossing = (old * (old + LONGEST * step) < 0) & (l1 > 0)
            longest = 1.0 if HOST.any(crossing) else LONGEST
        gain = space.dot(rows.residual, direction) - slope
        t, moved = search(self.labels, rows, Line(direction, gain, slope, bend, longest), t, scale)
        self.coef[columns] = new if t == 1 else old + t * step
        self.offset += t * shift
        self._error += t * self._error_of(step)
        self.rows, w = moved, self.coef[columns]
        if self._error > STALE_ERROR * max(fresh := self._error_of(w), STALE_ERROR * EPS):
            z = self.labels.counted(self.set.block.matrix.matvec(w)) + self.offset
            self.rows, self._error = self.labels.evaluate(z, z, 0.0), fresh
        self.rows, change = self._fit_intercept(self.rows, 1.0)
        self.offset += change
        typical = math.sqrt(moved.bend / moved.total_curvature) if moved.total_curvature else 0.0
        self.curvature.record(t * typical, gain)
        self.curvature.review_length(t, gain / scale)
        return gain, direction

    def _combine(self, ridge: Floats, w: Floats, step: Step) -> Step:
        """The true Newton step in the plane of this step and the last.

        An inexact model is only a preconditioner, and this makes its steps conjugate.
        """
        assert self._previous is not None
        (d, z, b), (e, x, c), rows = step, self._previous, self.rows
        long_dot, heavy = self.labels.space.dot, rows.curvature * z
        own, cross, other, first, second = self.labels.space.together(
            (long_dot, heavy, z),
            (long_dot, heavy, x),
            (long_dot, rows.curvature * x, x),
            (long_dot, rows.residual, z),
            (long_dot, rows.residual, x),
        )
        own, cross = own + dot(ridge * d, d), cross + dot(ridge * d, e)
        other += dot(ridge * e, e)
        first, second = first - dot(ridge * w, d), second - dot(ridge * w, e)
        determinant = own * other - cross * cross
        if not determinant > PARALLEL * own * other:
            return step
        s = (other * first - cross * second) / determinant
        t = (own * second - cross * first) / determinant
        return s * d + t * e, s * z + t * x, s * b + t * c

    def _error_of(self, w: Floats) -> float:
        """The rounding of matrix @ w in a typical row, as the model weighs them."""
        model = self.set.block
        return EPS * dot(np.abs(w), model.reach) / math.sqrt(model.total)

    def _fit_intercept(self, rows: Rows, precision: float) -> tuple[Rows, float]:
        """Move the intercept until its Newton step is within `precision`; also return how far."""
        change = 0.0
        for _ in range(MAX_INTERCEPT_STEPS if self._centre else 0):
            pull, bend = rows.total_residual, rows.total_curvature
            if not abs(pull) > precision * bend:
                break
            length = pull / max(bend, abs(pull) / LONGEST)
            ones = self.labels.space.xp.full_like(rows.z, length)
            t, rows = search(
                self.labels, rows, Line(ones, pull * length, 0, 0, LONGEST), 1, rows.loss
            )
            change += t * length
        return rows, change

    def _residual(self) -> Array:
        """The residual after a Newton step in the intercept, which makes it sum to zero."""
        rows = self.rows
        if not (self._centre and rows.total_residual):
            return rows.residual
        if abs(rows.total_residual) <= rows.total_curvature:  # then the shares stay in [0, 1]
            return rows.residual - rows.total_residual / rows.total_curvature * rows.curvature
        return admissible(self.labels, rows.residual, rows.residual, True)

    def _largest(self, direction: Array) -> float:
        xp = self.labels.space.xp
        return float(xp.max(xp.abs(direction)))

    def _separates(self) -> bool:
        """Whether every row is on the right side."""
        xp, wrong = self.labels.space.xp, self.labels.y * self.rows.z <= CLEAR_MARGIN
        return not xp.any(
            wrong if self.labels.weights is None else wrong & (self.labels.weights > 0)
        )
