"""Sums of float64 arrays, and counts."""

import cupy
import numpy as np

from ..._typing import Array
from .launch import Strided, block_partials, lanes_for, shared_sums


def dot_parts(a: Array, b: Array | None = None) -> Array:
    """Numbers that add up to a @ b, or to sum(a)."""
    return block_partials("vectors.dot", 1, a.size, a, b)


def count_parts(mask: Array) -> Array:
    """Numbers that add up to that of the entries which are true, or not zero."""
    return block_partials("vectors.count", 1, mask.size, mask.astype(bool, copy=False))


def dots(A: Array, B: Array) -> Array:
    """Each row of A times the same row of B, or times B if that is a vector or 0-d."""
    (k, n), B = A.shape, cupy.broadcast_to(B, A.shape)
    arguments = Strided(A), Strided(B), n
    return shared_sums("vectors.dots", np.float64, (1, k), n, lanes_for(n), *arguments)[0]


def add_runs(values: Array, bounds: Array, terms: float) -> Array:
    """The sum of values[k, bounds[j]:bounds[j + 1]], for each k and j. They have about `terms`."""
    k, runs = len(values), len(bounds) - 1
    arguments = lanes_for(terms), Strided(values), bounds, runs
    totals = shared_sums("vectors.add_runs", np.float64, (1, k * runs), 0, *arguments)
    return totals.reshape(k, runs)
