"""The compiled loops, at the best instruction level that this CPU has.

Each kernel module is built once per level. The first use of its plain name loads the build for
the current level, so callers look it up on each use, as in `_kernels.dense.matvec(...)`.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from . import thalweg_runtime, threads

if TYPE_CHECKING:
    from . import active_set as active_set
    from . import ajd as ajd
    from . import barrier as barrier
    from . import centring as centring
    from . import combination as combination
    from . import dense as dense
    from . import dual_sweep as dual_sweep
    from . import elimination as elimination
    from . import factor as factor
    from . import few_products as few_products
    from . import gaps as gaps
    from . import gather as gather
    from . import gram as gram
    from . import huber as huber
    from . import huber_sweep as huber_sweep
    from . import ica as ica
    from . import nonnegative as nonnegative
    from . import optimality as optimality
    from . import pointwise as pointwise
    from . import products as products
    from . import qr as qr
    from . import quantile_huber as quantile_huber
    from . import quantized as quantized
    from . import reductions as reductions
    from . import relative as relative
    from . import simplex as simplex
    from . import smooth as smooth
    from . import softmax as softmax
    from . import sparse as sparse
    from . import sparse_products as sparse_products
    from . import table as table
    from . import tensors as tensors

# Level: the suffix of its builds, and the x86-64 level that they need.
_BUILDS = {"baseline": ("baseline", 1), "x86-64-v3": ("v3", 3), "x86-64-v4": ("v4", 4)}
_loaded: set[str] = set()

#: The levels that were built and that this CPU can run, slowest first.
LEVELS = tuple(
    name
    for name, (suffix, needs) in _BUILDS.items()
    if needs <= thalweg_runtime.cpu_level() and find_spec(f"{__name__}.dense_{suffix}")
)
level: str


def select(name: str) -> None:
    """Use the kernels of one level from now on."""
    global level
    if name not in LEVELS:
        raise ValueError(f"THALWEG_SIMD is {name!r}; this machine can run {', '.join(LEVELS)}")
    level = name
    while _loaded:
        del globals()[_loaded.pop()]


def __getattr__(name: str) -> ModuleType:
    build = f"{__name__}.{name}_{_BUILDS[level][0]}"
    if not find_spec(build):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = globals()[name] = import_module(build)
    _loaded.add(name)
    return module


select(os.environ.get("THALWEG_SIMD") or LEVELS[-1])
threads.start()
