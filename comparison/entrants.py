"""thalweg and its peers, each as a function of the workload and a tolerance.

A function returns (coef, intercept), or the unmixing matrix. Its imports are inside it, so that
a process loads only the library that it times.
"""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from .workloads import Workload

NO_CAP = 10**6  # iterations


class Entrant(NamedTuple):
    name: str
    solve: Callable[[Workload, float], Any]
    order: str = "F"  #: the layout that it prefers: "F" or CSC, "C" or CSR
    has_tol: bool = True
    suits: Callable[[Workload], bool] = lambda work: True


class Timed(NamedTuple):
    """An answer from another program, and the seconds that its solver took there."""

    answer: Any
    seconds: float


def _thalweg(problem: str, work: Workload, tol: float) -> Any:
    solver = getattr(import_module("thalweg"), problem)
    if problem == "ajd":
        return solver(work.X, tol=tol).unmixing
    if problem == "ica":
        return solver(
            work.X, orthogonal=work.orthogonal, extended=work.orthogonal, tol=tol
        ).unmixing
    lam = () if work.lam is None else (work.lam,)
    extra = {"quantile": work.quantile} if problem == "quantile_l1" else {}
    fit = solver(work.X, work.y, *lam, fit_intercept=work.intercept, tol=tol, **extra)
    return fit.coef, fit.intercept


def thalweg(problem: str) -> Entrant:
    return Entrant("thalweg", partial(_thalweg, problem), "C")


def _estimator(
    path: str, settings: Callable[[Workload, float], dict[str, Any]], **fixed: Any
) -> Any:
    """A `solve` for the class at `path`, which has scikit-learn's interface."""

    def solve(work: Workload, tol: float) -> Any:
        module, _, name = path.rpartition(".")
        options = {"fit_intercept": work.intercept, **fixed, **settings(work, tol)}
        model = getattr(import_module(module), name)(**options).fit(work.X, work.y)
        return model.coef_, model.intercept_

    return solve


def _linear(name: str, settings: Any = lambda work, tol: {}, **fixed: Any) -> Any:
    return _estimator(f"sklearn.linear_model.{name}", settings, **fixed)


def _alpha(work: Workload, tol: float) -> dict[str, Any]:
    return {"alpha": (work.lam or 0) / len(work.y), "tol": tol, "max_iter": NO_CAP}


def _inverse(work: Workload, tol: float) -> dict[str, Any]:
    return {"C": 1 / work.lam, "tol": tol, "max_iter": NO_CAP}


def _glum(family: str, l1_ratio: float) -> Entrant:
    def solve(work: Workload, tol: float) -> Any:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(
            family=family,
            alpha=work.lam / len(work.y),
            l1_ratio=l1_ratio,
            fit_intercept=work.intercept,
            gradient_tol=tol,
        ).fit(work.X, work.y if family == "normal" else 1.0 * (work.y > 0))
        return model.coef_, model.intercept_

    return Entrant("glum", solve, suits=_is_tall)


def _lstsq(work: Workload, tol: float) -> Any:
    from scipy.linalg import lstsq

    x_mean, y_mean = (work.X.mean(axis=0), work.y.mean()) if work.intercept else (0, 0)
    coef = lstsq(work.X - x_mean, work.y - y_mean, lapack_driver="gelsy", overwrite_a=True)[0]
    return coef, y_mean - np.sum(x_mean * coef)


def _nnls(work: Workload, tol: float) -> Any:
    from scipy.optimize import nnls

    return np.transpose([nnls(work.X, y)[0] for y in np.atleast_2d(work.y.T)]), 0


def _path(module: str, name: str, work: Workload, tol: float, **fixed: Any) -> Any:
    path = getattr(import_module(module), name)
    return path(work.X, work.y, alphas=work.lam / len(work.y), tol=tol, **fixed)[1], 0


def _liblinear(solver: int, work: Workload, tol: float) -> Timed:
    from time import perf_counter

    from liblinear import liblinearutil
    from scipy.sparse import csr_matrix

    data, start = liblinearutil.problem(work.y, csr_matrix(work.X)), perf_counter()
    model = liblinearutil.train(data, ["-q", "-s", solver, "-c", 1 / work.lam, "-e", tol])
    seconds = perf_counter() - start
    return Timed((model.get_decfun(model.get_labels().index(1))[0], 0), seconds)


def _quantreg(method: str, work: Workload, tol: float) -> Timed:
    n, p = work.X.shape
    # rq.fit.lasso adds lambda / 2 * |w| to the sum of the pinball losses.
    penalty = f", lambda = c(0, rep({float(2 * n * work.lam)}, {p}))" if method == "lasso" else ""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "numbers")
        np.vstack([work.y, np.ones(n), work.X.T]).tofile(file)
        program = f"""
            suppressMessages(library(quantreg)); set.seed(1)
            table <- matrix(readBin("{file.as_posix()}", numeric(), {n * (p + 2)}), {n})
            y <- table[, 1]; x <- table[, -1]; best <- Inf
            for (i in 1:3) {{
                began <- Sys.time()
                fit <- rq.fit.{method}(x, y, tau = {work.quantile}, eps = {tol}{penalty})
                best <- min(best, as.numeric(Sys.time()) - as.numeric(began))
            }}
            writeBin(c(best, unname(fit$coefficients)), "{file.as_posix()}")
        """
        subprocess.run(["Rscript", "-"], input=program.encode(), capture_output=True, check=True)
        numbers = np.fromfile(file)
    return Timed((numbers[2:], numbers[1]), numbers[0])


def _picard(work: Workload, tol: float) -> Any:
    from picard import picard

    modes = {"ortho": work.orthogonal, "extended": work.orthogonal}
    whitening, rotation, _ = picard(work.X, tol=tol, max_iter=NO_CAP, random_state=0, **modes)
    return rotation @ whitening


def _fastica(work: Workload, tol: float) -> Any:
    from sklearn.decomposition import FastICA

    # Its test is on 1 - cos of the last turn, which is quadratic in the gradient.
    model = FastICA(tol=tol**2, whiten_solver="eigh", max_iter=2000, random_state=0)
    return model.fit(work.X.T).components_


def _qndiag(work: Workload, tol: float) -> Any:
    return import_module("qndiag").qndiag(work.X, tol=tol, max_iter=NO_CAP)[0]


def _pham(work: Workload, tol: float) -> Any:
    ajd_pham = import_module("pyriemann.geometry.ajd").ajd_pham
    return ajd_pham(work.X, eps=tol**2, n_iter_max=NO_CAP)[0]


def _is_tall(work: Workload) -> bool:
    return not issparse(work.X) and work.X.shape[0] > work.X.shape[1]


def _no_intercept(work: Workload) -> bool:
    return not work.intercept


def _logistic(solver: str, **fields: Any) -> Entrant:
    solve = _linear("LogisticRegression", _inverse, solver=solver)
    return Entrant(f"scikit-learn ({solver})", solve, "C", **fields)


PEERS: dict[str, list[Entrant]] = {
    "ols": [
        Entrant("scikit-learn", _linear("LinearRegression"), has_tol=False),
        Entrant("SciPy (gelsy)", _lstsq, has_tol=False),
    ],
    "nnls": [
        Entrant("SciPy", _nnls, "C", has_tol=False),
        Entrant(
            "scikit-learn (Gram)",
            # With no penalty its own test never passes, so `tol` sets the number of sweeps.
            _linear(
                "Lasso",
                lambda work, tol: {"max_iter": round(3 * np.log10(tol) ** 2)},
                alpha=0,
                positive=True,
                precompute=True,
            ),
            suits=lambda work: work.y.ndim == 1,
        ),
    ],
    "lasso": [
        Entrant("scikit-learn", _linear("Lasso", _alpha)),
        Entrant("scikit-learn (Gram)", _linear("Lasso", _alpha, precompute=True), suits=_is_tall),
        Entrant("celer", _estimator("celer.Lasso", lambda *a: _alpha(*a) | {"max_iter": 500})),
        Entrant("skglm", _estimator("skglm.Lasso", _alpha)),
        _glum("normal", 1),
    ],
    "lasso_path": [
        Entrant(
            "scikit-learn", partial(_path, "sklearn.linear_model", "lasso_path", max_iter=NO_CAP)
        ),
        Entrant("celer", partial(_path, "celer", "celer_path", pb="lasso", max_iter=500)),
    ],
    "logistic_l2": [
        _logistic("lbfgs"),
        _logistic("newton-cg"),
        _logistic("newton-cholesky", suits=_is_tall),
        Entrant("LIBLINEAR (primal)", partial(_liblinear, 0), "C", suits=_no_intercept),
        Entrant("LIBLINEAR (dual)", partial(_liblinear, 7), "C", suits=_no_intercept),
        _glum("binomial", 0),
    ],
    "logistic_l1": [
        Entrant("LIBLINEAR", partial(_liblinear, 6), "C"),
        Entrant(
            "celer",
            _estimator("celer.LogisticRegression", lambda *a: _inverse(*a) | {"max_iter": 500}),
        ),
        Entrant("skglm", _estimator("skglm.SparseLogisticRegression", _alpha)),
        _glum("binomial", 1),
    ],
    "huber_l2": [
        Entrant(
            "scikit-learn",
            # Its test is on the gradient of a sum over the rows.
            _linear(
                "HuberRegressor",
                lambda work, tol: {"alpha": work.lam, "tol": tol * len(work.y)},
                max_iter=NO_CAP,
            ),
        ),
    ],
    "quantile_l1": [
        Entrant(
            "scikit-learn",
            _linear(
                "QuantileRegressor",
                lambda work, tol: {"alpha": work.lam, "quantile": work.quantile},
                solver="highs-ipm",
            ),
            has_tol=False,
        ),
        Entrant("quantreg (fnb)", partial(_quantreg, "fnb"), suits=lambda work: not work.lam),
        Entrant("quantreg (pfn)", partial(_quantreg, "pfn"), suits=lambda work: not work.lam),
        Entrant("quantreg (lasso)", partial(_quantreg, "lasso"), suits=lambda work: work.lam > 0),
    ],
    "ica": [
        Entrant("Picard", _picard, "C"),
        Entrant("scikit-learn", _fastica, "C", suits=lambda work: work.orthogonal),
    ],
    "ajd": [Entrant("qndiag", _qndiag, "C"), Entrant("pyRiemann", _pham, "C")],
}
