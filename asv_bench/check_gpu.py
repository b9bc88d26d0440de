"""Runs every test with CuPy as a backend, then times the GPU against the CPU and prints a table.

From the root of a clone: python -m asv_bench.check_gpu
"""

import argparse
import subprocess
import sys
import timeit
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import thalweg as tw

from .benchmarks import data, losses, separation
from .benchmarks.common import bind

COLUMNS, CHANNELS, QUANTILES = 200, 32, 100
# Calls that are queued at once, so that the Python of each overlaps the work of the last.
QUEUED = 10
# What a loss should reach of the copy bandwidth, and a solver's least gain over the CPU.
BANDWIDTH_GOAL, SPEED_GOAL = 0.8, 10


def plain_losses(cp):
    """Each loss with its gradient, as one would write it in CuPy."""

    def mse(y, p):
        r = p - y
        return (r * r).mean() / 2, r / r.size

    def huber(y, p):
        r = p - y
        clipped = cp.clip(r, -1, 1)
        return (clipped * (r - clipped / 2)).mean(), clipped / r.size

    def logloss(y, p):
        value = -(y * cp.log(p) + (1 - y) * cp.log1p(-p)).mean()
        return value, (p - y) / (p * (1 - p) * p.size)

    def logloss_sign(y, z):
        margin = y * z
        return cp.logaddexp(0, -margin).mean(), -y / ((1 + cp.exp(margin)) * z.size)

    def quantile_huber(y, p, tau):
        d = y[:, None, :] - p[:, :, None]
        clipped = cp.clip(d, -1, 1)
        pull = cp.where(d < 0, 1 - tau[:, :, None], tau[:, :, None]) * clipped
        return (pull * (d - clipped / 2)).sum() / p.size, -pull.sum(axis=2) / p.size

    return {f.__name__: f for f in (mse, huber, logloss, logloss_sign, quantile_huber)}


def seconds(call, repeat):
    """The best time of a call, after one that compiles its kernels; and its result."""
    result = call()
    return min(timeit.repeat(call, number=1, repeat=repeat)), result


def queued_seconds(function, *arrays):
    def many(*moved):
        for _ in range(QUEUED):
            result = function(*moved)
        return result

    elapsed, result = seconds(bind("cupy", many, *arrays), 3)
    return elapsed / QUEUED, result


def show(name, times, verdict):
    print(f"| {name:24} |", *(f"{1e3 * t:11.3f} |" for t in times), f"{verdict:38} |", flush=True)


def time_losses(cupy, elements, bandwidth):
    for dtype in (np.float32, np.float64):
        for name, plain in plain_losses(cupy).items():
            pairwise = name == "quantile_huber"
            shape = (max(elements // QUANTILES**2, 1), QUANTILES) if pairwise else elements
            arrays, fused = (
                losses.inputs(name, shape, dtype),
                getattr(tw.losses, f"{name}_and_grad"),
            )
            cpu, expected = seconds(partial(fused, *arrays), 3)
            gpu, found = queued_seconds(fused, *arrays)
            np.testing.assert_allclose(float(found[0]), expected[0], rtol=1e-5)
            share = 3 * arrays[1].nbytes / gpu / bandwidth  # two arrays are read and one is written
            verdict = f"{share:.0%} of copy bandwidth" + "  (below goal)" * (share < BANDWIDTH_GOAL)
            verdict = f"{cpu / gpu:.1f} times the CPU" if pairwise else verdict
            show(
                f"{name}, {dtype.__name__}", [cpu, queued_seconds(plain, *arrays)[0], gpu], verdict
            )


def problems(entries):
    """Each solver, with float64 data of this many entries."""
    X, y = data.correlated(entries // COLUMNS, COLUMNS)
    for name in ("ols", "nnls", "lasso", "logistic_l2", "logistic_l1", "huber_l2", "quantile_l1"):
        solver, target = getattr(tw, name), y > 0 if "logistic" in name else y
        options = {"lam": 1.0} if name.endswith("l2") else {}
        if name.endswith(("l1", "lasso")):
            options = {"lam": tw.lam_max(solver, X, target, fit_intercept=True) / 20}
        yield name, partial(solver, fit_intercept=True, **options), X, target
    del X
    yield "ica", tw.ica, separation.recording(CHANNELS, entries // CHANNELS)
    count = entries // CHANNELS**2
    distinct = separation.covariances(min(count, 1000), CHANNELS, orthogonal=False)
    yield "ajd", tw.ajd, np.resize(distinct, (count, CHANNELS, CHANNELS))


def generic(solver, *arrays):
    with tw.use_backend("array_api"):
        return solver(*arrays)


def time_solvers(entries):
    for name, solver, *arrays in problems(entries):
        cpu, expected = seconds(partial(solver, *arrays), 1)
        plain = seconds(bind("cupy", partial(generic, solver), *arrays), 1)[0]
        gpu, found = seconds(bind("cupy", solver, *arrays), 1)
        np.testing.assert_allclose(found.objective, expected.objective, rtol=1e-6)
        verdict = f"{cpu / gpu:.1f} times the CPU" + "  (below goal)" * (cpu < SPEED_GOAL * gpu)
        show(name, [cpu, plain, gpu], verdict)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--elements", type=float, default=1e8, help="of each loss (default: 1e8)")
    parser.add_argument("--gigabytes", type=float, default=4, help="of each X (default: 4)")
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args(arguments)
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        parser.error(f"{error}; install the cuda12 or the cuda13 extra")
    if not cupy.cuda.is_available():
        parser.error("CuPy finds no GPU")

    tests, status = [sys.executable, "-m", "pytest", "-q"], 0
    if not options.skip_tests:
        status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    tw.show_config()
    elements = int(options.elements)
    source = np.ones(elements, np.float32)
    bandwidth = 2 * source.nbytes / queued_seconds(cupy.copyto, source, source)[0]
    print(f"{'tests:':10}{'skipped' if options.skip_tests else 'FAILED' if status else 'passed'}")
    print(f"{'copy:':10}{bandwidth / 1e9:.0f} GB/s, read and written")
    print(f"{'sizes:':10}{elements} elements for a loss, {options.gigabytes:g} GB for a solver\n")
    columns = (f"{name:>11} |" for name in ("CPU, ms", "plain CuPy", "CUDA"))
    print(f"| {'':24} |", *columns, f"{'':38} |\n|{' --- |' * 5}")
    time_losses(cupy, elements, bandwidth)
    time_solvers(int(options.gigabytes * 1e9 / 8))
    return status


if __name__ == "__main__":
    sys.exit(main())
