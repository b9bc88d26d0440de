"""One proximal Newton step on a working set, and the dual point that it predicts.

With c = Z' r for the residual r, the step d minimises the quadratic model plus the penalty::

    d @ H @ d / 2 - c @ d + g(w + d)

A line search along Z @ d follows. The model predicts the new residual u = r - h * (Z @ d). That
meets the model's optimality conditions exactly, whatever row weights h the model used. So it is a
far better dual point than the true residual, and one that is feasible for unpenalised columns too.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._backends.space import HOST
from ..._model.penalties import Penalty
from ..._model.rounding import EPS, INNER_SHARE
from ..._typing import Array, Floats
from ..working_set import WorkingSet
from .hessian import Hessian
from .iterate import Iterate
from .line_search import LONGEST, Line, search

# Far from the answer, the inner solve stops at this share of the worst violation.
FORCING = 0.1
# A step leaves about the square of its relative decrement. Within this factor, it may be the last.
NEARLY = 10
# Passes of conjugate gradients that a Gram matrix saves: in an early step, or in the last ones.
EARLY_PASSES, LATE_PASSES = 10, 30
# Steps count as early while their decrement is over this share of the objective.
EARLY_DECREMENT = 0.03
# A step is refused if rounding would put an error this large into the z that matter...
WILD_ERROR = 1e-4
# ...and z is computed afresh once its error is this many times what that would leave.
STALE_ERROR = 64
# Under the true Hessian, a step's slope needs no sum over the rows while it has this accuracy.
SURE_DESCENT = 1e-3
# A predicted residual is worth a pass if its bracket leaves the penalty's the rest of `tol`.
DUAL_SHARE = 0.8
# Two directions count as parallel if the squared sine of their angle is below this.
PARALLEL = 1e-6
# No model can be formed from less curvature than this: its terms would be subnormal.
UNDERFLOW = 1e-290

dot = HOST.dot


class Goal(NamedTuple):
    """What an iteration works toward."""

    penalty: Penalty  #: on the set's columns
    smooth: bool
    tol: float
    objective: float  #: at the start
    rough: bool  #: whether the set or the penalty is sure to change afterwards


class Direction(NamedTuple):
    coef: Floats  #: of the set's columns
    z: Array
    intercept: float
    descent: float  #: minus the slope of the data term


class Move(NamedTuple):
    """What a step did."""

    decrement: float  #: the fall that its slope promised, which is twice the model's if smooth
    direction: Array  #: of z
    dual: Array | None = None  #: the residual as the model predicts it, if that is worth a pass
    gap: float | None = None  #: the data term's bracket there


class Stepper:
    def __init__(self, point: Iterate, working_set: WorkingSet, hessian: Hessian) -> None:
        self._point, self._set, self._hessian = point, working_set, hessian
        self._previous: Direction | None = None
        self._error = 0.0  # the rounding that the steps have left in z

    def restart(self) -> None:
        """The penalty has changed, so the next step has nothing to do with the last."""
        self._previous = None
        self._hessian.restart()

    def step(self, goal: Goal, last_decrement: float) -> Move:
        """Move the iterate. `last_decrement` is relative to the objective."""
        point, columns, space = self._point, self._set.columns, self._point.datafit.space
        if not (len(columns) and point.rows.total_curvature > UNDERFLOW):
            return Move(0.0, space.xp.zeros_like(point.rows.z))
        old, hessian, matrix = point.coef[columns], self._hessian, self._set.block.matrix
        early = goal.rough or last_decrement > EARLY_DECREMENT
        self._set.budget = EARLY_PASSES if early else LATE_PASSES
        residual = point.dual.u if point.at_residual else point.residual()
        fresh = None if point.at_residual else space.later(matrix.rmatvec, residual)
        hessian.update(point.rows, goal.penalty.l2, goal.smooth)
        c = fresh() if fresh else point.dual.correlation[columns]

        # Conjugate gradients are too dear to solve a model well that is not among the last.
        if not hessian.factored and last_decrement > math.sqrt(goal.tol) / NEARLY:
            goal = goal._replace(rough=True)
        new, step = self._minimise_model(goal, old, goal.penalty.less_ridge(c, old), last_decrement)
        if not self._error_of(step) < WILD_ERROR:
            if hessian.damp():
                return self.step(goal, last_decrement)
            return Move(0.0, space.xp.zeros_like(point.rows.z))

        direction, terms = self._direction(step, dot(c, step)), point.terms()
        decrement, taken = self._advance(goal, new, direction)
        point.refresh_after(terms)
        last = not goal.rough and decrement <= math.sqrt(NEARLY * goal.tol) * goal.objective
        dual, gap = self._dual(goal, residual, direction) if last else (None, None)
        return Move(decrement, taken, dual, gap)

    def _minimise_model(
        self, goal: Goal, old: Floats, c: Floats, last_decrement: float
    ) -> tuple[Floats, Floats]:
        """The minimum and the step to it, given minus the gradient of the smooth part."""
        hessian, penalty, design = self._hessian, goal.penalty, self._point.design
        if hessian.factor is not None:
            c = np.where(penalty.l1 == 0, c, 0)
            forcing = (
                FORCING
                if goal.rough or hessian.factored
                else penalty.forcing(c, INNER_SHARE * goal.tol * goal.objective)
            )
            step = hessian.factor.solve(c, forcing) * (penalty.l1 == 0)
            return old + step, step
        rows = self._point.rows
        noise = INNER_SHARE * design.noise * math.sqrt(min(rows.total_curvature, rows.value))
        needed = penalty._replace(l2=None) if hessian.factored else penalty
        tolerance = needed.tolerances(INNER_SHARE * goal.tol, goal.objective)
        tolerance = np.maximum(tolerance, noise * hessian.model.matrix_norms)
        if goal.rough:
            # Under the model's norms, one rare column without curvature would excuse the rest.
            norms = design.norms[self._set.columns]
            worst = np.max(penalty.violations(old, c) / norms, where=norms > 0, initial=0)
            tolerance = np.maximum(tolerance, FORCING * worst * norms)
        if (damping := hessian.damping) is not None:
            penalty = penalty._replace(l2=damping if penalty.l2 is None else damping + penalty.l2)
        return self._set.solve(old, c, penalty, tolerance, noise)

    def _advance(self, goal: Goal, new: Floats, direction: Direction) -> tuple[float, Array]:
        """Search along a step and move. Returns its decrement, and its direction in z."""
        point, columns = self._point, self._set.columns
        old, rows = point.coef[columns], point.rows
        if goal.smooth and not self._hessian.exact and self._previous is not None:
            direction = self._conjugate(goal.penalty.l2, old, direction, self._previous)
            new = old + direction.coef
        self._previous = direction

        line = self._line(goal, old, new, direction)
        t, moved = search(point.datafit, rows, line, goal.objective)
        w = new if t == 1 else goal.penalty.project(old + t * direction.coef)
        point.coef[columns], point.intercept = w, point.intercept + t * direction.intercept
        point.rows, point.at_residual = moved, False
        self._error += t * self._error_of(direction.coef)
        if self._error > STALE_ERROR * max(fresh := self._error_of(w), STALE_ERROR * EPS):
            point.rows, self._error = (
                point.rows_at(self._set.block.matrix, w, point.intercept),
                fresh,
            )
        point.rows, shift = point.fit_intercept(point.rows)
        point.intercept += shift
        typical = math.sqrt(moved.line_curvature / (moved.total_curvature or math.inf))
        self._hessian.record(t, t * typical, line.descent, goal.objective)
        return line.descent, direction.z

    def _direction(self, step: Floats, descent: float) -> Direction:
        """The step, with the intercept's Newton step from where it ends. `descent` is c @ step."""
        point, model, rows = self._point, self._hessian.model, self._point.rows
        z, space = point.datafit.counted(self._set.block.matrix.matvec(step)), point.datafit.space
        error = self._error_of(step) * math.sqrt(model.total * rows.value)
        if self._hessian.is_true and point.intercept_is_near() and error < SURE_DESCENT * descent:
            moved = 0.0 if model.mean is None else rows.total_curvature * dot(model.mean, step)
            descent += rows.total_residual / rows.total_curvature * moved
        else:
            descent, moved = space.together(
                (space.dot, rows.residual, z), (space.dot, rows.curvature, z)
            )
        if not point.centre:
            return Direction(step, z, 0.0, descent)
        shift = (rows.total_residual - moved) / rows.total_curvature
        z = space.combine((1, z), constant=shift, out=z)
        return Direction(step, z, shift, descent + shift * rows.total_residual)

    def _line(self, goal: Goal, old: Floats, new: Floats, direction: Direction) -> Line:
        (l1, l2, lower, _), step = goal.penalty, direction.coef
        slope, curvature, longest = 0.0, 0.0, LONGEST
        if l2 is not None:
            slope, curvature = dot(l2 * old, step), dot(l2 * step, step)
        if not goal.smooth:
            slope += Penalty(l1).change(old, new)
            if lower is not None or HOST.any((old * (old + LONGEST * step) < 0) & (l1 > 0)):
                longest = 1.0  # only that length ends on the breakpoints that the step has found
        return Line(direction.z, direction.descent - slope, slope, curvature, longest)

    def _conjugate(
        self, l2: Floats | None, w: Floats, new: Direction, previous: Direction
    ) -> Direction:
        """The true Newton step in the plane of two directions.

        An inexact model is only a preconditioner, and this makes its steps conjugate.
        """
        (d1, z1, b1, r1), (d2, z2, b2, _) = new, previous
        rows, space = self._point.rows, self._point.datafit.space
        weighted_z1 = rows.curvature * z1
        h11, h12, h22, r2 = space.together(
            (space.dot, weighted_z1, z1),
            (space.dot, weighted_z1, z2),
            (space.dot, rows.curvature * z2, z2),
            (space.dot, rows.residual, z2),
        )
        g1, g2 = r1, r2
        if l2 is not None:
            h11, h12, h22 = h11 + dot(l2 * d1, d1), h12 + dot(l2 * d1, d2), h22 + dot(l2 * d2, d2)
            g1, g2 = g1 - dot(l2 * w, d1), g2 - dot(l2 * w, d2)
        determinant = h11 * h22 - h12 * h12
        if not determinant > PARALLEL * h11 * h22:
            return new
        s, t = (h22 * g1 - h12 * g2) / determinant, (h11 * g2 - h12 * g1) / determinant
        z = space.combine((s, z1), (t, z2))
        return Direction(s * d1 + t * d2, z, s * b1 + t * b2, s * r1 + t * r2)

    def _dual(
        self, goal: Goal, residual: Array, direction: Direction
    ) -> tuple[Array | None, float | None]:
        """The residual that the model predicts and its gap, unless that cannot meet `tol`."""
        model, datafit, rows = self._hessian.model, self._point.datafit, self._point.rows
        mean = direction.intercept + (0 if model.mean is None else dot(model.mean, direction.coef))
        u, gap, excess, size = datafit.predict(
            rows.z, rows.residual, rows.curvature, residual, model.weights, direction.z, mean
        )
        if self._point.centre and abs(excess) > EPS * size:
            gap = datafit.fenchel_gap(rows.z, u := datafit.balanced(u, excess, size))
        return (u, gap) if gap <= DUAL_SHARE * goal.tol * goal.objective else (None, None)

    def _error_of(self, w: Floats) -> float:
        """The rounding of matrix @ w in a typical row, as the model weighs them."""
        model = self._hessian.model
        return EPS * dot(np.abs(w), model.matrix_norms) / math.sqrt(model.total)
