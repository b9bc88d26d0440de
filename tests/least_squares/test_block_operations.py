"""Products with many vectors, the row Gram matrix and the QR root, against plain NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.spies import watch
from thalweg import _kernels
from thalweg._backends.dispatch import common_space
from thalweg._backends.matrices import as_matrix
from thalweg._backends.space import HOST

SHAPES = [(1, 1, 2), (7, 3, 1), (30, 201, 5), (530, 101, 259), (2700, 13, 3), (2500, 6, 1)]
LAYOUTS = [np.array, np.asfortranarray, np.float32, sp.csr_array, sp.csc_array]


def check(matrix, X, k, rng):
    space, (n, p) = matrix.space, X.shape
    columns, shift = rng.permutation(p)[: p - p // 4], rng.normal(size=p)
    for A, Z in [(matrix, X), (matrix.shifted(shift, None).take(columns), (X - shift)[:, columns])]:
        W = rng.normal(size=(k, Z.shape[1])) * (rng.random((k, Z.shape[1])) < 0.3)
        R, weights, mean = rng.normal(size=(k, n)), rng.integers(0, 3, n) / 2, Z[0] / 3
        assert_allclose(space.to_host(A.matmat(W)), W @ Z.T, atol=1e-11)
        assert_allclose(A.rmatmat(space.asarray(R)), R @ Z, atol=1e-10)
        found = A.residuals(space.asarray(R), W, R[:, 0].copy())
        assert_allclose(space.to_host(found), R - W @ Z.T + R[:, :1], atol=1e-11)
        r, c = A.residual(space.asarray(R[0]), W[0], 0.5, space.asarray(weights))
        assert_allclose(space.to_host(r), R[0] - Z @ W[0] + 0.5, atol=1e-11)
        assert_allclose(c, (weights * space.to_host(r)) @ Z, atol=1e-9)
        if n < 1000:
            assert_allclose(A.row_gram(), Z @ Z.T, atol=1e-10)
        root = A.r_factor(space.asarray(weights), mean)
        assert root.shape == (min(Z.shape), Z.shape[1])
        assert_allclose(root.T @ root, (Z - mean).T * weights @ (Z - mean), atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_compiled(level, rng, layout, n, p, k):
    X = rng.integers(-4, 5, (n, p)) / 4
    check(as_matrix("X", layout(X), HOST), X, min(k, 6) if sp.issparse(layout(X)) else k, rng)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "p", "k"),
    [(16, 16, 3), (17, 23, 32), (49, 1025, 7), (2051, 31, 4), (70_003, 17, 5), (19, 70_003, 6)],
)
def test_products_with_a_few_vectors(level, rng, monkeypatch, order, dtype, n, p, k):
    """Lines end just past a vector, a span and a piece. The sums are exact in any order."""
    X, shift = rng.integers(-4, 5, (n, p)) / 4, rng.integers(-4, 5, p) / 4
    matrix, Z = as_matrix("X", X.astype(dtype, order), HOST).shifted(shift, None), X - shift
    if order == "F":
        columns = rng.permutation(p)[:-3]
        matrix, Z = matrix.take(columns), Z[:, columns]
    W, R = (1.0 * rng.integers(-4, 5, (k, size)) for size in Z.shape[::-1])
    calls = watch(monkeypatch, _kernels.few_products, "product")
    assert_array_equal(matrix.matmat(W), W @ Z.T)
    assert_array_equal(matrix.rmatmat(R), R @ Z)
    assert len(calls) == 2


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_sparse_gram_matrix_is_summed_in_pieces_of_the_rows(level, rng, layout, dtype):
    X = rng.integers(-4, 5, (200_000, 11)) * (rng.random((200_000, 11)) < 0.4) / 4
    matrix, weights = (
        as_matrix("X", layout(X.astype(dtype)), HOST),
        rng.integers(3, size=len(X)) / 2,
    )
    assert_array_equal(matrix.gram(None), X.T @ X)
    assert_array_equal(matrix.gram(weights), X.T * weights @ X)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_products_in_pieces_and_with_a_patch(level, rng, layout, dtype):
    X = rng.integers(-4, 5, (5000, 40)) / 4
    shift, W, R = 3 * np.eye(40)[7], rng.normal(size=(11, 40)), rng.normal(size=(11, 5000))
    matrix = as_matrix("X", layout(X.astype(dtype)), HOST).shifted(shift, None)
    assert_allclose(matrix.matmat(W), W @ (X - shift).T, atol=1e-11)
    assert_allclose(matrix.rmatmat(R), R @ (X - shift), atol=1e-10)


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_every_backend(backend, rng, n, p, k):
    X = rng.normal(size=(n, p))
    array = backend.array(X)
    check(as_matrix("X", array, common_space(X=array)), X, min(k, 6), rng)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, np.float32])
@pytest.mark.parametrize(("n", "p"), [(3, 50), (5300, 61), (1100, 230)])
def test_a_rough_gram_matrix_has_single_precision(level, rng, layout, n, p):
    X, shift = layout(rng.normal(size=(n, p)) * np.geomspace(1e-6, 1e6, p)), rng.normal(size=p)
    for weights in (None, np.r_[1, rng.integers(3, size=n - 1)] / 2):
        moments = as_matrix("X", X, HOST).shifted(shift, None).rough_gram(weights)
        s, Z = np.ones(n) if weights is None else weights, X - shift
        norms = np.sqrt(s @ Z**2)
        assert (abs(moments.gram - Z.T * s @ Z) < 1e-6 * np.outer(norms, norms)).all()
        assert (abs(moments.sums - s @ Z) < 1e-6 * norms * s.sum() ** 0.5).all()
    for unit in (1e-12, 1e20):
        with np.errstate(all="ignore"):
            assert as_matrix("X", X * unit, HOST).rough_gram(None) is None


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("k", "n"), [(1, 1), (70, 37), (900, 300), (2, 300_000)])
def test_sums_over_the_rows_of_many_targets(level, rng, order, k, n):
    Y, s = np.asarray(rng.normal(9, 1, (k, n)), order=order), rng.random(n)
    centred, means, squares = HOST.centred_rows(Y, s, s.sum())
    assert_allclose(means.sum(axis=1), np.average(Y, axis=1, weights=s), rtol=1e-12)
    assert_allclose(centred, Y - means[:, :1], atol=1e-13)
    assert_allclose([squares, HOST.dots(Y, Y)], [(Y * Y).sum(axis=1)] * 2, rtol=1e-12)
    assert_allclose(HOST.dots(Y, s), Y @ s, rtol=1e-12)
    assert_allclose(HOST.row_sums(Y)[:, 0], Y.sum(axis=1), rtol=1e-12)
    assert HOST.sum(Y[0]) == pytest.approx(Y[0].sum(), rel=1e-12)


@pytest.mark.parametrize(("n", "p", "rank"), [(1, 1, 1), (30, 200, 30), (150, 150, 41), (9, 4, 0)])
def test_pivoting_stops_at_the_rank(level, rng, n, p, rank):
    A = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p))
    R, order = _kernels.qr.pivoted(A.T.copy(), 1e-10)
    assert R.shape == (rank, p)
    assert (np.diff(abs(R.diagonal())) <= 0).all()
    assert_allclose(R.T @ R, A[:, order].T @ A[:, order], atol=1e-9)


def test_root_keeps_small_singular_values(level, rng):
    values = np.geomspace(1, 1e-12, 20)
    U, V = (np.linalg.qr(rng.normal(size=(n, 20)))[0] for n in (5000, 20))
    root = as_matrix("X", U * values @ V, HOST).r_factor(None, None)
    assert_allclose(np.linalg.svd(root, compute_uv=False), values, atol=1e-15, rtol=1e-13)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("filled", [0, 0.02, 0.9])
@pytest.mark.parametrize("dense_columns", [0, 2])
def test_root_of_dummies_keeps_small_singular_values(rng, layout, filled, dense_columns):
    n, p = 6000, 200
    X = np.eye(p)[rng.integers(p, size=n)] * (rng.random((n, 1)) < filled)
    X[:, :dense_columns] = rng.normal(size=(n, 1)) + 1e-9 * rng.normal(size=(n, dense_columns))
    weights = rng.integers(0, 3, n) / 2
    mean = np.average(X, axis=0, weights=weights)
    for arguments, Z in [
        ((None, None), X),
        ((weights, mean), weights[:, None] ** 0.5 * (X - mean)),
    ]:
        root = as_matrix("X", layout(X), HOST).r_factor(*arguments)
        assert_array_equal(root, np.triu(root))
        assert_allclose(root.T @ root, Z.T @ Z, atol=1e-9)
        found, expected = (np.linalg.svd(A, compute_uv=False) for A in (root, Z))
        assert_allclose(found, expected, atol=1e-12, rtol=1e-12)
