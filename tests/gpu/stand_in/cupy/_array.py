"""The array type, and NumPy's functions under CuPy's rules."""

import math
import mmap
import operator

import numpy as np

from .cuda.device import Device, state

# New arrays up to this size are filled with ones in every bit, which is NaN or -1, so that a
# kernel cannot get away with not writing them. Larger ones take no memory until they are touched.
POISONED_BYTES = 2**28
# The functions whose first argument need not be an array.
FROM_NOTHING = "arange broadcast_shapes can_cast eye full isdtype linspace ones result_type zeros"
COMPARISONS = np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal


def wait():
    """Marks where CuPy waits for the device."""
    if not state.may_wait:
        raise RuntimeError("this call waits for the device")


def on_device(function):
    """`function` on arrays of the current device."""

    def wrapped(*arguments, **options):
        _check_operands(function, arguments)
        arguments, options = unwrap(arguments), {k: unwrap(v) for k, v in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*arguments, **options))

    if isinstance(function, np.ufunc):
        wrapped.at = on_device(function.at)
    return wrapped


def _check_operands(function, arguments):
    """NumPy makes an array of any list or number. CuPy takes numbers only entry by entry."""
    name = function.__name__
    if isinstance(function, np.ufunc) or name.startswith("__") or name == "where":
        valid = not any(isinstance(argument, (list, tuple)) for argument in arguments)
        valid &= name != "where" or isinstance(arguments[0], ndarray)
    elif name in ("concatenate", "stack"):
        valid = all(isinstance(part, ndarray) for part in arguments[0])
    else:
        valid = name in FROM_NOTHING.split() or isinstance(arguments[0], ndarray)
    if not valid:
        raise TypeError(f"Unsupported type in the arguments of {name}")


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device.id != state.devices[-1]:
            raise ValueError(f"the array is on {value.device}, but the current device is another")
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(value, device=None):
    if isinstance(value, (np.ndarray, np.generic)):
        value = np.asarray(value)
        if value.dtype.char in "OSUMmgG":
            raise ValueError(f"Unsupported dtype {value.dtype}")
        if state.allocator is not None and value.base is None:
            state.allocator(value.nbytes)
        return ndarray(value, device or Device())
    return tuple(map(_wrap, value)) if isinstance(value, tuple) else value


class ndarray:
    __array_priority__, __hash__ = 100, None

    def __init__(self, host, device):
        self._host, self.device = host, device

    def get(self):
        wait()
        return self._host.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if ufunc in COMPARISONS:  # NumPy's scalars arrive here as 0-d arrays
            inputs = [x[()] if isinstance(x, np.ndarray) else x for x in inputs]
        return on_device(ufunc if method == "__call__" else getattr(ufunc, method))(
            *inputs, **options
        )

    def __reduce__(self):
        return array, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        if _is_basic(key):  # a view, which needs no device
            return ndarray(
                self._host[key if _has_ellipsis(key) else (*_parts(key), ...)], self.device
            )
        return on_device(operator.getitem)(self, key)

    def __setitem__(self, key, value):
        _is_basic(key)
        on_device(operator.setitem)(self, key, value)

    def reshape(self, *shape):
        result = self._host.reshape(*shape)
        if np.may_share_memory(result, self._host):
            return ndarray(result, self.device)
        return on_device(np.ndarray.reshape)(self, *shape)

    def astype(self, dtype, order="K", copy=True):
        result = unwrap(self).astype(dtype, order, copy=copy)
        return self if result is self._host else _wrap(result)


def _parts(key):
    return key if isinstance(key, tuple) else (key,)


def _has_ellipsis(key):
    return any(part is ... for part in _parts(key))


def _is_basic(key):
    arrays = [part for part in _parts(key) if isinstance(part, (ndarray, np.ndarray, list))]
    if any(getattr(part, "dtype", None) == np.bool_ for part in arrays):
        wait()  # for the size of the selection
    return not arrays


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor"
_METHODS = "all any argmax argmin copy max mean min ravel sum"
for _name in _BINARY.split():
    for _method in (f"__{side}{_name}__" for side in ("", "r", "i")):
        setattr(ndarray, _method, on_device(getattr(np.ndarray, _method)))
for _name in ("abs", "neg", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(ndarray, f"__{_name}__", on_device(getattr(np.ndarray, f"__{_name}__")))
for _name in _METHODS.split():
    setattr(ndarray, _name, on_device(getattr(np.ndarray, _name)))
for _kind in (bool, int, float, repr):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))
for _name in ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in ("T", "mT"):
    setattr(
        ndarray, _name, property(lambda a, name=_name: ndarray(getattr(a._host, name), a.device))
    )


def array(a, dtype=None, copy=True, order="K"):
    if not isinstance(a, ndarray):
        return _wrap(np.array(a, dtype, order=order))
    copy = True if a.device != Device() else copy
    result = np.array(a._host, dtype, copy=copy, order=order)
    return a if result is a._host else _wrap(result)


def asarray(a, dtype=None, order="K"):
    return array(a, dtype, None, order)


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def empty(shape, dtype=float):
    shape, dtype = np.atleast_1d(shape).astype(int).tolist(), np.dtype(dtype or float)
    if (size := math.prod(shape) * dtype.itemsize) > POISONED_BYTES:
        no_reserve = 0x4000
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
        return _wrap(np.ndarray(shape, dtype, pages))
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8).fill(255)
    return _wrap(host)


def reshape(a, shape):
    return a.reshape(shape)


def nonzero(a):
    wait()
    return on_device(np.nonzero)(a)
