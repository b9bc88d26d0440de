"""Builds CUDA sources for the host, and checks each launch against the kernel's signature."""

import ctypes
import os
import re
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from ._array import ndarray, unwrap

EMULATOR = Path(__file__).with_name("emulator.h")
# Fortified longjmp refuses to change stacks.
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fvisibility=hidden"]
DTYPES = {"f": np.float32, "d": np.float64, "i": np.int32, "q": np.int64}


@cache
def _library(code):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.M))
    with tempfile.TemporaryDirectory() as folder:
        path, compiler = f"{folder}/kernels.so", shlex.split(os.environ.get("CXX", "c++"))
        command = [*compiler, *FLAGS, "-include", EMULATOR, "-x", "c++", "-", "-o", path]
        subprocess.run(command, input=f"{code}\n{exports}", text=True, check=True)
        return ctypes.PyDLL(path)  # which keeps the GIL, as the emulator has global state


class RawKernel:
    def __init__(self, code, name):
        library, self.name = _library(code), name
        self._run, describe = (getattr(library, f"{verb}_{name}") for verb in ("run", "describe"))
        self._run.restype = describe.restype = ctypes.c_char_p
        self._signature = describe().decode()

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        slots = np.zeros(len(args), np.int64)
        for i, (code, argument) in enumerate(zip(self._signature, args, strict=True)):
            wanted = DTYPES[code.lower()]
            if code.islower():  # CuPy copies a number's bytes, whatever the kernel expects
                assert np.asarray(argument).dtype == wanted, f"{self.name}, argument {i}"
                slots[i : i + 1].view(wanted)[0] = argument
            elif argument is not None:
                assert isinstance(argument, ndarray), f"{self.name}, argument {i}"
                assert argument.dtype == wanted, f"{self.name}, argument {i}"
                slots[i] = unwrap(argument).ctypes.data if argument.size else 0
        if fault := self._run(blocks, threads, ctypes.c_void_p(slots.ctypes.data)):
            raise RuntimeError(f"{self.name}: {fault.decode()}")
