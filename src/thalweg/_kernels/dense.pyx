"""Products with a dense matrix, each in one pass. Vectors are contiguous float64."""

import numpy as np

cimport numpy as cnp
from libc.string cimport memset

from thalweg._kernels cimport vectors
from thalweg._kernels.dense_view cimport View, doubles, source, view
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport LANES, ceil_div, load, prefetch, real, splat, total, vec

cnp.import_array()

cdef enum:
    # Rows or columns that are read side by side, to share the loads of the vector. They come
    # from distant parts of a block, as the CPU fetches ahead only in long runs.
    GROUP = 4
    # Entries of a vector that stay in the first-level cache while the matrix streams by.
    SPAN = 2048
    # Entries of the matrix in one task.
    TASK_ENTRIES = 32768
    # Column sums over a long matrix are taken in at most this many pieces, then added in order.
    MAX_PIECES = 64
    # Entries of the matrix that stay in the second-level cache between two reads.
    CACHED_ENTRIES = 65536
    # Rows shorter than this fill no vector.
    SHORT_ROW = 8
    # Entries that a loop over such rows fetches ahead, enough to cover the wait for memory.
    AHEAD = 768

cdef double NANOSECONDS_PER_ENTRY = 0.15

cdef enum Pass:
    ROW_SUMS
    ROW_SQUARES
    COLUMN_SUMS
    MOMENTS
    RESIDUALS

cdef struct Job:
    View X
    const double* vector
    const double* weights
    bint moments, squared
    double* out
    Py_ssize_t height, width  # of one task's block
    const double* y  # with the offset, only for residuals
    double offset

cdef struct Block:
    Py_ssize_t top, bottom, left, right
    double* out  # this piece's sums: p products, then for moments p sums and p squares


cdef inline bint has_short_rows(const View* X) noexcept nogil:
    """Few rows take the general loops, which round a little less."""
    return X.by_rows and X.columns == NULL and 1 < X.p < SHORT_ROW and X.n > SPAN


cdef inline void short_rows(
    Pass kind, const Job* job, const real* X, Block* b, Py_ssize_t p
) noexcept nogil:
    """Row by row. For a constant p, the row and the sums stay in registers."""
    cdef double z[SHORT_ROW]
    cdef double w[SHORT_ROW]
    cdef double shift[SHORT_ROW]
    cdef double sums[3][SHORT_ROW]
    cdef double r, weight, offset = job.offset if kind == RESIDUALS else 0
    cdef bint across = kind == ROW_SUMS or kind == ROW_SQUARES or kind == RESIDUALS
    cdef Py_ssize_t i, j, g
    for j in range(p):
        w[j], shift[j] = job.vector[j] if across else 0, job.X.shift[j]
        sums[0][j] = sums[1][j] = sums[2][j] = 0
    for i in range(b.top, b.bottom):
        if 2 * p >= SHORT_ROW:  # still shorter rows do not wait for memory
            prefetch(X + i * p + AHEAD)
        r, weight = 0 if across else job.vector[i], 1 if job.weights == NULL else job.weights[i]
        for j in range(p):
            z[j] = X[i * p + j] - shift[j]
            if across:
                r += (z[j] * z[j] if kind == ROW_SQUARES else z[j]) * w[j]
        if kind == RESIDUALS:
            job.out[i] = r = ((0 if job.y == NULL else job.y[i]) - r) + offset
            r *= weight
        elif across:
            job.out[i] = r
            continue
        for j in range(p):
            sums[0][j] += r * z[j]
            if kind == MOMENTS:
                sums[1][j] += weight * z[j]
                sums[2][j] += weight * z[j] * z[j]
    for g in range(0 if b.out == NULL else 3 if kind == MOMENTS else 1):
        for j in range(p):
            b.out[g * p + j] += sums[g][j]


cdef inline void any_short_rows(Pass kind, const Job* job, const real* X, Block* b) noexcept nogil:
    if job.X.p == 2:
        short_rows(kind, job, X, b, 2)
    elif job.X.p == 3:
        short_rows(kind, job, X, b, 3)
    elif job.X.p == 4:
        short_rows(kind, job, X, b, 4)
    elif job.X.p == 5:
        short_rows(kind, job, X, b, 5)
    elif job.X.p == 6:
        short_rows(kind, job, X, b, 6)
    else:
        short_rows(kind, job, X, b, 7)


cdef inline void add_columns(
    Job* job, const real* X, Py_ssize_t top, Py_ssize_t n, bint squared
) noexcept nogil:
    cdef const real* x[GROUP]
    cdef double w[GROUP]
    cdef double c[GROUP]
    cdef double* out = job.out + top
    cdef double value, entry
    cdef Py_ssize_t i, j = 0, g, count
    memset(out, 0, n * sizeof(double))
    while j < job.X.p:
        count = 0
        while j < job.X.p and count < GROUP:
            x[count] = X + source(&job.X, j) * job.X.stride + top
            w[count], c[count] = job.vector[j], job.X.shift[j]
            count += job.vector[j] != 0
            j += 1
        if count == 0:
            return
        for g in range(count, GROUP):
            x[g], w[g], c[g] = x[0], 0, c[0]
        for i in range(n):
            value = out[i]
            for g in range(GROUP):
                entry = x[g][i] - c[g]
                value += (entry * entry if squared else entry) * w[g]
            out[i] = value


cdef inline void dot_rows(
    Job* job, const real* X, Py_ssize_t top, Py_ssize_t n, bint squared
) noexcept nogil:
    cdef const real* x[GROUP]
    cdef vec lanes[GROUP]
    cdef vec entries
    cdef double entry
    cdef double sums[GROUP]
    cdef const double* w = job.vector
    cdef const double* c = job.X.shift
    cdef Py_ssize_t i, j, g, column, p = job.X.p, apart = ceil_div(n, GROUP)
    for i in range(top, top + apart):
        for g in range(GROUP):
            x[g] = X + min(i + g * apart, top + n - 1) * job.X.stride
            lanes[g], sums[g] = splat(0), 0
        j = 0
        while job.X.columns == NULL and j + LANES <= p:
            for g in range(GROUP):
                entries = load(x[g] + j) - load(c + j)
                lanes[g] += (entries * entries if squared else entries) * load(w + j)
            j += LANES
        for j in range(j, p):
            column = source(&job.X, j)
            for g in range(GROUP):
                entry = x[g][column] - c[j]
                sums[g] += (entry * entry if squared else entry) * w[j]
        for g in range(GROUP):
            job.out[min(i + g * apart, top + n - 1)] = sums[g] + total(lanes[g])


cdef void multiply_rows(Job* job, const real* X, Py_ssize_t top, Py_ssize_t n) noexcept nogil:
    cdef Block b = Block(top, top + n, 0, job.X.p, NULL)
    if has_short_rows(&job.X) and job.squared:
        any_short_rows(ROW_SQUARES, job, X, &b)
    elif has_short_rows(&job.X):
        any_short_rows(ROW_SUMS, job, X, &b)
    elif job.X.by_rows and job.squared:
        dot_rows(job, X, top, n, True)
    elif job.X.by_rows:
        dot_rows(job, X, top, n, False)
    elif job.squared:
        add_columns(job, X, top, n, True)
    else:
        add_columns(job, X, top, n, False)


cdef void matvec_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t top = index * job.height, n = min(job.height, job.X.n - top)
    if job.X.single:
        multiply_rows(job, <const float*>job.X.data, top, n)
    else:
        multiply_rows(job, <const double*>job.X.data, top, n)


def matvec(
    cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, cnp.ndarray w, bint squared=False
):
    """Z @ w or Z**2 @ w, for Z = X[:, columns] - shift."""
    cdef Job job
    job.X, job.squared, job.weights = view(X, columns, shift), squared, NULL
    out = np.empty(job.X.n)
    job.vector, job.out = doubles(w), doubles(out)
    cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * job.X.n * job.X.p)
    if job.X.by_rows:
        job.height = GROUP * ceil_div(TASK_ENTRIES, GROUP * max(job.X.p, 1))
    else:
        job.height = min(SPAN, vectors.padded(ceil_div(job.X.n, threads)))
    with nogil:
        run(matvec_task, &job, ceil_div(job.X.n, job.height), threads)
    return out


cdef inline void sum_columns(Job* job, const real* X, Block* b, bint moments) noexcept nogil:
    cdef const real* x[GROUP]
    cdef vec c[GROUP]
    cdef vec products[GROUP]
    cdef vec sums[GROUP]
    cdef vec squares[GROUP]
    cdef vec value, r, weight = splat(1)
    cdef double entry, scale, product, plain, square
    cdef Py_ssize_t first, i, j, g, last = b.right - 1, p = job.X.p
    cdef Py_ssize_t apart = ceil_div(b.right - b.left, GROUP)
    cdef Py_ssize_t end = b.bottom - (b.bottom - b.top) % LANES
    for first in range(b.left, b.left + apart):
        for g in range(GROUP):
            j = min(first + g * apart, last)
            x[g], c[g] = X + source(&job.X, j) * job.X.stride, splat(job.X.shift[j])
            products[g] = sums[g] = squares[g] = splat(0)
        i = b.top
        while i < end:
            r = load(job.vector + i)
            if moments and job.weights != NULL:
                weight = load(job.weights + i)
            for g in range(GROUP):
                value = load(x[g] + i) - c[g]
                products[g] += value * r
                if moments:
                    sums[g] += weight * value
                    squares[g] += weight * value * value
            i += LANES
        for g in range(GROUP):
            j = first + g * apart
            if j > last:
                break
            product, plain, square = total(products[g]), total(sums[g]), total(squares[g])
            for i in range(end, b.bottom):
                entry = x[g][i] - job.X.shift[j]
                scale = 1 if job.weights == NULL else job.weights[i]
                product += entry * job.vector[i]
                plain += scale * entry
                square += scale * entry * entry
            b.out[j] += product
            if moments:
                b.out[p + j] += plain
                b.out[2 * p + j] += square


cdef inline void sum_rows(
    Job* job, const real* X, Block* b, const Py_ssize_t* columns, bint moments
) noexcept nogil:
    cdef const real* x[GROUP]
    cdef double r[GROUP]
    cdef double weight[GROUP]
    cdef const double* shift = job.X.shift + b.left
    # Sums on the stack cannot overlap the inputs, which lets the loop vectorise.
    cdef double out[3][SPAN]
    cdef double value, product, plain, square
    cdef Py_ssize_t i, j, g, row, column, left = b.left, width = b.right - b.left
    cdef Py_ssize_t apart = ceil_div(b.bottom - b.top, GROUP)
    for g in range(3 if moments else 1):
        for j in range(width):
            out[g][j] = 0
    for i in range(b.top, b.top + apart):
        for g in range(GROUP):
            x[g], r[g], weight[g], row = X + i * job.X.stride, 0, 0, i + g * apart
            if row < b.bottom:
                x[g], r[g] = X + row * job.X.stride, job.vector[row]
                weight[g] = 1 if job.weights == NULL else job.weights[row]
        for j in range(width):
            column = left + j if columns == NULL else columns[left + j]
            product = plain = square = 0
            for g in range(GROUP):
                value = x[g][column] - shift[j]
                product += value * r[g]
                plain += weight[g] * value
                square += weight[g] * value * value
            out[0][j] += product
            if moments:
                out[1][j] += plain
                out[2][j] += square
    for g in range(3 if moments else 1):
        for j in range(width):
            b.out[g * job.X.p + left + j] += out[g][j]


cdef void sum_block(Job* job, const real* X, Block* b) noexcept nogil:
    # Constant flags, so that each loop is compiled without the sums that it does not need.
    if has_short_rows(&job.X) and job.moments:
        any_short_rows(MOMENTS, job, X, b)
    elif has_short_rows(&job.X):
        any_short_rows(COLUMN_SUMS, job, X, b)
    elif job.X.by_rows and job.X.columns != NULL:
        sum_rows(job, X, b, job.X.columns, job.moments)
    elif job.X.by_rows and job.moments:
        sum_rows(job, X, b, NULL, True)
    elif job.X.by_rows:
        sum_rows(job, X, b, NULL, False)
    elif job.moments:
        sum_columns(job, X, b, True)
    else:
        sum_columns(job, X, b, False)


cdef void rmatvec_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t across = ceil_div(job.X.p, job.width), piece = index // across
    cdef Py_ssize_t bottom = min((piece + 1) * job.height, job.X.n)
    cdef Block b
    b.left = index % across * job.width
    b.right = min(b.left + job.width, job.X.p)
    b.out = job.out + piece * (3 if job.moments else 1) * job.X.p
    b.bottom = piece * job.height
    while b.bottom < bottom:
        b.top, b.bottom = b.bottom, min(b.bottom + SPAN, bottom)
        if job.X.single:
            sum_block(job, <const float*>job.X.data, &b)
        else:
            sum_block(job, <const double*>job.X.data, &b)


cdef column_sums(View X, cnp.ndarray r, cnp.ndarray weights, bint moments):
    cdef Job job
    job.X, job.vector, job.weights, job.moments = X, doubles(r), doubles(weights), moments
    # The blocks depend on the shape alone, so the sums do not depend on the threads.
    if X.by_rows:
        job.width = vectors.padded(ceil_div(X.p, ceil_div(X.p, SPAN))) if X.p else 1
        job.height = max(128, ceil_div(TASK_ENTRIES, job.width))
    else:
        job.width = GROUP * ceil_div(TASK_ENTRIES, GROUP * min(X.n, SPAN))
        job.height = SPAN
    job.height = vectors.padded(max(job.height, ceil_div(X.n, MAX_PIECES)))
    cdef Py_ssize_t pieces = ceil_div(X.n, job.height)
    out = np.zeros((pieces, (3 if moments else 1) * X.p))
    job.out = doubles(out)
    cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * X.n * X.p)
    with nogil:
        run(rmatvec_task, &job, pieces * ceil_div(X.p, job.width), threads)
    return out[0] if pieces == 1 else out.sum(axis=0)


def rmatvec(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, cnp.ndarray r):
    """(X[:, columns] - shift).T @ r."""
    return column_sums(view(X, columns, shift), r, None, False)


def moments(
    cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift, cnp.ndarray r, cnp.ndarray weights
):
    """The rows r @ Z, weights @ Z and weights @ Z**2, for Z = X[:, columns] - shift."""
    return column_sums(view(X, columns, shift), r, weights, True).reshape(3, -1)


cdef struct Fused:
    Job product, sums
    Py_ssize_t height  # of a piece


cdef void residual_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Fused* fused = <Fused*>argument
    cdef Job sums = fused.sums
    cdef Job* job = &fused.product
    cdef double* r = job.out
    cdef double heavy[SPAN]
    cdef Py_ssize_t i, block, height = fused.product.height
    cdef Block b
    b.left, b.right, b.out = 0, sums.X.p, sums.out + index * sums.X.p
    for block in range(index * fused.height // height, (index + 1) * fused.height // height):
        b.top, b.bottom = block * height, min((block + 1) * height, sums.X.n)
        if b.top >= b.bottom:
            return
        if has_short_rows(&sums.X) and sums.X.single:
            any_short_rows(RESIDUALS, job, <const float*>sums.X.data, &b)
            continue
        if has_short_rows(&sums.X):
            any_short_rows(RESIDUALS, job, <const double*>sums.X.data, &b)
            continue
        matvec_task(job, block, slot)
        for i in range(b.top, b.bottom):
            r[i] = ((0 if job.y == NULL else job.y[i]) - r[i]) + job.offset
            heavy[i - b.top] = r[i] if job.weights == NULL else r[i] * job.weights[i]
        sums.vector = &heavy[0] - b.top
        if sums.X.single:
            sum_block(&sums, <const float*>sums.X.data, &b)
        else:
            sum_block(&sums, <const double*>sums.X.data, &b)


def residual(
    cnp.ndarray X,
    cnp.ndarray columns,
    cnp.ndarray shift,
    cnp.ndarray y,
    cnp.ndarray w,
    double offset,
    cnp.ndarray weights,
):
    """r = y - Z @ w + offset and Z.T @ (weights * r), for at most SPAN columns Z.

    y may be None for zeros. Each block of rows is read for the second time from the cache.
    """
    cdef Fused fused
    cdef View v = view(X, columns, shift)
    cdef Py_ssize_t height = min(SPAN, vectors.padded(CACHED_ENTRIES // max(v.p, 1)))
    fused.height = height * ceil_div(v.n, height * MAX_PIECES)
    cdef Py_ssize_t pieces = ceil_div(v.n, fused.height)
    r, out = np.empty(v.n), np.zeros((pieces, v.p))
    fused.product = Job(
        v, doubles(w), doubles(weights), False, False, doubles(r), height, v.p, doubles(y), offset
    )
    fused.sums = Job(v, NULL, NULL, False, False, doubles(out), height, v.p, NULL, 0)
    with nogil:
        run(residual_task, &fused, pieces, threads_for(2 * NANOSECONDS_PER_ENTRY * v.n * v.p))
    return r, out.sum(axis=0)
