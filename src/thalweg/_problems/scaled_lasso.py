"""A Lasso in the solver's units, and the way back to the caller's."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._backends.dispatch import HOST
from .._backends.matrices import weighted
from .._inputs import Data
from .._methods.design import EPS, SAFE_SQUARES, power_of_two, survey
from .._methods.lasso_descent import RESIDUAL_EPS, Certificate, LassoDescent
from .._methods.working_set import gram_fits
from .._typing import Array, Floats

# A solve by working sets costs about this many passes over X, and each further lam two more.
# If the whole Gram matrix costs less, it is formed in the first pass and replaces the others.
WORKING_SET_PASSES, PASSES_PER_LAM = 12, 2


class Point(NamedTuple):
    """A solution as the caller gets it."""

    coef: Floats
    intercept: float
    objective: float
    gap: float


class ScaledLasso:
    """Centring and powers of two change the variables here, but not the objective."""

    _certificate: Certificate

    def __init__(
        self,
        data: Data,
        factors: Floats,
        *,
        fit_intercept: bool,
        positive: bool,
        tol: float,
        solves: int,
    ) -> None:
        X, y, weights, xp = data.X, data.y, data.weights, data.X.space.xp
        self._data, self._positive = data, positive
        self._y_unit = self._weight_unit = 1.0
        if weights is not None:
            self._weight_unit = float(power_of_two(float(xp.max(weights))))
            weights, y = weights / self._weight_unit, xp.where(weights > 0, y, 0.0)
        if not 1 / SAFE_SQUARES < X.space.dot(y, y) < SAFE_SQUARES:
            self._y_unit = float(power_of_two(float(xp.max(xp.abs(y)))))
            y = y / self._y_unit

        n, p = X.shape
        passes = WORKING_SET_PASSES + PASSES_PER_LAM * (solves - 1)
        with_gram = 0 < p <= n and X.gram_passes <= passes and gram_fits(p, X.nbytes)
        with_gram = with_gram and p * p <= X.entries
        self._survey = survey(X, y, weights, fit_intercept, with_gram)
        self._descent = LassoDescent(self._survey, positive, tol, solves)
        self._survey.gram = None  # the working set has its own copy

        units = np.ones(p) if self._survey.units is None else self._survey.units
        self._coef_unit = self._y_unit / units
        self._held = np.flatnonzero(np.isinf(factors) | (self._survey.design.norms == 0))
        self._factors, self._units = factors, units

    @property
    def method(self) -> str:
        return f"{self._descent.set.method} ({self._data.X.name})"

    def lam_max(self) -> float:
        """Fit the free columns alone, and find the smallest lam at which that is the solution."""
        self.fit_free_columns()
        descent, design = self._descent, self._survey.design
        pull = descent.correlation if self._positive else np.abs(descent.correlation)
        noise = design.noise * math.sqrt(descent.squares) + RESIDUAL_EPS * EPS * descent.size()
        real = (pull > noise * design.reach) & (self._factors > 0)
        real[self._held] = False
        lams = pull[real] * self._units[real] / self._factors[real]
        return float(np.max(lams, initial=0.0)) * self._y_unit * self._weight_unit

    def fit_free_columns(self) -> None:
        """Go to the start of the path, where the penalised coefficients are exactly zero."""
        if not self._factors.all():
            penalty = np.where(self._factors > 0, np.inf, 0.0)
            penalty[self._held] = np.inf
            for _ in self._descent.iterate(penalty):
                pass

    def start_from(self, coef: Floats, lam: float) -> None:
        coef = (np.maximum(coef, 0) if self._positive else coef) / self._coef_unit
        coef[self._held] = 0
        self._descent.start_from(coef, self._penalty(lam))

    def iterate(self, lam: float) -> Iterator[tuple[float, float, bool]]:
        """The objective, the gap and whether that is small enough, after each iteration."""
        self._current_penalty = self._penalty(lam)
        for certificate in self._descent.iterate(self._current_penalty):
            self._certificate = certificate
            objective, gap, converged = certificate[:3]
            yield self._unscaled(objective), self._unscaled(gap), converged

    def point(self) -> Point:
        """The latest iterate, with the cost of rounding it added to its objective and its gap."""
        descent, design = self._descent, self._survey.design
        coef = (descent.coef * self._coef_unit).astype(self._data.dtype, copy=False)
        columns = descent.set.columns
        w, exact = coef[columns] / self._coef_unit[columns], descent.coef[columns]
        if not np.isfinite(w).all():
            raise OverflowError(f"the coefficients overflow {coef.dtype}; rescale X or y")
        cost, intercept = 0.0, 0.0
        if (change := w - exact).any():
            moved = change != 0
            pull = descent.correlation[columns] - descent.set.product(change) / 2
            growth = np.abs(w[moved]) - np.abs(exact[moved])
            cost = HOST.dot(self._current_penalty[columns][moved], growth) - HOST.dot(change, pull)
        if design.mean is not None:
            terms = [*self._survey.y_mean, -HOST.dot(design.mean[columns], w)]
            terms += _exact_products(design.matrix.shift[columns], -w)
            intercept = float(self._data.dtype(math.fsum(terms) * self._y_unit))
            cost += design.total * math.fsum([*terms, -intercept / self._y_unit]) ** 2 / 2
        objective, gap = self._certificate[:2]
        return Point(
            coef, intercept, self._unscaled(objective + cost), self._unscaled(abs(gap + cost))
        )

    def dual(self) -> Array | None:
        if math.isnan(self._certificate.gap):
            return None
        residual = weighted(self._descent.residual(), self._survey.design.weights)
        return residual * (self._certificate.factor * self._y_unit * self._weight_unit)

    def _penalty(self, lam: float) -> Floats:
        penalty = self._factors * (lam / self._y_unit / self._weight_unit)
        if self._survey.units is not None:
            penalty /= self._units
        penalty[self._held] = np.inf
        return penalty

    def _unscaled(self, value: float) -> float:
        return value * self._y_unit * self._weight_unit * self._y_unit


def _exact_products(a: Floats, b: Floats) -> list[float]:
    """Terms that sum to a @ b without rounding: halves of 26 bits multiply exactly (Veltkamp)."""
    both = np.stack([a[b != 0], b[b != 0]])
    spread = both * (2.0**27 + 1)
    high = spread - (spread - both)
    halves = np.stack([high, both - high])
    return (halves[:, None, 0] * halves[None, :, 1]).ravel().tolist()
