"""Sums of products whose terms cancel, without the rounding that would swamp them."""

from itertools import chain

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
    """y - X @ w - intercept, as if in twice the precision. It is slow, so X should be narrow."""
    pieces = []
    for start, stop in X.row_ranges():
        block, total, lost = X.rows(start, stop), y[start:stop], 0.0
        terms = (
            -u * v for j in range(len(w)) for u in halves(block[:, j]) for v in halves(float(w[j]))
        )
        for term in chain([-intercept], terms):
            new = total + term  # Knuth's two-sum keeps what this rounds away
            part = new - total
            total, lost = new, lost + ((total - (new - part)) + (term - part))
        pieces.append(total + lost)
    return X.space.xp.concat(pieces)
