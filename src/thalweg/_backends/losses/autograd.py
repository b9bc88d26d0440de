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
MAX_SAVED_GRADIENT = {"cpu": 2**16, "cuda": 2**24}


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
    # A tracer such as make_fx shows as a torch function. `torch.func` wraps every new tensor.
    if torch.overrides.has_torch_function(tensors) or not _is_unwrapped(p.detach()):
        return False
    if not (reachable and all(map(_is_plain, tensors))):
        return False
    if not torch.is_grad_enabled():
        return True
    if p.requires_grad and (grad or (call.reduction == "none" and p.shape != call.shape)):
        return False
    # Autograd cannot save what was made in inference mode.
    return not any(t.requires_grad or (p.requires_grad and t.is_inference()) for t in (y, *others))


def evaluate(call: Call, grad: bool) -> tuple[Array, Array | None]:
    """The value, and the gradient if it is wanted."""
    if torch.is_grad_enabled() and call.arrays[1].requires_grad:
        call_with = call._replace(arrays=[], w=None)._replace
        return _Loss.apply(call_with, call.w, *call.arrays)[0], None
    return _by_kernels(call, grad)


class _Loss(torch.autograd.Function):
    """It saves its inputs. A kernel finds a large gradient about as fast as it could be read.

    `call_with` puts the tensors back into the call, so that only autograd holds on to them.
    """

    generate_vmap_rule = True  # it is given no batch, but may be called inside vmap

    @staticmethod
    def forward(*inputs: Any) -> tuple[Array, Array | None]:
        call_with, w, *arrays = inputs
        small = arrays[1].numel() <= MAX_SAVED_GRADIENT[arrays[1].device.type]
        return _by_kernels(call_with(arrays=arrays, w=w), small)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Array, Array]) -> None:
        context.call_with, *tensors = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(output[1], *tensors)
        if output[1] is not None:
            context.mark_non_differentiable(output[1])

    @staticmethod
    def backward(context: Any, upstream: Array | None, _: None) -> tuple[Array | None, ...]:
        gradient, w, y, p, *others = context.saved_tensors
        if upstream is None:
            gradient = None
        elif torch.is_grad_enabled():  # the gradient is to be differentiated in its turn
            p = p.view_as(p)  # or the hooks on p would run twice
            value = generic.evaluate(context.call_with(arrays=[y, p, *others], w=w), False)[0]
            (gradient,) = torch.autograd.grad(value, p, upstream, create_graph=True)
        else:
            if gradient is None:
                call = context.call_with(arrays=[y, p, *others], w=w)
                summed = call._replace(reduction="sum") if call.reduction == "none" else call
                gradient = _by_kernels(summed, True)[1]
            gradient = gradient.reshape(p.shape) * upstream
        return None, None, None, gradient, *[None] * len(others)


def _is_unwrapped(tensor: Array) -> bool:
    return torch.func.debug_unwrap(tensor) is tensor


def _is_plain(tensor: Array) -> bool:
    """Whether it has entries that a kernel can read, and nothing is transforming it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.numel() > 0
        and (tensor.itemsize > 1 or not tensor.is_floating_point())
        and _is_unwrapped(tensor)
        and forward_ad.unpack_dual(tensor).tangent is None
    )


def _on_host(tensor: Array) -> Array:
    """`Tensor.numpy` would forbid the tensor ever to be resized."""
    tensor = tensor.detach().resolve_neg()
    return np.from_dlpack(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


def _by_kernels(call: Call, grad: bool) -> tuple[Array, Array]:
    space = call.space
    code: Any = compiled
    view: Any = _on_host
    viewer = HOST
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
