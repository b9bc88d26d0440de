"""A logistic fit where some rows have huge entries, such as a fill value of 3.4e38.

Such a row costs nothing if its margin has the right sign, and more than all the others if not. So
it is a constraint on the sign of a coefficient. Newton's method cannot get past it, since the row's
curvature hides the rest of the column until long after its loss has become negligible.

So the other rows are solved alone, which bounds the optimum from below. Where that breaks a
constraint, the coefficient is held at zero, as in an active-set method. At the end it gets the tiny
value that its rows need, and one of those takes up the column's correlation in the dual point.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._backends.datafits.binomial import Logistic
from .._backends.datafits.multinomial import Softmax
from .._backends.datafits.smooth import SmoothDatafit
from .._backends.space import HOST
from .._inputs import Data
from .._methods.prox_newton.iterate import faded_columns
from .._model.certificate import Bracket, Certificate, certify
from .._model.design import MAX_OFFSET, Design
from .._model.rounding import EPS, SUM_ROUNDING, power_of_two
from .._typing import Array, Floats, Indices
from .answer import Answer, Point, Problem, conclude, solve_quietly
from .units import Units

# A row is fitted perfectly if its residual is under this share of the mean one.
PERFECT = 1e-2
# An entry is huge if it exceeds all those of the other rows by this factor. Newton's method copes
# with ten thousand times more.
HUGE = 1e6
# At this margin, a row's loss is under eps.
MARGIN = -math.log(EPS)
# The most rounds of the active-set method, and the most entries of huge rows on the host.
MAX_ROUNDS, MAX_ENTRIES = 8, 2**24


def undo_needless_shifts(units: Units) -> None:
    """A shift by a fill value would round away the rest of its column, which may be what counts.

    So a shift is kept only if it is an offset, and dwarfs the column's deviation; or if the
    rest is one value.
    """
    design, shift = units.survey.design, units.survey.design.matrix.shift
    if design.mean is None or not HOST.any(shift):
        return
    needless = np.abs(shift + design.mean) * math.sqrt(design.total) < MAX_OFFSET * design.norms
    needless &= (shift != 0) & ~design.matrix.dummies
    if needless.any():
        design.matrix = design.matrix.shifted(np.where(needless, -shift, 0), design.weights)
        design.mean = design.mean + np.where(needless, shift, 0)
        design.matrix_norms = np.hypot(design.norms, math.sqrt(design.total) * design.mean)


@dataclass
class HugeRows:
    """The rows, which are few, on the host; and the problem without them."""

    data: Data  #: with labels of ±1, if the fit is logistic
    logistic: bool
    mask: Array
    rows: Indices
    columns: Indices  #: that have huge entries
    limits: Floats  #: for each of those, the size beyond which an entry is huge
    A: Floats  #: the rows, each times its label
    y: Floats
    weights: Floats
    intercept: bool

    @classmethod
    def find(
        cls, data: Data, design: Design, datafit: SmoothDatafit | Softmax, residual: Array
    ) -> Self | None:
        """From an iterate that has stalled, where they are fitted perfectly."""
        X, space, xp = data.X, data.X.space, data.X.space.xp
        others, columns = _imperfect_rows(design, datafit, residual)
        if not len(columns):
            return None
        limits = HUGE * X.take(columns).take_rows(xp.nonzero(others)[0]).max_abs()
        columns, limits = columns[limits > 0], limits[limits > 0]
        if not len(columns):
            return None
        mask = ~(datafit.counted(X.take(columns).row_squares(limits**-2.0)) <= 1)
        rows = np.array(space.to_host(xp.nonzero(mask)[0]))
        if not 0 < len(rows) <= MAX_ENTRIES / X.shape[1]:
            return None
        picked = X.take_rows(space.asarray(rows))
        logistic = isinstance(datafit, Logistic)
        data = replace(data, y=datafit.y) if logistic else data
        y = np.array(space.to_host(data.y[mask]))
        A = y[:, None] * picked.space.to_host(picked.rows(0, len(rows)))
        weights = np.ones(len(y)) if data.weights is None else space.to_host(data.weights[mask])
        return cls(
            data, logistic, mask, rows, columns, limits, A, y, weights, design.mean is not None
        )

    def solve(
        self,
        build: Callable[[Data], Problem],
        lam: float,
        tol: float,
        l1: Floats,
        bounds: Any = None,
    ) -> "Rescue | None":
        """The optimum on all rows, if it can be proved. `l1` is the caller's L1 penalty."""
        if not self.logistic or self.data.offset is not None or bounds is not None:
            return None
        data, xp, weights = self.data, self.data.X.space.xp, self._other_weights()
        classes = bool(xp.any(weights * data.y > 0)) + bool(xp.any(weights * data.y < 0))
        if classes <= self.intercept:
            return None
        huge = np.abs(self.A[:, self.columns]) > self.limits
        always, held = data.held, self.columns[:0]
        for _ in range(MAX_ROUNDS):
            both = held if always is None else np.union1d(always, held)
            others = replace(data, weights=weights, held=both)
            rest = conclude(solve_quietly(build, others, lam), build, others, lam, tol, ended=True)
            if not rest.step.converged:
                return None
            rescue = Rescue(self, rest, held, l1)
            if len(released := rescue.released):
                held = np.setdiff1d(held, released)
            elif rescue.step(tol).converged:
                return rescue
            else:
                violated = self.margins(rescue.point(wide=True)) < MARGIN / 2
                if not len(new := np.setdiff1d(self.columns[huge[violated].any(axis=0)], held)):
                    return None
                held = np.union1d(held, new)
        return None

    def residual(self, point: Point) -> Array:
        """Of the other rows, which stands in for the dual point of a fit that has no gap."""
        X = self.data.X
        labels = Logistic(self.data.y, self._other_weights(), X.space)
        z = labels.counted(X.matvec(point.coef.astype(np.float64))) + point.intercept
        return labels.at(z).residual

    def _other_weights(self) -> Array:
        y, weights, xp = self.data.y, self.data.weights, self.data.X.space.xp
        return xp.where(self.mask, 0.0, xp.ones_like(y) if weights is None else weights)

    def margins(self, point: Point) -> Floats:
        """Less their rounding. Each row is scaled first, so that no sum overflows."""
        sizes = power_of_two(np.abs(self.A).max(axis=1))
        terms = self.A / sizes[:, None] * point.coef
        sums = terms.sum(axis=1) - EPS * terms.shape[1] * np.abs(terms).sum(axis=1)
        return sizes * sums + self.y * point.intercept


class Rescue:
    """The fit of the other rows with some columns `held`, as a solution for all rows."""

    def __init__(self, huge: HugeRows, rest: Answer, held: Indices, l1: Floats) -> None:
        self._huge, self._rest, self._held = huge, rest, held
        self._u = rest.dual(huge.data)
        self._tiny, self._multipliers = np.zeros(len(held)), np.zeros(len(huge.rows))
        self._correlation = np.zeros(len(held))
        rounding = np.zeros(len(huge.columns))
        if len(held):
            u = huge.residual(rest.point) if self._u is None else self._u
            self._correlation = huge.data.X.take(held).rmatvec(u)
            rounding += SUM_ROUNDING * huge.limits / HUGE * huge.data.X.space.sum(abs(u))
        margins, released = huge.margins(rest.point), []
        for k, j in enumerate(held):
            a = huge.A[:, j]
            i, own = np.abs(a).argmax(), np.abs(a) > huge.limits[huge.columns == j]
            needed = np.max((MARGIN - margins[own]) / np.abs(a[own]), initial=0)
            self._tiny[k] = math.copysign(needed, a[i])
            # The multiplier of the constraint, which makes the column's correlation zero.
            if (multiplier := -self._correlation[k] / a[i]) >= 0:
                self._multipliers[i] += multiplier
            elif not abs(self._correlation[k]) <= l1[j] + rounding[huge.columns == j].item():
                released.append(j)
        self.released = np.array(released, np.intp)  #: the columns that ought not to be held

    def point(self, wide: bool = False) -> Point:
        huge, point = self._huge, self._rest.problem.point(wide)
        point.coef[self._held] = self._tiny
        loss = float(huge.weights @ np.logaddexp(0, -huge.margins(point)))
        cost = loss - float(self._correlation @ self._tiny)
        return point._replace(
            objective=point.objective + cost, gap=point.gap + abs(cost), model=None
        )

    def step(self, tol: float) -> Certificate:
        point = self.point(wide=True)
        cost = point.objective - self._rest.step.objective
        excess = cost if math.isnan(point.gap) else point.gap
        # A multiplier must change no other correlation, so its row has only one huge entry.
        shared = (
            np.abs(self._huge.A[self._multipliers > 0][:, self._huge.columns]) > self._huge.limits
        )
        proved = (shared.sum(axis=1) <= 1).all()
        data = Bracket(point.objective, excess if proved else math.inf)
        return certify(data, Bracket(0.0, 0.0), tol)._replace(gap=point.gap)

    def dual(self) -> Array | None:
        if self._u is None:
            return None
        space, u = self._huge.data.X.space, self._u
        numbers = self._huge.data.X.row_numbers()
        for i in np.flatnonzero(self._multipliers):
            value = float(self._huge.y[i] * self._multipliers[i])
            u = space.xp.where(numbers == float(self._huge.rows[i]), value, u)
        return u


def _imperfect_rows(
    design: Design, labels: SmoothDatafit | Softmax, residual: Array
) -> tuple[Array, Indices]:
    """The rows that are not fitted perfectly, and the columns that are negligible on them."""
    xp, size = labels.space.xp, labels.space.xp.abs(residual)
    mean = labels.space.sum(size) / design.total
    others = size > PERFECT * mean * (1.0 if labels.weights is None else labels.weights)
    size = xp.where(others, size, 0.0)
    squares = design.matrix.moments(size, size).squares
    return others, faded_columns(design, squares, labels.space.sum(size))
