"""The rows of a smooth data term and of its dual. Vectors are contiguous float64."""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs, isnan, sqrt
from libc.string cimport memset

from thalweg._kernels cimport elementary
from thalweg._kernels.dense_view cimport View, doubles, view
from thalweg._kernels.separable cimport (
    Separable,
    at_breakpoint,
    highest,
    lowest,
    penalty_at,
    ridge,
    separable,
    violation,
)
from thalweg._kernels.short cimport new_vector
from thalweg._kernels.thalweg_runtime cimport Task, run, threads_for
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

cdef extern from *:
    """
    #define FORMULA static CYTHON_INLINE
    FORMULA double exp_minus_abs(double), exponential(double), exp_excess(double);
    FORMULA double log_one_plus(double), log_of_sum(double, double);
    #include "smooth_formulas.h"
    """
    enum:
        LOGISTIC, BINOMIAL, POISSON, GAMMA, TWEEDIE
    ctypedef struct Term:
        double value, residual, curvature
    Term term_of(int, double, double, double, double) noexcept nogil
    double clip_of(int, double, double, double, double, double, double) noexcept nogil
    double gap_of(int, double, double, double, double, double) noexcept nogil


cdef inline double _exp_minus_abs "exp_minus_abs"(double x) noexcept nogil:
    return elementary.exp_minus_abs(x)


cdef inline double _exponential "exponential"(double x) noexcept nogil:
    return elementary.exp_and_excess(x)[0]


cdef inline double _exp_excess "exp_excess"(double x) noexcept nogil:
    return elementary.exp_and_excess(x)[1]


cdef inline double _log_one_plus "log_one_plus"(double x) noexcept nogil:
    return elementary.log1p(x)


cdef inline double _log_of_sum "log_of_sum"(double a, double x) noexcept nogil:
    return elementary.log_of_sum(a, x)


cdef enum:
    # Rows whose intermediate values stay in the first-level cache, and rows in one task.
    BLOCK = 256
    TASK = 4096

cdef enum:  # the sums over the rows, in the order of `Derivatives`
    VALUE
    RESIDUAL
    CURVATURE
    DESCENT
    LINE_CURVATURE
    SUMS

cdef double NANOSECONDS_PER_ROW = 3
cdef double ONES[BLOCK]
for _index in range(BLOCK):
    ONES[_index] = 1

cdef struct Job:
    int family
    double power
    Py_ssize_t n
    const double* y
    const double* saturated
    const double* weights
    const double* start
    const double* direction  # or the dual point, for a gap
    double t
    double* z
    double* residual
    double* curvature
    double* sums


cdef Job job_for(datafit):
    cdef Job job
    job.family, job.power, y, saturated, weights = datafit
    job.n, job.y, job.weights = cnp.PyArray_SIZE(y), doubles(y), doubles(weights)
    job.saturated = job.y if saturated is None else doubles(saturated)
    return job


cdef inline const double* block_weights(const Job* job, Py_ssize_t top) noexcept nogil:
    if job.weights == NULL:
        return ONES
    return job.weights + top


cdef inline void block_of(
    int family, const Job* job, Py_ssize_t top, Py_ssize_t n, double* sums
) noexcept nogil:
    """Without a z to fill in, it sums the gap. A row of zero weight counts as 0, even if NaN."""
    cdef double value[BLOCK]
    cdef double r[BLOCK]
    cdef double h[BLOCK]
    cdef const double* y = job.y + top
    cdef const double* saturated = job.saturated + top
    cdef const double* s = block_weights(job, top)
    cdef const double* start = job.start + top
    cdef const double* direction = job.direction + top
    cdef double t = job.t, power = job.power
    cdef Term term
    cdef Py_ssize_t i
    if job.z == NULL:
        for i in range(n):
            value[i] = gap_of(family, power, y[i], saturated[i], start[i], t * direction[i] / s[i])
    else:
        for i in range(n if job.z != job.start else 0):
            job.z[top + i] = start[i] + t * direction[i]
        for i in range(n):
            term = term_of(family, power, y[i], saturated[i], job.z[top + i])
            value[i], r[i], h[i] = term.value, term.residual, term.curvature
        for i in range(n):
            job.residual[top + i] = s[i] * r[i] if s[i] > 0 else 0
        for i in range(n):
            job.curvature[top + i] = s[i] * h[i] if s[i] > 0 else 0
            h[i] = job.curvature[top + i] * direction[i]
        sums[RESIDUAL] += dot(job.residual + top, ONES, n)
        sums[CURVATURE] += dot(job.curvature + top, ONES, n)
        sums[DESCENT] += dot(job.residual + top, direction, n)
        sums[LINE_CURVATURE] += dot(h, direction, n)
    for i in range(n):
        value[i] = value[i] if s[i] > 0 else 0
    sums[VALUE] += dot(value, s, n)


cdef void add_rows(const Job* job, Py_ssize_t top, Py_ssize_t end, double* sums) noexcept nogil:
    """Each family gets a loop of its own, with its formula inlined."""
    cdef Py_ssize_t n
    while top < end:
        n = min(BLOCK, end - top)
        if job.family == LOGISTIC:
            block_of(LOGISTIC, job, top, n, sums)
        elif job.family == BINOMIAL:
            block_of(BINOMIAL, job, top, n, sums)
        elif job.family == POISSON:
            block_of(POISSON, job, top, n, sums)
        elif job.family == GAMMA:
            block_of(GAMMA, job, top, n, sums)
        else:
            block_of(TWEEDIE, job, top, n, sums)
        top += n


cdef void rows_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    add_rows(job, index * TASK, min((index + 1) * TASK, job.n), job.sums + index * SUMS)


cdef list sum_rows(Job* job, Task task):
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK)
    sums = np.zeros((tasks, SUMS))
    job.sums = doubles(sums)
    with nogil:
        run(task, job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return (sums[0] if tasks == 1 else sums.sum(axis=0)).tolist()


def evaluate(datafit, cnp.ndarray start, cnp.ndarray direction, double t):
    """The fields of `Derivatives` at z = start + t * direction."""
    cdef Job job = job_for(datafit)
    z = new_vector(job.n) if t else start
    residual, curvature = new_vector(job.n), new_vector(job.n)
    job.start, job.direction, job.t = doubles(start), doubles(direction), t
    job.z, job.residual, job.curvature = doubles(z), doubles(residual), doubles(curvature)
    return z, residual, curvature, *sum_rows(&job, rows_task)


def fenchel_gap(datafit, cnp.ndarray z, cnp.ndarray u, double scale):
    """The data term's bracket of the gap, at the dual point scale * u."""
    cdef Job job = job_for(datafit)
    job.start, job.direction, job.t, job.z = doubles(z), doubles(u), scale, NULL
    return sum_rows(&job, rows_task)[VALUE]


cdef struct Prediction:
    Job rows  # of the gap, whose dual point is u
    const double* before
    const double* model
    const double* product
    double offset
    double* u


cdef void prediction_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    """Its sums are the gap, then those of u and of |u|."""
    cdef Prediction* job = <Prediction*>argument
    cdef Job* rows = &job.rows
    cdef double* sums = rows.sums + index * SUMS
    cdef double u[BLOCK]
    cdef const double* s
    cdef double offset = job.offset
    cdef int family = rows.family
    cdef Py_ssize_t i, k, n, top = index * TASK, end = min(top + TASK, rows.n)
    while top < end:
        n, s = min(BLOCK, end - top), block_weights(rows, top)
        for i in range(n):
            k = top + i
            u[i] = clip_of(
                family, rows.y[k], s[i], rows.residual[k], rows.curvature[k], job.before[k],
                job.before[k] - job.model[k] * (job.product[k] - offset),
            )
        for i in range(n):
            job.u[top + i], u[i] = u[i], fabs(u[i])
        sums[1] += dot(job.u + top, ONES, n)
        sums[2] += dot(u, ONES, n)
        add_rows(rows, top, top + n, sums)
        top += n


def predict(datafit, z, residual, curvature, before, model, product, double offset):
    """`SmoothDatafit.predict`."""
    cdef Prediction job
    job.rows = job_for(datafit)
    u = new_vector(job.rows.n)
    job.rows.start, job.rows.direction, job.rows.t = doubles(z), doubles(u), 1
    job.rows.z, job.rows.residual, job.rows.curvature = NULL, doubles(residual), doubles(curvature)
    job.before, job.model, job.product = doubles(before), doubles(model), doubles(product)
    job.offset, job.u = offset, doubles(u)
    return u, *sum_rows(&job.rows, prediction_task)[:3]


include "small_newton.pxi"
