"""Where a fit of a smooth data term stands: a primal point, a dual point, and their gap."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backends.datafits.smooth import Derivatives, SmoothDatafit
from ..._backends.matrices import Matrix
from ..._backends.space import HOST
from ..._model.certificate import Bracket, certify
from ..._model.design import Design
from ..._model.penalties import Penalty
from ..._model.rounding import EPS, LARGE_TERMS, RESIDUAL_EPS, SUM_ROUNDING
from ..._typing import Array, Floats, Indices
from ..outer_loop import Status
from .line_search import LONGEST, Line, search

# At an optimum, the penalty is at most the loss times a margin, which underflow keeps below this.
# A start beyond that is shrunk, since it has no curvature to guide a step.
OVERFITTED = 1e3
# An intercept that is far off is moved by at most LONGEST**2 at a time, so this is plenty.
MAX_INTERCEPT_STEPS = 100
# A column has faded if row weights leave it under this share of its mean square. Otherwise the
# first bound of `dual_with_error` is within sqrt(n / FADED) of the truth.
FADED = 1e-8


class Dual(NamedTuple):
    u: Array
    correlation: Floats  #: X.T @ u
    error: Floats | None = None  #: a bound on the rounding of each correlation, if one is claimed
    gap: float | None = None  #: the data term's bracket at u, if that is known


class Iterate:
    """The point z = matrix @ coef + intercept + offset, which each method in turn moves.

    It starts with coefficients of zero. After a move, `observe` brings the dual point up to date.
    """

    dual: Dual
    at_residual: bool  #: whether the dual point is the present residual, and so gives the gradient

    def __init__(
        self,
        design: Design,
        datafit: SmoothDatafit,
        offset: Array | None,
        intercept: float,
        rows: Derivatives,
    ) -> None:
        self.design, self.datafit, self.offset = design, datafit, offset
        self.coef, self.intercept, self.rows = np.zeros(len(design.norms)), intercept, rows
        self.centre = design.mean is not None  #: whether the intercept is fitted
        #: On a path: the likely coefficients of some columns at the next optimum, and intercept.
        self.guess: Callable[[Indices], tuple[Floats, float]] | None = None
        self.jumped = False  #: set by `jump`, and cleared by the method that takes note of it

    def certify(self, penalty: Penalty, tol: float, hidden: float = 0.0) -> Status:
        """The gap at the dual point, shrunk until it is feasible, plus any that is `hidden`."""
        loss, (_, c, error, _) = self.rows.value, self.dual
        review = penalty.review(self.coef, c, self.design.norms, error, tol, loss)
        if error is not None and penalty.l2 is None and penalty.lower is None:
            # The error excuses infeasibility, but the dual value is what it is.
            exact = review.value - review.scale * HOST.dot(c * (penalty.l1 > 0), self.coef)
            review = review._replace(gap=max(review.gap, exact))
        objective, gap = loss + review.value, math.inf
        if review.scale and review.gap < objective:
            gap = max(self._data_gap(review.scale), 0)
            gap += hidden + SUM_ROUNDING * objective
        if not gap + review.gap < objective:  # u = 0 is always feasible
            gap, review = loss, review._replace(gap=review.value, scale=0.0)
        return Status(certify(Bracket(loss, gap), review, tol, self._floor()), review)

    def _data_gap(self, scale: float) -> float:
        rows, (u, _, _, known) = self.rows, self.dual
        if self.at_residual and self.intercept_is_near():
            # At the residual less t h, each row's bracket is h t² / 2, to within h |t|³.
            h = rows.total_curvature
            t = rows.total_residual / h if self.centre else 0.0
            known = h * t * t / 2 if h * abs(t) ** 3 < EPS * rows.value else None
        if scale == 1 and known is not None:
            return known
        return self.datafit.fenchel_gap(rows.z, u, scale)

    def intercept_is_near(self) -> bool:
        """Whether its Newton step is within 1, where the residual that it predicts is feasible."""
        return not self.centre or abs(self.rows.total_residual) < self.rows.total_curvature

    def typical_error(self) -> Floats:
        """Of the correlations. Their bound is for the worst case, but roundings mostly cancel."""
        assert self.dual.error is not None
        n = self.design.matrix.shape[0]
        return 2 * EPS / self.design.noise / math.sqrt(n) * self.dual.error

    def _floor(self) -> float:
        """What the rounding of z leaves of a loss that a finite z can bring to zero."""
        rows, design = self.rows, self.design
        if not 0 < EPS * rows.total_curvature > rows.value:
            return 0.0
        space, scale = (
            design.matrix.space,
            1 + min(self.terms() / math.sqrt(design.total), LARGE_TERMS),
        )
        squares = space.dot(rows.curvature * rows.z, rows.z) + rows.total_curvature * scale**2
        return (RESIDUAL_EPS * EPS) ** 2 * squares

    def observe(
        self, u: Array | None = None, with_error: bool = False, gap: float | None = None
    ) -> None:
        """Take a pass to make u the dual point; by default the residual. Its `gap` may be known.

        A bound on the error of its correlations makes that pass slower.
        """
        self.at_residual = u is None
        u = self.residual() if u is None else u
        X = self.design.matrix
        dual = dual_with_error(self.design, u) if with_error else Dual(u, X.rmatvec(u))
        self.dual = dual if gap is None else dual._replace(gap=gap)

    def residual(self) -> Array:
        """The residual after a Newton step in the intercept, which makes it sum to zero."""
        rows = self.rows
        if not (self.centre and rows.total_residual):
            return rows.residual
        if self.intercept_is_near():
            t = rows.total_residual / rows.total_curvature
            return self.datafit.space.combine((1, rows.residual), (-t, rows.curvature))
        return self.datafit.feasible(rows.residual, rows, rows.residual, True)

    def rows_at(self, matrix: Matrix, w: Floats, intercept: float) -> Derivatives:
        z = self.datafit.counted(matrix.matvec(w))
        terms = [(1, z)] if self.offset is None else [(1, z), (1, self.offset)]
        return self.datafit.at(matrix.space.combine(*terms, constant=intercept, out=z))

    def terms(self) -> float:
        """A bound on the norm of |matrix| @ |coef|, to which the rounding of z is proportional."""
        return HOST.dot(np.abs(self.coef), self.design.matrix_norms)

    def refresh_after(self, terms: float) -> None:
        """Compute z afresh if it has come down from such `terms`, whose rounding it still holds."""
        if terms > LARGE_TERMS * math.sqrt(self.design.total) and terms > 2 * self.terms():
            self.rows = self.rows_at(self.design.matrix, self.coef, self.intercept)

    def start_from(self, coef: Floats, penalty: Penalty, always: bool = False) -> None:
        """Move to `coef` with its best intercept, if that is better than the present, or `always`.

        The intercept is fitted finely, so that an optimum is recognised as one.
        """
        intercept = self.intercept
        if self.design.mean is not None:
            intercept += HOST.dot(self.design.mean, self.coef - coef)
        if self.jump(coef, intercept, penalty, math.sqrt(EPS), always):
            self.observe()

    def jump(
        self,
        coef: Floats,
        intercept: float,
        penalty: Penalty,
        precision: float = 1.0,
        always: bool = False,
    ) -> bool:
        """Move to a point if it is better, and say whether it was."""
        matrix = self.design.matrix
        rows = self.rows_at(matrix, coef, intercept)
        while penalty.lower is None and math.inf > penalty.value(coef) > OVERFITTED * max(
            rows.value, rows.total_curvature
        ):
            coef, intercept = coef / 2, intercept / 2
            rows = self.rows_at(matrix, coef, intercept)
        rows, change = self.fit_intercept(rows, precision)
        present = self.rows.value + penalty.value(self.coef)
        if not (always or rows.value + penalty.value(coef) < present):
            return False
        self.coef, self.intercept, self.rows, self.jumped = coef, intercept + change, rows, True
        return True

    def fit_intercept(self, rows: Derivatives, precision: float = 1.0) -> tuple[Derivatives, float]:
        """`rows` once the intercept's Newton step is within `precision`, and how far it moved."""
        change, xp = 0.0, self.datafit.space.xp
        for _ in range(MAX_INTERCEPT_STEPS if self.centre else 0):
            slope, curvature = rows.total_residual, rows.total_curvature
            if not abs(slope) > precision * curvature:
                break
            length = slope / max(curvature, abs(slope) / LONGEST)
            line = Line(xp.full_like(rows.z, length), slope * length, 0, 0, LONGEST)
            t, rows = search(self.datafit, rows, line, rows.value)
            change += t * length
        return rows, change


def dual_with_error(design: Design, u: Array) -> Dual:
    """The correlations of u, and their rounding, which is relative to |X|.T @ |u|.

    By Cauchy and Schwarz, that is at most sqrt(sum(|u|) * sum(|u| * x**2)). One huge x on a row
    of tiny u makes this loose by any factor, but sqrt(n * sum((u * x)**2)) is within sqrt(n).
    """
    X, space = design.matrix, design.matrix.space
    size = space.xp.abs(u)
    moments, total = space.together((X.moments, space.xp.sign(u), size), (space.sum, size))
    bounds = math.sqrt(total) * np.sqrt(moments.squares)
    if len(faded := faded_columns(design, moments.squares, total)):
        tighter = X.shape[0] * X.take(faded).moments(size, size * size).squares
        bounds[faded] = np.minimum(bounds[faded], np.sqrt(tighter))
    return Dual(u, moments.products, design.noise * bounds)


def faded_columns(design: Design, squares: Floats, total: float) -> Indices:
    """The columns that are far shorter under other row weights, which have these sums."""
    return (squares < FADED * total / design.total * design.matrix_norms**2).nonzero()[0]
