"""The way out of extended ICA's false minima, where two sources are left evenly mixed.

Such mixtures are nearly Gaussian, so they can be taken for the wrong kind of source, and under that
sign they are a local minimum. Turning the pair by 45° shows it (Tichavský, Koldovský and Oja 2006).
"""

import numpy as np

from ..._backends.signals import Scores, Signals
from ..._typing import Floats, Indices

# The mean of log cosh over a standard normal variable, by quadrature.
GAUSSIAN_LOG_COSH = 0.374567207491438
# A turn must take a pair this much further from Gaussian, over sqrt(samples). The sampling error of
# the mean of log cosh is about 0.08 in those units, for a Gaussian source of unit variance.
SIGNIFICANT = 0.3


def untangled(signals: Signals, W: Floats, covariance: Floats, sums: Scores) -> Floats | None:
    """W with its evenly mixed pairs turned, or None if it has none.

    `covariance` is that of the sources. `sums` are their scores at unit variance.
    """
    deviations = np.sqrt(covariance.diagonal())
    unit = W / deviations[:, None]
    a, b = _suspects(sums)
    if not len(a):
        return None
    correlation = covariance[a, b] / (deviations[a] * deviations[b])
    signs = np.array([1, -1])[:, None, None]
    turn = (unit[a] + signs * unit[b]) / np.sqrt(2 + 2 * signs * correlation[:, None])
    before, after = (_contrast(signals, pairs) for pairs in (unit[[a, b]], turn))
    better = after > before + SIGNIFICANT / np.sqrt(signals.count)
    if not better.any():
        return None
    W = W.copy()
    W[a[better]], W[b[better]] = turn[:, better]
    return W


def _suspects(sums: Scores) -> tuple[Indices, Indices]:
    """Disjoint pairs that are further from independent than from Gaussian, the worst first."""
    assert sums.pairwise is not None
    # By Stein's lemma, `own` is zero for a Gaussian source. `shared` is zero for independent ones.
    own = np.abs(sums.slope - sums.moments.diagonal())
    shared = np.abs(sums.moments) + np.abs(sums.pairwise - sums.slope[:, None])
    excess = np.triu((shared + shared.T) / 2 - own - own[:, None], 1)
    pairs = []
    while excess.max() > 0:
        pair = list(divmod(int(excess.argmax()), len(own)))
        excess[pair] = excess[:, pair] = 0
        pairs.append(pair)
    a, b = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return a, b


def _contrast(signals: Signals, pairs: Floats) -> Floats:
    """How far from Gaussian each pair of sources is, for rows of shape (2, pairs, k)."""
    log_cosh = signals.draft_scores(np.concatenate(pairs), 1, False).log_cosh
    return np.abs(log_cosh - GAUSSIAN_LOG_COSH).reshape(2, -1).sum(axis=0)
