"""Columns that are dependent to within their own rounding are dependent, in every solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import nnls

import thalweg as tw
from tests.support.awkward_checks import LOGISTIC, SOLVERS, optimum, target, unpenalised, value
from tests.support.spies import watch
from thalweg._backends.matrices import as_matrix
from thalweg._backends.space import HOST
from thalweg._methods.dependence import Dependence
from thalweg._model.design import survey

N = 1000


def kelvins(rng):
    degrees = rng.normal(37, 0.4, N)
    return np.c_[degrees, degrees + 273.15], degrees


def shares(rng):
    parts = rng.dirichlet(np.ones(5), N)
    return parts, parts @ np.arange(5.0)


def splines(rng):
    t = rng.uniform(0, 7, N)
    return BSpline.design_matrix(t, np.arange(-3.0, 11), 3).toarray(), np.sin(t)


def end_time(rng):
    start, duration = rng.uniform(1e4, 2e4, N), rng.exponential(50, N)
    return np.c_[start, duration, start + duration], duration / 50 + start / 1e4


def total_of_shares(rng):
    """A column that is 1 but for its rounding."""
    return rng.dirichlet(np.ones(7), N).sum(axis=1, keepdims=True), np.zeros(N)


def problem(rng, solver, kind, dtype):
    """X, whose last column is redundant, and y."""
    (columns, signal), others = kind(rng), rng.normal(size=(N, 2))
    if kind is total_of_shares:
        columns = 1 + np.finfo(dtype).eps * np.sign(columns - 1)
    return np.c_[others, columns].astype(dtype), target(rng, solver, signal + others @ [1, 0.5])


def check(solver, X, y, fit, numpy=np.asarray):
    tol = 1e-5 if X.dtype == np.float32 else 1e-8
    assert fit.converged
    assert fit.gap <= tol * fit.objective
    assert np.abs(numpy(fit.coef)).max() < 100
    assert fit.objective == pytest.approx(value(solver, X, y, fit, numpy), rel=1e-9)
    assert fit.objective == pytest.approx(optimum(solver, X[:, :-1], y), rel=tol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [kelvins, shares, splines, end_time, total_of_shares])
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_fit_is_that_of_the_independent_columns(rng, solver, kind, dtype):
    X, y = problem(rng, solver, kind, dtype)
    check(solver, X, y, unpenalised(solver, X, y))


@pytest.mark.parametrize("solver", SOLVERS)
def test_on_every_backend(backend, rng, solver):
    X, y = problem(rng, solver, shares, np.float32)
    check(solver, X, y, unpenalised(solver, backend.array(X), backend.array(y)), backend.numpy)


@pytest.mark.parametrize("solver", SOLVERS)
def test_sparse_splines_under_a_negligible_penalty(rng, solver):
    X, y = problem(rng, solver, splines, np.float32)
    check(solver, X, y, unpenalised(solver, sp.csr_array(X), y, 1e-16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ols_shares_a_slope_between_degrees_and_kelvins(rng, dtype):
    X, y = problem(rng, "ols", kelvins, dtype)
    fit, best = tw.ols(X, y, fit_intercept=True), np.linalg.lstsq(np.c_[X[:, :3], y**0], y)[0]
    assert fit.rank == 3
    assert_allclose(fit.coef, [*best[:2], best[2] / 2, best[2] / 2], rtol=1e-3)


@pytest.mark.parametrize("solver", ["ols", "nnls"])
def test_each_target_has_its_own_redundant_share(backend, rng, solver):
    X = shares(rng)[0].astype(np.float32)
    Y = X @ rng.normal(size=(5, 8)) + rng.normal(size=(N, 8))
    fit = unpenalised(solver, backend.array(X), backend.array(Y))
    assert np.abs(backend.numpy(fit.coef)).max() < 100
    assert_allclose(fit.objective, [optimum(solver, X[:, 1:], y) for y in Y.T], rtol=1e-5)
    U = backend.numpy(fit.dual)
    assert_allclose(fit.objective, np.sum(U * Y - U**2 / 2, axis=0), rtol=1e-5)


@pytest.mark.parametrize("solver", ["lasso", "logistic_l1", "quantile_l1"])
def test_a_path_down_to_zero(rng, solver):
    X, y = problem(rng, solver, shares, np.float32)
    path = getattr(tw, f"{solver}_path")(X, y, [0.01, 0.0], fit_intercept=True)
    assert np.abs(path.coef).max() < 100
    assert path.objective[1] == pytest.approx(optimum(solver, X[:, :-1], y), rel=1e-5)


def test_holding_a_free_column_does_not_hide_that_it_separates(rng):
    x, y = np.r_[np.ones(5), np.zeros(45)], np.r_[np.ones(5), rng.integers(2, size=45)]
    for factors in ([0, 1], [1, 0]):
        with pytest.warns(tw.ConvergenceWarning, match="separable"):
            tw.logistic_l1(np.c_[x, x], y, 1e-12, penalty_weights=factors, fit_intercept=True)


def test_several_quantiles(rng):
    X, y = problem(rng, "quantile_l1", splines, np.float32)
    fit = tw.quantile_l1(X, y, 0.0, quantile=[0.1, 0.5, 0.9], fit_intercept=True)
    assert np.abs(fit.coef).max() < 100
    assert fit.objective[1] == pytest.approx(optimum("quantile_l1", X[:, :-1], y), rel=1e-5)


@pytest.mark.parametrize("solver", [s for s in SOLVERS if s not in ("nnls", "positive lasso")])
def test_a_difference_that_y_follows_is_not_rounding(rng, solver):
    """A cubic in the year is as short as the rounding of its float32 powers could be."""
    year = rng.integers(1990, 2021, N).astype(float)
    X, u = (year[:, None] ** [1, 2, 3]).astype(np.float32), (year - 2005) / 15
    y = target(rng, solver, 10 * u**3 - 6 * u)
    fit = unpenalised(solver, X, y)
    assert fit.objective == pytest.approx(optimum(solver, X, y), rel=1e-5)


@pytest.mark.parametrize("solver", ["ols", "lasso", *LOGISTIC, "huber_l2", "quantile_l1"])
@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_a_power_that_float64_has_nearly_lost_stays_in_the_gap(rng, solver):
    year = rng.integers(1995, 2016, 3000) * 1.0
    y = target(rng, solver, 2 * np.cos(5 * np.arccos((year - 2005) / 10)))
    raw, clean = (np.vander(t, 6) for t in (year, year - 2005))
    fit = unpenalised(solver, raw, y, fit_intercept=False)
    assert fit.objective - fit.gap <= optimum(solver, clean[:, :-1], y) * (1 + 1e-6)


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("solve", [tw.huber_l2, tw.quantile_l1])
@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_long_terms_leave_a_robust_fit_its_true_objective_and_gap(rng, solve, centre):
    start, (x, z, noise) = 1.7e12 + np.round(rng.uniform(0, 3e9, 300)), rng.normal(size=(3, 300))
    duration, y = np.round(100 + 20 * z), x + z + noise
    fit = solve(np.c_[start, start + duration, x], y, 0, fit_intercept=centre)
    best = solve(np.c_[start / 1e12, duration, x], y, 0, fit_intercept=centre).objective
    assert (fit.converged is True and fit.gap <= 1e-9 * fit.objective) or not centre
    assert best * (1 - 1e-9) <= fit.objective <= best * (1 + 1e-9) + fit.gap


@pytest.mark.parametrize("copies", [1, 2])
def test_many_redundant_columns_under_a_bound_take_one_factorisation_and_a_check(
    monkeypatch, rng, copies
):
    X = np.tile(rng.normal(size=(30, 90 // copies)), copies)
    w = np.tile(rng.random(90 // copies), copies)
    design = survey(as_matrix("X", X, HOST), np.zeros(30), None, False, False).design
    calls = watch(monkeypatch, Dependence, "null_vectors")
    held = Dependence(design, False, w[None], w > 0).redundant(w, positive=True)
    assert len(calls) == 2
    assert len(set(held)) == 60
    assert nnls(np.delete(X, held, axis=1), X @ w)[1] < 1e-10


@pytest.mark.parametrize(
    "solve",
    [
        tw.nnls,
        lambda X, y: tw.nnls(X, np.c_[y, -y]),
        lambda X, y: tw.lasso(X, y, 0, positive=True),
        lambda X, y: tw.glm(X, y > 0, family="binomial", bounds=(0, np.inf)),
    ],
)
def test_columns_that_replace_the_held_ones_under_a_bound_do_not_fit_rounding(rng, solve):
    X, y = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 40)), rng.normal(size=200)
    fit = solve(X.astype(np.float32), y.astype(np.float32))
    assert fit.coef.max() < 1e3
    assert_allclose(fit.objective, solve(X, y).objective, rtol=1e-5)
