"""Labels are kept, and never matched by position where they say otherwise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import thalweg as tw

RNG = np.random.default_rng(0)
X = RNG.laplace(size=(200, 3))
Y = X @ [1.0, 2.0, 0.0] + RNG.normal(size=200)
NAMES = ("age", "dose", "mass")
FRAME = pd.DataFrame(X, columns=NAMES)

SOLVERS = {
    "ols": lambda X, **options: tw.ols(X, Y, **options),
    "nnls": lambda X, **options: tw.nnls(X, Y, **options),
    "lasso_path": lambda X, **options: tw.lasso_path(X, Y, n_lams=3, **options),
    "logistic_l2": lambda X, **options: tw.logistic_l2(X, Y > 0, 1.0, **options),
    "logistic_l1": lambda X, **options: tw.logistic_l1(X, Y > 0, 1.0, **options),
    "huber_l2": lambda X, **options: tw.huber_l2(X, Y, 1.0, **options),
    "quantile_l1": lambda X, **options: tw.quantile_l1(X, Y, 0.0, quantile=[0.2, 0.5], **options),
}


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def table(request):
    library = pytest.importorskip(request.param)
    make = library.table if request.param == "pyarrow" else library.DataFrame
    return lambda names: make(dict(zip(names, X.T, strict=True)))


@pytest.mark.parametrize("name", SOLVERS)
def test_names_are_kept_printed_and_enforced(name, table):
    fit = SOLVERS[name](table(NAMES))
    assert fit.feature_names == NAMES
    assert "\ndose " in fit.summary()
    assert_allclose(fit.predict(table(NAMES)), SOLVERS[name](X).predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="columns in another order"):
        fit.predict(table(NAMES[::-1]))


@pytest.mark.parametrize("name", SOLVERS)
def test_verbose_shows_a_bar_that_ends_full(name, capsys):
    SOLVERS[name](FRAME, verbose=True)
    assert f"{name}: 100%" in capsys.readouterr().err


def test_names_that_overlap_in_other_places_are_refused():
    weights = pd.Series([1.0, 2.0, 3.0], index=["mass", "dose", "height"])
    with pytest.raises(ValueError, match="X and penalty_weights have some labels in another"):
        tw.lasso(FRAME, Y, 1.0, penalty_weights=weights)
    with pytest.raises(ValueError, match="X and init have some labels in another"):
        tw.lasso(pl.DataFrame(X, schema=list(weights.index)), Y, 1.0, init=tw.ols(FRAME, Y))


def test_a_default_index_goes_with_a_filtered_frame():
    fit = tw.ols(FRAME[Y > 0], pd.Series(Y[Y > 0]))
    assert_allclose(fit.coef, np.linalg.lstsq(X[Y > 0], Y[Y > 0])[0])


def test_sparse_frames_stay_sparse():
    dummies = pd.get_dummies(pd.Series(np.arange(200) % 4), sparse=True)
    numbers = pd.DataFrame(np.maximum(X, 0)).astype(pd.SparseDtype(float, 0))
    mixed = pd.concat([dummies.add_prefix("is "), numbers], axis=1)
    for frame in (dummies, numbers, mixed):
        fit, dense = tw.ols(frame, Y), frame.to_numpy(dtype=float)
        assert "sparse" in fit.method
        assert fit.feature_names == tuple(frame.columns)
        assert_allclose(fit.predict(frame), dense @ np.linalg.lstsq(dense, Y)[0])


def test_a_sparse_frame_that_leaves_out_other_values_is_not_read_as_zeros():
    dense = np.maximum(X, 1)
    fit = tw.ols(pd.DataFrame(dense).astype(pd.SparseDtype(float, 1.0)), Y)
    assert_allclose(fit.coef, np.linalg.lstsq(dense, Y)[0])
    with pytest.raises(ValueError, match="is nan"):
        tw.ols(FRAME.shift(1).astype(pd.SparseDtype(float)), Y)


def test_a_separation_refuses_other_channels():
    result = tw.ica(FRAME.T)
    with pytest.raises(ValueError, match="rows with other names"):
        result.transform(FRAME.T.rename(index={"age": "height"}))
    with pytest.raises(ValueError, match="rows with other names"):
        result.transform(FRAME[:3])  # square, and not transposed


MISSING_LABELS = {
    "NaN": lambda: pd.Index([1.0, 2.0, np.nan]),
    "NA": lambda: pd.Index(["a", "b", None], dtype="string"),
    "NaT": lambda: pd.to_datetime(["2020-01-01", "2021-01-01", None]),
    "levels": lambda: pd.MultiIndex.from_arrays([["a", "a", "b"], [1.0, np.nan, np.nan]]),
}


@pytest.mark.parametrize("labels", MISSING_LABELS.values(), ids=list(MISSING_LABELS))
def test_a_missing_label_matches_itself(labels):
    frame = pd.DataFrame(X, columns=labels())
    fit = pickle.loads(pickle.dumps(tw.ols(frame, Y)))
    assert_allclose(fit.predict(frame), X @ np.linalg.lstsq(X, Y)[0])
    assert_allclose(tw.ica(frame.T).transform(frame.T), tw.ica(X.T).transform(X.T), atol=1e-6)
    with pytest.raises(ValueError, match="columns in another order"):
        fit.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="X and penalty_weights have the same labels in another"):
        tw.lasso(frame, Y, 1.0, penalty_weights=pd.Series([1, 2, 3], labels()[::-1]))


def test_a_lazy_frame_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"X is a polars LazyFrame; pass X.collect\(\)"):
        tw.ols(pl.DataFrame(X).lazy(), Y)
