"""The minimum on a working set that is small enough to bring to the host.

A Newton step on so little data is nearly all calls, so a kernel takes the steps one after another.
It gives up on anything hard, which leaves that to single steps and their safeguards.
"""

from typing import Any

from ... import _kernels
from ..._backends.datafits.smooth import SmoothDatafit
from ..._backends.space import HOST
from ..._model.rounding import INNER_SHARE
from .. import costs
from ..working_set import WorkingSet
from .iterate import Iterate
from .step import FORCING, Goal

# With more multiply-adds in a step than this, it pays more to sample a Hessian or to keep it.
MAX_PRODUCTS = 2**21


def is_small(working_set: WorkingSet, datafit: SmoothDatafit, smooth: bool) -> bool:
    n, k = working_set.block.matrix.shape[0], len(working_set.columns)
    # Under a smooth penalty every column is in the Hessian and its factor; otherwise about half.
    products = k * k * max(n, k) / 2 if smooth else (k / 2) ** 2 * n / 2
    cheap = 0 < n * k <= costs.current().small_entries and products <= MAX_PRODUCTS
    return cheap and datafit.formula is not None and not working_set.matrix_free


def minimise(point: Iterate, working_set: WorkingSet, goal: Goal) -> bool:
    """Move to the minimum on the set's columns, or stay; say whether it moved."""
    columns, matrix = working_set.columns, working_set.block.matrix

    def to_host(array: Any) -> Any:
        return None if array is None else HOST.contiguous(matrix.space.to_host(array))

    w = old = point.coef[columns]
    intercept, z = point.intercept, point.rows.z
    if point.guess is not None:
        (w, intercept), point.guess = point.guess(columns), None
        move = point.datafit.counted(matrix.matvec(w - old))
        z = matrix.space.combine((1, z), (1, move), constant=intercept - point.intercept)
    formula, power, y, saturated, weights = point.datafit.arguments()
    found = _kernels.smooth.minimise(
        to_host(matrix.rows(0, matrix.shape[0])),
        (formula, power, to_host(y), to_host(saturated), to_host(weights)),
        to_host(z),
        goal.penalty,
        w,
        intercept if point.centre else None,
        FORCING / 2 if goal.rough else INNER_SHARE * goal.tol,
        _kernels.active_set.ActiveSet,
    )
    if found is None or (found[1] == point.intercept and HOST.all(found[0] == old)):
        return False
    point.coef[columns], point.intercept = found
    point.rows = point.rows_at(matrix, *found)
    return True
