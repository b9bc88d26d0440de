"""Passes over a C-contiguous float64 stack of small symmetric matrices."""

import numpy as np

cimport numpy as cnp
from libc.math cimport NAN, fabs

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.elementary cimport log_of_sum
from thalweg._kernels.panels cimport Strided, multiply, panel_of, pieces_for, zero_panel
from thalweg._kernels.thalweg_runtime cimport Task, run, threads_for
from thalweg._kernels.vectors cimport LANES, padded, splat, vec

cnp.import_array()

cdef enum:
    # Rows of sums that hold one number for each source.
    LOGS = 0
    POWERS = 1
    VECTORS = 2

cdef double NANOSECONDS_PER_ENTRY = 0.3
cdef double NANOSECONDS_PER_PRODUCT = 0.02

cdef struct Job:
    const double* C
    Py_ssize_t n, d
    const double* W  # (k, d)
    const vec* Wt  # its transpose, as a panel
    Py_ssize_t k, width  # the width is k with padding
    const double* by_matrix
    const double* sizes
    const double* by_channel
    Py_ssize_t pieces
    double* scratch  # two panels of padded(d) rows for each thread, and two more rows
    double* out


cdef inline Py_ssize_t first(Job* job, Py_ssize_t piece) noexcept nogil:
    return job.n * piece // job.pieces


cdef inline double* scratch(Job* job, int slot) noexcept nogil:
    return job.scratch + slot * 2 * (padded(job.d) + 1) * job.width


cdef void product(
    const double* A, Py_ssize_t rows, Job* job, const vec* B, double* out
) noexcept nogil:
    multiply(Strided(A, rows, job.d, job.d, 1), B, <vec*>out, job.width // LANES)


cdef void ratios_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t i, a, b, k = job.k, width = job.width, count = width // LANES
    cdef double* diagonal = scratch(job, slot)
    cdef double* inverse = diagonal + width
    cdef vec* T = <vec*>(inverse + width)
    cdef double* sums = job.out + index * (VECTORS + 2 * k) * width
    cdef vec* columns = <vec*>(sums + VECTORS * width)
    cdef vec* powers = columns + k * count
    cdef vec even, odd, factor
    cdef double weight, size
    for i in range(first(job, index), first(job, index + 1)):
        product(job.C + i * k * k, k, job, job.Wt, <double*>T)
        for a in range(count):
            even = odd = splat(0)
            for b in range(0, k, 2):  # a row that is past the last is zero in Wt
                even += T[b * count + a] * job.Wt[b * count + a]
                odd += T[(b + 1) * count + a] * job.Wt[(b + 1) * count + a]
            (<vec*>diagonal)[a] = even + odd
        for a in range(k, width):
            diagonal[a] = 1
        weight, size = job.by_matrix[i], job.sizes[i]
        for a in range(width):
            inverse[a] = weight / diagonal[a]
            sums[POWERS * width + a] += size * diagonal[a]
        for a in range(width):
            sums[LOGS * width + a] += weight * log_of_sum(0.0, diagonal[a])
        for a in range(count):
            factor = (<vec*>inverse)[a]
            for b in range(k):
                columns[b * count + a] += T[b * count + a] * factor
                powers[b * count + a] += splat(diagonal[b]) * factor


cdef void congruence_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t i, a, b, k = job.k, width = job.width
    cdef double* T = scratch(job, slot)
    cdef double* D = T + padded(job.d) * width
    cdef double half
    for i in range(first(job, index), first(job, index + 1)):
        product(job.C + i * job.d * job.d, job.d, job, job.Wt, T)
        product(job.W, k, job, <vec*>T, D)
        half = job.by_matrix[i] / 2
        for a in range(k):
            for b in range(k):
                job.out[(i * k + a) * k + b] = half * (D[a * width + b] + D[b * width + a])


cdef void log_det_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    """Gaussian elimination without pivoting, a row at a time and from the diagonal rightward."""
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t i, a, b, j, d = job.d, width = job.width, count = width // LANES
    cdef double* U = scratch(job, slot)
    cdef double* L = U + padded(d) * width  # the rows of U, each over its pivot
    cdef double* pivots = L + padded(d) * width
    cdef vec even, odd
    cdef double total
    for i in range(first(job, index), first(job, index + 1)):
        for a in range(d):
            for b in range(a // LANES * LANES, d):
                U[a * width + b] = job.C[(i * d + a) * d + b]
            U[a * width + a] -= job.by_channel[a]
        for a in range(d):
            for b in range(a // LANES, count):
                even, odd = (<vec*>U)[a * count + b], splat(0)
                if a % 2:
                    odd -= splat(L[a]) * (<vec*>U)[b]
                for j in range(a % 2, a, 2):
                    even -= splat(L[j * width + a]) * (<vec*>U)[j * count + b]
                    odd -= splat(L[(j + 1) * width + a]) * (<vec*>U)[(j + 1) * count + b]
                (<vec*>U)[a * count + b] = even + odd
            pivots[a] = U[a * width + a]
            for b in range(a // LANES, count):
                (<vec*>L)[a * count + b] = (<vec*>U)[a * count + b] * splat(1 / pivots[a])
        for a in range(d):
            pivots[a] = log_of_sum(0.0, pivots[a]) if pivots[a] > 0 else NAN
        total = 0
        for a in range(d):
            total += pivots[a]
        job.out[i] = total


cdef void asymmetry_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t i, a, b, d = job.d
    cdef double* columns = scratch(job, slot)
    cdef const double* C
    cdef double total
    for i in range(first(job, index), first(job, index + 1)):
        C = job.C + i * d * d
        for b in range(d):
            columns[b] = 0
        for a in range(d):
            for b in range(a):
                columns[b] += fabs(C[a * d + b] - C[b * d + a]) * job.by_channel[a]
        total = 0
        for b in range(d):
            total += columns[b] * job.by_channel[b]
        job.out[i] = total


cdef double prepare(Job* job, cnp.ndarray C, Py_ssize_t k):
    """Describe C and cut it into pieces. Returns about how long one product with each takes."""
    job.C, job.n, job.d = doubles(C), cnp.PyArray_DIM(C, 0), cnp.PyArray_DIM(C, 1)
    job.k, job.width = k, padded(k)
    cdef double per_entry = NANOSECONDS_PER_ENTRY + NANOSECONDS_PER_PRODUCT * job.d
    cdef double work = job.n * job.d * job.width * per_entry
    # With 16 matrices to a piece, adding up the pieces costs little beside them.
    job.pieces = pieces_for(work, min(job.n, max(2, job.n // 16)))
    return work


cdef launch(Job* job, Task task, double work, cnp.ndarray out):
    cdef int threads = min(threads_for(work), job.pieces)
    memory = zero_panel(threads * 2 * (padded(job.d) + 1), job.width, False)
    job.scratch, job.out = doubles(memory), doubles(out)
    with nogil:
        run(task, job, job.pieces, threads)
    return out


def ratios(cnp.ndarray C, cnp.ndarray W, cnp.ndarray weights, cnp.ndarray sizes):
    """Sums over i, with p the diagonal of W @ C[i] @ W.T, for a square W.

    The rows of the result hold weight·log(p), size·p, then weight·(C[i] @ W.T)/p, and then
    weight·outer(p, 1/p).
    """
    cdef Job job
    cdef double work = prepare(&job, C, len(W))
    panel = panel_of(W.T, False)
    job.Wt, job.by_matrix, job.sizes = <vec*>doubles(panel), doubles(weights), doubles(sizes)
    rows = VECTORS + 2 * job.k
    sums = zero_panel(job.pieces * rows, job.k, False)[: job.pieces * rows]
    return launch(&job, ratios_task, work, sums).reshape(job.pieces, rows, -1).sum(0)[:, : job.k]


def congruence(cnp.ndarray C, cnp.ndarray W, cnp.ndarray factors):
    """The symmetric part of factors[i] * W @ C[i] @ W.T, for each i. W is C-contiguous."""
    cdef Job job
    cdef double work = prepare(&job, C, len(W))
    panel = panel_of(W.T, False)
    job.W, job.Wt, job.by_matrix = doubles(W), <vec*>doubles(panel), doubles(factors)
    return launch(&job, congruence_task, 2 * work, np.empty((job.n, job.k, job.k)))


def log_dets(cnp.ndarray C, cnp.ndarray shift):
    """log det(C[i] − diag(shift)) for each i, or NaN where that is not positive definite."""
    cdef Job job
    cdef double work = prepare(&job, C, len(shift))
    job.by_channel = doubles(shift)
    return launch(&job, log_det_task, work, np.empty(job.n))


def asymmetry(cnp.ndarray C, cnp.ndarray factors):
    """The sum of abs(C[i] − C[i].T) * outer(factors, factors) below the diagonal, for each i."""
    cdef Job job
    cdef double work = prepare(&job, C, len(factors))
    job.by_channel = doubles(factors)
    return launch(&job, asymmetry_task, work, np.empty(job.n))
