"""Rows of zero weight, which may hold anything.

Multiplying them by zero costs no copy and nearly always suffices. It does not if they set the unit
of a column or make a product overflow. Then they are dropped.
"""

from dataclasses import replace

import numpy as np

from .._backends.dispatch import Space
from .._inputs import Data
from .._methods.design import SAFE_SQUARES, Survey
from .._typing import Array


def interfere(data: Data, survey: Survey) -> bool:
    """Whether the rows of zero weight may have spoilt the survey, or may spoil the solve."""
    X, xp = data.X, data.X.space.xp
    if data.weights is None or xp.all(data.weights > 0):
        return False
    if survey.units is not None:
        return True
    idle = xp.astype(data.weights == 0, xp.float64)
    squares = X.moments(idle, idle).squares
    if not (squares < SAFE_SQUARES).all():
        return True
    # These columns are empty on the other rows, or else too small there to be used as they are.
    faint = np.flatnonzero((survey.design.reach**2 < 1 / SAFE_SQUARES) & (squares > 0))
    if not len(faint):
        return False
    largest = X.take(faint).take_rows(xp.nonzero(data.weights)[0]).max_abs()
    return bool(((largest > 0) & (largest < SAFE_SQUARES**-0.25)).any())


def dropped(data: Data) -> Data:
    """A copy of the rows of positive weight."""
    xp = data.X.space.xp
    rows = xp.nonzero(data.weights)[0]
    y, weights = xp.take(data.y, rows, axis=0), xp.take(data.weights, rows)
    return replace(data, X=data.X.take_rows(rows), y=y, weights=weights)


def restored(vector: Array, weights: Array, space: Space) -> Array:
    """A vector over the rows of positive weight, with zeros put back for the others."""
    return space.spread(vector, weights > 0)
