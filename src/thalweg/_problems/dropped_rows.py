"""Rows of zero weight may hold any finite value. Wild ones are left out of a copy of the data."""

from dataclasses import replace

import numpy as np

from .._inputs import Data
from .._methods.design import SAFE_SQUARES, Survey
from .._typing import Array


def spoil(survey: Survey) -> bool:
    """Whether rows of zero weight may have set a unit, or could overflow in a product."""
    design, xp = survey.design, survey.design.matrix.space.xp
    if design.weights is None or xp.all(design.weights > 0):
        return False
    if survey.units is not None:
        return True
    factors = np.where(design.reach > 0, design.total / design.reach**2, 1)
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
    space, whole = data.X.space, np.zeros((R.shape[0], data.X.shape[0]))
    whole[:, space.to_host(data.weights) > 0] = space.to_host(R)  # not every array can scatter
    return space.asarray(whole)
