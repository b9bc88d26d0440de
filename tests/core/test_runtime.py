"""Imports, CPU levels, threads, fork and Ctrl-C."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl

import thalweg as tw
from thalweg import _kernels

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def run(code, **environment):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    return done.stdout.strip() if done.returncode == 0 else done.stderr


def test_import_loads_no_optional_library():
    code = """
        import sys, thalweg
        thalweg.lasso([[1.0]], [1.0], 0.1)
        heavy = "cupy torch jax dask pandas polars sklearn matplotlib tqdm scipy.sparse"
        print([name for name in heavy.split() if name in sys.modules])
    """
    assert run(code) == "[]"


def test_the_best_level_is_the_default():
    code = "from thalweg import _kernels as k; print(k.level, k.dense.__name__[-2:])"
    best = _kernels.LEVELS[-1]
    assert run(code, THALWEG_SIMD="") == f"{best} {best[-2:]}"


def test_the_level_can_be_overridden():
    code = "import thalweg; thalweg.show_config(); print(thalweg._kernels.dense.__name__)"
    report = run(code, THALWEG_SIMD="baseline", OMP_NUM_THREADS="3,1")
    assert "SIMD:     baseline" in report
    assert "threads:  3" in report
    assert report.endswith("dense_baseline")
    assert "THALWEG_SIMD is 'avx9'; this machine can run baseline" in run(code, THALWEG_SIMD="avx9")


def test_the_level_fixture_switches_the_kernels(level):
    assert _kernels.dense.__name__.endswith(level[-2:])


def test_use_backend_is_local_and_checked():
    def method():
        return tw.lasso([[1.0]], [1.0], 0.1).method

    with tw.use_backend("array_api"):
        assert "array API" in method()
        with tw.use_backend("auto"):
            assert "Cython" in method()
    assert "Cython" in method()
    with pytest.raises(ValueError, match="'auto' or 'array_api'"), tw.use_backend("cuda"):
        pass


@pytest.fixture(params=[np.array, sp.csr_array, sp.csc_array])
def solve(request, rng):
    X = rng.normal(size=(700, 1500)) * (rng.random((700, 1500)) < 0.4)
    A, y = request.param(X), X[:, :30].sum(axis=1) + rng.normal(size=700)
    return lambda *_: tw.lasso(A, y, 20.0, fit_intercept=True).coef


def test_the_answer_has_the_same_bits_on_any_number_of_threads(solve):
    before, answers = _kernels.thalweg_runtime.get_threads(), []
    for threads in (1, 2, 5):
        with threadpoolctl.threadpool_limits(threads):
            assert _kernels.thalweg_runtime.get_threads() == threads
            answers.append(solve())
    assert _kernels.thalweg_runtime.get_threads() == before
    np.testing.assert_array_equal(answers[1:], answers[:-1])


def test_concurrent_calls(solve):
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(solve, range(16))), [solve()] * 16)


@posix
def test_a_forked_child_can_solve():
    code = """
        import os, numpy as np, thalweg as tw
        X = np.random.default_rng(0).normal(size=(50_000, 20))
        expected = tw.lasso(X, X[:, 0], 1.0).objective
        if (child := os.fork()) == 0:
            os._exit(7 if tw.lasso(X, X[:, 0], 1.0).objective == expected else 1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(status, tw.lasso(X, X[:, 0], 1.0).converged)
    """
    assert run(code, OMP_NUM_THREADS="2") == "7 True"


@posix
def test_ctrl_c_stops_a_kernel_and_leaves_the_pool_usable():
    code = """
        import signal, traceback, numpy as np, thalweg as tw
        X = np.ones((1_000_000, 1))
        columns = np.zeros(2000, np.intp)  # 2e12 products, if nothing stops them
        gram = tw._kernels.gram.gram
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            gram(X, columns, np.zeros(2000), None, 0, None)
        except KeyboardInterrupt as stop:
            print(traceback.extract_tb(stop.__traceback__)[-1].name.rpartition(".")[2])
        print(gram(X, None, np.zeros(1), None, 0, None).item())
    """
    assert run(code, OMP_NUM_THREADS="2").split() == ["check_signals", "1000000.0"]
