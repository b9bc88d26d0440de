"""Passes over the float64 residuals of a Huber loss. `_backends/clipping.py` has the formulas."""

import cupy
import numpy as np

from ..._typing import Array
from .launch import block_sums, launch, threads_for


def sums(
    residual: Array,
    weights: Array | None,
    sharpness: Array | None,
    bound: float,
    change: Array | None,
    time: float,
) -> list[float]:
    arguments = residual, weights, sharpness, float(bound), change, float(time)
    return block_sums("clipping.sums", 7, len(residual), *arguments)


def linearise(
    residual: Array,
    weights: Array | None,
    sharpness: Array | None,
    guess: Array | None,
    width: float,
    limit: float,
    tilt: float,
    least_slack: float,
) -> tuple[Array, Array]:
    n, numbers = len(residual), map(float, (width, limit, tilt, least_slack))
    dual, curvature = cupy.empty(n), cupy.empty(n)
    arguments = residual, weights, sharpness, guess, *numbers, n, dual, curvature
    launch("clipping.linearise", np.float64, threads_for(n), *arguments)
    return dual, curvature
