"""Sums of products whose terms cancel, without the rounding that would swamp them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from .._backends.matrices import Matrix
from .._typing import Array, Floats


def halves(x: Array) -> tuple[Array, Array]:
    """Two parts of 26 bits that sum to x, so that their products are exact (Veltkamp)."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def product_terms(a: Floats, b: Floats) -> list[float]:
    """Terms that sum to a @ b exactly."""
    return np.ravel([u * v for u in halves(a[b != 0]) for v in halves(b[b != 0])]).tolist()


def residual(X: Matrix, y: Array, w: Floats, intercept: float) -> Array:
    """y - X @ w - intercept, as if in twice the precision. It is slow, so rows should be short."""
    if (sparse := X.sparse_copy()) is not None:
        return X.space.asarray(_subtract(X.space.to_host(y), intercept, _entries(sparse, w)))
    pieces = []
    for start, stop in X.row_ranges():
        block = X.rows(start, stop)
        pairs = ((block[:, j], float(w[j])) for j in range(len(w)))
        pieces.append(_subtract(y[start:stop], intercept, pairs))
    return X.space.xp.concat(pieces)


def _entries(sparse: Any, w: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The first entry of each row of a CSR matrix, then the second and so on, with their w."""
    lengths = np.diff(sparse.indptr)
    for k in range(lengths.max(initial=0)):
        places = np.where(k < lengths, sparse.indptr[:-1] + k, 0)
        yield np.where(k < lengths, sparse.data[places], 0), w[sparse.indices[places]]


def _subtract(total: Array, intercept: float, pairs: Iterable[tuple[Array, Array]]) -> Array:
    """The total, less the intercept and the product of each pair."""
    lost, terms = 0.0, (-u * v for a, b in pairs for u in halves(a) for v in halves(b))
    for term in chain([-intercept], terms):
        new = total + term  # Knuth's two-sum keeps what this rounds away
        part = new - total
        total, lost = new, lost + ((total - (new - part)) + (term - part))
    return total + lost
