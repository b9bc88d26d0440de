"""Minimises d'(G + diag(l2))d/2 - c'd + sum(l1 * |w + d|) within bounds, for a small Gram matrix G.

The support is the variables that are at no breakpoint: neither at zero nor at a bound.

Coordinate sweeps find the support. Once they have cost as much as a Newton step on the support
would, or promise to cost twice that, the step is taken, from a Cholesky factor that follows the
support. So neither a badly conditioned G nor a large one costs much more than the method that
suits it.
"""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, log, sqrt
from libc.string cimport memcpy, memmove, memset

from thalweg._kernels cimport cholesky
from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.separable cimport (
    Separable,
    at_breakpoint,
    fall,
    highest,
    lowest,
    next_breakpoint,
    ridge,
    rise,
    separable,
)
from thalweg._kernels.short cimport new_vector
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport TILE_COLUMNS, TILE_ROWS, aligned, axpy, ceil_div, dot, padded

cnp.import_array()

include "newton_step.pxi"

cdef enum:
    # Newton steps in a row that may leave the support as it was: all but the first refine it.
    REFINEMENTS = 3
    # Rounding could make the support cycle. The caller's next call starts from a fresh gradient.
    MAX_NEWTON_STEPS = 200

# The signs have settled once a sweep changes no more than this share of those that it moves.
cdef double SETTLED_SHARE = 0.002
# Sweeps gain unevenly, so their excess is taken to fall by at least this share in each.
cdef double SLOWEST_RATE = 0.05

cdef struct Sweep:
    Py_ssize_t moved, flipped  # coordinates; those that entered or left the support
    double excess, tolerance  # sums of squares over the moved ones, for columns of unit norm


cdef inline cnp.ndarray zeros(cnp.npy_intp size, int kind=cnp.NPY_DOUBLE):
    return cnp.PyArray_ZEROS(1, &size, kind, False)


cdef Sweep sweep(Problem* P) noexcept nogil:
    """Minimise along each coordinate that is outside its tolerance."""
    cdef Sweep done = Sweep(0, 0, 0, 0)
    cdef Py_ssize_t j
    cdef double w, up, sign, excess, change, curvature
    for j in range(P.size):
        w, up = P.w[j], rise(&P.g, j, P.w[j], P.c[j])
        excess = max(up, fall(&P.g, j, w, P.c[j]))
        if not excess > P.tolerance[j]:
            continue
        sign, curvature = 1 if excess == up else -1, P.gram[j * P.stride + j]
        change = sign * excess / curvature
        done.excess += sign * excess * change
        done.tolerance += P.tolerance[j] * P.tolerance[j] / curvature
        if sign * w < 0 <= sign * (w + change):  # beyond zero, the slope of |w| is the other way
            change = sign * (excess - 2 * P.g.l1[j]) / curvature
            change = change if sign * (w + change) > 0 else -w
        P.w[j] = min(max(w + change, lowest(&P.g, j)), highest(&P.g, j))
        change = change if P.w[j] == w + change else P.w[j] - w
        P.step[j] += change
        axpy(-change, P.gram + j * P.stride, P.c, P.size)
        done.moved += 1
        done.flipped += at_breakpoint(&P.g, j, w) == in_support(P, j)
    return done


cdef double sweeps_left(Sweep before, Sweep now) noexcept nogil:
    """How many more it takes at the present rate, or 0 while they still find signs."""
    if now.flipped > SETTLED_SHARE * now.moved:
        return 0
    return log(now.excess / now.tolerance) / max(log(before.excess / now.excess), SLOWEST_RATE)


cdef double newton_cost(Problem* P) noexcept nogil:
    """The cost of a Newton step now, in multiply-adds of a sweep."""
    cdef Py_ssize_t j
    cdef double support = 0, changes = 0
    for j in range(P.size):
        support += in_support(P, j)
        changes += in_support(P, j) != P.factored[j]
    # A row of the factor takes support**2 / 2, in tiles about twelve times as fast as a sweep.
    return support * (P.size + support * (1 + changes / 24))


cdef int try_bold_step(Problem* P) except -1 nogil:
    """Say whether a bold Newton step went downhill. If not, it is undone."""
    cdef double* live[4]
    cdef const double* w = P.saved
    cdef const double* step = P.saved + P.size
    cdef const double* c = P.saved + 2 * P.size
    cdef double change, gain = 0
    cdef Py_ssize_t j
    live[0], live[1], live[2], live[3] = P.w, P.step, P.c, P.pending
    for j in range(4):
        memcpy(P.saved + j * P.size, live[j], P.size * sizeof(double))
    if not newton_step(P, True):
        return True
    for j in range(P.size):
        change = P.step[j] - step[j]
        if change != 0:
            gain += change * ((c[j] + P.c[j]) / 2 - copysign(P.g.l1[j], w[j]))
    if gain > 0:
        return True
    for j in range(4):
        memcpy(live[j], P.saved + j * P.size, P.size * sizeof(double))
    return False


cdef int minimise(Problem* P) except -1 nogil:
    """Say whether every tolerance was met."""
    cdef Py_ssize_t size, steps = 0, idle = 0
    cdef Sweep before, now = Sweep(0, 0, INFINITY, 0)
    cdef double spent = 0
    cdef bint changed, bold = P.root == NULL
    while idle < REFINEMENTS and steps < MAX_NEWTON_STEPS:
        check_signals(&P.last_look)
        before, now = now, sweep(P)
        if now.moved == 0:
            return True
        spent += now.moved * P.size
        if max(spent, sweeps_left(before, now) * now.moved * P.size / 2) < newton_cost(P):
            continue
        changed = factor_support(P)
        size = P.factor.size
        bold = bold and try_bold_step(P)
        if not bold:
            factor_support(P)
            newton_step(P, False)
        idle = 0 if changed or P.factor.size < size else idle + 1
        spent, steps, now.excess = 0, steps + 1, INFINITY
    return False


cdef class ActiveSet:
    """A Gram matrix whose columns come and go, and the factor that its last solve left."""

    cdef Problem problem
    cdef cnp.ndarray gram, root, basis, factor, order
    cdef Py_ssize_t max_rank  # of G
    cdef readonly bint solved  # whether the last solve met its tolerances

    def __init__(self, Py_ssize_t max_rank):
        self.max_rank = max_rank
        self.gram, self.factor, self.order = zeros(0), None, None

    def update(self, cnp.ndarray kept, cnp.ndarray rows):
        """Keep the columns at these increasing positions, then add the last `rows` of the new G."""
        cdef Problem* P = &self.problem
        cdef Py_ssize_t i, j, old = len(kept), size = cnp.PyArray_DIM(rows, 1)
        cdef const Py_ssize_t* keep = <Py_ssize_t*>cnp.PyArray_DATA(kept)
        cdef const double* new = doubles(rows)
        cdef double* before = P.gram
        cdef Py_ssize_t stride = P.stride, offset = before - doubles(self.gram) if old else 0
        if P.factor.size:
            self.renumber(kept)
        with nogil:
            for i in range(old if old < P.size else 0):
                for j in range(old):
                    before[i * stride + j] = before[keep[i] * stride + keep[j]]
        if size > stride:
            P.stride = padded(size)
            self.gram.resize(P.stride * P.stride + 8, refcheck=False)  # in place, to save memory
            before, P.gram = doubles(self.gram) + offset, aligned(doubles(self.gram))
        with nogil:
            for i in range(old - 1, -1, -1):
                memmove(P.gram + i * P.stride, before + i * stride, old * sizeof(double))
                for j in range(old, size):
                    P.gram[i * P.stride + j] = new[(j - old) * size + i]
            for i in range(old, size):
                memcpy(P.gram + i * P.stride, new + (i - old) * size, size * sizeof(double))
        P.size, P.root, self.root = size, NULL, None

    def forget_factor(self):
        """For a change of l2."""
        self.problem.factor.size, self.problem.root, self.root = 0, NULL, None

    cdef renumber(self, cnp.ndarray kept):
        cdef Problem* P = &self.problem
        cdef Py_ssize_t i
        places, scratch = np.full(P.size, -1, np.intp), np.empty(2 * PANEL * P.size)
        places[kept] = np.arange(len(kept))
        cdef const Py_ssize_t* place = <Py_ssize_t*>cnp.PyArray_DATA(places)
        P.angles = doubles(scratch)
        with nogil:
            for i in range(P.factor.size):
                P.order[i] = place[P.order[i]]
            remove_marked(P)

    cdef reserve(self, Py_ssize_t max_rank):
        cdef Problem* P = &self.problem
        if min(P.size, max_rank) <= P.capacity:
            return
        cdef Py_ssize_t rank = min(P.stride, max_rank)
        factor, order = new_vector(cholesky.row_offset(rank) + rank + 8), zeros(rank, cnp.NPY_INTP)
        cdef double* entries = aligned(doubles(factor))
        cdef double* inverse = entries + cholesky.row_offset(rank)
        if P.factor.size:
            memcpy(entries, P.factor.entries, cholesky.row_offset(P.factor.size) * sizeof(double))
            memcpy(inverse, P.factor.inverse, P.factor.size * sizeof(double))
            order[:P.factor.size] = self.order[:P.factor.size]
        self.factor, self.order = factor, order
        P.factor.entries, P.factor.inverse, P.capacity = entries, inverse, rank
        P.order = <Py_ssize_t*>cnp.PyArray_DATA(order)

    def use_root(self, cnp.ndarray root):
        """Factor from now on by orthogonalising the rows of `root`, with root @ root.T = G + l2.

        That is slower, but it resolves condition numbers up to 1/eps, not just its square root.
        """
        cdef Problem* P = &self.problem
        P.root_length, P.factor.size = cnp.PyArray_DIM(root, 1), 0
        self.root, self.basis = root, np.empty((P.size + 1, P.root_length))
        P.root, P.basis = doubles(self.root), doubles(self.basis)

    def product(self, cnp.ndarray vector):
        """G @ vector."""
        cdef Problem* P = &self.problem
        cdef Py_ssize_t j
        out = zeros(P.size)
        cdef double* result = doubles(out)
        cdef const double* v = doubles(vector)
        with nogil:
            for j in range(P.size):
                if v[j] != 0:
                    axpy(v[j], P.gram + j * P.stride, result, P.size)
        return out

    def solve(
        self,
        cnp.ndarray w,
        cnp.ndarray c,
        penalty,
        cnp.ndarray tolerance,
        double noise,
    ):
        """Return w + d and d, which keeps the digits that rounding takes from w + d.

        Each optimality condition is met within its `tolerance`, if rounding allows. `noise` is
        the error in c for a column of unit norm.
        """
        cdef Problem* P = &self.problem
        cdef Py_ssize_t j, size = P.size, ridges = 0, line = padded(size + 1)
        new, step, factored = cnp.PyArray_Copy(w), zeros(size), zeros(size, cnp.NPY_UINT8)
        work = zeros((11 + 2 * PANEL) * line + 8)
        cdef double* free = aligned(doubles(work))
        P.c, P.pending, P.direction, P.slope = free, free + line, free + 2 * line, free + 3 * line
        P.norms, P.remainder, P.angles = free + 4 * line, free + 5 * line, free + 6 * line
        P.saved = free + (6 + 2 * PANEL) * line
        for j in range(PANEL):
            P.products[j], P.solved[j] = free + (6 + 2 * j) * line, free + (7 + 2 * j) * line
        P.w, P.step = doubles(new), doubles(step)
        cdef double* diagonal = free + (10 + 2 * PANEL) * line
        P.g, P.tolerance = separable(penalty), doubles(tolerance)
        for j in range(size):
            ridges += ridge(&P.g, j) > 0
        self.reserve(self.max_rank + ridges)
        P.factored = <unsigned char*>cnp.PyArray_DATA(factored)
        P.noise, P.last_look = noise, 0
        cdef const double* start = doubles(w)
        memcpy(P.c, doubles(c), size * sizeof(double))
        with nogil:
            for j in range(size):
                diagonal[j] = P.gram[j * P.stride + j]
                P.gram[j * P.stride + j] += ridge(&P.g, j)
                P.norms[j] = sqrt(P.gram[j * P.stride + j])
            for j in range(P.factor.size):
                P.factored[P.order[j]] = IN_FACTOR
            self.solved = minimise(P)
            for j in range(size):
                P.gram[j * P.stride + j] = diagonal[j]
                if not in_support(P, j):
                    P.step[j] = P.w[j] - start[j]
        return new, step
