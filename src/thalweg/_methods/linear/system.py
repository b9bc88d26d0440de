"""The choice among the solvers of (Z'SZ + D) v = g, and what they keep between factors."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backends import memory
from ..._backends.matrices import Matrix
from ..._model.design import Design
from ..._typing import Array, Floats
from .. import costs
from . import rows, sparse
from .factor import DenseCholesky, Factor
from .iterative import ConjugateGradients


class Offer(NamedTuple):
    passes: float  #: over X, that take as long as the factorisation
    build: Callable[[], Factor]


def can_factorise(X: Matrix, entries: float, copies: int = 3) -> bool:
    """Whether a dense matrix is no larger than X, or small, and so many copies of it fit."""
    limits = costs.current()
    room = max(min(X.entries, X.nbytes // 4), limits.gram_bytes / limits.gram_entry_bytes)
    return entries <= min(room, limits.factor_size**2) and memory.fits(8 * copies * entries)


class LinearSystem:
    """`design` gives the matrix, whether it is centred, and the weights until `reweight`.

    `gram` is its Gram matrix, if that is at hand. A caller that finds a design and Gram matrix in
    its own way, from a sample of the rows say, may assign both. With `exact`, conjugate gradients
    are used only if no factorisation fits.
    """

    def __init__(self, design: Design, gram: Floats | None = None, exact: bool = False) -> None:
        self.design, self.gram, self._exact = design, gram, exact
        self.passes = 0.0  #: about how many all factors and iterative solves have cost so far
        self._cg_passes = costs.current().cg_passes  # the most that one factor's solves have taken
        self._diagonal = np.zeros(design.matrix.shape[1])
        self._start_analysis()

    def _start_analysis(self) -> None:
        X = self._matrix = self.design.matrix
        self._wide, self._row_products = X.shape[1] > X.shape[0], rows.RowProducts(self.design)
        self._pattern: sparse.Pattern | None = None
        self._analysed = 0.0  # the budget of the last attempt at a pattern

    def factor(self, weights: Array | None, diagonal: Floats | float) -> Factor:
        self.reweight(weights)
        return self.refactor(diagonal)

    def reweight(self, weights: Array | None) -> Design:
        """Z under new weights. The same pass forms the Gram matrix, if it is going to be used."""
        X, self.gram = self.design.matrix, None
        s = X.space.xp.ones_like(X.row_numbers()) if weights is None else weights
        self.design, self.gram = self.design.reweighted(s, self.wants_gram())
        return self.design

    def wants_gram(self, saving: float = 0.0) -> bool:
        """Whether a dense Gram matrix is sure to be the choice, if it cost so many passes less."""
        tall_and_dense = not (self.design.matrix.is_sparse or self._wide)
        return tall_and_dense and self._dense_passes() - saving < self._budget()

    def refactor(self, diagonal: Floats | float) -> Factor:
        """For the present weights."""
        self._diagonal = diagonal = diagonal + np.zeros(self.design.matrix.shape[1])
        if direct := self.direct(diagonal, self._budget()):
            return direct
        reconsider = partial(self._reconsider, self.design, diagonal)
        return ConjugateGradients(self.design, diagonal, reconsider)

    def escalate(self) -> bool:
        """Make later factors exact if any factorisation fits. Returns whether that is a change."""
        was_exact, self._exact = self._exact, True
        return not was_exact and self.affords(self._diagonal)

    def affords(self, diagonal: Floats, budget: float = math.inf) -> bool:
        """Whether `direct` would find a factorisation."""
        return budget > 0 and self._choose(diagonal, budget) is not None

    def direct(self, diagonal: Floats, budget: float = math.inf) -> Factor | None:
        """The cheapest factorisation, unless it costs more passes over X than the `budget`."""
        if (offer := self._choose(diagonal, budget)) is None:
            return None
        self.passes += offer.passes
        return offer.build()

    def _choose(self, diagonal: Floats, budget: float) -> Offer | None:
        if self.design.matrix is not self._matrix:
            self._start_analysis()
        offers = [Offer(self._dense_passes(), partial(self._dense, diagonal))]
        if self._wide:
            offers += self._row_offers(diagonal)
        # An analysis may cost what the other methods have, and are about to. So a wrong guess at
        # whether a sparse factor pays loses no more than a fixed factor.
        spent = self.passes + min(budget, *(offer.passes for offer in offers))
        # A wide X whose analysis outlasts a dense factor of its rows is text, which fills in.
        self._analyse(diagonal, min([spent, *(offer.passes for offer in offers[1:])]))
        if self._pattern is not None and self._pattern.border is None:
            build = partial(sparse.SparseCholesky, self.design, self._pattern, diagonal)
            offers.append(Offer(self._sparse_passes(self._pattern), build))
        elif self._pattern is not None:
            offers += self._row_offers(diagonal, self._pattern)
        best = min(offers, key=lambda offer: offer.passes)
        return best if best.passes < budget else None

    def _budget(self) -> float:
        return math.inf if self._exact else self._cg_passes

    def _reconsider(self, design: Design, diagonal: Floats, products: int) -> Factor | None:
        """Conjugate gradients give way once they have taken as long as a factorisation would."""
        self.passes += 1
        if products < 2 * self._cg_passes or design is not self.design:
            return None
        self._cg_passes = products
        return self.direct(diagonal, 2 * products)

    def _dense_passes(self) -> float:
        X, p = self.design.matrix, self.design.matrix.shape[1]
        if self.gram is None and not can_factorise(X, p * p):
            return math.inf
        return (self.gram is None) * X.gram_passes + costs.host_passes(X, p**3 / 6)

    def _dense(self, diagonal: Floats) -> Factor:
        self.gram = self.design.gram() if self.gram is None else self.gram
        return DenseCholesky(self.design, self.gram, diagonal)

    def _row_offers(self, diagonal: Floats, pattern: sparse.Pattern | None = None) -> list[Offer]:
        design, X, (n, p) = self.design, self.design.matrix, self.design.matrix.shape
        if pattern is None and not can_factorise(X, n * n, copies=4):
            return []
        if (free := rows.free_columns(design, diagonal)) is None:
            return []
        if pattern is not None and pattern.border is not None:
            free |= pattern.border & (diagonal < np.inf)
        if not can_factorise(X, n * int(np.count_nonzero(free))):
            return []
        invert: rows.RowInverse = self._row_products
        if pattern is not None:
            invert, passes = pattern.row_inverse, self._sparse_passes(pattern)
        else:
            known = self._row_products.has(rows.inverse_diagonal(diagonal, free))
            passes = (not known) * X.gram_passes * n / p + costs.host_passes(X, n**3 / 6)
        build = partial(rows.RowCholesky, design, diagonal, free, invert)
        return [Offer(passes + np.count_nonzero(free), build)]

    def _sparse_passes(self, pattern: sparse.Pattern) -> float:
        return costs.host_passes(self.design.matrix, pattern.products)

    def _analyse(self, diagonal: Floats, passes: float) -> None:
        """Find the pattern of a sparse factor, unless that failed with half of this budget."""
        X = self.design.matrix
        if self._pattern is None and X.is_sparse and passes > 2 * self._analysed:
            self._analysed = passes
            by_rows = self._wide and rows.free_columns(self.design, diagonal) is not None
            with suppress(sparse.Unaffordable):
                products = passes / costs.host_passes(X, 1)
                self._pattern = sparse.analyse(self.design, products, by_rows)
