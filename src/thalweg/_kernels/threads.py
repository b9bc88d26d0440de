"""Puts the thread pool under OMP_NUM_THREADS, threadpoolctl and CPU quotas, and lets it fork."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import threadpoolctl

from . import quotas
from . import thalweg_runtime as runtime


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "thalweg"
    internal_api = "thalweg"
    filename_prefixes = ("thalweg_runtime",)

    def get_num_threads(self) -> int:
        return runtime.get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        runtime.set_threads(num_threads)

    def get_version(self) -> None:
        return None


def _default_threads() -> int:
    # OpenMP allows a list, with one count for each level of nesting.
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Threads beyond a quota spend it on spinning, and the kernel then pauses them all.
    return math.ceil(min(cores or 1, quotas.cores()))


@cache
def _controllers() -> tuple[Any, Any]:
    """The BLAS libraries, and a selection of no libraries."""
    loaded = threadpoolctl.ThreadpoolController()
    return loaded.select(user_api="blas"), loaded.select(user_api=[])


@contextmanager
def serial_blas() -> Iterator[None]:
    """For small NumPy factorisations, after which BLAS threads would spin against ours for 0.1 s.

    Only a caller that finds several threads restores them, so calls may overlap without a lock.
    `blas.limit(limits=1)` would also restore the 1 that an overlapping call had set.
    """
    blas, nothing = _controllers()
    counts = [(library, library.num_threads or 1) for library in blas.lib_controllers]
    threaded = [(library, count) for library, count in counts if count > 1]
    # Once a thread has set OpenBLAS's count, threadpoolctl ignores all other threads until the
    # first leaves its outermost `limit` block.
    with nothing.limit():
        try:
            for library, _ in threaded:
                library.set_num_threads(1)
            yield
        finally:
            for library, count in threaded:
                library.set_num_threads(count)


def start() -> None:
    """Configure the pool. Its threads start with the first job that needs them."""
    runtime.set_threads(_default_threads())
    threadpoolctl.register(_Controller)
    if hasattr(os, "register_at_fork"):
        # Python 3.12 and later warn when a process with live threads forks.
        os.register_at_fork(before=runtime.dismiss_helpers, after_in_child=runtime.forget_helpers)
