"""Products of a dense matrix with a few vectors, too few to repay packing it.

The matrix is read as it is stored, in lines: its rows in C order, and its columns in Fortran order.
A product either takes the dot of each line with each vector, or sums the lines with factors.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memcpy, memset

from thalweg._kernels.dense_view cimport View, doubles, source, view
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    ceil_div,
    load,
    prefetch,
    real,
    splat,
    total,
    vec,
)

cnp.import_array()

cdef enum:
    # A block has up to this many entries of each line, and so many lines. Sums start anew in each.
    SPAN = 1024
    STRETCH = 1536
    # A task has about this many entries, and a multiple of so many lines.
    TASK_ENTRIES = 131072
    TASK_LINES = 48
    # Long sums are taken in pieces, so many at most, whose results have so many entries.
    MAX_PIECES = 64
    PIECE_ENTRIES = 65536

cdef double NANOSECONDS_PER_PRODUCT = 0.05

cdef struct Job:
    View X
    bint dots
    Py_ssize_t count, lines, length  # vectors; lines; and entries of a line
    Py_ssize_t height, width  # lines and entries in a task
    const double* vectors
    vec* scratch  # for each thread, SPAN entries of each vector or of its result
    double* out

cdef struct Block:
    Py_ssize_t top, bottom, left, right
    vec* buffer  # its last vector ends with the line, and so may overlap the one before
    double* out


cdef inline void multiply_tile(
    bint dots, bint by_rows, const Job* job, const real* X, const Block* block, Py_ssize_t top,
    Py_ssize_t first,
) noexcept nogil:
    """TILE_COLUMNS lines and TILE_ROWS vectors. Registers hold their dots, or their factors."""
    cdef vec held[TILE_ROWS][TILE_COLUMNS]
    cdef vec passing[TILE_ROWS]
    cdef vec entries
    cdef const real* x[TILE_COLUMNS]
    cdef double shifts[TILE_COLUMNS]
    cdef Py_ssize_t a, b, i, e, line, steps = ceil_div(block.right - block.left, LANES)
    cdef Py_ssize_t height = min(TILE_COLUMNS, block.bottom - top)
    cdef Py_ssize_t ahead = TILE_COLUMNS * job.X.stride, last = job.length - LANES
    cdef vec* buffer = block.buffer + first * steps
    for b in range(TILE_COLUMNS):
        line = top + min(b, height - 1)
        x[b] = X + (line if by_rows else source(&job.X, line)) * job.X.stride
        shifts[b] = 0 if by_rows else job.X.shift[line]
        for a in range(TILE_ROWS):
            e = min(first + a, job.count - 1) * job.lines + line
            held[a][b] = splat(0 if dots or b >= height else job.vectors[e])
    for i in range(steps):
        e = min(block.left + i * LANES, last)
        for a in range(TILE_ROWS):
            passing[a] = buffer[a * steps + i]
        for b in range(TILE_COLUMNS):
            prefetch(x[b] + e + ahead)
            entries = load(x[b] + e) - (load(job.X.shift + e) if by_rows else splat(shifts[b]))
            for a in range(TILE_ROWS):
                if dots:
                    held[a][b] += passing[a] * entries
                else:
                    passing[a] += held[a][b] * entries
        for a in range(0 if dots else TILE_ROWS):
            buffer[a * steps + i] = passing[a]
    for a in range(TILE_ROWS if dots else 0):
        for b in range(TILE_COLUMNS):
            if first + a < job.count and b < height:
                block.out[(first + a) * job.lines + top + b] += total(held[a][b])


cdef void multiply_block(const Job* job, const real* X, const Block* block) noexcept nogil:
    cdef Py_ssize_t width = block.right - block.left, size = LANES * ceil_div(width, LANES)
    cdef Py_ssize_t k, i, top, first, whole = width // LANES * LANES, overlap = size - width
    cdef double* buffer = <double*>block.buffer
    cdef const double* vector
    memset(buffer, 0, TILE_ROWS * ceil_div(job.count, TILE_ROWS) * size * sizeof(double))
    for k in range(job.count if job.dots else 0):
        vector = job.vectors + k * job.length + block.left
        memcpy(buffer + k * size, vector, whole * sizeof(double))
        for i in range(whole, width):
            buffer[k * size + i + overlap] = vector[i]
    for i in range(ceil_div(block.bottom - block.top, TILE_COLUMNS)):
        for k in range(ceil_div(job.count, TILE_ROWS)):
            top, first = block.top + i * TILE_COLUMNS, k * TILE_ROWS
            if job.dots and job.X.by_rows:  # constant flags specialise the loop
                multiply_tile(True, True, job, X, block, top, first)
            elif job.dots:
                multiply_tile(True, False, job, X, block, top, first)
            elif job.X.by_rows:
                multiply_tile(False, True, job, X, block, top, first)
            else:
                multiply_tile(False, False, job, X, block, top, first)
    for k in range(0 if job.dots else job.count):
        for i in range(whole):
            block.out[k * job.length + block.left + i] += buffer[k * size + i]
        for i in range(whole, width):
            block.out[k * job.length + block.left + i] += buffer[k * size + i + overlap]


cdef void task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t across = ceil_div(job.length, job.width)
    cdef Py_ssize_t row = index // across, column = index % across
    cdef Py_ssize_t bottom = min((row + 1) * job.height, job.lines)
    cdef Py_ssize_t right = min((column + 1) * job.width, job.length)
    cdef Block block
    block.buffer = job.scratch + slot * (job.count + TILE_ROWS) * (SPAN // LANES)
    block.out = job.out + job.count * (column * job.lines if job.dots else row * job.length)
    block.right = column * job.width
    while block.right < right:
        block.left, block.right = block.right, min(block.right + SPAN, right)
        block.bottom = row * job.height
        while block.bottom < bottom:
            block.top, block.bottom = block.bottom, min(block.bottom + STRETCH, bottom)
            if job.X.single:
                multiply_block(job, <const float*>job.X.data, &block)
            else:
                multiply_block(job, <const double*>job.X.data, &block)


def product(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, vectors, bint transposed):
    """vectors @ Z.T, or if `transposed` vectors @ Z, for Z = X[:, columns] - shift.

    A line must have at least eight entries, and C order allows no choice of columns.
    """
    cdef Job job
    vectors, job.X = np.ascontiguousarray(vectors), view(X, columns, shift)
    job.vectors, job.count, job.dots = doubles(vectors), len(vectors), job.X.by_rows != transposed
    job.lines, job.length = (job.X.n, job.X.p) if job.X.by_rows else (job.X.p, job.X.n)
    cdef Py_ssize_t outputs = job.lines if job.dots else job.length
    cdef Py_ssize_t pieces = max(1, min(MAX_PIECES, PIECE_ENTRIES // (job.count * outputs)))
    # The tasks depend on the shape alone, so the sums do not depend on the threads.
    job.width = SPAN * (ceil_div(job.length, SPAN * pieces) if job.dots else 1)
    job.height = ceil_div(TASK_ENTRIES, min(job.width, job.length))
    job.height = max(job.height, 1 if job.dots else ceil_div(job.lines, pieces))
    job.height = TASK_LINES * ceil_div(job.height, TASK_LINES)
    cdef Py_ssize_t down = ceil_div(job.lines, job.height), across = ceil_div(job.length, job.width)
    cdef int threads = threads_for(NANOSECONDS_PER_PRODUCT * job.count * job.X.n * job.X.p)
    scratch = np.empty(threads * (job.count + TILE_ROWS) * SPAN + 8)
    out = np.zeros((across if job.dots else down, job.count, outputs))
    job.scratch, job.out = <vec*>aligned(doubles(scratch)), doubles(out)
    with nogil:
        run(task, &job, down * across, threads)
    return out[0] if len(out) == 1 else out.sum(axis=0)
