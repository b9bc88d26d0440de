"""A stand-in for the part of CuPy that thalweg uses, for machines without a GPU.

Arrays wrap NumPy's and keep CuPy's rules: they never mix with host arrays, reductions give 0-d
arrays, and work must run on an array's own device. `RawKernel` builds the real CUDA sources with
the host's C++ compiler, and runs every thread of the grid. It says nothing about speed.
"""

import array_api_strict
import numpy as np

from . import cuda as cuda
from ._array import array, asarray, asnumpy, empty, ndarray, nonzero, on_device, reshape
from ._kernel import RawKernel

__version__ = "stand-in"

_TYPES = """bool_ complex64 complex128 dtype float16 float32 float64 int8 int16 int32 int64 integer
intp uint8 uint16 uint32 uint64 inf nan pi newaxis finfo iinfo issubdtype complexfloating floating
signedinteger unsignedinteger"""
# Besides the array API's functions. The first rows are those that array-api-compat renames.
_FUNCTIONS = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh concatenate invert left_shift
power right_shift transpose ascontiguousarray asfortranarray copyto cumsum diagonal fill_diagonal"""
_OWN = {
    f.__name__: f for f in (array, asarray, asnumpy, empty, ndarray, nonzero, reshape, RawKernel)
}

_standard = [
    name
    for name in array_api_strict.__all__
    if callable(getattr(np, name, None)) and name not in ("bool", "unstack", "vecdot")
]
_names = {name: on_device(getattr(np, name)) for name in _standard + _FUNCTIONS.split()}
# CuPy's count is a 0-d array. NumPy 2.1's is a Python int.
_names["count_nonzero"] = on_device(lambda *a, **options: np.intp(np.count_nonzero(*a, **options)))
_names |= {name: getattr(np, name) for name in _TYPES.split()} | _OWN
_names = {name: value for name, value in _names.items() if not name.startswith("_")}
globals().update(_names)
__all__ = [*_names, "cuda"]
