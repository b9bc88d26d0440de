"""Rows of the weighted Gram matrix of a dense matrix.

Rows of zero weight are skipped, so a sample of the rows needs no copy.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memset

from thalweg._kernels.bands cimport BAND, Bands, in_bands, pack, prefetch_part
from thalweg._kernels.dense_view cimport doubles, view
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport TILE_COLUMNS, TILE_ROWS, aligned, ceil_div, dot_tile, padded

cnp.import_array()

cdef enum:
    # Columns in one task, a multiple of both sides of a tile: they stay in the second-level cache.
    BLOCK = 48
    # A result of up to NARROW**2 entries is summed in pieces, so that each thread takes its own
    # bands, unless they have more than WIDEST columns.
    NARROW = 192
    WIDEST = 512
    # Otherwise the threads share its rows, in multiples of this if there are too few for blocks.
    MIN_BLOCK = 12
    MAX_PIECES = 64
    # Rows of a C-ordered X that one task packs.
    SLICE = 64

cdef double NANOSECONDS_PER_ENTRY = 0.3
cdef double NANOSECONDS_PER_PRODUCT = 0.03

cdef struct Job:
    Bands bands
    Py_ssize_t start, size  # the rows wanted are start to size
    Py_ssize_t top, height, block
    bint narrow
    double* packed
    double* out


cdef void multiply(
    Job* job, double* packed, Py_ssize_t top, Py_ssize_t last, double* out, Py_ssize_t* tiles
) noexcept nogil:
    """Add one band's share to the block of rows that ends at `last`, up to the diagonal.

    The longer side of a tile stays in the first-level cache, and the shorter one streams by.
    """
    cdef bint turned = TILE_COLUMNS < TILE_ROWS
    cdef int tall = min(TILE_ROWS, TILE_COLUMNS), wide = max(TILE_ROWS, TILE_COLUMNS)
    cdef double* rows[TILE_ROWS]
    cdef double* columns[TILE_ROWS + TILE_COLUMNS]
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef Py_ssize_t i, j = 0, a, b, n = padded(min(BAND, job.bands.X.n - top))
    cdef Py_ssize_t first = max(last - job.block, job.start)
    while j < last:
        for b in range(wide):
            columns[b] = packed + min(j + b, last - 1) * job.bands.stride
        i = max(j, first)
        while i < last:
            for a in range(tall):
                rows[a] = packed + min(i + a, last - 1) * job.bands.stride
            if job.bands.fetched:
                prefetch_part(&job.bands, top + BAND, tiles[0])
                tiles[0] += 1
            if turned:
                dot_tile(columns, rows, n, tile)
            else:
                dot_tile(rows, columns, n, tile)
            for a in range(min(tall, last - i)):
                for b in range(min(wide, last - j)):
                    out[(i + a - job.start) * job.size + j + b] += tile[
                        b * TILE_COLUMNS + a if turned else a * TILE_COLUMNS + b
                    ]
            i += tall
        j += wide


cdef void piece_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double* packed = job.packed + slot * job.size * job.bands.stride
    cdef double* out = job.out + index * (job.size - job.start) * job.size
    cdef Py_ssize_t block, tiles, top = index * job.height
    memset(out, 0, (job.size - job.start) * job.size * sizeof(double))
    while top < min((index + 1) * job.height, job.bands.X.n):
        pack(&job.bands, top, 0, job.size, packed)
        tiles = 0
        for block in range(ceil_div(job.size - job.start, BLOCK)):
            multiply(job, packed, top, job.size - block * BLOCK, out, &tiles)
        top += BAND


cdef void pack_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Bands bands = job.bands
    if bands.X.by_rows:
        bands.X.n = min(bands.X.n, job.top + (index + 1) * SLICE)
        pack(&bands, job.top + index * SLICE, 0, job.size, job.packed + index * SLICE)
    else:
        pack(&bands, job.top, index * BLOCK, min((index + 1) * BLOCK, job.size), job.packed)


cdef void multiply_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t last = job.size - index * job.block  # the longest rows go first
    multiply(job, job.packed, job.top, last, job.out, NULL)


def gram(
    cnp.ndarray X,
    cnp.ndarray columns,
    cnp.ndarray shift,
    cnp.ndarray weights,
    Py_ssize_t start,
    cnp.ndarray y,
    bint every_row=False,
):
    """Z[:, start:].T @ diag(weights) @ Z, for Z = X[:, columns] - shift, or [Z, 1, y] given y."""
    cdef Job job
    job.bands = in_bands(view(X, columns, shift), doubles(weights))
    job.bands.y = doubles(y)
    # A first pass reads every row, since it must meet any NaN.
    if not every_row and weights is not None and not weights.all() and weights.any():
        rows = np.flatnonzero(weights != 0)
        job.bands.rows, job.bands.X.n = <Py_ssize_t*>cnp.PyArray_DATA(rows), len(rows)
    job.start, job.size = start, job.bands.X.p + (0 if y is None else 2)
    job.height = BAND * ceil_div(job.bands.X.n, BAND * MAX_PIECES)
    cdef Py_ssize_t i, j, size = job.size, count = size - start, n = job.bands.X.n
    cdef double per_row = size * (NANOSECONDS_PER_ENTRY + NANOSECONDS_PER_PRODUCT * count / 2)
    job.narrow = count * size <= NARROW * NARROW and size <= WIDEST and n > 4 * BAND
    job.bands.fetched = (
        job.narrow and job.bands.rows == NULL and (columns is None or not job.bands.X.by_rows)
    )
    cdef int threads = threads_for(per_row * (n if job.narrow else min(BAND, n)))
    cdef Py_ssize_t pieces = ceil_div(n, job.height) if job.narrow else 1
    job.block = BLOCK
    if threads > 1 and not job.narrow:  # no sum depends on this
        job.block = min(BLOCK, MIN_BLOCK * max(1, count // (2 * threads * MIN_BLOCK)))
    cdef Py_ssize_t slices, blocks = ceil_div(size, BLOCK)
    cdef double last_look = 0

    packed = np.empty(min(threads, pieces) * size * job.bands.stride + 8)
    out = (np.empty if job.narrow else np.zeros)((pieces, count, size))
    job.packed, job.out = aligned(doubles(packed)), doubles(out)
    with nogil:
        if job.narrow:
            run(piece_task, &job, pieces, threads)
        else:
            for i in range(ceil_div(n, BAND)):
                job.top = i * BAND
                check_signals(&last_look)
                slices = ceil_div(min(BAND, n - job.top), SLICE)
                run(pack_task, &job, slices if job.bands.X.by_rows else blocks, threads)
                run(multiply_task, &job, ceil_div(count, job.block), threads)
    out = out.sum(axis=0) if job.narrow else out[0]
    job.out = doubles(out) + start
    with nogil:
        for i in range(count):
            for j in range(i):
                job.out[j * size + i] = job.out[i * size + j]
    return out
