"""The outer loop of a quantile fit: come close, solve exactly on a band of rows, and check all."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backends.dispatch import HOST
from ..._backends.matrices import weighted
from ..._typing import Array, Floats, Mask
from ..design import Design
from .quantile_band import WHOLE, Band, require_room
from .quantile_loss import MIN_SPARE, STEP_ENTRIES, QuantileLoss
from .quantile_smoothing import approach, approach_from_inside
from .quantile_trail import Trail
from .smoothed_loss import ROUNDINGS

# A sample that is solved first has at least this many rows for each column, and so many in all.
SAMPLE_PER_COLUMN, MIN_SAMPLE = 30, 1000
# It has one row in at least this many. It grows as n**(2/3), as Portnoy and Koenker's does.
MIN_STRIDE = 6
# Noise alone frees a coefficient in a sample if its penalty is under this many norms of its column.
NOISE_NORMS = 3
# The last vertex is near enough for a band if no penalty has changed by more than this share.
NEARBY = 0.02
# A start that leaves m rows on the wrong side has nearly all of them among this many times m.
BAND_PER_MISS = 6
# Newton steps from there begin with this many times m inliers.
INLIERS_PER_MISS = 4
# The objective stands still if it falls by less than this share, which a wide basis can round off.
STILL = 1e-10
# Rounds without a better bound on either side before the solve is given up.
PATIENCE = 4

dot = HOST.dot


class Vertex(NamedTuple):
    coef: Floats
    intercept: float
    residual: Array
    objective: float


class VertexSearch:
    """Minimises sum(weights * max(q * r, (q - 1) * r)) + sum(penalty * abs(w)).

    It keeps its latest vertex from one penalty or quantile to the next.
    """

    best: Vertex
    bound: float  #: the value of the dual problem at `dual`
    dual: Array

    def __init__(self, design: Design, y: Array, quantile: float, tol: float) -> None:
        self.loss, self.tol = QuantileLoss(design, y, 0.5, quantile - 0.5), tol
        self.band = Band(self.loss, quantile)
        self._sample: QuantileLoss | None = None
        self._warm = False  # whether the present point is likely to be near the answer
        self._penalty = np.zeros_like(self.loss.coef)  # of the last solve
        self._cold_inliers = float(self.loss.count)  # that Newton steps need without a near start
        self._trail = Trail(self.loss)
        self._place: float | None = None  # of the last solve on that trail
        self.method = "simplex"

    @property
    def quantile(self) -> float:
        return self.band.quantile

    def set_quantile(self, quantile: float) -> None:
        self.band.quantile, self.loss.tilt = quantile, quantile - 0.5
        self._warm = self.loss.correlated = False

    def start_from(self, coef: Floats, penalty: Floats) -> None:
        """Move to `coef`, unless that is no better than zero."""
        loss, zeros = self.loss, np.zeros_like(coef)
        loss.recentre(zeros)
        before = self._vertex(penalty).objective
        loss.recentre(coef)
        self._warm, loss.correlated = self._vertex(penalty).objective < before, False
        self.band.basis, self._place = self.band.basis[:0], None
        if not self._warm:
            loss.recentre(zeros)

    def iterate(self, penalty: Floats) -> Iterator[tuple[float, float, bool]]:
        """The best objective, its gap and whether that suffices, after each round."""
        loss, band = self.loss, self.band
        if loss.y_size:
            self._prepare(penalty)
        self.best, self.bound = self._vertex(penalty), 0.0
        self.dual, self._warm = loss.space.xp.zeros_like(loss.y), True
        if not loss.y_size:  # zero fits every row, and no rounding error could be excused
            yield 0.0, 0.0, True
            return
        growth, idle, kept, at_vertex = 1, 0, band.basis, False
        tried = kept[:0]
        while idle < PATIENCE:
            size = int(np.count_nonzero((penalty == 0) | (loss.coef != 0)))
            rows = band.choose(kept, growth * loss.band_size(size))
            spare = self._spare(max(size, len(tried)), len(rows)) << idle
            columns = loss.working_columns(penalty, spare)
            columns = np.union1d(tried, columns) if len(tried) else columns
            band.solve(rows, columns, penalty, idle, again=len(tried) > 0)
            vertex, strays = self._vertex(penalty), band.strays(rows)
            bound, factor = self._bound(penalty)

            rounding = self.rounding()
            gain = max(self.best.objective - vertex.objective, bound - self.bound)
            # At a vertex with ties, columns of zero coefficient hold the dual point in place.
            # To drop them while the objective stands still would let the rounds cycle.
            stuck = not vertex.objective < (1 - STILL) * self.best.objective - rounding
            tried = columns if stuck and (len(tried) or not len(strays)) else kept[:0]
            waiting = len(tried) and np.delete(self._violated(penalty), columns).any()
            idle = 0 if gain > rounding or waiting else idle + 1
            if bound >= self.bound:
                self.bound, self.dual = bound, loss.dual if factor == 1 else factor * loss.dual
            # If the band was too narrow to hold the fit, its vertex says little. Beside a wild
            # outlier the objective could not show that.
            escaped = len(strays) > len(rows) / 2
            as_good = vertex.objective <= self.best.objective + rounding or self._close(vertex)
            if vertex.objective < self.best.objective - rounding or (as_good and not escaped):
                self.best, at_vertex = vertex, True
            # The optimal vertex is worth the last few rounds, as tables are compared with it.
            optimal = (
                factor == band.shrinkage > 1 - self.tol and not len(strays)
            ) or self.best.objective <= ROUNDINGS * rounding
            done = at_vertex and self._close(self.best) and (optimal or idle > 1)
            yield self.best.objective, self._gap(self.best), done
            if done:
                return
            kept = np.union1d(rows, strays) if len(strays) else band.basis
            if escaped:
                self._retreat(penalty, 4 * growth * len(rows), first=growth == 1)
                growth, idle, kept = 2 * growth, 0, band.basis

    def rounding(self) -> float:
        steepest = max(self.quantile, 1 - self.quantile)
        return self.loss.rounding(self.best.coef, self.best.intercept) * steepest

    def value(self, residual: Array) -> float:
        """The loss at these residuals."""
        xp, terms = self.loss.space.xp, self.quantile * residual
        terms = xp.maximum(terms, (self.quantile - 1) * residual)
        return float(xp.sum(weighted(terms, self.loss.design.weights)))

    def _spare(self, size: int, rows: int) -> int:
        """How many columns a round gets besides the support."""
        X = self.loss.design.matrix
        # With a pivot for each of the support, so many entries cost about as much as another round.
        entries = (X.entries / X.speed + STEP_ENTRIES) / max(size, 2 * MIN_SPARE)
        # Before a round on part of the rows, Newton steps have nearly found the support.
        growth = size // (2 if rows == self.loss.count else 8)
        return int(max(MIN_SPARE, growth, entries / max(rows, MIN_SPARE)))

    def _gap(self, vertex: Vertex) -> float:
        return abs(vertex.objective - self.bound) + self.rounding()

    def _close(self, vertex: Vertex) -> bool:
        return self._gap(vertex) <= self.tol * vertex.objective + ROUNDINGS * self.rounding()

    def _vertex(self, penalty: Floats) -> Vertex:
        loss, support = self.loss, np.flatnonzero(self.loss.coef)
        objective = self.value(loss.residual) + dot(penalty[support], np.abs(loss.coef[support]))
        return Vertex(loss.coef, loss.intercept, loss.residual, objective)

    def _violated(self, penalty: Floats) -> Mask:
        return np.abs(self.loss.correlation) > penalty + self.loss.slack

    def _bound(self, penalty: Floats) -> tuple[float, float]:
        """The dual value once the dual point is scaled to be feasible, and the factor."""
        loss, design = self.loss, self.loss.design
        pull, over = np.abs(loss.correlation), self._violated(penalty)
        factor = float(np.min(penalty[over] / pull[over], initial=self.band.shrinkage))
        if not abs(loss.imbalance) <= design.noise * design.total:
            factor = 0.0
        # dual @ y, without the cancellation, and less what rounding in a constraint could be worth.
        value = loss.space.dot(loss.dual, loss.residual) + dot(loss.correlation, loss.coef)
        return factor * value - dot(
            np.maximum(factor * pull - penalty, 0), np.abs(loss.coef)
        ), factor

    def _prepare(self, penalty: Floats) -> None:
        """Come near enough to the answer for a band of rows to hold it, and set a dual point."""
        loss, before, self._penalty = self.loss, self._penalty, penalty
        # In one series either the quantile changes or the penalty does.
        last, self._place = self._place, self.quantile + float(penalty[np.isfinite(penalty)].sum())
        if last is None:
            self._trail.clear()
        else:
            self._trail.add(last)
        if self._warm and loss.correlated and np.allclose(penalty, before, NEARBY, 0):
            return
        size = int(np.count_nonzero((penalty == 0) | (loss.coef != 0)))
        band = loss.band_size(size if self._warm else size + MIN_SPARE)
        require_room(min(band, loss.count), size)
        if band >= WHOLE * loss.count:
            if not (self._warm or len(self.band.basis)):
                loss.recentre(loss.coef)
            if not loss.correlated:
                self._take_sides()
            return
        self.method, self.band.basis = "smoothing and simplex", self.band.basis[:0]
        loss.widen_by_leverage()
        tied = False
        # At a vertex with many ties, the residuals say nothing of the width that is needed.
        most = 0 if loss.tied else self._cold_inliers / INLIERS_PER_MISS
        if (misses := self._trail.advance(self._place, penalty, most)) is not None:
            if BAND_PER_MISS * misses <= band:
                self._take_sides()
                return
            loss.set_width(band if self._warm else max(INLIERS_PER_MISS * misses, band))
        elif self._warm and not loss.tied:
            loss.set_width(band)
        else:
            tied = self._start_cold(penalty)
        # A band of all the rows holds the fit from any start.
        if approach(loss, penalty, tied=tied) or (
            loss.band_size(int(np.count_nonzero(loss.coef))) >= WHOLE * loss.count
        ):
            loss.linearise()
        else:
            self._go_inside(penalty)

    def _take_sides(self) -> None:
        """Set the dual point that goes with a width of almost zero."""
        self.loss.width, self.loss.guess = math.ulp(0.0) ** 0.5, None
        self.loss.linearise()

    def _start_cold(self, penalty: Floats) -> bool:
        """Set a point and a width, from a sample if there are rows to spare. Say if it had ties."""
        loss, (n, p) = self.loss, self.loss.design.matrix.shape
        noisy = int(np.count_nonzero(penalty < NOISE_NORMS * loss.design.reach))
        size = min(noisy + 2 * MIN_SPARE, p) + 1
        stride = loss.count // max(SAMPLE_PER_COLUMN * size, MIN_SAMPLE)
        stride = min(stride, int(max(n ** (1 / 3) / 2, 2 * MIN_STRIDE)))
        if self._sample is None and stride >= MIN_STRIDE:
            self._sample = loss.sample(stride)
        if (part := self._sample) is None:
            loss.recentre(loss.coef)
            loss.set_width(loss.count)
            return False
        part.tilt, part.correlated = loss.tilt, False
        part.widen_by_leverage()
        part.recentre(np.where(np.isinf(penalty) | part.tied, 0, part.coef))
        part.set_width(part.count)
        # The sample's fit leaves about this share of the rows on the wrong side.
        doubt = math.sqrt(size / part.count)
        approach(part, penalty * (part.design.total / loss.design.total), 3 * doubt * part.count)
        loss.move_to(part.coef, part.intercept)
        self._cold_inliers = 1.5 * doubt * loss.count
        loss.set_width(self._cold_inliers)
        loss.width = part.width if part.tied else loss.width
        return part.tied

    def _retreat(self, penalty: Floats, inliers: int, first: bool) -> None:
        """Come close again from the best point: by Newton steps once more, then from inside."""
        loss = self.loss
        loss.move_to(self.best.coef, self.best.intercept)
        self.band.basis = self.band.basis[:0]
        loss.set_width(inliers)
        if first and "interior" not in self.method and approach(loss, penalty):
            loss.linearise()
        else:
            loss.linearise()
            self._go_inside(penalty)

    def _go_inside(self, penalty: Floats) -> None:
        self.method = "interior point and simplex"
        approach_from_inside(self.loss, penalty)
