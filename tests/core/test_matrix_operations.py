"""Each backend's operations, at each CPU level, against NumPy's products of a dense copy."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from thalweg._backends.dispatch import common_space
from thalweg._backends.matrices import as_matrix, numpy_dense, scipy_sparse
from thalweg._backends.space import HOST

# On both sides of the kernels' vectors, tiles, bands and blocks.
SHAPES = [(1, 1), (3, 9), (37, 2101), (530, 203), (4133, 13)]


def long_indices(X):
    A = sp.csr_array(X)
    return sp.csr_array((A.data, A.indices.astype(np.int64), A.indptr.astype(np.int64)), X.shape)


LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array, long_indices]


def sample(rng, shape, dtype):
    return (rng.normal(size=shape) * (rng.random(shape) < 0.7)).astype(dtype)


def check_operations(matrix, X, rng):
    (n, p), space = X.shape, matrix.space
    close = partial(np.testing.assert_allclose, rtol=1e-11, atol=1e-11)
    w, r = rng.normal(size=p) * (rng.random(p) < 0.8), rng.normal(size=n)
    assert matrix.shape == (n, p)
    close(space.to_host(matrix.matvec(w)), X @ w)
    close(matrix.rmatvec(space.asarray(r)), X.T @ r)
    close(space.to_host(matrix.rows(n // 2, n)), X[n // 2 :])
    close(matrix.max_abs(), np.abs(X).max(axis=0))
    if "sparse" in matrix.name:
        close(matrix.sparse_copy().toarray(), X)
    for s in (None, rng.random(n)):
        weights, heavy = (None, X) if s is None else (space.asarray(s), s[:, None] * X)
        expected = [r @ heavy, heavy.sum(axis=0), (heavy * X).sum(axis=0)]
        close(matrix.moments(space.asarray(r), weights)[:3], expected)
        close(matrix.normal(w, weights), heavy.T @ (X @ w), atol=1e-9)
        start = max(p // 3, p - 60)
        close(matrix.gram(weights, start), heavy[:, start:].T @ X)
        if p < 300:
            moments = matrix.moments_with_gram(space.asarray(r), weights)
            close(moments[:3], expected)
            close(moments.gram, heavy.T @ X)


def check_views(matrix, X, rng):
    X = X.astype(float)
    p = X.shape[1]
    check_operations(matrix, X, rng)
    shift, columns = rng.normal(size=p) * (rng.random(p) < 0.3), rng.permutation(p)[: p // 2 + 1]
    shifted = matrix.shifted(shift, None)
    check_operations(shifted, X - shift, rng)
    check_operations(shifted.take(columns), (X - shift)[:, columns], rng)
    few = columns[: p // 20 + 1]  # these are picked from each row, not streamed
    check_operations(shifted.take(few), (X - shift)[:, few], rng)
    np.testing.assert_array_equal(shifted.take(columns).shift, (matrix.shift + shift)[columns])
    scaled = matrix.scaled(shift + 2).rows(0, len(X))
    np.testing.assert_allclose(matrix.space.to_host(scaled), X * (shift + 2), rtol=1e-15)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernels(level, rng, shape, dtype, layout):
    X = sample(rng, shape, dtype)
    matrix = as_matrix("X", layout(X), HOST)
    assert matrix.name.startswith("Cython")
    check_views(matrix, X, rng)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_dense_backends(backend, rng, shape, dtype):
    X = sample(rng, shape, dtype)
    array = backend.array(X)
    check_views(as_matrix("X", array, common_space(X=array)), X, rng)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_sparse_code(rng, layout, dtype):
    X = sample(rng, (90, 40), dtype)
    with tw.use_backend("array_api"):
        matrix = as_matrix("X", layout(X), HOST)
    assert matrix.name == "SciPy sparse"
    check_views(matrix, X, rng)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shifted_sparse_columns_that_are_held_apart(rng, monkeypatch, layout, dtype):
    monkeypatch.setattr(scipy_sparse, "MIN_PATCHED_ENTRIES", 0)
    X, shift = sample(rng, (90, 20), dtype), np.zeros(20)
    shift[[1, 4, 17]] = 3, -2, 5
    matrix = as_matrix("X", layout(X), HOST).shifted(shift, None)
    assert isinstance(matrix, scipy_sparse.PatchedSparseMatrix)
    check_views(matrix, X - shift, rng)
    check_operations(matrix.shifted(shift / 3, None), X - shift - shift / 3, rng)
    for columns in ([17, 0, 1, 9], [2, 3]):
        check_operations(matrix.take(np.array(columns)), (X - shift)[:, columns], rng)
    check_operations(matrix.take_rows(np.arange(5, 40)), (X - shift)[5:40], rng)
    np.testing.assert_allclose(matrix.sparse_rows().gather(np.ones(20)), (X - shift).sum(axis=1))
    np.testing.assert_allclose(matrix.row_squares(np.ones(20)), ((X - shift) ** 2).sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gathered_columns_outlive_their_pool(level, rng, monkeypatch, dtype):
    monkeypatch.setattr(numpy_dense, "CACHED_ENTRIES", 0)
    X, shift, chosen = sample(rng, (37, 120), dtype), rng.normal(size=120), rng.permutation(120)
    source = as_matrix("X", X, HOST).shifted(shift, None).take(chosen).for_working_sets()
    sets = [rng.permutation(40)[:size] for size in (3, 5, 9, 9, 30, 30, 0, 40, 7, 20)]
    blocks = [source.take(columns) for columns in sets]
    assert blocks[0].stored.flags.f_contiguous
    for columns, block in zip(sets, blocks, strict=True):
        np.testing.assert_array_equal(block.rows(0, 37), (X - shift)[:, chosen[columns]])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_draft_is_within_its_error(level, rng, monkeypatch, shape, order):
    monkeypatch.setattr(numpy_dense, "CACHED_ENTRIES", 0)
    n, p = shape
    X = rng.standard_cauchy(shape) * 10.0 ** rng.integers(-30, 30, p)
    # All small entries of the spike round to zero, and a constant column adds up their errors.
    X[:, 0], shift = 1, np.r_[0, X[0, 1:]]
    spike = np.r_[1, np.full(n - 1, 0.499 / 32767)]
    matrix, Z = as_matrix("X", np.asarray(X, order=order), HOST).shifted(shift, None), X - shift
    for weights in (None, rng.random(n) * (rng.random(n) < 0.8)):
        draft, s = matrix.quantized(weights), np.ones(n) if weights is None else weights
        for r in (rng.normal(size=n), Z[:, -1].copy(), np.ones(n), spike, np.zeros(n)):
            bound = draft.error * np.sqrt(s @ Z**2) * np.sqrt(s @ r**2)
            assert (np.abs(draft.rmatvec(r) - Z.T @ (s * r)) <= bound).all()
    assert draft.error < 1e-3


@pytest.mark.parametrize("order", "CF")
def test_rows_of_a_few_columns_do_not_copy_the_others(rng, order):
    X = np.array(rng.normal(size=(100, 2000)), order=order)
    part = as_matrix("X", X, HOST).take(np.array([7, 3]))
    tracemalloc.start()
    rows = part.rows(0, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(rows, X[:, [7, 3]])
    assert peak < X.nbytes / 20


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", range(2, 10))
def test_long_runs_of_short_rows(level, rng, p, dtype):
    X, shift = sample(rng, (2601, p), dtype), rng.normal(size=p)
    matrix, X = as_matrix("X", X, HOST).shifted(shift, None), X - shift
    check_operations(matrix, X, rng)
    w, y, some = rng.normal(size=p), rng.normal(size=2601), rng.integers(3, size=2601) * 1.0
    residual, products = matrix.residual(y, w, 0.5, some)
    np.testing.assert_allclose(residual, y - X @ w + 0.5, atol=1e-12)
    np.testing.assert_allclose(products, some * residual @ X, atol=1e-9)
    np.testing.assert_allclose(matrix.row_squares(w), X**2 @ w, atol=1e-12)
    np.testing.assert_allclose(matrix.weighted_gram(some).gram, X.T * some @ X, atol=1e-9)


@pytest.mark.parametrize("n", [0, 1, 257, 70_001])
def test_combinations_of_vectors(level, rng, n):
    a, b, c = rng.normal(size=(3, n))
    expected = 2 * a - b * c / 2 + c + 3
    terms = (2, a), (-0.5, b, c), (1, c)
    with tw.use_backend("array_api"):
        np.testing.assert_allclose(HOST.combine(*terms, constant=3), expected, atol=1e-14)
    assert HOST.dot(a, b) == pytest.approx(a @ b, abs=1e-10)
    assert HOST.combine(*terms, constant=3, out=c) is c
    np.testing.assert_allclose(c, expected, atol=1e-14)
