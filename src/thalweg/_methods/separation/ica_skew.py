"""The way out of extended ICA's false minima among skewed sources, such as on/off signals.

log cosh is even, so it can be nearly blind to such a source, and find a local minimum in a mixture
of several. Third moments tell: mean(a² b) is zero if a and b are independent. Where it is not,
those sources are separated afresh by the fixed-point iteration for skewness, w <- mean(y (w·y)²).
"""

import math

import numpy as np

from ..._backends.signals import Scores
from ..._kernels.threads import serial_blas
from ..._typing import Floats, Indices
from .whitening import eigenvectors, inverse_root, nearest_orthogonal

# The samples that are looked at. With so many, an even mixture of two sources of skewness 0.4 has
# a third moment of about nine standard errors.
SAMPLES = 8192
# A moment counts if it is this many standard errors from zero.
SIGNIFICANT = 5.0
# log cosh needs no help with a source for which mean(1 - t² - t·y) exceeds this, with t = tanh(y).
# That is 0 for a Gaussian source, and 0.14 for a Laplacian one.
CLEARLY_PEAKED = 0.1
# Mixtures are nearer to Gaussian than their parts, so at least this share of them is not so peaked.
WEAK_SHARE = 1 / 3
# The iteration converges quadratically near a separation, and the descent finishes the job.
STEPS = 6
# Unmixing cuts the largest moment by this factor. On EEG and image patches it does not fall at all.
MIN_REDUCTION = 3


def suspects(sums: Scores, count: int) -> Indices:
    """Of white sources, the pairs that depend on each other and are not both clearly peaked."""
    assert sums.pairwise is not None
    weak = sums.slope - sums.moments.diagonal() < CLEARLY_PEAKED
    # Both terms are zero for independent sources, with standard errors under 0.2 and 0.5 over √n.
    shared = np.abs(sums.moments) + np.abs(sums.pairwise - sums.slope[:, None])
    linked = (shared + shared.T > SIGNIFICANT / 2 / math.sqrt(count)) & (weak | weak[:, None])
    np.fill_diagonal(linked, False)
    found = np.flatnonzero(linked.any(axis=0))
    return found if weak[found].sum() >= WEAK_SHARE * len(found) else found[:0]


def coskewed(Y: Floats) -> Indices:
    """The sources, which are the rows of Y, whose third moments show that they are mixed."""
    linked = _coskewness(Y) > SIGNIFICANT
    return np.flatnonzero((linked | linked.T).any(axis=0))


@serial_blas()
def separated(Y: Floats) -> Floats | None:
    """The matrix that turns the rows of Y into the most skewed white sources, if that unmixes them.

    It does not if they depend on one another in any case, as recorded signals mostly do.
    """
    whitener = inverse_root(np.cov(Y))
    Z = (whitener @ (Y - Y.mean(axis=1, keepdims=True))).astype(np.float32)
    # For independent sources, mean((u·z)·z·z') has them for eigenvectors, whatever u is.
    u = np.random.default_rng(0).standard_normal(len(Z), np.float32)
    W = eigenvectors(((u @ Z) * Z @ Z.T).astype(np.float64))[1].T
    for _ in range(STEPS):
        W = nearest_orthogonal(((W.astype(np.float32) @ Z) ** 2 @ Z.T).astype(np.float64))
    after, before = _coskewness(W @ Z).max(), _coskewness(Y).max()
    return W @ whitener if after < max(SIGNIFICANT, before / MIN_REDUCTION) else None


@serial_blas()
def _coskewness(Y: Floats) -> Floats:
    """abs(cov(a², b)) in standard errors, for each pair of distinct rows."""
    Y = (Y - Y.mean(axis=1, keepdims=True)).astype(np.float32)
    Q = Y * Y - np.mean(Y * Y, axis=1, keepdims=True)
    scores = np.abs(Q @ Y.T) / np.sqrt((Q * Q) @ (Y * Y).T)
    np.fill_diagonal(scores, 0)
    return np.nan_to_num(scores)
