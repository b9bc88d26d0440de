"""Passes over the rows of a Huber loss. `_backends/datafits/huber.py` has the formulas."""

import numpy as np

cimport numpy as cnp
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memset

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport ceil_div, dot

cnp.import_array()

cdef enum:
    # Rows whose intermediate values stay in the first-level cache, and rows in one task.
    BLOCK = 256
    TASK_ROWS = 8192
    SUMS = 7

cdef double NANOSECONDS_PER_ROW = 0.7
cdef double ONES[BLOCK]
cdef double ZEROS[BLOCK]
cdef Py_ssize_t row
for row in range(BLOCK):
    ONES[row] = 1

cdef struct Job:
    Py_ssize_t n
    const double* residual
    const double* direction
    const double* weights
    const double* inverse_widths
    const double* estimate
    double t, bound, scale, epsilon, tilt, least_slack
    double* out
    double* curvature


cdef inline const double* part(
    const double* x, Py_ssize_t top, const double* absent
) noexcept nogil:
    return absent if x == NULL else x + top


cdef void sums_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double inner[BLOCK]
    cdef double inner_e[BLOCK]
    cdef double inner_z[BLOCK]
    cdef double outer[BLOCK]
    cdef double signed_[BLOCK]
    cdef double errors[BLOCK]
    cdef double rate[BLOCK]
    cdef double* out = job.out + index * SUMS
    cdef double e, weight, t = job.t, bound = job.bound
    cdef const double* r
    cdef const double* z
    cdef const double* s
    cdef const double* k
    cdef Py_ssize_t i, n, top = index * TASK_ROWS
    while top < min((index + 1) * TASK_ROWS, job.n):
        n = min(BLOCK, job.n - top)
        r, z, s = job.residual + top, part(job.direction, top, ZEROS), part(job.weights, top, ONES)
        k = part(job.inverse_widths, top, ONES)
        for i in range(n):
            e, rate[i], weight = k[i] * (r[i] - t * z[i]), k[i] * z[i], s[i] / k[i]
            inner[i] = weight if fabs(e) <= bound else 0
            outer[i] = weight - inner[i]
            errors[i], inner_e[i], inner_z[i] = e, inner[i] * e, inner[i] * rate[i]
            signed_[i] = copysign(outer[i], e)
        out[0] += dot(inner, ONES, n)
        out[1] += dot(outer, ONES, n)
        out[2] += dot(inner_e, errors, n)
        out[3] += dot(signed_, errors, n)
        if job.direction != NULL:
            out[4] += dot(inner_e, rate, n)
            out[5] += dot(inner_z, rate, n)
            out[6] += dot(signed_, rate, n)
        top += BLOCK


def sums(
    cnp.ndarray residual,
    cnp.ndarray weights,
    cnp.ndarray inverse_widths,
    double bound,
    cnp.ndarray direction,
    double t,
):
    cdef Job job
    job.inverse_widths = doubles(inverse_widths)
    job.n, job.residual, job.direction = len(residual), doubles(residual), doubles(direction)
    job.weights, job.t, job.bound = doubles(weights), t, bound
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK_ROWS)
    cdef double[SUMS] totals
    if job.n <= BLOCK:  # too short to be worth an array, or the release of the GIL
        job.out = <double*>memset(totals, 0, sizeof(totals))
        sums_task(&job, 0, 0)
        return totals
    out = np.zeros((tasks, SUMS))
    job.out = doubles(out)
    with nogil:
        run(sums_task, &job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return (out[0] if tasks == 1 else out.sum(axis=0)).tolist()


cdef void derivatives_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double dual[BLOCK]
    cdef double curvature[BLOCK]
    cdef double e, slack, share, inverse = 1 / job.scale, epsilon = job.epsilon, tilt = job.tilt
    cdef double least = job.least_slack, estimated = job.estimate != NULL
    cdef const double* r
    cdef const double* estimate
    cdef const double* s
    cdef const double* k
    cdef Py_ssize_t i, n, top = index * TASK_ROWS
    while top < min((index + 1) * TASK_ROWS, job.n):
        n = min(BLOCK, job.n - top)
        r, s = job.residual + top, part(job.weights, top, ONES)
        estimate, k = part(job.estimate, top, ZEROS), part(job.inverse_widths, top, ONES)
        for i in range(n):
            e = r[i] * k[i] * inverse
            slack = estimated * (s[i] * epsilon - copysign(1, e) * (estimate[i] - s[i] * tilt))
            share = min(min(slack, 2 * epsilon * s[i]) / fabs(e), s[i])
            share = share if slack > least * s[i] else 0
            dual[i] = s[i] * (max(min(e, epsilon), -epsilon) + tilt)
            curvature[i] = k[i] * (s[i] if fabs(e) <= epsilon else share)
        for i in range(n):
            job.out[top + i] = dual[i]
        for i in range(n):
            job.curvature[top + i] = curvature[i]
        top += BLOCK


def derivatives(
    cnp.ndarray residual,
    cnp.ndarray weights,
    cnp.ndarray inverse_widths,
    cnp.ndarray estimate,
    double scale,
    double epsilon,
    double tilt,
    double least_slack,
):
    cdef Job job
    job.n, job.residual, job.estimate = len(residual), doubles(residual), doubles(estimate)
    job.weights, job.scale, job.epsilon = doubles(weights), scale, epsilon
    job.inverse_widths, job.tilt, job.least_slack = doubles(inverse_widths), tilt, least_slack
    dual, curvature = np.empty(job.n), np.empty(job.n)
    job.out, job.curvature = doubles(dual), doubles(curvature)
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK_ROWS)
    with nogil:
        run(derivatives_task, &job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return dual, curvature


cdef void pinball_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double losses[BLOCK]
    cdef double r
    cdef const double* s
    cdef Py_ssize_t i, n, top = index * TASK_ROWS
    while top < min((index + 1) * TASK_ROWS, job.n):
        n, s = min(BLOCK, job.n - top), part(job.weights, top, ONES)
        for i in range(n):
            r = s[i] * job.residual[top + i]
            losses[i] = (job.t if r > 0 else job.t - 1) * r
        job.out[index] += dot(losses, ONES, n)
        top += BLOCK


def pinball(cnp.ndarray residual, cnp.ndarray weights, double quantile):
    cdef Job job
    job.n, job.residual, job.weights = len(residual), doubles(residual), doubles(weights)
    cdef Py_ssize_t tasks = ceil_div(job.n, TASK_ROWS)
    out = np.zeros(tasks)
    job.t, job.out = quantile, doubles(out)
    with nogil:
        run(pinball_task, &job, tasks, threads_for(NANOSECONDS_PER_ROW * job.n))
    return job.out[0] if tasks == 1 else float(out.sum())


cdef void roots_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double constant = job.t, most = job.bound
    cdef Py_ssize_t i
    for i in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, job.n)):
        job.out[i] = 1 / sqrt(min(job.out[i] + constant, most))


def inverse_roots(cnp.ndarray squares, double constant, double most):
    """1 / sqrt(min(squares + constant, most)), in place."""
    cdef Job job
    job.n, job.out, job.t, job.bound = len(squares), doubles(squares), constant, most
    with nogil:
        run(roots_task, &job, ceil_div(job.n, TASK_ROWS), threads_for(NANOSECONDS_PER_ROW * job.n))
    return squares
