"""One target or many, in the solver's units and in the caller's."""

import copy
import math
from dataclasses import replace

import numpy as np

from .._backends import memory
from .._backends.matrices import weighted
from .._backends.space import HOST
from .._inputs import Data
from .._methods.ols.targets import Targets
from .._model.certificate import Certificate
from .._model.rounding import EPS, SAFE_SQUARES, power_of_two
from .._typing import Array, Floats
from .units import Units

# A solve holds about this many float64 arrays of shape (k, n), and as many of shape (k, p).
COPIES = 5
# Terms this many times as long as y leave an error of about 1e-11 in its sum of squares.
LONG_TERMS = 1e6


def target_count(data: Data) -> int:
    return 1 if data.y.ndim == 1 else data.y.shape[1]


class TargetUnits:
    """`Units`, where each target has a unit and a mean of its own."""

    def __init__(self, data: Data, *, centre: bool, with_gram: bool) -> None:
        self._data, space, k = data, data.X.space, target_count(data)
        if k > 1:
            on_host = data.X.shape[1] + data.X.shape[0] * space.is_numpy
            memory.require(8 * COPIES * k * on_host, f"Solving {k} targets", "pass fewer at a time")
        first = data if data.y.ndim == 1 else replace(data, y=space.contiguous(data.y[:, 0]))
        self.units = units = Units(first, centre=centre, with_gram=with_gram)
        self.survey, self.columns = units.survey, units.columns
        design, y, c = self.survey.design, self.survey.y, self.survey.correlation
        if k == 1:
            self.y = np.array([units.y])  #: the unit of each target
            self.targets = Targets(design, y[None, :], c[None, :])
        else:
            self.targets = Targets(design, self._standardised(data.y.T, centre))
        self._rescaled = units.weight != 1 or set(self.y.tolist()) != {1}

    def _standardised(self, Y: Array, centre: bool) -> Array:
        design, space = self.survey.design, self._data.X.space
        self.y, total, xp = np.ones(Y.shape[0]), centre * design.total, space.xp
        if design.weights is not None:
            Y = xp.where(design.weights > 0, Y, 0.0)
        centred, self._means, squares = space.centred_rows(Y, design.weights, total)
        if not ((squares > 1 / SAFE_SQUARES) & (squares < SAFE_SQUARES)).all():
            self.y = power_of_two(space.to_host(xp.max(xp.abs(Y), axis=1)))
            Y = Y / space.asarray(self.y[:, None])
            centred, self._means, _ = space.centred_rows(Y, design.weights, total)
        return centred

    @property
    def are_plain(self) -> bool:
        """Whether a residual is the caller's dual point as it stands, and Y is a copy."""
        data = self._data
        if not (data.home.is_numpy and data.X.space.compiled) or data.weights is not None:
            return False
        return not (self._rescaled or np.may_share_memory(self.targets.Y, data.y))

    def share_a_unit(self) -> bool:
        return HOST.all(self.y == self.units.y)

    def scaled(self, coef: Floats | None) -> Floats | None:
        """The solver's coefficients, given the caller's."""
        if coef is None:
            return None
        return np.ascontiguousarray(np.atleast_2d(coef.T) * self.columns / self.y[:, None])

    def summed(self, each: Certificate) -> Certificate:
        """The caller's certificate for all targets together."""
        objective, gap = self.unscaled(each.objective), self.unscaled(each.gap)
        return Certificate(HOST.sum(objective), HOST.sum(gap), HOST.all(each.converged))

    def rounded(self, W: Floats, wide: bool) -> tuple[Floats, Floats]:
        """The caller's coefficients, given the solver's; and W as they round it."""
        if not (self._data.X.single or self.survey.units is not None or self._rescaled):
            return W, W
        coef = (W * self.y[:, None] / self.columns).astype(self.units.dtype(wide))
        W = coef * self.columns / self.y[:, None]
        if not np.isfinite(W).all():
            raise OverflowError(f"the coefficients overflow {coef.dtype}; rescale X or y")
        return coef, W

    def dual(self, R: Array | None) -> Array | None:
        """The caller's dual points, given the residuals that stand for them."""
        if R is None:
            return None
        R = weighted(R, self.targets.design.weights)
        if self._rescaled or R is self.targets.Y:
            R = R * self._data.X.space.asarray(self.y[:, None] * self.units.weight)
        return R[0, :] if self._data.y.ndim == 1 else R.T

    def intercepts(self, W: Floats, objectives: Floats, wide: bool) -> tuple[Floats, Floats]:
        """The caller's intercepts, and what their rounding adds to the solver's sums of squares.

        Only those that need the exact sum of `Units.intercept` go one by one.
        """
        design, k = self.targets.design, len(W)
        if design.mean is None:
            return np.zeros(k), np.zeros(k)
        if k == 1:
            spread = math.sqrt(2 * objectives.item() / design.total)
            intercept, error = self.units.intercept(W[0], np.arange(W.shape[1]), spread, wide)
            return np.array([intercept]), np.array([design.total * error * error])
        centre, spreads = design.matrix.shift + design.mean, np.sqrt(2 * objectives / design.total)
        plain = self._means.sum(axis=1) - HOST.dots(W, centre)
        intercepts = (plain * self.y).astype(self.units.dtype(wide)).astype(np.float64)
        errors, columns = plain - intercepts / self.y, np.arange(len(centre))
        sizes = np.abs(self._means[:, 0]) + HOST.dots(np.abs(W), np.abs(centre))
        errors += np.copysign(EPS * sizes, errors)
        units = copy.copy(self.units)
        for t in np.flatnonzero(~(math.sqrt(EPS) * len(centre) * sizes < spreads)):
            units.y, units.survey = self.y[t], replace(self.survey, y_mean=tuple(self._means[t]))
            intercepts[t], errors[t] = units.intercept(W[t], columns, spreads[t], wide)
        return intercepts, design.total * errors**2

    def exact_objectives(
        self, objectives: Floats, sizes: Floats, coef: Floats, b: Floats
    ) -> Floats:
        """The solver's objectives, found afresh where terms of these sizes have blurred them."""
        design, y = self.targets.design, self._data.y
        for t in (sizes > LONG_TERMS * self.targets.norms).nonzero()[0].tolist():
            size = self.y[t] * self.targets.norms[t] / math.sqrt(design.total)
            r = self.units.exact_residual(y if y.ndim == 1 else y[:, t], coef[t], float(b[t]), size)
            objectives[t] = design.squares(r / float(self.y[t])) / 2
        return objectives

    def unscaled(self, values: Floats) -> Floats:
        """Objectives or gaps, in the caller's units."""
        return values * self.y * self.units.weight * self.y if self._rescaled else values
