"""Tables of dummies: the copy against NumPy's products, and fits against the generic code."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from tests.core.test_matrix_operations import LAYOUTS, check_operations
from thalweg._backends.matrices import as_matrix, numpy_dense, scipy_sparse
from thalweg._backends.matrices.numpy_table import TableMatrix
from thalweg._backends.space import HOST


def table(rng, n, levels, numeric=2):
    """Shuffled columns: numbers, and a dummy for each level but the first."""
    dummies = [np.eye(count)[rng.integers(count, size=n), 1:] for count in levels]
    X = np.column_stack([rng.normal(size=(n, numeric)), *dummies])
    return np.ascontiguousarray(X[:, rng.permutation(X.shape[1])])


def copied(X):
    """The matrix once it has had the chance to make its copy, and whether it has."""
    matrix = as_matrix("X", X, HOST).compacted()
    for _ in range(scipy_sparse.TABLE_PASSES + 1):
        matrix.matvec(np.zeros(X.shape[1]))
    return matrix, isinstance(matrix, TableMatrix) or matrix.speed > 1


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(numpy_dense, "CACHED_ENTRIES", 0)
    monkeypatch.setattr(numpy_dense, "MIN_TABLE_ROWS", 0)
    monkeypatch.setattr(scipy_sparse, "MIN_COPIED_ROWS", 0)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "levels", "numeric"),
    [(255, [20], 0), (600, [70, 9], 1), (1025, [30, 30, 5, 40], 7), (9001, [20] * 6, 2)],
)
def test_operations(level, any_size, rng, n, levels, numeric, dtype, layout):
    X = table(rng, n, levels, numeric)
    X = (X * rng.normal(size=X.shape[1])).astype(dtype)
    (matrix, has_copy), X = copied(layout(X)), X.astype(float)
    assert has_copy
    check_operations(matrix, X, rng)
    np.testing.assert_allclose(matrix.row_squares(factors := rng.random(len(X.T))), X**2 @ factors)
    for count in 2, len(X.T) - 3:
        columns = rng.permutation(len(X.T))[:count]
        check_operations(matrix.take(columns), X[:, columns], rng)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dummies_too", [False, True])
def test_a_shifted_table_leaves_the_first_as_it_was(
    level, any_size, rng, dtype, order, dummies_too
):
    X = table(rng, 3000, [90, 30], 3).astype(dtype, order=order)
    (matrix, _), X = copied(X), X.astype(float)
    shift = rng.normal(size=len(X.T)) * (X.all(axis=0) | dummies_too)
    shifted = matrix.shifted(shift, None)
    assert dummies_too or isinstance(shifted, TableMatrix)
    check_operations(shifted, X - shift, rng)
    check_operations(shifted.shifted(shift, None), X - 2 * shift, rng)
    check_operations(matrix, X, rng)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operations_on_standardised_dummies(level, any_size, rng, dtype, order):
    X = table(rng, 3000, [90, 30, 2])
    X[:, 5] *= rng.random(3000) if (X[:, 5] == 0).any() else 1  # mostly one value, but no dummy
    X = np.c_[standardised(X), np.ones(3000), rng.random(3000) < 0.1].astype(dtype, order=order)
    (matrix, has_copy), X = copied(X), X.astype(float)
    assert has_copy
    check_operations(matrix, X, rng)
    np.testing.assert_allclose(matrix.row_squares(factors := rng.random(len(X.T))), X**2 @ factors)
    columns = rng.permutation(len(X.T))[:-3]
    check_operations(matrix.take(columns), X[:, columns], rng)


@pytest.mark.parametrize("others", [1.0, "normal"])
def test_a_usual_value_that_is_huge_does_not_round_the_others(any_size, rng, others):
    X, rare = standardised(table(rng, 3000, [90])), np.arange(3000) % 50 == 7
    X[:, 0] = np.where(rare, rng.normal(size=3000) if others == "normal" else others, 1e20)
    assert copied(X)[0].rmatvec(1.0 * rare)[0] == pytest.approx(X[rare, 0].sum(), rel=1e-13)


@pytest.mark.parametrize("seed", range(5))
def test_standardised_dummies_keep_their_rank(seed):
    rng = np.random.default_rng(seed)
    X = standardised(np.hstack([np.eye(k)[rng.integers(k, size=50_000)] for k in (40, 3, 2)]))
    y, weights = rng.normal(size=len(X)), np.full(len(X), 0.1)
    fit = tw.ols(X, y, sample_weight=weights)
    assert fit.rank == 42
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(X, y)[0], atol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS[:4], ids=lambda layout: layout.__name__)
@pytest.mark.parametrize("surprise", ["value", "long row", "both", "full row"])
def test_rows_that_the_sample_has_missed(rng, layout, surprise):
    X = table(rng, 9000, [40, 40], 4)
    dummies = np.flatnonzero((X == 0).any(axis=0))
    if surprise in ("value", "both"):
        X[700, dummies[3]] = 2.5
    if surprise != "value":
        X[8999, dummies] = np.arange(len(dummies)) < (99 if surprise == "full row" else 3)
    matrix, has_copy = copied(layout(X))
    assert has_copy == (surprise != "full row")
    check_operations(matrix, X, rng)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("alone", [False, True], ids=["among ones", "alone"])
@pytest.mark.parametrize("base", [0, -0.1])
def test_a_bad_dummy_is_named(rng, order, bad, alone, base):
    X = np.c_[table(rng, 6000, [100], 0), np.zeros(6000)].copy(order) + base
    X[700, column := 99 if alone else 5] = bad
    with pytest.raises(ValueError, match=rf"X\[700, {column}\] is {bad}"):
        tw.ols(X, rng.normal(size=6000), fit_intercept=not base)


def test_equal_weights_do_not_hide_the_rank(rng):
    """Their rounding errors would all have one sign."""
    X = np.eye(12)[rng.integers(12, size=200_000)]
    fit = tw.ols(X, rng.normal(size=len(X)), sample_weight=np.full(len(X), 0.1), fit_intercept=True)
    assert (fit.rank, fit.method) == (11, "Cholesky (Cython dense)")


def test_a_wide_table_forms_no_gram_matrix_of_all_columns(rng):
    X = np.zeros((4096, 3000), np.float32)
    X[np.arange(4096), rng.integers(3000, size=4096)] = 1
    y = X[:, :200].sum(axis=1) + rng.normal(size=4096) / 10
    tracemalloc.start()
    fit, peak = tw.lasso(X, y, 1.0), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts = np.maximum(X.sum(axis=0), 1)
    shrunk = np.sign(X.T @ y) * np.maximum(np.abs(X.T @ y) - 1, 0) / counts
    np.testing.assert_allclose(fit.coef, shrunk, atol=1e-6)
    assert peak < X.nbytes / 4


SOLVERS = {
    "ols": tw.ols,
    "nnls": tw.nnls,
    "lasso": partial(tw.lasso, lam=3.0),
    "logistic_l2": lambda X, y, **options: tw.logistic_l2(X, y > 0, 1.0, **options),
    "logistic_l1": lambda X, y, **options: tw.logistic_l1(X, y > 0, 2.0, **options),
    "multinomial": lambda X, y, **options: tw.glm(
        X, np.digitize(y, [-1, 1]), 1.0, family="multinomial", **options
    ),
    "huber_l2": partial(tw.huber_l2, lam=1.0),
    "quantile_l1": partial(tw.quantile_l1, lam=1e-3),
}


@pytest.mark.parametrize("form", ["dense", "standardised", "standardised, no intercept", "sparse"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_fits(rng, solver, form):
    X = table(rng, 8500, [50, 14, 3])
    y, weights = X @ rng.normal(size=len(X.T)) + rng.normal(size=8500), rng.integers(3, size=8500)
    X, intercept = standardised(X) if "standardised" in form else X, "no intercept" not in form
    solve = partial(SOLVERS[solver], y=y, sample_weight=weights, fit_intercept=intercept)
    fit = solve(sp.csr_array(X) if form == "sparse" else X)
    with tw.use_backend("array_api"):
        plain = solve(X)
    assert fit.converged
    assert -plain.gap - 1e-12 * fit.objective <= fit.objective - plain.objective
    assert fit.objective - plain.objective <= fit.gap + 1e-12 * fit.objective


@pytest.mark.parametrize(
    ("family", "fill"),
    [("binomial", 1e20), ("binomial", 1e37), ("poisson", 1e20), ("multinomial", 1e20)],
)
def test_a_column_that_is_mostly_a_fill_value_is_no_dummy(rng, family, fill):
    """Less that value, all its other entries round to one."""
    X, filled = np.c_[x := rng.normal(size=8192), table(rng, 8192, [80], 0)], rng.random(8192) < 0.8
    y = np.digitize(rng.normal(size=8192) - 2 * x, [0] if family == "binomial" else [-1, 1])
    filled[[0, 4096]] = True
    X[filled, 0], y[filled] = fill, 0
    solve = partial(tw.glm, lam=1.0, family=family, fit_intercept=True)
    fit, without = solve(X, y), solve(X[~filled], y[~filled])
    assert fit.converged
    assert fit.objective == pytest.approx(without.objective, rel=1e-7)
