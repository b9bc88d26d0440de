"""Products of a dense matrix with many vectors, which are the rows of a float64 array."""

import numpy as np

cimport numpy as cnp
from libc.string cimport memcpy, memset

from thalweg._kernels.bands cimport BAND, Bands, in_bands, pack
from thalweg._kernels.dense_view cimport doubles, view
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    ceil_div,
    dot_tile,
    load,
    padded,
    prefetch,
    splat,
    vec,
)

cnp.import_array()

cdef enum:
    # Columns that are packed at a time: they stay in the second-level cache.
    BLOCK = 96
    # Vectors in one task, enough to hide the packing.
    CHUNK = 256
    # Sums over the rows are taken in pieces, so many at most, whose results have so many entries.
    MAX_PIECES = 64
    PIECE_ENTRIES = 262144

cdef double NANOSECONDS_PER_ENTRY = 0.3
cdef double NANOSECONDS_PER_PRODUCT = 0.03

cdef struct Job:
    Bands bands
    const double* vectors
    const double* Y  # to which the products are added, with an offset for each row; or NULL
    const double* offsets
    Py_ssize_t count, height, width  # the blocks of columns are about equally wide
    double* scratch  # for each thread, a block and TILE_ROWS more columns
    double* out


cdef inline double* block_of(Job* job, int slot) noexcept nogil:
    return job.scratch + slot * (BLOCK + TILE_ROWS) * job.bands.stride


cdef void add_products(
    double** columns, const double* w, Py_ssize_t width, Py_ssize_t n, double** out,
    const double* ahead, Py_ssize_t stride,
) noexcept nogil:
    """out[a] += the sum over j of w[j * TILE_ROWS + a] * columns[j].

    Meanwhile it fetches the rows that start at `ahead` and lie `stride` apart.
    """
    cdef vec sums[TILE_ROWS][TILE_COLUMNS]
    cdef vec x[TILE_COLUMNS]
    cdef double tile[TILE_COLUMNS * LANES]
    cdef Py_ssize_t i, j, a, b, top = 0
    while top < n:
        for a in range(TILE_ROWS):
            for b in range(TILE_COLUMNS):
                sums[a][b] = splat(0)
                prefetch(ahead + a * stride + top + b * LANES)
        for j in range(width):
            for b in range(TILE_COLUMNS):  # past row n this reads what follows, and discards it
                x[b] = load(columns[j] + top + b * LANES)
            for a in range(TILE_ROWS):
                for b in range(TILE_COLUMNS):
                    sums[a][b] += splat(w[j * TILE_ROWS + a]) * x[b]
        for a in range(TILE_ROWS):
            for b in range(TILE_COLUMNS):
                x[b] = sums[a][b]
            memcpy(tile, x, sizeof(tile))
            if out[a] != NULL and top + TILE_COLUMNS * LANES <= n:  # a loop of known length
                for i in range(TILE_COLUMNS * LANES):
                    out[a][top + i] += tile[i]
            elif out[a] != NULL:
                for i in range(n - top):
                    out[a][top + i] += tile[i]
        top += TILE_COLUMNS * LANES


cdef inline void start_row(Job* job, Py_ssize_t t, Py_ssize_t top) noexcept nogil:
    """One band of a row of the result, before any products. Writing first saves a page fault."""
    cdef Py_ssize_t i, start = t * job.bands.X.n + top, n = min(BAND, job.bands.X.n - top)
    cdef double offset = 0 if job.Y == NULL else job.offsets[t]
    if job.Y == NULL:
        memset(job.out + start, 0, n * sizeof(double))
        return
    for i in range(start, start + n):
        job.out[i] = job.Y[i] + offset


cdef void matmat_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t chunks = ceil_div(job.count, CHUNK), stride = job.bands.stride
    cdef Py_ssize_t top = index // chunks * BAND, n = job.bands.X.n, p = job.bands.X.p
    cdef Py_ssize_t first, last = min((index % chunks + 1) * CHUNK, job.count)
    cdef Py_ssize_t a, j, width, left = 0
    cdef double* block = block_of(job, slot)
    cdef double* columns[BLOCK]
    cdef double* out[TILE_ROWS]
    cdef const double* vectors[TILE_ROWS]
    cdef double w[BLOCK * TILE_ROWS]
    cdef const double* ahead
    cdef bint used
    while left < max(p, 1):
        pack(&job.bands, top, left, min(left + job.width, p), block - left * stride)
        first = index % chunks * CHUNK
        while first < last:
            for a in range(TILE_ROWS):
                vectors[a] = job.vectors + min(first + a, last - 1) * p + left
                out[a] = job.out + (first + a) * n + top if first + a < last else NULL
            for a in range(first, min(first + TILE_ROWS, last) if left == 0 else 0):
                start_row(job, a, top)
            width = 0
            for j in range(min(job.width, p - left)):  # those that no vector uses are passed over
                columns[width], used = block + j * stride, False
                for a in range(TILE_ROWS):
                    w[width * TILE_ROWS + a] = vectors[a][j]
                    used |= vectors[a][j] != 0
                width += used
            first += TILE_ROWS
            ahead = job.Y if left == 0 and job.Y != NULL else job.out
            add_products(columns, w, width, min(BAND, n - top), out, ahead + first * n + top, n)
        left += job.width


cdef void add_dots(
    Job* job, double* block, double** rows, Py_ssize_t n, Py_ssize_t width, Py_ssize_t count,
    double* out, const double* ahead,
) noexcept nogil:
    """Meanwhile it fetches the next rows, which start at `ahead`."""
    cdef double* columns[TILE_COLUMNS]
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef Py_ssize_t a, b, j = 0, fetched = 0
    while j < width:
        while fetched * width < n * (j + TILE_COLUMNS):
            for a in range(TILE_ROWS):
                prefetch(ahead + a * job.bands.X.n + fetched)
            fetched += 8
        for b in range(TILE_COLUMNS):
            columns[b] = block + min(j + b, width - 1) * job.bands.stride
        dot_tile(rows, columns, n, tile)
        for a in range(count):
            for b in range(min(TILE_COLUMNS, width - j)):
                out[a * job.bands.X.p + j + b] += tile[a * TILE_COLUMNS + b]
        j += TILE_COLUMNS


cdef void rmatmat_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t n = job.bands.X.n, p = job.bands.X.p, stride = job.bands.stride
    cdef Py_ssize_t blocks = ceil_div(p, job.width), chunks = ceil_div(job.count, CHUNK)
    cdef Py_ssize_t left = index % blocks * job.width, width = min(job.width, p - left)
    cdef Py_ssize_t chunk = index // blocks % chunks, piece = index // blocks // chunks
    cdef Py_ssize_t first, last = min((chunk + 1) * CHUNK, job.count)
    cdef Py_ssize_t a, height, top = piece * job.height
    cdef double* block = block_of(job, slot)
    cdef double* rows[TILE_ROWS]
    cdef const double* vector
    for a in range(chunk * CHUNK, last):
        memset(job.out + (piece * job.count + a) * p + left, 0, width * sizeof(double))
    while top < min((piece + 1) * job.height, n):
        pack(&job.bands, top, left, left + width, block - left * stride)
        first, height = chunk * CHUNK, min(BAND, n - top)
        while first < last:
            for a in range(TILE_ROWS):
                rows[a] = block + (BLOCK + a) * stride
                vector = job.vectors + min(first + a, last - 1) * n + top
                memset(rows[a] + padded(height) - 8, 0, 8 * sizeof(double))
                memcpy(rows[a], vector, height * sizeof(double))
            add_dots(
                job, block, rows, padded(height), width, min(TILE_ROWS, last - first),
                job.out + (piece * job.count + first) * p + left, vector + n,
            )
            first += TILE_ROWS
        top += BAND


cdef product(Bands bands, vectors, bint transposed, cnp.ndarray Y=None, cnp.ndarray offsets=None):
    cdef Job job
    cdef Py_ssize_t n = bands.X.n, p = bands.X.p, pieces = 1, tasks
    vectors = np.ascontiguousarray(vectors)
    job.bands, job.vectors, job.count = bands, doubles(vectors), len(vectors)
    job.Y, job.offsets = doubles(Y), doubles(offsets)
    job.width = TILE_COLUMNS * ceil_div(max(p, 1), TILE_COLUMNS * ceil_div(max(p, 1), BLOCK))
    if transposed:
        pieces = max(1, min(MAX_PIECES, PIECE_ENTRIES // max(job.count * p, 1)))
        job.height = BAND * ceil_div(n, BAND * pieces)
        pieces = ceil_div(n, job.height)
    tasks = pieces * ceil_div(p, job.width) if transposed else ceil_div(n, BAND)
    cdef double per_entry = NANOSECONDS_PER_ENTRY + NANOSECONDS_PER_PRODUCT * job.count
    cdef int threads = threads_for(per_entry * n * p)
    scratch = np.zeros(threads * (BLOCK + TILE_ROWS) * bands.stride + 8)
    out = np.empty((pieces, job.count, p if transposed else n))
    job.scratch, job.out = aligned(doubles(scratch)), doubles(out)
    with nogil:
        tasks *= ceil_div(job.count, CHUNK)
        run(rmatmat_task if transposed else matmat_task, &job, tasks, threads)
    return out[0] if pieces == 1 else out.sum(axis=0)


def matmat(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, W, Y=None, offsets=None):
    """W @ (X[:, columns] - shift).T, plus Y + offsets[:, None] if given. Those are contiguous."""
    return product(in_bands(view(X, columns, shift), NULL), W, False, Y, offsets)


def rmatmat(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, cnp.ndarray R):
    """R @ (X[:, columns] - shift)."""
    return product(in_bands(view(X, columns, shift), NULL), R, True)
