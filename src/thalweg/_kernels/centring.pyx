"""The centres of columns, and their removal from sums over the rows."""

cimport numpy as cnp

from thalweg._kernels.dense_view cimport View, doubles, source, view
from thalweg._kernels.short cimport floats, new_vector

cnp.import_array()


cdef inline double entry(View* X, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t column = source(X, j)
    cdef Py_ssize_t at = i * X.stride + column if X.by_rows else column * X.stride + i
    return (<const float*>X.data)[at] if X.single else (<const double*>X.data)[at]


def rough_centre(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift):
    """The median of the first, middle and last rows of X[:, columns] - shift."""
    cdef View v = view(X, columns, shift)
    cdef Py_ssize_t j
    cdef double a, b, c
    centre = new_vector(v.p)
    for j in range(v.p):
        a, b, c = entry(&v, 0, j), entry(&v, v.n // 2, j), entry(&v, v.n - 1, j)
        doubles(centre)[j] = max(min(a, b), min(max(a, b), c)) - v.shift[j]
    return centre


def mean_and_variation(sums, squares, double total):
    """Each column's mean, and its sum of squares about that, which is at least 0."""
    cdef cnp.ndarray first = floats(sums), second = floats(squares)
    cdef Py_ssize_t j, p = cnp.PyArray_SIZE(first)
    cdef double rest
    mean, variation = new_vector(p), new_vector(p)
    for j in range(p):
        doubles(mean)[j] = doubles(first)[j] / total
        rest = doubles(second)[j] - doubles(mean)[j] * doubles(first)[j]
        doubles(variation)[j] = 0 if rest < 0 else rest
    return mean, variation


def centre_gram(cnp.ndarray gram, cnp.ndarray mean, double total):
    """Take the means out of the last rows of a Gram matrix, in place."""
    if not cnp.PyArray_ISCARRAY(gram):
        raise ValueError("the Gram matrix must be C-contiguous and writable")
    cdef Py_ssize_t i, j, rows = cnp.PyArray_DIM(gram, 0), p = cnp.PyArray_SIZE(mean)
    cdef double* G = doubles(gram)
    cdef const double* m = doubles(mean)
    with nogil:
        for i in range(rows):
            for j in range(p):
                G[i * p + j] -= m[p - rows + i] * (total * m[j])
