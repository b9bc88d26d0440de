"""The change of variables between the caller's problem and the solver's."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .._backends.space import HOST
from .._inputs import Data
from .._methods import exact
from .._methods.dependence import LONG_TERMS, uncentred_norms, uncentred_size
from .._model.design import Survey, survey
from .._model.rounding import EPS, LARGE_TERMS, SAFE_SQUARES, power_of_two
from .._typing import Array, Floats, Indices
from . import idle_rows
from .masking import Masking

# Under a loss with a kink, this share of the spread limits the intercept's rounding to 1e-14 of it.
KINK_SHARE = 1e-6


def unit_weights(data: Data) -> tuple[Array | None, float]:
    """The weights over a power of two that brings the largest near 1, and that power."""
    if data.weights is None:
        return None, 1.0
    unit = float(power_of_two(float(data.X.space.xp.max(data.weights))))
    return (data.weights if unit == 1 else data.weights / unit), unit


class Units:
    """Centres and measures the data. Only powers of two rescale it, so nothing is rounded.

    The solver sees y / self.y, weights / self.weight and X / self.columns. If the data term has a
    `loss_unit` of its own, y is only correlated with the columns, and keeps its units. If `robust`,
    y is centred at its median, since one outlier in its mean would round away all the other rows.
    """

    def __init__(
        self,
        data: Data,
        *,
        centre: bool,
        with_gram: bool,
        loss_unit: float | None = None,
        robust: bool = False,
        reread: bool = True,
    ) -> None:
        X, y, xp = data.X, data.y, data.X.space.xp
        self._X, self.single = X, X.single
        weights, unit = unit_weights(data)
        self.y, self.weight = 1.0, unit * (loss_unit or 1.0)
        if weights is not None:
            y = xp.where(weights > 0, y, 0.0)
        if loss_unit is None and not 1 / SAFE_SQUARES < X.space.dot(y, y) < SAFE_SQUARES:
            self.y = float(power_of_two(float(xp.max(xp.abs(y)))))
            y = y / self.y
        check_idle_rows = idle_rows.watch(data)
        self.survey: Survey = survey(X, y, weights, centre, with_gram, reread)
        check_idle_rows(self.survey)
        if robust and centre:
            median = self.survey.design.rough_quantile(y, 0.5)
            self.survey.y, self.survey.y_mean = y - median, (median, 0.0)
        self.columns = np.ones(X.shape[1]) if self.survey.units is None else self.survey.units
        #: The caller's coefficients are the solver's times this.
        self.coef = self.y / self.columns
        #: A bound on the Frobenius norm of X before centring, which spares small fits some tests.
        self.size = uncentred_size(self.survey.design)
        self.masking = Masking(X, self.survey, self.columns, self.size)

    @cached_property
    def sizes(self) -> Floats:
        """The norms of the columns before centring."""
        return uncentred_norms(self.survey.design)

    def is_modest(self, w: Floats, y_norm: float) -> bool:
        """A quick way to show that these coefficients, or the non-zero ones, fit no rounding."""
        return math.sqrt(HOST.dot(w, w)) * self.size <= LONG_TERMS * y_norm

    def dtype(self, wide: bool) -> type[np.floating[Any]]:
        """Of the caller's coefficients."""
        return np.float32 if self.single and not wide else np.float64

    def rounded(self, w: Floats, columns: Indices, wide: bool) -> tuple[Floats, Floats]:
        """The caller's coefficients, given the solver's on some columns; and w as they round it."""
        coef, unit = np.zeros(len(self.coef), self.dtype(wide)), self.coef[columns]
        coef[columns] = w * unit
        w = coef[columns] / unit
        if not HOST.all(np.isfinite(w)):
            raise OverflowError(f"the coefficients overflow {coef.dtype}; rescale X or y")
        return coef, w

    def exact_residual(self, y: Array, coef: Floats, intercept: float, size: float = 1.0) -> Array:
        """The caller's y - X @ coef - intercept. Terms far over `size` get twice the precision."""
        X, design = self._X, self.survey.design
        typical = design.matrix_norms / math.sqrt(design.total) + np.abs(design.matrix.shift)
        large, coef = np.abs(coef) * self.columns * typical > LARGE_TERMS * size, coef.astype(float)
        rest, columns = X.matvec(np.where(large, 0, coef)), np.flatnonzero(large)
        y = y + X.space.xp.zeros_like(rest)
        return exact.residual(X.take(columns), y, coef[columns], intercept) - rest

    def intercept(
        self, w: Floats, columns: Indices, spread: float, wide: bool
    ) -> tuple[float, float]:
        """The caller's intercept for a model through the means, and its error in solver units."""
        mean = self.survey.design.mean
        if mean is None:
            return 0.0, 0.0
        terms = [*self.survey.y_mean, -HOST.dot(mean[columns], w)]
        return self.unshifted(terms, w, columns, spread, wide)

    def model(
        self, w: Floats, b: float, columns: Indices, spread: float, wide: bool
    ) -> tuple[Floats, float, Floats, float]:
        """The caller's coefficients and intercept; then w and b as those round them.

        It is for a loss with a kink, which feels the rounding of the intercept to first order.
        """
        coef, rounded = self.rounded(w, columns, wide)
        if (mean := self.survey.design.mean) is None:
            return coef, 0.0, rounded, 0.0
        b -= HOST.dot(mean[columns], rounded - w)  # the mean of what rounding w does to the fit
        terms = [*self.survey.y_mean, b]
        intercept, error = self.unshifted(terms, rounded, columns, KINK_SHARE * spread, wide)
        return coef, intercept, rounded, b - error

    def unshifted(
        self, terms: list[float], w: Floats, columns: Indices, spread: float, wide: bool
    ) -> tuple[float, float]:
        """The caller's intercept if that of the shifted matrix is sum(terms), and its error.

        Large offsets cancel here. The sum is exact unless its rounding would vanish when squared
        and added to the square of `spread`, the typical residual.
        """
        shift, terms = self.survey.design.matrix.shift[columns], list(terms)
        if len(w) * math.sqrt(EPS) * HOST.dot(np.abs(shift), np.abs(w)) < spread:
            terms.append(-HOST.dot(shift, w))
        else:
            terms += exact.product_terms(shift, -w)
        intercept = float(self.dtype(wide)(math.fsum(terms) * self.y))
        return intercept, math.fsum([*terms, -intercept / self.y])
