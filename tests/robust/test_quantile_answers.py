"""Quantile fits against HiGHS, closed forms and their own dual points."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from asv_bench.benchmarks.robust import mostly_zero, nearly_exact, ratings
from tests.support.robust_checks import QuantileJudge, categories, fixed_effects, problem
from thalweg import _kernels
from thalweg._methods.costs import assuming
from thalweg._methods.huber import hessian
from thalweg._methods.quantile import ties


def solved(X, y, lam, **options):
    fit = tw.quantile_l1(X, y, lam, **options)
    QuantileJudge(X, y, lam, **options).check(fit)
    return fit


def fitted_rows(fit, X, y):
    return np.count_nonzero(np.abs(y - fit.predict(X)) < 1e-10)


@pytest.mark.parametrize("shape", [(60, 4), (20, 90), (2500, 40)])
@pytest.mark.parametrize(("lam", "quantile"), [(0.0, 0.5), (0.02, 0.85)])
def test_matches_highs(backend, rng, shape, lam, quantile):
    X, y = problem(rng, *shape)
    weights, factors = rng.integers(0, 4, shape[0]), rng.choice([0, 1, 1, 1, 3, np.inf], shape[1])
    options = {"quantile": quantile, "fit_intercept": True, "penalty_weights": factors}
    arrays = backend.array(X), backend.array(y)
    fit = tw.quantile_l1(*arrays, lam, sample_weight=backend.array(weights), **options)
    judge = QuantileJudge(X, y, lam, sample_weight=weights, **options)
    judge.check(fit, backend.numpy)
    assert fit.objective == pytest.approx(judge.optimum(), rel=1e-9, abs=1e-12)
    assert fit.quantile == quantile


@pytest.mark.parametrize(("n", "p", "lam"), [(9000, 12, 0.0), (900, 130, 0.0), (60, 700, 0.05)])
def test_ends_at_a_vertex(level, rng, n, p, lam):
    X, y = problem(rng, n, p)
    fit = solved(X, y, lam, quantile=0.3, fit_intercept=True, penalty_weights=None)
    assert fitted_rows(fit, X, y) == np.count_nonzero(fit.coef) + 1
    assert fit.gap < 1e-12 * fit.objective


@pytest.mark.parametrize("quantile", [0.001, 0.31, 0.5, 0.9995])
@pytest.mark.parametrize("n", [1, 7, 40_001])
def test_intercept_alone_is_an_order_statistic(rng, n, quantile):
    y = rng.normal(size=n)
    fit = solved(np.empty((n, 0)), y, 0.0, quantile=quantile, fit_intercept=True)
    assert fit.intercept == pytest.approx(
        np.quantile(y, quantile, method="inverted_cdf"), abs=1e-15
    )


def test_flat_optimum_still_ends_at_a_vertex():
    fit = solved(np.ones((4, 1)), [-3.0, -1.0, 2.0, 5.0], 0.0)
    assert fit.coef[0] in (-1.0, 2.0)


def test_each_category_gets_its_own_quantile(rng):
    X, y = categories(rng, 30_000, [150])
    fit = solved(X, y, 0.0, quantile=0.737)
    for j in np.flatnonzero(X.sum(axis=0)):
        group = y[X.indices == j]
        assert fit.coef[j] == pytest.approx(np.quantile(group, 0.737, method="inverted_cdf"))


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.csr_array.toarray])
@pytest.mark.parametrize("lam", [0.0, 1e-4])
def test_ties_and_redundant_dummies(rng, form, lam):
    X, y = categories(rng, 12_000, [40, 6])
    y = np.round(y / 2)
    fit = solved(form(X), y, lam, quantile=0.6, fit_intercept=True)
    assert np.abs(fit.coef[fit.coef != 0]).min() > 1e-3 or lam == 0
    assert fitted_rows(fit, X, y) > 1000


def test_newton_steps_on_wide_data_get_few_more_columns_than_inliers(rng, monkeypatch):
    (X, y), excess, damping = problem(rng, 500, 1000), [], hessian.damping

    def watched(columns, *arguments):
        excess.append(columns.matrix.shape[1] - np.count_nonzero(columns.weights))
        return damping(columns, *arguments)

    monkeypatch.setattr(hessian, "damping", watched)
    fit = solved(X, y, 0.01, fit_intercept=True)
    assert np.count_nonzero(fit.coef) > 350
    assert max(excess) < 200


def test_recovers_from_a_band_that_cannot_hold_the_fit(rng, monkeypatch):
    monkeypatch.setattr("thalweg._methods.quantile.start.approach", lambda *_, **__: True)
    assert solved(*problem(rng, 20_000, 40), 0.0, quantile=0.9, fit_intercept=True).n_iter > 1


def test_weights_are_copies(rng):
    (X, y), copies = problem(rng, 300, 5), rng.integers(0, 4, 300)
    copies[[0, -1]] = 0
    X[copies == 0] = y[copies == 0, None] = 1e200
    weighted = tw.quantile_l1(X, y, 0.01, sample_weight=copies, fit_intercept=True)
    repeated = solved(X.repeat(copies, axis=0), y.repeat(copies), 0.01, fit_intercept=True)
    np.testing.assert_allclose(weighted.coef, repeated.coef, rtol=1e-10)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-12)


@pytest.mark.parametrize("n", [101, 20_001])
@pytest.mark.parametrize("unit", [1e-90, 1e-9, 1e70])
def test_units_do_not_matter(rng, n, unit):
    X, y = problem(rng, n, 4)
    X[:, 0] = np.round(1000 * X[:, 0])
    scales = np.array([1, 1e-120, 1e8, 1e130])
    plain = solved(X, y, 0.0, fit_intercept=True)
    raw = solved(X * scales + [1.7e9, 0, 0, 0], y * unit, 0.0, fit_intercept=True)
    np.testing.assert_allclose(raw.coef * scales / unit, plain.coef, rtol=1e-9)


@pytest.mark.parametrize("n", [101, 20_001])
def test_the_size_of_an_outlier_does_not_matter(rng, n):
    X, y = problem(rng, n, 3)
    fits = [solved(X, np.r_[size, y[1:]], 0.0, fit_intercept=True) for size in (1e5, 1e30)]
    np.testing.assert_allclose(fits[1].coef, fits[0].coef, rtol=1e-12)


@pytest.mark.parametrize("n", [3, 50, 20_000])
@pytest.mark.parametrize("slope", [0.0, 2.5])
def test_exact_fit(rng, n, slope):
    X = rng.normal(size=(n, 2))
    fit = solved(X, slope * X[:, 0], 0.0, quantile=0.1, fit_intercept=True)
    np.testing.assert_allclose(fit.coef, [slope, 0], atol=1e-13)


def test_float32(backend, rng):
    X, y = problem(rng, 500, 6)
    X = (X + 100).astype(np.float32)
    fit = tw.quantile_l1(backend.array(X), backend.array(y), 0.01, fit_intercept=True)
    assert fit.coef.dtype == backend.xp.float32
    QuantileJudge(X, y, 0.01, fit_intercept=True).check(fit, backend.numpy, tol=1e-5)


@pytest.mark.parametrize("seed", range(120))
def test_small_degenerate_problems(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.choice([1, 2, 5, 30]), rng.choice([1, 3, 12])
    X, y = rng.integers(-1, 2, (n, p)), rng.integers(0, 3, n)
    X[:, -1] = X[:, 0]
    lam = rng.choice([0, 1e-9, 0.1])
    options = {"quantile": rng.choice([0.5, 0.02, 0.8]), "fit_intercept": bool(seed % 2)}
    best = QuantileJudge(X, y, lam, **options).optimum()
    assert solved(X, y, lam, **options).objective == pytest.approx(best, abs=1e-7)


def test_gap_is_true_before_the_end(rng):
    X, y = problem(rng, 100, 2000)
    with pytest.warns(tw.ConvergenceWarning, match="max_iter=1"):
        early = tw.quantile_l1(X, y, 0.02, max_iter=1)
    QuantileJudge(X, y, 0.02).check(early, tol=None)
    final = solved(X, y, 0.02)
    assert 0 < early.objective - final.objective <= early.gap
    resumed = tw.quantile_l1(X, y, 0.02, init=final)
    assert resumed.n_iter < final.n_iter
    np.testing.assert_allclose(resumed.coef, final.coef, rtol=1e-9)


def test_refuses_a_vertex_that_cannot_fit(rng, monkeypatch):
    monkeypatch.setattr("thalweg._backends.memory.fits", lambda nbytes: nbytes < 1e5)
    with pytest.raises(MemoryError, match="raise lam"):
        tw.quantile_l1(*problem(rng, 2000, 100), 0.0)


@pytest.mark.parametrize(
    ("quantile", "message"),
    [
        (0, "quantile is 0.0"),
        (1.0, "quantile is 1.0"),
        (np.nan, "quantile is nan"),
        ([0.5, 90], r"quantile\[1\] is 90"),
        ([], "non-empty"),
        ([[0.5]], "shape"),
    ],
)
def test_bad_quantile(quantile, message):
    with pytest.raises(ValueError, match=message):
        tw.quantile_l1([[1.0]], [1.0], 0.0, quantile=quantile)


@pytest.mark.parametrize("solver", [tw.quantile_l1, tw.huber_l2])
def test_bad_data(solver):
    with pytest.raises(ValueError, match=r"X\[1, 0\] is nan"):
        solver([[1.0], [np.nan]], [1.0, 2.0], 0.0)
    with pytest.raises(ValueError, match=r"y\[1\] is inf"):
        solver([[1.0], [2.0]], [1.0, np.inf], 0.0)
    with pytest.raises(ValueError, match="lam must be finite and at least 0"):
        solver([[1.0], [2.0]], [1.0, 2.0], -1.0)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(("unit", "junk"), [(1, 1e10), (1, 1e300), (1e-12, 1e300), (1e-170, 1)])
@pytest.mark.parametrize("solver", [tw.quantile_l1, tw.huber_l2])
def test_rows_of_zero_weight_may_hold_anything(backend, rng, solver, form, unit, junk):
    if form is not np.array and not backend.is_numpy:
        pytest.skip("sparse matrices are SciPy's")
    (X, y), weights = problem(rng, 41, 3), np.arange(41) % 20 * 1.0
    kept = weights > 0
    clean = solver(X[kept], y[kept], 0.0, sample_weight=weights[kept], fit_intercept=True)
    X *= unit
    X[~kept] = y[~kept, None] = junk
    X = backend.array(X) if form is np.array else form(X)
    fit = solver(X, backend.array(y), 0.0, sample_weight=backend.array(weights), fit_intercept=True)
    np.testing.assert_allclose(backend.numpy(fit.coef) * unit, clean.coef, rtol=1e-6)
    dual = backend.numpy(fit.dual)
    np.testing.assert_allclose(dual[kept], clean.dual, atol=1e-4)
    assert not dual[~kept].any()


@pytest.mark.parametrize("n", [4, 5, 200])
@pytest.mark.parametrize("offset", [273.15, 1e4])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_column_and_its_copy_with_an_offset(rng, n, offset, form):
    X, y = problem(rng, n, 1)
    fit = solved(form(np.c_[X + offset, X]), y, 0.0, fit_intercept=True)
    assert fit.objective == pytest.approx(solved(X, y, 0.0, fit_intercept=True).objective)


@pytest.mark.parametrize("seed", range(4))
def test_extreme_quantile_among_wild_outliers(seed):
    rng = np.random.default_rng(seed)
    X, y = categories(rng, 2500, [30])
    solved(X, y + 1e9 * (rng.random(2500) < 0.03), 0.0, quantile=1 - 1e-6, fit_intercept=True)


@pytest.mark.parametrize(("n", "p"), [(60, 400), (1500, 200)])
@pytest.mark.parametrize(("lam", "outliers"), [(1e-9, 0.0), (1e-3, 0.0), (0.01, 0.0), (0.05, 0.05)])
def test_a_sparse_signal_without_noise_is_recovered(rng, n, p, lam, outliers):
    X, coef = rng.normal(size=(n, p)), np.r_[1.5, -2, 0.7, np.zeros(p - 3)]
    y = X @ coef + 10 * (np.arange(n) < outliers * n)
    fit = solved(X, y, lam, fit_intercept=True)
    assert lam > 0.01 or np.allclose(fit.coef, coef, rtol=1e-9, atol=0)
    assert fit.n_iter < 20


def test_redundant_dummies_of_very_unequal_weight(rng):
    for _ in range(30):
        X, y = categories(rng, 100, [20])
        solved(X, y, 0.0, fit_intercept=True, sample_weight=10 ** rng.uniform(-6, 4, 100))


@pytest.mark.parametrize("weighted", [False, True])
def test_interior_point_takes_over_from_newton(backend, rng, weighted):
    (X, y), weights = (
        problem(rng, 1200, 30),
        rng.integers(0, 4, 1200) if weighted else np.ones(1200),
    )
    options = {"quantile": 0.2, "fit_intercept": True, "penalty_weights": np.arange(30) % 3}
    arrays = backend.array(X), backend.array(y)
    with assuming(robust_newton_steps=0):
        fit = tw.quantile_l1(*arrays, 0.01, sample_weight=backend.array(weights), **options)
    QuantileJudge(X, y, 0.01, sample_weight=weights, **options).check(fit, backend.numpy)
    assert fit.method.startswith("interior point (")
    simplex = tw.quantile_l1(X, y, 0.01, sample_weight=weights, **options)
    np.testing.assert_allclose(backend.numpy(fit.coef), simplex.coef, rtol=1e-9)


def test_interior_point_finds_a_support_far_larger_than_its_first_columns(rng):
    X = rng.normal(size=(400, 700)) * (rng.random((400, 700)) < 0.02)
    y = X @ rng.normal(size=700) + rng.standard_t(2, 400)
    with assuming(simplex_columns=0):
        fit = solved(sp.csr_array(X), y, 3e-4, penalty_weights=np.arange(700) > 0)
    assert fit.method.startswith("interior point (")
    assert fitted_rows(fit, X, y) == np.count_nonzero(fit.coef) > 300


@pytest.mark.parametrize("second", [(), (30,)])
@pytest.mark.parametrize(("lam", "tied"), [(0.0, False), (0.0, True), (1 / 2700, False)])
def test_many_dummies_end_at_a_vertex_without_a_tableau(rng, second, lam, tied):
    X, y = fixed_effects(rng, 450, *second)
    y = np.round(y) if tied else y
    with assuming(simplex_columns=100):
        fit = solved(X, y, lam, fit_intercept=True)
    assert fit.method.startswith("interior point (")
    assert fit.gap < 1e-12 * fit.objective
    # The fitted rows determine the whole fit, given which coefficients are zero.
    fitted = np.abs(y - fit.predict(X)) < 1e-10
    A = sp.hstack([X[:, fit.coef != 0], np.ones((len(y), 1))], format="csr")
    ranks = [np.linalg.matrix_rank((B.T @ B).toarray(), hermitian=True) for B in (A[fitted], A)]
    assert ranks[0] == ranks[1]
    assert np.abs(fit.coef).max() < 2 * np.abs(y).max()


@pytest.mark.parametrize("n", [20_000, 50_000])
def test_median_of_a_target_that_is_mostly_zero(n):
    fit = solved(*mostly_zero(n), 0.0, fit_intercept=True)
    assert fit.method.startswith("smoothing")


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("lam", [0.0, 1e-5])
def test_many_ties_among_dummies_end_at_a_vertex_without_a_tableau(form, lam):
    X, y = ratings(12_000)
    fit = solved(form(X), y, lam, fit_intercept=True)
    assert "simplex" not in fit.method
    assert fit.gap < 1e-12 * fit.objective
    A = np.c_[X[:, fit.coef != 0], np.ones(len(y))][np.abs(y - fit.predict(X)) < 1e-10]
    assert np.linalg.matrix_rank(A) == A.shape[1]


@pytest.mark.parametrize("outliers", [0, 0.1])
@pytest.mark.parametrize(("lam", "quantile"), [(0.0, 0.5), (1e-3, 0.7)])
def test_an_exact_majority_is_fitted_without_a_tableau(backend, rng, outliers, lam, quantile):
    X, y = nearly_exact(5000, 0, outliers)
    X, weights = np.c_[X, rng.random(5000)], rng.integers(3, size=5000)
    options = {"quantile": quantile, "fit_intercept": True}
    arrays = backend.array(X), backend.array(y + 7)
    fit = tw.quantile_l1(*arrays, lam, sample_weight=backend.array(weights), **options)
    QuantileJudge(X, y + 7, lam, sample_weight=weights, **options).check(fit, backend.numpy)
    coef = backend.numpy(fit.coef)
    np.testing.assert_allclose(coef, np.r_[np.linspace(-0.2, 0.2, 60), 0], atol=1e-12)
    assert coef[-1] == 0 or not lam
    assert fit.method.startswith("smoothing and projection")


def test_ties_at_zero_coefficients_are_fitted_on_no_columns(monkeypatch, rng):
    widths, system = [], ties.LinearSystem

    def measured(design, **options):
        widths.append(design.matrix.shape[1])
        return system(design, **options)

    monkeypatch.setattr(ties, "LinearSystem", measured)
    X, y = rng.normal(size=(5000, 200)), np.round(rng.normal(size=5000))
    fit = solved(X, y, 0.1, fit_intercept=True)
    assert fit.method.startswith("smoothing and projection")
    assert (widths, fit.coef.any(), fit.intercept) == ([0], False, pytest.approx(0, abs=1e-15))


@pytest.mark.parametrize("outliers", [0, 0.1])
@pytest.mark.parametrize("noise", [1e-3, 1e-5])
def test_faint_noise_is_not_taken_for_ties(monkeypatch, noise, outliers):
    rows, solve = [], _kernels.simplex.solve
    monkeypatch.setattr(
        _kernels.simplex, "solve", lambda A, *rest: rows.append(A.shape[1]) or solve(A, *rest)
    )
    solved(*nearly_exact(20_000, noise, outliers), 0.0, quantile=0.7, fit_intercept=True)
    assert max(rows) < 2000


def test_far_tail_of_rare_categories_needs_no_interior_point():
    rng = np.random.default_rng(3)
    X, y = categories(rng, 12_000, [150, 8])
    y = y * rng.lognormal(size=len(y))
    assert solved(X.toarray(), y, 0.0, quantile=0.99, fit_intercept=True).method.startswith(
        "smooth"
    )


def test_refuses_too_many_free_columns_if_no_factor_fits(rng, monkeypatch):
    monkeypatch.setattr("thalweg._backends.memory.fits", lambda nbytes: nbytes < 1e6)
    X = sp.random_array((3000, 1000), density=0.01, rng=rng)
    with pytest.raises(MemoryError, match="a vertex of 1000 columns"):
        tw.quantile_l1(X, rng.normal(size=3000), 0.0)


@pytest.mark.parametrize("solver", [partial(tw.quantile_l1, quantile=0.9), tw.huber_l2])
def test_dummies_do_not_drift_against_the_intercept_under_a_skewed_target(rng, solver):
    X, y = fixed_effects(rng, 500, 30)
    y = np.exp(y)
    y[X[:, [0]].nonzero()[0]] = 1e12  # a whole level of outliers, which must be fitted
    fit = solver(X, y, 0.0, fit_intercept=True)
    assert fit.converged
    assert "simplex" not in fit.method
    assert abs(fit.intercept) < 10 * np.median(y)
    assert np.median(np.abs(fit.coef)) < 100 * np.median(y)


@pytest.mark.parametrize("quantile", [1e-17, 1e-300, 1 - 2**-53])
def test_a_quantile_within_rounding_of_an_end_gives_an_envelope(rng, quantile):
    X, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    fit = tw.quantile_l1(X, y, 0, quantile=quantile, fit_intercept=True)
    assert fit.converged
    assert np.min(np.sign(0.5 - quantile) * (y - fit.predict(X))) >= -1e-12
