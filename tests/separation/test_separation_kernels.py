"""Each compiled pass gives what the array-API code gives, at every CPU level."""

import numpy as np
import pytest
import scipy.linalg

from tests.support.separation_checks import covariances
from thalweg import _kernels
from thalweg._backends.matrices import as_matrix
from thalweg._backends.signals import CompiledSignals, Signals
from thalweg._backends.space import HOST
from thalweg._backends.stacks import CompiledStack, Stack

SIZES = [1, 2, 7, 17, 33, 50, 70]  # every width of tile, in both precisions


def assert_all_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("k", SIZES)
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f4", "C"), ("f4", "F")])
def test_signals(level, rng, monkeypatch, k, dtype, order):
    monkeypatch.setattr("thalweg._backends.signals.MIN_FOLDED", 0 if order == "C" else 1002)
    d = k + 3
    X = np.asarray(rng.laplace(size=(1001, d)) + 2, dtype, order=order)
    samples = as_matrix("X", X, HOST).shifted(np.full(d, 2.0), None)
    fast, plain = CompiledSignals(samples), Signals(samples)
    K, W = rng.normal(size=(k, d)) / d**0.5, rng.normal(size=(k, k)) / k**0.5
    for size in 1e-9, 1, 1e4:
        assert_all_close(
            fast.scores(size * K, True), plain.scores(size * K, True), 1e-13 + 1e-11 * size
        )
    np.testing.assert_allclose(fast.store_white(K, True), plain.store_white(K, True), atol=1e-13)
    assert_all_close(fast.white_scores(W, 1, True), plain.scores(W @ K, True), 2e-6)
    every_fifth = Signals(as_matrix("X", X[::5], HOST).shifted(samples.shift, None))
    assert_all_close(fast.white_scores(W, 5, True), every_fifth.scores(W @ K, True), 2e-6)


@pytest.mark.parametrize("k", SIZES)
def test_stack(level, rng, k):
    C = covariances(rng, k, k, 37, noise=1, A=np.eye(k))[0]
    W, w, v = rng.normal(size=(k, k)), rng.uniform(size=37), rng.uniform(size=k)
    fast, plain = CompiledStack(C, HOST), Stack(C, HOST)
    assert_all_close(fast.ratios(W, w, 1 - w), plain.ratios(W, w, 1 - w), 1e-12)
    for shift in 0 * v, v:  # the second leaves some matrices indefinite
        np.testing.assert_allclose(fast.log_dets(shift), plain.log_dets(shift), atol=1e-9)

    C = C + rng.normal(size=C.shape)
    fast, plain = CompiledStack(C, HOST), Stack(C, HOST)
    np.testing.assert_allclose(fast.asymmetry(v), plain.asymmetry(v), rtol=1e-13)
    rows = W[: k // 2 + 1]
    assert_all_close(fast.congruence(rows, w)._C, plain.congruence(rows, w)._C, 1e-12)


@pytest.mark.parametrize("k", SIZES)
@pytest.mark.parametrize("size", [0, 1e-9, 1e-2, 3])
def test_advance_is_the_matrix_exponential(level, rng, k, size):
    E, W = rng.normal(size=(2, k, k)) / k**0.5
    expected = scipy.linalg.expm(size * E) @ W
    np.testing.assert_allclose(_kernels.relative.advance(size * E, W), expected, atol=1e-12)


def test_blocks_are_lifted_and_inverted(level, rng):
    H, floor = rng.uniform(0.2, 3, (5, 5)), rng.uniform(0.1, 1, (5, 5))
    floor = (floor + floor.T) / 2
    own, mirror = _kernels.relative.inverse_blocks(H, floor)
    np.testing.assert_allclose(own.diagonal(), 1 / (H.diagonal() + 1))
    for a, b in zip(*np.nonzero(1 - np.eye(5)), strict=True):
        block = np.array([[H[a, b], 1], [1, H[b, a]]])
        block += max(floor[a, b] - np.linalg.eigvalsh(block)[0], 0) * np.eye(2)
        np.testing.assert_allclose([own[a, b], mirror[a, b]], np.linalg.inv(block)[0])


def test_direction_is_the_bfgs_update(level, rng):
    own, mirror, gradient = rng.uniform(size=(3, 3, 3))
    transpose = np.eye(9).reshape(3, 3, 9).swapaxes(0, 1).reshape(9, 9)
    inverse, memory = np.diag(own.ravel()) + mirror.reshape(9, 1) * transpose, []
    for s, y in rng.uniform(size=(4, 2, 9)):
        memory.append((s.reshape(3, 3), y.reshape(3, 3), s @ y))
        V = np.eye(9) - np.outer(y, s) / (s @ y)
        inverse = V.T @ inverse @ V + np.outer(s, s) / (s @ y)
    step = _kernels.relative.direction(gradient, own, mirror, memory)
    np.testing.assert_allclose(step.ravel(), -inverse @ gradient.ravel())
