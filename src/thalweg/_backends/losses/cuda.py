"""The losses on CuPy: views arrays of any form as the matrices that the CUDA kernels read."""

from math import prod

from ..._typing import Array
from . import generic
from .arguments import Call, Shape


def evaluate(call: Call, grad: bool) -> tuple[Array, Array | None]:
    """The value, and the gradient if it is wanted. No array may be empty."""
    xp, kernels, shape = call.space.xp, call.space.kernels.losses, call.shape
    p, total = call.arrays[1], call.reduction != "none"
    # The kernels walk in C order, so a prediction in Fortran's is transposed, and the rest with it.
    flip = not call.pairwise and p.flags.f_contiguous and not p.flags.c_contiguous
    walked = shape[::-1] if flip else shape
    # The weights' axis is kept apart from the others, since it could only join them in a copy.
    rows = prod(walked[:-1] if call.pairwise or flip else walked[:1])

    def matrix(array: Array | None, full: Shape = walked) -> Array | None:
        if array is None:
            return None
        array = array.T if flip else array
        array = array if array.dtype == call.dtype else array.astype(call.dtype)
        return (array if array.shape == full else xp.broadcast_to(array, full)).reshape(rows, -1)

    def restored(array: Array) -> Array:
        return array.reshape(walked).T if flip else array.reshape(walked)

    with call.space.activate():
        delta = call.delta if isinstance(call.delta, float) else call.delta.astype(call.dtype)
        request, y = kernels.Request(delta, call.divisor, total, grad), call.arrays[0]
        others = [matrix(array) for array in (*call.arrays[1:], call.w)]
        if call.pairwise:
            targets = matrix(y, (*shape[:-1], y.shape[-1]))
            value, slopes = kernels.quantile_huber(targets, *others, request)
        else:
            value, slopes = kernels.pointwise(call.name, matrix(y), *others, request)
        gradient = generic.to_prediction(call, restored(slopes)) if grad else None
        return value if total else restored(value), gradient
