# A Cholesky factor L that gains and loses rows.
#
# Rows are stored one after another, each padded to whole cache lines with finite numbers.

from libc.math cimport sqrt

from thalweg._kernels.vectors cimport TILE_COLUMNS, TILE_ROWS, axpy, dot, dot_tile, padded


cdef struct Factor:
    double* entries
    double* inverse  # 1 / L[i, i]
    Py_ssize_t size


cdef inline Py_ssize_t row_offset(Py_ssize_t i) noexcept nogil:
    return (i // 8 + 1) * (32 * (i // 8) + 8 * (i % 8))


cdef inline double* row(Factor* L, Py_ssize_t i) noexcept nogil:
    return L.entries + row_offset(i)


cdef inline void forward(Factor* L, double* x, Py_ssize_t start) noexcept nogil:
    """Overwrite x with the solution of L z = x, of which the first `start` entries are in place."""
    cdef Py_ssize_t i
    for i in range(start, L.size):
        x[i] = (x[i] - dot(row(L, i), x, i)) * L.inverse[i]


cdef inline void backward(Factor* L, double* x) noexcept nogil:
    """Overwrite x with the solution of L.T z = x."""
    cdef Py_ssize_t i
    for i in range(L.size - 1, -1, -1):
        x[i] *= L.inverse[i]
        axpy(-x[i], row(L, i), x, i)


cdef inline void forward_tile(Factor* L, double** right, double** x) noexcept nogil:
    """Solve L x[a] = right[a] for TILE_ROWS vectors, with one read of L. They start as zeros."""
    forward_span(L, right, x, 0, L.size)


cdef inline void forward_span(
    Factor* L, double** right, double** x, Py_ssize_t i, Py_ssize_t stop
) noexcept nogil:
    """Entries i to `stop` of `forward_tile`. Those before are in place, and the rest are zeros."""
    cdef double* rows[TILE_COLUMNS]
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef double value
    cdef Py_ssize_t a, b, c
    while i < stop:
        for b in range(TILE_COLUMNS):
            rows[b] = row(L, min(i + b, stop - 1))
        dot_tile(x, rows, padded(i), tile)
        for b in range(min(TILE_COLUMNS, stop - i)):
            for a in range(TILE_ROWS):
                value = right[a][i + b] - tile[a * TILE_COLUMNS + b]
                for c in range(b):
                    value -= rows[b][i + c] * x[a][i + c]
                x[a][i + b] = value * L.inverse[i + b]
        i += TILE_COLUMNS


cdef inline void append(Factor* L, const double* x, double pivot) noexcept nogil:
    """Add the row (x, sqrt(pivot))."""
    cdef double* new = row(L, L.size)
    cdef Py_ssize_t i
    for i in range(padded(L.size + 1)):
        new[i] = x[i] if i < L.size else 0
    new[L.size] = sqrt(pivot)
    L.inverse[L.size] = 1 / new[L.size]
    L.size += 1


cdef inline void remove(Factor* L, Py_ssize_t gone, double* cos, double* sin) noexcept nogil:
    """Drop one variable. Later rows move up, and rotations of columns restore the triangle."""
    cdef double* old[4]
    cdef double* new[4]
    cdef double carry[4]
    cdef double entry, length
    cdef Py_ssize_t i, j, g, count, shared
    L.size -= 1
    # Along a row each rotation waits for the last, so four rows go side by side.
    for i in range(gone, L.size, 4):
        count = min(4, L.size - i)
        for g in range(count):
            new[g], old[g] = row(L, i + g), row(L, i + g + 1)
            carry[g] = old[g][gone]
            for j in range(gone):
                new[g][j] = old[g][j]
        shared = i if count == 4 else gone
        for j in range(gone, shared):
            for g in range(4):
                entry = old[g][j + 1]
                new[g][j] = cos[j] * carry[g] + sin[j] * entry
                carry[g] = cos[j] * entry - sin[j] * carry[g]
        for g in range(count):
            for j in range(shared, i + g):
                entry = old[g][j + 1]
                new[g][j] = cos[j] * carry[g] + sin[j] * entry
                carry[g] = cos[j] * entry - sin[j] * carry[g]
            j = i + g
            entry = old[g][j + 1]
            length = sqrt(carry[g] * carry[g] + entry * entry)
            new[g][j], L.inverse[j] = length, 1 / length
            cos[j], sin[j] = carry[g] * L.inverse[j], entry * L.inverse[j]
