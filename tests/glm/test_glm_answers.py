"""`glm` against closed forms, a general optimiser, peers, and the manual's dual."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear
from sklearn.linear_model import ElasticNet, TweedieRegressor

import thalweg as tw
from tests.support.glm_checks import FAMILIES, POWER, Judge, problem
from tests.support.spies import watch
from thalweg._backends.matrices.numpy_dense import NumpyMatrix

EVERY_FAMILY = pytest.mark.parametrize("family", FAMILIES)
LOG_LINKS = pytest.mark.parametrize("family", FAMILIES[2:])
LOWER = np.array([0, 0, 0.1, -np.inf, -np.inf, -1])
UPPER = np.array([np.inf, np.inf, 0.2, 0.01, np.inf, -0.5])
ROUTES = {
    "kernel": {},
    "steps": {"small_entries": 0},
    "no Gram matrix": {"gram_entry_bytes": np.inf, "factor_size": 0},
}


def all_options(rng, n, p):
    return {
        "fit_intercept": True,
        "sample_weight": rng.integers(0, 4, n) / 2,
        "offset": np.log(rng.uniform(0.2, 1, n)),
        "penalty_weights": np.arange(p) % 3 * 1.0,
    }


@EVERY_FAMILY
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("bounds", [None, (LOWER, UPPER)], ids=["free", "box"])
def test_the_dual_point_proves_the_optimum(assume, rng, family, route, bounds):
    assume(**ROUTES[route])
    X, y, options = problem(family, rng, density=0.7)
    options |= all_options(rng, *X.shape) | {"bounds": bounds}
    for lam, ratio in [(0, 0), (4, 0), (4, 1e-6), (4, 0.5), (4, 1 - 1e-9), (4, 1)]:
        judge = Judge(X, y, lam, l1_ratio=ratio, **options)
        fit = tw.glm(sp.csr_array(X) if ratio == 0.5 else X, y, lam, l1_ratio=ratio, **options)
        assert fit.converged
        if not (np.isnan(fit.gap) and lam == 0 and route == "no Gram matrix"):
            judge.check(fit)
        assert fit.objective <= judge.optimum() * (1 + 1e-8)


@EVERY_FAMILY
def test_every_backend(backend, rng, family):
    X, y, options = problem(family, rng, 60)
    options |= all_options(rng, *X.shape) | {"bounds": (LOWER, UPPER), "l1_ratio": 0.5}
    rows = {name: backend.array(options[name]) for name in ("sample_weight", "offset")}
    fit = tw.glm(backend.array(X), backend.array(y), 2.0, **options | rows)
    Judge(X, y, 2.0, **options).check(fit, to_host=backend.numpy)


@EVERY_FAMILY
@pytest.mark.parametrize("shape", [(30, 400), (3000, 90)])
@pytest.mark.parametrize("ratio", [0, 0.1, 1])
def test_wide_and_tall(rng, family, shape, ratio):
    X, y, options = problem(family, rng, *shape)
    options |= {"l1_ratio": ratio, "fit_intercept": True, "bounds": (-0.2, None) if ratio else None}
    Judge(X, y, 3.0, **options).check(tw.glm(X, y, 3.0, **options))


@EVERY_FAMILY
@pytest.mark.parametrize("max_iter", [1, 2])
def test_an_early_gap_is_true(rng, family, max_iter):
    X, y, options = problem(family, rng, 40, 300)
    with pytest.warns(tw.ConvergenceWarning, match="max_iter"):
        fit = tw.glm(X, y, 0.3, l1_ratio=0.9, max_iter=max_iter, **options)
    Judge(X, y, 0.3, l1_ratio=0.9, **options).check(fit, tol=None)


@LOG_LINKS
@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e12, 1e200])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_groups_get_their_means_in_any_units(rng, family, unit, fit_intercept):
    group = np.arange(90) % 3
    X, y = np.eye(3)[group, int(fit_intercept) :], unit * rng.gamma(2, 1.0 + group)
    power = {"power": POWER} if family == "tweedie" else {}
    fit = tw.glm(X, y, family=family, fit_intercept=fit_intercept, tol=1e-12, **power)
    assert fit.converged
    assert_allclose(fit.predict_mean(X), np.bincount(group, y)[group] / 30, rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_an_exact_fit_converges(rng, family):
    X, _, options = problem(family, rng, 50, 3)
    z = X @ [1, -0.5, 0.25] + 2
    fit = tw.glm(
        X,
        1 / (1 + np.exp(-z)) if family == "binomial" else np.exp(z),
        fit_intercept=True,
        **options,
    )
    assert fit.converged
    assert_allclose(fit.coef, [1, -0.5, 0.25], rtol=1e-12)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_huge_counts_converge(rng, family):
    X, trials = rng.normal(size=(200, 2)), np.full(200, 1e11)
    events = (
        rng.binomial(10**11, 1 / (1 + np.exp(2 - X @ [0.5, 1])))
        if family == "binomial"
        else rng.poisson(trials * np.exp(X @ [0.5, 1] - 2))
    )
    fit = tw.glm(X, events / trials, family=family, sample_weight=trials, fit_intercept=True)
    assert fit.converged
    assert 70 < fit.objective < 130  # half a χ² of 197 degrees
    assert_allclose(fit.coef, [0.5, 1], atol=1e-5)


def test_proportions_equal_their_trials(rng):
    X, y, _ = problem("binomial", rng)
    labels = (np.arange(3) < 3 * y[:, None] - 0.5).ravel()
    fit = tw.glm(X, y, 2.0, family="binomial", sample_weight=np.full(len(y), 3), tol=1e-13)
    assert_allclose(
        fit.coef, tw.logistic_l2(np.repeat(X, 3, axis=0), labels, 2.0, tol=1e-13).coef, atol=1e-6
    )


@LOG_LINKS
def test_log_links_match_scikit_learn(rng, family):
    X, y, options = problem(family, rng)
    power = {"poisson": 1, "gamma": 2}.get(family, POWER)
    peer = TweedieRegressor(power=power, alpha=0.1, link="log", solver="newton-cholesky", tol=1e-12)
    fit = tw.glm(X, y, 0.1 * len(y), fit_intercept=True, tol=1e-13, **options)
    assert_allclose(fit.coef, peer.fit(X, y).coef_, atol=1e-6)


def test_elastic_net_matches_scikit_learn(rng):
    X, y, _ = problem("gaussian", rng, 40, 90)
    peer = ElasticNet(0.1, l1_ratio=0.3, tol=1e-12, max_iter=10_000).fit(X, y)
    fit = tw.elastic_net(X, y, 4.0, l1_ratio=0.3, fit_intercept=True, tol=1e-13)
    assert_allclose(fit.coef, peer.coef_, atol=1e-6)
    assert_array_equal(fit.coef == 0, peer.coef_ == 0)


@pytest.mark.parametrize("shape", [(200, 6), (20, 300), (600, 400)])
@pytest.mark.parametrize("layout", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
def test_ridge_has_a_closed_form(rng, shape, layout, targets):
    X, Y = rng.normal(size=shape) * (rng.random(shape) < 0.2), rng.normal(size=(shape[0], *targets))
    X[:, 2] = 0
    Z = X - X.mean(axis=0)
    W = np.linalg.solve(Z.T @ Z + 5 * np.eye(shape[1]), Z.T @ Y)
    fit = tw.ridge(layout(X), Y, 5.0, fit_intercept=True, tol=1e-12)
    assert fit.converged
    assert fit.dual.shape == Y.shape
    assert len(fit.history.gap) == 1 or targets != (3,)  # they have shared a factor
    assert_allclose(fit.coef, W, atol=1e-6)
    assert_allclose(fit.intercept, Y.mean(axis=0) - X.mean(axis=0) @ W, atol=1e-6)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize("free", [False, True])
def test_targets_are_separate_problems(backend, rng, ratio, free):
    X, Y = rng.normal(size=(200, 6)), rng.normal(size=(200, 3))
    Y[:, 1] = 0
    options = {"l1_ratio": ratio, "fit_intercept": True, "penalty_weights": np.arange(6) + 1 - free}
    s, offset = rng.integers(0, 3, 200) * 3.0, Y[:, 1]
    rows = {"sample_weight": backend.array(s), "offset": backend.array(offset)}
    fit = tw.glm(backend.array(X), backend.array(Y), 5.0, **options, **rows)
    for k in 0, 2:
        Judge(X, Y[:, k], 5.0, sample_weight=s, **options).check(fit[k], to_host=backend.numpy)
    assert fit.converged
    assert fit.objective[1] == 0


def test_bounded_least_squares_matches_scipy(rng):
    X, y, _ = problem("gaussian", rng)
    fit, peer = tw.glm(X, y, bounds=(LOWER, UPPER)), lsq_linear(X, y, (LOWER, UPPER), method="bvls")
    assert_allclose(fit.coef, peer.x, atol=1e-12)
    assert_array_equal(np.isin(fit.coef, [*LOWER, *UPPER]), peer.active_mask != 0)


@EVERY_FAMILY
def test_float32_coefficients_stay_on_their_bounds(rng, family):
    X, y, options = problem(family, rng)
    solve = partial(tw.glm, X.astype(np.float32), y, **options)
    assert solve(bounds=(None, 0.1)).coef[0] == 0.1
    assert solve(bounds=(None, 0.125)).coef.dtype == np.float32


@EVERY_FAMILY
def test_raw_columns_give_the_same_fit(rng, family):
    X, y, options = problem(family, rng)
    X = X.round(3) * 1000 // 1
    clean = tw.glm(X, y, fit_intercept=True, **options)
    raw = tw.glm(
        X * [1e-150, 1, 1, 1e9, 1, 1] + [0, 1.7e9, 0, 0, 2e7, 0], y, fit_intercept=True, **options
    )
    assert raw.converged
    assert raw.objective == pytest.approx(clean.objective, rel=2e-8)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("apart", [1e-2, 1e-3])
@pytest.mark.parametrize("lam", [0, 1e-12])
@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_time_stamps_that_nearly_coincide_hide_no_gain(rng, family, apart, lam):
    """Without an intercept they are parallel to twelve digits, which no Gram matrix shows."""
    for _ in range(3):
        (n, start), lag = (1000, 1.7e9), rng.normal(size=1000)
        first = start + rng.uniform(0, 1e5, n)
        X = np.c_[np.eye(4)[np.arange(n) % 4], first, first + apart * lag]
        y = (rng.random(n) < 1 / (1 + np.exp(-0.1 * lag))) * 1.0
        clean = np.c_[X[:, :4], X[:, 4] - start, X[:, 5] - X[:, 4]]
        best = tw.glm(clean, y, family=family, tol=1e-13)
        fit = tw.glm(X, y, lam, family=family, penalty_weights=[0, 0, 0, 0, 1, 1])
        assert fit.converged or apart < 0.01
        exact = np.vectorize(Fraction)
        z = (exact(X) @ exact(fit.coef)).astype(float)
        loss = Judge(np.eye(n, 0), y, 0, family, offset=z).primal(np.zeros(0), 0)
        ceiling = best.objective + lam * best.coef[5] ** 2
        assert loss + lam * np.sum(fit.coef[4:] ** 2) / 2 - ceiling <= fit.gap + 1e-13 * loss


@pytest.mark.parametrize(
    "solve",
    [
        tw.glm,
        partial(tw.glm, bounds=(-1e300, None)),
        partial(tw.huber_l2, lam=0),
        lambda X, y: tw.glm(X, y > 0, family="binomial", bounds=(-1e300, None)),
    ],
    ids=["gaussian", "bounded", "huber", "bounded binomial"],
)
@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_a_gain_too_faint_for_the_solver_to_see_is_in_the_gap(rng, solve):
    """Each correlation is under its rounding, yet the difference of the stamps explains some y."""
    n, start = 600, 1.7e9
    first = start + rng.uniform(0, 1e5, n)
    X = np.c_[np.eye(4)[np.arange(n) % 4], first, first + 0.01 * rng.normal(size=n)]
    clean = np.c_[X[:, :4], X[:, 4] - start, X[:, 5] - X[:, 4]]
    noise = rng.normal(size=n)
    noise -= clean @ np.linalg.lstsq(clean, noise)[0]
    for effect in 0.02, 0.2, 2:
        y = noise + effect * clean[:, 5]
        fit, best = solve(X, y), solve(clean, y)
        assert best.converged
        assert fit.objective - fit.gap <= best.objective * (1 + 1e-10)


@pytest.mark.parametrize("spread", [1e11, 1e12, 1e13])
@pytest.mark.parametrize(
    "solve",
    [
        lambda X, y, penalty_weights=None, **options: tw.ols(X, y, **options),
        partial(tw.lasso, lam=1.0),
        partial(tw.ridge, lam=1.0),
        partial(tw.huber_l2, lam=1.0),
        partial(tw.quantile_l1, lam=1e-3),
        lambda X, y, **options: tw.logistic_l1(X, y > 0, 1.0, **options),
        lambda X, y, **options: tw.glm(
            X, np.exp(y / 3), 1.0, family="gamma", l1_ratio=0.5, **options
        ),
    ],
    ids=["ols", "lasso", "ridge", "huber", "quantile", "logistic", "gamma"],
)
@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_a_weak_penalty_hides_no_gain_between_a_start_and_an_end(rng, solve, spread):
    for effect in 0, 0.1, 0.1, 1:
        start, (x, z, noise) = np.round(spread * rng.normal(size=1000)), rng.normal(size=(3, 1000))
        duration, y = np.round(5 + z), effect * z + x + noise
        fit = solve(np.c_[start, start + duration, x], y, fit_intercept=True)
        # The two coefficients are all but opposite, so the duration pays the penalty twice.
        best = solve(np.c_[start, duration, x], y, fit_intercept=True, penalty_weights=[0, 2, 1])
        assert not fit.converged or fit.objective - fit.gap <= best.objective * (1 + 2e-9)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("lam", [0, 1])
def test_a_tall_fit_starts_on_a_sample_that_may_mislead_it(rng, family, lam):
    """The sample separates on the rare column, or misses it. A callback keeps the start at zero."""
    n, options = 130_000, {"family": family, "fit_intercept": True}
    X = np.c_[rng.normal(size=(n, 7)), np.arange(n) % 6500 == 0]
    y = (X[:, :7].sum(axis=1) / 2 + rng.logistic(size=n) > 0) * 1.0
    options |= {"sample_weight": rng.integers(0, 3, n), "offset": rng.normal(size=n) / 10}
    fit = tw.glm(X, y, lam, **options)
    cold = tw.glm(X, y, lam, callback=lambda *_: None, **options)
    assert fit.converged
    assert fit.history.objective[0] != cold.history.objective[0]
    assert fit.n_iter <= cold.n_iter + 2
    assert abs(fit.objective - cold.objective) <= fit.gap + cold.gap + 1e-13 * cold.objective


@pytest.mark.parametrize("lam", [1e-12, 1.0])
@pytest.mark.parametrize("apart", [1.0, 1e-2, 1e-5])
@pytest.mark.parametrize(("n", "p"), [(20_000, 80), (1500, 400)], ids=["sampled", "all rows"])
def test_a_hessian_in_single_precision_costs_no_accuracy(rng, monkeypatch, n, p, apart, lam):
    X = rng.normal(size=(n, 1)) + apart * rng.normal(size=(n, p))
    y = rng.poisson(np.exp((X[:, 0] + (X[:, 1] - X[:, 2]) / apart) / 4))
    rough = watch(monkeypatch, NumpyMatrix, "rough_gram")
    fit = tw.glm(X, y, lam, family="poisson", max_iter=25)
    mean = np.exp(X @ fit.coef)
    gradient = X.T @ (y - mean) - lam * fit.coef
    decrement = gradient @ np.linalg.solve(X.T * mean @ X + lam * np.eye(p), gradient)
    assert rough
    assert fit.converged
    assert decrement / 2 <= 1e-8 * fit.objective


@pytest.mark.parametrize("seed", range(12))
def test_counts_of_zero_in_a_wide_fit_are_soon_found_separable(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(20, 30)), np.r_[0, rng.poisson(1.5, size=19)]
    with pytest.warns(tw.ConvergenceWarning, match="separa"):
        fit = tw.glm(X, y, 0, family="poisson", fit_intercept=True)
    assert not fit.converged
    assert fit.n_iter < 60  # each step divides the loss by e, and eps is exp(-36)
