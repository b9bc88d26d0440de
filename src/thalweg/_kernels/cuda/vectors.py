"""Sums of float64 arrays."""

import cupy
import numpy as np

from ..._typing import Array
from .launch import Strided, lanes_for, shared_sums


def dots(A: Array, B: Array) -> Array:
    """Each row of A times the same row of B, or times B if that is a vector or 0-d."""
    (k, n), B = A.shape, cupy.broadcast_to(B, A.shape)
    arguments = Strided(A), Strided(B), n
    return shared_sums("vectors.dots", np.float64, (1, k), n, lanes_for(n), *arguments)[0]


def add_runs(values: Array, bounds: Array, longest: int) -> Array:
    """The sum of values[k, bounds[j]:bounds[j + 1]], for each k and j."""
    (k, length), runs = values.shape, len(bounds) - 1
    arguments = lanes_for(longest), values, length, bounds, runs
    totals = shared_sums("vectors.add_runs", np.float64, (1, k * runs), 0, *arguments)
    return totals.reshape(k, runs)
