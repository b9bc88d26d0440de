# Products with one line of a compressed matrix: n values x, at the positions `at`.

from libc.stdint cimport int32_t, int64_t

from thalweg._kernels.vectors cimport real

ctypedef fused index_t:
    int32_t
    int64_t


cdef inline double gather(
    const real* x, const index_t* at, Py_ssize_t n, const double* vector
) noexcept nogil:
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t e, end = n - n % 4
    for e in range(0, end, 4):
        a += x[e] * vector[at[e]]
        b += x[e + 1] * vector[at[e + 1]]
        c += x[e + 2] * vector[at[e + 2]]
        d += x[e + 3] * vector[at[e + 3]]
    for e in range(end, n):
        a += x[e] * vector[at[e]]
    return (a + b) + (c + d)


cdef inline void scatter(
    const real* x, const index_t* at, Py_ssize_t n, double factor, double* out
) noexcept nogil:
    cdef Py_ssize_t e, g, end = n - n % 4
    for e in range(0, end, 4):
        for g in range(4):
            out[at[e + g]] += factor * x[e + g]
    for e in range(end, n):
        out[at[e]] += factor * x[e]
