"""The Lasso as the driver sees it: in the caller's units, around a solver that has its own."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _inputs
from .._backends.dispatch import HOST
from .._backends.matrices import Matrix, weighted
from .._methods import exact
from .._methods.design import EPS
from .._methods.lasso_descent import RESIDUAL_EPS, Certificate, LassoDescent
from .._methods.working_set import gram_fits
from .._typing import Array, Floats, Indices
from .driver import Point, Step
from .units import Units

# A solve by working sets costs about this many passes over X, and each further lam two more.
WORKING_SET_PASSES, PASSES_PER_LAM = 12, 2
# The first pass, the working set and its factor hold this many p x p matrices between them.
GRAM_COPIES = 3
# Terms of X @ coef that exceed y by this factor would cost the objective too many digits.
CANCELLATION = 1e4


def whole_gram_pays(X: Matrix, solves: int) -> bool:
    """Whether to form the Gram matrix of all columns in the first pass, to replace the others."""
    p = X.shape[1]
    cheap = X.gram_passes <= WORKING_SET_PASSES + PASSES_PER_LAM * (solves - 1)
    return solves > 0 and cheap and 0 < GRAM_COPIES * p * p <= X.entries and gram_fits(p, X.nbytes)


class ScaledLasso:
    _certificate: Certificate
    _penalty: Floats

    def __init__(
        self,
        data: _inputs.Data,
        tol: float,
        solves: int = 1,
        *,
        fit_intercept: bool,
        penalty_weights: Any,
        positive: bool,
    ) -> None:
        self._data, self._positive, self._cold = data, positive, True
        factors = _inputs.penalty_weights(penalty_weights, data)
        self._units = Units(data, centre=fit_intercept, with_gram=whole_gram_pays(data.X, solves))
        survey = self._units.survey
        self._design, self._descent = survey.design, LassoDescent(survey, positive, tol, solves)
        survey.gram = None  # the working set has its own copy
        self._factors, self._free = factors / self._units.columns, factors == 0
        self._held = (np.isinf(factors) | (self._design.norms == 0)).nonzero()[0]

    @property
    def method(self) -> str:
        return f"{self._descent.set.method} ({self._data.X.name})"

    def lam_max(self) -> float:
        for _ in self._fit_free_columns():
            pass
        descent, design = self._descent, self._design
        pull = descent.correlation if self._positive else np.abs(descent.correlation)
        noise = design.noise * math.sqrt(descent.squares) + RESIDUAL_EPS * EPS * descent.size()
        real = (pull > noise * design.reach) & ~self._free
        real[self._held] = False
        top = float(np.max(pull[real] / self._factors[real], initial=0.0))
        return top * self._units.y * self._units.weight

    def start(self, coef: Floats | None, lam: float) -> None:
        if coef is not None:
            coef = (np.maximum(coef, 0) if self._positive else coef) / self._units.coef
            coef[self._held] = 0
            self._descent.start_from(coef, self._penalty_at(lam))
            self._cold = False

    def iterate(self, lam: float) -> Iterator[Step]:
        self._penalty = self._penalty_at(lam)
        for _ in self._fit_free_columns():
            step = self._step(self._descent.certify(self._penalty))
            yield step
            if step.converged:
                return
        yield from map(self._step, self._descent.iterate(self._penalty))

    def _fit_free_columns(self) -> Iterator[Certificate]:
        """From a cold start, these go first: then the others stay at zero from lam_max up."""
        cold, self._cold = self._cold, False
        if cold and HOST.any(self._free):
            penalty = np.where(self._free, 0.0, np.inf)
            penalty[self._held] = np.inf
            yield from self._descent.iterate(penalty)

    def _step(self, certificate: Certificate) -> Step:
        self._certificate = certificate
        objective, gap, converged = certificate[:3]
        return Step(self._unscaled(objective), self._unscaled(gap), converged)

    def point(self) -> Point:
        """The latest iterate. What rounding it costs is added to its objective and to its gap."""
        descent, total = self._descent, self._design.total
        columns = descent.set.columns
        unrounded = descent.coef[columns]
        coef, w = self._units.rounded(unrounded, columns)
        intercept, error = self._units.intercept(w, columns, math.sqrt(descent.squares / total))
        cost = total * error**2 / 2
        if HOST.any(change := w - unrounded):
            pull = descent.correlation[columns] - descent.set.product(change) / 2
            lam = np.where(change != 0, self._penalty[columns], 0)
            cost += HOST.dot(lam, np.abs(w) - np.abs(unrounded)) - HOST.dot(change, pull)
        objective, gap = self._certificate.objective + cost, abs(self._certificate.gap + cost)
        large = np.abs(w) * self._design.reach[columns] > CANCELLATION * descent.y_norm
        if HOST.any(large) and self._units.survey.units is None:
            squares = self._exact_squares(coef.astype(np.float64), intercept, columns[large])
            objective = squares / 2 + HOST.dot(self._penalty[columns][w != 0], np.abs(w[w != 0]))
        return Point(coef, intercept, self._unscaled(objective), self._unscaled(gap))

    def _exact_squares(self, coef: Floats, intercept: float, large: Indices) -> float:
        """The sum of squared residuals, where the terms of some columns cancel."""
        X, others = self._data.X, coef.copy()
        others[large] = 0
        r = exact.residual(X.take(large), self._data.y, coef[large], intercept) - X.matvec(others)
        return self._design.squares(r / self._units.y)

    def dual(self) -> Array | None:
        if math.isnan(self._certificate.gap):
            return None
        residual = weighted(self._descent.dual_residual(), self._design.weights)
        scale = self._certificate.factor * self._units.y * self._units.weight
        return residual * scale

    def _penalty_at(self, lam: float) -> Floats:
        penalty = self._factors * (lam / self._units.y / self._units.weight)
        penalty[self._held] = np.inf
        return penalty

    def _unscaled(self, value: float) -> float:
        return value * self._units.y * self._units.weight * self._units.y
