"""Times each library in a process of its own, at the loosest tolerance that is accurate enough."""

import multiprocessing
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from math import inf
from multiprocessing.pool import Pool
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from .accuracy import NOT_CONVEX, TARGET, Workload, error, objective
from .entrants import Entrant, Timed, thalweg, timed
from .peers import PEERS

TOLERANCES = np.geomspace(1e-1, 1e-12, 12).tolist()
REFERENCE_TOL = 1e-10  # of the solve that stands for the optimum
REPEAT_SECONDS, MAX_REPEATS = 0.2, 50
#: A peer is dropped once one thread takes this many times as long as the best peer so far. All the
#: cores could not make up for that.
OUTRUN = max(3, multiprocessing.cpu_count())
EXTRA_SECONDS = 50  # of patience with a JIT, and until a workload has one time to compare with


class Result(NamedTuple):
    problem: str
    data: str
    shape: tuple[int, ...]
    seconds: dict[str, float | None]  #: by entrant; inf if outrun, None if not accurate in time


class Workers(ExitStack):
    """One process for each library, so that it loads and compiles once, and loads no rival."""

    def __init__(self, patience: float) -> None:
        super().__init__()
        self.patience = patience
        self.pools: dict[str, Pool] = {}

    def run(
        self, job: Callable[..., Any], entrant: Entrant, work: Workload, patient: bool = False
    ) -> Any:
        """`job(entrant, work)` in the library's process, or None if it is late or R gives up."""
        if entrant.library not in self.pools:
            pool = self.enter_context(multiprocessing.get_context("spawn").Pool(1))
            pool.apply(int)  # waits for the start, which is not the library's time
            self.pools[entrant.library] = pool
        # A lambda cannot be pickled, and the worker has no use for this one.
        arguments = job, entrant._replace(suits=bool), work
        pending = self.pools[entrant.library].apply_async(_in_worker, arguments)
        try:
            return pending.get(self.patience + EXTRA_SECONDS * (patient or entrant.compiles))
        except (multiprocessing.TimeoutError, ChildProcessError):
            self.pools.pop(entrant.library).terminate()
            return None


def race(
    problem: str, work: Workload, workers: Workers, without: list[str]
) -> dict[str, float | None]:
    """The seconds of each entrant that can solve this workload."""
    optimum, best = optimum_of(problem, work), inf
    # thalweg must prove the target. A peer only has to reach it.
    seconds = {"thalweg": workers.run(partial(_proved, problem, optimum), thalweg(problem), work)}
    for peer in PEERS[problem]:
        if peer.library in without or not peer.suits(work):
            continue
        job = partial(search, problem, optimum, OUTRUN * best)
        tol, time = workers.run(job, peer, work, patient=best == inf) or (None, None)
        if tol:  # a job of its own, so that a peer whose threads stall keeps its time on one
            time = min(time, workers.run(partial(_best, tol), peer, work) or inf)
            best = min(best, time)
        seconds[peer.name] = time
    return seconds


def optimum_of(problem: str, work: Workload) -> Any:
    if problem in NOT_CONVEX:
        return None
    double = replace(work, X=work.X.astype(float), y=work.y.astype(float))
    return objective(problem, work, thalweg(problem).solve(double, REFERENCE_TOL))


def search(
    problem: str, optimum: Any, limit: float, peer: Entrant, work: Workload
) -> tuple[float | None, float | None]:
    """The loosest tolerance that is enough, and its time on one thread; inf if over `limit`."""
    for tol in TOLERANCES if peer.has_tol else [TARGET]:
        with threadpool_limits(1):
            answer, seconds = _call(tol, peer, work)
        with threadpool_limits(1):  # anew, as the first call may have loaded a pool of threads
            # A second call rules out an import or a JIT.
            if seconds > limit and _call(tol, peer, work).seconds > limit:
                return None, inf
            if error(problem, work, answer, optimum) <= TARGET:
                return tol, _best(tol, peer, work)
    return None, None


def _proved(problem: str, optimum: Any, entrant: Entrant, work: Workload) -> float | None:
    with warnings.catch_warnings(action="error"):
        if error(problem, work, entrant.solve(work, TARGET), optimum) > TARGET:
            return None
    return _best(TARGET, entrant, work)


def _in_worker(job: Callable[..., Any], entrant: Entrant, work: Workload) -> Any:
    if issparse(work.X):
        work = replace(work, X=work.X.tocsr() if entrant.order == "C" else work.X.tocsc())
    else:
        work = replace(work, X=np.asarray(work.X, order=entrant.order))
    with warnings.catch_warnings(action="ignore"):
        return job(entrant, work)


def _best(tol: float, entrant: Entrant, work: Workload) -> float:
    times, end = [], perf_counter() + REPEAT_SECONDS
    while not times or (perf_counter() < end and len(times) < MAX_REPEATS):
        times.append(_call(tol, entrant, work).seconds)
    return min(times)


def _call(tol: float, entrant: Entrant, work: Workload) -> Timed:
    call = timed(entrant.solve, work, tol)
    return call.answer if isinstance(call.answer, Timed) else call
