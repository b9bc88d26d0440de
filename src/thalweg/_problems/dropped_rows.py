"""Rows of zero weight may hold any finite value. Wild ones are left out of a copy of the data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._inputs import Data
from .._methods.design import SAFE_SQUARES, Survey
from .._typing import Array, Floats


def watch(data: Data) -> Callable[[], Floats] | None:
    """The largest magnitude in each column, if the survey's pass can find it to spare another."""
    X, space = data.X, data.X.space
    if X.remote and data.weights is not None and not space.xp.all(data.weights > 0):
        return space.later(X.max_abs)
    return None


def spoil(survey: Survey, largest: Callable[[], Floats] | None) -> bool:
    """Whether rows of zero weight may have set a unit, or could overflow in a product."""
    design, xp = survey.design, survey.design.matrix.space.xp
    if design.weights is None or xp.all(design.weights > 0):
        return False
    if survey.units is not None:
        return True
    factors = np.where(design.reach > 0, design.total / design.reach**2, 1)
    if largest and np.sum(factors * (largest() + np.abs(design.matrix.shift)) ** 2) < SAFE_SQUARES:
        return False
    return not xp.all(design.matrix.row_squares(factors) < SAFE_SQUARES)


def remove(data: Data) -> Data:
    """`data`, whose y has a row for each target, without the rows of X that have no weight."""
    assert data.weights is not None
    xp = data.X.space.xp
    rows = xp.nonzero(data.weights > 0)[0]
    y, weights = xp.take(data.y, rows, axis=1), xp.take(data.weights, rows, axis=0)
    return replace(data, X=data.X.take_rows(rows), y=y, weights=weights)


def restore(data: Data, R: Array) -> Array:
    """R with a column of zeros for each row that `remove` took from `data`."""
    assert data.weights is not None
    return data.X.space.spread(R, data.weights > 0)
