"""The compiled loops, at the best instruction level that this CPU has.

Each kernel module is built once per level. `select` binds one build to the module's plain name,
so callers look it up on each use, as in `_kernels.dense.gram(...)`.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from . import thalweg_runtime, threads

if TYPE_CHECKING:
    from . import pointwise as pointwise
    from . import quantile_huber as quantile_huber

_MODULES = ("pointwise", "quantile_huber")
# Level: the suffix of its builds, and the x86-64 level that they need.
_BUILDS = {"baseline": ("baseline", 1), "x86-64-v3": ("v3", 3), "x86-64-v4": ("v4", 4)}

#: The levels that were built and that this CPU can run, slowest first.
LEVELS = tuple(
    name
    for name, (suffix, needs) in _BUILDS.items()
    if needs <= thalweg_runtime.cpu_level()
    and all(find_spec(f"{__name__}.{module}_{suffix}") for module in _MODULES)
)
level: str


def select(name: str) -> None:
    """Use the kernels of one level from now on."""
    global level
    if name not in LEVELS:
        raise ValueError(f"THALWEG_SIMD is {name!r}; this machine can run {', '.join(LEVELS)}")
    for module in _MODULES:
        globals()[module] = import_module(f"{__name__}.{module}_{_BUILDS[name][0]}")
    level = name


select(os.environ.get("THALWEG_SIMD") or LEVELS[-1])
threads.start()
