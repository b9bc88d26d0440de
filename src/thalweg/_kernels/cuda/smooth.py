"""The rows of a smooth data term and of its dual. Vectors are float64."""

from typing import Any

import cupy

from ..._typing import Array
from .launch import block_sums


def evaluate(datafit: tuple[Any, ...], start: Array, direction: Array, t: float) -> tuple[Any, ...]:
    """The fields of `Derivatives` at z = start + t * direction."""
    vectors = [cupy.empty(len(start)) for _ in range(3)]
    arguments = *datafit, start, direction, float(t), *vectors
    return *vectors, *block_sums("smooth.evaluate", 5, len(start), *arguments)


def fenchel_gap(datafit: tuple[Any, ...], z: Array, u: Array, scale: float) -> float:
    """The data term's bracket of the gap, at the dual point scale * u."""
    return block_sums("smooth.fenchel_gap", 1, len(z), *datafit, z, u, float(scale))[0]


def predict(datafit: tuple[Any, ...], z: Array, *others: Any) -> tuple[Any, ...]:
    """`SmoothDatafit.predict`."""
    u, (*vectors, offset) = cupy.empty(len(z)), others
    return u, *block_sums("smooth.predict", 3, len(z), *datafit, z, *vectors, float(offset), u)
