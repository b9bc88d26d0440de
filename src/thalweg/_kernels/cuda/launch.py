"""Builds the kernels and starts them. Grids depend on the shapes alone, and so do the sums."""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import cupy
import numpy as np

from ..._typing import Array

BLOCK, WARP = 256, 32
# About four times the threads that the largest cards hold at once, so that few wait for the last.
MAX_THREADS = 2**20
# A thread of an elementwise pass takes at least this many entries, which it loads together.
MIN_ENTRIES = 4
# A thread takes about this many terms of a sum, or more, before the sum is shared with others:
# within a warp, and through memory.
LANE_TERMS, CHUNK_TERMS = 8, 64
C_TYPES = {"float32": "float", "float64": "double"}


class Strided(NamedTuple):
    """Marks a matrix, or None, that a kernel reads in place."""

    matrix: Array | None


def source(file: str, dtype: str) -> str:
    """All that the compiler is given for the kernels of one file, with data of this dtype."""
    texts = (files(__package__).joinpath(name).read_text() for name in ("common.cuh", f"{file}.cu"))
    constants = f"constexpr int BLOCK = {BLOCK}, WARP = {WARP};"
    return "\n".join([f"typedef {C_TYPES[dtype]} real;", constants, *texts])


@cache
def _compiled(kernel: str, dtype: Any) -> Any:
    file, name = kernel.split(".")
    return cupy.RawKernel(source(file, np.dtype(dtype).name), name)


def launch(kernel: str, dtype: Any, threads: int, *arguments: Any) -> None:
    """Queue "file.function" on at least this many threads.

    A kernel sees only an array's address, so arrays are made contiguous and host arrays are moved.
    CuPy passes None as a null pointer, an int as a long long and a float as a double.
    """
    passed: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Strided):
            X = argument.matrix
            passed += [None, 0, 0] if X is None else [X, *(s // X.itemsize for s in X.strides)]
        elif isinstance(argument, (cupy.ndarray, np.ndarray)):
            passed.append(cupy.asarray(argument, order="C"))
        else:
            passed.append(argument)
    if threads:
        _compiled(kernel, dtype)((blocks_for(threads),), (BLOCK,), tuple(passed))


def blocks_for(threads: int) -> int:
    return -(-threads // BLOCK)


def threads_for(entries: int) -> int:
    """For an elementwise pass."""
    return min(-(-entries // MIN_ENTRIES), MAX_THREADS)


def lanes_for(terms: float) -> int:
    """How many neighbouring threads share a sum whose terms are neighbours in memory."""
    return min(WARP, 1 << max(int(terms // LANE_TERMS).bit_length() - 1, 0))


def shared_sums(
    kernel: str, dtype: Any, shape: tuple[int, int], terms: int, lanes: int, *arguments: Any
) -> Array:
    """Run a kernel that ends in SHARED_SUMS, for totals of shape (sums, outputs).

    `terms` is the length of each sum. With 0, no sum is shared beyond its `lanes`.
    """
    groups = max(shape[1] * lanes, 1)
    chunks = max(1, min(MAX_THREADS // groups, terms // (lanes * CHUNK_TERMS)))
    partials = cupy.empty((chunks, *shape))
    launch(kernel, dtype, shape[1] * lanes * chunks, *arguments, shape[1], lanes, chunks, partials)
    return add_rows(partials)


def block_sums(kernel: str, sums: int, n: int, *arguments: Any) -> list[float]:
    """Run a float64 kernel that sums over n rows, and bring its totals to the host."""
    threads = threads_for(n)
    partials = cupy.empty((blocks_for(threads), sums))
    launch(kernel, np.float64, threads, *arguments, n, partials)
    return add_rows(partials).get().tolist()


def add_rows(partials: Array) -> Array:
    """The sum over the first axis. CuPy's own would give a few long sums only a few blocks."""
    rows, width = len(partials), partials.size // len(partials)
    if rows == 1:
        return partials[0]
    totals = shared_sums("vectors.add_rows", np.float64, (1, width), rows, 1, partials, rows)
    return totals.reshape(partials.shape[1:])
