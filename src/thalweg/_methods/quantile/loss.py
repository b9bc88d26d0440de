"""The pinball loss, smoothed as Huber's is, and the choice of rows and columns to work on.

max(q r, (q - 1) r) is abs(r) / 2 + (q - 1/2) r, which is a `SmoothedLoss` at σ = 0.
"""

import math

import numpy as np

from ..._backends import memory
from ..._backends.matrices import weighted
from ..._backends.space import Space
from ..._model.design import Design
from ..._model.penalties import Review
from ..._model.rounding import EPS, RESIDUAL_EPS
from ..._typing import Array, Floats, Indices
from .. import costs
from ..huber.bounds import Bounds
from ..huber.loss import SmoothedLoss
from ..working_set import highest

# The fewest columns that may join the support at once. A pivot's search along its edge also costs
# about as much as this many more columns.
MIN_ENTERING = 32
# The Python around a Newton step takes as long as reading this many entries.
STEP_ENTRIES = 4e5
# The simplex method gets at least this many rows, below which its calls cost more than its pivots.
MIN_BAND = 300
# Ties hold a fit only in numbers. On zero-inflated targets a band needs this many for each
# coefficient, and may be this many times as large as usual for that.
TIED_ROWS, TIED_GROWTH = 100, 25
# The interior point is priced at so many steps for a median, and so many entries for a row in each.
# That is high, because some ties need few pivots.
INTERIOR_STEPS, ROW_ENTRIES = 50, 15
# A band of over this share of the rows saves less than its choice costs.
WHOLE = 2 / 3
# No row is smoothed over more than this many times the width of a row of average leverage.
MAX_WIDTH = 30
# The simplex kernel takes a column for dependent if it is within this share of the others' span.
DEPENDENT = 1e-11
# σ is read from no higher a quantile of the residuals than this, which outliers do not reach.
MAX_INLIER_SHARE = 0.7
# A copy of some rows costs less than a product with all if they are under this share.
FEW_ROWS = 1 / 12


def require_room(rows: int, columns: int) -> None:
    """Refuse a dense table that the host cannot hold, with its tableau and one more copy."""
    advice = "raise lam, or leave fewer coefficients unpenalised"
    memory.require(3 * 8 * rows * columns, f"a vertex of {columns} columns", advice)


class QuantileLoss(SmoothedLoss):
    correlation: Floats  #: X' dual

    def __init__(self, design: Design, y: Array, epsilon: float, tilt: float = 0.0) -> None:
        super().__init__(design, y, epsilon, tilt)
        self.set_quantile(0.5 + tilt)
        self.dual_scale = 1.0  #: the factor that brings `dual` within its bounds
        self.tied = False  #: whether the inliers of the last smoothing were exact ties
        # The rounding of each column's entries before its shift, relative to what is left. It is
        # all that tells a column from a copy with an offset, such as kelvins from degrees.
        root, norms = math.sqrt(design.total), design.matrix_norms
        entry_error = np.fmin(EPS * root * np.abs(design.matrix.shift) / norms, DEPENDENT)
        self.correlation_error = (design.noise + entry_error) * root / 2 * norms

    def set_quantile(self, quantile: float) -> None:
        self.quantile, self.tilt, self.has_dual = quantile, quantile - 0.5, False

    def value(self, residual: Array, scale: float) -> float:
        return self.datafit.pinball(residual, self.quantile)

    def differentiate(self) -> None:
        """X'u is updated by the rows whose u has changed, if they are few and X is at hand."""
        X, xp = self.design.matrix, self.space.xp
        before = self.dual if self.has_dual and not X.remote else None
        super().differentiate()
        changed, self.has_dual = None if before is None else self.dual != before, True
        if changed is not None and 0 < int(xp.count_nonzero(changed)) < FEW_ROWS * X.shape[0]:
            rows = xp.nonzero(changed)[0]
            change = xp.take(self.dual, rows) - xp.take(before, rows)
            self.correlation = self.correlation + X.take_rows(rows).rmatvec(change)
        else:
            self.correlation = X.rmatvec(self.dual)

    def set_subgradient(self) -> None:
        """Set the dual point that goes with a σ of almost zero."""
        self.scale, self.predicted_dual = math.ulp(0.0) ** 0.5, None
        self.differentiate()

    def clipped(self, space: Space, u: Array, weights: Array) -> Array:
        """Some dual values, clipped to their bounds as far as rounding allows.

        A badly conditioned basis can leave more than that. Clipping it would break the equations,
        so the rest is left to `dual_scale`.
        """
        xp, high, low = space.xp, self.quantile * weights, (self.quantile - 1) * weights
        allowed = RESIDUAL_EPS * EPS * math.sqrt(space.dot(weights, weights))
        u = xp.minimum(xp.maximum(u, xp.minimum(low, u + allowed)), xp.maximum(high, u - allowed))
        excess = float(xp.max(xp.where(u == 0, 0.0, u / xp.where(u < 0, low, high))))
        self.dual_scale = 1 / max(excess, 1.0)
        return u

    def set_dual(self, u: Array) -> None:
        weights = weighted(self.space.xp.ones_like(u), self.design.weights)
        self.dual = self.clipped(self.space, u, weights)
        self.correlation = self.design.matrix.rmatvec(self.dual)

    def offer_dual(self, bounds: Bounds) -> Review:
        balanced = abs(self.dual_sum) <= self.design.noise * self.design.total
        u, c = self.dual, self.correlation
        if (factor := self.dual_scale * balanced) != 1:
            u, c = factor * u, factor * c
        u_r = self.space.dot(u, self.residual)
        review = bounds.offer_dual(u, u_r, c, self.correlation_error, self.coef)[1]
        return review._replace(scale=factor * review.scale)

    @property
    def dual_sum(self) -> float:
        """If an intercept needs it to be zero."""
        return 0.0 if self.design.mean is None else self.space.sum(self.dual)

    def distances(self) -> Array:
        """abs(r), over each row's relative width."""
        sizes, widths = self.space.xp.abs(self.residual), self.datafit.inverse_widths
        return sizes if widths is None else self.space.combine((1, sizes, widths), out=sizes)

    def inliers(self) -> int:
        inside, weights = self.distances() <= self.epsilon * self.scale, self.design.weights
        return int(
            self.space.xp.count_nonzero(inside if weights is None else inside & (weights > 0))
        )

    def widen_by_leverage(self) -> None:
        """Smooth each row in proportion to the error of the fit there, the root of its leverage.

        The few rows of a rare category would otherwise hold no inlier, and be left out of the band.
        """
        design = self.design
        if self.datafit.inverse_widths is None:
            factors = np.where(design.matrix_norms > 0, design.total / design.matrix_norms**2, 0)
            mean = 1 + int(np.count_nonzero(factors))
            leverage = design.matrix.row_squares(factors / mean)
            self.datafit.widen(leverage, 1 / mean, MAX_WIDTH**2)

    def set_scale(self, inliers: float) -> None:
        """Make about this many rows inliers, besides any whose residual is zero."""
        distances = np.sort(np.abs(self.design.thinned(self.residual, self.datafit.inverse_widths)))
        distances = distances[distances > 0]
        rank = int(min(inliers / self.count, MAX_INLIER_SHARE) * len(distances))
        self.scale = float(distances[rank]) / self.epsilon if len(distances) else 1.0

    def step_entries(self) -> float:
        """The cost of a pass over X, in entries that the host could read in that time."""
        return self.design.matrix.entries / self.design.matrix.speed + STEP_ENTRIES

    def band_size(self, support: int) -> int:
        """The rows on which pivots for this support cost about as much as a Newton step."""
        X = self.design.matrix
        k = min(support + MIN_ENTERING, X.shape[1]) + 1
        balanced = self.step_entries() / (k * (k + MIN_ENTERING))
        if self.tied:
            balanced = max(
                balanced, min(TIED_ROWS * (support + 1), TIED_GROWTH * max(balanced, MIN_BAND))
            )
        return int(max(MIN_BAND, 2 * k, min(balanced, X.sample_rows)))

    def is_whole(self, band: int) -> bool:
        """Whether a band of so many rows may as well hold them all."""
        return band >= WHOLE * self.count

    def support_size(self, l1: Floats) -> int:
        """How many coefficients are free, or not zero."""
        return int(np.count_nonzero((l1 == 0) | (self.coef != 0)))

    def suits_simplex(self, l1: Floats) -> bool:
        """Whether a dense tableau pays. For many sparse columns, the interior point costs less."""
        most = costs.current().simplex_columns
        return not self.design.matrix.is_sparse or self.support_size(l1) <= most

    def pivots_are_dear(self, rows: int, columns: int) -> bool:
        """Whether the simplex method would take longer on these than the interior point on all.

        Ties need a large band and many pivots, but they do not slow the interior point.
        """
        X, q = self.design.matrix, self.quantile
        step = X.gram_passes * (X.entries + X.overhead) / X.speed + ROW_ENTRIES * self.count
        steps = INTERIOR_STEPS / math.sqrt(4 * q * (1 - q))  # a tail takes more
        return self.tied and rows * columns**2 > steps * step

    def working_set(self, l1: Floats, entering: int) -> Indices:
        """The support, and so many other columns whose correlations are nearest to their l1."""
        scores = (np.abs(self.correlation) - l1) / self.design.norms
        scores[(self.coef != 0) | (l1 == 0)] = np.inf
        scores[np.isinf(l1)] = -np.inf
        return highest(scores, int(np.count_nonzero(scores == np.inf)) + entering).nonzero()[0]
