"""The CUDA runtime and driver: two devices in host memory, whose streams finish at once."""

import ctypes
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from cupy_backends.cuda.api import driver, runtime

ALIGNMENT = 512
# Smaller allocations are filled with NaN, so that reading what was never written shows.
POISONED_BYTES = 2**26
ATTRIBUTES = {
    75: 9,  # the major compute capability, for which CuPy has no name
    runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
    runtime.cudaDevAttrMultiProcessorCount: 132,
    runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio: 2,
    runtime.cudaDevAttrWarpSize: 32,
}
SCALARS = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "size_t": ctypes.c_size_t,
    "intptr_t": ctypes.c_ssize_t,
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@dataclass
class Traffic:
    """What the host has asked of the device."""

    launches: list[str] = field(default_factory=list)
    waits: int = 0
    uploads: list[int] = field(default_factory=list)  #: the bytes of each copy
    downloads: list[int] = field(default_factory=list)


#: The records that are being kept.
records: list[Traffic] = []
#: The entry point of each function that has been loaded, by its handle.
functions = {}


@contextmanager
def recording():
    records.append(Traffic())
    try:
        yield records[-1]
    finally:
        records.pop()


def note_launch(name):
    for traffic in records:
        traffic.launches.append(name)


def _ctype(declaration):
    if declaration.startswith("PyObject"):
        return ctypes.py_object
    return ctypes.c_void_p if "*" in declaration else SCALARS[declaration]


def replace(module, name, function):
    """Replace a function of a Cython module, for Python and for modules imported later."""
    setattr(module, name, function)
    if (capsule := module.__pyx_capi__.get(name)) is None:
        return
    signature = _capsule_name(capsule)
    result, listed = re.fullmatch(r"(.*?) ?\((.*)\)", ctypes.string_at(signature).decode()).groups()
    # Cython's own parameters come last, from "int __pyx_skip_dispatch" on.
    own = listed.partition("int __pyx_skip_dispatch")[0].split(",")
    parameters = [_ctype(p.strip()) for p in own if p.strip() not in ("", "void")]
    callback = ctypes.PYFUNCTYPE(_ctype(result), *parameters)(function)
    # CuPy frees its memory while the interpreter shuts down, so these must outlive the modules.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((capsule, callback)))
    address = ctypes.cast(callback, ctypes.c_void_p)
    module.__pyx_capi__[name] = _new_capsule(address, signature, None)


def _wait(*_):
    for traffic in records:
        traffic.waits += 1


def _copy(target, source, size, kind=None, stream=None):
    ctypes.memmove(target, source, size)
    for traffic in records:
        if kind == runtime.memcpyHostToDevice:
            traffic.uploads.append(size)
        elif kind == runtime.memcpyDeviceToHost:
            traffic.downloads.append(size)


def _blocking_copy(target, source, size, kind):
    _copy(target, source, size, kind)
    _wait()


def _fill(target, byte, size, stream=None):
    ctypes.memset(target, byte, size)


def _nothing(*_):
    pass


def install():
    thread, blocks = threading.local(), {}

    def allocate(size, flags=0):
        block = np.empty(size + ALIGNMENT, np.uint8)
        if size < POISONED_BYTES:
            block.fill(255)
        address = block.ctypes.data + -block.ctypes.data % ALIGNMENT
        blocks[address] = block
        return address

    def free(address):
        del blocks[address]

    def launch(handle, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra):
        assert gy == gz == by == bz == 1
        functions[handle](gx, bx, arguments)

    constants = {
        "getDeviceCount": 2,
        "getDeviceProperties": {"name": b"mock", "warpSize": 32},
        "driverGetVersion": 13000,
        "runtimeGetVersion": 13000,
        "_getCUDAMajorVersion": 13,
        "memGetInfo": (2**36, 2**36),
        **dict.fromkeys(["deviceCanAccessPeer", "pointerGetMemoryType"], 0),
        **dict.fromkeys(["streamQuery", "streamIsCapturing", "eventQuery"], 0),
        **dict.fromkeys(["streamCreate", "streamCreateWithFlags", "streamCreateWithPriority"], 7),
        **dict.fromkeys(["eventCreate", "eventCreateWithFlags"], 9),
    }
    idle = "streamDestroy streamWaitEvent eventDestroy eventRecord eventSynchronize _ensure_context"
    for name, function in {
        **{name: lambda *_, value=value: value for name, value in constants.items()},
        **dict.fromkeys([*idle.split(), "_deviceEnsurePeerAccess"], _nothing),
        **dict.fromkeys(["deviceSynchronize", "streamSynchronize"], _wait),
        **dict.fromkeys(["malloc", "hostAlloc"], allocate),
        **dict.fromkeys(["free", "freeHost"], free),
        **dict.fromkeys(["memset", "memsetAsync"], _fill),
        "memcpy": _blocking_copy,
        "memcpyAsync": _copy,
        "memcpyPeer": lambda to, _, source, __, size: _copy(to, source, size),
        "memcpyPeerAsync": lambda to, _, source, __, size, stream: _copy(to, source, size),
        "getDevice": lambda: getattr(thread, "device", 0),
        "setDevice": lambda device: setattr(thread, "device", device),
        "deviceGetAttribute": lambda attribute, device: ATTRIBUTES.get(attribute, 0),
    }.items():
        replace(runtime, name, function)
    for name, function in {
        "moduleLoadData": int,  # a module's image is the handle of its one function
        "moduleGetFunction": lambda module, name: module,
        "moduleUnload": _nothing,
        "launchKernel": launch,
        "ctxGetCurrent": lambda: 1,
        "funcGetAttribute": lambda attribute, handle: 1024,
    }.items():
        replace(driver, name, function)
