"""`ols` on each of its routes, against exact arithmetic and LAPACK."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import thalweg as tw
from tests.support.exact_answers import Exact, awkward, check_dual


def reference(X, y, fit_intercept=False, sample_weight=None):
    s = np.ones(len(X)) if sample_weight is None else sample_weight
    x_mean, y_mean = (fit_intercept * np.average(a, axis=0, weights=s) for a in (X, y))
    Z, t = (X - x_mean) * np.sqrt(s)[:, None], ((y - y_mean).T * np.sqrt(s)).T
    w, _, rank, _ = np.linalg.lstsq(Z, t, rcond=1e-12)
    return w, y_mean - x_mean @ w, rank


def with_spectrum(rng, n, p, values):
    U, V = (np.linalg.qr(rng.normal(size=(size, len(values))))[0] for size in (n, p))
    return U * values @ V.T


ROUTES = {
    "tall": (90, 12, np.ones(12), "Cholesky ("),
    "tall, deficient": (90, 12, np.ones(7), "Cholesky ("),
    "wide": (12, 90, np.ones(12), "Cholesky of the rows"),
    "wide, deficient": (20, 90, np.ones(7), "Cholesky of the rows"),
    "tall, collinear": (90, 12, np.geomspace(1, 1e-7, 10), "pivoted QR"),
    "wide, collinear": (20, 90, np.geomspace(1, 1e-7, 10), "pivoted QR"),
}


@pytest.mark.parametrize("targets", [(), (5,)])
@pytest.mark.parametrize("options", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_routes(backend, rng, route, options, targets):
    n, p, values, method = ROUTES[route]
    X, y = with_spectrum(rng, n, p, values), rng.normal(size=(n, *targets))
    weights = np.r_[0, rng.integers(1, 4, n - 1)] if options else None
    on_device = None if weights is None else backend.array(weights)
    fit = tw.ols(backend.array(X), backend.array(y), fit_intercept=options, sample_weight=on_device)
    w, b, rank = reference(X, y, options, weights)
    assert fit.converged
    assert fit.method.startswith(method)
    assert fit.rank == rank
    tolerance = 1e-13 / values[-1] * abs(w).max()
    assert_allclose(backend.numpy(fit.coef), w, rtol=0, atol=tolerance)
    assert_allclose(backend.numpy(fit.intercept), b, rtol=0, atol=tolerance)
    if values[-1] == 1:
        check_dual(fit, X, y, fit_intercept=options, sample_weight=weights)


@pytest.mark.parametrize(
    ("digits", "dtype", "tol"),
    [(9, np.float64, None), (10.5, np.float64, None), (9, np.float32, 0.5)],
)
def test_the_dual_of_collinear_columns_is_feasible(backend, rng, digits, dtype, tol):
    X, y = rng.normal(size=(40, 5)), rng.normal(size=40)
    X[:, 0] = X[:, 1:].sum(axis=1) + 10.0**-digits * X[:, 0]
    fit = tw.ols(backend.array(X := X.astype(dtype)), backend.array(y), tol=tol)
    u = backend.numpy(fit.dual)
    rounding = 1e-13 if dtype is np.float64 else 1e-7  # of X, to which a column is dependent
    assert np.sort(abs(u @ X))[-2] < 1e-13 * np.linalg.norm(u) * np.linalg.norm(X)
    assert abs(u @ X).max() < rounding * np.linalg.norm(u) * np.linalg.norm(X)
    if dtype is np.float32:
        assert fit.gap == pytest.approx(fit.objective - u @ y + u @ u / 2, abs=1e-6 * fit.objective)


@pytest.mark.filterwarnings("ignore::thalweg.ConvergenceWarning")
def test_the_dual_of_a_nearly_exact_fit_is_feasible_after_one_step(rng):
    for _ in range(20):
        X = rng.normal(size=(70, 2)) @ [[1, 1], [0, 1e-3]]
        u = tw.ols(X, X @ rng.normal(size=2) + 1e-14 * rng.normal(size=70), max_iter=1).dual
        assert abs(u @ X).max() <= 1e-13 * np.linalg.norm(u) * np.linalg.norm(X)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_awkward_problems_match_exact_arithmetic(rng, layout):
    for _ in range(60):
        X, y, options = awkward(rng)
        exact, fit = Exact(X, y, **options), tw.ols(layout(X), y, **options)
        best, rank = exact.ols()
        exact.check(fit, best)
        assert fit.rank == rank
        if rank:
            sizes = abs((exact.X - exact.means[0]).astype(float)[exact.s > 0]).max(axis=0)
            noise = 1e-12 * abs(y).max() / sizes[sizes > 0].min()
            assert abs(fit.coef - best.astype(float)).max() <= 1e-6 * abs(fit.coef).max() + noise


@pytest.mark.parametrize(("degree", "digits"), [(3, 11), (6, 9), (8, 7), (10, None)])
def test_polynomials_keep_the_digits_that_their_condition_allows(level, rng, degree, digits):
    """The condition number bounds the error of the scaled coefficients as a whole.

    At degree 10 one of them is nearly zero, so its own digits depend on the order of roundings.
    """
    x = np.linspace(-9, -3, 40)
    X, y = np.vander(x, degree + 1), np.tanh(x + 6) + rng.normal(size=40) / 100
    exact, fit = Exact(X, y), tw.ols(X, y)
    best, rank = exact.ols()
    exact.check(fit, best)
    assert fit.rank == rank
    best, norms = best.astype(float), np.linalg.norm(X, axis=0)
    error = np.linalg.norm((fit.coef - best) * norms) / np.linalg.norm(best * norms)
    assert error <= 2 * np.finfo(float).eps * np.linalg.cond(X / norms)
    if digits:
        assert_allclose(fit.coef, best, rtol=10.0**-digits)


def test_least_norm_is_in_the_callers_units(backend, rng):
    a, b, c = rng.integers(-9, 10, (3, 20)).astype(float)
    X = np.c_[c * 2.0**-40, a * 2.0**40, a * 2.0**41, b, b + c, c * 2.0**-39]
    y = rng.normal(size=20)
    fit = tw.ols(backend.array(X), backend.array(y))
    assert fit.rank == 3
    assert_allclose(backend.numpy(fit.coef), Exact(X, y).ols()[0].astype(float), rtol=1e-9)


def test_a_small_difference_between_columns_is_used(rng):
    a, b = rng.integers(-9, 10, (2, 50)).astype(float)
    fit = tw.ols(np.c_[a, a + b * 2.0**-30], b)
    assert fit.rank == 2
    assert_allclose(fit.coef, [-(2.0**30), 2.0**30], rtol=1e-5)


def test_hopeless_collinearity_is_reported(rng):
    X = np.vander(rng.random(300), 40)
    with pytest.warns(tw.ConvergenceWarning, match="collinear"):
        assert not tw.ols(X, rng.normal(size=300)).converged


def test_the_least_norm_never_spoils_the_fit(rng):
    X = np.exp(-np.outer(np.linspace(0, 1, 300), np.geomspace(1, 300, 80)))
    y = X @ rng.random(80)
    X *= 2.0 ** rng.integers(-20, 20, 80)
    with pytest.warns(tw.ConvergenceWarning, match="norm"):
        fit = tw.ols(X, y)
    assert_allclose(fit.predict(X), y, atol=1e-11)


def test_float32_rounding_is_not_taken_for_a_feature(backend, rng):
    shares = rng.dirichlet(np.ones(4), 500)
    X, y = shares.astype(np.float32), shares @ [1, 2, 3, 4] + rng.normal(size=500)
    fit = tw.ols(backend.array(X), backend.array(y), fit_intercept=True)
    assert fit.converged
    coef = backend.numpy(fit.coef)
    assert (fit.rank, coef.dtype) == (3, np.float32)
    assert_allclose(coef, reference(shares, y, True)[0], rtol=1e-5)
    w, b, _ = reference(shares, y, True)
    assert fit.objective == pytest.approx(np.sum((y - shares @ w - b) ** 2) / 2, rel=1e-7)


def test_float32_rounding_of_many_shares_is_not_taken_for_a_feature(rng):
    shares = rng.dirichlet(np.full(400, 0.05), 1000)
    y = shares @ rng.normal(size=400) + rng.normal(size=1000)
    fit = tw.ols(shares.astype(np.float32), y, fit_intercept=True)
    assert fit.rank == 399
    assert_allclose(fit.coef, reference(shares, y, True)[0], atol=1e-4)


def test_float32_rounding_that_gains_nothing_is_no_cause_for_a_warning(rng):
    X = rng.dirichlet(np.ones(4), 500).astype(np.float32)
    fit = tw.ols(X, X @ np.float32([1, 2, 3, 4]), fit_intercept=True)
    assert (fit.converged, fit.rank) == (True, 3)
    assert_allclose(fit.coef, [-1.5, -0.5, 0.5, 1.5], rtol=1e-5)


@pytest.mark.parametrize("columns", ["plain", "dependent", "collinear", "tiny"])
def test_many_columns_are_refined_from_single_precision(rng, columns):
    X, y, s = rng.normal(2, 1, (900, 420)), rng.normal(size=900), rng.integers(1, 4, 900)
    X[:, 0] = {"plain": X[:, 0], "tiny": 1e-30 * X[:, 0]}.get(columns, X[:, 1] - X[:, 2])
    X[:, 0] += 1e-3 * (columns == "collinear") * rng.normal(size=900)
    X[:, 3] = 7
    fit = tw.ols(X, y, fit_intercept=True, sample_weight=s)
    unit = np.r_[1e-30 if columns == "tiny" else 1, np.ones(419)]
    w, _, rank = reference(X / unit, y, True, s)
    assert (fit.rank, fit.n_iter > 1) == (rank, columns in ("plain", "dependent"))
    assert_allclose(fit.coef * unit, w, atol=1e-11 * abs(w).max())
    check_dual(fit, X, y, fit_intercept=True, sample_weight=s)


@pytest.mark.parametrize("noise", [1e-4, 1e-8, 1e-11])
def test_a_nearly_exact_fit_from_single_precision_has_a_feasible_dual(rng, noise):
    X = rng.normal(size=(900, 420)) + rng.normal(size=(900, 1))
    y = X @ rng.normal(size=420) + noise * rng.normal(size=900)
    check_dual(tw.ols(X, y), X, y)


@pytest.mark.parametrize("noise", [1, 0.1, 1e-3, 1e-9])
def test_many_targets_are_feasible_to_rounding_at_any_noise(rng, noise):
    X = rng.normal(size=(700, 20)) + rng.normal(size=(700, 1))
    Y = X @ rng.normal(size=(20, 30)) + noise * rng.normal(size=(700, 30))
    fit = tw.ols(X, Y, fit_intercept=True)
    U, Z = fit.dual, X - X.mean(axis=0)
    assert (abs(Z.T @ U) < 3e-14 * np.outer(*(np.linalg.norm(A, axis=0) for A in (Z, U)))).all()
    assert_allclose(fit.coef, reference(X, Y, True)[0], atol=1e-12)
    check_dual(fit, X, Y, fit_intercept=True)


@pytest.mark.parametrize("order", "CF")
def test_many_targets_take_one_copy_and_are_left_alone(rng, order):
    X, Y = rng.normal(size=(2000, 5)), np.asarray(rng.normal(size=(2000, 100)), order=order)
    before = Y.copy()
    tracemalloc.start()
    try:
        fit = tw.ols(X, Y)
        assert tracemalloc.get_traced_memory()[1] < 1.8 * Y.nbytes
    finally:
        tracemalloc.stop()
    assert (before == Y).all()
    check_dual(fit, X, Y)


def dummies(rng, n, levels):
    return sp.csr_array((np.ones(n), (np.arange(n), rng.integers(levels, size=n))), (n, levels))


@pytest.fixture
def no_room_to_factorise(assume):
    assume(factor_size=0)


def test_factorised_steps_do_not_run_off_along_null_vectors(assume, rng):
    assume(gram_entry_bytes=np.inf, cg_passes=0, factor_stake=np.inf)
    for _ in range(8):
        X, y = rng.normal(size=(170, 130)) * (rng.random((170, 130)) < 0.05), rng.normal(size=170)
        X[:, 0] = 2.54 * X[:, 1]
        fit = tw.ols(sp.csr_array(X), y)
        assert fit.converged
        assert_allclose(fit.coef, reference(X, y, False)[0], atol=1e-6)


@pytest.mark.parametrize("noise", [1, 100])
def test_matrix_free_takes_no_float32_rounding_for_a_feature(assume, rng, noise):
    assume(factor_size=0)
    X = rng.normal(size=(2000, 60)) * (rng.random((2000, 60)) < 0.01)
    y = X @ rng.normal(size=60) + rng.normal(size=2000) * np.where(X[:, 0], noise, 1)
    X = np.column_stack([X, 2.54 * X[:, 0]])
    with warnings.catch_warnings(action="ignore", category=tw.ConvergenceWarning):
        fit = tw.ols(sp.csr_array(X, dtype=np.float32), y)
    assert fit.method.startswith("conjugate gradients")
    assert_allclose(X @ fit.coef, X @ reference(X, y, False)[0], atol=1e-3)
    assert np.abs(fit.coef).max() < 100
    assert fit.objective == pytest.approx(np.sum((y - X @ fit.coef) ** 2) / 2, rel=1e-6)


@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("shape", ["full rank", "fixed effects", "many repeats", "wide"])
def test_matrix_free_has_least_norm(backend, rng, shape):
    X = rng.normal(size=(300, 60)) * rng.uniform(0.2, 5, 60)
    if shape == "fixed effects":
        codes = [dummies(rng, 300, levels).toarray() for levels in (40, 30)]
        X = np.column_stack([*codes, 1e4 * X[:, 0] + 1e5, X[:, 1] / 100])
    X = {"many repeats": np.c_[X, 3 * X[:, :20]], "wide": X.T}.get(shape, X)
    y = rng.normal(size=(len(X), 2))
    fit = tw.ols(backend.array(X), backend.array(y), fit_intercept=True)
    assert fit.method.startswith("conjugate gradients")
    assert (fit.converged, fit.rank, fit.dual) == (True, None, None)
    assert np.isnan(fit.gap).all()
    assert_allclose(backend.numpy(fit.coef), reference(X, y, True)[0], atol=1e-5)


@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("digits", [6, 7, 8])
def test_matrix_free_sees_a_small_difference_between_columns(rng, digits):
    X, y = rng.normal(size=(2000, 60)), rng.normal(size=2000)
    best = np.sum((y - X @ reference(X, y)[0]) ** 2) / 2
    X[:, 0] = X[:, 1] + 10.0**-digits * X[:, 0]
    fit = tw.ols(X, y)
    assert fit.rank is None
    assert fit.objective == pytest.approx(best, rel=1e-7)


@pytest.mark.usefixtures("no_room_to_factorise")
def test_matrix_free_goes_on_from_init(rng):
    X, y = with_spectrum(rng, 200, 100, np.geomspace(1, 0.02, 100)), rng.normal(size=200)
    with pytest.warns(tw.ConvergenceWarning, match="max_iter"):
        first = tw.ols(X, y, max_iter=1)
    fit = tw.ols(X, y, init=first)
    assert fit.history.objective[0] < first.objective
    assert_allclose(fit.coef, reference(X, y)[0], atol=1e-4)


@pytest.mark.usefixtures("no_room_to_factorise")
def test_a_norm_that_is_not_shown_least_is_reported(rng):
    X = rng.normal(size=(60, 100)) * np.geomspace(1, 1e40, 100)
    with pytest.warns(tw.ConvergenceWarning, match="norm"):
        fit = tw.ols(X, y := rng.normal(size=60))
    assert not fit.converged
    assert_allclose(fit.predict(X), y, atol=1e-10)


def test_large_sparse_fixed_effects(rng):
    X = sp.hstack([dummies(rng, 30_000, 3000), dummies(rng, 30_000, 50)], format="csr")
    y = rng.normal(size=30_000)
    fit = tw.ols(X, y)
    assert (fit.converged, fit.rank) == (True, None)
    assert abs(X.T @ (y - fit.predict(X))).max() < 1e-4
    # The null vector is 1 on one code and -1 on the other.
    assert fit.coef[:3000].sum() == pytest.approx(fit.coef[3000:].sum(), abs=1e-5)


@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("digits", [7, 9])
def test_matrix_free_sees_a_small_difference_between_rows(rng, digits):
    X, y = rng.normal(size=(60, 200)), rng.normal(size=60)
    X[0] = X[1] + 10.0**-digits * X[0]
    fit = tw.ols(X, y)
    assert fit.rank is None
    assert_allclose(fit.predict(X), y, atol=1e-4)


@pytest.mark.usefixtures("no_room_to_factorise")
@pytest.mark.parametrize("wide", [False, True])
def test_matrix_free_has_least_norm_beside_extreme_columns(rng, wide):
    codes = [dummies(rng, 300, levels).toarray() for levels in range(3, 15)]
    X = rng.normal(size=(60, 200)) if wide else np.hstack(codes)
    own, y = rng.normal(size=(len(X), 2)), rng.normal(size=len(X))
    units = np.array([1e16, 1e8 if wide else 1e-9])
    y += 1e6 * own[:, 0]
    fit = tw.ols(np.c_[X, own * units], y)
    # Neither coefficient has a say in the norm: it is as good as zero, or has no choice.
    rest = np.linalg.qr(own, mode="complete")[0][:, 2:].T
    w = reference(rest @ X, rest @ y)[0]
    assert fit.rank is None
    assert_allclose(fit.coef[:-2], w, atol=1e-6)
    assert_allclose(fit.coef[-2:] * units, reference(own, y - X @ w)[0], atol=1e-6)


@pytest.mark.parametrize("options", [False, True])
@pytest.mark.parametrize("shape", [(500, 500), (520, 500), (480, 500)])
def test_hard_sparse_problems_take_few_iterations(assume, rng, shape, options):
    assume(gram_entry_bytes=np.inf)
    X = sp.random_array(shape, density=0.006, rng=rng, data_sampler=rng.standard_normal)
    y, weights = rng.normal(size=shape[0]), rng.integers(20, size=shape[0]) if options else None
    fit = tw.ols(X, y, fit_intercept=options, sample_weight=weights, max_iter=20)
    w = reference(X.toarray(), y, options, weights)[0]
    assert fit.rank is None
    assert_allclose(fit.coef, w, atol=1e-6 * abs(w).max())


@pytest.mark.parametrize("options", [False, True])
def test_dense_rows_stay_out_of_a_sparse_factor(assume, rng, options):
    assume(factor_size=2000)  # too small for a row that links all columns
    X = sp.random_array((3000, 3000), density=7e-4, rng=rng, data_sampler=rng.standard_normal)
    X.data = np.sign(X.data)  # chains of small entries would leave w undetermined at 1e-5
    X, u = sp.vstack([X, sp.csr_array(rng.normal(size=(3, 3000)))]), rng.normal(size=3003)
    w = X.T @ (u - u.mean())  # a combination of the rows has the least norm
    weights = rng.integers(1, 4, 3003) if options else None
    fit = tw.ols(X, X @ w, fit_intercept=options, sample_weight=weights, max_iter=10)
    assert_allclose(fit.coef, w, atol=1e-6 * abs(w).max())


def test_effects_that_are_linked_in_a_long_chain(rng):
    """Worker i is seen at firms i and i + 1. Plain conjugate gradients need a step for each."""
    m, rows = 5000, np.arange(20_000)
    columns = np.c_[rows // 4, m + rows // 4 + rows % 2].ravel()
    X, w = sp.csr_array((np.ones(8 * m), (rows.repeat(2), columns))), rng.normal(size=2 * m + 1)
    null = np.r_[np.ones(m), -np.ones(m + 1)]
    w -= null * (null @ w) / len(w)
    fit = tw.ols(X, X @ w + np.tile([1, 1, -1, -1], m), max_iter=20)
    assert_allclose(fit.coef, w, atol=1e-7)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_dual_point_of_many_targets_outlasts_changes_to_the_data(rng, fit_intercept):
    X, Y = rng.normal(size=(80, 5)), rng.normal(size=(80, 12))
    w, b, _ = reference(X, Y, fit_intercept)
    residuals = Y - X @ w - b
    fits = [tw.ols(X, Y, fit_intercept=fit_intercept) for _ in range(3)]
    X[:] = Y[:] = fits[0].coef[:] = np.nan
    assert_allclose(fits[0].dual, residuals, atol=1e-13)
    assert fits[0].dual is fits[0].dual
    assert_allclose(pickle.loads(pickle.dumps(fits[1])).dual, residuals, atol=1e-13)
    assert_allclose(fits[2][3].dual, residuals[:, 3], atol=1e-13)
    error = np.abs(fits[0].objective - np.sum(residuals**2, axis=0) / 2)
    assert (error <= fits[0].gap).all()
    assert (fits[0].gap < 1e-11).all()
