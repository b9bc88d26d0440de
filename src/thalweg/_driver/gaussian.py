"""Penalised least squares: from the caller's units to the solver's and back, and its method."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends.matrices import Matrix, weighted
from .._backends.space import HOST
from .._inputs import Data
from .._methods.costs import WORKING_SET_PASSES, gram_fits
from .._methods.linear import Preconditioner, cgls, finest_cosine
from .._methods.outer_loop import Status
from .._methods.quadratic.descent import QuadraticDescent
from .._model.certificate import Certificate, without_gap
from .._model.penalties import Penalty
from .._model.rounding import EPS, EXACT_FLOAT32, LARGE_TERMS, RESIDUAL_EPS
from .._typing import Array, Floats
from .answer import Model, Point
from .scaled_penalty import ScaledPenalty
from .specification import Specification
from .units import Units

# Each further lam of a path costs working sets this many passes over X.
PASSES_PER_LAM = 2
# The first pass, the working set and its factor hold this many p x p matrices between them.
GRAM_COPIES = 3
# A quantized copy of X costs about this many passes to make, and saves most of each later one.
QUANTIZING_PASSES = 8


def whole_gram_pays(X: Matrix, solves: int) -> bool:
    """Whether to form the Gram matrix of all columns in the first pass, to replace the others."""
    p = X.shape[1]
    cheap = X.gram_passes <= WORKING_SET_PASSES + PASSES_PER_LAM * (solves - 1)
    return solves > 0 and cheap and 0 < GRAM_COPIES * p * p <= X.entries and gram_fits(p, X.nbytes)


class Gaussian:
    """A `GlmProblem`."""

    _status: Status
    _penalty: Penalty

    def __init__(self, data: Data, tol: float, solves: int = 1, *, spec: Specification) -> None:
        if data.offset is not None:
            data = replace(data, y=data.y - data.offset, offset=None)
        self._data, self._tol, self._cold = data, tol, True
        with_gram = whole_gram_pays(data.X, solves)
        self._units = Units(data, centre=spec.fit_intercept, with_gram=with_gram, reread=solves > 0)
        self._penalties, survey = ScaledPenalty(spec, data, self._units), self._units.survey
        self._fields = spec.fields(self._penalties.bounds)
        self._design, cosine = survey.design, finest_cosine(survey.design, tol)
        self._descent = QuadraticDescent(survey, tol, solves, cosine)
        survey.gram = None  # the working set has its own copy
        if (origin := self._penalties.origin) is not None:
            self._descent.start_from(origin.copy(), self._penalties.at(0.0), always=True)

    @property
    def method(self) -> str:
        return f"{self._descent.method} ({self._data.X.name})"

    def ridge_range(self) -> tuple[float, float]:
        return self._penalties.ridge_range(1.0)

    def lam_max(self) -> float:
        for _ in self._fit_free_columns():
            pass
        descent, design = self._descent, self._design
        noise = design.noise * math.sqrt(descent.squares) + RESIDUAL_EPS * EPS * descent.term_norm
        return self._penalties.lam_max(descent.correlation, noise * design.matrix_norms)

    def plan(self, lams: Floats) -> None:
        descent, design = self._descent, self._design
        selects = self._fields["l1_ratio"] > 0 and not descent.set.has_whole_gram
        if selects and len(lams) >= QUANTIZING_PASSES:
            descent.quantized = design.matrix.quantized(design.weights)

    def start(self, coef: Floats | None, lam: float) -> None:
        if coef is not None:
            penalty = self._penalties.at(lam)
            self._descent.start_from(penalty.project(coef / self._units.coef), penalty)
            self._cold = False

    def iterate(self, lam: float) -> Iterator[Certificate]:
        self._penalty = self._penalties.at(lam)
        if self._is_large_least_squares(self._penalty):
            yield from map(self._report, self._least_squares(self._penalty))
            return
        for _ in self._fit_free_columns():
            yield (certificate := self._report(self._descent.certify(self._penalty)))
            if certificate.converged:
                return
        yield from map(self._report, self._descent.iterate(self._penalty))

    def _fit_free_columns(self) -> Iterator[Status]:
        """From a cold start, these go first: then the others stay at zero from lam_max up."""
        cold, self._cold = self._cold, False
        if cold and HOST.any(self._penalties.free):
            penalty = self._penalties.free_alone()
            if self._is_large_least_squares(penalty):
                yield from self._least_squares(penalty)
            else:
                yield from self._descent.iterate(penalty)

    def _is_large_least_squares(self, penalty: Penalty) -> bool:
        """Whether no column has a penalty or a bound, and they are too many for a Gram matrix."""
        size = self._data.X.nbytes
        if not penalty.is_smooth or penalty.has_ridge():
            return False
        return not gram_fits(int(np.count_nonzero(penalty.l1 == 0)), size)

    def _least_squares(self, penalty: Penalty) -> Iterator[Status]:
        """The method of a matrix-free `ols`, which copes with nearly dependent columns."""
        descent, free, self._cold = self._descent, np.flatnonzero(penalty.l1 == 0), False
        design, coef = self._design.take(free), np.zeros(len(penalty.l1))
        precondition, y = Preconditioner(design, design.norms**-2.0), self._units.survey.y
        for point in cgls(design, y, descent.coef[free], precondition, self._tol):
            coef[free] = point.w
            descent.start_from(coef.copy(), penalty)
            certificate, review = descent.certify(penalty)
            yield Status(without_gap(certificate.objective, point.stationary), review)

    def _report(self, status: Status) -> Certificate:
        self._status = status
        objective, gap, converged, _ = status.certificate
        return Certificate(self._unscaled(objective), self._unscaled(gap), converged)

    def point(self, wide: bool = False) -> Point:
        """The latest iterate. What rounding it costs is added to its objective and to its gap."""
        descent, total = self._descent, self._design.total
        columns = descent.set.columns
        unrounded = descent.coef[columns]
        wide = wide or self._penalties.needs_float64(descent.coef)
        coef, w = self._units.rounded(unrounded, columns, wide)
        spread = math.sqrt(descent.squares / total)
        intercept, error = self._units.intercept(w, columns, spread, wide)
        cost = total * error**2 / 2
        if HOST.any(change := w - unrounded):
            cost += self._penalty.take(columns).change(unrounded, w)
            cost -= HOST.dot(change, descent.correlation[columns] - descent.set.product(change) / 2)
        objective, gap = self._status.certificate[:2]
        objective, gap = objective + cost, abs(gap + cost)
        if descent.term_norm > LARGE_TERMS * descent.y_norm and self._units.survey.units is None:
            size = self._units.y * descent.y_norm / math.sqrt(total)
            r = self._units.exact_residual(self._data.y, coef, intercept, size) / self._units.y
            objective = self._design.squares(r) / 2 + self._penalty.take(columns).value(w)
        floor = self._unscaled((EXACT_FLOAT32 * descent.y_norm) ** 2 / 2)
        model = Model(
            self._units, descent.y_norm, self._penalty_terms, self._penalty, self._units.y
        )
        objective, gap = self._unscaled(objective), self._unscaled(gap)
        return Point(coef, intercept, objective, gap, self._fields, floor, model)

    def _penalty_terms(self, w: Floats) -> Floats:
        return self._unscaled(self._penalty.terms(w))

    def dual(self) -> Array | None:
        if math.isnan(self._status.certificate.gap):
            return None
        residual = weighted(self._descent.dual_residual(), self._design.weights)
        return residual * (self._status.review.scale * self._units.y * self._units.weight)

    def _unscaled(self, value: Any) -> Any:
        return value * self._units.y * self._units.weight * self._units.y
