"""Many right-hand sides of one design. Each is a row, so that it is contiguous."""

import numpy as np

from ... import _kernels
from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._model.certificate import Bracket, Certificate, certify
from ..._model.design import Design
from ..._model.rounding import MAX_CANCELLATION, RESIDUAL_EPS
from ..._typing import Array, Floats, Indices, Mask


def certify_targets(objective: Array, gap: Array, floor: Array, tol: float) -> Certificate:
    """With an entry for each target. A residual whose norm is under its `floor` counts as zero."""
    if getattr(objective, "shape", None) == (1,):  # numbers are several times quicker than arrays
        one = certify_targets(objective.item(), gap.item(), floor.item(), tol)
        return Certificate(objective, gap, np.array([one.converged]))
    return certify(Bracket(objective, gap), Bracket(0.0, 0.0), tol, floor * floor / 2)


class Targets:
    """The operations of `Design` for residuals R of shape (k, n) and coefficients W of (k, p)."""

    def __init__(self, design: Design, Y: Array, C: Floats | None = None) -> None:
        """Y is centred like the columns. C holds its correlations, if they are known."""
        self.design, self.space, self.Y = design, design.matrix.space, Y
        self.C, self.squares = self.correlate(Y) if C is None else C, self.products(Y, Y)
        self.norms = np.sqrt(self.squares)

    def take(self, which: Indices, columns: Indices) -> "Targets":
        return Targets(self.design.take(columns), self.space.take_rows(self.Y, which))

    def products(self, A: Array, B: Array) -> Floats:
        """The weighted product of each pair of rows."""
        return self.space.dots(weighted(A, self.design.weights), B)

    def correlate(self, R: Array) -> Floats:
        """(weights * R) @ Z, for a centred R."""
        return self.design.matrix.rmatmat(weighted(R, self.design.weights))

    def subtract(self, R: Array, W: Floats, recentre: bool = True) -> Array:
        """R - W @ Z.T, for a centred R."""
        offsets = None if self.design.mean is None else HOST.dots(W, self.design.mean)
        result = self.design.matrix.residuals(R, W, offsets)
        if offsets is not None and recentre:
            result -= means(self.design, result)  # only rounding is left, but it would add up
        return result

    def descend(self, R: Array, W: Floats) -> tuple[Array, Floats]:
        """`subtract`, and the result's correlations. One target or a remote X takes one pass."""
        design, mean = self.design, self.design.mean
        if len(W) == 1:
            offset = 0.0 if mean is None else HOST.dot(mean, W[0])
            r, c = design.matrix.residual(R[0, :], W[0], offset, design.weights)
            r, rest = design.recentred(r)
            return r[None, :], (c if mean is None else c - rest * design.total * mean)[None, :]
        C = self.correlate(R := self.subtract(R, W, recentre=False))
        if mean is not None:
            R -= (rests := means(design, R))
            C = C - self.space.to_host(rests) * (design.total * mean)
        return R, C

    def roundings(self, W: Floats, y_norms: Floats) -> tuple[Floats, Floats]:
        """Bounds on the norms of |y| + |Z| |w|, and those under which a residual counts as zero."""
        norms = self.design.matrix_norms
        return _kernels.gaps.roundings(W, norms, y_norms, RESIDUAL_EPS, MAX_CANCELLATION)

    def better_than_zero(self, W: Floats) -> Floats:
        """W, with zeros for the empty columns and for the targets that it fits no better."""
        R = self.subtract(self.Y, W := W * (self.design.norms > 0))
        return np.where((self.products(R, R) < self.squares)[:, None], W, 0.0)

    def only(self, R: Array, kept: Mask) -> Array:
        """R, with zeros for the other targets."""
        return R if HOST.all(kept) else R * self.space.asarray(1.0 * kept[:, None])


def fitted(design: Design, W: Floats) -> Array:
    """W @ Z.T."""
    result = design.matrix.matmat(W)
    if design.mean is not None:
        result -= means(design, result)
    return result


def means(design: Design, R: Array) -> Array:
    """The weighted mean of each row, as a column."""
    return design.matrix.space.row_sums(weighted(R, design.weights)) / design.total
