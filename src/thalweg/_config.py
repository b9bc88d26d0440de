"""A report of what the library runs on."""

from importlib import import_module
from importlib.metadata import version

import threadpoolctl

from . import _kernels


def _gpu() -> str:
    try:
        cupy = import_module("cupy")
        cuda = cupy.cuda.runtime
        names = [cuda.getDeviceProperties(i)["name"].decode() for i in range(cuda.getDeviceCount())]
    except (ImportError, RuntimeError) as error:
        return f"none ({error})"
    return f"{', '.join(names)} (CuPy {cupy.__version__})"


def show_config() -> None:
    """Print the versions, SIMD level, threads, BLAS and GPU in use."""
    blas = [
        f"{library['internal_api']} {library['version']}, {library['num_threads']} threads"
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    ]
    rows = {
        "versions": ", ".join(f"{name} {version(name)}" for name in ("thalweg", "numpy", "scipy")),
        "SIMD": f"{_kernels.level} (available: {', '.join(_kernels.LEVELS)})",
        "threads": _kernels.thalweg_runtime.get_threads(),
        "BLAS": "; ".join(blas) or "not reported by threadpoolctl",
        "GPU": _gpu(),
    }
    for label, text in rows.items():
        print(f"{label + ':':10}{text}")
