"""Runs any convex problem for one lam or a path: options in, `Fit` out."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _inputs
from .._backends.dispatch import common_space
from .._inputs import Data
from .._methods.progress import Progress as Step
from .._results import Fit
from .._typing import Array, Floats
from .idle_rows import build_problem, restored
from .monitor import Callback, Monitor, share_done

__all__ = ["Step"]

# A `max_iter` up to this is meant to stop a solve early. A larger one is only a safeguard.
FEW_ITERATIONS = 50


class Point(NamedTuple):
    """A solution, with `coef` and `intercept` rounded as the caller gets them.

    For many targets each has a trailing axis, and the steps that led here hold sums over them.
    """

    coef: Floats
    intercept: Any
    objective: Any
    gap: Any
    fields: Mapping[str, Any] = MappingProxyType({})  #: more of `Fit`, such as `scale`


class Problem(Protocol):
    """A problem that has its data, and keeps its latest iterate from one lam to the next."""

    @property
    def method(self) -> str: ...

    def start(self, coef: Floats | None, lam: float) -> None:
        """Prepare for a first solve at `lam`, from the caller's coefficients if there are any."""

    def iterate(self, lam: float) -> Iterator[Step]:
        """At least one step. It ends when the last has converged, or when it can do no more."""

    def point(self) -> Point: ...

    def dual(self) -> Array | None: ...


class PathProblem(Problem, Protocol):
    def lam_max(self) -> float:
        """Go to the top of the path, and return its lam."""


class QuantileProblem(Problem, Protocol):
    def set_quantile(self, quantile: float) -> None: ...


@dataclass(frozen=True)
class Call:
    """The arguments that all convex problems share, as the caller gave them."""

    X: Any
    y: Any
    sample_weight: Any = None
    tol: Any = None
    max_iter: Any = None
    init: Any = None
    callback: Callback | None = None
    verbose: Any = False
    many_targets: bool = False  #: whether y may have shape (n, k)

    @property
    def watched(self) -> bool:
        """Whether the caller will see the early iterates, or may be handed one."""
        few = (
            self.max_iter is not None and _inputs.count("max_iter", self.max_iter) <= FEW_ITERATIONS
        )
        return few or self.callback is not None or _inputs.flag("verbose", self.verbose)

    @contextmanager
    def checked(self) -> Iterator[tuple[Data, float]]:
        """The data and `tol`, inside the context in which they must be worked on."""
        home = common_space(X=self.X, y=self.y, sample_weight=self.sample_weight)
        # Overflow and NaN are looked for where they matter, and named there.
        with home.activate(), np.errstate(all="ignore"):
            data = _inputs.regression_data(
                self.X, self.y, self.sample_weight, home, self.many_targets
            )
            yield data, _inputs.tolerance(self.tol, data)

    def monitor(self, name: str) -> Monitor:
        return Monitor(name, self.max_iter, self.callback, self.verbose)

    def start(self, data: Data) -> Floats | None:
        return None if self.init is None else _inputs.initial_coef(self.init, data)


def solve(name: str, build: Callable[[Data, float], Problem], call: Call, lam: Any) -> Fit:
    """One solve. `build` makes the problem from the data and `tol`."""
    return _solve(name, build, call, _inputs.non_negative("lam", lam))


def solve_unpenalised(name: str, build: Callable[[Data, float], Problem], call: Call) -> Fit:
    """One solve of a problem that has no lam. It is told that lam is 0."""
    return _solve(name, build, call, None)


def _solve(
    name: str, build: Callable[[Data, float], Problem], call: Call, lam: float | None
) -> Fit:
    with call.monitor(name) as monitor, call.checked() as (data, tol):
        problem, kept = build_problem(build, data, tol)
        problem.start(call.start(data), lam or 0.0)
        for n_iter, step in enumerate(problem.iterate(lam or 0.0), 1):
            done = 1.0 if step.converged else share_done(step.objective, step.gap, tol)
            monitor.record(step.objective, step.gap, done)
            if not monitor.proceed(n_iter, step.objective, step.gap):
                break
        point, dual = problem.point(), problem.dual()
        if not step.converged:
            monitor.warn(_shortfall(name, point, tol), n_iter, step.cause)
        return Fit(
            problem=name,
            coef=data.export(point.coef),
            intercept=data.export(data.dtype(point.intercept)),
            objective=point.objective,
            gap=point.gap,
            dual=None if dual is None else data.export(restored(dual, kept, data)),
            lam=lam,
            converged=step.converged,
            n_iter=np.full(len(point.gap), n_iter) if point.coef.ndim == 2 else n_iter,
            method=problem.method,
            history=monitor.history(),
            feature_names=data.feature_names,
            **point.fields,
        )


def solve_path(
    name: str,
    build: Callable[[Data, float, int], PathProblem],
    call: Call,
    lams: Any,
    n_lams: Any,
    lam_min_ratio: Any,
) -> Fit:
    """A path, from its largest lam down. `build` is also told how many solves to expect."""
    grid = _inputs.lam_fractions(n_lams, lam_min_ratio) if lams is None else _inputs.lams(lams)
    with call.monitor(name) as monitor, call.checked() as (data, tol):
        series = _Series(name, "lam", len(grid), data, tol, monitor)
        problem, _ = build_problem(build, data, tol, len(grid))
        if lams is None:
            top = problem.lam_max()
            grid = top * grid if top else np.zeros(1)
        problem.start(call.start(data), float(grid.max()))
        for k in np.argsort(-grid, kind="stable").tolist():
            series.add(problem, float(grid[k]), grid, k)
            if monitor.interrupted:
                break
        return series.result(problem, grid)


def solve_lam_max(build: Callable[[Data, float, int], PathProblem], call: Call) -> float:
    """The top of a path. `build` is told to expect no solves."""
    with call.checked() as (data, tol):
        return build_problem(build, data, tol, 0)[0].lam_max()


def solve_quantiles(
    name: str, build: Callable[[Data, float], QuantileProblem], call: Call, lam: Any, grid: Floats
) -> Fit:
    """One solve for each quantile, from the lowest up. `init` may have a column for each."""
    lam = _inputs.non_negative("lam", lam)
    with call.monitor(name) as monitor, call.checked() as (data, tol):
        series, duals = _Series(name, "quantile", len(grid), data, tol, monitor), {}
        problem, kept = build_problem(build, data, tol)
        start = None if call.init is None else _inputs.initial_coef(call.init, data, len(grid))
        for k in np.argsort(grid, kind="stable").tolist():
            problem.set_quantile(float(grid[k]))
            problem.start(start if start is None or start.ndim == 1 else start[:, k], lam)
            series.add(problem, lam, grid, k)
            duals[k] = restored(problem.dual(), kept, data)
            if monitor.interrupted:
                break
        dual = data.X.space.xp.stack([duals[k] for k in sorted(duals)], axis=1)
        return series.result(problem, grid, lam=lam, dual=data.export(dual))


class _Series:
    """Solves that differ in one field of `Fit`, which are gathered along a trailing axis."""

    def __init__(
        self, name: str, field: str, count: int, data: Data, tol: float, monitor: Monitor
    ) -> None:
        self._name, self._field, self._data, self._tol = name, field, data, tol
        self._monitor, self._coefs = monitor, np.zeros((count, data.X.shape[1]), data.dtype)
        self._rows: dict[int, tuple[float, float, float, int]] = {}
        self._misses: list[tuple[str, int, str | None]] = []

    def add(self, problem: Problem, lam: float, grid: Floats, k: int) -> None:
        monitor, rows, place = self._monitor, self._rows, f"at {self._field}={grid.item(k):.6g}"
        for n_iter, step in enumerate(problem.iterate(lam), 1):
            if not monitor.proceed(n_iter, step.objective, step.gap):
                break
        self._last = point = problem.point()
        self._coefs[k], rows[k] = point.coef, (point.intercept, point.objective, point.gap, n_iter)
        monitor.record(point.objective, point.gap, len(rows) / len(grid))
        if not step.converged:
            shortfall = _shortfall(f"{self._name} {place}", point, self._tol)
            self._misses.append((shortfall, n_iter, step.cause))
        elif monitor.interrupted and len(rows) < len(grid):
            self._misses.append((f"{self._name} ended {place}.", n_iter, None))

    def result(self, problem: Problem, grid: Floats, **fields: Any) -> Fit:
        monitor, data, coefs, reached = self._monitor, self._data, self._coefs, sorted(self._rows)
        if self._misses:
            monitor.warn(*self._misses[-1 if monitor.interrupted else 0])
        intercepts, objectives, gaps, n_iters = np.array([self._rows[k] for k in reached]).T.copy()
        return Fit(
            problem=self._name,
            coef=data.export((coefs if len(reached) == len(coefs) else coefs[reached]).T),
            intercept=data.export(intercepts.astype(data.dtype)),
            objective=objectives,
            gap=gaps,
            converged=not self._misses,
            n_iter=n_iters.astype(int),
            method=problem.method,
            history=monitor.history(),
            feature_names=data.feature_names,
            **{**self._last.fields, **fields, self._field: grid[reached]},
        )


def _shortfall(subject: str, point: Point, tol: float) -> str:
    worst = np.fmax.reduce(np.divide(point.gap, point.objective), axis=None)
    reached = f"{worst:.1e}" if np.isfinite(worst) else "undefined"
    return f"{subject} did not converge: gap / objective is {reached}, and tol is {tol:g}."
