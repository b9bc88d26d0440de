"""What `ols` and `nnls` share: from a solver's certificate to the answer that the caller gets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from .. import _kernels
from .._backends.space import HOST
from .._inputs import Data
from .._methods import dependence
from .._methods.ols.targets import fitted
from .._model.certificate import Certificate
from .._model.rounding import EXACT_FLOAT32
from .._typing import Array, Floats, Indices, Mask
from .answer import Model, Point
from .masking import NONE
from .target_units import TargetUnits


class Solution(Protocol):
    """In the solver's units, with a row or an entry for each target."""

    W: Floats
    certificate: Certificate
    method: str

    def residuals(self) -> Array: ...

    def duals(self) -> Array | None: ...


class TargetProblem(ABC):
    _solution: Solution
    _fields: dict[str, Any]  # of the `Fit`
    _bounded = False
    _has_multiplier = False  # whether the gradient on the support is not zero at the optimum

    def __init__(self, data: Data, tol: float, *, centre: bool, with_gram: bool) -> None:
        self._X, self._tol, self._lone = data.X, tol, data.y.ndim == 1
        self._units = TargetUnits(data, centre=centre, with_gram=with_gram)
        self._targets, self._fields = self._units.targets, {"fit_intercept": centre}

    @abstractmethod
    def _solve(self, start: Floats | None) -> Iterator[Certificate]: ...

    @abstractmethod
    def _drop_rounding(self) -> bool:
        """After the solve: replace a solution that has fitted the rounding of dependent columns."""

    def _objection(self) -> str | None:
        """Why a solve that has converged does not count as such."""
        return None

    @property
    def method(self) -> str:
        return f"{self._solution.method} ({self._X.name})"

    def start(self, coef: Floats | None, lam: float) -> None:
        self._start = self._units.scaled(coef)

    def iterate(self, lam: float) -> Iterator[Certificate]:
        for step in map(self._units.summed, self._solve(self._start)):
            if not step.converged:
                yield step
        if replaced := self._drop_rounding():
            step = self._units.summed(self._solution.certificate)
        if replaced or step.converged:
            yield step.refused(self._objection() if step.converged else None)

    def point(self, wide: bool = False) -> Point:
        """The coefficients as the caller gets them. What that costs is in the objective and gap."""
        units, targets, W = self._units, self._targets, self._solution.W
        objective, gap, converged, _ = self._solution.certificate
        coef, rounded = units.rounded(W, wide)
        (intercept, squares), gains = units.intercepts(rounded, objective, wide), None
        if rounded is not W and (change := rounded - W).any():
            bounds = HOST.dots(np.abs(change), targets.design.norms) ** 2
            slight = HOST.all(converged & (bounds <= self._tol**2 * objective))
            if slight and not self._has_multiplier:
                gap = gap + bounds / 2  # the objective changes too little to be worth a pass
            else:
                moved = fitted(targets.design, change)
                squares += targets.products(moved, moved)
                gains = targets.products(moved, self._solution.residuals())
        sizes = targets.roundings(W, targets.norms)[0]
        objective, gap = _kernels.gaps.after_move(objective, gap, squares, gains, sizes)
        if units.survey.units is None:  # the halves of extreme entries would overflow
            objective = units.exact_objectives(objective, sizes, coef, intercept)
        objective, gap, fields = units.unscaled(objective), units.unscaled(gap), self._fields
        floor = units.unscaled(EXACT_FLOAT32**2 / 2 * targets.squares) if self._X.single else 0.0
        slope, truncated = None if self._bounded else 1.0, fields.get("rank") != W.shape[1]
        model = Model(units.units, targets.norms[0], slope=slope, truncated=truncated)
        if self._lone:
            numbers = objective.item(), gap.item()
            return Point(coef[0], intercept[0], *numbers, fields, HOST.sum(floor), model)
        return Point(coef.T, intercept, objective, gap, fields, floor, model)

    def dual(self) -> Array | None:
        return self._units.dual(self._solution.duals())

    def _suspects(self) -> Indices:
        """The targets whose solves may have fitted the rounding of X, or have stalled on it."""
        targets, W = self._targets, self._solution.W
        converged = self._solution.certificate.converged
        if len(W) == 1 and converged[0] and self._units.units.is_modest(W[0], targets.norms[0]):
            return NONE
        return (self._may_fit_rounding(W) | ~converged).nonzero()[0]

    def _may_fit_rounding(self, W: Floats, which: Indices | slice = slice(None)) -> Mask:
        design, sizes, norms = self._targets.design, self._units.units.sizes, self._targets.norms
        return dependence.may_fit_rounding(design, sizes, self._X.single, W, norms[which])

    def _loses_only_rounding(self, W: Floats, after: Floats, dropped: int, which: Indices) -> Mask:
        """Whether W, with the objectives `after`, loses no more than chance or rounding would."""
        design = self._targets.design
        if len(self._units.units.masking.columns(self._X.single)):
            return np.zeros(len(which), bool)
        rounding = HOST.dots(np.abs(W), dependence.column_rounding(design, self._X.single))
        before = self._solution.certificate.objective[which]
        by_chance = before >= (1 - dependence.chance_share(design, dropped)) * after
        return by_chance | (after - before <= rounding**2 / 2)
