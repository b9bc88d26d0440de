"""Times each entrant in a process of its own, at the loosest tolerance that is accurate enough."""

import multiprocessing
import warnings
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from .accuracy import NOT_CONVEX, TARGET, error, objective
from .entrants import PEERS, Entrant, Timed, thalweg
from .workloads import WORKLOADS, Workload

TOLERANCES = np.geomspace(1e-1, 1e-12, 12).tolist()
REFERENCE_TOL = 1e-10  # of the solve that stands for the optimum
REPEAT_SECONDS, MAX_REPEATS = 0.5, 50


class Result(NamedTuple):
    problem: str
    data: str
    shape: tuple[int, ...]
    seconds: dict[str, float | None]  #: by entrant; None if it was not accurate in time


def run(problem: str, patience: float, without: list[str]) -> Iterator[Result]:
    """Time all the workloads of a problem. A peer has `patience` seconds for each."""
    works = {data: make() for data, make in WORKLOADS[problem].items()}
    optima = {data: _optimum(problem, work) for data, work in works.items()}
    seconds: dict[str, dict[str, float | None]] = {data: {} for data in works}
    for index, entrant in enumerate(_entrants(problem)):
        if entrant.name.startswith(tuple(without)):
            continue
        # One process serves all the workloads, so that a JIT compiles once.
        pool = multiprocessing.get_context("spawn").Pool(1)
        for data, work in works.items():
            if not entrant.suits(work):
                continue
            job = pool.apply_async(_measure, (problem, index, work, optima[data]))
            try:
                seconds[data][entrant.name] = job.get(patience)
            except multiprocessing.TimeoutError:
                seconds[data][entrant.name] = None
                pool.terminate()
                pool = multiprocessing.get_context("spawn").Pool(1)
        pool.terminate()
    for data, work in works.items():
        yield Result(problem, data, work.X.shape, seconds[data])


def _entrants(problem: str) -> list[Entrant]:
    return [thalweg(problem), *PEERS[problem]]


def _optimum(problem: str, work: Workload) -> Any:
    if problem in NOT_CONVEX:
        return None
    return objective(problem, work, thalweg(problem).solve(work, REFERENCE_TOL))


def _measure(problem: str, index: int, work: Workload, optimum: Any) -> float | None:
    entrant = _entrants(problem)[index]
    if issparse(work.X):
        work = replace(work, X=work.X.tocsr() if entrant.order == "C" else work.X.tocsc())
    else:
        work = replace(work, X=np.asarray(work.X, order=entrant.order))

    # thalweg must prove the target. A peer only has to reach it.
    is_peer = entrant.name != "thalweg"
    warnings.simplefilter("ignore" if is_peer else "error")
    for tol in TOLERANCES if is_peer and entrant.has_tol else [TARGET]:
        if error(problem, work, _call(entrant, work, tol).answer, optimum) <= TARGET:
            with threadpool_limits(1):
                serial = _best(entrant, work, tol) if is_peer else np.inf
            return min(serial, _best(entrant, work, tol))
    return None


def _best(entrant: Entrant, work: Workload, tol: float) -> float:
    times, end = [], perf_counter() + REPEAT_SECONDS
    while not times or (perf_counter() < end and len(times) < MAX_REPEATS):
        times.append(_call(entrant, work, tol).seconds)
    return min(times)


def _call(entrant: Entrant, work: Workload, tol: float) -> Timed:
    start = perf_counter()
    answer = entrant.solve(work, tol)
    return answer if isinstance(answer, Timed) else Timed(answer, perf_counter() - start)
