"""Which peers enter each problem. The likely winners come first, so that the rest end early."""

from collections.abc import Callable
from functools import partial
from typing import Any

from scipy.sparse import issparse

from . import adapters, r_adapters
from .accuracy import Workload
from .adapters import MAX_WORKING_SETS, NO_CAP
from .entrants import Entrant

SKLEARN, ONEDAL = "sklearn.linear_model", "sklearnex.linear_model"
APPROACH = 9  # the larger lams that a path solver may go through first, as glmnet's manual advises
MAX_HESSIAN_SIDE = 3000  # a factorisation of more takes seconds
MAX_HIGHS_ROWS = 1000  # and so does HiGHS on more

Test = Callable[[Workload], Any]


def _dense(work: Workload) -> bool:
    return not issparse(work.X)


def _sparse(work: Workload) -> bool:
    return issparse(work.X)


def _few_columns(work: Workload) -> bool:
    return work.X.shape[1] < min(work.X.shape[0], MAX_HESSIAN_SIDE)


def _one_target(work: Workload) -> bool:
    return work.y.ndim == 1


def _no_intercept(work: Workload) -> bool:
    return not work.intercept


def _l1(work: Workload) -> bool:
    return work.l1_ratio > 0


def _l2(work: Workload) -> bool:
    return work.l1_ratio == 0


def _family(*families: str) -> Test:
    return lambda work: work.family in families


def _all(*tests: Test) -> Test:
    return lambda work: all(test(work) for test in tests)


def _path_solvers(approach: int) -> list[Entrant]:
    variant = " (warm)" if approach else ""
    shared = ("gaussian", "binomial", "poisson")
    return [
        Entrant(
            f"adelie{variant}", partial(adapters.adelie, approach), _all(_l1, _family(*shared))
        ),
        Entrant(
            f"glmnet{variant}",
            partial(r_adapters.glmnet, approach),
            _all(_l1, _family(*shared, "multinomial")),
        ),
    ]


def _ridge(name: str, module: str, solver: str, *tests: Test, has_tol: bool = False) -> Entrant:
    return Entrant(name, partial(adapters.ridge, module, solver), _all(*tests), "C", has_tol)


def _logistic(name: str, module: str, solver: str, *tests: Test) -> Entrant:
    solve = partial(adapters.logistic, module, solver=solver, max_iter=NO_CAP)
    suits = _all(_l2, _family("binomial", "multinomial"), *tests)
    return Entrant(f"{name} ({solver})", solve, suits, "C")


def _tweedie(solver: str, *tests: Test) -> Entrant:
    suits = _all(_l2, _family("poisson", "gamma", "tweedie"), *tests)
    return Entrant(f"scikit-learn ({solver})", partial(adapters.tweedie, solver), suits, "C")


def _liblinear(name: str, solver: int) -> Entrant:
    # It would penalise an intercept.
    return Entrant(name, partial(adapters.liblinear, solver), _no_intercept, "C")


def _quantreg(method: str, *tests: Test) -> Entrant:
    suits = _all(lambda work: (work.lam > 0) == (method == "lasso"), *tests)
    return Entrant(f"quantreg ({method})", partial(r_adapters.quantreg, method), suits)


NORMAL_EQUATIONS = Entrant("normal equations", adapters.normal_equations, _few_columns, "C", False)
GLUM = Entrant("glum", adapters.glum, _all(_few_columns, lambda work: work.family != "multinomial"))
PATH_SOLVERS = [*_path_solvers(0), *_path_solvers(APPROACH)]
ELASTIC_NET = [
    Entrant(
        "scikit-learn (Gram)",
        partial(adapters.elastic_net, SKLEARN, precompute=True, max_iter=NO_CAP),
        _all(_dense, _few_columns),
    ),
    *PATH_SOLVERS,
    Entrant("skglm", partial(adapters.elastic_net, "skglm", max_iter=NO_CAP), compiles=True),
    Entrant("celer", partial(adapters.elastic_net, "celer", max_iter=MAX_WORKING_SETS)),
    Entrant("scikit-learn", partial(adapters.elastic_net, SKLEARN, max_iter=NO_CAP)),
    GLUM,
]
PATHS = [
    *_path_solvers(0),
    Entrant("celer", adapters.celer_path, _all(_family("gaussian"), _no_intercept)),
    Entrant("scikit-learn", adapters.sklearn_path, _all(_family("gaussian"), _no_intercept)),
]
LOGISTIC_L2 = [
    _logistic("scikit-learn", SKLEARN, "newton-cholesky", _few_columns),
    _logistic("oneDAL", ONEDAL, "lbfgs", _dense),
    _logistic("scikit-learn", SKLEARN, "newton-cg"),
    _logistic("scikit-learn", SKLEARN, "lbfgs"),
]

PEERS: dict[str, list[Entrant]] = {
    "ols": [
        NORMAL_EQUATIONS,
        Entrant("oneDAL", partial(adapters.linear_regression, ONEDAL), _dense, "C", False),
        Entrant("scikit-learn", partial(adapters.linear_regression, SKLEARN), _dense, "F", False),
        Entrant("scikit-learn (lsqr)", partial(adapters.linear_regression, SKLEARN), _sparse),
    ],
    "ridge": [
        NORMAL_EQUATIONS,
        _ridge("oneDAL", ONEDAL, "auto", _dense, _few_columns),
        _ridge("scikit-learn (cholesky)", SKLEARN, "cholesky", _dense),
        _ridge("scikit-learn (sparse_cg)", SKLEARN, "sparse_cg", has_tol=True),
        _ridge("scikit-learn (lsqr)", SKLEARN, "lsqr", has_tol=True),
    ],
    "nnls": [
        Entrant("SciPy", adapters.scipy_nnls, order="C", has_tol=False),
        Entrant("adelie", adapters.adelie_nnls, _one_target),
        Entrant("scikit-learn (Gram)", adapters.sklearn_nnls, _one_target),
    ],
    "lasso": ELASTIC_NET,
    "elastic_net": ELASTIC_NET,
    "lasso_path": PATHS,
    "glm_path": PATHS,
    "logistic_l2": [
        *LOGISTIC_L2,
        _liblinear("LIBLINEAR (dual)", 7),
        _liblinear("LIBLINEAR (primal)", 0),
        GLUM,
    ],
    "logistic_l1": [
        _liblinear("LIBLINEAR", 6),
        *PATH_SOLVERS,
        Entrant("skglm", adapters.skglm_logistic, compiles=True),
        Entrant(
            "celer", partial(adapters.logistic, "celer", max_iter=MAX_WORKING_SETS), _no_intercept
        ),
        GLUM,
    ],
    "glm": [
        *LOGISTIC_L2,
        _tweedie("newton-cholesky", _few_columns),
        *PATH_SOLVERS,
        GLUM,
        _tweedie("lbfgs"),
    ],
    "huber_l2": [Entrant("scikit-learn", adapters.huber)],
    "quantile_l1": [
        _quantreg("pfn", _dense),
        _quantreg("fnb", _dense),
        _quantreg("sfn", _sparse),
        _quantreg("lasso", _dense),
        Entrant(
            "scikit-learn",
            adapters.quantile,
            lambda work: len(work.y) <= MAX_HIGHS_ROWS,
            has_tol=False,
        ),
    ],
    "ica": [
        Entrant("scikit-learn", adapters.fastica, lambda work: work.orthogonal, "C"),
        Entrant("Picard", adapters.picard, order="C"),
    ],
    "ajd": [
        Entrant("qndiag", adapters.qndiag, order="C"),
        Entrant("pyRiemann", adapters.pham, order="C"),
    ],
}
