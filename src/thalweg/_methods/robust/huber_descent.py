"""The outer loop of a Huber fit: the choice of method, and the duality gap."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backends import memory
from ..._backends.dispatch import HOST
from ..._backends.matrices import weighted
from ..._typing import Array, Floats
from ..costs import BYTES_PER_GRAM_ENTRY, gram_fits
from ..rounding import EPS
from .huber_newton import HuberNewton, best_scale, start_on_sample
from .huber_sweeps import DualSweeps
from .interior_point import InteriorPoint
from .newton_system import ColumnSystem, Method, RowSystem
from .smoothed_loss import ROUNDINGS, ZERO_EPS, SmoothedLoss

# With fewer rows than this for each column, a step of Newton's method changes too many inliers.
NEWTON_ROWS = 2.5
# It is given up after this many steps, or once so many were cut to under SHORT of their length.
NEWTON_STEPS, SHORT_STEPS, SHORT = 40, 5, 0.2
# Its dual point is not worth a pass until a step gains less than this share of the objective.
NEAR = 1e-4
# Matrices up to this order are factored rather than leave the interior-point steps to CG.
MAX_ORDER = 12_000
# The fewest sweeps over sparse rows in one iteration, and the most in all.
ROUND, MAX_SWEEPS = 25, 20_000
# The gap falls slowly at first, so the rate is measured after this share of the sweeps allowed.
GRACE = 0.05
# The interior-point method on a matrix of order m takes as long as sweeping m**3 / this entries.
CUBE_PER_ENTRY = 40
# Iterations in which a method may fail to shrink the gap by a tenth, before it is given up.
PATIENCE = 6
# The optimum has a scale of zero if the dual point's mean square is under this.
INSIDE = 0.99
# Then this many more steps are taken, if need be, for the gap to suffice at exactly zero.
ZERO_WAIT = 3
# The interior-point steps are refined this often, by the method of their linear system.
REFINEMENTS = {"Cholesky": 1, "QR": 3, "CG": 1}

dot = HOST.dot


class Estimate(NamedTuple):
    coef: Floats
    intercept: float
    residual: Array
    scale: float
    objective: float
    rounding: float  #: of the objective


class HuberDescent:
    """Minimises sum(weights * scale * (1/2 + huber(r / scale))) + sum(ridge * w**2) / 2."""

    def __init__(self, loss: SmoothedLoss, ridge: Floats, tol: float, watched: bool) -> None:
        """If it is `watched`, the first steps also spend some passes on their gaps."""
        self.loss, self._ridge, self._tol, self._watched = loss, ridge, tol, watched
        self.bound, self.dual = 0.0, loss.space.xp.zeros_like(loss.y)
        self.best = self.estimate(loss.coef, 0.0, loss.y, 0.0)
        self.method, self._warm, self._waited = "Newton", False, 0
        self._unproven: tuple[HuberNewton, Estimate] | None = None
        self._inside = False  # whether the latest dual point says that the best scale is zero
        self._typical = loss.typical_residual()

    def start_from(self, coef: Floats) -> None:
        """Move to `coef`, unless that is no better than zero."""
        loss = self.loss
        loss.recentre(coef)
        start = self.estimate(coef, loss.intercept, loss.residual, 0.0)
        self._warm = start.objective < self.best.objective
        if self._warm:
            self.best = start
        else:
            loss.move_to(self.best.coef, 0.0)

    def estimate(self, coef: Floats, intercept: float, residual: Array, scale: float) -> Estimate:
        limit, total = self.loss.limit, self.loss.design.total
        s = self.loss.rows.sums(residual, limit * scale)
        value = limit * s.sizes + dot(self._ridge * coef, coef) / 2
        if scale:
            value += (scale * (total - limit * (limit * s.outliers)) + s.squares / scale) / 2
        # The loss is never steeper than `limit`, and its mean slope at the best scale is under 1.
        rounding = self.loss.rounding(coef, intercept) * (min(limit, 1.0) if scale else limit)
        return Estimate(coef, intercept, residual, scale, value, rounding)

    def gap(self) -> float:
        return abs(self.best.objective - self.bound) + self.best.rounding

    def iterate(self) -> Iterator[tuple[float, float, bool]]:
        """The best objective, its gap and whether that suffices, after each step."""
        if not self.best.objective:
            yield 0.0, 0.0, True
            return
        for steps in self._methods():
            idle, least = 0, math.inf
            for progress, settled in steps:
                done = self._close() and (settled or idle > 1) and self._finish()
                yield self.best.objective, self.gap(), done
                if done:
                    return
                progress = max(progress, self._negligible() * self.loss.design.total / ZERO_EPS**2)
                idle, least = 0 if progress < 0.9 * least else idle + 1, min(least, progress)
                if idle == PATIENCE:
                    break
            if self._close() and self._finish():
                yield self.best.objective, self.gap(), True
                return
            self._unproven = None
            self.loss.move_to(*self.best[:2])
        yield self.best.objective, self.gap(), False

    def _methods(self) -> Iterator[Iterator[tuple[float, bool]]]:
        """Each yields what it has left to gain, and whether the coefficients have settled."""
        loss, ridge, X = self.loss, self._ridge, self.loss.design.matrix
        (n, p), wide = X.shape, X.shape[1] >= loss.count
        order = n if wide else p
        cheap = gram_fits(order, X.nbytes)
        tall = loss.count >= NEWTON_ROWS * p
        if loss.limit > 1 and tall:
            yield self._newton("Cholesky" if cheap else "CG")
        possible = order <= MAX_ORDER and memory.fits(2 * BYTES_PER_GRAM_ENTRY * order**2)
        if not cheap and ridge.all():
            yield self._sweeps(
                order**3 / CUBE_PER_ENTRY / (X.entries + n) if possible else math.inf
            )
        if loss.limit > 1 and not (tall or cheap):
            yield self._newton("CG")
        method: Method = "Cholesky" if cheap or possible else "CG"
        if wide:
            scale = loss.typical_residual() * loss.count / loss.design.total
            yield self._interior(RowSystem(loss.design, ridge, method, scale))
        else:
            yield self._interior(ColumnSystem(loss.design, method))
        if gram_fits(p, X.nbytes):
            if wide:  # repeated rows can spoil the equations in the rows
                yield self._interior(ColumnSystem(loss.design, "Cholesky"))
            if loss.limit > 1:
                yield self._newton("QR")
            yield self._interior(ColumnSystem(loss.design, "QR"))

    def _newton(self, method: Method) -> Iterator[tuple[float, bool]]:
        loss, xp, short = self.loss, self.loss.space.xp, 0
        self.method = f"Newton, {method}"
        if not self._warm:
            start_on_sample(loss, self._ridge, method)
        self._warm = True
        newton = HuberNewton(loss, self._ridge, method)
        for _ in range(NEWTON_STEPS):
            descent = newton.step()
            current = self._record(loss.width)
            if descent <= NEAR * current.objective:
                self._certify(loss.guess, current)
            elif self._watched:
                self._unproven = newton, current
                if not loss.design.matrix.streamed:  # or only the last step is worth the reads
                    self.prove()
            yield descent, self._settled(descent, loss.width)
            self._unproven = None
            short += newton.length < SHORT
            if short == SHORT_STEPS or loss.width < self._negligible():
                return
            # Ties lead it to a scale of zero, but too few inliers only trap it there.
            few = NEWTON_ROWS * len(loss.coef)
            if newton.falls > 1 and int(xp.count_nonzero(loss.curvature)) < few:
                return

    def prove(self) -> None:
        """Find a dual point for the latest step, if that is an early one which has none."""
        if self._unproven is not None:
            (newton, current), self._unproven = self._unproven, None
            self._keep(newton.boxed_dual(), current)

    def _sweeps(self, budget: float) -> Iterator[tuple[float, bool]]:
        """They go on while their rate so far would meet `tol` within `budget` sweeps."""
        loss, lines = self.loss, self.loss.design.matrix.sparse_rows()
        if lines is None:
            return
        self.method, typical = "coordinate ascent", loss.typical_residual()
        sweeps, digits = DualSweeps(loss, lines, self._ridge), math.log(max(self._tol, EPS))
        while True:
            sweeps.run(max(ROUND, sweeps.count // 8))
            current = self._record(sweeps.scale)
            gap = abs(current.objective - self._certify(sweeps.dual, current))
            yield gap, self._settled(gap, typical)
            spent = sweeps.count / min(budget, MAX_SWEEPS) - GRACE
            if spent > 0 and not gap <= math.exp(digits * spent) * current.objective:
                return

    def _interior(self, system: ColumnSystem | RowSystem) -> Iterator[tuple[float, bool]]:
        loss = self.loss
        self.method, self._warm = f"interior point, {system.method}", True
        typical = loss.typical_residual()
        method = InteriorPoint(
            loss, system, self._ridge, scaled=loss.limit > 1, refinements=REFINEMENTS[system.method]
        )
        while method.step():
            self._certify(method.dual, self._record(method.scale))
            gap = method.gap()
            yield gap, self._settled(gap, typical)

    def _settled(self, gain: float, residual: float) -> bool:
        """Outliers can make the objective so large that a poor fit is within `tol` of it."""
        return gain <= self._tol**0.75 * self.loss.design.total * residual

    def _record(self, scale: float) -> Estimate:
        """The present point at this scale, or at zero if that is better."""
        loss = self.loss
        current = self.estimate(loss.coef, loss.intercept, loss.residual, scale)
        if scale and (self._inside or not current.objective < self.best.objective):
            kinked = self.estimate(*current[:3], 0.0)
            current = kinked if kinked.objective <= current.objective else current
        if current.objective <= self.best.objective + self.best.rounding:
            self.best = current
        return current

    def _negligible(self) -> float:
        """The rounding error of a typical residual, which no outlier affects."""
        design, (coef, intercept) = self.loss.design, self.best[:2]
        fit = dot(np.abs(coef), design.reach) / math.sqrt(design.total) + abs(intercept)
        return ZERO_EPS * EPS * (self._typical + fit)

    def _close(self) -> bool:
        return self.gap() <= self._tol * self.best.objective + ROUNDINGS * self.best.rounding

    def _finish(self) -> bool:
        """Settle the scale on a fresh residual, and say whether the gap still suffices."""
        coef, intercept, _, scale, *_ = before = self.best
        residual = self.loss.residual_at(coef, intercept)
        scale = best_scale(self.loss, residual, scale)
        if self._inside or scale < self._negligible():
            self.best = self.estimate(coef, intercept, residual, 0.0)
            if self._close():
                return True
            if self._inside and self._waited < ZERO_WAIT:
                self.best, self._waited = before, self._waited + 1
                return False
        self.best = self.estimate(coef, intercept, residual, scale)
        return self._close()

    def _certify(self, guess: Array, point: Estimate) -> float:
        """`_keep` a dual point that is near enough to the optimum to say where the scale is."""
        value, squares = self._keep(guess, point)
        self._inside = squares < INSIDE * self.loss.design.total
        return value

    def _keep(self, guess: Array, point: Estimate) -> tuple[float, float]:
        """Make a dual point feasible, and keep it if it is the best. Its value and its squares."""
        loss, design, ridge = self.loss, self.loss.design, self._ridge
        # The value is found from a primal point, and would lose its digits to a wild one.
        point = point if point.objective <= 2 * self.best.objective else self.best
        xp, weights = loss.space.xp, design.weights
        limits = weighted(loss.limit, weights)
        u = xp.maximum(xp.minimum(guess, limits), -limits)
        unit = u if weights is None else u / xp.where(weights > 0, weights, 1.0)
        balance = None if design.mean is None else loss.space.later(loss.space.sum, u)
        squares = loss.space.dot(u, unit)
        noise, excess = design.noise * math.sqrt(squares), balance() if balance else 0.0
        if abs(excess) > noise * math.sqrt(design.total) / 16:
            heavier = xp.maximum(u, 0.0) if excess > 0 else xp.minimum(u, 0.0)
            u = u - heavier * (excess / float(xp.sum(heavier)))
        if squares > design.total:
            u *= math.sqrt(design.total / squares)
        overlap = loss.space.later(loss.space.dot, u, point.residual)
        error = np.abs(design.matrix.rmatvec(u) - ridge * point.coef)
        # Within rounding, a correlation is taken to be what the ridge asks for.
        excused = np.where(error <= noise * design.reach, error * np.abs(point.coef), np.inf)
        lost = np.fmin(error**2 / ridge / 2, excused).sum()
        value = overlap() + dot(ridge * point.coef, point.coef) / 2 - lost
        if value > self.bound:
            self.bound, self.dual = float(value), u
        return float(value), squares
