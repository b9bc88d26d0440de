"""xarray's objects stand for the arrays that they hold, and their coordinates are labels."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import thalweg as tw
from thalweg.estimators import ICA, LinearRegression, LogisticRegressionCV

RNG = np.random.default_rng(0)
X = RNG.laplace(size=(60, 3))
Y = X @ [1.0, 2.0, 0.0] + 3 * RNG.normal(size=60)
COEF = np.linalg.lstsq(X, Y)[0]
TABLE = xr.DataArray(X, {"time": np.arange(60) + 1990, "band": ["red", "green", "blue"]})
TARGET = xr.DataArray(Y, {"time": TABLE.time})


def test_the_array_inside_chooses_the_backend(backend):
    A, y = backend.array(X), backend.array(Y)
    fit = tw.ols(TABLE.copy(data=A), TARGET.copy(data=y))
    assert fit.method == tw.ols(A, y).method
    assert fit.feature_names == ("red", "green", "blue")
    assert_allclose(backend.numpy(fit.coef), COEF)
    assert_allclose(backend.numpy(fit.predict(TABLE.copy(data=A))), X @ COEF)
    loss = tw.losses.mse(TARGET.copy(data=y), TARGET.copy(data=backend.array(X[:, 0])))
    assert_allclose(backend.numpy(loss), np.mean((Y - X[:, 0]) ** 2) / 2)


def test_chunks_stay_lazy():
    assert isinstance(tw.ols(X, Y).predict(TABLE.chunk(time=20)), da.Array)
    with pytest.raises(TypeError, match="X is a Dask collection"):
        LinearRegression().fit(TABLE.chunk(time=20), Y)


def test_variables_and_reductions_serve_as_arguments():
    assert_allclose(tw.ols(TABLE.variable, TARGET.variable).coef, COEF)
    fit = tw.lasso(TABLE, TARGET, TARGET.std(), penalty_weights=TABLE.std("time"))
    assert_allclose(fit.coef, tw.lasso(X, Y, Y.std(), penalty_weights=X.std(axis=0)).coef)


@pytest.mark.parametrize("chunks", [None, {"time": 20}], ids=["in memory", "chunked"])
def test_separation(chunks):
    signals, expected = (TABLE.chunk(chunks) if chunks else TABLE).T, tw.ica(X.T)
    result = tw.ica(signals)
    assert result.channel_names == ("red", "green", "blue")
    assert_allclose(result.transform(signals), expected.transform(X.T), atol=1e-5)
    C = xr.DataArray([np.cov(part.T) for part in np.split(X, 3)])
    found = tw.ajd(C.chunk(dim_0=2) if chunks else C)
    assert_allclose(found.unmixing, tw.ajd(C.data).unmixing, atol=1e-5)


def test_estimators():
    model = LinearRegression(fit_intercept=False).fit(TABLE, TARGET)
    assert_allclose(model.predict(TABLE), X @ COEF)
    assert model.score(TABLE, TARGET, abs(TARGET)) == pytest.approx(model.score(X, Y, abs(Y)))
    model, expected = LogisticRegressionCV(Cs=2), LogisticRegressionCV(Cs=2).fit(X, Y > 0)
    assert model.fit(TABLE, TARGET > 0).score(TABLE, TARGET > 0) == expected.score(X, Y > 0)
    assert_allclose(ICA().fit_transform(TABLE), ICA().fit_transform(X))


@pytest.mark.parametrize("fit", [tw.ols, LinearRegression().fit], ids=["function", "estimator"])
def test_reordered_coordinates_are_refused(fit):
    with pytest.raises(ValueError, match="X and y have the same labels in another order"):
        fit(TABLE, TARGET[::-1])
    with pytest.raises(ValueError, match="columns in another order"):
        fit(TABLE, TARGET).predict(TABLE.sortby("band"))


def test_another_wrapper_of_dask_arrays_is_not_taken_for_one():
    class Quantity:
        ndim = 2

        def __dask_graph__(self):
            return None

        def __array__(self, dtype=None, copy=None):
            return X

    assert_allclose(tw.ols(Quantity(), Y).coef, COEF)
