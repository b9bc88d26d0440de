"""Least squares from products alone, by conjugate gradients on the normal equations (CGLS).

Scaling the columns makes that converge in any units, but it then finds the least norm in the
scaled units. So either a small null space is found and projected out, or they are left unscaled.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from ..._backends.dispatch import HOST
from ..._typing import Array, Floats
from ..design import Design
from ..rounding import EPS, MAX_CANCELLATION, RESIDUAL_EPS
from .null_space import NullSpace
from .targets import Standing, Targets

# Steps between two reports, which count as outer iterations.
STEPS = 50
# Reports in a row without progress before a solve is given up.
PATIENCE = 20
# Exact arithmetic needs min(n, p) steps. Rounding may take this many times more, plus this many.
STEP_FACTOR, SPARE_STEPS = 10, 2000
# Each null vector costs a solve. One-hot codes bring a few; with more, scaling no longer pays.
MAX_NULLITY = 6
# A random vector is fitted to this share of its norm. What is left of it is null if it is longer
# than the second figure: a standard normal component falls short once in 100,000 times.
PROBE_ACCURACY, NULL_LENGTH = 1e-12, 1e-5
# Entries of a null vector under this are taken for the error of its solve.
NULL_NOISE = 1e-8
# The least norm is proven only if the last, scaled solve moves the coefficients by less than this.
MAX_REPAIR = 1e-5

dot = HOST.dot


class Iterate(NamedTuple):
    w: Floats
    squares: float
    stationary: bool
    last: bool
    flattest: float = 1.0  #: the least |Z d| of any direction so far, for unit d and unit columns


def cgls(
    design: Design, y: Array, w: Floats, scales: Floats, tol: float, floor: float = 0.0
) -> Iterator[Iterate]:
    """Iterates up to the first that is stationary or, given a `floor`, whose residual is under it.

    `scales` precondition the gradient. The recurrences drift, so an end is confirmed from y.
    """
    y_norm, tol = math.sqrt(design.squares(y)), max(tol, design.noise)
    inverse = np.divide(1, design.reach, out=np.zeros(len(w)), where=design.norms > 0)
    zero, lowest, calmest, idle = y * 0.0, math.inf, math.inf, 0

    flattest = 1.0

    def stationary() -> bool:
        size = min(y_norm + dot(np.abs(w), design.reach), MAX_CANCELLATION * y_norm)
        norm = math.sqrt(squares)
        if floor:
            return norm <= floor
        return norm <= RESIDUAL_EPS * EPS * size or violation <= tol * norm + EPS * size

    r, direction, power = design.subtract(y, w), None, 1.0
    for step in range(STEP_FACTOR * min(design.matrix.shape) + SPARE_STEPS):
        c, squares = design.correlate(r), design.squares(r)
        violation = float(np.max(np.abs(c) * inverse, initial=0))
        if stationary():
            if direction is None:
                yield Iterate(w, squares, stationary=True, last=True, flattest=flattest)
                return
            r, direction = design.subtract(y, w), None
            continue
        if step % STEPS == STEPS - 1:
            yield Iterate(w, squares, stationary=False, last=False)
            progress = squares < lowest * (1 - tol) or violation < calmest / 2
            idle = 0 if progress else idle + 1
            if idle == PATIENCE:
                break
            if progress:
                lowest, calmest = min(lowest, squares), min(calmest, violation)
        gradient = c * scales
        before, power = power, dot(gradient, c)
        direction = gradient if direction is None else gradient + power / before * direction
        change = design.subtract(zero, direction)
        curvature = design.squares(change)
        if not 0 < curvature < math.inf:
            break
        unit = direction * design.norms
        flattest = min(flattest, math.sqrt(curvature / dot(unit, unit)))
        length = dot(direction, c) / curvature
        change *= length
        w, r = w + length * direction, r + change
    squares = design.squares(design.subtract(y, w))
    yield Iterate(w, squares, stationary=False, last=True, flattest=flattest)


class MatrixFree:
    """Solves the targets side by side. They share the search for the null space."""

    name = "conjugate gradients"
    rank = None

    def __init__(self, targets: Targets, units: Floats, start: Floats | None, tol: float) -> None:
        self._targets, self._units, self._start, self._tol = targets, units, start, tol
        norms = targets.design.norms
        self._live = norms > 0
        self._scales = np.divide(1, norms**2, out=np.zeros(len(norms)), where=self._live)
        self.W = np.zeros((len(targets.norms), len(norms)))
        self._squares, self._stationary = targets.norms**2, np.zeros(len(self.W), bool)
        self.norm_in_doubt = False  #: whether another optimum may have a smaller norm

    def iterate(self) -> Iterator[Standing]:
        vectors, tol = None, self._tol
        if np.count_nonzero(self._live) <= self._targets.design.matrix.shape[0]:
            yield from self._descend(self._first_point(), self._scales)
            if not self._stationary.all():
                return
            vectors = yield from self._null_vectors()
        if vectors is None:
            sizes = (self._units / self._units[self._live].max()) ** 2
            yield from self._descend(np.zeros(self.W.shape), sizes * self._live)
        elif not len(vectors):
            if self._tol < tol:
                yield from self._descend(self.W.copy(), self._scales)
            yield self._standing()._replace(converged=self._stationary)
            return
        null = None if vectors is None else self._null_space(vectors)
        least = self.W.copy() if null is None else null.project(self.W)
        yield from self._descend(least, self._scales)
        if null is None:
            moved, whole = (self.W - least) / self._units, least / self._units
        else:  # the repair has a null part of its own, and is large only if a vector was false
            moved, whole = ((W * self._targets.design.norms) for W in (self.W - least, least))
            self.W = null.project(self.W)
        proven = np.abs(moved).max(axis=1) <= MAX_REPAIR * np.abs(whole).max(axis=1)
        self.norm_in_doubt = not proven.all()
        yield self._standing()._replace(converged=self._stationary)

    def residuals(self) -> Array:
        return self._targets.subtract(self._targets.Y, self.W)

    def duals(self) -> None:
        return None

    def _standing(self) -> Standing:
        k = len(self.W)
        return Standing(self._squares / 2, np.full(k, np.nan), np.zeros(k, bool))

    def _first_point(self) -> Floats:
        """The caller's start, for the targets where it beats zero."""
        if self._start is None:
            return self.W.copy()
        start = self._start * self._live
        R = self._targets.subtract(self._targets.Y, start)
        return np.where((self._targets.products(R, R) < self._squares)[:, None], start, 0.0)

    def _descend(self, start: Floats, scales: Floats) -> Iterator[Standing]:
        """Solve every target. Until a solve ends, W keeps an earlier point that fits better."""
        design, Y = self._targets.design, self._targets.Y
        solves = {t: cgls(design, Y[t, :], w, scales, self._tol) for t, w in enumerate(start)}
        while solves:
            for t, solve in list(solves.items()):
                point = next(solve)
                if point.last:
                    del solves[t]
                if point.last or point.squares < self._squares[t]:
                    self.W[t], self._squares[t] = point.w, point.squares
                    self._stationary[t] = point.stationary
            if solves or not self._stationary.all():
                yield self._standing()

    def _null_vectors(self) -> Generator[Standing, None, Floats | None]:
        """An orthonormal basis for columns at unit norm, or None if it is not small and clear."""
        design, p = self._targets.design, len(self._live)
        rng, vectors, tol = np.random.default_rng(0), np.empty((0, p)), self._tol
        while len(vectors) <= MAX_NULLITY:
            v = rng.standard_normal(p) * np.sqrt(self._scales)
            y, floor = self._targets.fitted(v[None, :])[0, :], PROBE_ACCURACY * math.sqrt(p)
            for point in cgls(design, y, np.zeros(p), self._scales, 0.0, floor):
                if not point.stationary:
                    yield self._standing()
            # A cosine c with a direction of flatness f hides a share (c / f)^2 of the objective.
            self._tol = min(self._tol, math.sqrt(tol) * point.flattest)
            if not point.stationary:
                return None
            rest = (v - point.w) * design.norms
            for _ in range(2):
                rest -= np.einsum("i,ij->j", HOST.dots(vectors, rest), vectors)
            if (length := math.sqrt(dot(rest, rest))) < NULL_LENGTH:
                return vectors
            vectors = np.vstack([vectors, rest / length])
        return None

    def _null_space(self, vectors: Floats) -> NullSpace:
        dependent = np.zeros(len(vectors), np.intp)
        for i, v in enumerate(vectors):  # Gauss-Jordan, which gives each vector a column of its own
            dependent[i] = j = np.abs(v).argmax()
            v /= v[j]
            vectors -= np.outer(vectors[:, j] * (np.arange(len(vectors)) != i), v)
        basis = np.setdiff1d(np.flatnonzero(self._live), dependent)
        norms = self._targets.design.norms
        return NullSpace(basis, dependent, -vectors[:, basis].T, NULL_NOISE, norms, self._units)
