"""The rows of a logistic fit and of its dual. Vectors are contiguous float64, and y is ±1."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, copysign, fabs, isnan, sqrt
from libc.string cimport memset

from thalweg._kernels.dense_view cimport View, doubles, view
from thalweg._kernels.elementary cimport exp_minus_abs, log1p, log_of_sum
from thalweg._kernels.short cimport new_vector
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport (
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    axpy,
    ceil_div,
    dot,
    dot_tile,
    padded,
)

cnp.import_array()

cdef enum:
    # Rows whose intermediate values stay in the first-level cache, and rows in one task.
    BLOCK = 256
    TASK = 4096

cdef enum:  # the sums over the rows, in the order of `Rows`
    LOSS
    RESIDUAL
    CURVATURE
    DESCENT
    BEND
    SUMS

cdef double NANOSECONDS_PER_ROW = 3
cdef double ONES[BLOCK]
for _index in range(BLOCK):
    ONES[_index] = 1

cdef struct Job:
    Py_ssize_t n
    const double* y
    const double* weights
    const double* start
    const double* direction
    double t
    double* z
    double* residual
    double* curvature
    double* sums


cdef inline const double* block_weights(Job* job, Py_ssize_t top) noexcept nogil:
    if job.weights == NULL:
        return ONES
    return job.weights + top


cdef void evaluate_block(Job* job, Py_ssize_t top, Py_ssize_t n, double* sums) noexcept nogil:
    cdef double terms[BLOCK]
    cdef const double* y = job.y + top
    cdef const double* s = block_weights(job, top)
    cdef const double* start = job.start + top
    cdef const double* direction = job.direction + top
    cdef double* z = job.z + top
    cdef double* r = job.residual + top
    cdef double* h = job.curvature + top
    cdef double e, larger, t = job.t
    cdef Py_ssize_t i
    for i in range(n):
        z[i] = start[i] + t * direction[i]
        terms[i] = exp_minus_abs(z[i])
    for i in range(n):
        e = terms[i]
        larger = 1 / (1 + e)  # of the two probabilities
        r[i] = s[i] * y[i] * larger * (e if y[i] * z[i] > 0 else 1)
        h[i] = s[i] * e * larger * larger
    for i in range(n):
        terms[i] = log1p(terms[i]) - (0 if y[i] * z[i] > 0 else y[i] * z[i])
    sums[LOSS] += dot(terms, s, n)
    sums[RESIDUAL] += dot(r, ONES, n)
    sums[CURVATURE] += dot(h, ONES, n)
    sums[DESCENT] += dot(r, direction, n)
    for i in range(n):
        terms[i] = h[i] * direction[i]
    sums[BEND] += dot(terms, direction, n)


cdef void evaluate_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t block, top
    for block in range(index * TASK // BLOCK, ceil_div(min((index + 1) * TASK, job.n), BLOCK)):
        top = block * BLOCK
        evaluate_block(job, top, min(BLOCK, job.n - top), job.sums + index * SUMS)


def evaluate(
    cnp.ndarray y, cnp.ndarray weights, cnp.ndarray start, cnp.ndarray direction, double t
):
    """The fields of `Rows` at z = start + t * direction."""
    cdef Job job
    job.n, job.y, job.weights = cnp.PyArray_SIZE(y), doubles(y), doubles(weights)
    job.start, job.direction, job.t = doubles(start), doubles(direction), t
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK)
    z, residual, curvature = new_vector(job.n), new_vector(job.n), new_vector(job.n)
    sums = np.zeros((tasks, SUMS))
    job.z, job.residual, job.curvature = doubles(z), doubles(residual), doubles(curvature)
    job.sums = doubles(sums)
    with nogil:
        run(evaluate_task, &job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return z, residual, curvature, *(sums[0] if tasks == 1 else sums.sum(axis=0)).tolist()


cdef void entropy_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double shares[BLOCK]
    cdef double terms[BLOCK]
    cdef const double* s
    cdef double a
    cdef Py_ssize_t block, top, i, n
    for block in range(index * TASK // BLOCK, ceil_div(min((index + 1) * TASK, job.n), BLOCK)):
        top = block * BLOCK
        n = min(BLOCK, job.n - top)
        s = block_weights(job, top)
        for i in range(n):
            a = job.t * job.y[top + i] * job.start[top + i] / s[i]
            a = 1 - a if a > 0.5 else a
            shares[i] = a if a > 0 else 0  # which also catches the 0 / 0 of a zero weight
        for i in range(n):
            a = shares[i]
            terms[i] = a * log_of_sum(0.0, a if a > 0 else 1.0) + (1 - a) * log1p(-a)
        job.sums[index] -= dot(terms, s, n)


def entropy(cnp.ndarray y, cnp.ndarray weights, cnp.ndarray u, double factor):
    """The weighted sum of the binary entropies of factor * y * u / weights."""
    cdef Job job
    job.n, job.y, job.weights = cnp.PyArray_SIZE(y), doubles(y), doubles(weights)
    job.start, job.t = doubles(u), factor
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK)
    sums = np.zeros(tasks)
    job.sums = doubles(sums)
    with nogil:
        run(entropy_task, &job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return job.sums[0] if tasks == 1 else float(sums.sum())


include "logistic_newton.pxi"
