"""ICA's pass over a block of sources."""

import cupy
import numpy as np

from ..._typing import Array
from .launch import shared_sums


def scores(Y: Array, pairwise: bool) -> Array:
    """The sums behind `Scores` for (samples, sources), as the rows of one float64 array."""
    (n, k), T = Y.shape, cupy.empty(Y.shape, Y.dtype)
    slopes, squares = (cupy.empty(Y.shape, Y.dtype) if pairwise else None for _ in range(2))
    sums = shared_sums("ica.scores", Y.dtype, (4, k), n, 1, Y, T, slopes, squares, n)
    moments = (T.T @ Y).astype(np.float64, copy=False)
    # The diagonal's terms all have one sign, so a long sum of them in float32 loses digits.
    cupy.fill_diagonal(moments, sums[3])
    products = [] if slopes is None else [slopes.T @ squares]
    return cupy.concatenate([sums[:3], moments, *products])
