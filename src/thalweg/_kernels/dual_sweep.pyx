"""Coordinate ascent on the dual of ridge logistic regression, over the rows of a CSR matrix.

Row i has the share a = sigmoid(logit) and the dual value u = weight * y * a. The coefficients are
kept equal to inverse * (X.T @ u), where `inverse` is one over each column's ridge.
"""

cimport numpy as cnp
from libc.math cimport exp, fabs
from libc.stdint cimport int32_t, int64_t

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.thalweg_runtime cimport check_signals
from thalweg._kernels.vectors cimport prefetch, real

cnp.import_array()

ctypedef fused index_t:
    int32_t
    int64_t

cdef enum:
    # Rows are visited at random, so each is fetched this many rows before its turn.
    AHEAD = 2
    NEWTON_STEPS = 12
    ROWS_PER_LOOK = 1024

# Newton's method on a logit stops after a step this short, which leaves about its square.
cdef double SHORT_STEP = 0.1

cdef struct Job:
    Py_ssize_t n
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
    double intercept, intercept_inverse, estimate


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


cdef int visit(Job* job, const real* data, const index_t* indices) except -1 nogil:
    cdef const real* x
    cdef const index_t* at
    cdef double* w = job.w
    cdef double sums[4]
    cdef double weight, margin, before, change, last_look = 0
    cdef Py_ssize_t k, i, e, g, n, whole, coming, last
    for k in range(job.n):
        if k % ROWS_PER_LOOK == 0:
            check_signals(&last_look)
        i = job.order[min(k + 2 * AHEAD, job.n - 1)]
        prefetch(job.indptr + i)
        i = job.order[min(k + AHEAD, job.n - 1)]
        coming, last = job.indptr[i], job.indptr[i + 1]
        i = job.order[k]
        weight = 1 if job.weights == NULL else job.weights[i]
        if weight == 0:
            continue
        x, at = data + job.indptr[i], indices + job.indptr[i]
        n = job.indptr[i + 1] - job.indptr[i]
        whole = n - n % 4
        if job.reach[i] < 0:
            change = job.intercept_inverse
            for e in range(n):
                change += <double>x[e] * x[e] * job.inverse[0 if job.uniform else at[e]]
            job.reach[i] = change
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        for e in range(0, whole, 4):
            if coming < last:  # a little at a time, so that the fetches overlap the sums
                prefetch(data + coming)
                prefetch(indices + coming)
                coming += 8
            for g in range(4):
                sums[g] += x[e + g] * w[at[e + g]]
        for e in range(whole, n):
            sums[0] += x[e] * w[at[e]]
        margin = job.y[i] * ((sums[0] + sums[1]) + (sums[2] + sums[3]) + job.intercept)

        before, change = job.shares[i], -margin - job.logits[i]
        maximise(job, i, margin, weight * job.reach[i])
        # The row's term of the gap is a divergence, of which this is the leading term.
        job.estimate += weight * job.shares[i] * (1 - job.shares[i]) * change * change / 2
        change = weight * job.y[i] * (job.shares[i] - before)
        job.intercept += change * job.intercept_inverse
        if job.uniform:
            change *= job.inverse[0]
            for e in range(0, whole, 4):
                for g in range(4):
                    w[at[e + g]] += change * x[e + g]
            for e in range(whole, n):
                w[at[e]] += change * x[e]
        else:
            for e in range(n):
                w[at[e]] += change * x[e] * job.inverse[at[e]]
    return 0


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
    cdef const void* x = cnp.PyArray_DATA(data)
    cdef const void* at = cnp.PyArray_DATA(indices)
    cdef bint single = data.itemsize == 4, long_indices = indices.itemsize == 8
    job.n, job.indptr = len(order), <Py_ssize_t*>cnp.PyArray_DATA(lines.indptr)
    job.order, job.y = <Py_ssize_t*>cnp.PyArray_DATA(order), doubles(y)
    job.weights, job.w = doubles(weights), doubles(w)
    job.inverse, job.uniform = doubles(inverse), len(inverse) == 1
    job.shares = doubles(state)
    job.logits, job.reach = job.shares + job.n, job.shares + 2 * job.n
    job.intercept, job.intercept_inverse, job.estimate = intercept, intercept_inverse, 0
    with nogil:
        if single and long_indices:
            visit(&job, <const float*>x, <const int64_t*>at)
        elif single:
            visit(&job, <const float*>x, <const int32_t*>at)
        elif long_indices:
            visit(&job, <const double*>x, <const int64_t*>at)
        else:
            visit(&job, <const double*>x, <const int32_t*>at)
    return job.intercept, job.estimate
