"""X as a solver sees it: centred if there is an intercept, and with no extreme units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .. import _inputs, _kernels
from .._backends.matrices import Matrix, Moments, weighted
from .._backends.space import HOST, Space
from .._typing import Array, Floats, Indices
from .rounding import EPS, SAFE_SQUARES, power_of_two

# A column is shifted again if its mean is this many deviations from zero, since taking the mean
# from its sums afterwards would cost two digits. Such a column is at least 98% non-zero.
MAX_OFFSET = 8
# A shift leaves about eps of the offset behind, so three show any column that is not constant.
MAX_SHIFTS = 3
# Order statistics that only steer a solve are read from about this many rows, to within 1%.
THINNED_ROWS = 4096
# A sample that is fitted first has at least so many rows, and at most one row in so many. With
# fewer, the calls cost more than the rows; with more, it saves no step's worth of time.
MIN_SAMPLE, MIN_STRIDE = 1500, 5


@dataclass
class Design:
    """Z = matrix - mean, under the inner product that the row weights define.

    The matrix has had most of each column's mean subtracted entry by entry. What is left is taken
    off the products instead, which keeps a sparse matrix sparse.
    """

    matrix: Matrix
    weights: Array | None
    total: float  #: the sum of the weights
    mean: Floats | None  #: None without an intercept
    norms: Floats  #: of the columns of Z
    matrix_norms: Floats  #: of those of the matrix, to which rounding is proportional
    #: Without an intercept, what centring would take from the Gram matrix: outer(common, common).
    #: For counts and other non-negative data, that is by far its largest eigenvalue.
    common: Floats | None = field(default=None, kw_only=True)

    @property
    def noise(self) -> float:
        """A generous rounding error for the product of two unit vectors of length n."""
        return EPS * (64 + math.sqrt(self.matrix.shape[0]) / 8)

    @property
    def max_rank(self) -> int:
        """The number of rows, which bounds the rank of any set of columns."""
        return self.matrix.shape[0]

    def take(self, columns: Indices) -> Self:
        mean = None if self.mean is None else self.mean[columns]
        common = None if self.common is None else self.common[columns]
        part, norms = self.matrix.take(columns), (self.norms[columns], self.matrix_norms[columns])
        return type(self)(part, self.weights, self.total, mean, *norms, common=common)

    def sample(
        self, least_rows: int, most_stride: int, count: int
    ) -> tuple["Design", Array] | None:
        """One random row of each stride, and their numbers; None if there are no rows to spare.

        `count` rows have a weight. The sample's means and norms are those it would have on average.
        """
        X, space, n = self.matrix, self.matrix.space, self.matrix.shape[0]
        stride = min(count // max(least_rows, MIN_SAMPLE), most_stride)
        if stride < MIN_STRIDE or X.sample_rows < least_rows / MIN_STRIDE:
            return None
        stride = max(stride, math.ceil(n / X.sample_rows))
        offsets = np.random.default_rng(0).integers(stride, size=n // stride)
        rows = space.asarray(stride * np.arange(len(offsets)) + offsets)
        weights = None if self.weights is None else space.xp.take(self.weights, rows)
        if not (total := float(len(offsets) if weights is None else space.sum(weights))):
            return None
        shrink = math.sqrt(total / self.total)
        norms = self.norms * shrink, self.matrix_norms * shrink
        return Design(X.take_rows(rows), weights, total, self.mean, *norms), rows

    def reweighted(self, weights: Array, with_gram: bool) -> tuple["Design", Floats | None]:
        """The same columns under other row weights, and their Gram matrix if asked, in one pass."""
        X = self.matrix
        mass = X.space.later(X.space.sum, weights)
        moments = X.weighted_gram(weights) if with_gram else X.moments(weights, weights)
        return self.measured(weights, mass(), moments)

    def measured(
        self, weights: Array, total: float, moments: Moments
    ) -> tuple["Design", Floats | None]:
        """The same as `reweighted`, from the sum of the weights and the `moments` under them."""
        X, (_, sums, squares, gram) = self.matrix, moments
        total, mean, variation = total or np.finfo(float).tiny, None, squares
        if self.mean is not None:
            mean, variation = _kernels.centring.mean_and_variation(sums, squares, total)
        common = sums / math.sqrt(total) if mean is None else None
        design = Design(
            X, weights, total, mean, np.sqrt(variation), np.sqrt(squares), common=common
        )
        return design, None if gram is None else design.centre_gram(gram)

    def squares(self, r: Array) -> float:
        return self.matrix.space.dot(weighted(r, self.weights), r)

    def centred(self, r: Array) -> tuple[Array, float]:
        """r less its mean if there is an intercept, and that mean."""
        if self.mean is None:
            return r, 0.0
        mean = self.matrix.space.sum(weighted(r, self.weights)) / self.total
        return self.matrix.space.combine((1, r), constant=-mean), mean

    def recentred(self, r: Array) -> tuple[Array, float]:
        """`centred`, in place, for an r whose mean ought to be zero. Mere rounding is left."""
        if self.mean is None:
            return r, 0.0
        space, heavy = self.matrix.space, weighted(r, self.weights)
        total, squares = space.together((space.sum, heavy), (space.dot, heavy, r))
        if abs(total) <= EPS * math.sqrt(squares * self.total) < math.inf:
            return r, 0.0
        return space.combine((1, r), constant=-total / self.total, out=r), total / self.total

    def thinned(self, vector: Array, factors: Array | None = None) -> Floats:
        """On the host, evenly spaced entries of vector * factors from rows that have a weight."""

        def thin(v: Array) -> Array:
            v = v if self.weights is None else v[self.weights > 0]
            # An odd stride does not lock on to the commonest periods in the order of the rows.
            return v[:: v.shape[0] // THINNED_ROWS | 1]

        return self.matrix.space.to_host(
            thin(vector) if factors is None else thin(vector) * thin(factors)
        )

    def rough_quantile(self, vector: Array, level: float) -> float:
        """A weighted quantile of the `thinned` entries."""
        seen = self.thinned(vector)
        if self.weights is None:
            return float(np.sort(seen)[min(int(level * len(seen)), len(seen) - 1)])
        weights = self.thinned(self.weights)
        return float(np.quantile(seen, level, method="inverted_cdf", weights=weights))

    def subtract(self, r: Array, w: Floats, recentre: bool = True) -> Array:
        """r - Z @ w, for a centred r."""
        combine, result = self.matrix.space.combine, self.matrix.matvec(-w)
        offset = 0.0 if self.mean is None else HOST.dot(self.mean, w)
        result = combine((1, result), (1, r), constant=offset, out=result)
        return self.recentred(result)[0] if recentre else result  # or its errors would add up

    def correlate(self, r: Array) -> Floats:
        """Z.T @ (weights * r), for a centred r."""
        return self.matrix.rmatvec(weighted(r, self.weights))

    def normal(self, v: Floats) -> Floats:
        """Z.T @ (weights * (Z @ v))."""
        return self.normal_on(HOST)(v)

    def normal_on(self, space: Space) -> Callable[[Array], Array]:
        """`normal`, for vectors that stay in `space`: the host, or the matrix's `column_space`."""
        mean = None if self.mean is None else space.asarray(self.mean)

        def normal(v: Array) -> Array:
            product = self.matrix.normal(v, self.weights)
            if mean is not None:
                product -= self.total * space.dot(mean, v) * mean
            return product

        return normal

    def gram(self, start: int = 0) -> Floats:
        """Z[:, start:].T @ diag(weights) @ Z."""
        return self.centre_gram(self.matrix.gram(self.weights, start))

    def centre_gram(self, gram: Floats) -> Floats:
        """Turn the last rows of the matrix's Gram matrix into those of Z's, in place."""
        if self.mean is not None:
            _kernels.centring.centre_gram(gram, self.mean, self.total)
        return gram

    def r_factor(self, l2: Floats | None = None) -> Floats:
        """R.T from a QR factorisation of Z, so that R.T @ R = gram, plus diag(l2) if given."""
        R = self.matrix.r_factor(self.weights, self.mean)
        if l2 is not None:
            R = np.linalg.qr(np.vstack([R, np.diag(np.sqrt(l2))])).R
        return np.ascontiguousarray(R.T)


@dataclass
class Survey:
    """What the first pass over the data finds."""

    design: Design
    units: Floats | None  #: each column was divided by its unit, if any was extreme
    y: Array  #: centred like the columns
    y_mean: tuple[float, float]  #: two parts, whose sum is more exact than a float
    correlation: Floats  #: Z.T @ (weights * y)
    gram: Floats | None


def survey(
    X: Matrix, y: Array, weights: Array | None, centre: bool, with_gram: bool, reread: bool = True
) -> Survey:
    """Check, centre and measure X. That takes one pass, unless its columns are extreme.

    If X is going to be `reread`, the pass may also make a compact copy.
    """
    xp, n = X.space.xp, X.shape[0]
    total = float(n if weights is None else xp.sum(weights))
    empty = np.empty(0)
    design = Design(X, weights, total, empty if centre else None, empty, empty)
    y, rough = design.centred(y)
    y, fine = design.recentred(y)  # in place, but only if `centred` has made a copy

    def measure(matrix: Matrix) -> Moments:
        design.matrix = matrix
        return (matrix.moments_with_gram if with_gram else matrix.moments)(y, weights)

    def first_shift(matrix: Matrix) -> Matrix:
        matrix = matrix.shifted(_rough_centre(matrix, weights), weights) if centre else matrix
        return matrix.compacted() if reread else matrix

    moments = measure(first_shift(X))
    units = _units(X, moments.squares)
    if units is not None:
        moments = measure(first_shift(X.scaled(1 / units)))

    variation = moments.squares
    for shifts_left in range(MAX_SHIFTS if centre else -1, -1, -1):
        design.mean, variation = _kernels.centring.mean_and_variation(
            moments.sums, moments.squares, total
        )
        offset = moments.squares > (1 + MAX_OFFSET**2) * variation
        if not (shifts_left and HOST.any(offset)):
            variation[offset] = 0  # only the rounding of the shifts is left of a constant column
            break
        moments = measure(design.matrix.shifted(np.where(offset, design.mean, 0), weights))
    design.norms, design.matrix_norms = np.sqrt(variation), np.sqrt(moments.squares)
    design.common = None if centre else moments.sums / math.sqrt(total)
    gram = None if moments.gram is None else design.centre_gram(moments.gram)
    if gram is not None and not HOST.all(variation):
        gram[variation == 0] = gram[:, variation == 0] = 0
    return Survey(design, units, y, (rough, fine), moments.products, gram)


def _rough_centre(X: Matrix, weights: Array | None) -> Floats:
    """From rows that have a weight, since the others may hold anything."""
    centre = X.rough_centre()
    if weights is None or not centre.any() or X.space.xp.all(weights > 0):
        return centre
    counted = X.space.xp.nonzero(weights > 0)[0]
    return X.take_rows(counted[:: counted.shape[0] // 3 + 1]).rough_centre()


def _units(X: Matrix, squares: Floats) -> Floats | None:
    """Powers of two for the columns whose squares overflow or underflow, if there are any."""
    if HOST.all(safe := (squares > 1 / SAFE_SQUARES) & (squares < SAFE_SQUARES)):
        return None
    suspects = np.flatnonzero(~safe)
    if not np.isfinite(squares[suspects]).all():
        _inputs.refuse_nonfinite(X)
    largest = X.take(suspects).max_abs()
    extreme = (largest > SAFE_SQUARES**0.25) | ((largest > 0) & (largest < SAFE_SQUARES**-0.25))
    if not extreme.any():
        return None
    units = np.ones(X.shape[1])
    units[suspects[extreme]] = power_of_two(largest[extreme])
    return units
