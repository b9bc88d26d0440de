"""What `ols` and `nnls` share: one target or many, in the solver's units and in the caller's."""

import copy
import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from .._backends import memory
from .._backends.dispatch import HOST
from .._backends.matrices import weighted
from .._inputs import Data
from .._methods.least_squares.targets import Standing, Targets, means
from .._methods.rounding import EPS, SAFE_SQUARES, power_of_two
from .._typing import Array, Floats
from .convex import Point, Step
from .units import Units

# A solve holds about this many float64 arrays of shape (k, n), and as many of shape (k, p).
COPIES = 5
# The rank cutoff for float32 X: a combination this short is lost when its coefficients are rounded.
CUTOFF_FLOAT32 = 2 * float(np.finfo(np.float32).eps)


class Solver(Protocol):
    W: Floats

    def residuals(self) -> Array: ...

    def duals(self) -> Array | None: ...


def target_count(data: Data) -> int:
    return 1 if data.y.ndim == 1 else data.y.shape[1]


class TargetUnits:
    """`Units`, where each target has a unit and a mean of its own."""

    def __init__(self, data: Data, *, centre: bool, with_gram: bool) -> None:
        self._data, space, k = data, data.X.space, target_count(data)
        if k > 1:
            on_host = data.X.shape[1] + data.X.shape[0] * space.is_numpy
            memory.require(8 * COPIES * k * on_host, f"Solving {k} targets", "pass fewer at a time")
        Y = space.contiguous(data.y.T if data.y.ndim == 2 else data.y[None, :])
        first = data if data.y.ndim == 1 else replace(data, y=Y[0, :])
        self._units = Units(first, centre=centre, with_gram=with_gram)
        self.survey, self.columns = self._units.survey, self._units.columns
        if k == 1:
            self._y, self._means = np.array([self._units.y]), np.array([self.survey.y_mean])
            self.targets = Targets(self.survey.design, self.survey.y[None, :])
            self.correlations = self.survey.correlation[None, :]
        else:
            self.targets = Targets(self.survey.design, self._standardised(Y, centre))
            self.correlations = self.targets.correlate(self.targets.Y)
        self._rescaled = self._units.weight != 1 or HOST.any(self._y != 1)

    def _standardised(self, Y: Array, centre: bool) -> Array:
        design, space = self.survey.design, self._data.X.space
        self._y, self._means, xp = np.ones(Y.shape[0]), np.zeros((Y.shape[0], 2)), space.xp
        if design.weights is not None:
            Y = xp.where(design.weights > 0, Y, 0.0)
        squares = space.dots(Y, Y)
        if not ((squares > 1 / SAFE_SQUARES) & (squares < SAFE_SQUARES)).all():
            self._y = power_of_two(space.to_host(xp.max(xp.abs(Y), axis=1)))
            Y = Y / space.asarray(self._y[:, None])
        for part in range(2 * centre):
            mean = means(design, Y)
            Y, self._means[:, part] = Y - mean, space.to_host(mean)[:, 0]
        return Y

    def scaled(self, coef: Floats | None) -> Floats | None:
        """The solver's coefficients, given the caller's."""
        if coef is None:
            return None
        return np.ascontiguousarray(np.atleast_2d(coef.T) * self.columns / self._y[:, None])

    def step(self, standing: Standing, cause: str | None = None) -> Step:
        objective, gap = (HOST.sum(self._unscaled(value)) for value in standing[:2])
        return Step(objective, gap, HOST.all(standing.converged), cause)

    def point(self, solver: Solver, standing: Standing, substitute: Floats | None = None) -> Point:
        """The solver's W, or a `substitute` on its support, rounded as the caller gets it.

        What that costs is added to the objective and gap.
        """
        data, targets, W = self._data, self.targets, solver.W
        coef = w = W if substitute is None else substitute
        if data.X.single or self.survey.units is not None or self._rescaled:
            coef = (w * self._y[:, None] / self.columns).astype(data.dtype)
            w = coef * self.columns / self._y[:, None]
            if not np.isfinite(w).all():
                raise OverflowError(f"the coefficients overflow {coef.dtype}; rescale X or y")
        total, (objective, gap) = targets.design.total, standing[:2]
        intercept, error = self._intercepts(w, np.sqrt(2 * objective / total))
        squares = cost = total * error**2
        if substitute is not None:  # W is so large that differences from it have lost digits
            R = targets.subtract(targets.Y, w)
            objective = (targets.products(R, R) + cost) / 2
            R -= (U := solver.duals())
            squares = squares + targets.products(R, R)
            # P - D is half these squares. The dual point meets its constraints only to rounding.
            rounding = EPS * targets.sizes(W) * (np.sqrt(squares) + np.sqrt(targets.products(U, U)))
            own = EPS * targets.sizes(w)
            gap = np.minimum(
                gap + squares / 2 + 2 * rounding, (np.sqrt(2 * objective) + own) ** 2 / 2
            )
        else:
            if w is not W and (change := w - W).any():
                moved = targets.fitted(change)
                squares = squares + targets.products(moved, moved)
                cost = squares - 2 * targets.products(moved, solver.residuals())
            objective, gap = objective + cost / 2, gap + cost / 2
            if HOST.any(squares):  # the move also meets the rounding of the residuals
                gap += 2 * EPS * targets.sizes(W) * np.sqrt(squares)
        objective, gap = self._unscaled(np.abs(objective)), self._unscaled(np.abs(gap))
        if data.y.ndim == 1:
            return Point(coef[0], intercept[0], float(objective[0]), float(gap[0]))
        return Point(coef.T, intercept, objective, gap)

    def dual(self, R: Array | None) -> Array | None:
        """The caller's dual points, given the residuals that stand for them."""
        if R is None:
            return None
        R = weighted(R, self.targets.design.weights)
        if self._rescaled or R is self.targets.Y:
            R = R * self._data.X.space.asarray(self._y[:, None] * self._units.weight)
        return R[0, :] if self._data.y.ndim == 1 else R.T

    def _intercepts(self, W: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """`Units.intercept` for each target. Only those that need its exact sum go one by one."""
        design, k = self.targets.design, len(W)
        if design.mean is None:
            return np.zeros(k), np.zeros(k)
        if k == 1:
            intercept, error = self._units.intercept(W[0], np.arange(W.shape[1]), spreads[0])
            return np.array([intercept]), np.array([error])
        centre = design.matrix.shift + design.mean
        plain = self._means.sum(axis=1) - HOST.dots(W, centre)
        intercepts = (plain * self._y).astype(self._data.dtype).astype(np.float64)
        errors, columns = plain - intercepts / self._y, np.arange(len(centre))
        sizes = np.abs(self._means[:, 0]) + HOST.dots(np.abs(W), np.abs(centre))
        errors += np.copysign(EPS * sizes, errors)
        units = copy.copy(self._units)
        for t in np.flatnonzero(~(math.sqrt(EPS) * len(centre) * sizes < spreads)):
            units.y, units.survey = self._y[t], replace(self.survey, y_mean=tuple(self._means[t]))
            intercepts[t], errors[t] = units.intercept(W[t], columns, spreads[t])
        return intercepts, errors

    def _unscaled(self, values: Floats) -> Floats:
        return values * self._y * self._units.weight * self._y if self._rescaled else values
