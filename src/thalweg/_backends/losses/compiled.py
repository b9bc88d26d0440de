"""The losses on NumPy: lays out arrays of any form for the Cython kernels."""

from math import isinf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _kernels
from ..._typing import Array
from . import generic
from .arguments import Call, slabs


def evaluate(call: Call, grad: bool) -> tuple[Array, Array | None]:
    """The value, and the gradient if it is wanted. No array may be empty."""
    total, terms, gradient = (_pairwise if call.pairwise else _pointwise)(call, grad)
    if terms is not None:
        return terms, gradient
    with np.errstate(all="ignore"):
        value = _without_overflow(call) if isinf(total) else total / call.divisor
        return call.dtype.type(value), gradient


def _pointwise(call: Call, grad: bool) -> tuple[float, Array, Array]:
    (y, p), w, shape = call.arrays, call.w, call.shape
    terms = gradient = None
    # The kernel walks in C order, so put the axes in the order of memory. Those that the gradient
    # is summed over go last.
    strides = (p if p.size >= y.size else y).strides
    axes = sorted(range(p.ndim), key=lambda i: (grad and p.shape[i] < shape[i], -abs(strides[i])))
    y, p, w = y.transpose(axes), p.transpose(axes), None if w is None else w.transpose(axes)
    if call.reduction == "none":
        terms = np.empty([shape[i] for i in axes], call.dtype)
    if grad:
        gradient = np.empty(p.shape, call.dtype)
    total = _kernels.pointwise.evaluate(
        call.name, y, p, w, call.delta, call.dtype, 1 / call.divisor, terms, gradient
    )
    back = [axes.index(i) for i in range(p.ndim)]
    return (
        total,
        None if terms is None else terms.transpose(back),
        None if gradient is None else gradient.transpose(back).reshape(call.given[1]),
    )


def _pairwise(call: Call, grad: bool) -> tuple[float, Array, Array]:
    (y, p, tau), w = call.arrays, call.w
    batch, n = call.shape[:-1], call.shape[-1]

    def packed(array: NDArray[Any], rows: tuple[int, ...], width: int) -> NDArray[Any]:
        if array.shape != (*rows, width):
            array = np.broadcast_to(array, (*rows, width))
        return np.require(array, call.dtype, ["C", "A"])

    def rows_of(array: NDArray[Any]) -> tuple[int, ...]:
        return array.shape[:-1] if prod(array.shape[:-1]) == 1 else batch

    terms = np.empty(call.shape, call.dtype) if call.reduction == "none" else None
    slopes = np.empty(call.shape, call.dtype) if grad else None
    total = _kernels.quantile_huber.evaluate(
        packed(y, rows_of(y), y.shape[-1]),
        packed(p, batch, n),
        packed(tau, rows_of(tau), n),
        None if w is None else packed(w, batch, w.shape[-1]),
        call.delta,
        1 / call.divisor,
        terms,
        slopes,
    )
    return total, terms, generic.to_prediction(call, slopes) if grad else None


def _without_overflow(call: Call) -> float:
    """The value again, in float64 and divided before it is added."""
    wide = call._replace(dtype=np.dtype(np.float64), reduction="none")
    if call.pairwise:
        return np.sum(_pairwise(wide, False)[1] / call.divisor)
    sums = []
    for y, p, w in slabs(*call.arrays, np.ones(()) if call.w is None else call.w):
        terms = _pointwise(wide._replace(arrays=[y, p], w=w, shape=y.shape), False)[1]
        sums.append(np.sum(terms / call.divisor))
    return np.sum(sums)
