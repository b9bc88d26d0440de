"""Lawson and Hanson's active-set method for many small non-negative least-squares problems.

Each target is one task. The support's Cholesky factor comes from a shared Gram matrix or, for
columns too collinear for that, from orthogonalising the columns themselves. Those come with a
residual or, to resolve correlations that its rounding would hide, with the correlations alone.

Under a constraint a'w = total, the factor is of H = G + aa'. That is regular on any support that
has one minimiser, and equals G along the steps d that have a'd = 0. With the multiplier m::

    d = H^-1 (c - m a),    m = a'H^-1 c / a'H^-1 a

and c - m a takes the place of c. Columns for orthogonalising come with a as their last entry, and
that of their residual holds -m.
"""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from thalweg._kernels cimport cholesky
from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport new_mask, new_vector
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport aligned, axpy, dot, padded

cnp.import_array()

cdef enum:
    # One more column enters at a time for every so many in the support.
    GROWTH = 6
    # Rounding could make the support cycle, so a solve takes at most this many steps per column.
    STEPS_PER_COLUMN = 10
    # The low bits of a score carry its column.
    COLUMN_MASK = 0xFFFFFF
    # Rows of the Gram matrix that are subtracted from the correlations together.
    GROUP = 4
    # Corrections of a multiplier that cover the whole range of float64.
    MAX_CORRECTIONS = 40

# The rounding error of a pivot or of a remainder, relative to the size of its column.
cdef double ROUNDING = 16 * DBL_EPSILON
# A step above this share of the coefficients leaves more rounding than a new residual would have.
cdef double LONG_STEP = 0.125
# A typical solve costs about this much for each entry of the vectors that it updates.
cdef double NANOSECONDS_PER_ENTRY = 50
# A task cannot be interrupted, so it ends after reading this many entries: about half a second.
cdef double MAX_READS = 1e9

cdef struct Job:
    const double* rows  # the Gram matrix, or the columns of the design as rows of `length` entries
    bint orthogonal
    Py_ssize_t p, length, capacity
    const double* norms
    const double* right  # residuals or correlations
    bint residuals
    double cutoff  # a unit combination of columns that is shorter than this counts as zero
    bint doubt_start  # whether the start's support may hold such a combination
    const double* objectives
    const double* floors
    const double* noises
    const double* a  # NULL without a constraint
    const double* totals
    double* W
    double* steps
    unsigned char* whole
    double* gains
    double* scratch
    Py_ssize_t scratch_size

cdef struct Solve:
    Job* job
    double squares  # of the residual
    double total, noise, cutoff
    double* w
    double* step
    double* c  # correlations with the residual
    double* r  # the residual, if orthogonal; with `pull`, its change
    const double* pull  # the correlations at the start, if they stand for the residual
    double* bids  # 1 / norm for the columns that may enter, else 0
    # These are in the order of the factor.
    cholesky.Factor L
    Py_ssize_t* order
    double* basis  # if orthogonal: orthonormal rows Q, such that the support's columns are L @ Q
    double* slope
    double* pending  # the part of the step that c does not reflect yet
    double* direction
    double* angles  # of a removal, which run on into `spare`
    double* spare


cdef inline const double* row(Job* job, Py_ssize_t j) noexcept nogil:
    return job.rows + j * job.length


cdef void orthogonalise(Solve* S, double* x, double* overlaps) noexcept nogil:
    """Take the basis out of x, and add the amounts taken to `overlaps`."""
    cdef Py_ssize_t i, m = S.job.length
    cdef double overlap
    for i in range(S.L.size):
        overlap = dot(S.basis + i * m, x, m)
        axpy(-overlap, S.basis + i * m, x, m)
        overlaps[i] += overlap


cdef double combination(Solve* S, Py_ssize_t j, const double* overlaps) noexcept nogil:
    """The squared size of the combination of column j and the support that leaves its rest."""
    cdef double size = S.job.norms[j] * S.job.norms[j], term
    cdef Py_ssize_t i
    memcpy(S.spare, overlaps, S.L.size * sizeof(double))
    cholesky.backward(&S.L, S.spare)
    for i in range(S.L.size):
        term = S.spare[i] * S.job.norms[S.order[i]]
        size += term * term
    return size


cdef bint enter(Solve* S, Py_ssize_t j) noexcept nogil:
    """Add column j to the support, unless it depends on the others. It bids no more."""
    cdef Job* job = S.job
    cdef Py_ssize_t i, size = S.L.size, m = job.length
    cdef double pivot, least = ROUNDING * job.norms[j] * job.norms[j]
    cdef double* x = S.direction
    cdef double* rest = S.basis + size * m
    S.bids[j] = 0
    if size == job.capacity:
        return False
    if job.orthogonal:
        memcpy(rest, row(job, j), m * sizeof(double))
        memset(x, 0, size * sizeof(double))
        for _ in range(2):
            orthogonalise(S, rest, x)
        pivot, least = dot(rest, rest, m), least * ROUNDING
        if S.cutoff:
            least = S.cutoff * S.cutoff * combination(S, j, x)
        for i in range(m):
            rest[i] *= 1 / sqrt(pivot)
    else:
        for i in range(size):
            x[i] = row(job, S.order[i])[j] + (job.a[S.order[i]] * job.a[j] if job.a else 0)
        cholesky.forward(&S.L, x, 0)
        pivot = row(job, j)[j] + (job.a[j] * job.a[j] if job.a else 0) - dot(x, x, size)
    if not pivot > least:
        return False
    S.order[size], S.pending[size] = j, 0
    cholesky.append(&S.L, x, pivot)
    return True


cdef void leave(Solve* S, Py_ssize_t gone) noexcept nogil:
    cdef Job* job = S.job
    cdef Py_ssize_t i, e, j = S.order[gone], m = job.length
    cdef double a, b
    S.bids[j] = 1 / job.norms[j]
    if not job.orthogonal and S.pending[gone] != 0:
        axpy(-S.pending[gone], row(job, j), S.c, m)
    cholesky.remove(&S.L, &gone, 1, S.angles)
    for i in range(gone, S.L.size):
        S.order[i], S.slope[i], S.pending[i] = S.order[i + 1], S.slope[i + 1], S.pending[i + 1]
        if job.orthogonal:
            for e in range(i * m, (i + 1) * m):
                a, b = S.basis[e], S.basis[e + m]
                S.basis[e] = S.angles[2 * i] * b + S.angles[2 * i + 1] * a
                S.basis[e + m] = S.angles[2 * i] * a - S.angles[2 * i + 1] * b


cdef void constrain(Solve* S, double* z) noexcept nogil:
    """Change the multiplier so that the step L'^-1 z meets the constraint."""
    cdef const double* a = S.job.a
    cdef double* q = S.spare
    cdef double change, shortfall = S.total
    cdef Py_ssize_t i, size = S.L.size
    for i in range(size):
        q[i] = a[S.order[i]]
        shortfall -= q[i] * S.w[S.order[i]]
    cholesky.forward(&S.L, q, 0)
    # If y dwarfs every fit, the multiplier cancels nearly all of z. Each round restores 16 digits.
    for _ in range(MAX_CORRECTIONS):
        change = (dot(q, z, size) - shortfall) / dot(q, q, size)
        if S.job.orthogonal:
            S.r[S.job.length - 1] -= change
        axpy(-change, q, z, size)
        axpy(-change, a, S.c, S.job.p)
        for i in range(size):
            S.slope[i] -= change * a[S.order[i]]
        if fabs(change) * dot(q, q, size) <= S.total + sqrt(dot(q, q, size) * dot(z, z, size)):
            break


cdef void start_at_vertex(Solve* S) noexcept nogil:
    """From zero, given G, move to the best point that meets the constraint with one column."""
    cdef Job* job = S.job
    cdef double w, change, least = INFINITY
    cdef Py_ssize_t j, best = 0
    for j in range(job.p):
        w = S.total / job.a[j]
        change = w * (w * row(job, j)[j] - 2 * S.c[j])
        if change < least:
            best, least = j, change
    S.w[best] = S.step[best] = S.total / job.a[best]
    S.squares = fabs(S.squares + least)
    axpy(-S.w[best], row(job, best), S.c, job.p)


cdef double descend(Solve* S) noexcept nogil:
    """Go to the minimum on the support, dropping what reaches zero. Return the fall in squares."""
    cdef Py_ssize_t i, j, m = S.job.length
    cdef double t = 0, gain = 0, length, change
    cdef double* z = S.angles
    cdef double* d = S.direction
    for i in range(S.L.size):
        S.slope[i] = S.c[S.order[i]]
    while t < 1:
        for i in range(S.L.size):
            z[i] = dot(S.basis + i * m, S.r, m) if S.job.orthogonal else S.slope[i]
        if not S.job.orthogonal:
            cholesky.forward(&S.L, z, 0)
        elif S.pull:
            for i in range(S.L.size):
                d[i] = S.pull[S.order[i]]
            cholesky.forward(&S.L, d, 0)
            axpy(1, d, z, S.L.size)
        if S.job.a and S.L.size:
            constrain(S, z)
        memcpy(d, z, S.L.size * sizeof(double))
        cholesky.backward(&S.L, d)
        t, length = 1, dot(z, z, S.L.size)
        for i in range(S.L.size):
            if S.w[S.order[i]] + d[i] < 0:
                t = min(t, -S.w[S.order[i]] / d[i])
        gain += t * (2 - t) * length
        for i in range(S.L.size):
            j = S.order[i]
            change = t * d[i]
            if d[i] < 0 and (S.w[j] + change <= 0 or -S.w[j] / d[i] <= t):
                change = -S.w[j]
            S.w[j] += change
            S.step[j] += change
            S.pending[i] += change
            S.slope[i] *= 1 - t
            if S.job.orthogonal:
                axpy(-t * z[i], S.basis + i * m, S.r, m)
        for i in range(S.L.size - 1, -1, -1):
            if d[i] < 0 and S.w[S.order[i]] == 0:
                leave(S, i)
    return gain


cdef void correlate(Solve* S, double gain) noexcept nogil:
    """Bring c and the squares up to date."""
    cdef Job* job = S.job
    cdef const double* rows[GROUP]
    cdef double changes[GROUP]
    cdef double* c = S.c
    cdef double value
    cdef Py_ssize_t i = 0, j, g
    if job.orthogonal:
        # A residual that has shrunk keeps rounding along the support, which would drown the rest.
        if not S.pull:
            orthogonalise(S, S.r, S.direction)
        S.squares = dot(S.r, S.r, job.length)
        for j in range(job.p):
            c[j] = dot(row(job, j), S.r, job.length) + (S.pull[j] if S.pull else 0)
        return
    S.squares -= gain
    while i < S.L.size:
        for g in range(GROUP):
            rows[g], changes[g] = row(job, S.order[i]), 0
            if i + g < S.L.size:
                rows[g], changes[g] = row(job, S.order[i + g]), S.pending[i + g]
                S.pending[i + g] = 0
        for j in range(job.p):
            value = c[j]
            for g in range(GROUP):
                value -= changes[g] * rows[g][j]
            c[j] = value
        i += GROUP


cdef Py_ssize_t best_column(Solve* S, double tolerance) noexcept nogil:
    """The column outside the support that correlates most, or -1 if none exceeds `tolerance`."""
    cdef int64_t bits = 0, best = 0
    cdef Py_ssize_t j
    cdef double score
    for j in range(S.job.p):  # positive doubles are ordered like integers, whose maximum vectorises
        score = S.c[j] * S.bids[j]
        memcpy(&bits, &score, sizeof(bits))
        best = max(best, bits & ~<int64_t>COLUMN_MASK | j)
    j = best & COLUMN_MASK
    return j if S.c[j] * S.bids[j] > tolerance else -1


cdef bint minimise(Solve* S, double floor) noexcept nogil:
    """Return whether the minimum was reached."""
    cdef Job* job = S.job
    cdef double reads = 0
    cdef Py_ssize_t j, room, first = -1
    cdef double gain, tolerance = S.noise * sqrt(S.squares)
    S.cutoff = job.cutoff if job.doubt_start or not S.noise else 0
    for j in range(job.p):
        if S.w[j] > 0 and not enter(S, j):
            S.squares += S.w[j] * (2 * S.c[j] + S.w[j] * job.norms[j] * job.norms[j])
            axpy(S.w[j], row(job, j), S.r if job.orthogonal else S.c, job.length)
            S.step[j], S.w[j], S.bids[j] = -S.w[j], 0, 1 / job.norms[j]
    S.cutoff = 0 if S.noise else job.cutoff  # a dependent column's correlation is under the noise
    for _ in range(STEPS_PER_COLUMN * job.p):
        gain = descend(S)
        if first >= 0 and S.w[first] == 0 and 4 * gain <= tolerance * tolerance:
            S.bids[first] = 0  # its correlation was rounding, and would bring it straight back
        correlate(S, gain)
        if S.squares <= floor * floor and not S.pull:
            return True
        if job.orthogonal:
            reads += (job.p + 4 * S.L.size) * job.length
            tolerance = S.noise * sqrt(S.squares)
        first, room = -1, 1 + S.L.size // GROWTH
        while room:
            j = best_column(S, tolerance)
            if j < 0:
                break
            reads += job.orthogonal * 2 * S.L.size * job.length
            if reads > MAX_READS:
                return False
            if enter(S, j):
                first, room = j if first < 0 else first, room - 1
            elif first >= 0:  # it may only depend on the other newcomers, so it keeps its bid
                S.bids[j], room = 1 / job.norms[j], 0
        if first < 0:
            return True
    return False


cdef inline double* claim(double** free, Py_ssize_t count) noexcept nogil:
    free[0] += padded(count)
    return free[0] - padded(count)


cdef void task(void* argument, Py_ssize_t target, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Solve S
    cdef Py_ssize_t j, p = job.p, m = job.length, most = job.capacity
    cdef double excess, length = 0, size = 0
    cdef double* free = job.scratch + slot * job.scratch_size
    S.job, S.squares, S.L.size = job, 2 * job.objectives[target], 0
    S.w, S.step = job.W + target * p, job.steps + target * p
    S.c, S.bids, S.r = claim(&free, p), claim(&free, p), claim(&free, m)
    S.slope, S.pending, S.direction = claim(&free, most), claim(&free, most), claim(&free, most)
    S.angles, S.spare, S.L.inverse = claim(&free, most), claim(&free, most), claim(&free, most)
    S.order = <Py_ssize_t*>claim(&free, most)
    S.L.entries, S.basis = claim(&free, cholesky.row_offset(most)), free
    for j in range(p):
        S.c[j], S.step[j], S.bids[j] = 0, 0, 1 / job.norms[j] if job.norms[j] > 0 else 0
    S.pull = job.right + target * p if job.orthogonal and not job.residuals else NULL
    S.noise = job.noises[target]
    if S.pull:
        memset(S.r, 0, m * sizeof(double))
    else:
        memcpy(S.r if job.orthogonal else S.c, job.right + target * m, m * sizeof(double))
    S.total = job.totals[target] if job.a else 0
    if S.total and not job.orthogonal and dot(S.w, job.a, p) == 0:
        start_at_vertex(&S)
    if (S.total or not job.a) and not minimise(&S, job.floors[target]):
        job.gains[target] = INFINITY
    elif S.pull:
        job.gains[target] = dot(S.pull, S.step, p) - S.squares / 2
    excess = 1 - S.total / dot(S.w, job.a, p) if S.total else 0
    if not fabs(excess) <= ROUNDING:  # an ill-conditioned factor has met the constraint roughly
        axpy(-excess, S.w, S.step, p)
        axpy(-excess, S.w, S.w, p)
    for j in range(p):
        length += fabs(S.step[j]) * job.norms[j]
        size += S.w[j] * job.norms[j]
    job.whole[target] = length > LONG_STEP * size
    if job.whole[target]:
        memcpy(S.step, S.w, p * sizeof(double))


def improve(
    cnp.ndarray rows,
    bint orthogonal,
    bint residuals,
    Py_ssize_t max_rank,
    cnp.ndarray norms,
    cnp.ndarray W,
    cnp.ndarray right,
    cnp.ndarray objectives,
    cnp.ndarray floors,
    cnp.ndarray noises,
    double cutoff=0,
    cnp.ndarray a=None,
    cnp.ndarray totals=None,
    bint doubt_start=False,
):
    """Minimise from each row of W, in place, given its correlations or `residuals` in `right`.

    A solve ends when no cosine exceeds its entry of `noises`, or the residual's norm is under its
    floor. Where that entry is 0, `cutoff` keeps dependent columns out of an orthogonal basis.
    With `doubt_start`, it also drops those of the start.

    Returns the steps, which keep the digits that rounding takes from W, and a mask of the targets
    that moved so far that they get their whole coefficients there instead. If `orthogonal` columns
    take correlations, the third result is the fall in each objective. It is infinite for a solve
    that was cut short. Given `a`, a row of W must meet its constraint or be zero, and the `norms`
    include a.
    """
    cdef Job job
    cdef Py_ssize_t count = len(W)
    job.rows, job.orthogonal, job.length = doubles(rows), orthogonal, cnp.PyArray_DIM(rows, 1)
    job.p, job.capacity, job.norms = len(rows), max_rank, doubles(norms)
    job.right, job.objectives, job.floors = doubles(right), doubles(objectives), doubles(floors)
    job.scratch_size = 2 * padded(job.p) + padded(job.length) + 7 * padded(max_rank)
    job.scratch_size += cholesky.row_offset(max_rank) + orthogonal * padded(max_rank * job.length)
    cdef int threads = min(threads_for(NANOSECONDS_PER_ENTRY * count * job.length), count)
    scratch = new_vector(threads * job.scratch_size + 8)
    steps, whole = np.empty((count, job.p)), new_mask(count)
    job.noises, job.W, job.steps = doubles(noises), doubles(W), doubles(steps)
    job.residuals, job.doubt_start = residuals, doubt_start
    job.scratch, job.whole = aligned(doubles(scratch)), <unsigned char*>cnp.PyArray_DATA(whole)
    gains = np.zeros(count)
    job.cutoff, job.gains, job.a, job.totals = cutoff, doubles(gains), doubles(a), doubles(totals)
    with nogil:
        run(task, &job, count, threads)
    return steps, whole, gains
