"""ICA's passes over a block of sources."""

import cupy

from ..._typing import Array
from .launch import Strided
from .products import outer_sums


def scores(Y: Array, pairwise: bool) -> Array:
    """For C-ordered (samples, sources): the sums for each source, then the sums of outer products.

    `ica.cu` lists them. All are float64.
    """
    totals = outer_sums("ica.scores", Y.dtype, 4, Y.shape, 0, Strided(Y), 1)
    if not pairwise:
        return totals
    others = outer_sums("ica.pairwise", Y.dtype, 1, Y.shape, 0, Strided(Y), 1)
    return cupy.concatenate([totals, others[1:]])
