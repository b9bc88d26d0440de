"""The losses on PyTorch's tensors, by the Cython or the CUDA kernels. Importing this imports it.

The kernels give the value and its gradient in the prediction. Other derivatives, and whatever
PyTorch traces or transforms, are left to the generic code.
"""

from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ..._typing import Array
from ..dlpack import ViewedSpace
from ..space import HOST
from . import compiled, cuda, generic
from .arguments import Call

# A gradient of up to this many entries is saved too, since a second call would cost more than it.
MAX_SAVED_GRADIENT = 2**16


def serves(call: Call, grad: bool) -> bool:
    """Whether the kernels can stand for the formula."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not isinstance(call.delta, float):
        return False
    if isinstance(call.space, ViewedSpace):
        # A CUDA graph would go on writing to memory that CuPy has taken back.
        reachable = not torch.cuda.is_current_stream_capturing()
    else:
        reachable = call.space.device.type == "cpu" and HOST.compiled
    y, p, *others = tensors = [*call.arrays, *([] if call.w is None else [call.w])]
    if not (reachable and all(map(_is_plain, tensors))):
        return False
    if not torch.is_grad_enabled():
        return True
    if p.requires_grad and (grad or (call.reduction == "none" and p.shape != call.shape)):
        return False
    return not any(tensor.requires_grad for tensor in (y, *others))


def evaluate(call: Call, grad: bool) -> tuple[Array, Array | None]:
    """The value, and the gradient if it is wanted."""
    if torch.is_grad_enabled() and call.arrays[1].requires_grad:
        return _Loss.apply(call._replace(arrays=[], w=None), call.w, *call.arrays), None
    return _by_kernels(call, grad)


class _Loss(torch.autograd.Function):
    """It saves its inputs. A kernel finds a large gradient about as fast as it could be read."""

    @staticmethod
    def forward(context: Any, call: Call, w: Array | None, *arrays: Array) -> Array:
        small = arrays[1].numel() <= MAX_SAVED_GRADIENT
        value, gradient = _by_kernels(call._replace(arrays=list(arrays), w=w), small)
        context.call = call
        context.save_for_backward(gradient, w, *arrays)
        return value

    @staticmethod
    def backward(context: Any, upstream: Array) -> tuple[Array | None, ...]:
        gradient, w, *arrays = context.saved_tensors
        call, p = context.call._replace(arrays=arrays, w=w), arrays[1]
        if torch.is_grad_enabled():  # the gradient is to be differentiated in its turn
            value = generic.evaluate(call, False)[0]
            (gradient,) = torch.autograd.grad(value, p, upstream, create_graph=True)
        else:
            if gradient is None:
                summed = call._replace(reduction="sum") if call.reduction == "none" else call
                gradient = _by_kernels(summed, True)[1]
            gradient = gradient.reshape(p.shape) * upstream
        return None, None, None, gradient, *[None] * (len(arrays) - 2)


def _is_plain(tensor: Array) -> bool:
    """Whether it has entries in memory, and no subclass or transformation is watching it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.numel() > 0
        and torch.func.debug_unwrap(tensor) is tensor
        and forward_ad.unpack_dual(tensor).tangent is None
    )


def _by_kernels(call: Call, grad: bool) -> tuple[Array, Array]:
    space = call.space
    code: Any = compiled
    viewer, view = HOST, space.to_host
    if isinstance(space, ViewedSpace):
        code, viewer, view = cuda, space.viewer, space.view

    def tensor(result: Array) -> Array:
        return space.asarray(result) if viewer.cuda else torch.from_numpy(np.asarray(result))

    with space.activate():
        arrays, w = list(map(view, call.arrays)), None if call.w is None else view(call.w)
        dtype = np.dtype(f"f{call.dtype.itemsize}")
        viewed = call._replace(space=viewer, arrays=arrays, w=w, dtype=dtype)
        value, gradient = code.evaluate(viewed, grad)
        return tensor(value), tensor(gradient) if grad else None
