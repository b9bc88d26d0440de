"""Residuals whose terms cancel, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from thalweg._backends.matrices import as_matrix
from thalweg._backends.space import HOST
from thalweg._methods import exact


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, sp.csc_array])
def test_residual(rng, store):
    X = rng.normal(size=(30, 6)) * (rng.random((30, 6)) < 0.4)
    w = 1e9 * rng.normal(size=6)
    y = X @ w + 0.3
    expected = [
        Fraction(t)
        - Fraction(0.25)
        - sum(Fraction(a) * Fraction(b) for a, b in zip(row, w, strict=True))
        for t, row in zip(y, X, strict=True)
    ]
    found = exact.residual(as_matrix("X", store(X), HOST), y, w, 0.25)
    assert_allclose(found, np.array(expected, float), rtol=1e-15)
