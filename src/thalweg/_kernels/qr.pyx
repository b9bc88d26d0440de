"""R of a Householder QR factorisation: of a tall matrix in one pass, or of a small one by pivoting.

For the first, reflections fold each band of rows into a triangle. The rows are cut into pieces that
each have their own, and those are stacked and folded in turn.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport copysign, sqrt
from libc.string cimport memcpy

from thalweg._kernels.bands cimport BAND, Bands, in_bands, pack
from thalweg._kernels.dense_view cimport doubles, view
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    axpy,
    ceil_div,
    dot,
    dot_tile,
    load,
    padded,
    splat,
    vec,
)

cnp.import_array()

cdef enum:
    MAX_PIECES = 32
    # Beyond two pieces, each has this many rows per column, so the triangles add little work.
    ROWS_PER_COLUMN = 16
    # Multiply-adds in one task, few enough to look for Ctrl-C in between.
    TASK_PRODUCTS = 500000000
    # Vectors in one task of a pivoted step.
    PIVOT_BLOCK = 32

cdef double NANOSECONDS_PER_PRODUCT = 0.05
cdef double NANOSECONDS_PER_PIVOT_ENTRY = 0.2
# Squares below this may have lost digits to underflow. Callers scale whole columns far above it.
cdef double NEGLIGIBLE = 1e-280

cdef struct Job:
    Bands bands
    const double* mean
    Py_ssize_t height  # of a piece
    Py_ssize_t start, stop  # the rows of each piece that this round takes
    double* packed
    double* out

# Up to TILE_ROWS reflections I - tau u u', where u is v under a 1 in one row of the triangle.
cdef struct Panel:
    Py_ssize_t count
    double* v[TILE_ROWS]
    double tau[TILE_ROWS]
    double overlap[TILE_ROWS][TILE_ROWS]


cdef void make_panel(Panel* P, double* R, Py_ssize_t p, Py_ssize_t n) noexcept nogil:
    """Turn the panel's columns into its reflections. R points at their place on the diagonal."""
    cdef Py_ssize_t a, b, i
    cdef double squares, alpha, beta, scale
    for a in range(P.count):
        squares, alpha, P.tau[a] = dot(P.v[a], P.v[a], n), R[a * p + a], 0
        if squares > NEGLIGIBLE:
            beta = -copysign(sqrt(alpha * alpha + squares), alpha)
            R[a * p + a], P.tau[a], scale = beta, (beta - alpha) / beta, 1 / (alpha - beta)
            for i in range(n):
                P.v[a][i] *= scale
        for b in range(a):
            P.overlap[a][b] = dot(P.v[a], P.v[b], n)
        for b in range(a + 1, P.count):
            scale = P.tau[a] * (R[a * p + b] + dot(P.v[a], P.v[b], n))
            R[a * p + b] -= scale
            axpy(-scale, P.v[a], P.v[b], n)


cdef void reflect(
    Panel* P, double** columns, Py_ssize_t count, double* R, Py_ssize_t p, Py_ssize_t n
) noexcept nogil:
    """Apply a full panel to a tile of columns. R points at their entries in the panel's rows."""
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef vec v[TILE_ROWS]
    cdef vec x
    cdef double value
    cdef Py_ssize_t a, b, c, i = 0
    dot_tile(P.v, columns, n, tile)
    for a in range(TILE_ROWS):
        for b in range(count):
            value = R[a * p + b] + tile[a * TILE_COLUMNS + b]
            for c in range(a):
                value -= P.overlap[a][c] * tile[c * TILE_COLUMNS + b]
            tile[a * TILE_COLUMNS + b] = P.tau[a] * value
            R[a * p + b] -= P.tau[a] * value
    while i < n:
        for a in range(TILE_ROWS):
            v[a] = load(P.v[a] + i)
        for b in range(TILE_COLUMNS):
            if b < count:
                x = load(columns[b] + i)
                for a in range(TILE_ROWS):
                    x -= splat(tile[a * TILE_COLUMNS + b]) * v[a]
                memcpy(columns[b] + i, &x, sizeof(x))
        i += LANES


cdef void fold(
    double* packed, Py_ssize_t stride, Py_ssize_t n, double* R, Py_ssize_t p
) noexcept nogil:
    cdef Panel P
    cdef double* columns[TILE_COLUMNS]
    cdef Py_ssize_t a, left, j = 0
    while j < p:
        P.count = min(TILE_ROWS, p - j)
        for a in range(P.count):
            P.v[a] = packed + (j + a) * stride
        make_panel(&P, R + j * p + j, p, n)
        left = j + TILE_ROWS
        while left < p:
            for a in range(TILE_COLUMNS):
                columns[a] = packed + min(left + a, p - 1) * stride
            reflect(&P, columns, min(TILE_COLUMNS, p - left), R + j * p + left, p, n)
            left += TILE_COLUMNS
        j += TILE_ROWS


cdef void task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Bands* bands = &job.bands
    cdef Py_ssize_t i, j, n, p = bands.X.p, top = index * job.height + job.start
    cdef double* packed = job.packed + slot * p * bands.stride
    cdef double roots[BAND]
    while top < min(index * job.height + job.stop, bands.X.n):
        n = min(BAND, bands.X.n - top)
        pack(bands, top, 0, p, packed)
        if job.mean != NULL:
            for i in range(n):
                roots[i] = 1 if bands.weights == NULL else sqrt(bands.weights[top + i])
            for j in range(p):
                axpy(-job.mean[j], roots, packed + j * bands.stride, n)
        fold(packed, bands.stride, padded(n), job.out + index * p * p, p)
        top += BAND


def triangle(
    cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, cnp.ndarray weights, cnp.ndarray mean
):
    """The (p, p) triangle R of sqrt(weights) * (X[:, columns] - shift - mean)."""
    cdef Job job
    job.bands, job.mean = in_bands(view(X, columns, shift), doubles(weights)), doubles(mean)
    cdef Py_ssize_t n = job.bands.X.n, p = job.bands.X.p, width = max(p, 1)
    # The pieces depend on the shape alone, so the result does not depend on the threads.
    cdef Py_ssize_t pieces = min(MAX_PIECES, n // (ROWS_PER_COLUMN * width)) // 2 * 2
    job.height = BAND * ceil_div(n, BAND * max(pieces, 2 if n >= 6 * p else 1))
    pieces = ceil_div(n, job.height)
    cdef Py_ssize_t step = BAND * ceil_div(TASK_PRODUCTS, BAND * width * width)
    cdef int threads = min(threads_for(NANOSECONDS_PER_PRODUCT * n * p * p), pieces)
    cdef double last_look = 0
    packed, out = np.empty(threads * p * job.bands.stride + 8), np.zeros((pieces * p, p))
    job.packed, job.out, job.stop = aligned(doubles(packed)), doubles(out), 0
    with nogil:
        while job.stop < job.height:
            check_signals(&last_look)
            job.start, job.stop = job.stop, min(job.stop + step, job.height)
            run(task, &job, pieces, threads)
    return out if len(out) == p else triangle(out, None, np.zeros(p), None, None)


cdef struct Pivoting:
    double* rows
    Py_ssize_t* order
    double* squares  # of what is left of each vector, by place in the order
    Py_ssize_t count, length, step
    double tau


cdef void pivot_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Pivoting* job = <Pivoting*>argument
    cdef Py_ssize_t j, k = job.step, n = job.length - k - 1, first = k + 1 + index * PIVOT_BLOCK
    cdef const double* v = job.rows + job.order[k] * job.length + k + 1
    cdef double* x
    cdef double scale
    for j in range(first, min(first + PIVOT_BLOCK, job.count)):
        x = job.rows + job.order[j] * job.length + k
        scale = job.tau * (x[0] + dot(v, x + 1, n))
        x[0] -= scale
        axpy(-scale, v, x + 1, n)
        job.squares[j] = dot(x + 1, x + 1, n)


def pivoted(cnp.ndarray rows, double cutoff):
    """QR of rows.T, longest remainder first, until none exceeds `cutoff`. It overwrites `rows`.

    Returns R, with one row for each step, and the order of its columns. Unlike LAPACK's, it stops
    at the rank and at Ctrl-C.
    """
    cdef Pivoting job
    cdef Py_ssize_t i, best, k = 0, count = len(rows), length = cnp.PyArray_DIM(rows, 1)
    cdef double beta, last_look = 0
    cdef double* x
    order, squares = np.arange(count, dtype=np.intp), np.einsum("ij,ij->i", rows, rows)
    job.rows, job.squares, job.count, job.length = doubles(rows), doubles(squares), count, length
    job.order = <Py_ssize_t*>cnp.PyArray_DATA(order)
    with nogil:
        while k < min(count, length):
            check_signals(&last_look)
            best = k
            for i in range(k, count):
                best = i if job.squares[i] > job.squares[best] else best
            if not job.squares[best] > cutoff * cutoff:
                break
            job.order[k], job.order[best] = job.order[best], job.order[k]
            x = job.rows + job.order[k] * length + k
            beta = -copysign(sqrt(job.squares[best]), x[0])
            for i in range(1, length - k):
                x[i] /= x[0] - beta
            job.step, job.tau, x[0] = k, (beta - x[0]) / beta, beta
            k += 1
            run(
                pivot_task,
                &job,
                ceil_div(count - k, PIVOT_BLOCK),
                threads_for(NANOSECONDS_PER_PIVOT_ENTRY * (count - k) * (length - k)),
            )
    return np.triu(rows[order, :k].T), order
