"""Coordinate ascent on the dual of ridge logistic regression, over the rows of a CSR matrix.

Row i has the share a = sigmoid(logit) and the dual value u = weight * y * a. The coefficients are
kept equal to inverse * (X.T @ u), where `inverse` is one over each column's ridge.

A large matrix is swept in two lanes, however many threads there are. Each lane has its own copy of
the coefficients, and the copies are merged after each round.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport exp, fabs
from libc.stdint cimport int32_t, int64_t

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.sparse_lines cimport gather, index_t, scatter
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport prefetch, real

cnp.import_array()

cdef enum:
    # Rows are visited at random, so each is fetched this many rows before its turn.
    AHEAD = 2
    NEWTON_STEPS = 12
    # With four rounds or more, two lanes need about as many sweeps as one.
    MIN_ROUNDS = 4
    ROUNDS = 6
    # A round must have this many entries, and this many for each column, to pay for its merge.
    MIN_ROUND_ENTRIES = 32768
    ENTRIES_PER_COLUMN = 8
    # It has few enough to look for Ctrl-C in between.
    MAX_ROUND_ENTRIES = 33554432

# Newton's method on a logit stops after a step this short, which leaves about its square.
cdef double SHORT_STEP = 0.1
# A row is left as it is if its term of the gap is under this share of the mean so far. That spares
# about half of the updates, and hardly slows the ascent.
cdef double NEGLIGIBLE = 0.1
# Both lanes correct the error that all rows share, which would overshoot twofold. So each counts
# its own changes this many times. At 2 that error is met exactly, but the others are met worse.
cdef double FORESIGHT = 1.5
# Steps count this share of a row's pull on itself, which over-relaxes the stiff rows.
cdef double RELAXATION = 0.85
cdef double NANOSECONDS_PER_ENTRY = 2

cdef struct Job:  # one lane's
    const void* data
    const void* indices
    bint single, long_indices
    Py_ssize_t n, start, stop, visited  # the rows of this round are order[start:stop]
    const Py_ssize_t* indptr
    const Py_ssize_t* order
    const double* y
    const double* weights
    const double* inverse
    bint uniform  # whether inverse[0] serves every column
    double* reach  # of each row: its squares times `inverse`, or negative if not yet known
    double* logits
    double* shares
    double* w
    double intercept, intercept_inverse, estimate, foresight


cdef inline double sigmoid(double x) noexcept nogil:
    return 1 / (1 + exp(-x))


cdef inline void maximise(Job* job, Py_ssize_t i, double margin, double q) noexcept nogil:
    """Solve logit + margin + q * (sigmoid(logit) - share) = 0, whose left side rises."""
    cdef double before = job.shares[i], logit = job.logits[i], share = before, value, step
    cdef double low = -margin - q * (1 - before), high = -margin + q * before
    if before == 0 or not low <= logit <= high:
        logit = -margin
        share = sigmoid(logit)
    for _ in range(NEWTON_STEPS):
        value = logit + margin + q * (share - before)
        low, high = (low, logit) if value > 0 else (logit, high)
        step = -value / (1 + q * share * (1 - share))
        if not low <= logit + step <= high:
            step = (low + high) / 2 - logit
        logit += step
        share = sigmoid(logit)
        if fabs(step) < SHORT_STEP:
            break
    job.logits[i], job.shares[i] = logit, share


cdef inline double row_reach(
    Job* job, const real* x, const index_t* at, Py_ssize_t n
) noexcept nogil:
    cdef double sums[4]
    cdef Py_ssize_t e, g, whole = n - n % 4
    sums[0] = sums[1] = sums[2] = sums[3] = 0
    for e in range(0, whole, 4):
        for g in range(4):
            sums[g] += <double>x[e + g] * x[e + g] * job.inverse[0 if job.uniform else at[e + g]]
    for e in range(whole, n):
        sums[0] += <double>x[e] * x[e] * job.inverse[0 if job.uniform else at[e]]
    return (sums[0] + sums[1]) + (sums[2] + sums[3]) + job.intercept_inverse


cdef inline void fetch(
    Job* job, const real* data, const index_t* indices, Py_ssize_t k
) noexcept nogil:
    """Start to load what the rows after the k-th need."""
    cdef Py_ssize_t e, i = job.order[min(k + AHEAD, job.n - 1)]
    prefetch(job.indptr + job.order[min(k + 3 * AHEAD, job.n - 1)])
    prefetch(job.y + i)
    prefetch(job.shares + i)
    prefetch(job.logits + i)
    prefetch(job.reach + i)
    for e in range(job.indptr[i], job.indptr[i + 1], 16):
        prefetch(data + e)
        prefetch(indices + e)
        if real is double:
            prefetch(data + e + 8)
        if index_t is int64_t:
            prefetch(indices + e + 8)


cdef void visit(Job* job, const real* data, const index_t* indices) noexcept nogil:
    cdef const real* x
    cdef const index_t* at
    cdef double weight, margin, before, change, term
    cdef Py_ssize_t k, i, e, n
    for k in range(job.start, job.stop):
        i = job.order[k]
        weight = 1 if job.weights == NULL else job.weights[i]
        if weight == 0:
            continue
        x, at = data + job.indptr[i], indices + job.indptr[i]
        n = job.indptr[i + 1] - job.indptr[i]
        margin = job.y[i] * (gather(x, at, n, job.w) + job.intercept)
        fetch(job, data, indices, k)  # memory works while Newton's method waits on itself

        # The row's term of the gap is a divergence, of which this is the leading term.
        before, change = job.shares[i], -margin - job.logits[i]
        term = weight * before * (1 - before) * change * change / 2
        job.visited += 1
        if before != 0 and fabs(change) < 1 and term * job.visited < NEGLIGIBLE * job.estimate:
            job.estimate += term
            continue
        if job.reach[i] < 0:
            job.reach[i] = row_reach(job, x, at, n)
        maximise(job, i, margin, RELAXATION * weight * job.reach[i])
        job.estimate += weight * job.shares[i] * (1 - job.shares[i]) * change * change / 2
        change = job.foresight * weight * job.y[i] * (job.shares[i] - before)
        job.intercept += change * job.intercept_inverse
        if job.uniform:
            scatter(x, at, n, change * job.inverse[0], job.w)
        else:
            for e in range(n):
                job.w[at[e]] += change * x[e] * job.inverse[at[e]]


cdef void lane_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job job = (<Job*>argument)[index]  # a copy, so that the lanes share no cache line
    if job.single and job.long_indices:
        visit(&job, <const float*>job.data, <const int64_t*>job.indices)
    elif job.single:
        visit(&job, <const float*>job.data, <const int32_t*>job.indices)
    elif job.long_indices:
        visit(&job, <const double*>job.data, <const int64_t*>job.indices)
    else:
        visit(&job, <const double*>job.data, <const int32_t*>job.indices)
    (<Job*>argument)[index] = job


cdef inline void merge(double* w, double* first, double* second, Py_ssize_t p) noexcept nogil:
    cdef Py_ssize_t j
    cdef double value, share = 1 / FORESIGHT
    for j in range(p):
        value = w[j] + share * ((first[j] - w[j]) + (second[j] - w[j]))
        w[j] = first[j] = second[j] = value


def sweep(
    lines,
    cnp.ndarray order,
    cnp.ndarray y,
    cnp.ndarray weights,
    cnp.ndarray inverse,
    cnp.ndarray state,
    cnp.ndarray w,
    double intercept,
    double intercept_inverse,
):
    """Visit the rows in `order`, updating w and `state`, whose rows are shares, logits and reach.

    An `inverse` of one entry serves every column. The intercept is a column of ones.
    Returns the new intercept, and an estimate of the duality gap during the sweep.
    """
    cdef Job job
    cdef cnp.ndarray data = lines.data, indices = lines.indices
    job.data, job.indices = cnp.PyArray_DATA(data), cnp.PyArray_DATA(indices)
    job.single, job.long_indices = data.itemsize == 4, indices.itemsize == 8
    job.n, job.indptr = len(order), <Py_ssize_t*>cnp.PyArray_DATA(lines.indptr)
    job.order, job.y = <Py_ssize_t*>cnp.PyArray_DATA(order), doubles(y)
    job.weights, job.w = doubles(weights), doubles(w)
    job.inverse, job.uniform = doubles(inverse), len(inverse) == 1
    job.shares = doubles(state)
    job.logits, job.reach = job.shares + job.n, job.shares + 2 * job.n
    job.intercept, job.intercept_inverse, job.estimate = intercept, intercept_inverse, 0
    cdef Py_ssize_t i, lane, p = len(w), entries = job.indptr[job.n]
    cdef Py_ssize_t rounds = min(ROUNDS, entries // max(MIN_ROUND_ENTRIES, ENTRIES_PER_COLUMN * p))
    cdef Py_ssize_t count = 2 if rounds >= MIN_ROUNDS else 1
    rounds = max(rounds, 1 + entries // MAX_ROUND_ENTRIES)
    job.foresight, job.visited = FORESIGHT if count == 2 else 1, 0
    cdef Job lanes[2]
    lanes[0] = lanes[1] = job
    if count == 2:
        copies = np.array([w, w])
        lanes[0].w, lanes[1].w = doubles(copies), doubles(copies) + p
    cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * entries / rounds)
    cdef double last_look = 0
    with nogil:
        for i in range(rounds):
            check_signals(&last_look)
            for lane in range(count):
                lanes[lane].start = job.n * (i * count + lane) // (rounds * count)
                lanes[lane].stop = job.n * (i * count + lane + 1) // (rounds * count)
            run(lane_task, &lanes[0], count, threads)
            if count == 2:
                merge(job.w, lanes[0].w, lanes[1].w, p)
                merge(&job.intercept, &lanes[0].intercept, &lanes[1].intercept, 1)
    return lanes[0].intercept, lanes[0].estimate + lanes[1].estimate
