"""An L1-penalised quadratic on a changing set of columns, by the method that suits their shape."""

from dataclasses import replace
from enum import IntEnum

import numpy as np

from .. import _kernels
from .._backends.space import HOST
from .._model.design import Design
from .._model.penalties import Penalty
from .._typing import Floats, Indices, Mask
from . import costs
from .costs import FACTOR_PRODUCTS_PER_ENTRY, gram_fits, host_passes
from .orthant_cg import OrthantCG

# The fewest columns that are added to the support. Smaller sets save nothing per iteration.
MIN_SPARE = 48
# Otherwise they are this share of the support: fewer cost passes, and more cost Gram entries.
MIN_GROWTH, MAX_GROWTH = 0.25, 0.6
# A set that is a copy costs several passes to change. So if the support has filled this share of
# it, it grows by up to this many times the support.
SATURATED, SATURATED_GROWTH = 0.8, 3
# It also has room for this many, if more than a few columns are on their way in.
COPY_SPARE = 200
# And continuation goes this many times as fast.
COPY_PACE = 1.7
# A set whose Gram matrix costs this share of a pass over X is never too large.
CHEAP_PASSES = 0.5
# Copies that speed up reading X leave this share of its size for the Gram matrix.
COPIES_LEAVE = 0.15
# Passes over the set that `OrthantCG` takes in a well-conditioned fit, over all of its faces.
CG_PASSES = 150
# Products in one call of conjugate gradients. Between calls, the choice of method is reviewed.
CG_PRODUCTS = 300
# Where some rows are fitted exactly, any number of columns have correlations of pure rounding, and
# each would be traded into the support. So one solve cuts the worst violation by this at most.
DEGENERATE_CUT = 1e-7
# Solves in a row that may miss their tolerance before the Gram matrix is blamed.
MAX_FAILURES = 2
# With this many rows for each, any columns make a well-posed problem.
TALL = 20
# A sparse row with up to this many entries costs more to visit than to read.
SHORT_ROW = 20
# A set of fewer columns than this has a Gram matrix that costs little beside the calls around it.
SMALL_SET = 200
# Iterations without progress before a stronger method is tried, or the solve is given up.
# Conjugate gradients get more, since their progress is uneven and nothing can take over.
PATIENCE, MATRIX_FREE_PATIENCE = 3, 20


class Effort(IntEnum):
    """How far stalls have made `strengthen` go."""

    CHEAPEST = 0  #: whichever of the two methods costs less
    GRAM = 1  #: the active-set method at any price
    TURNS = 2  #: that and conjugate gradients in turn
    QR = 3  #: the same, with the active set's factor from a QR factorisation


def highest(scores: Floats, size: int) -> Mask:
    """The `size` highest scores, less any that are -inf."""
    chosen = scores > -np.inf
    if size < len(scores):
        chosen[np.argpartition(scores, -size)[:-size]] = False
    return chosen


class WorkingSet:
    """The columns that may be non-zero, and the solver for them.

    That is an exact active-set method on their Gram matrix where it is affordable, and conjugate
    gradients elsewhere. The passes that CG spends count toward the price of the Gram matrix, so a
    badly conditioned problem soon gets one.
    """

    def __init__(self, design: Design, gram: Floats | None, solves: int) -> None:
        self.design, self._source = design, design.matrix.for_working_sets()
        self.budget = CG_PASSES * solves**0.5  #: the passes that a Gram matrix would save
        self.keeps_gram = True  #: whether it is still worth extending to new columns
        self._cg, self._failures, self._on_path = OrthantCG(), 0, solves > 1
        self._active: _kernels.active_set.ActiveSet | None = None
        self._effort = Effort.CHEAPEST
        self._has_qr = False
        self._ridge: Floats | None = None  # of each column, when the factor last held it
        self._polish = False  # whether it is CG's turn
        self._filled = False  # whether the set is from `fill`, and has had no solve
        self.columns: Indices = np.arange(0 if gram is None else len(gram))
        self.block = design
        if gram is not None:
            self._active = _kernels.active_set.ActiveSet(design.matrix.shape[0])
            self._active.update(self.columns[:0], gram)

    @property
    def method(self) -> str:
        if self._active is None and len(self.columns):
            return "conjugate gradients"
        return "QR active set" if self.needs_qr else "Gram active set"

    @property
    def needs_qr(self) -> bool:
        return self._effort is Effort.QR

    @property
    def cg_products(self) -> int:
        """Products that conjugate gradients have lately spent."""
        return self._cg.products

    @property
    def has_gram(self) -> bool:
        return self._active is not None

    @property
    def has_whole_gram(self) -> bool:
        return self._active is not None and len(self.columns) == self.design.matrix.shape[1]

    @property
    def matrix_free(self) -> bool:
        """Whether a Gram matrix is out of the question, however slow conjugate gradients are."""
        room = max(2 * self.design.matrix.nbytes, costs.current().rescue_bytes)
        return not gram_fits(len(self.columns), room, self._copied_bytes())

    def patience(self, factored: bool = False) -> int:
        return MATRIX_FREE_PATIENCE if self.matrix_free and not factored else PATIENCE

    @property
    def allows_copies(self) -> bool:
        """Whether the Gram matrix leaves room for a quantized X and for gathered columns."""
        return gram_fits(len(self.columns), int(COPIES_LEAVE * self.design.matrix.nbytes))

    def fall(self, factor: float) -> float:
        """A step of continuation, which is longer where a new set is a copy."""
        return factor**COPY_PACE if self.design.matrix.is_sparse else factor

    def lacks(self, scores: Floats) -> bool:
        """Whether a column of positive score is outside the set."""
        return _kernels.optimality.outside(scores, self.columns) > 0

    def choose(self, scores: Floats, growth: float) -> tuple[bool, bool]:
        """Take in the columns of positive score; those of infinite score are the support.

        Returns whether the set has changed, and whether some had to be left out.
        """
        filled, self._filled = self._filled, False
        if not self.lacks(scores):
            return False, False
        wanted = int(np.count_nonzero(scores > 0))
        if filled:
            return False, wanted > len(self.columns)
        if self.takes_all(wanted):
            self.assign(scores > -np.inf)
            return True, False
        support = int(np.count_nonzero(scores[self.columns] == np.inf))
        # Near misses fill the spare places, as they are the next to enter.
        spare = min(max(2 * (wanted - support), MIN_GROWTH * support), growth * support)
        if self.design.matrix.is_sparse and support > SATURATED * len(self.columns):
            spare = max(spare, min((wanted - support) / 2, SATURATED_GROWTH * support))
        if self.design.matrix.is_sparse and (self._on_path or wanted > support + MIN_SPARE):
            spare = max(spare, min(COPY_SPARE, self.design.matrix.shape[0] / TALL))
        size = support + int(max(spare, MIN_SPARE, self._cheap_size() - support))
        self.assign(highest(scores, size))
        return True, wanted > len(self.columns)

    def takes_all(self, wanted: int) -> bool:
        """Whether X is a tall sparse table of short rows, of which many columns are wanted.

        A pass then costs mostly its rows, so a copy of some columns would save little.
        """
        (n, p), X = self.design.matrix.shape, self.design.matrix
        table = X.is_sparse and p <= n and X.entries <= SHORT_ROW * n
        return table and SMALL_SET < wanted <= n / TALL

    def fill(self, scores: Floats) -> None:
        """Start with as many columns as have a cheap Gram matrix. The next `choose` keeps them."""
        X = self.design.matrix
        size = min(X.shape[1] * (CHEAP_PASSES / X.gram_passes) ** 0.5, X.shape[0] / 2)
        self.assign(highest(scores, max(MIN_SPARE, int(size))))
        self._filled = True

    def _cheap_size(self) -> float:
        """How many columns like the present ones have a Gram matrix that costs little."""
        X, block = self.design.matrix, self.block.matrix
        ratio = CHEAP_PASSES * X.entries / max(block.gram_passes * block.entries, 1)
        return min(len(self.columns) * ratio**0.5, X.shape[0] / 2)

    def assign(self, chosen: Mask, in_order: bool = False) -> None:
        """Columns that stay keep their place, and their Gram entries, unless `in_order`."""
        chosen = chosen.copy()
        weights, everything = self.block.weights, chosen.all()
        if in_order or (everything and self.design.matrix.is_sparse):
            self._active, self.columns = None, self.columns[:0]
        if not self.keeps_gram:
            self._active = None
        if self._active is None and everything:
            self.columns, self.block = np.arange(len(chosen)), self.design
            return
        kept = np.flatnonzero(chosen[self.columns])
        chosen[self.columns] = False
        self.columns = np.concatenate([self.columns[kept], np.flatnonzero(chosen)])
        self.block = self.design  # frees the old block before the new one is made
        if not self.allows_copies:
            self._source = self.design.matrix
        self.block = replace(self.design, matrix=self._source).take(self.columns)
        if self._active is not None and self._gram_pays(len(kept)):
            if weights is not self.design.weights:  # the Gram matrix is that of a Newton model
                self.block = self.block.reweighted(weights, with_gram=False)[0]
            self._extend(kept)
        else:
            self._active = None

    def drop_gram(self) -> None:
        """Free the Gram matrix before another is formed."""
        self._active = None

    def wants_gram(self, share: float) -> bool:
        """Whether a new Gram matrix would pay, if it came from this share of the rows."""
        return self._gram_pays(0, share)

    def reweight(self, block: Design, gram: Floats | None) -> None:
        """Go on with the same columns under other row weights, and their Gram matrix if known."""
        self.block, self._active = block, None
        self._cg.products //= 2  # a Gram matrix now serves only until the next change of weights
        if gram is not None:
            self._active = _kernels.active_set.ActiveSet(block.max_rank)
            self._active.update(self.columns[:0], gram)
            self._has_qr = False

    def solve(
        self, w: Floats, c: Floats, penalty: Penalty, tolerance: Floats, noise: float
    ) -> tuple[Floats, Floats]:
        """Minimise d'(G + l2)d/2 - c'd + sum(l1 * |w + d|) within bounds; return w + d and d."""
        if self._active is None and self._gram_pays(0):
            self._active = _kernels.active_set.ActiveSet(self.block.max_rank)
            self._extend(self.columns[:0])
        # CG takes turns with a struggling active set. It copes with a few nearly dependent columns,
        # and it removes the rounding that the QR route's long steps leave in the other directions.
        self._polish = self._effort >= Effort.TURNS and not self._polish
        if self._active is not None and not self._polish:
            self._follow_ridge(penalty.l2)
            if penalty.lower is not None and 2 * len(w) > self.block.max_rank:
                worst = penalty.worst_violation(w, c, self.block.norms)
                tolerance = np.maximum(tolerance, DEGENERATE_CUT * worst * self.block.norms)
            result = self._active.solve(w, c, penalty, tolerance, noise)
            self._failures = 0 if self._active.solved else self._failures + 1
            if self._failures >= MAX_FAILURES and (
                self._qr_is_cheap() or self._effort < Effort.TURNS
            ):
                self.strengthen()
            return result
        block, space = self.block, self.block.matrix.column_space
        problem = block.normal_on(space), block.norms**2, w, c, penalty, tolerance
        return self._cg.solve(*problem, CG_PRODUCTS, block.common, space)

    def product(self, v: Floats) -> Floats:
        """G @ v."""
        return self.block.normal(v) if self._active is None else self._active.product(v)

    def strengthen(self) -> bool:
        """Go over to a method that copes with worse conditioning, if there is one."""
        if self._effort is Effort.QR or self.matrix_free:
            return False
        if self._active is None:
            self._effort = max(self._effort, Effort.GRAM)
        else:
            self._effort = (
                Effort.QR if self._effort is Effort.TURNS or self._qr_is_cheap() else Effort.TURNS
            )
        return True

    def _extend(self, kept: Indices) -> None:
        assert self._active is not None
        self._active.update(kept, self.block.gram(len(kept)))
        if self._effort is Effort.QR and not self._qr_is_cheap():
            self._effort = Effort.TURNS  # a stall brings it back
        self._has_qr = False

    def _follow_ridge(self, l2: Floats | None) -> None:
        """Make the active set's factor one of G + diag(l2), from a QR factorisation if need be."""
        assert self._active is not None
        if l2 is not None or self._ridge is not None:
            ridge = np.full(len(self.design.norms), np.nan) if self._ridge is None else self._ridge
            known = ridge[self.columns]
            ridge[self.columns] = 0 if l2 is None else l2
            if self._ridge is None or HOST.any(np.abs(known - ridge[self.columns]) > 0):
                self._active.forget_factor()
                self._has_qr = False
            self._ridge = ridge
        if self._effort is Effort.QR and not self._has_qr:
            self._active.use_root(self.block.r_factor(l2))
            self._has_qr = True

    def _copied_bytes(self) -> int:
        return self.block.matrix.is_sparse * self.block.matrix.nbytes

    def _qr_is_cheap(self) -> bool:
        """Whether a dense QR factorisation costs no more than a solve by conjugate gradients."""
        matrix = self.block.matrix
        work = matrix.shape[0] * matrix.shape[1] ** 2 / FACTOR_PRODUCTS_PER_ENTRY
        return work <= CG_PASSES * (matrix.entries + matrix.overhead)

    def _gram_pays(self, known: int, share: float = 1.0) -> bool:
        """Whether to complete a Gram matrix of which `known` columns are at hand."""
        matrix, size = self.block.matrix, len(self.columns)
        price = share * matrix.gram_passes * (1 - (known / size) ** 2)
        price += host_passes(matrix, (size**3 - known**3) / 6)
        budget = self.budget + 2 * self._cg.products
        if not gram_fits(size, self.design.matrix.nbytes, self._copied_bytes()):
            budget = 2 * (self._cg.products - CG_PASSES)  # only once CG has proved slow
        return not self.matrix_free and (self._effort >= Effort.GRAM or price <= budget)
