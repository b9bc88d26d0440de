"""The Lasso, for one lam or a path."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from .. import _inputs
from .._backends.matrices import Matrix, weighted
from .._backends.space import HOST
from .._driver.answer import NO_FIELDS, Model
from .._driver.convex import Call, Point, solve
from .._driver.monitor import Callback
from .._driver.series import solve_lam_max, solve_path
from .._driver.units import Units
from .._methods import exact
from .._methods.costs import WORKING_SET_PASSES, gram_fits
from .._methods.lasso import gram_path
from .._methods.lasso.descent import Certificate, LassoDescent
from .._methods.least_squares.cgls import Preconditioner, cgls
from .._methods.least_squares.targets import finest_cosine
from .._methods.progress import Progress
from .._methods.rounding import EPS, EXACT_FLOAT32, RESIDUAL_EPS
from .._results import Fit
from .._typing import Array, Floats, Indices

# Each further lam of a path costs working sets this many passes over X.
PASSES_PER_LAM = 2
# The first pass, the working set and its factor hold this many p x p matrices between them.
GRAM_COPIES = 3
# A draft of X costs about this many passes to make, and saves most of each later one.
DRAFT_PASSES = 8
# Beyond this many columns, the solves of a path take longer than their separate certificates.
MAX_JOINT_COLUMNS = 128
# Terms of X @ coef that exceed y by this factor would cost the objective too many digits.
CANCELLATION = 1e4

Kind = TypeVar("Kind", bound="ScaledLasso")


def lasso(
    X: Any,
    y: Any,
    lam: float,
    *,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    positive: bool = False,
    tol: float | None = None,
    max_iter: int | None = None,
    init: Any = None,
    callback: Callback | None = None,
    verbose: bool = False,
) -> Fit:
    """Least squares with an L1 penalty, and a proof of how close the answer is.

    With sample weights s and penalty weights f, it minimises over w and b::

        P = sum(s * (y - X @ w - b)**2) / 2 + lam * sum(f * abs(w))

    The dual problem maximises over u, which is zero where s is::

        D = u @ y - sum(u**2 / s) / 2,   with abs(X.T @ u) <= lam * f

    An intercept adds the constraint sum(u) = 0, and `positive` drops the abs. The solve stops
    when the gap P - D is at most `tol` times P, or as small as the rounding of the residuals.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, p)
        In any units. It is never changed, and sparse X is never made dense.
    y : array of shape (n,)
    lam : float
        At least 0. scikit-learn's alpha is lam / n.
    fit_intercept : bool
        Fit b, which is never penalised. Otherwise b is 0.
    sample_weight : array of shape (n,), optional
        Weight k equals k copies of the row.
    penalty_weights : array of shape (p,), optional
        0 leaves a coefficient free, and infinity holds it at zero. `X.std(0)` standardises.
    positive : bool
        Require w >= 0.
    tol : float, optional
        1e-8 by default, or 1e-5 for float32 X. It holds for w as it is returned.
    max_iter : int, optional
        A cap on the outer iterations.
    init : Fit or array of shape (p,), optional
        Where to start.
    callback : callable, optional
        Called as `callback(iteration, objective, gap)`. A true result stops the solve.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    Fit
        Its `dual` is u.

    Warns
    -----
    ConvergenceWarning
        If `tol` was not reached. The result is then the best point found, with its true gap.

    Examples
    --------
    >>> import thalweg as tw
    >>> tw.lasso([[1, 0], [0, 1]], [3.0, 0.5], 1.0).coef
    array([2., 0.])
    """
    build = _builder(ScaledLasso, fit_intercept, penalty_weights, positive)
    call = Call(X, y, sample_weight, tol, max_iter, init, callback, verbose)
    return solve("lasso", build, call, lam)


def lasso_path(
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: float = 1e-2,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    positive: bool = False,
    tol: float | None = None,
    max_iter: int | None = None,
    init: Any = None,
    callback: Callback | None = None,
    verbose: bool = False,
) -> Fit:
    """The Lasso for many values of lam, each solved from the last and each with its own gap.

    Parameters
    ----------
    X, y
        As for `lasso`.
    lams : sequence of float, optional
        In any order. They are solved from the largest down, and returned in the order given.
    n_lams, lam_min_ratio : int, float
        Without `lams`, the grid is geometric, from `lam_max` down to `lam_min_ratio` times that.
        If `lam_max` is 0, it is the single point 0.
    fit_intercept, sample_weight, penalty_weights, positive, tol, max_iter, init, callback, verbose
        As for `lasso`. Iterations are counted and capped for each lam, and `init` is the start
        for the largest. If the callback stops the path, the result holds the lams reached.

    Returns
    -------
    Fit
        With a trailing axis for lam, so that `coef` has shape (p, k). It has no `dual`.

    Examples
    --------
    >>> import thalweg as tw
    >>> tw.lasso_path([[1, 0], [0, 1]], [3.0, 0.5], [1.0, 0.25]).coef
    array([[2.  , 2.75],
           [0.  , 0.25]])
    """
    build = _builder(ScaledLassoPath, fit_intercept, penalty_weights, positive)
    call = Call(X, y, sample_weight, tol, max_iter, init, callback, verbose)
    return solve_path("lasso_path", build, call, lams, n_lams, lam_min_ratio)


def lasso_lam_max(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    positive: bool = False,
) -> float:
    build = _builder(ScaledLassoPath, fit_intercept, penalty_weights, positive)
    return solve_lam_max(build, Call(X, y, sample_weight))


def _builder(
    kind: type[Kind], fit_intercept: Any, penalty_weights: Any, positive: Any
) -> partial[Kind]:
    return partial(
        kind,
        fit_intercept=_inputs.flag("fit_intercept", fit_intercept),
        penalty_weights=penalty_weights,
        positive=_inputs.flag("positive", positive),
    )


def whole_gram_pays(X: Matrix, solves: int) -> bool:
    """Whether to form the Gram matrix of all columns in the first pass, to replace the others."""
    p = X.shape[1]
    cheap = X.gram_passes <= WORKING_SET_PASSES + PASSES_PER_LAM * (solves - 1)
    return solves > 0 and cheap and 0 < GRAM_COPIES * p * p <= X.entries and gram_fits(p, X.nbytes)


class ScaledLasso:
    """Takes the caller's lam and coefficients to the units of `LassoDescent`, and back."""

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
        self._data, self._tol, self._positive, self._cold = data, tol, positive, True
        factors = _inputs.penalty_weights(penalty_weights, data)
        self._units = Units(data, centre=fit_intercept, with_gram=whole_gram_pays(data.X, solves))
        survey = self._units.survey
        self._design, cosine = survey.design, finest_cosine(survey.design, tol)
        self._descent = LassoDescent(survey, positive, tol, solves, cosine)
        self._is_narrow = gram_fits(len(factors), data.X.nbytes)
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
        noise = design.noise * math.sqrt(descent.squares) + RESIDUAL_EPS * EPS * descent.size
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

    def iterate(self, lam: float) -> Iterator[Progress]:
        self._penalty = self._penalty_at(lam)
        if self._is_large_least_squares(self._penalty):
            yield from map(self._step, self._least_squares(self._penalty))
            return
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
            if self._is_large_least_squares(penalty):
                yield from self._least_squares(penalty)
            else:
                yield from self._descent.iterate(penalty)

    def _is_large_least_squares(self, penalty: Floats) -> bool:
        """Whether no column has a penalty or a bound, and they are too many for a Gram matrix."""
        if self._is_narrow or self._positive:
            return False
        free, size = penalty == 0, self._data.X.nbytes
        return HOST.all(free | (penalty == np.inf)) and not gram_fits(int(free.sum()), size)

    def _least_squares(self, penalty: Floats) -> Iterator[Certificate]:
        """The method of a matrix-free `ols`, which copes with nearly dependent columns."""
        descent, free, self._cold = self._descent, np.flatnonzero(penalty == 0), False
        design, coef = self._design.take(free), np.zeros(len(penalty))
        precondition, y = Preconditioner(design, design.norms**-2.0), self._units.survey.y
        for point in cgls(design, y, descent.coef[free], precondition, self._tol):
            coef[free] = point.w
            descent.start_from(coef.copy(), penalty)
            yield descent.certify(penalty)._replace(gap=math.nan, converged=point.stationary)

    def _step(self, certificate: Certificate) -> Progress:
        self._certificate = certificate
        objective, gap, converged = certificate[:3]
        return Progress(self._unscaled(objective), self._unscaled(gap), converged)

    def point(self, wide: bool = False) -> Point:
        """The latest iterate. What rounding it costs is added to its objective and to its gap."""
        descent, total = self._descent, self._design.total
        columns = descent.set.columns
        unrounded = descent.coef[columns]
        coef, w = self._units.rounded(unrounded, columns, wide)
        intercept, error = self._units.intercept(
            w, columns, math.sqrt(descent.squares / total), wide
        )
        cost = total * error**2 / 2
        if HOST.any(change := w - unrounded):
            pull = descent.correlation[columns] - descent.set.product(change) / 2
            lam = np.where(change != 0, self._penalty[columns], 0)
            cost += HOST.dot(lam, np.abs(w) - np.abs(unrounded)) - HOST.dot(change, pull)
        objective, gap = self._certificate.objective + cost, abs(self._certificate.gap + cost)
        if len(large := self._cancelling(w)):
            squares = self._exact_squares(coef.astype(np.float64), intercept, large)
            objective = squares / 2 + HOST.dot(self._penalty[columns][w != 0], np.abs(w[w != 0]))
        floor = self._unscaled((EXACT_FLOAT32 * descent.y_norm) ** 2 / 2)
        model = Model(self._units, descent.y_norm, self._penalties, self._positive)
        objective, gap = self._unscaled(objective), self._unscaled(gap)
        return Point(coef, intercept, objective, gap, NO_FIELDS, floor, model)

    def _penalties(self, w: Floats) -> Floats:
        return self._unscaled(self._penalty * w)

    def _cancelling(self, w: Floats) -> Indices:
        """The columns of the set whose terms are too large to be summed in float64."""
        columns, limit = self._descent.set.columns, CANCELLATION * self._descent.y_norm
        if self._descent.size <= limit or self._units.survey.units is not None:
            return columns[:0]
        return columns[np.abs(w) * self._design.reach[columns] > limit]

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

    def _unscaled(self, value: Any) -> Any:
        return value * self._units.y * self._units.weight * self._units.y


class ScaledLassoPath(ScaledLasso):
    """Prepares for many lams: it solves them at once if X is narrow, or else drafts X."""

    _solved: Mapping[float, Point] = MappingProxyType({})
    _point: Point | None

    def plan(self, lams: Floats) -> None:
        descent, design = self._descent, self._design
        narrow = descent.set.has_whole_gram and len(design.norms) <= MAX_JOINT_COLUMNS
        unrounded = not self._data.X.single and HOST.all(self._units.coef == 1)
        if narrow and unrounded and not HOST.any(self._free):
            self._solve_all(np.sort(lams)[::-1])
        elif not descent.set.has_whole_gram and len(lams) >= DRAFT_PASSES:
            descent.draft = design.matrix.draft(design.weights)

    def _solve_all(self, lams: Floats) -> None:
        design, units = self._design, self._units
        penalties = np.outer(lams / units.y / units.weight, self._factors)
        penalties[:, self._held] = np.inf
        found = gram_path.solve_all(self._descent, penalties, self._tol, self._positive)
        intercepts, proven = np.zeros(len(lams)), found.proven
        if design.mean is not None:
            y_mean, means = sum(units.survey.y_mean), design.mean + design.matrix.shift
            intercepts = (y_mean - HOST.dots(found.coefs, means)) * units.y
            # Once squared, the rounding of that sum must vanish beside the squared residuals.
            terms = abs(y_mean) + HOST.dots(np.abs(found.coefs), np.abs(means))
            proven &= EPS * (len(means) * terms) ** 2 < found.squares / design.total
        objectives, gaps = self._unscaled(found.objectives), self._unscaled(found.gaps)
        points = map(Point, found.coefs, intercepts.tolist(), objectives.tolist(), gaps.tolist())
        self._solved = dict(compress(zip(lams.tolist(), points, strict=True), proven.tolist()))

    def iterate(self, lam: float) -> Iterator[Progress]:
        self._point = point = self._solved.get(lam)
        if point is None:
            return super().iterate(lam)
        return iter([Progress(point.objective, point.gap, True)])

    def point(self, wide: bool = False) -> Point:
        return self._point or super().point(wide)
