"""Times the passes of ICA and AJD: pytest tests/benchmarks --benchmark-enable."""

import numpy as np
import pytest

from thalweg import _kernels


@pytest.mark.parametrize("k", [32, 64])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_ica_scores(benchmark, level, precision, k):
    X, shift = np.ones((20_000, k), precision), np.zeros(k) if precision == "float64" else None
    sums = benchmark(_kernels.ica.scores, X, shift, np.eye(k), False)
    assert sums[0] == pytest.approx(len(X) * np.log(np.cosh(1)), rel=1e-5)


def test_ica_copy(benchmark, level, rng):
    X, Y = rng.normal(size=(20_000, 64)), np.zeros((20_000, 64), np.float32)
    benchmark(_kernels.ica.copy, X, np.zeros(64), np.eye(64), Y, False)
    assert (X.astype(np.float32) == Y).all()


def test_ajd_ratios(benchmark, level):
    C, weights = np.tile(2 * np.eye(60), (200, 1, 1)), np.full(200, 1 / 200)
    sums = benchmark(_kernels.ajd.ratios, C, np.eye(60), weights, weights)
    assert sums[0] == pytest.approx(np.log(2))


def test_ajd_log_dets(benchmark, level):
    C = np.tile(np.eye(60) + 1, (200, 1, 1))
    assert benchmark(_kernels.ajd.log_dets, C, np.zeros(60)) == pytest.approx(np.log(61))


def test_advance(benchmark, level):
    W = benchmark(_kernels.relative.advance, np.eye(64) / 100, np.eye(64))
    assert W.diagonal() == pytest.approx(np.exp(0.01))
