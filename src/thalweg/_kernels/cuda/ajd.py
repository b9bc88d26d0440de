"""Factors a stack of symmetric float64 matrices."""

import cupy
import numpy as np

from ..._typing import Array, Floats
from .launch import WARP, launch


def log_dets(C: Array, shift: Floats) -> Array:
    """log det(C[i] - diag(shift)), or NaN where that is not positive definite."""
    (count, d), out = C.shape[:2], cupy.empty(len(C))
    scratch = cupy.empty((count, d * (d + 1) // 2)) if d > WARP else None
    launch("ajd.log_dets", np.float64, count * WARP, C, shift, count, d, scratch, out)
    return out
