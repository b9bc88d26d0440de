"""The operations that logistic fits add to the backends, against plain formulas."""

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from thalweg._backends.dispatch import HOST
from thalweg._backends.matrices import as_matrix

LAYOUTS = [np.ascontiguousarray, np.asfortranarray, sp.csr_array, sp.csc_array]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", ["auto", "array_api"])
def test_row_squares(level, rng, layout, dtype, code):
    X = (rng.normal(size=(131, 21)) * (rng.random((131, 21)) < 0.5)).astype(dtype)
    factors, columns = rng.random(21), np.array([7, 2, 20])
    with tw.use_backend(code):
        matrix = as_matrix("X", layout(X), HOST)
    squares = X.astype(float) ** 2
    np.testing.assert_allclose(matrix.row_squares(factors), squares @ factors, rtol=1e-13)
    part = matrix.take(columns).row_squares(factors[:3])
    np.testing.assert_allclose(part, squares[:, columns] @ factors[:3], rtol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(13, 5), (9000, 11), (1500, 200)])
def test_gram_of_a_sample(level, rng, layout, shape):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    weights = rng.random(shape[0]) * (rng.random(shape[0]) < 0.4)
    moments = as_matrix("X", layout(X), HOST).moments_with_gram(y, weights)
    np.testing.assert_allclose(moments.gram, (X.T * weights) @ X, atol=1e-10)
    np.testing.assert_allclose(moments.products, (weights * y) @ X, atol=1e-10)
    np.testing.assert_allclose(moments.sums, weights @ X, atol=1e-10)
