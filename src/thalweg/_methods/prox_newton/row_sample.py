"""A sample of the rows, from which to estimate a Hessian."""

import math

import numpy as np

from ..._backends.matrices import weighted
from ..._model.design import Design
from ..._typing import Array
from ..working_set import WorkingSet

# With m rows for p columns, a step leaves about p / m of the excess objective behind.
ROWS_PER_COLUMN = 8
# A first sample may in any case cost this many passes over X, which is small beside an iteration.
SAMPLE_PASSES = 0.4
# To that come this many calls, which a smaller sample would not save.
SAMPLE_CALLS = 4
# A sample grows by this factor once the curvature settles, and again whenever it proves too rough.
GROWTH = 3
# The first of those saves two or three steps, so it may cost no more than this many passes.
SETTLED_PASSES = 8
# A sample must save this many passes over its columns, to pay for choosing it, and half its rows.
MIN_SAVING = 1.5
# Each row is sampled as if it had at least this share of the mean curvature.
DEFENSIVE_SHARE = 0.05
# Multiples of the golden ratio, modulo 1, are even enough to replace random numbers.
GOLDEN = (math.sqrt(5) - 1) / 2


class RowSample:
    def __init__(self, design: Design, working_set: WorkingSet) -> None:
        self._design, self._set, self._boost = design, working_set, 1.0
        self._thresholds: Array | None = None  # the same for every sample, so that they are nested
        self._leverage: Array | None = None
        self._columns = 0  # how many the leverage was measured on

    def grow(self) -> None:
        self._boost *= GROWTH

    def forget_leverage(self) -> None:
        self._leverage = None

    def share(self, settled: bool) -> float:
        """Of the rows that the next sample should have; 1 if a sample would not pay."""
        matrix = self._set.block.matrix
        n, p = matrix.shape
        cheap = SAMPLE_PASSES * self._design.matrix.entries + SAMPLE_CALLS * matrix.overhead
        share = max(ROWS_PER_COLUMN * p / n, cheap / (matrix.gram_passes * matrix.entries))
        share *= self._boost
        grown = GROWTH * share if GROWTH * share <= 1 / 2 else 1.0
        if settled and (grown - share) * matrix.gram_passes <= SETTLED_PASSES:
            share = grown
        pays = share <= 1 / 2 and (1 - share) * matrix.gram_passes >= MIN_SAVING
        return share if pays else 1.0

    def weights(self, curvature: Array, mean: float, share: float) -> Array:
        """Weights that are zero on most rows, and equal the curvature on average.

        A row's chance follows its part in the trace of the scaled Hessian, which favours the few
        rows that hold a rare column.
        """
        design, matrix = self._design, self._set.block.matrix
        xp, n = matrix.space.xp, matrix.shape[0]
        if self._thresholds is None:
            turns = (matrix.row_numbers() + 1) * GOLDEN
            self._thresholds = turns - xp.floor(turns)
        if self._leverage is None or matrix.shape[1] > 3 / 2 * self._columns:
            self._columns = matrix.shape[1]
            norms = design.matrix_norms[self._set.columns]
            self._leverage = matrix.row_squares(np.where(norms > 0, norms**-2.0, 0))
            self._leverage += 1 / design.total
            if design.weights is not None:
                self._leverage = xp.where(design.weights > 0, self._leverage, 0.0)
        chance = (curvature + weighted(DEFENSIVE_SHARE * mean, design.weights)) * self._leverage
        chance *= share * n / float(xp.sum(chance))
        chance = xp.where(chance < 1, chance, 1.0)
        return xp.where(self._thresholds < chance, curvature / chance, 0.0)
