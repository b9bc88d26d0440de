# A Cholesky factor L that gains and loses rows.
#
# Rows are stored one after another, each padded to whole cache lines with finite numbers.

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from thalweg._kernels.vectors cimport TILE_COLUMNS, TILE_ROWS, axpy, dot, dot_tile, padded


cdef enum:
    # Along a row each rotation waits for the last, so this many rows go side by side.
    SIDE = 8
    # Variables that leave in one pass over the factor.
    MOST_REMOVED = 16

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


cdef inline void close_up(
    Factor* L, Py_ssize_t to, const Py_ssize_t* gone, Py_ssize_t count, double* carries
) noexcept nogil:
    """Move a row up to its new place, without the first `count` columns that are `gone`.

    Their entries become its carries, which lie SIDE apart.
    """
    cdef const double* old = row(L, to + count)
    cdef double* new = row(L, to)
    cdef Py_ssize_t m, end, start = 0
    for m in range(count + 1):
        end = gone[m] if m < count else to + count + 1
        memcpy(new + start - m, old + start, (end - start) * sizeof(double))
        if m < count:
            carries[m * SIDE], start = old[end], end + 1


cdef inline void rotate(
    double* entries, double* carries, const double* angles, Py_ssize_t count, Py_ssize_t rows
) noexcept nogil:
    """Turn the entries of some rows in one column against each of their carries."""
    cdef Py_ssize_t m, g
    cdef double cos, sin, carry
    for m in range(count):
        cos, sin = angles[2 * m], angles[2 * m + 1]
        for g in range(rows):
            carry = carries[m * SIDE + g]
            carries[m * SIDE + g] = cos * carry - sin * entries[g]
            entries[g] = cos * entries[g] + sin * carry


cdef inline void remove(
    Factor* L, const Py_ssize_t* gone, Py_ssize_t count, double* angles
) noexcept nogil:
    """Drop up to MOST_REMOVED variables, given in increasing order.

    The columns that go are an update of that rank to the rest, which rotations fold in. `angles`
    gets their cosines and sines, in 2 * count entries for each new column.
    """
    cdef double carries[MOST_REMOVED * SIDE]
    cdef double entries[SIDE]
    cdef double* rows[SIDE]
    cdef double* angle
    cdef Py_ssize_t g, j, m, height, active, above = 0, top = gone[0]
    cdef double entry, carry
    L.size -= count
    while top < L.size:
        height = min(SIDE, L.size - top)
        memset(carries, 0, count * SIDE * sizeof(double))
        for g in range(height):
            while above < count and gone[above] <= top + g + above:
                above += 1
            close_up(L, top + g, gone, above, carries + g)
            rows[g] = row(L, top + g)
        active = 0
        for j in range(gone[0], top if height == SIDE else 0):
            while active < count and gone[active] <= j + active:
                active += 1
            for g in range(SIDE):
                entries[g] = rows[g][j]
            rotate(entries, carries, angles + 2 * count * j, active, SIDE)
            for g in range(SIDE):
                rows[g][j] = entries[g]
        for j in range(top if height == SIDE else gone[0], top + height):
            while active < count and gone[active] <= j + active:
                active += 1
            angle, g = angles + 2 * count * j, j - top
            for m in range(active if g >= 0 else 0):
                entry, carry = rows[g][j], carries[m * SIDE + g]
                rows[g][j] = sqrt(entry * entry + carry * carry)
                L.inverse[j] = 1 / rows[g][j]
                angle[2 * m], angle[2 * m + 1] = entry * L.inverse[j], carry * L.inverse[j]
            for g in range(max(g + 1, 0), height):
                rotate(rows[g] + j, carries + g, angle, active, 1)
        top += height
