"""Times the logistic kernels at every CPU level: pytest tests/benchmarks --benchmark-enable."""

import numpy as np
import pytest
import scipy.sparse as sp

from thalweg import _kernels
from thalweg._backends.matrices.scipy_formats import lines

N = 2**16


def test_evaluate(benchmark, level):
    ones = np.ones(N)
    rows = benchmark(_kernels.logistic.evaluate, ones, None, ones, ones, 1.0)
    assert rows[3] == pytest.approx(N * np.log1p(np.exp(-2)))


def test_entropy(benchmark, level):
    ones = np.ones(N)
    assert benchmark(_kernels.logistic.entropy, ones, None, ones, 0.5) == pytest.approx(
        N * np.log(2)
    )


def test_dual_sweep(benchmark, level, rng):
    n, p = 4000, 5000
    X = sp.random_array((n, p), density=0.01, format="csr", random_state=rng)
    y, state, w = rng.choice([-1.0, 1.0], n), np.repeat([[0.0], [0], [-1]], n, axis=1), np.zeros(p)
    arguments = (lines(X), rng.permutation(n), y, None, np.ones(1), state, w, 0.0, 0.0)
    benchmark(_kernels.dual_sweep.sweep, *arguments)
    np.testing.assert_allclose(w, X.T @ (y * state[0]), atol=1e-10)
