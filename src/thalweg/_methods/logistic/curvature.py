"""The quadratic model of a Newton step, from all the rows or from a sample of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ... import _kernels
from ..._backends.dispatch import HOST
from ..._backends.labels import Rows
from ..._backends.matrices import Matrix, weighted
from ..._typing import Array, Floats
from ..costs import FACTOR_PRODUCTS_PER_ENTRY, OVERHEAD_ENTRIES
from ..design import Design
from ..lasso.working_set import WorkingSet
from . import row_space

# A column that varies by less than this share of its squares has lost that variation to rounding.
LOST_VARIATION = 1e-11
# Every row keeps this share of the mean curvature, over 1 + z**2, so that rounding cannot move a
# row that has none by more than its own z. The share grows after a step too wild to take.
MIN_FLOOR, FLOOR_GROWTH = 1e-24, 1e4
# A row far on the wrong side has a slope but no curvature, so the model promises more than its
# whole loss. After a step cut to this length that promised this share of the objective, each row
# gets the curvature of its secant. That falls by a factor with each good step, until it is ignored.
OVERSHOOT, RELEASE, MIN_CAUTION = 0.1, 10, 1e-6
# With m rows for p columns, a step leaves about p / m of the excess objective behind.
ROWS_PER_COLUMN = 8
# A first sample may in any case cost this many passes over X, which is small beside an iteration.
SAMPLE_PASSES = 0.4
# A sample grows by this factor once the curvature settles, and again whenever it proves too rough.
GROWTH = 3
# A sample must save this many passes over its columns, to pay for choosing it.
MIN_SAVING = 1.5
# Each row is sampled as if it had at least this share of the mean curvature.
DEFENSIVE_SHARE = 0.05
# The curvature of a row changes by at most the factor exp(|change in z|). A model is kept until
# the typical change reaches the first of these; after a step under the second, it has settled.
STALE_MOVE, SETTLED_MOVE = 0.15, 0.4
# A step that gains more than this share of what the last one gained shows a poor model.
SLOW_RATE = 0.4
# A stale factor is still a good preconditioner. It is kept until its steps, of this many passes
# each, have cost as much as a new one.
STEP_PASSES = 3
# Passes that conjugate gradients take in a well-conditioned solve, against which rows are priced.
SMOOTH_PASSES = 30
# A Cholesky factor with a pivot under this share of its diagonal is left to the active-set method.
MIN_PIVOT = 1e-9
# The ridge that conjugate gradients are lent can outweigh the true one. After this many slow steps
# under it, a Gram matrix takes over.
MAX_CREEPS = 8
# Multiples of the golden ratio, modulo 1, are even enough to replace random numbers.
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Quadratic(Design):
    """A design with `ridge` added to the diagonal of its Gram matrix, and so to its norms."""

    ridge: Floats
    variation: Floats  #: the diagonal without the ridge

    @property
    def max_rank(self) -> int:
        return self.matrix.shape[0] + int(np.count_nonzero(self.ridge))

    def normal(self, v: Floats) -> Floats:
        return super().normal(v) + self.ridge * v

    def gram(self, start: int = 0) -> Floats:
        gram = super().gram(start)
        gram.reshape(-1)[start :: len(self.ridge) + 1] += self.ridge[start:]
        return gram

    def root(self) -> Floats:
        stacked = np.vstack([super().root().T, np.diag(np.sqrt(self.ridge))])
        return np.ascontiguousarray(np.linalg.qr(stacked).R.T)


def quadratic(
    matrix: Matrix, weights: Array, centre: bool, ridge: Floats, with_gram: bool
) -> tuple[Quadratic, Floats | None]:
    """The columns under new row weights, and their Gram matrix if asked, in one pass."""
    mass = matrix.space.later(matrix.space.sum, weights)
    moments = matrix.weighted_gram(weights) if with_gram else matrix.moments(weights, weights)
    total, squares = mass(), moments.squares.copy()
    mean, variation = None, squares
    if centre:
        mean, variation = _kernels.centring.mean_and_variation(moments.sums, squares, total)
    gram, resolution = moments.gram, LOST_VARIATION
    model = Quadratic(matrix, weights, total, mean, squares, np.sqrt(squares), ridge, variation)
    model.common = None if centre else moments.sums / math.sqrt(total)
    diagonal = variation + ridge
    lost = diagonal <= resolution * squares
    if gram is not None and HOST.any(lost) and squares[lost].any():
        root = matrix.root(weights, mean)  # which centres entry by entry
        gram, resolution = root.T @ root, model.noise**2
        model.variation = variation = gram.diagonal().copy()
        diagonal = variation + ridge
        lost = diagonal <= resolution * squares
    elif gram is not None:
        model.centre_gram(gram)
    # Conjugate gradients cannot tell a null direction from rounding, and would run off along it.
    if gram is None or HOST.any(lost):  # the inner solvers divide by the diagonal
        lost |= gram is None
        model.ridge = ridge + lost * np.where(squares + ridge > 0, resolution * squares, 1)
        diagonal = variation + model.ridge
    model.norms = np.sqrt(diagonal)
    if gram is not None:
        gram.flat[:: len(gram) + 1] = diagonal
    return model, gram


def factor_passes(matrix: Matrix) -> float:
    """About how many passes over the matrix a Cholesky factor of its Gram matrix costs."""
    entries = matrix.shape[1] ** 3 / 6 / FACTOR_PRODUCTS_PER_ENTRY
    return entries / (matrix.entries + OVERHEAD_ENTRIES)


class Curvature:
    """Keeps a working set's model of the Hessian as good as its cost justifies.

    Far from the answer, a small sample of the rows is as good as all of them. Near it the
    curvature hardly changes, so one larger sample serves the remaining steps.
    """

    def __init__(self, design: Design, working_set: WorkingSet) -> None:
        self._design, self._set = design, working_set
        self._boost, self._floor, self._caution = 1.0, MIN_FLOOR, 0.0
        self._moved = self._last_move = self._gain = math.inf
        self._credit = 0.0  # the passes that may still be spent on steps with the present factor
        self._leverage: Array | None = None
        self._thresholds: Array | None = None
        self._leverage_columns = self._creeps = 0
        self._overdamped = False  # whether the model's ridge is far above the true one
        self._row_products: Floats | None = None
        self._kept: tuple[Quadratic, Floats] | None = None  # the model behind `inverse`
        self._plain = True  # whether a plain factor may stand in for the set's own solvers
        #: The inverse of the model, if the penalty is smooth and a factor is at hand.
        self.inverse: Callable[[Floats], Floats] | None = None
        self.sampled = False
        self.exact = False  #: whether the model is the Hessian at the present point

    @property
    def method(self) -> str:
        if self.inverse is None:
            return self._set.method
        return "Cholesky" if self._row_products is None else "Cholesky on the rows"

    @property
    def factored(self) -> bool:
        """Whether the model is solved exactly, not by conjugate gradients."""
        return self.inverse is not None or self._set.has_gram

    @property
    def in_credit(self) -> bool:
        """Whether more steps with the present factor are cheaper than a new one."""
        return self._credit > 0

    def strengthen(self) -> bool:
        """Go over to a solver that copes with worse conditioning, if there is one."""
        had_inverse, self._plain = self.inverse is not None, False
        self.sharpen()
        return had_inverse or self._set.strengthen()

    def forget_columns(self) -> None:
        """The set is about to be assigned afresh."""
        self._row_products = self._leverage = None
        self.invalidate()

    def invalidate(self) -> None:
        """The point or the columns are about to change."""
        self._moved, self._kept = math.inf, None
        self.forget_ridge()

    def forget_ridge(self) -> None:
        """The ridge is about to change, which leaves the curvature of the loss as it is."""
        self.inverse, self._credit, self._gain = None, 0.0, math.inf
        self._set.drop_gram()

    def restart(self) -> None:
        """The penalty has changed, so the next gain is not comparable with the last."""
        self._gain = math.inf

    def record(self, move: float, gain: float) -> None:
        """Note a step: the typical change in z, and the fall in the objective that it promised."""
        if move < STALE_MOVE and gain > SLOW_RATE * self._gain and not self.in_credit:
            self.sharpen()
            self._creeps += self._overdamped
            if self._creeps == MAX_CREEPS:
                self._creeps = 0
                self._set.strengthen()
        self._floor = max(self._floor / math.sqrt(FLOOR_GROWTH), MIN_FLOOR)
        # Short steps shrink so fast that all the rest will add little, until the penalty changes.
        self._moved += move if move > STALE_MOVE / 4 or self._gain == math.inf else 0
        self._last_move, self._gain = move, gain

    def review_length(self, t: float, promise: float) -> None:
        """Note the length of a step, and the share of the objective that it promised."""
        if t >= 1 / 2:
            self._caution /= RELEASE
            return
        if t < OVERSHOOT < promise:
            self._caution = 1.0
        self.sharpen()

    def sharpen(self) -> None:
        """Make the next model a better one."""
        self._boost *= GROWTH if self.sampled else 1
        self._moved, self._leverage, self._credit = math.inf, None, 0.0

    def damp(self) -> bool:
        """Give every row more curvature, to shorten the least certain steps, if that can be."""
        possible = self.sampled or self._floor < 1
        if not self.sampled:
            self._floor = min(self._floor * FLOOR_GROWTH, 1)
        self.sharpen()
        return possible

    def update(self, rows: Rows, ridge: Floats, smooth: bool) -> None:
        """Give the set a model for the next step, unless the last will do."""
        X, matrix, design = self._design.matrix, self._set.block.matrix, self._design
        costly = matrix.gram_passes * matrix.entries > X.entries + OVERHEAD_ENTRIES
        self.exact = False
        self._credit -= STEP_PASSES
        if costly and self.factored and (self._moved < STALE_MOVE or self.in_credit):
            return
        if smooth and self._kept and self._moved < STALE_MOVE and self._refactor(ridge):
            return
        self._kept = None
        share = self._share(matrix) if costly else 1.0
        if share > 0.5 or (1 - share) * matrix.gram_passes < MIN_SAVING:
            share = 1.0
        plain, self.inverse, self._credit = smooth and self._plain, None, 0.0
        by_rows = plain and self._rows_pay(matrix, ridge)
        with_gram = not by_rows and self._set.wants_gram(share)
        self.sampled = with_gram and share < 1
        mean, curvature = rows.total_curvature / design.total, rows.curvature
        if self._caution > MIN_CAUTION:
            xp = matrix.space.xp
            secant = xp.abs(rows.residual) / (1 + xp.abs(rows.z))
            curvature = xp.maximum(curvature, self._caution * secant)
        if self.sampled:
            weights = self._sample(matrix, curvature, mean, share)
        else:
            floor = self._floor * mean / (1 + rows.z * rows.z)
            weights = curvature + weighted(floor, design.weights)
        self._set.drop_gram()
        model, gram = quadratic(matrix, weights, design.mean is not None, ridge, with_gram)
        if by_rows and self._row_products is not None:
            self.inverse = row_space.solver(model, self._row_products, ridge[0])
            if self.inverse is None and self._set.wants_gram(1.0):  # which needs no extra ridge
                model, gram = quadratic(matrix, weights, design.mean is not None, ridge, True)
        elif plain and gram is not None:
            factor = _kernels.factor.Cholesky(gram, MIN_PIVOT)
            if factor.rank == len(gram):
                self._kept = (model, gram) if costly else None
                self.inverse, gram = factor.solve, None
                self._credit = share * matrix.gram_passes + factor_passes(matrix)
        self._set.reweight(model, gram)
        self._overdamped = not self.factored and bool(ridge[model.ridge > 2 * ridge].any())
        self._moved, self.exact = 0.0, not self.sampled

    def _refactor(self, ridge: Floats) -> bool:
        """Put another ridge on the last model, which needs no pass; or say that it will not do."""
        assert self._kept is not None
        model, gram = self._kept
        gram.flat[:: len(gram) + 1] = diagonal = model.variation + ridge
        factor = _kernels.factor.Cholesky(gram, MIN_PIVOT)
        if factor.rank < len(gram) or HOST.any(diagonal <= LOST_VARIATION * model.reach**2):
            return False
        self.inverse = factor.solve
        self._set.reweight(replace(model, norms=np.sqrt(diagonal), ridge=ridge), None)
        return True

    def _rows_pay(self, matrix: Matrix, ridge: Floats) -> bool:
        """Whether to work with the products of the rows, which are then at hand."""
        budget = SMOOTH_PASSES + 2 * self._set.cg_products
        if self._row_products is None and row_space.passes(matrix, ridge) <= budget:
            self._row_products = matrix.row_gram()
        return self._row_products is not None

    def _share(self, matrix: Matrix) -> float:
        n, p = matrix.shape
        cheap = SAMPLE_PASSES * self._design.matrix.entries + 4 * OVERHEAD_ENTRIES
        share = max(ROWS_PER_COLUMN * p / n, cheap / (matrix.gram_passes * matrix.entries))
        return share * self._boost * (GROWTH if self._last_move < SETTLED_MOVE else 1)

    def _sample(self, matrix: Matrix, curvature: Array, mean: float, share: float) -> Array:
        """Weights that are zero on most rows, and equal the curvature on average.

        A row's chance follows its part in the trace of the scaled Hessian, which favours the few
        rows that hold a rare column.
        """
        space, design, n = matrix.space, self._design, matrix.shape[0]
        xp = space.xp
        if self._thresholds is None:
            turns = (matrix.row_numbers() + 1) * GOLDEN
            self._thresholds = turns - xp.floor(turns)
        if self._leverage is None or matrix.shape[1] > 1.5 * self._leverage_columns:
            self._leverage_columns = matrix.shape[1]
            reach = design.reach[self._set.columns]
            self._leverage = matrix.row_squares(np.where(reach > 0, reach**-2.0, 0))
            self._leverage += 1 / design.total
            if design.weights is not None:
                self._leverage = xp.where(design.weights > 0, self._leverage, 0.0)
        chance = (curvature + weighted(DEFENSIVE_SHARE * mean, design.weights)) * self._leverage
        chance *= share * n / float(xp.sum(chance))
        chance = xp.where(chance < 1, chance, 1.0)
        return xp.where(self._thresholds < chance, curvature / chance, 0.0)
