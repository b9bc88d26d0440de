"""The Lasso, for one lam or a path."""

from typing import Any

import numpy as np

from .. import _inputs
from .._backends.dispatch import common_space
from .._results import Fit
from .monitor import Callback, Monitor, share_done
from .scaled_lasso import ScaledLasso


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
        1e-8 by default, or 1e-5 for float32 X, where it applies before w is rounded.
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
    home = common_space(X=X, y=y, sample_weight=sample_weight)
    monitor = Monitor("lasso", max_iter, callback, verbose)
    with monitor, home.activate(), np.errstate(all="ignore"):
        lam = _inputs.non_negative("lam", lam)
        data = _inputs.regression_data(X, y, sample_weight, home)
        tol = _inputs.tolerance(tol, data)
        problem = _prepare(data, penalty_weights, fit_intercept, positive, tol, solves=1)
        if init is None:
            problem.fit_free_columns()
        else:
            problem.start_from(_inputs.initial_coef(init, data), lam)
        for n_iter, (objective, gap, converged) in enumerate(problem.iterate(lam), 1):
            monitor.record(objective, gap, 1.0 if converged else share_done(objective, gap, tol))
            if not monitor.proceed(n_iter, objective, gap):
                break
        point, dual = problem.point(), problem.dual()
        if not converged:
            monitor.warn("lasso", point.objective, point.gap, tol, n_iter)
        return Fit(
            problem="lasso",
            coef=data.export(point.coef),
            intercept=data.export(data.dtype(point.intercept)),
            objective=point.objective,
            gap=point.gap,
            dual=None if dual is None else data.export(dual),
            lam=lam,
            converged=converged,
            n_iter=n_iter,
            method=problem.method,
            history=monitor.history(),
            feature_names=data.feature_names,
        )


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
    home = common_space(X=X, y=y, sample_weight=sample_weight)
    monitor = Monitor("lasso_path", max_iter, callback, verbose)
    with monitor, home.activate(), np.errstate(all="ignore"):
        grid = _inputs.lam_fractions(n_lams, lam_min_ratio) if lams is None else _inputs.lams(lams)
        data = _inputs.regression_data(X, y, sample_weight, home)
        tol = _inputs.tolerance(tol, data)
        coefs = np.zeros((len(grid), data.X.shape[1]), data.dtype)
        problem = _prepare(data, penalty_weights, fit_intercept, positive, tol, solves=len(grid))
        top = problem.lam_max()
        if lams is None:
            grid = top * grid if top else np.zeros(1)
        if init is not None:
            problem.start_from(_inputs.initial_coef(init, data), float(grid.max()))

        rows, missed = {}, []
        for k in np.argsort(-grid, kind="stable"):
            lam = float(grid[k])
            for n_iter, (objective, gap, converged) in enumerate(problem.iterate(lam), 1):  # noqa: B007
                if not monitor.proceed(n_iter, objective, gap):
                    break
            coefs[k], intercept, objective, gap = problem.point()
            rows[k] = intercept, objective, gap, n_iter
            monitor.record(objective, gap, len(rows) / len(grid))
            if not converged or (monitor.interrupted and len(rows) < len(grid)):
                missed.append((f"lasso_path at lam={lam:.6g}", objective, gap, tol, n_iter))
            if monitor.interrupted:
                break
        if missed:
            monitor.warn(*missed[0])

        reached = sorted(rows)
        intercepts, objectives, gaps, n_iters = np.array([rows[k] for k in reached]).T.copy()
        return Fit(
            problem="lasso_path",
            coef=data.export((coefs if len(rows) == len(coefs) else coefs[reached]).T),
            intercept=data.export(intercepts.astype(data.dtype)),
            objective=objectives,
            gap=gaps,
            lam=grid[reached],
            converged=not missed,
            n_iter=n_iters.astype(int),
            method=problem.method,
            history=monitor.history(),
            feature_names=data.feature_names,
        )


def lasso_lam_max(
    X: Any,
    y: Any,
    *,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    positive: bool = False,
) -> float:
    home = common_space(X=X, y=y, sample_weight=sample_weight)
    with home.activate(), np.errstate(all="ignore"):
        data = _inputs.regression_data(X, y, sample_weight, home)
        tol = _inputs.DEFAULT_TOL
        return _prepare(data, penalty_weights, fit_intercept, positive, tol, solves=0).lam_max()


def _prepare(
    data: _inputs.Data,
    penalty_weights: Any,
    fit_intercept: Any,
    positive: Any,
    tol: float,
    solves: int,
) -> ScaledLasso:
    return ScaledLasso(
        data,
        _inputs.penalty_weights(penalty_weights, data),
        fit_intercept=_inputs.flag("fit_intercept", fit_intercept),
        positive=_inputs.flag("positive", positive),
        tol=tol,
        solves=solves,
    )
