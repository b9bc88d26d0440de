"""The check of the columns outside a working set, on a copy of X in fewer bits."""

import math

import numpy as np

from ... import _kernels
from ..._typing import Array, Floats
from .working_set import WorkingSet

# Beyond this share of the columns, reading them one by one is no quicker than a pass.
MAX_EXACT_SHARE = 1 / 4


def screened_correlation(
    draft: "_kernels.draft.Draft",
    working_set: WorkingSet,
    residual: Array,
    penalty: Floats,
    positive: bool,
) -> Floats:
    """Each column's correlation with the residual, or a value that pulls harder than it does.

    It is exact in the set, and wherever the draft cannot tell on which side of the penalty it is.
    So a dual point that is feasible by these values is feasible, for any penalty.
    """
    design, columns = working_set.design, working_set.columns
    if len(columns) > MAX_EXACT_SHARE * len(penalty):
        return design.correlate(residual)
    estimate = draft.rmatvec(residual)
    error = draft.error * math.sqrt(design.squares(residual)) * design.reach
    unsure = np.abs((estimate if positive else np.abs(estimate)) - penalty) < error
    unsure[columns] = False
    estimate += error if positive else np.copysign(error, estimate)
    if len(others := np.flatnonzero(unsure)):
        estimate[others] = design.take(others).correlate(residual)
    estimate[columns] = working_set.block.correlate(residual)
    return estimate
