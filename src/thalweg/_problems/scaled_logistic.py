"""Logistic regression as the driver sees it: in the caller's units, with either penalty."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _inputs
from .._backends.dispatch import HOST
from .._backends.labels import Labels, Rows
from .._methods import exact
from .._methods.curvature import factor_passes
from .._methods.design import EPS
from .._methods.dual_ascent import ascend
from .._methods.logistic_dual import Certificate, Penalty, examine
from .._methods.logistic_newton import LogisticNewton
from .._typing import Array, Floats
from .driver import Point, Step
from .units import Units

# The free columns are fitted alone to this tolerance, which is then the accuracy of lam_max.
FREE_TOL = 1e-12
# Sweeps over the rows are tried if a Gram matrix and its factor cost more passes than this.
SWEEP_PASSES = 30
# With more rows than this for each column, the rows are far from orthogonal and sweeps are slow.
TALL = 20
# Terms of X @ coef that are typically this large would cost the objective too many digits.
CANCELLATION = 1e4
# When lam falls by this factor, a path's next start is worth the two passes that predict it.
LONG_STEP = 2

SEPARABLE = (
    "The classes are separable by unpenalised columns, on all rows or on some, so no minimiser "
    "exists and those coefficients would grow for ever; give them a penalty, or drop them."
)
UNDECIDED = (
    "The classes may be separable by unpenalised columns, which are too many and too nearly "
    "collinear to tell; give them a penalty."
)


class ScaledLogistic:
    _certificate: Certificate
    _penalty: Penalty

    def __init__(
        self,
        data: _inputs.Data,
        tol: float,
        solves: int = 1,
        *,
        l1: bool,
        fit_intercept: bool,
        penalty_weights: Any,
    ) -> None:
        factors = _inputs.penalty_weights(penalty_weights, data)
        data = replace(data, y=_inputs.signs(data, both=fit_intercept))
        self._units = Units(data, centre=fit_intercept, with_gram=False)
        self._X, self._l1, self._design = data.X, l1, self._units.survey.design
        labels = Labels(data.y, self._design.weights, data.X.space)
        self._newton = LogisticNewton(self._units.survey, labels, tol)
        self._factors, self._empty = factors, self._design.norms == 0
        self._free = (factors == 0) & ~self._empty
        self._fitted_free = self._swept = self._started = False
        self._trail: list[tuple[float, Floats, float]] = []  # lam, coef and offset of past solves
        self._lam, self._steps = 0.0, 0

    @property
    def method(self) -> str:
        steps = "proximal Newton" if self._l1 else "Newton"
        sampled = "sampled " if self._newton.curvature.sampled else ""
        names = ["dual coordinate ascent"] if self._swept else []
        if len(self._newton.set.columns) or not names:
            names.append(f"{sampled}{steps}, {self._newton.curvature.method}")
        return f"{', then '.join(names)} ({self._X.name})"

    def lam_max(self) -> float:
        self._fit_free()
        newton = self._newton
        if newton.separated:
            return 0.0
        dual = newton.dual = examine(self._design, newton.labels, newton.dual.u)
        pull = np.abs(dual.correlation)
        real = (pull > dual.error) & ~self._free & ~self._empty
        tops = pull[real] * self._units.columns[real] / self._factors[real]
        return float(np.max(tops, initial=0.0)) * self._units.weight

    def start(self, coef: Floats | None, lam: float) -> None:
        if lam > 0:
            self._fit_free()
        if coef is not None and not self._newton.separable:
            penalty = self._penalty_at(lam)
            self._newton.start_from(
                np.where((penalty.l1 < np.inf) & ~self._empty, coef / self._units.coef, 0), penalty
            )
            self._started = True

    def _fit_free(self) -> None:
        """Fit the free columns alone, which shows whether they separate the classes.

        It also keeps the others at exactly zero from lam_max up.
        """
        if self._fitted_free or not self._free.any():
            return
        self._fitted_free, certifier = True, self._newton.certifier
        tol, certifier.tol = certifier.tol, min(certifier.tol, FREE_TOL)
        zeros = np.zeros(len(self._free))
        for _ in self._newton.iterate(Penalty(np.where(self._free, 0, np.inf), zeros, True)):
            pass
        certifier.tol = tol

    def iterate(self, lam: float) -> Iterator[Step]:
        self._penalty = self._penalty_at(lam)
        newton, unit = self._newton, self._units.weight
        self._extrapolate(lam)
        for certificate in self._certificates(self._penalty):
            self._certificate, self._steps = certificate, self._steps + 1
            objective, gap, converged = certificate[:3]
            cause = SEPARABLE if newton.separable else UNDECIDED if newton.undecided else None
            yield Step(objective * unit, gap * unit, converged and cause is None, cause)

    def _extrapolate(self, lam: float) -> None:
        """Follow the last two solutions. Near separation, a path is a straight line in log lam."""
        newton, steps, self._steps = self._newton, self._steps, 0
        if steps:
            self._trail = [*self._trail[-1:], (self._lam, newton.coef.copy(), newton.offset)]
        self._lam = lam
        if steps < 2 or len(self._trail) < 2 or newton.separable:
            return
        (first, v, a), (second, w, b) = self._trail
        if first > second >= LONG_STEP * lam > 0:
            t = math.log(second / lam) / math.log(first / second)
            coef = w + t * (w - v)
            if self._l1:  # columns leave at zero
                coef[(coef * w <= 0) & ~self._free] = 0
            if newton.jump(coef, b + t * (b - a), self._penalty):
                newton.observe(None)

    def _certificates(self, penalty: Penalty) -> Iterator[Certificate]:
        newton, X = self._newton, self._design.matrix
        if newton.separated:
            yield newton.certify(penalty)  # the loss tends to zero with no help from the others
            return
        costly = X.gram_passes + factor_passes(X) > SWEEP_PASSES and X.shape[0] < TALL * X.shape[1]
        if costly and not (self._l1 or self._started or penalty.free.any()):
            for certificate in ascend(newton, penalty):
                self._swept = True
                yield certificate
                if certificate.converged:
                    return
        yield from newton.iterate(penalty)

    def point(self) -> Point:
        """The latest iterate. What rounding it costs is added to its objective and to its gap."""
        newton, design = self._newton, self._design
        columns = np.flatnonzero(newton.coef)
        unrounded = newton.coef[columns]
        coef, w = self._units.rounded(unrounded, columns)
        # Moving the intercept with the mean of the rounding takes back most of its cost.
        intercept, error, change = 0.0, 0.0, w - unrounded
        if design.mean is not None:
            offset = newton.offset - HOST.dot(design.mean[columns], change)
            intercept, error = self._units.unshifted([offset], w, columns, 1.0)
            error += newton.offset - offset
        objective, gap, rows = self._certificate.objective, self._certificate.gap, newton.rows
        if change.any() or abs(error) > math.sqrt(EPS) / 64:
            rounded = np.zeros(len(coef))
            rounded[columns] = w
            direction = newton.labels.counted(design.matrix.matvec(rounded - newton.coef)) - error
            rows = newton.labels.evaluate(rows.z, direction, 1.0)
            cost = rows.loss + self._penalty.value(rounded) - objective
            objective, gap = objective + cost, abs(gap + cost)
        if (np.abs(w) * design.reach[columns] > CANCELLATION * math.sqrt(design.total)).any():
            true = self._exact_rows(coef.astype(np.float64), intercept)
            objective += true.loss - rows.loss
            # The rounding of z moves the dual value with the objective, so little reaches the gap.
            u, factor, row_gap = newton.dual.u, self._certificate.factor, newton.certifier.row_gap
            gap += max(row_gap(true, u, factor) - row_gap(rows, u, factor), 0)
        return Point(coef, intercept, objective * self._units.weight, gap * self._units.weight)

    def _exact_rows(self, coef: Floats, intercept: float) -> Rows:
        """The loss at the caller's coefficients, where the terms of some columns cancel."""
        X, design, labels = self._X, self._design, self._newton.labels
        typical = design.reach / math.sqrt(design.total) + np.abs(design.matrix.shift)
        large = np.abs(coef) * self._units.columns * typical > CANCELLATION
        zeros, columns = X.space.xp.zeros_like(labels.y), np.flatnonzero(large)
        z = X.matvec(np.where(large, 0, coef))
        z = z - exact.residual(X.take(columns), zeros, coef[columns], intercept)
        return labels.evaluate(labels.counted(z), zeros, 0.0)

    def dual(self) -> Array | None:
        if math.isnan(self._certificate.gap):
            return None
        u = self._newton.dual.u * (self._certificate.factor * self._units.weight)
        return u

    def _penalty_at(self, lam: float) -> Penalty:
        units, zeros = self._units.columns, np.zeros(len(self._factors))
        size = np.where(self._free, 0, self._factors * (lam / self._units.weight)) / units
        size = size if self._l1 else size / units
        held = ~(size < np.inf)  # NaN too, which is an infinite factor at lam = 0
        if self._l1 and size[~held].any():
            return Penalty(np.where(held | self._empty, np.inf, size), zeros, False)
        held |= self._empty & (size == 0)
        return Penalty(np.where(held, np.inf, 0), np.where(held, 0, size), True)
