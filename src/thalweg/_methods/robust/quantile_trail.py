"""The last two fits in a series of quantiles or penalties, and the start that they suggest."""

from typing import NamedTuple

import numpy as np

from ..._backends.matrices import weighted
from ..._typing import Array, Floats
from .quantile_loss import QuantileLoss

# A step this many times as long as the last, or as short, says little about the next.
UNEVEN = 3


class _Mark(NamedTuple):
    place: float  #: the quantile, or a measure of the penalty
    coef: Floats
    intercept: float
    residual: Array


class Trail:
    """Scores staying put and going straight on by the rows that each left on the wrong side."""

    def __init__(self, loss: QuantileLoss) -> None:
        self._loss = loss
        self._marks: list[_Mark] = []
        self._misses = (np.inf, np.inf)  # of staying and of going on, in the last step

    def clear(self) -> None:
        self._marks, self._misses = [], (np.inf, np.inf)

    def add(self, place: float) -> None:
        """Note that the loss is at the fit for `place`."""
        loss, marks = self._loss, self._marks
        staying = going = np.inf
        if marks:
            staying = self._missed(marks[-1].residual)
        if ratio := self._ratio(place):
            going = self._missed((1 + ratio) * marks[1].residual - ratio * marks[0].residual)
        self._misses = staying, going
        self._marks = [*marks[-1:], _Mark(place, loss.coef, loss.intercept, loss.residual)]

    def advance(self, place: float, penalty: Floats, most: float) -> float | None:
        """Move to the better start for `place`, and say how many rows it may misplace.

        If that would be more than `most`, the loss stays where it is and the result is None.
        """
        ratio, (staying, going) = self._ratio(place), self._misses
        if not ratio or (misses := min(staying, going) * max(ratio, 1)) > most:
            return None
        if going < staying:
            (old, new), loss = self._marks, self._loss
            coef = new.coef + ratio * (new.coef - old.coef)
            loss.intercept = new.intercept + ratio * (new.intercept - old.intercept)
            crossed = (penalty > 0) & (np.sign(coef) != np.sign(new.coef))
            if crossed.any():
                loss.move_to(np.where(crossed, 0, coef), loss.intercept)
            else:
                loss.coef, loss.residual = coef, (1 + ratio) * new.residual - ratio * old.residual
        return misses

    def _ratio(self, place: float) -> float:
        """The step to `place` over the last step, or 0 if that is no guide."""
        if len(self._marks) < 2 or not (last := self._marks[1].place - self._marks[0].place):
            return 0.0
        ratio = (place - self._marks[1].place) / last
        return ratio if 1 / UNEVEN <= ratio <= UNEVEN else 0.0

    def _missed(self, residual: Array) -> int:
        loss = self._loss
        wrong = weighted(residual, loss.design.weights) * loss.residual < 0
        return int(loss.space.xp.count_nonzero(wrong))
