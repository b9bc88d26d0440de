"""Seeded regression problems, each with a sparse truth and noise a third of its signal."""

import numpy as np
import scipy.sparse as sp


def correlated(n, p, rho=0.6):
    """Dense Gaussian columns, where columns i and j have correlation rho**abs(i - j)."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] *= np.sqrt(1 - rho**2)
        X[j] += rho * X[j - 1]
    X = np.ascontiguousarray(X.T)
    return X, target(X, rng.choice(p, min(p // 2, 50), replace=False), rng)


def text_like(n, p, words_per_row=100):
    """CSR word counts, where the frequency of a word falls as one over its rank."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n, dtype=np.int32), words_per_row)
    words = (p ** rng.random(len(rows))).astype(np.int32)
    X = sp.csr_array((np.ones(len(rows)), (rows, words)), shape=(n, p))
    X.data = np.log1p(X.data) * np.log1p(X.indices)
    return X, target(X, rng.choice(p // 20, p // 100, replace=False), rng)


def target(X, support, rng):
    signal = X[:, support] @ rng.standard_normal(len(support))
    return signal + signal.std() / 3 * rng.standard_normal(len(signal))
