"""Columns that are dependent to within the rounding of their own entries.

An entry of X is known to eps of its size, for the eps of X's dtype. So with ρ = eps·‖x‖ for each
column x as it was given, before centring, a combination v counts as zero if::

    ‖Z @ v‖ <= sum(ρ * abs(v))

A solver that takes X as exact fits that rounding as it would one more feature, with coefficients
near 1 / eps. What it gains is what any random feature would.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._backends.matrices import Matrix
from .._backends.space import HOST
from .._model.design import Design
from .._model.rounding import EPS, EPS_FLOAT32
from .._typing import Array, Floats, Indices, Mask

# Terms that fit rounding are about 1 / (eps·√n) times as long as the residual, which is over 1000
# in float32 up to 1e8 rows. Uncentred terms within the first figure of ‖y‖ are not suspected, nor
# centred ones within the second.
LONG_TERMS, CANCELLING_TERM = 100, 8
# The most columns that are factorised in the search, if X is sparse and if it is dense.
MAX_SPARSE_COLUMNS, MAX_DENSE_COLUMNS = 256, 2048
# A random feature gains χ²/n of a squared loss, and up to about ten times that of an extreme
# quantile's loss or a rare event's. So it seldom gains more than this over n.
CHANCE = 64
# A combination has not cancelled in a row if this share of its terms is left, which no rounding is.
UNCANCELLED = 1e-2
# Terms within this factor of a column's rounding are taken for the error of its null vector.
MARGIN = 16
# The null vectors that are tried on the rows, and the rows from which a median is read.
MAX_TRIED, GLIMPSE = 16, 1024


def rank_cutoff(design: Design) -> float:
    """Unit columns are dependent if a unit combination is shorter than this, its rounding error."""
    return design.noise + 4 * EPS * math.sqrt(min(design.matrix.shape))


def uncentred_norms(design: Design) -> Floats:
    """Of the columns as they were given."""
    if design.mean is None:
        return design.norms
    return np.hypot(design.norms, math.sqrt(design.total) * (design.matrix.shift + design.mean))


def uncentred_size(design: Design) -> float:
    """A bound on the norm of `uncentred_norms`."""
    reach, shift = design.matrix_norms, design.matrix.shift
    return math.sqrt(HOST.dot(reach, reach)) + math.sqrt(design.total * HOST.dot(shift, shift))


def column_rounding(design: Design, single: bool) -> Floats:
    """ρ, plus the error of a factorisation in float64."""
    eps = EPS_FLOAT32 if single else EPS
    return eps * uncentred_norms(design) + rank_cutoff(design) * design.norms


def may_fit_rounding(
    design: Design, sizes: Floats, single: bool, W: Floats, y_norms: Floats | float
) -> Mask:
    """For each row of W, whether long terms cancel, against one another or the intercept.

    `sizes` are the `uncentred_norms`.
    """
    long = HOST.dots(np.abs(W), sizes) > LONG_TERMS * y_norms
    if not HOST.any(long):
        return long
    constant = design.norms <= column_rounding(design, single)
    longest = np.max(np.abs(W) * design.norms, axis=1)
    return long & ((longest > CANCELLING_TERM * y_norms) | W[:, constant].any(axis=1))


def stay_at_zero(design: Design, single: bool, held: Indices, U: Array) -> Mask:
    """Under w >= 0, whether only rounding correlates the held columns with each dual point in U."""
    lengths, live = np.sqrt(squared_lengths(design, U)), design.norms > 0
    coarsest = (column_rounding(design, single)[live] / design.norms[live]).max()
    cosines = design.matrix.take(held).rmatmat(U) / design.norms[held]
    return (cosines <= MARGIN * coarsest * lengths[:, None]).all(axis=1)


def squared_lengths(design: Design, U: Array) -> Floats:
    """Of dual points, which include the row weights."""
    space, s = design.matrix.space, design.weights
    return space.dots(U, U if s is None else U / space.xp.where(s > 0, s, 1.0))


def chance_share(design: Design, dropped: int) -> float:
    """The largest share of an objective that so many random features would gain.

    If columns gain more, then y follows what tells them apart, and that is not mere rounding.
    """
    s, space = design.weights, design.matrix.space
    count = design.total if s is None else design.total**2 / space.dot(s, s)  # Kish's
    freedom = max(count - np.count_nonzero(design.norms) + dropped - 1, 1)
    # With few rows the share has a beta distribution, whose mean is dropped / freedom.
    return float(min(CHANCE * (dropped + 1) / freedom, 1 / 2 + 4 * dropped / freedom))


def independent_columns(root: Floats, rounding: Floats) -> tuple[Floats, Indices]:
    """Pivoted QR of root / rounding, as far as its columns are independent: R, and their order."""
    from scipy.linalg import solve_triangular  # slow to import, and rarely needed

    R, order = _kernels.qr.pivoted(np.divide(root.T, rounding[:, None], order="C"), 1.0)
    while rank := len(R):
        # The combination that leaves only the last pivot, at unit length.
        v = solve_triangular(R[:, :rank], np.eye(1, rank, rank - 1)[0], check_finite=False)
        if np.abs(v).sum() < 1:
            break
        R = R[:-1]
    return R, order


class NullVectors(NamedTuple):
    """Column `dependent[i]` equals the columns in `basis` times `table[:, i]`, to rounding."""

    basis: Indices
    dependent: Indices
    table: Floats


class Dependence:
    """Among the `eligible` columns or, if they are too many, those with the longest terms in W."""

    def __init__(self, design: Design, single: bool, W: Floats, eligible: Mask) -> None:
        columns = np.flatnonzero(eligible & (design.norms > 0))
        self.design, self.rounding = design, column_rounding(design, single)
        terms = np.abs(W[:, columns]).max(axis=0) * self.rounding[columns]
        most = MAX_SPARSE_COLUMNS if design.matrix.is_sparse else MAX_DENSE_COLUMNS
        self._columns = np.sort(columns[np.argsort(-terms, kind="stable")[:most]])
        self._root = design.take(self._columns).r_factor().T if len(columns) else np.empty((0, 0))

    def null_vectors(self, among: Mask | None = None, slack: float = 1.0) -> NullVectors:
        """The combinations that are within `slack` times their rounding of zero."""
        from scipy.linalg import solve_triangular

        places = np.arange(len(self._columns))
        places = places if among is None else places[among[self._columns]]
        if not len(columns := self._columns[places]):
            return NullVectors(columns, columns, np.empty((0, 0)))
        R, order = independent_columns(self._root[:, places], slack * self.rounding[columns])
        basis, dependent = np.split(columns[order], [rank := len(R)])
        table = solve_triangular(R[:, :rank], R[:, rank:], check_finite=False) if rank else R
        return NullVectors(
            basis, dependent, table * self.rounding[dependent] / self.rounding[basis, None]
        )

    def masked(self, X: Matrix, units: Floats) -> Indices:
        """Columns that only look dependent, because a few rows have huge entries in all of them.

        A true null vector cancels in every row of X, to a constant if there is an intercept.
        """
        (basis, dependent, table), design = self.null_vectors(), self.design
        xp = X.space.xp
        for j, multiples in zip(dependent[:MAX_TRIED], table.T, strict=False):
            real = np.abs(multiples) * design.norms[basis] > self.rounding[j] * MARGIN
            columns = np.append(basis[real], j)
            v = np.append(-multiples[real], 1) / units[columns]
            part, v = X.take(columns), v / np.abs(v).max()
            z, sizes = part.matvec(v), xp.sqrt(part.row_squares(v * v))
            middle = float(np.median(X.space.to_host(z[:: z.shape[0] // GLIMPSE | 1])))
            off = xp.minimum(xp.abs(z), xp.abs(z - middle)) > UNCANCELLED * (sizes + abs(middle))
            if xp.any(off if design.weights is None else off & (design.weights > 0)):
                return np.sort(columns)
        return dependent[:0]

    def redundant(self, w: Floats, positive: bool) -> Indices:
        """Columns that can be held at zero, with no loss but that of their rounding.

        Under w >= 0 the choice matters. As in the simplex method, w moves along each null vector,
        the way that shortens its terms, until a coefficient reaches zero.
        """
        if not positive:
            return self.null_vectors().dependent
        w, held = w.copy(), []
        while len((null := self.null_vectors(w > 0)).dependent):
            columns = np.append(null.basis, null.dependent)
            # In units of each column's rounding, so that the entries can be compared as pivots.
            V = np.c_[-null.table.T, np.eye(len(null.dependent))] * self.rounding[columns]
            V, terms = V / np.abs(V).max(axis=1, keepdims=True), (w * self.rounding)[columns]
            while len(V):
                v = V[0] * math.copysign(1, V[0] @ terms or V[0].sum())
                steps = np.divide(terms, v, out=np.full(len(v), np.inf), where=v > 0)
                terms = np.maximum(terms - steps[first := steps.argmin()] * v, 0)
                held.append(columns[first])
                pivot = np.abs(V[:, first]).argmax()
                V = np.delete(V - np.outer(V[:, first] / V[pivot, first], V[pivot]), pivot, axis=0)
                V[:, first] = terms[first] = 0
            w[columns] = terms / self.rounding[columns]
        return np.array(held, np.intp)
