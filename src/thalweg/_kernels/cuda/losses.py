"""Launches the losses. Nothing here waits for the device."""

from typing import Any, NamedTuple

import cupy

from ..._typing import Array
from .launch import BLOCK, MAX_THREADS, Strided, blocks_for, lanes_for, launch, threads_for


class Request(NamedTuple):
    """What is wanted of a loss whose arguments are matrices of one dtype."""

    delta: Array  #: a float, or a 0-d array of that dtype
    divisor: int
    total: bool  #: whether to sum the terms
    slopes: bool


def pointwise(name: str, y: Array, p: Array, w: Array | None, request: Request) -> list[Array]:
    """The value or the terms, and the slopes or None. The arguments have one shape."""
    flat = all(array is None or array.flags.c_contiguous for array in (y, p, w))
    arguments = Strided(y), Strided(p), Strided(w)
    return _run(name, p, threads_for(p.size), 0 if flat else p.shape[1], request, *arguments)


def quantile_huber(
    y: Array, p: Array, tau: Array, w: Array | None, request: Request
) -> list[Array]:
    """As `pointwise`, but y has a width of its own."""
    targets = y.shape[1]
    lanes = lanes_for(targets) if p.size < MAX_THREADS else 1
    arguments = Strided(y), Strided(p), Strided(tau), Strided(w), targets, lanes
    return _run("quantile_huber", p, p.size * lanes, p.shape[1], request, *arguments)


def _run(
    name: str, p: Array, threads: int, width: int, request: Request, *arguments: Any
) -> list[Array]:
    delta, divisor, total, _ = request
    terms = None if total else cupy.empty(p.shape, p.dtype)
    slopes = cupy.empty(p.shape, p.dtype) if request.slopes else None
    partials = cupy.empty((blocks_for(threads), 2)) if total else None
    deltas = (None, delta) if isinstance(delta, float) else (delta, 0.0)
    wanted = *deltas, 1 / divisor, p.size, width, terms, slopes, partials
    launch(f"losses.{name}", p.dtype, threads, *arguments, *wanted)
    if partials is None:
        return [terms, slopes]
    value = cupy.empty((), p.dtype)
    launch("losses.finish", p.dtype, BLOCK, partials, len(partials), float(divisor), value)
    return [value, slopes]
