"""Quantile regression as the driver sees it, around a solver that has its own units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _inputs
from .._backends.dispatch import HOST
from .._methods.quantile_lam_max import smallest_zero_level
from .._methods.vertex_search import Vertex, VertexSearch
from .._typing import Array, Floats
from .driver import Point, Step
from .robust_units import RobustUnits


class ScaledQuantile:
    """The solver's objective is the caller's times the total weight, over the unit of y."""

    _penalty: Floats

    def __init__(
        self,
        data: _inputs.Data,
        tol: float,
        solves: int = 1,
        *,
        quantile: float,
        fit_intercept: bool,
        penalty_weights: Any,
    ) -> None:
        self._backend = data.X.name
        factors = _inputs.penalty_weights(penalty_weights, data)
        self._units = units = RobustUnits(data, fit_intercept)
        self._held = np.isinf(factors) | (units.design.norms == 0)
        self._factors = factors / units.columns * units.design.total
        self._unit = units.y / units.design.total
        self._search = VertexSearch(units.design, units.target, quantile, tol)
        self._null: Vertex | None = None  # the fit without penalised columns, if lam_max is 0

    @property
    def method(self) -> str:
        return f"{self._search.method} ({self._backend})"

    def set_quantile(self, quantile: float) -> None:
        self._search.set_quantile(quantile)

    def lam_max(self) -> float:
        top = smallest_zero_level(self._search, factors := self._penalty_at(1.0))
        if not top:  # then no margin makes zero the only optimum
            for _ in self._search.iterate(np.where(factors == 0, 0.0, np.inf)):
                pass
            self._null = self._search.best
        return top

    def start(self, coef: Floats | None, lam: float) -> None:
        if coef is not None:
            coef = np.where(self._held, 0, coef / self._units.coef)
            self._search.start_from(coef, self._penalty_at(lam))

    def iterate(self, lam: float) -> Iterator[Step]:
        self._penalty = self._penalty_at(lam)
        for objective, gap, converged in self._search.iterate(self._penalty):
            yield Step(objective * self._unit, gap * self._unit, converged)

    def point(self) -> Point:
        """The best vertex. What rounding it costs is added to its objective and to its gap."""
        search, best = self._search, self._search.best
        if self._null is not None and self._null.objective <= best.objective + search.rounding():
            best = self._null
        spread = best.objective / self._units.design.total
        coef, intercept, w, residual = self._units.exported(
            search.loss, *best[:3], spread, np.arange(len(best.coef))
        )
        objective = search.value(residual) + HOST.dot(np.where(w, self._penalty, 0), np.abs(w))
        gap = abs(objective - search.bound) + search.rounding()
        fields = {"quantile": search.quantile}
        return Point(coef, intercept, objective * self._unit, gap * self._unit, fields)

    def dual(self) -> Array:
        return self._units.dual(self._search.dual)

    def _penalty_at(self, lam: float) -> Floats:
        return np.where(self._held, np.inf, self._factors * lam)
