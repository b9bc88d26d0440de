"""Launches, waits and bytes on the bus, which the mock counts."""

import sys
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from tests.support.gpu_cases import SOLVERS
from thalweg._backends.dispatch import common_space
from thalweg._backends.matrices import as_matrix

#: For a whole solve: launches, waits, and the bytes that cross as a share of X's. The robust fits
#: look at samples of the residuals, and a quantile fit at a band of rows.
BUDGETS = {
    "ols": (35, 12, 0.01),
    "nnls": (35, 12, 0.01),
    "lasso": (30, 10, 0.01),
    "logistic_l2": (160, 30, 0.02),
    "logistic_l1": (190, 35, 0.02),
    "poisson": (215, 40, 0.02),
    "multinomial": (520, 95, 0.3),
    "huber_l2": (360, 66, 0.25),
    "quantile_l1": (310, 95, 0.75),
    "ica": (170, 52, 0.06),
    "ajd": (360, 36, 0.3),
}


@pytest.fixture
def recording(cupy):
    if (runtime := sys.modules.get("tests.gpu.mock_cuda.runtime")) is None:
        pytest.skip("only the mock keeps count")
    return runtime.recording


def wide(rng, n, p):
    X = sp.random_array((n, p), density=20 / n, format="csr", rng=rng)
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def test_reductions_share_a_wait(cupy, recording, rng):
    X, r = cupy.asarray(rng.normal(size=(50, 3))), cupy.asarray(rng.normal(size=50))
    matrix = as_matrix("X", X, space := common_space(X=X))
    with recording() as traffic:
        found = space.together((matrix.rmatvec, r), (matrix.gram, r), (space.dot, r, r))
    assert traffic.waits == 1
    X, r = X.get(), r.get()
    for result, expected in zip(found, [r @ X, X.T * r @ X, r @ r], strict=True):
        np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("name", ["logistic_l2", "huber_l2", "ols"])
def test_conjugate_gradients_stay_on_the_device(
    cupy, sparse, recording, small_grids, assume, rng, name
):
    assume(gram_bytes=0, rescue_bytes=0, factor_size=0)
    X, y = wide(rng, 1500, p := 400)
    X, y = X * np.geomspace(1, 30, 1500)[:, None] ** 2, y > 0 if "logistic" in name else y
    solve = partial(getattr(tw, name), fit_intercept=True, **{"lam": 1e-3} if "l2" in name else {})
    with recording() as traffic:
        fit = solve(sparse.csr_matrix(sp.csr_matrix(X)), cupy.asarray(y))
    assert fit.converged
    assert fit.objective == pytest.approx(solve(X.toarray(), y).objective, rel=2e-8)
    # A product gathers twice. On the host, each would also move two vectors of length p.
    crossings = sum(size == 8 * p for size in traffic.uploads + traffic.downloads)
    assert crossings < traffic.launches.count("gather") / 2


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_sparse_matrix_is_sorted_only_to_turn_it(cupy, sparse, recording, rng, format):
    X, y = wide(rng, 200, 10)
    X, y = getattr(sparse, f"{format}_matrix")(sp.coo_matrix(X).asformat(format)), cupy.asarray(y)
    with recording() as fitting:
        fit = tw.ols(X, y)
    with recording() as predicting:
        fit.predict(X)
    assert fitting.launches.count("sort") == 1
    assert predicting.launches.count("sort") == (format == "csc")


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_launches_little_and_moves_less(cupy, recording, rng, name):
    solver, data = SOLVERS[name]
    arrays = [cupy.asarray(array) for array in data(rng, 12_000, 8)]
    with recording() as traffic:
        assert solver(*arrays).converged
    launches, waits, share = BUDGETS[name]
    assert 0 < len(traffic.launches) <= launches
    assert 0 < traffic.waits <= waits
    assert sum(traffic.uploads + traffic.downloads) <= share * arrays[0].nbytes


@pytest.mark.parametrize("name", ["ols", "logistic_l2", "ica", "ajd"])
def test_dask_blocks_stay_on_their_device(cupy, recording, rng, name):
    solver, data = SOLVERS[name]
    X, *others = data(rng, 6000, 20)
    blocks = da.from_array(cupy.asarray(X), [-(-n // 2) if n > 20 else n for n in X.shape])
    with recording() as traffic:
        solver(blocks, *map(da.from_array, others))
    assert traffic.launches
    assert max(traffic.downloads) < X.nbytes / 4


def test_wide_dask_blocks_stay_on_their_device(cupy, recording, rng):
    X, y = rng.normal(size=(40, 500)), rng.normal(size=40)
    blocks = da.from_array(cupy.asarray(X), (20, 500))
    with recording() as traffic:
        fit = tw.ols(blocks, y)
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(X, y)[0], atol=1e-12)
    assert max(traffic.downloads) < X.nbytes / 4


def test_predictions_and_losses_on_dask_fetch_only_numbers(cupy, recording, rng):
    X, y = rng.laplace(size=(2000, 3)), rng.normal(size=2000)
    fit, separation = tw.ols(X, y), tw.ica(X.T)
    X, y = (da.from_array(cupy.asarray(array), 1000) for array in (X, y))
    with recording() as traffic:
        dask.persist(tw.losses.mse_and_grad(y, fit.predict(X)), separation.transform(X.T))
    assert traffic.launches
    assert sum(traffic.uploads + traffic.downloads) < y.nbytes / 8


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_waits_of_one_newton_step(cupy, recording, rng, l1_ratio):
    """The model, two lengths or a length and a dual point, the correlations, and the gap."""
    X, y = map(cupy.asarray, SOLVERS["logistic_l2"][1](rng, 12_000, 8))
    options, waits = {"family": "binomial", "l1_ratio": l1_ratio, "fit_intercept": True}, []
    with recording() as traffic:
        tw.glm(X, y > 0, 1.0, callback=lambda *_: waits.append(traffic.waits), **options)
    assert 0 < np.diff(waits).max() <= 5
