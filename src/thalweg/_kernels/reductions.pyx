"""Reductions of host arrays. On a short vector, NumPy's take ten times as long to set up."""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport floats, new_vector
from thalweg._kernels.vectors cimport dot

cdef extern from "numpy/arrayobject.h":
    cnp.npy_intp PyArray_CountNonzero(cnp.ndarray array) except -1

cnp.import_array()

cdef enum:
    # Longer sums are halved, so that their rounding grows with the logarithm of their length.
    RUN = 256

cdef double ONES[RUN]
for _index in range(RUN):
    ONES[_index] = 1


cdef double pairwise(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    """a @ b, where NULL for b stands for ones."""
    if n <= RUN:
        return dot(a, <const double*>ONES if b == NULL else b, n)
    cdef Py_ssize_t half = (n // RUN + 1) // 2 * RUN
    return pairwise(a, b, half) + pairwise(a + half, b if b == NULL else b + half, n - half)


def count(values):
    """How many entries are not zero."""
    return PyArray_CountNonzero(<cnp.ndarray>cnp.PyArray_FROM_O(values))


def total(values):
    """The sum of all entries."""
    cdef cnp.ndarray a = floats(values)
    return pairwise(doubles(a), NULL, cnp.PyArray_SIZE(a))


def row_totals(rows):
    """The sum of each row of a matrix."""
    cdef cnp.ndarray A = floats(rows), result = new_vector(len(A))
    cdef Py_ssize_t i, n = cnp.PyArray_SIZE(A) // max(len(A), 1)
    for i in range(len(A)):
        doubles(result)[i] = pairwise(doubles(A) + i * n, NULL, n)
    return result


def dots(rows, others):
    """Each row of a matrix times the same row of another, or times one vector."""
    cdef cnp.ndarray A = floats(rows), B = floats(others)
    if A.ndim != 2:
        raise ValueError("the first factor must be a matrix")
    cdef Py_ssize_t i, k = cnp.PyArray_DIM(A, 0), n = cnp.PyArray_DIM(A, 1)
    cdef Py_ssize_t stride = 0 if cnp.PyArray_SIZE(B) == n else n
    if stride and cnp.PyArray_SIZE(B) != k * n:
        raise ValueError("the factors do not fit one another")
    result = new_vector(k)
    cdef double* out = doubles(result)
    cdef const double* a = doubles(A)
    cdef const double* b = doubles(B)
    with nogil:
        for i in range(k):
            out[i] = pairwise(a + i * n, b + i * stride, n)
    return result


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
