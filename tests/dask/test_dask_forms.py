"""Tables that have been joined, sorted or declared loosely give the answers of pandas."""

from decimal import Decimal

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from dask_cases import assert_same_fit, table
from numpy.testing import assert_allclose

import thalweg as tw

COLUMNS = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def _synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def frame(rng):
    X, y = table(rng, 900, 3)
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y, key=rng.integers(0, 200, 900))


@pytest.fixture
def stored(frame, tmp_path):
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path, write_index=False)
    return dd.read_parquet(tmp_path)


def joined(lazy):
    return lazy.merge(dd.from_pandas(pd.DataFrame({"key": range(200)}), npartitions=2), on="key")


@pytest.mark.parametrize(
    "reorder",
    [joined, lambda t: t.set_index("key"), lambda t: t.sort_values("key"), lambda t: t],
    ids=["merge", "set_index", "sort_values", "as stored"],
)
def test_columns_of_one_table_keep_their_rows_together(frame, stored, reorder):
    lazy, expected = reorder(stored), tw.ols(frame[COLUMNS], frame["y"])
    fit = tw.ols(lazy[COLUMNS], lazy["y"])
    assert_same_fit(fit, expected)
    loss = tw.losses.mse(lazy["y"], lazy["a"])
    assert_allclose(loss.compute(), tw.losses.mse(frame["y"], frame["a"]))
    loss = tw.losses.mse(lazy["y"], fit.predict(lazy[COLUMNS]))
    assert_allclose(loss.compute(), tw.losses.mse(frame["y"], fit.predict(frame[COLUMNS])))


def test_arrays_from_a_shuffle_on_disk_are_refused(stored):
    lazy = stored.shuffle("key")
    with pytest.raises(ValueError, match="X comes from a shuffle on disk"):
        tw.ols(lazy[COLUMNS].values, lazy["y"].values)


def test_categories_and_decimals_are_numbers(frame):
    cents = [Decimal(round(100 * value)) / 100 for value in frame["a"]]
    frame["a"] = pd.array(cents, dtype=pd.ArrowDtype(pa.decimal128(9, 2)))
    frame["y"] = (frame["y"] > 3).astype(int).astype("category")
    lazy = dd.from_pandas(frame, npartitions=2)
    expected = tw.logistic_l2(frame[COLUMNS], frame["y"], 1.0)
    assert_same_fit(tw.logistic_l2(lazy[COLUMNS], lazy["y"], 1.0), expected)
    assert_allclose(expected.predict(lazy[COLUMNS]).compute(), expected.predict(frame[COLUMNS]))


def test_fractions_that_were_declared_as_integers_are_kept(frame):
    lazy = dd.from_pandas(frame, npartitions=2)
    y = lazy["y"].map(abs, meta=("y", "int64"))
    expected = tw.losses.mse(frame["y"].abs(), frame["a"])
    assert_allclose(tw.losses.mse(y, lazy["a"]).compute(), expected)


def test_columns_in_another_order_are_refused(frame):
    parts, lazy = [frame[COLUMNS][:400], frame[COLUMNS[::-1]][400:]], dd.from_pandas(frame, 2)
    X = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0], enforce_metadata=False)
    with pytest.raises(ValueError, match=r"a partition of X has the columns \('c', 'b', 'a'\)"):
        tw.ols(X, lazy["y"])
    with pytest.raises(ValueError, match="same labels in another order"):
        tw.losses.mse(lazy[["a", "b"]], lazy[["b", "a"]])


def test_a_table_given_to_ica_is_told_to_transpose(frame):
    with pytest.raises(ValueError, match=r"X\.values\.T"):
        tw.ica(dd.from_pandas(frame[COLUMNS], npartitions=2))
