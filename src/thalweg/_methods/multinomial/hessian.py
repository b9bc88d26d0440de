"""The Hessian of the multinomial loss in the coefficients W, of shape (K, p).

A row with probabilities p has the Hessian h = s (diag(p) - p p') in z, so the whole is the sum over
the rows of h ⊗ x x'. The intercept is eliminated: it follows each change in W, so that the change
in the residual sums to zero in each class.
"""

import math
from itertools import combinations

import numpy as np

from ... import _kernels
from ..._backends.datafits.multinomial import Softmax
from ..._backends.matrices import Matrix, as_matrix, weighted
from ..._backends.space import HOST
from ..._model.design import Design
from ..._typing import Array, Floats, Mask
from .. import costs
from ..working_set import SHORT_ROW


class Hessian:
    def __init__(self, design: Design, softmax: Softmax, probabilities: Array) -> None:
        self.softmax, self.probabilities = softmax, probabilities
        #: In the intercepts. It is singular, so the first of them is held where it is.
        self.total = softmax.total_hessian(probabilities)
        others, centre = self.total[1:, 1:], design.mean is not None
        self._factor = _kernels.factor.Cholesky(others, design.noise) if centre else None

    def times(self, direction: Array | None, intercept: Floats) -> Array:
        """The fall in the residual, to first order, as z moves by direction + intercept."""
        return self.softmax.hessian_product(self.probabilities, direction, intercept.tolist())

    def intercept_step(self, residual: Array | None, direction: Array | None = None) -> Floats:
        """The step after which the residual sums to zero, to first order. None stands for zero."""
        zeros = np.zeros(len(self.total))
        if self._factor is None:
            return zeros
        if direction is not None:
            fall = self.times(direction, zeros)
            residual = -fall if residual is None else residual - fall
        return np.append(0, self._factor.solve(self.softmax.class_totals(residual)[1:]))

    def diagonal(self, X: Matrix) -> Floats:
        """As if each class had only its own intercept to follow it, which is an upper bound."""
        p, space = self.probabilities, X.space
        h = weighted(p * (1 - p), self.softmax.weights)
        moments = space.together(*((X.moments, h[k, :], h[k, :]) for k in range(p.shape[0])))
        sums, squares = np.array([(own.sums, own.squares) for own in moments]).transpose(1, 0, 2)
        if self._factor is None:
            return squares
        return np.fmax(squares - sums**2 / self.total.diagonal()[:, None], 0)

    def matrix(self, X: Matrix, chosen: Mask) -> Floats:
        """Among the chosen entries of W, in C order."""
        classes, centre = np.arange(len(chosen)), self._factor is not None
        H = self.bordered(X, chosen := np.c_[chosen, centre & (classes > 0)])
        if self._factor is None:
            return H
        own = chosen.nonzero()[1] < X.shape[1]
        border = self._factor.forward(H[:, ~own][own])
        H = H[own].compress(own, axis=1)
        H -= as_matrix("border", border.T, HOST).gram(None)  # the Schur complement
        return H

    def bordered(self, X: Matrix, chosen: Mask) -> Floats:
        """The same with no elimination. The last column of `chosen` stands for the intercepts.

        h is the sum over pairs of classes of s p_k p_l (e_k - e_l)(e_k - e_l)'. So this takes one
        Gram matrix for each pair, and no terms cancel.
        """
        p, ends = self.probabilities, np.cumsum(np.count_nonzero(chosen, axis=1))
        places = [slice(*span) for span in zip([0, *ends], ends, strict=False)]
        H, grams = np.zeros((ends[-1], ends[-1])), {}
        for pair in combinations(range(len(chosen)), 2):
            used = np.flatnonzero(chosen[pair[0], :-1] | chosen[pair[1], :-1])
            if X.is_sparse and X.entries <= SHORT_ROW * X.shape[0] and 2 * len(used) > X.shape[1]:
                used = np.arange(X.shape[1])  # a copy would take longer than the Gram matrix
            part = X if len(used) == X.shape[1] else X.take(used)
            weights = weighted(p[pair[0], :] * p[pair[1], :], self.softmax.weights)
            grams[pair] = np.append(used, -1), X.space.later(part.weighted_gram, weights)
        for pair, (used, result) in grams.items():
            moments, gram = result(), np.full((len(used), len(used)), -self.total[pair])
            gram[:-1, :-1], gram[-1, :-1], gram[:-1, -1] = moments.gram, moments.sums, moments.sums
            for own, other in (pair, pair[::-1]):
                block = gram[chosen[own, used]]
                H[places[own], places[own]] += block.compress(chosen[own, used], axis=1)
                H[places[own], places[other]] = -block.compress(chosen[other, used], axis=1)
        return H

    def r_factor(self, X: Matrix, chosen: Mask, l2: Floats | None) -> Floats:
        """R.T with R.T @ R = `matrix` + diag(l2), from a QR factorisation for each pair."""
        p, unit = self.probabilities, np.eye(len(chosen))
        border = 0 if self._factor is None else len(chosen) - 1  # the intercepts, which come first
        R = np.pad(np.diag(np.zeros(chosen.sum()) if l2 is None else np.sqrt(l2)), (border, 0))
        for one, other in combinations(range(len(chosen)), 2):
            weights = weighted(p[one, :] * p[other, :], self.softmax.weights)
            total, signs = -self.total[one, other], unit[one] - unit[other]
            mean = X.rmatvec(weights) / (total or 1)
            rows = np.kron(signs, np.vstack([X.r_factor(weights, mean), total**0.5 * mean]))
            rows = np.pad(rows[:, chosen.ravel()], ((0, 0), (border, 0)))
            rows[-1, :border] = total**0.5 * signs[1 : 1 + border]
            R = as_matrix("rows", np.vstack([R, rows]), HOST).r_factor(None, None)
        return R[border:, border:].T.copy()


def fits(X: Matrix, size: int) -> bool:
    """Whether there is room for a Hessian of so many entries of W."""
    return costs.gram_fits(size, max(X.nbytes, costs.current().rescue_bytes))


def product_passes(X: Matrix, classes: int) -> float:
    """Of a product with it. A pass with K vectors takes as long as 1 + K / 3 with one."""
    work = 2 * (1 + classes / 3) * X.entries + 6 * (classes * X.shape[0] + X.overhead)
    return work / (X.entries + X.overhead)


def price_in_products(X: Matrix, chosen: Mask) -> float:
    """Of `matrix` and its factor."""
    size, pairs = int(np.count_nonzero(chosen)), math.comb(len(chosen), 2)
    share = min(2 * size / chosen.size, 1)  # of the columns, in a pair of classes
    # With its weights and its choice of columns, a Gram matrix takes twice as long as it states.
    work = 2 * ((share**2 * X.gram_passes + X.is_sparse) * X.entries + X.overhead)
    passes = pairs * work / (X.entries + X.overhead) + costs.host_passes(X, size**3 / 6)
    return passes / product_passes(X, len(chosen)) if fits(X, size) else math.inf
