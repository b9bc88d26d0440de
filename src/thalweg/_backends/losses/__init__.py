"""Chooses the code that evaluates a loss.

Plain NumPy arrays go straight to a kernel's `shortcut`, since at a batch of 256 any check in
Python would cost more than the loss. It declines whatever needs conversion, broadcasting or an
error message, and the full route then takes over.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _kernels
from ..dispatch import blocks, is_dask
from ..space import generic_forced
from . import arguments, compiled, cuda, generic


def pointwise(name: str, y: Any, p: Any, w: Any, delta: Any, reduction: str, grad: bool) -> Any:
    """The value of a pointwise loss; with `grad`, the value and the gradient."""
    if not generic_forced.get():
        result = _kernels.pointwise.shortcut(name, y, p, w, delta, reduction, grad)
        if result is not None:
            return result
    return _evaluate(name, (y, p), w, delta, reduction, grad)


def quantile_huber(y: Any, p: Any, tau: Any, w: Any, delta: Any, reduction: str, grad: bool) -> Any:
    """The value of the quantile Huber loss; with `grad`, the value and the gradient."""
    if not generic_forced.get():
        result = _kernels.quantile_huber.shortcut(y, p, tau, w, delta, reduction, grad)
        if result is not None:
            return result
    return _evaluate("quantile_huber", (y, p, tau), w, delta, reduction, grad)


def _evaluate(
    name: str, values: Sequence[Any], w: Any, delta: Any, reduction: str, grad: bool
) -> Any:
    if any(map(is_dask, (*values, w, delta))):
        return blocks().losses.evaluate(name, values, w, delta, reduction, grad)
    call = arguments.check(name, values, w, delta, reduction)
    code = compiled if call.space.compiled else cuda if call.space.cuda else generic
    if code is not generic and not all(array.size for array in call.arrays):
        code = generic
    elif code is generic and call.space.library == "torch":
        from . import autograd  # which imports PyTorch

        code = autograd if autograd.serves(call, grad) else generic
    value, gradient = code.evaluate(call, grad)
    # An entry outside the domain always gives NaN, so valid input is read only once.
    if call.space.is_numpy and np.isnan(value.max(initial=0) if value.ndim else value):
        arguments.check_domain(call)
    return (value, gradient) if grad else value
