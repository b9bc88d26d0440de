"""Reductions of host arrays. On a short vector, NumPy's take ten times as long to set up."""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, fabs

from thalweg._kernels cimport vectors
from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport floats, new_vector
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport ceil_div, prefetch

cdef extern from "numpy/arrayobject.h":
    cnp.npy_intp PyArray_CountNonzero(cnp.ndarray array) except -1

cnp.import_array()

cdef enum:
    # Longer sums are halved, so that their rounding grows with the logarithm of their length.
    RUN = 256
    # Entries in one task. Fewer in all are summed without the pool.
    TASK_ENTRIES = 65536
    # Rows that are copied side by side, and entries of each that are copied at a time.
    GROUP = 32
    STRIP = 16

cdef double NANOSECONDS_PER_ENTRY = 0.15

cdef double ONES[RUN]
for _index in range(RUN):
    ONES[_index] = 1


cdef double pairwise(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """a @ b, where NULL for b stands for ones."""
    if n <= RUN:
        return vectors.dot(a, <const double*>ONES if b == NULL else b, n)
    cdef Py_ssize_t half = (n // RUN + 1) // 2 * RUN
    return pairwise(a, b, half) + pairwise(a + half, b if b == NULL else b + half, n - half)


cdef struct Job:
    const double* a
    const double* b
    Py_ssize_t k, n, stride  # of the rows; b's lie `stride` apart
    Py_ssize_t height, pieces  # the rows in a task, and the tasks in a row
    double* out


cdef void task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t i, top = index // job.pieces * job.height, piece = index % job.pieces
    cdef Py_ssize_t left = piece * TASK_ENTRIES
    for i in range(top, min(top + job.height, job.k)):
        job.out[i * job.pieces + piece] = pairwise(
            job.a + i * job.n + left,
            job.b if job.b == NULL else job.b + i * job.stride + left,
            min(TASK_ENTRIES, job.n - left),
        )


cdef row_products(const double* a, const double* b, Py_ssize_t k, Py_ssize_t n, Py_ssize_t stride):
    """`pairwise` of each row."""
    cdef Py_ssize_t pieces = max(ceil_div(n, TASK_ENTRIES), 1)
    cdef Py_ssize_t height = ceil_div(TASK_ENTRIES, max(n, 1))
    out = new_vector(k * pieces)
    cdef Job job = Job(a, b, k, n, stride, height, pieces, doubles(out))
    if k * n <= TASK_ENTRIES:
        task(&job, 0, 0)
        return out
    with nogil:
        run(task, &job, ceil_div(k, height) * pieces, threads_for(NANOSECONDS_PER_ENTRY * k * n))
    return out if pieces == 1 else np.sum(out.reshape(k, pieces), axis=1)


def count(values):
    """How many entries are not zero."""
    return PyArray_CountNonzero(<cnp.ndarray>cnp.PyArray_FROM_O(values))


def total(values):
    """The sum of all entries."""
    cdef cnp.ndarray a = floats(values)
    if cnp.PyArray_SIZE(a) > TASK_ENTRIES:
        return float(row_products(doubles(a), NULL, 1, cnp.PyArray_SIZE(a), 0)[0])
    return pairwise(doubles(a), NULL, cnp.PyArray_SIZE(a))


def dot(cnp.ndarray a, cnp.ndarray b):
    """a @ b, if both are contiguous. BLAS's threads would spin on the cores that the pool needs."""
    if cnp.PyArray_SIZE(a) > TASK_ENTRIES:
        return float(row_products(doubles(a), doubles(b), 1, cnp.PyArray_SIZE(a), 0)[0])
    return pairwise(doubles(a), doubles(b), cnp.PyArray_SIZE(a))


def row_totals(rows):
    """The sum of each row of a matrix."""
    cdef cnp.ndarray A = floats(rows)
    return row_products(doubles(A), NULL, len(A), cnp.PyArray_SIZE(A) // max(len(A), 1), 0)


def dots(rows, others):
    """Each row of a matrix times the same row of another, or times one vector."""
    cdef cnp.ndarray A = floats(rows), B = floats(others)
    if A.ndim != 2:
        raise ValueError("the first factor must be a matrix")
    cdef Py_ssize_t k = cnp.PyArray_DIM(A, 0), n = cnp.PyArray_DIM(A, 1)
    cdef Py_ssize_t stride = 0 if cnp.PyArray_SIZE(B) == n else n
    if stride and cnp.PyArray_SIZE(B) != k * n:
        raise ValueError("the factors do not fit one another")
    return row_products(doubles(A), doubles(B), k, n, stride)


cdef struct Centring:
    const double* Y
    Py_ssize_t k, n, row_stride, stride
    const double* weights
    double total
    double* out
    double* means
    double* squares


cdef void centring_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Centring* job = <Centring*>argument
    cdef Py_ssize_t i, t, part, n = job.n, top = index * GROUP, bottom = min(top + GROUP, job.k)
    cdef Py_ssize_t left = 0, row_stride = job.row_stride, stride = job.stride
    cdef double* row
    cdef double mean
    while left < n:
        for i in range(left + STRIP, min(left + 2 * STRIP, n)):
            for t in range(top, bottom, 8):
                prefetch(job.Y + t * row_stride + i * stride)
        for t in range(top, bottom):
            for i in range(left, min(left + STRIP, n)):
                job.out[t * n + i] = job.Y[t * row_stride + i * stride]
        left += STRIP
    for t in range(top, bottom):
        row = job.out + t * n
        job.squares[t] = pairwise(row, row, n)
        for part in range(2 if job.total else 0):
            job.means[2 * t + part] = mean = pairwise(row, job.weights, n) / job.total
            for i in range(n):
                row[i] -= mean


def centred_rows(cnp.ndarray Y, cnp.ndarray weights, double total):
    """`Space.centred_rows`, for aligned float64 rows with any strides."""
    cdef Py_ssize_t k = cnp.PyArray_DIM(Y, 0), n = cnp.PyArray_DIM(Y, 1)
    out, means, squares = np.empty((k, n)), np.zeros((k, 2)), new_vector(k)
    cdef Centring job = Centring(
        doubles(Y), k, n, cnp.PyArray_STRIDE(Y, 0) // 8, cnp.PyArray_STRIDE(Y, 1) // 8,
        doubles(weights), total, doubles(out), doubles(means), doubles(squares),
    )
    with nogil:
        run(centring_task, &job, ceil_div(k, GROUP), threads_for(4 * NANOSECONDS_PER_ENTRY * k * n))
    return out, means, squares


def magnitude(cnp.ndarray w, cnp.ndarray scales, cnp.ndarray columns):
    """abs(w[columns]) @ scales[columns], for contiguous vectors."""
    cdef const Py_ssize_t* chosen = <Py_ssize_t*>cnp.PyArray_DATA(columns)
    cdef Py_ssize_t j
    cdef double result = 0
    for j in range(cnp.PyArray_SIZE(columns)):
        result += fabs(doubles(w)[chosen[j]]) * doubles(scales)[chosen[j]]
    return result


def largest_ratio(cnp.ndarray a, cnp.ndarray b):
    """max(a / b), which is NaN if any ratio is, for contiguous vectors."""
    cdef Py_ssize_t j
    cdef double ratio, result = -INFINITY
    for j in range(cnp.PyArray_SIZE(a)):
        ratio = doubles(a)[j] / doubles(b)[j]
        if ratio != ratio:
            return ratio
        result = max(result, ratio)
    return result
