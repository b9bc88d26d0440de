"""The rows of a logistic fit and of its dual. Vectors are float64, and y is ±1."""

from typing import Any

import cupy

from ..._typing import Array
from .launch import block_sums


def evaluate(
    y: Array, weights: Array | None, start: Array, direction: Array, t: float
) -> tuple[Any, ...]:
    """The fields of `Rows` at z = start + t * direction."""
    vectors = [cupy.empty(len(y)) for _ in range(3)]
    arguments = y, weights, start, direction, float(t), *vectors
    return *vectors, *block_sums("logistic.evaluate", 5, len(y), *arguments)


def entropy(y: Array, weights: Array | None, u: Array, factor: float) -> float:
    """The weighted sum of the binary entropies of factor * y * u / weights."""
    return block_sums("logistic.entropy", 1, len(y), y, weights, u, float(factor))[0]
