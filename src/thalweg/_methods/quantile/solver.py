"""The outer loop of a quantile fit: come close, solve exactly on a band of rows, and check all.

It minimises sum(s * max(q r, (q - 1) r)) + sum(l1 * abs(w)). Rows on the wrong side of a vertex and
columns that violate abs(X'u) <= l1 join the next round. Where the simplex method is a poor choice,
for many sparse columns, many ties, or a fit that has left its band, the interior point solves it.
"""

from collections.abc import Generator, Iterator

import numpy as np

from ..._model.certificate import Certificate
from ..._model.design import Design
from ..._model.penalties import Penalty
from ..._typing import Array, Floats, Indices
from ..huber.bounds import Bounds, Iterate
from .band import Band
from .interior import solve_by_interior_point
from .loss import MIN_ENTERING, QuantileLoss, require_room
from .start import Start
from .ties import fit_the_ties

# The objective stands still if it falls by less than this share, which a wide basis can round off.
STILL = 1e-10
# Rounds without a better bound on either side before the solve is given up.
PATIENCE = 4
# A band that has failed to hold the fit grows by this factor.
GROWTH = 4


class QuantileSolver:
    """It keeps its latest vertex from one penalty or quantile to the next."""

    bounds: Bounds

    def __init__(self, design: Design, y: Array, quantile: float, tol: float) -> None:
        self.loss, self._tol, self.method = QuantileLoss(design, y, 0.5), tol, "simplex"
        self.band, self._start = Band(self.loss), Start(self.loss)
        self.set_quantile(quantile)

    def set_quantile(self, quantile: float) -> None:
        self.loss.set_quantile(quantile)
        self._start.warm = False

    def start_from(self, coef: Floats, l1: Floats) -> None:
        self._start.forget(warm=Bounds(self.loss, Penalty(l1), self._tol).try_start(coef))
        self.band.forget_basis()
        self.loss.has_dual = False

    def solve(self, l1: Floats) -> Iterate:
        for _ in self.iterate(l1):
            pass
        return self.bounds.best

    def iterate(self, l1: Floats) -> Iterator[Certificate]:
        """With `_prepare`, this is the whole choice of method."""
        loss, growth = self.loss, 1
        bounds = self.bounds = Bounds(loss, Penalty(l1), self._tol)
        near = bool(loss.y_size) and self._prepare(l1)
        bounds.best = bounds.present()
        if not loss.y_size:  # zero fits every row
            yield bounds.certificate(bounds.best)
            return
        if near and loss.tied and self.method != "simplex":
            scale = loss.scale
            if fit_the_ties(loss, bounds):
                self.method = "smoothing and projection"
                yield bounds.certificate(bounds.best)
                return
            self._go_back(scale)
        for growth in (1, GROWTH, GROWTH**2) if near else ():
            if (yield from self._simplex(l1, growth, may_give_way=True)):
                return

        self.method = "interior point"
        self.band.forget_basis()
        at_vertex = solve_by_interior_point(loss, bounds)
        certificate = bounds.certificate(bounds.best)
        done = certificate.converged and (at_vertex or not loss.suits_simplex(l1))
        yield certificate._replace(converged=done)
        while not done:
            self.method = "interior point and simplex"
            done, growth = (yield from self._simplex(l1, growth)), growth * GROWTH

    def _prepare(self, l1: Floats) -> bool:
        """Set a primal and a dual point. Returns whether the simplex method should start there."""
        loss, support = self.loss, self.loss.support_size(l1)
        band = loss.band_size(support if self._start.warm else support + MIN_ENTERING)
        if simplex := loss.suits_simplex(l1):
            require_room(min(band, loss.count), support)
        if simplex and not loss.is_whole(band):
            self.method = "smoothing and simplex"
            self.band.forget_basis()
            return self._start.for_band(l1, band)
        self.method = "simplex"
        self._start.for_all_rows()
        return simplex

    def _simplex(
        self, l1: Floats, growth: int, may_give_way: bool = False
    ) -> Generator[Certificate, None, bool]:
        """Returns whether the band held the fit. If not, it goes back to the best point."""
        loss, band, bounds = self.loss, self.band, self.bounds
        idle, at_vertex, scale = 0, False, loss.scale
        rows, kept = band.basis, band.basis[:0]  # the rows and columns that a round must have
        while idle < PATIENCE:
            support, best, lower = loss.support_size(l1), bounds.best, bounds.lower
            rows = band.choose(rows, growth * loss.band_size(support))
            columns = loss.working_set(l1, self._entering(max(support, len(kept)), rows) << idle)
            columns = np.union1d(kept, columns) if len(kept) else columns
            if may_give_way and loss.pivots_are_dear(len(rows), len(columns)):
                self._go_back(scale)
                return False
            band.solve(rows, columns, l1, idle, again=len(kept) > 0)
            vertex, wrong, review = bounds.present(), band.wrong_side(rows), loss.offer_dual(bounds)
            fall = best.objective - vertex.objective

            # At a vertex with ties, columns of zero coefficient hold the dual point in place.
            # To drop them while the objective stands still would let the rounds cycle.
            still = not fall > STILL * best.objective + best.rounding
            kept = columns if still and (len(kept) or not len(wrong)) else columns[:0]
            more_columns = len(kept) and (np.delete(review.scores, columns) > 0).any()
            gained = max(fall, bounds.lower - lower) > best.rounding
            idle = 0 if gained or more_columns else idle + 1

            # If the band was too narrow to hold the fit, its vertex says little. Beside a wild
            # outlier the objective could not show that.
            escaped = len(wrong) > len(rows) * (GROWTH if loss.tied else 1 / 2)
            as_good = fall >= -best.rounding or bounds.certificate(vertex).converged
            if fall > best.rounding or (as_good and not escaped):
                bounds.best, at_vertex = vertex, True

            # The optimal vertex is worth the last few rounds, as tables are compared with it.
            optimal = review.scale == loss.dual_scale > 1 - self._tol and not len(wrong)
            optimal |= bounds.best.is_exact_fit
            certificate = bounds.certificate(bounds.best)
            done = certificate.converged and at_vertex and (optimal or idle > 1)
            yield certificate._replace(converged=done)
            if done:
                break
            if escaped:
                self._go_back(scale)
                return False
            rows = np.union1d(rows, wrong) if len(wrong) else band.basis
        return True

    def _go_back(self, scale: float) -> None:
        """To the best point, smoothed as it was before the pivots."""
        self.band.forget_basis()
        self.loss.move_to(self.bounds.best.coef, self.bounds.best.intercept)
        self.loss.scale = scale
        self.loss.differentiate()

    def _entering(self, support: int, rows: Indices) -> int:
        """How many columns a round gets besides the support."""
        # With a pivot for each of the support, so many entries cost about as much as another round.
        entries = self.loss.step_entries() / max(support, 2 * MIN_ENTERING)
        return int(max(MIN_ENTERING, support // 2, entries / max(len(rows), MIN_ENTERING)))
