"""The kernels that stand in for NumPy on short vectors, against NumPy and exact sums."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thalweg import _kernels
from thalweg._backends.matrices.array_api import ArrayApiMatrix
from thalweg._backends.matrices.numpy_dense import NumpyMatrix
from thalweg._backends.space import HOST


@pytest.mark.parametrize("n", [0, 1, 7, 256, 257, 511, 512, 513, 5000])
@pytest.mark.parametrize("order", "CF")
def test_sums_of_any_length_and_layout(level, n, order):
    A, B = (np.asarray(M, order=order) for M in np.random.default_rng(n).random((2, 3, n)))
    assert_allclose(HOST.sum(A[1]), math.fsum(A[1]), rtol=2e-15)
    assert_allclose(HOST.row_sums(A), [[math.fsum(a)] for a in A], rtol=2e-15)
    for other in B, B[0]:
        assert_allclose(HOST.dots(A, other), [math.fsum(row) for row in A * other], rtol=2e-15)


@pytest.mark.parametrize("values", [[], [0.0], [0.0, 2.0], [np.nan, -1.0], [[True], [False]]])
def test_any_and_all(values):
    array = np.array(values)
    assert (HOST.any(array), HOST.all(array)) == (array.any(), array.all())


def test_largest_ratio_keeps_nan(level):
    largest, a = _kernels.reductions.largest_ratio, np.array([1.0, 0.0, 3.0])
    assert largest(a, np.array([0.25, 1.0, np.inf])) == 4
    assert math.isnan(largest(a, np.array([1.0, 0.0, 1.0])))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_rough_centre(level, dtype, order):
    X = np.asarray(np.random.default_rng(0).normal(size=(9, 30)), dtype, order)
    columns, shift = np.arange(29, 0, -2), np.arange(15.0)
    expected = np.median(X[[0, 4, 8]][:, columns], axis=0) - shift
    for kind in NumpyMatrix, ArrayApiMatrix:
        assert_array_equal(kind(X, HOST, columns, shift).rough_centre(), expected)


def test_centring_the_last_rows_of_a_gram_matrix(level):
    X = np.random.default_rng(0).normal(1, size=(20, 5))
    Z, rows = X - X.mean(axis=0), X[:, 2:].T @ X
    mean, variation = _kernels.centring.mean_and_variation(X.sum(0), (X.T @ X).diagonal(), 20)
    _kernels.centring.centre_gram(rows, mean, 20)
    assert_allclose(variation, (Z * Z).sum(axis=0))
    assert_allclose(rows, Z[:, 2:].T @ Z)
