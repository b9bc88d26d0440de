"""The losses on any array-API library. Nothing here branches on the data or leaves the device."""

from collections.abc import Sequence
from math import nan, prod
from typing import Any

import numpy as np

from ..._typing import Array
from .arguments import Call
from .formulas import terms_of

# Pairs of quantile_huber that are held at once: 1 MB per float32 temporary.
_PAIRS = 2**18
# JAX traces the blocks and compiles each one, so it gets no more than this.
_TRACED_BLOCKS = 8


def evaluate(call: Call, grad: bool) -> tuple[Array, Array | None]:
    """The value, and the gradient if it is wanted."""
    space, xp = call.space, call.space.xp
    # NaN and infinity are answers here, and libraries built on NumPy would warn of them.
    with space.activate(), np.errstate(all="ignore"):
        arrays = [xp.astype(array, call.dtype, copy=False) for array in call.arrays]
        w = None if call.w is None else xp.astype(call.w, call.dtype, copy=False)
        if isinstance(call.delta, float):
            delta = space.asarray(call.delta, call.dtype)
        else:  # an array, whose value could not be checked
            delta = xp.astype(call.delta, call.dtype)
            arrays[1] = arrays[1] * xp.where(delta >= 0, xp.ones_like(delta), nan)
        terms, slopes = (_pairwise if call.pairwise else _weighted)(call, arrays, w, delta, grad)
        value = terms if call.reduction == "none" else _reduce(call, terms)
        return value, to_prediction(call, slopes / float(call.divisor)) if grad else None


def _reduce(call: Call, terms: Array) -> Array:
    """The mean or the sum."""
    xp, divisor = call.space.xp, float(call.divisor)
    total = xp.sum(terms)
    if divisor == 1:
        return total
    # Dividing first would underflow on tiny terms, so it serves only where the sum overflows.
    return xp.where(xp.isinf(total), xp.sum(terms / divisor), total / divisor)[()]


def to_prediction(call: Call, slopes: Array) -> Array:
    """Add up the slopes along the axes where the prediction is broadcast."""
    xp = call.space.xp
    summed = [i for i, n in enumerate(call.arrays[1].shape) if n != call.shape[i]]
    if summed:
        kept = [i for i in range(len(call.shape)) if i not in summed]
        slopes = _sum_last(xp, xp.permute_dims(slopes, (*kept, *summed)), len(summed))
    return slopes if slopes.shape == call.given[1] else xp.reshape(slopes, call.given[1])


def _sum_last(xp: Any, array: Array, count: int = 1) -> Array:
    """Sum over the last axes. NumPy adds pairwise only in memory order, hence the flattening."""
    shape = (*array.shape[:-count], prod(array.shape[-count:]))
    return xp.sum(xp.reshape(xp.reshape(array, (prod(shape),)), shape), axis=-1)


def _weighted(
    call: Call, arrays: Sequence[Array], w: Array | None, delta: Array, grad: bool
) -> tuple[Array, Array]:
    """The weighted terms, and their slopes or None."""
    xp = call.space.xp
    terms, slopes = terms_of(call.name, xp, delta, *arrays)
    if w is None:
        return terms, slopes() if grad else None
    # Only what would make 0·∞ or 0·NaN is removed: the other terms are the slopes in w.
    removed = (w == 0) & ~xp.isfinite(terms)
    if call.space.library not in ("numpy", "cupy"):
        # Automatic differentiation would meet them again on the way back. All losses accept ones.
        removed = removed | ((w == 0) & ~xp.isfinite(slopes()))
        terms, slopes = terms_of(call.name, xp, delta, *(xp.where(removed, 1.0, a) for a in arrays))
    return w * xp.where(removed, 0.0, terms), xp.where(w == 0, 0.0, w * slopes()) if grad else None


def _pairwise(
    call: Call, arrays: Sequence[Array], w: Array | None, delta: Array, grad: bool
) -> tuple[Array, Array]:
    """As `_weighted`, but summed over the targets, a block of them at a time."""
    xp = call.space.xp
    y, p, tau = arrays[0][..., None, :], arrays[1][..., None], arrays[2][..., None]
    w = None if w is None else w[..., None]
    width = max(1, _PAIRS // max(1, prod(call.shape)))
    if call.space.library == "jax":
        width = max(width, -(-y.shape[-1] // _TRACED_BLOCKS))

    def over(start: int, stop: int) -> tuple[Array, Array]:
        if stop - start <= width:
            terms, slopes = _weighted(call, (y[..., start:stop], p, tau), w, delta, grad)
            return _sum_last(xp, terms), _sum_last(xp, slopes) if grad else None
        # Halving keeps the rounding error logarithmic in the number of blocks.
        left, right = over(start, (start + stop) // 2), over((start + stop) // 2, stop)
        return left[0] + right[0], left[1] + right[1] if grad else None

    return over(0, y.shape[-1])
