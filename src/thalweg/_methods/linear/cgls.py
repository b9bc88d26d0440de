"""Least squares from products alone: conjugate gradients on the normal equations (CGLS).

Each step goes along a direction d by r'SZd / |Zd|², and updates the residual r = y - Zw. Unlike an
update of Z'Sr, that does not square the condition number. For y centred like the columns::

    precondition = Preconditioner(design, scales=design.norms**-2.0)    # 0 holds a column
    for w, squares, stationary, last in cgls(design, y, start, precondition, tol):
        ...

It reports every `STEPS` steps. Vectors of length p stay in the matrix's `column_space` meanwhile.

Hestenes and Stiefel (1952), "Methods of conjugate gradients for solving linear systems".
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..._backends.matrices import weighted
from ..._model.design import Design
from ..._model.rounding import EPS, MAX_CANCELLATION, RESIDUAL_EPS, SAFE_SQUARES
from ..._typing import Array, Floats
from .. import costs
from .factor import LEAST_RIDGE, Factor
from .iterative import conjugate_gradients
from .sparse import host_weights
from .system import LinearSystem

# Steps between two reports, which count as outer iterations.
STEPS = 50
# Iterations in a row without progress before a solve is given up.
PATIENCE = 20
# With this many rows for each column, the first steps square the condition number to save time.
# They end once the correlations are this share of y. Nearer to their rounding, the steps could
# run off along null vectors.
TALL, HEAD_START = 4, 1e-8


class Iterate(NamedTuple):
    w: Floats
    squares: float
    stationary: bool
    last: bool


def finest_cosine(design: Design, tol: float) -> float:
    """Where a fit without a gap stops: the largest cosine between its residual and a column.

    A cosine c may hide a share (c / f)² of the objective, along a unit combination of length f.
    Nothing shows how small f is, so c must be far under `tol`.
    """
    return max(tol**2, design.noise)


class Preconditioner:
    """diag(scales) at first. Once that has proved slow, the inverse of Z'SZ + tiny / scales.

    From zero, both lead to the optimum with the least sum(w**2 / scales).
    """

    def __init__(self, design: Design, scales: Floats, earlier: "Preconditioner | None" = None):
        """An `earlier` one for the same design passes on its count of steps and its analysis."""
        self._design, self._space = design, design.matrix.column_space
        self._scales, self._squares = self._space.asarray(scales), scales * design.norms**2
        self.system: LinearSystem | None = earlier.system if earlier else None
        self.steps: int = earlier.steps if earlier else 0
        self.factor: Factor | None = None

    def __call__(self, c: Array) -> Array:
        self.steps += 1
        if self.factor is None:
            return c * self._scales
        return self._space.asarray(self.factor.solve(self._space.to_host(c)))

    def strengthen(self) -> None:
        if self.factor is None and (budget := costs.factor_budget(self.steps)):
            self.system = self.system or LinearSystem(_without_long_rows(self._design))
            shares, norms = self._squares / self._squares.max(), self._design.norms
            ridge = LEAST_RIDGE * norms**2 / np.maximum(shares, 1 / SAFE_SQUARES)
            self.factor = self.system.direct(np.where(shares > 0, ridge, np.inf), budget)


def _without_long_rows(design: Design) -> Design:
    """A long row of a sparse X would fill a factor in. Left out of it, it costs one more step."""
    X, (n, p) = design.matrix, design.matrix.shape
    if p > n or not X.is_sparse or (A := X.sparse_copy()) is None:
        return design
    short = np.flatnonzero(np.diff(A.indptr) <= math.sqrt(A.nnz))
    if not max(n - STEPS, 0) < len(short) < n:
        return design
    weights = X.space.asarray(host_weights(design)[short])
    return replace(design, matrix=X.take_rows(X.space.asarray(short))).reweighted(weights, False)[0]


class Direction(NamedTuple):
    w: Array
    r: Array  #: the change of the residual, -Z @ w
    curvature: float  #: its squared norm


class Directions:
    """Each is conjugate to those before it.

    A factorisation leaves a step to take for each singular value under its ridge. They lie so far
    apart that the recurrence would take them again and again, so all that fit are remembered.
    """

    def __init__(self, design: Design, precondition: Preconditioner) -> None:
        self._design, self._precondition, space = design, precondition, design.matrix.column_space
        self._dot = space.dot
        self._mean = None if design.mean is None else space.asarray(design.mean)
        room = costs.current().gram_bytes // (8 * sum(design.matrix.shape))
        self._earlier = deque[Direction](maxlen=max(room, 1))
        self._last, self._power = 0.0, 1.0

    def after(self, c: Array) -> Direction:
        """The next, given the correlations that the last has left."""
        w = self._precondition(c)
        before, self._power = self._power, self._dot(w, c)
        if self._precondition.factor is None:
            self._last = w + self._power / before * self._last
            return self._along(self._last)
        direction = self._along(w)
        r = direction.r
        for old in self._earlier:
            share = _product(self._design, r, old.r) / old.curvature
            w, r = w - share * old.w, r - share * old.r
        # c ought to be orthogonal to the earlier directions. Once it is not, they are in the way.
        if abs(self._dot(w, c) - self._power) > self._power / 2:
            self._earlier.clear()
        if self._earlier:
            direction = self._along(w)  # r may be mostly rounding by now
        self._earlier.append(direction)
        return direction

    def _along(self, w: Array) -> Direction:
        r = self._design.matrix.matvec(-w)
        if self._mean is not None:
            r += self._dot(self._mean, w)
        return Direction(w, r, self._design.squares(r))


def cgls(
    design: Design, y: Array, w: Array, precondition: Preconditioner, tol: float, goal: float = 0.0
) -> Iterator[Iterate]:
    """Iterates up to the first that is stationary or, given a `goal`, whose residual is under it.

    Only the residual of the recurrence can be orthogonal to rounding. Its drift is checked last.
    """
    X, space = design.matrix, design.matrix.column_space
    y_norm, cosine = math.sqrt(design.squares(y)), 0 if goal else finest_cosine(design, tol)
    inverse = np.divide(1, design.matrix_norms, out=np.zeros(len(w)), where=design.norms > 0)
    w = _head_start(design, y, y_norm, w, precondition)
    r, directions, xp = design.subtract(y, w), Directions(design, precondition), space.xp
    w, inverse, norms, sizes = map(space.asarray, (w, inverse, design.norms, design.matrix_norms))
    lowest, calmest, idle = math.inf, math.inf, 0
    # Exact arithmetic needs min(n, p) steps. Rounding may take many times more.
    for step in range(1, PATIENCE * (min(X.shape) + 2 * STEPS)):
        c, squares = X.column_products(weighted(r, design.weights)), design.squares(r)
        violation = float(xp.max(xp.abs(c) * inverse)) if X.shape[1] else 0.0
        terms = min(y_norm + space.dot(xp.abs(w), sizes), MAX_CANCELLATION * y_norm)
        floor = goal or RESIDUAL_EPS * EPS * terms  # a residual under this norm counts as zero
        if (level := violation <= cosine * math.sqrt(squares)) or squares <= floor**2:
            carried, r = r, design.subtract(y, coef := space.to_host(w))
            squares = design.squares(r)
            error = min(squares, design.squares(r - carried)) if level else squares
            if error <= tol * squares + floor**2:
                yield Iterate(coef, squares, stationary=True, last=True)
                return
            c, directions = space.asarray(design.correlate(r)), Directions(design, precondition)
        if step % STEPS == 0:
            yield Iterate(space.to_host(w), squares, stationary=False, last=False)
            idle += 1
            if squares < lowest * (1 - max(tol, design.noise)) or violation < calmest / 2:
                lowest, calmest, idle = min(lowest, squares), min(calmest, violation), 0
            if idle == PATIENCE:
                break
            precondition.strengthen()
        direction = directions.after(c)
        size = space.dot(unit := direction.w * norms, unit)
        if not design.noise**2 * size < direction.curvature < math.inf:
            break  # it changes the residual by nothing but rounding
        length = -_product(design, r, direction.r) / direction.curvature
        # A factorisation magnifies the rounding of c along null vectors, and then so does a slope
        # that is only rounding. Its own length, of 1, is safe.
        if precondition.factor is not None and abs(length) > 1:
            lost = abs(length) * direction.curvature <= EPS * math.sqrt(squares * size)
            length = 1.0 if lost else length
        w, r = w + length * direction.w, design.centred(r + length * direction.r)[0]
    w = space.to_host(w)
    yield Iterate(w, design.squares(design.subtract(y, w)), stationary=False, last=True)


def _head_start(
    design: Design, y: Array, y_norm: float, w: Floats, precondition: Preconditioner
) -> Floats:
    """The first steps for a tall X update Z'Sr, which takes no vector of length n."""
    (n, p), space = design.matrix.shape, design.matrix.column_space
    if n < TALL * p or precondition.factor is not None:
        return w
    c = space.asarray(design.correlate(design.subtract(y, w) if w.any() else y))
    step = space.asarray(np.zeros(p))
    steps = conjugate_gradients(design.normal_on(space), precondition, step, c, 0.0, space)
    for squares in islice(steps, STEPS):
        if squares() <= (HEAD_START * y_norm) ** 2:
            break
    return w + space.to_host(step)


def _product(design: Design, a: Array, b: Array) -> float:
    return design.matrix.space.dot(weighted(a, design.weights), b)
