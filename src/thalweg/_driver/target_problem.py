"""What `ols` and `nnls` share: from a solver's standing to the answer that the caller gets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .. import _kernels
from .._inputs import Data
from .._methods.least_squares.targets import Standing
from .._methods.progress import Progress
from .._methods.rounding import EPS, EPS_FLOAT32, RESIDUAL_EPS
from .._typing import Array, Floats
from .convex import Point
from .target_units import TargetUnits

ROUNDING_LEFT_OUT = (
    "Some columns of X are dependent but for their float32 rounding. The fit treats them as "
    "dependent, though fitting that rounding would gain more than tol; drop the redundant ones."
)


class Solution(Protocol):
    W: Floats

    def residuals(self) -> Array: ...

    def duals(self) -> Array | None: ...


class Coarse(NamedTuple):
    """A fit of float32 columns that makes no use of their rounding."""

    W: Floats
    R: Array
    standing: Standing


class TargetProblem(ABC):
    _solution: Solution
    _standing: Standing

    def __init__(self, data: Data, tol: float, *, centre: bool, with_gram: bool) -> None:
        self._X, self._tol, self._lone = data.X, tol, data.y.ndim == 1
        self._units = TargetUnits(data, centre=centre, with_gram=with_gram)
        self._coarse: Coarse | None = None
        self._coarsened = not data.X.single

    @abstractmethod
    def _standings(self) -> Iterator[Standing]: ...

    @abstractmethod
    def _coarse_coefficients(self) -> Floats | None:
        """On the solution's support, the best W under `CUTOFF_FLOAT32`, if that matters."""

    def _objection(self) -> str | None:
        """Why a solve that has converged does not count as such."""
        coarse = self._coarsen()
        return None if coarse is None or coarse.standing.converged.all() else ROUNDING_LEFT_OUT

    def iterate(self, lam: float) -> Iterator[Progress]:
        for standing in self._standings():
            self._standing, step = standing, self._units.step(standing)
            if step.converged and (cause := self._objection()):
                step = step._replace(converged=False, cause=cause)
            yield step

    def point(self) -> Point:
        """The coefficients as the caller gets them. What that costs is in the objective and gap."""
        units, targets, coarse = self._units, self._units.targets, self._coarsen()
        W = self._solution.W if coarse is None else coarse.W
        objective, gap, _ = self._standing if coarse is None else coarse.standing
        coef, rounded = units.rounded(W)
        intercept, squares = units.intercepts(rounded, objective)
        gains = None
        if rounded is not W and (change := rounded - W).any():
            moved = targets.fitted(change)
            squares += targets.products(moved, moved)
            gains = targets.products(
                moved, self._solution.residuals() if coarse is None else coarse.R
            )
        objective, gap = _kernels.standing.after_move(
            objective, gap, squares, gains, targets.sizes(W)
        )
        objective, gap = units.unscaled(objective), units.unscaled(gap)
        if self._lone:
            return Point(coef[0], intercept[0], objective.item(), gap.item())
        return Point(coef.T, intercept, objective, gap)

    def dual(self) -> Array | None:
        return self._units.dual(self._solution.duals())

    def _coarsen(self) -> Coarse | None:
        """Columns that differ only by their rounding would get huge, useless coefficients.

        It must not be asked for before the solve has ended.
        """
        if not self._coarsened:
            self._coarsened = True
            if (W := self._coarse_coefficients()) is not None:
                self._coarse = self._assess(W)
        return self._coarse

    def _assess(self, W: Floats) -> Coarse:
        """W against the solution, which belongs to the columns as they were given."""
        targets, U = self._units.targets, self._solution.duals()
        R, sizes = targets.subtract(targets.Y, W), targets.sizes(W)
        objective = targets.products(R, R) / 2
        if U is None:
            gap, loss = self._standing.gap, objective - self._standing.objective
        else:
            # P - D is half these squares. The dual point meets its constraints only to rounding.
            squares = targets.products(R - U, R - U)
            rounding = EPS * targets.sizes(self._solution.W)
            rounding *= np.sqrt(squares) + np.sqrt(targets.products(U, U))
            whole = (np.sqrt(2 * objective) + EPS * sizes) ** 2 / 2
            gap = loss = np.minimum(self._standing.gap + squares / 2 + 2 * rounding, whole)
        floor = RESIDUAL_EPS * EPS_FLOAT32 * sizes
        return Coarse(W, R, Standing(objective, gap, loss <= self._tol * objective + floor**2 / 2))
