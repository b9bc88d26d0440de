"""Rows of the weighted Gram matrix of a dense matrix.

Each band of rows is packed column by column, which is also where it is gathered, shifted, weighted
and widened to float64. BLAS would need all of that done to a copy first. Rows of zero weight are
skipped, so a sample of the rows needs no copy either.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport sqrt

from thalweg._kernels.dense_view cimport View, doubles, source, view
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport (
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    ceil_div,
    dot_tile,
    padded,
    real,
)

cnp.import_array()

cdef enum:
    # Rows in a band: one tile's columns stay in the first-level cache.
    BAND = 512
    # Columns in one task, a multiple of both sides of a tile: they stay in the second-level cache.
    BLOCK = 48
    # Up to this many columns a whole band fits there too, and each thread takes its own bands.
    NARROW = 192
    MAX_PIECES = 64

cdef double NANOSECONDS_PER_ENTRY = 0.3
cdef double NANOSECONDS_PER_PRODUCT = 0.03

cdef struct Job:
    View X
    const double* weights
    const Py_ssize_t* rows  # NULL for all; X.n counts the rows that are used
    const double* y  # if given, the ones and y follow the columns of X
    Py_ssize_t start, size  # the rows wanted are start to size
    Py_ssize_t stride  # between packed columns
    Py_ssize_t top, height
    double* packed
    double* out


cdef inline Py_ssize_t row(Job* job, Py_ssize_t i) noexcept nogil:
    return i if job.rows == NULL else job.rows[i]


cdef void pack(
    Job* job, const real* X, Py_ssize_t top, Py_ssize_t left, Py_ssize_t right, double* packed
) noexcept nogil:
    cdef Py_ssize_t i, j, g, n = min(BAND, job.X.n - top), stride = job.X.stride
    cdef Py_ssize_t column, done = 0, stop = min(right, job.X.p)
    cdef const real* x
    cdef double* to
    cdef double c
    cdef double roots[BAND]
    cdef const real* starts[8]
    if job.X.by_rows:
        done = n - n % 8
        for i in range(0, done, 8):  # eight rows fill one cache line of each packed column
            for g in range(8):
                starts[g] = X + row(job, top + i + g) * stride
            for j in range(left, stop):
                column, c = source(&job.X, j), job.X.shift[j]
                to = packed + j * job.stride + i
                for g in range(8):
                    to[g] = starts[g][column] - c
    if job.weights != NULL:
        for i in range(n):
            roots[i] = sqrt(job.weights[row(job, top + i)])
    for j in range(left, right):
        to = packed + j * job.stride
        if j >= job.X.p:
            for i in range(n):
                to[i] = 1 if j == job.X.p else job.y[row(job, top + i)]
        elif job.X.by_rows:
            for i in range(done, n):
                to[i] = X[row(job, top + i) * stride + source(&job.X, j)] - job.X.shift[j]
        else:
            x, c = X + source(&job.X, j) * stride, job.X.shift[j]
            for i in range(n):
                to[i] = x[row(job, top + i)] - c
        if job.weights != NULL:
            for i in range(n):
                to[i] *= roots[i]
        for i in range(n, padded(n)):
            to[i] = 0


cdef void pack_any(
    Job* job, Py_ssize_t top, Py_ssize_t left, Py_ssize_t right, double* packed
) noexcept nogil:
    if job.X.single:
        pack(job, <const float*>job.X.data, top, left, right, packed)
    else:
        pack(job, <const double*>job.X.data, top, left, right, packed)


cdef void multiply(
    Job* job, double* packed, Py_ssize_t top, Py_ssize_t first, Py_ssize_t last, double* out
) noexcept nogil:
    """Add one band's share to rows first to last of the result, up to the diagonal."""
    cdef double* rows[TILE_ROWS]
    cdef double* columns[TILE_COLUMNS]
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef Py_ssize_t i, j = 0, a, b, n = padded(min(BAND, job.X.n - top))
    while j < last:
        for b in range(TILE_COLUMNS):
            columns[b] = packed + min(j + b, last - 1) * job.stride
        i = first + max(j - first, 0) // TILE_ROWS * TILE_ROWS
        while i < last:
            for a in range(TILE_ROWS):
                rows[a] = packed + min(i + a, last - 1) * job.stride
            dot_tile(rows, columns, n, tile)
            for a in range(min(TILE_ROWS, last - i)):
                for b in range(min(TILE_COLUMNS, last - j)):
                    out[(i + a - job.start) * job.size + j + b] += tile[a * TILE_COLUMNS + b]
            i += TILE_ROWS
        j += TILE_COLUMNS


cdef void piece_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double* packed = job.packed + slot * job.size * job.stride
    cdef double* out = job.out + index * (job.size - job.start) * job.size
    cdef Py_ssize_t top = index * job.height
    while top < min((index + 1) * job.height, job.X.n):
        pack_any(job, top, 0, job.size, packed)
        multiply(job, packed, top, job.start, job.size, out)
        top += BAND


cdef void pack_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    pack_any(job, job.top, index * BLOCK, min((index + 1) * BLOCK, job.size), job.packed)


cdef void multiply_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t last = job.size - index * BLOCK  # the longest rows go first
    multiply(job, job.packed, job.top, max(last - BLOCK, job.start), last, job.out)


def gram(
    cnp.ndarray X,
    cnp.ndarray columns,
    cnp.ndarray shift,
    cnp.ndarray weights,
    Py_ssize_t start,
    cnp.ndarray y,
):
    """Z[:, start:].T @ diag(weights) @ Z, for Z = X[:, columns] - shift, or [Z, 1, y] given y."""
    cdef Job job
    job.X, job.weights, job.y = view(X, columns, shift), doubles(weights), doubles(y)
    job.rows = NULL
    if weights is not None and not weights.all() and weights.any():
        rows = np.flatnonzero(weights != 0)
        job.rows, job.X.n = <Py_ssize_t*>cnp.PyArray_DATA(rows), len(rows)
    job.start, job.size = start, job.X.p + (0 if y is None else 2)
    # The spare cache line keeps the columns from falling into the same cache sets.
    job.stride = padded(min(BAND, job.X.n)) + 8
    job.height = BAND * ceil_div(job.X.n, BAND * MAX_PIECES)
    cdef Py_ssize_t i, j, size = job.size, count = size - start
    cdef double per_row = size * (NANOSECONDS_PER_ENTRY + NANOSECONDS_PER_PRODUCT * count / 2)
    cdef bint narrow = size <= NARROW and job.X.n > 4 * BAND
    cdef int threads = threads_for(per_row * (job.X.n if narrow else min(BAND, job.X.n)))
    cdef Py_ssize_t pieces = ceil_div(job.X.n, job.height) if narrow else 1
    cdef double last_look = 0

    packed = np.empty(min(threads, pieces) * size * job.stride + 8)
    out = np.zeros((pieces, count, size))
    job.packed, job.out = aligned(doubles(packed)), doubles(out)
    with nogil:
        if narrow:
            run(piece_task, &job, pieces, threads)
        else:
            for i in range(ceil_div(job.X.n, BAND)):
                job.top = i * BAND
                check_signals(&last_look)
                run(pack_task, &job, ceil_div(size, BLOCK), threads)
                run(multiply_task, &job, ceil_div(count, BLOCK), threads)
    out = out.sum(axis=0) if narrow else out[0]
    job.out = doubles(out) + start
    with nogil:
        for i in range(count):
            for j in range(i):
                job.out[j * size + i] = job.out[i * size + j]
    return out
