"""A smooth family of `glm`: from the caller's units to the solver's and back, and its method."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from .._backends.datafits.binomial import Logistic
from .._backends.datafits.smooth import Derivatives, SmoothDatafit
from .._backends.space import HOST
from .._inputs import Data
from .._methods.outer_loop import Status
from .._methods.prox_newton import dual_ascent
from .._methods.prox_newton.iterate import Dual, Iterate, dual_with_error
from .._methods.prox_newton.newton import ProxNewton
from .._methods.prox_newton.start import start_on_sample
from .._methods.prox_newton.step import UNDERFLOW
from .._model.certificate import Certificate
from .._model.penalties import Penalty
from .._model.rounding import EPS, INNER_SHARE, LARGE_TERMS, MIN_TOL
from .._typing import Array, Floats, Indices
from .answer import Model, Point
from .causes import huge_entries, no_minimiser
from .huge_rows import HugeRows, Rescue, undo_needless_shifts
from .scaled_penalty import ScaledPenalty
from .specification import Specification
from .units import Units, unit_weights

# The free columns are fitted alone to this tolerance, which is then the accuracy of lam_max.
FREE_TOL = 1e-12
# A solve looks for huge entries after this many iterations, which few need, and at each doubling.
# If it finds some that it cannot get round, it ends at the second figure.
SLOW_STEPS, HOPELESS_STEPS = 32, 256

#: Checks y, and returns its data term under the given weights.
Family = Callable[[Data, Specification], SmoothDatafit]
Intercept = TypeVar("Intercept", float, Floats)


def extrapolated(
    solutions: list[tuple[float, Floats, Intercept]], lam: float, penalty: Penalty
) -> tuple[Floats, Intercept]:
    """The point at `lam` on the line through the first and last solution, in log lam."""
    (lam0, w0, b0), (lam1, w1, b1) = solutions[0], solutions[-1]
    t = math.log(lam1 / lam) / math.log(lam0 / lam1) if lam0 > lam1 > lam > 0 else 0.0
    w = (w1 + t * (w1 - w0)).ravel()
    w[(w * w1.ravel() <= 0) & (penalty.l1 > 0)] = 0  # under an L1 penalty, entries leave at zero
    return penalty.project(w).reshape(w1.shape), b1 + t * (b1 - b0)


def _extrapolated_on(
    solutions: list[tuple[float, Floats, float]], lam: float, penalty: Penalty, columns: Indices
) -> tuple[Floats, float]:
    parts = [(own, w[columns], b) for own, w, b in solutions]
    return extrapolated(parts, lam, penalty.take(columns))


class Smooth:
    """A `GlmProblem`."""

    _status: Status
    _penalty: Penalty

    def __init__(
        self, data: Data, tol: float, solves: int = 1, *, spec: Specification, family: Family
    ) -> None:
        self._data, self._spec, self._tol = data, spec, max(tol, MIN_TOL)
        self._rebuild = partial(
            Smooth, tol=INNER_SHARE * tol, spec=spec._replace(watched=False), family=family
        )
        weights, weight_unit = unit_weights(data)
        scaled = data if weights is None else replace(data, weights=weights)
        self._point = self._null_model(scaled, family, weight_unit, solves)
        self._design, self._newton = self._point.design, ProxNewton(self._point, spec.watched)
        self._penalties = ScaledPenalty(spec, data, self._units)
        self._fields = spec.fields(self._penalties.bounds)
        if (origin := self._penalties.origin) is not None:
            self._point.start_from(origin.copy(), self._penalties.at(0.0), always=True)
            if not self._point.rows.value < 1 / UNDERFLOW:
                raise OverflowError("bounds exclude zero so far that exp(X @ coef) overflows")
        self._fitted_free = self._swept = self._cold = self._was_slow = False
        self._solutions: list[tuple[float, Floats, float]] = []  # the last two of a path
        self._rescue: Rescue | None = None  # the answer, if huge entries have stalled the solve

    def _null_model(self, data: Data, family: Family, weight_unit: float, solves: int) -> Iterate:
        """The fit of the intercept alone. The pass that measures X also finds its gradient."""
        datafit, centre, xp = family(data, self._spec), self._spec.fit_intercept, data.X.space.xp
        offset = None if data.offset is None else datafit.counted(data.offset)
        intercept = datafit.null_intercept(offset) if centre else 0.0
        z = xp.full_like(data.y, intercept) if offset is None else offset + intercept
        rows = (datafit if data.weights is None else replace(datafit, weights=None)).at(z)
        self._units = Units(
            replace(data, y=rows.residual),
            centre=centre,
            with_gram=False,
            loss_unit=weight_unit * datafit.unit,
            reread=solves > 0,
        )
        undo_needless_shifts(self._units)
        rows, survey = rows if data.weights is None else datafit.at(z), self._units.survey
        if not rows.value < 1 / UNDERFLOW:
            raise OverflowError("exp(offset) overflows; the offset is the logarithm of an exposure")
        point = Iterate(survey.design, datafit, offset, intercept, rows)
        point.dual, point.at_residual = Dual(rows.residual, survey.correlation), True
        if centre and offset is not None:
            point.rows, change = point.fit_intercept(rows, math.sqrt(EPS))
            point.intercept += change
            point.observe()
        return point

    @property
    def method(self) -> str:
        names = ["dual coordinate ascent"] * self._swept
        names += [self._newton.method] if self._newton.method else []
        return f"{', then '.join(names) or 'Newton'} ({self._data.X.name})"

    def ridge_range(self) -> tuple[float, float]:
        return self._penalties.ridge_range(self._point.rows.total_curvature / self._design.total)

    def lam_max(self) -> float:
        point = self._point
        u = None if self._fit_free() else self._dual_around_huge_rows()
        if u is None and self._newton.verdict.all_rows:
            return 0.0
        # The bound on its rounding also lets this dual point prove the top of a path.
        point.dual = dual_with_error(self._design, point.dual.u if u is None else u)
        point.at_residual &= u is None
        assert point.dual.error is not None
        return self._penalties.lam_max(point.dual.correlation, point.dual.error)

    def _dual_around_huge_rows(self) -> Array | None:
        """That of the free columns alone, if huge entries have stalled their fit."""
        data = replace(self._data, held=np.flatnonzero(~self._penalties.free))
        huge, l1 = self._huge_rows(data), np.zeros(len(self._point.coef))
        rescue = None if huge is None else huge.solve(self._rebuild, 0.0, self._tol, l1)
        u = None if rescue is None else rescue.dual()
        return None if u is None else u / self._units.weight

    def plan(self, lams: Floats) -> None:
        """Each solve starts from the last ones, and needs no other preparation."""

    def start(self, coef: Floats | None, lam: float) -> None:
        if lam > 0:
            self._fit_free()
        if coef is not None and not self._newton.verdict.no_minimiser:
            penalty = self._penalties.at(lam)
            self._point.start_from(penalty.project(coef / self._units.coef), penalty)
        self._cold = coef is None and not self._spec.watched

    def _fit_free(self) -> bool:
        """Fit the free columns alone, and say whether that has converged.

        That shows whether a minimiser exists. It also keeps the others at exactly zero from lam_max
        up.
        """
        if self._fitted_free or not HOST.any(self._penalties.free):
            return True
        self._fitted_free = True
        steps = self._newton.iterate(self._penalties.free_alone(), min(self._tol, FREE_TOL))
        *_, last = islice(steps, HOPELESS_STEPS)
        return last.certificate.converged

    def iterate(self, lam: float) -> Iterator[Certificate]:
        self._penalty, self._rescue = self._penalties.at(lam), None
        self._extrapolate(lam)
        for steps, status in enumerate(self._statuses(self._penalty), 1):
            self._status = status
            cause = no_minimiser(self._newton.verdict, self._spec.family, self._data)
            step = self._status.certificate.times(self._units.weight).refused(cause)
            if step.converged and len(self._model().masked_columns(self._tol, step.objective)):
                yield self._without_huge_rows(lam, step) or step
                return
            yield step
            due = steps >= SLOW_STEPS and steps.bit_count() == 1 and not step.converged
            last = self._without_huge_rows(lam, step) if due else None
            if last and (last.converged or steps >= HOPELESS_STEPS):
                yield last
                return
        if not step.converged and (last := self._without_huge_rows(lam, step)):
            yield last
        solution, self._was_slow = (lam, self._point.coef.copy(), self._point.intercept), steps > 1
        self._solutions = [*self._solutions[-1:], solution]

    def _statuses(self, penalty: Penalty) -> Iterator[Status]:
        """The choice of method."""
        point = self._point
        if self._newton.verdict.all_rows:  # the loss tends to zero without the penalised columns
            yield point.certify(penalty, self._tol)
            return
        if isinstance(point.datafit, Logistic) and dual_ascent.may_pay(point, penalty):
            for status in dual_ascent.ascend(point, penalty, self._tol):
                self._swept = True
                yield status
                if status.certificate.converged:
                    return
        if self._cold:
            start_on_sample(point, penalty)
        self._cold = False
        yield from self._newton.iterate(penalty, self._tol)

    def _extrapolate(self, lam: float) -> None:
        """A path is nearly a straight line in log lam, above all near separation.

        To follow that line takes a pass, which only a long step is worth. A small set needs none.
        """
        point, solutions, penalty = self._point, self._solutions, self._penalty
        point.guess = None
        if len(solutions) < 2 or self._newton.verdict.no_minimiser:
            return
        if not (self._was_slow and solutions[0][0] > solutions[1][0] >= 2 * lam > 0):
            point.guess = partial(_extrapolated_on, solutions, lam, penalty)
        elif point.jump(*extrapolated(solutions, lam, penalty), penalty):
            point.observe()

    def _huge_rows(self, data: Data) -> HugeRows | None:
        return HugeRows.find(data, self._design, self._point.datafit, self._point.rows.residual)

    def _without_huge_rows(self, lam: float, step: Certificate) -> Certificate | None:
        """If huge entries are in the way: a solve that gets round them, or `step` with a cause."""
        if (huge := self._huge_rows(self._data)) is None:
            return None
        l1 = self._spec.l1_ratio * lam * self._penalties.factors
        self._rescue = huge.solve(self._rebuild, lam, self._tol, l1, self._penalties.bounds)
        if self._rescue is None:
            return step._replace(cause=step.cause or huge_entries(huge.columns, self._data))
        return self._rescue.step(self._tol)

    def point(self, wide: bool = False) -> Point:
        """The latest iterate. What rounding it costs is added to its objective and to its gap."""
        if self._rescue is not None:
            return self._rescue.point(wide)
        point, design, datafit = self._point, self._design, self._point.datafit
        (columns,) = (point.coef != 0).nonzero()
        wide = wide or self._penalties.needs_float64(point.coef)
        unrounded = point.coef[columns]
        coef, w = self._units.rounded(unrounded, columns, wide)
        # The intercept takes up what rounding w does to the shifts, which are most of the means.
        intercept, error = 0.0, 0.0
        if design.mean is not None:
            intercept, error = self._units.unshifted(
                [point.intercept], w, columns, self._spread(), wide
            )
        (objective, gap, *_), rows = self._status.certificate, point.rows
        if HOST.any(w != unrounded) or error**2 * rows.total_curvature > EPS * objective:
            rounded = np.zeros(len(coef))
            rounded[columns] = w
            direction = datafit.counted(design.matrix.matvec(rounded - point.coef)) - error
            rows = datafit.evaluate(rows.z, direction, 1.0)
            cost = rows.value + self._penalty.value(rounded) - objective
            objective, gap = objective + cost, abs(gap + cost)
        terms = np.abs(w) * design.matrix_norms[columns]
        if HOST.any(terms > LARGE_TERMS * math.sqrt(design.total)):
            true = self._exact_rows(coef, intercept)
            objective += true.value - rows.value
            # The rounding of z moves the dual value with the objective, so little reaches the gap.
            dual = point.dual.u, self._status.review.scale
            gap += max(datafit.fenchel_gap(true.z, *dual) - datafit.fenchel_gap(rows.z, *dual), 0)
        unit = self._units.weight
        return Point(
            coef, intercept, objective * unit, gap * unit, self._fields, 0.0, self._model()
        )

    def _spread(self) -> float:
        """A change in every z that would double the objective, or 1 if that is less."""
        rows = self._point.rows
        return (
            math.sqrt(rows.value / rows.total_curvature)
            if rows.value < rows.total_curvature
            else 1.0
        )

    def _model(self) -> Model:
        units, penalty = self._units, self._penalty
        return Model(
            units, math.sqrt(self._design.total), lambda w: units.weight * penalty.terms(w), penalty
        )

    def _exact_rows(self, coef: Floats, intercept: float) -> Derivatives:
        """The data term at the caller's coefficients, where the terms of some columns cancel."""
        point = self._point
        z = point.datafit.counted(-self._units.exact_residual(0.0, coef, intercept))
        return point.datafit.at(z if point.offset is None else z + point.offset)

    def dual(self) -> Array | None:
        if self._rescue is not None:
            return self._rescue.dual()
        if math.isnan(self._status.certificate.gap):
            return None
        return self._point.dual.u * (self._status.review.scale * self._units.weight)
