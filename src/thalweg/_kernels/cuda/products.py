"""Launches the kernels that sum outer products over the rows of a matrix."""

from typing import Any

import cupy

from ..._typing import Array
from .launch import BLOCK, MAX_PARTIALS, WARP, add_rows, launch

# The sides that a block's square can have. Each is a build of its own.
WIDTHS = (8, 16, 32, 64)
# A block takes at least this many rows, to outweigh the writing of its square.
MIN_HEIGHT = 512
# About eight times the blocks that the largest cards hold at once, so that few wait for the last.
BLOCKS = 2048


def outer_sums(
    kernel: str, dtype: Any, sums: int, shape: tuple[int, int], start: int, *arguments: Any
) -> Array:
    """Run a kernel that ends in OUTER_SUMS, whose `arguments` end with `by_rows`.

    The result has `sums` rows of sums for columns[start:], and then those columns' products.
    """
    n, p = shape
    width = next((w for w in WIDTHS if p <= w and not start), WIDTHS[-1])
    squares, size = -(-p // width) * -(-(p - start) // width), (sums + p - start) * p
    if not squares:
        return cupy.zeros((sums, p))
    folds = max(WARP // width, 1)
    most = min(n // (folds * MIN_HEIGHT), BLOCKS * 4 // squares, BLOCKS, MAX_PARTIALS // size)
    chunks = max(most, 1)
    partials = cupy.empty((chunks * folds, sums + p - start, p))
    arguments = *arguments, n, p, start, -(-n // chunks), partials
    launch(kernel, dtype, chunks * squares * BLOCK, *arguments, width=width)
    return add_rows(partials)
