"""Rows of the weighted Gram matrix of a dense matrix.

Rows of zero weight are skipped, so a sample of the rows needs no copy.
"""

import numpy as np

cimport numpy as cnp
from libc.string cimport memcpy, memset

from thalweg._kernels.bands cimport (
    BAND,
    Bands,
    in_bands,
    in_float_bands,
    pack,
    part_of,
    row,
    stored,
)
from thalweg._kernels.dense_view cimport View, doubles, view
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    axpy,
    ceil_div,
    load,
    prefetch,
    real,
    vec,
)


cdef extern from "simd.h" nogil:
    ctypedef float fvec
    vec splat(double)
    fvec splat_single(float)
    double total(vec)
    vec widen(const float*)

ctypedef fused lanes:
    vec
    fvec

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
    # Runs of the next band that are fetched during one tile.
    RUNS = 3
    # Entries that a loop over short rows fetches ahead.
    AHEAD = 768

cdef double NANOSECONDS_PER_ENTRY = 0.3
cdef double NANOSECONDS_PER_PRODUCT = 0.03

cdef struct Job:
    Bands bands
    Py_ssize_t start, size  # the rows wanted are start to size
    Py_ssize_t top, height, block, stored_rows
    bint narrow, rough
    bint by_vectors  # whether the rows are read as they are, each as one vector
    double* packed
    double* out


cdef inline double sum_of(lanes values) noexcept nogil:
    cdef float parts[16]
    if lanes is vec:
        return total(values)
    else:
        memset(parts, 0, sizeof(parts))
        memcpy(parts, &values, sizeof(values))
        return total(widen(parts) + widen(parts + sizeof(vec) // sizeof(double)))


cdef inline void sum_tile(
    lanes zero, stored** rows, stored** columns, Py_ssize_t n, const char** ahead, Py_ssize_t pace,
    double* out,
) noexcept nogil:
    """`dot_tile` in either precision. With each entry, it fetches `pace` bytes of each run `ahead`.

    A burst of fetches would stall the products, where a trickle lets memory work beside them.
    """
    cdef lanes sums[TILE_ROWS][TILE_COLUMNS]
    cdef lanes left[TILE_ROWS]
    cdef lanes right
    cdef Py_ssize_t i = 0
    cdef int a, b
    for a in range(TILE_ROWS):
        for b in range(TILE_COLUMNS):
            sums[a][b] = zero
    while i < n:
        for a in range(RUNS if ahead else 0):
            prefetch(ahead[a] + i * pace)
        for a in range(TILE_ROWS):
            memcpy(&left[a], rows[a] + i, sizeof(lanes))
        for b in range(TILE_COLUMNS):
            memcpy(&right, columns[b] + i, sizeof(lanes))
            for a in range(TILE_ROWS):
                sums[a][b] += left[a] * right
        i += sizeof(lanes) // sizeof(stored)
    for a in range(TILE_ROWS):
        for b in range(TILE_COLUMNS):
            out[a * TILE_COLUMNS + b] = sum_of(sums[a][b])


cdef inline void tile_of(
    stored** rows, stored** columns, Py_ssize_t n, const char** ahead, Py_ssize_t pace, double* out
) noexcept nogil:
    if stored is double:
        sum_tile[vec, double](splat(0), rows, columns, n, ahead, pace, out)
    else:
        sum_tile[fvec, float](splat_single(0), rows, columns, n, ahead, pace, out)


cdef void multiply(
    Job* job, stored* packed, Py_ssize_t top, Py_ssize_t last, double* out, Py_ssize_t* runs
) noexcept nogil:
    """Add one band's share to the block of rows that ends at `last`, up to the diagonal.

    The longer side of a tile stays in the first-level cache, and the shorter one streams by.
    """
    cdef bint turned = TILE_COLUMNS < TILE_ROWS
    cdef int tall = min(TILE_ROWS, TILE_COLUMNS), wide = max(TILE_ROWS, TILE_COLUMNS)
    cdef stored* rows[TILE_ROWS]
    cdef stored* columns[TILE_ROWS + TILE_COLUMNS]
    cdef stored** left = &columns[0] if turned else &rows[0]
    cdef stored** right = &rows[0] if turned else &columns[0]
    cdef const char* ahead[RUNS]
    cdef Py_ssize_t pace = (4 if job.bands.X.single else 8) * BAND // job.bands.height
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef Py_ssize_t i, j = 0, a, b, n = min(job.bands.height, job.bands.X.n - top)
    cdef Py_ssize_t first = max(last - job.block, job.start)
    while j < last:
        for b in range(wide):
            columns[b] = packed + min(j + b, last - 1) * job.bands.stride
        i = max(j, first)
        while i < last:
            for a in range(tall):
                rows[a] = packed + min(i + a, last - 1) * job.bands.stride
            if job.bands.fetched and part_of(&job.bands, top + job.bands.height, runs[0]):
                for a in range(RUNS):
                    ahead[a] = part_of(&job.bands, top + job.bands.height, runs[0] + a)
                    ahead[a] = ahead[0] if ahead[a] == NULL else ahead[a]
                runs[0] += RUNS
                tile_of(left, right, n, ahead, pace, tile)
            else:
                tile_of(left, right, n, NULL, 0, tile)
            for a in range(min(tall, last - i)):
                for b in range(min(wide, last - j)):
                    out[(i + a - job.start) * job.size + j + b] += tile[
                        b * TILE_COLUMNS + a if turned else a * TILE_COLUMNS + b
                    ]
            i += tall
        j += wide


cdef inline void add_short_rows(
    Job* job, const real* X, Py_ssize_t top, Py_ssize_t p, double* out
) noexcept nogil:
    """One band's share, for a constant p. The lanes past p hold the next row, and are ignored."""
    cdef Bands* bands = &job.bands
    cdef double shift[LANES]
    cdef real last[LANES]
    cdef vec lines[LANES + 2]
    cdef vec sums[LANES + 2]
    cdef vec z, heavy
    cdef double weight, y, total_weight = 0, total_y = 0, total_yy = 0
    cdef const real* x
    cdef Py_ssize_t i, j, k
    for j in range(LANES):
        shift[j], last[j] = bands.X.shift[j] if j < p else 0, 0
    for j in range(p + 2):
        sums[j] = splat(0)
    for k in range(top, min(top + BAND, bands.X.n)):
        i = row(bands, k)
        x = X + i * p
        prefetch(x + AHEAD)
        if (job.stored_rows - i) * p < LANES:
            x = <const real*>memcpy(last, x, p * sizeof(real))
        weight, y = bands.weights[i] if bands.weights else 1, bands.y[i] if bands.y else 0
        z = load(x) - load(&shift[0])
        heavy = splat(weight) * z
        for j in range(p):
            sums[j] += (splat(x[j]) - splat(shift[j])) * heavy
        sums[p] += heavy
        sums[p + 1] += splat(y) * heavy
        total_weight += weight
        total_y += weight * y
        total_yy += weight * y * y
    for j in range(p + 2):  # so that `sums` has no address, and stays in registers
        lines[j] = sums[j]
    for i in range(job.size):
        axpy(1, <double*>&lines[i], out + i * job.size, p)
    if bands.y:
        out[p * job.size + p] += total_weight
        out[(p + 1) * job.size + p] += total_y
        out[(p + 1) * job.size + p + 1] += total_yy


cdef void add_short_band(Job* job, const real* X, Py_ssize_t top, double* out) noexcept nogil:
    cdef Py_ssize_t p = job.bands.X.p
    if LANES >= 2 and p == 2:
        add_short_rows(job, X, top, 2, out)
    elif LANES >= 3 and p == 3:
        add_short_rows(job, X, top, 3, out)
    elif LANES >= 4 and p == 4:
        add_short_rows(job, X, top, 4, out)
    elif LANES >= 5 and p == 5:
        add_short_rows(job, X, top, 5, out)
    elif LANES >= 6 and p == 6:
        add_short_rows(job, X, top, 6, out)
    elif LANES >= 7 and p == 7:
        add_short_rows(job, X, top, 7, out)
    elif LANES >= 8 and p == 8:
        add_short_rows(job, X, top, 8, out)


cdef void sum_piece(Job* job, stored* packed, Py_ssize_t index) noexcept nogil:
    cdef double* out = job.out + index * (job.size - job.start) * job.size
    cdef Py_ssize_t block, runs, top = index * job.height
    memset(out, 0, (job.size - job.start) * job.size * sizeof(double))
    while top < min((index + 1) * job.height, job.bands.X.n):
        if job.by_vectors and job.bands.X.single:
            add_short_band(job, <const float*>job.bands.X.data, top, out)
        elif job.by_vectors:
            add_short_band(job, <const double*>job.bands.X.data, top, out)
        else:
            pack(&job.bands, top, 0, job.size, packed)
            runs = 0
            for block in range(ceil_div(job.size - job.start, BLOCK)):
                multiply(job, packed, top, job.size - block * BLOCK, out, &runs)
        top += job.bands.height


cdef void piece_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t own = slot * job.size * job.bands.stride
    if job.rough:
        sum_piece(job, <float*>job.packed + own, index)
    else:
        sum_piece(job, job.packed + own, index)


cdef void pack_part(Job* job, stored* packed, Py_ssize_t index) noexcept nogil:
    cdef Bands bands = job.bands
    if bands.X.by_rows:
        bands.X.n = min(bands.X.n, job.top + (index + 1) * SLICE)
        pack(&bands, job.top + index * SLICE, 0, job.size, packed + index * SLICE)
    else:
        pack(&bands, job.top, index * BLOCK, min((index + 1) * BLOCK, job.size), packed)


cdef void pack_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    if job.rough:
        pack_part(job, <float*>job.packed, index)
    else:
        pack_part(job, job.packed, index)


cdef void multiply_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t last = job.size - index * job.block  # the longest rows go first
    if job.rough:
        multiply(job, <float*>job.packed, job.top, last, job.out, NULL)
    else:
        multiply(job, job.packed, job.top, last, job.out, NULL)


def gram(
    cnp.ndarray X,
    cnp.ndarray columns,
    cnp.ndarray shift,
    cnp.ndarray weights,
    Py_ssize_t start,
    cnp.ndarray y,
    bint every_row=False,
    bint rough=False,
    cnp.ndarray row_shift=None,
):
    """Z[:, start:].T @ diag(weights) @ Z, for Z = X[:, columns] - shift, or [Z, 1, y] given y.

    If `rough`, the products are in single precision, and so are their sums within a band.
    A `row_shift` is subtracted from every column, for the transpose of a shifted matrix.
    """
    cdef Job job
    cdef View v = view(X, columns, shift)
    job.bands = in_float_bands(v, doubles(weights)) if rough else in_bands(v, doubles(weights))
    job.bands.y, job.bands.row_shift, job.rough = doubles(y), doubles(row_shift), rough
    cdef Py_ssize_t band = job.bands.height
    # A first pass reads every row, since it must meet any NaN.
    if not every_row and weights is not None and not weights.all() and weights.any():
        rows = np.flatnonzero(weights != 0)
        job.bands.rows, job.bands.X.n = <Py_ssize_t*>cnp.PyArray_DATA(rows), len(rows)
    job.start, job.size = start, job.bands.X.p + (0 if y is None else 2)
    job.height = band * ceil_div(job.bands.X.n, band * MAX_PIECES)
    cdef Py_ssize_t i, j, size = job.size, count = size - start, n = job.bands.X.n
    cdef double per_row = size * (NANOSECONDS_PER_ENTRY + NANOSECONDS_PER_PRODUCT * count / 2)
    job.narrow = count * size <= NARROW * NARROW and size <= WIDEST and n > 4 * band
    job.by_vectors = v.by_rows and 1 < v.p <= LANES and columns is None and row_shift is None
    job.by_vectors &= not (start or rough)
    job.stored_rows = v.n
    job.bands.fetched = (
        job.narrow and job.bands.rows == NULL and (columns is None or not job.bands.X.by_rows)
    )
    cdef int threads = threads_for(per_row * (n if job.narrow else min(band, n)))
    cdef Py_ssize_t pieces = ceil_div(n, job.height) if job.narrow else 1
    job.block = BLOCK
    if threads > 1 and not job.narrow:  # no sum depends on this
        job.block = min(BLOCK, MIN_BLOCK * max(1, count // (2 * threads * MIN_BLOCK)))
    cdef Py_ssize_t slices, blocks = ceil_div(size, BLOCK)
    cdef double last_look = 0

    packed = np.empty(min(threads, pieces) * size * job.bands.stride // (1 + rough) + 8)
    out = (np.empty if job.narrow else np.zeros)((pieces, count, size))
    job.packed, job.out = aligned(doubles(packed)), doubles(out)
    with nogil:
        if job.narrow:
            run(piece_task, &job, pieces, threads)
        else:
            for i in range(ceil_div(n, band)):
                job.top = i * band
                check_signals(&last_look)
                slices = ceil_div(min(band, n - job.top), SLICE)
                run(pack_task, &job, slices if job.bands.X.by_rows else blocks, threads)
                run(multiply_task, &job, ceil_div(count, job.block), threads)
    out = out.sum(axis=0) if job.narrow else out[0]
    job.out = doubles(out) + start
    with nogil:
        for i in range(count):
            for j in range(i):
                job.out[j * size + i] = job.out[i * size + j]
    return out
