"""What every solver of (Z'SZ + D) v = g offers, and the simplest: a dense Cholesky factor."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._model.design import Design
from ..._typing import Array, Floats

# The share of g that an iterative solve leaves by default. Inexact Newton steps need no less.
FORCING = 1e-2
# With this ridge on unit columns, a solve keeps five digits whatever the rank.
LEAST_RIDGE = 1e-11
# An interior-point step goes this share of the way to the nearest bound, so that D stays finite.
STEP_FRACTION = 0.995


class Step(NamedTuple):
    coef: Floats
    intercept: float
    dual: Array


class Factor(ABC):
    design: Design  #: Z, under the weights S
    method: str  #: as `Fit.method` shows it
    exact = True  #: whether a solve is direct, so that only rounding limits it
    #: If the columns were factorised: each pivot over its diagonal entry before centring, or 0 for
    #: a variable that is held at zero. A solve loses the digits of the least that is not 0.
    pivots: Floats | None = None

    def solve(self, g: Floats, forcing: float = FORCING) -> Floats:
        """v, for a vector g or each row of a matrix. Unless `exact`, `forcing` of g is left."""
        if g.ndim == 1:
            return self._solve(g, forcing)
        return np.array([self._solve(row, forcing) for row in g]).reshape(g.shape)

    @abstractmethod
    def _solve(self, g: Floats, forcing: float) -> Floats: ...

    def solve_augmented(
        self, g: Floats, h: float = 0.0, target: Array | None = None, forcing: float = FORCING
    ) -> Step:
        """The v, b and u = S (target - X v - b) with X'u + g = D v and sum(u) + h = 0.

        X is the matrix before centring. Without an intercept, b is 0 and h is ignored.
        """
        design, X, intercept = self.design, self.design.matrix, 0.0
        if target is not None:
            force = weighted(target, design.weights)
            products, total = X.space.together((X.rmatvec, force), (X.space.sum, force))
            g, h = g + products, h + total
        v = self.solve(g if design.mean is None else g - h * design.mean, forcing)
        if design.mean is not None:
            intercept = h / design.total - HOST.dot(design.mean, v)
        z, rest = X.matvec(v), [] if target is None else [(1, target)]
        residual = X.space.combine((-1, z), *rest, constant=-intercept, out=z)
        return Step(v, intercept, weighted(residual, design.weights))


def pivot_cutoff(design: Design) -> float:
    """A pivot under this share of its diagonal entry is the rounding of the Gram matrix."""
    return 2 * design.noise


class DenseCholesky(Factor):
    method = "Cholesky"

    def __init__(self, design: Design, gram: Floats, diagonal: Floats) -> None:
        """`gram` is Z'SZ. It is borrowed, and left as it was."""
        self.design, own = design, gram.diagonal().copy()
        gram.flat[:: len(gram) + 1] = own + diagonal
        scales = design.matrix_norms**2 + diagonal
        self._factor = _kernels.factor.Cholesky(gram, pivot_cutoff(design), scales)
        gram.flat[:: len(gram) + 1] = own
        self.pivots = self._factor.pivots

    def solve(self, g: Floats, forcing: float = FORCING) -> Floats:
        return self._factor.solve(g)

    _solve = solve
