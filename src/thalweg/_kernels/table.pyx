"""Products with a sparse table: a few numeric columns, and dummies for the levels of some factors.

The numeric columns are held dense. A dummy has one value, so a row needs only the positions of its
dummies, padded to a common width. A pass then reads about half of the bytes of CSR, and its loops
have fixed lengths. Vectors are contiguous float64.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.sparse_lines cimport index_t
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport axpy, ceil_div, dot, real

cnp.import_array()

cdef enum:
    # Rows that are stored together, column by column. Their sums stay in the first-level cache.
    BLOCK = 256
    # Blocks in one task, and the most tasks in a pass.
    TASK_BLOCKS = 16
    MAX_PIECES = 64
    # A piece has its own copy of the column sums, so it needs this many entries for each.
    ENTRIES_PER_OUTPUT = 12
    # Entries between the sums of two pieces, so that no two threads write to one cache line.
    APART = 64
    # Blocks from which the numeric columns and the width are first guessed.
    SAMPLED_BLOCKS = 8

cdef enum Operation:
    MATVEC
    RMATVEC
    NORMAL
    MOMENTS

cdef double NANOSECONDS_PER_ENTRY = 0.3
# A table may have this many places for each entry of the matrix. It is then at most as large.
cdef double MAX_PADDING = 1.5

cdef struct Layout:
    Py_ssize_t n, p, numeric, width
    const Py_ssize_t* columns  # of the numeric ones
    double* numbers  # for each block, each numeric column in turn
    int32_t* dummies  # for each row, `width` columns. Those from p on are padding.

cdef struct Job:
    Layout X
    Operation operation
    Py_ssize_t pieces, outputs
    const double* w
    const double* r
    const double* weights
    double* out

cdef struct Filling:
    Layout X
    const void* data
    const void* indices
    const Py_ssize_t* indptr
    bint single, long_indices
    Py_ssize_t stride  # between the blocks that are visited
    const int32_t* places  # of each column among the numeric ones, or -1
    double* ranges  # for each thread, the least and the greatest value of each dummy
    Py_ssize_t* widths  # for each thread, the most dummies in a row


cdef inline void fill_block(
    Filling* job, const real* data, const index_t* indices, Py_ssize_t index, int slot
) noexcept nogil:
    cdef Py_ssize_t i, e, column, count, width = job.X.width, p = job.X.p, widest = 0
    cdef Py_ssize_t top = index * job.stride * BLOCK
    cdef double* numbers = job.X.numbers + index * BLOCK * job.X.numeric
    cdef int32_t* dummies = job.X.dummies + index * BLOCK * width
    cdef double* ranges = job.ranges + 2 * p * slot
    cdef double value
    memset(numbers, 0, BLOCK * job.X.numeric * sizeof(double))
    for i in range(min(BLOCK, job.X.n - top)):
        count = 0
        for e in range(job.indptr[top + i], job.indptr[top + i + 1]):
            column = indices[e]
            if job.places[column] >= 0:
                numbers[job.places[column] * BLOCK + i] = data[e]
                continue
            value = data[e]  # NaN counts as varying, since a numeric column can hold it
            ranges[2 * column] = min(ranges[2 * column], value if value == value else -INFINITY)
            ranges[2 * column + 1] = max(ranges[2 * column + 1], value if value == value else 0)
            if count < width:
                dummies[i * width + count] = <int32_t>column
            count += 1
        widest = max(widest, count)
        for e in range(count, width):
            dummies[i * width + e] = <int32_t>(p + e)
    if widest > job.widths[slot]:
        job.widths[slot] = widest


cdef void fill_task(void* argument, Py_ssize_t task, int slot) noexcept nogil:
    cdef Filling* job = <Filling*>argument
    cdef Py_ssize_t index, blocks = ceil_div(job.X.n, BLOCK * job.stride)
    for index in range(task * TASK_BLOCKS, min((task + 1) * TASK_BLOCKS, blocks)):
        if job.single and job.long_indices:
            fill_block(job, <const float*>job.data, <const int64_t*>job.indices, index, slot)
        elif job.single:
            fill_block(job, <const float*>job.data, <const int32_t*>job.indices, index, slot)
        elif job.long_indices:
            fill_block(job, <const double*>job.data, <const int64_t*>job.indices, index, slot)
        else:
            fill_block(job, <const double*>job.data, <const int32_t*>job.indices, index, slot)


cdef inline void visit(
    const Job* job, Py_ssize_t top, Py_ssize_t n, Py_ssize_t width, double* out
) noexcept nogil:
    """One block. For MOMENTS, `out` has the products and the sums in pairs, then the squares."""
    cdef const double* numbers = job.X.numbers + top * job.X.numeric
    cdef const int32_t* dummies = job.X.dummies + top * width
    cdef const double* w = job.w
    cdef double r[BLOCK]
    cdef double weights[BLOCK]
    cdef double heavy[BLOCK]
    cdef double value, weight
    cdef Py_ssize_t i, j, column
    if job.operation == MATVEC or job.operation == NORMAL:
        for i in range(n):
            value = 0
            for j in range(width):
                value += w[dummies[i * width + j]]
            r[i] = value
        for j in range(job.X.numeric):
            axpy(w[job.X.columns[j]], numbers + j * BLOCK, r, n)
        for i in range(n if job.weights else 0):
            r[i] *= job.weights[top + i]
    else:
        memcpy(r, job.r + top, n * sizeof(double))
    if job.operation == MATVEC:
        memcpy(out + top, r, n * sizeof(double))
    elif job.operation == MOMENTS:
        for i in range(n):
            weights[i] = job.weights[top + i] if job.weights else 1
        for i in range(n):
            value, weight = r[i], weights[i]
            for j in range(width):
                column = 2 * dummies[i * width + j]
                out[column], out[column + 1] = out[column] + value, out[column + 1] + weight
        for j in range(job.X.numeric):
            for i in range(n):
                heavy[i] = weights[i] * numbers[j * BLOCK + i]
            out[2 * job.X.columns[j]] += dot(numbers + j * BLOCK, r, n)
            out[2 * job.X.columns[j] + 1] += dot(numbers + j * BLOCK, weights, n)
            out[2 * (job.X.p + width) + j] += dot(numbers + j * BLOCK, heavy, n)
    else:
        for i in range(n):
            value = r[i]
            for j in range(width):
                out[dummies[i * width + j]] += value
        for j in range(job.X.numeric):
            out[job.X.columns[j]] += dot(numbers + j * BLOCK, r, n)


cdef void task(void* argument, Py_ssize_t piece, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t block, top, n, width = job.X.width, blocks = ceil_div(job.X.n, BLOCK)
    cdef double* out = job.out + piece * (job.outputs + APART) if job.outputs else job.out
    memset(out, 0, job.outputs * sizeof(double))
    for block in range(blocks * piece // job.pieces, blocks * (piece + 1) // job.pieces):
        top, n = block * BLOCK, min(BLOCK, job.X.n - block * BLOCK)
        if width == 1:  # a constant width unrolls the shortest loops
            visit(job, top, n, 1, out)
        elif width == 2:
            visit(job, top, n, 2, out)
        elif width == 3:
            visit(job, top, n, 3, out)
        elif width == 4:
            visit(job, top, n, 4, out)
        else:
            visit(job, top, n, width, out)


cdef class Table:
    cdef Layout X
    cdef cnp.ndarray columns, numbers, dummies
    cdef cnp.ndarray values  # of each dummy, and 1 for the numeric columns

    @staticmethod
    def of(rows, Py_ssize_t p):
        """From the `Lines` of a CSR matrix with p columns; None if it is no such table."""
        cdef Table table = Table()
        cdef Py_ssize_t n = len(rows.indptr) - 1, width = 0
        cdef double places = MAX_PADDING * rows.indptr[n] / n
        sparsely = max(1, n // (BLOCK * SAMPLED_BLOCKS))
        numeric = np.zeros(p, bool)
        # The numeric columns of a sample, then its width. Other rows may add to both.
        for stride in sparsely, sparsely, 1, 1, 1:
            if np.count_nonzero(numeric) + width > places or p + width >= 2**30:
                return None
            varying, widest = table.fill(rows, numeric, width, stride)
            if varying.any():
                numeric |= varying
            elif stride == 1 and widest <= width:
                return table
            else:
                width = widest
        return None

    cdef tuple fill(self, rows, numeric, Py_ssize_t width, Py_ssize_t stride):
        """Copy one block in `stride`. Returns which other columns vary, and the width needed."""
        cdef Py_ssize_t n = len(rows.indptr) - 1, p = len(numeric)
        cdef Py_ssize_t blocks = ceil_div(n, BLOCK * stride)
        cdef int threads = threads_for(3 * NANOSECONDS_PER_ENTRY * rows.indptr[n] / stride)
        self.columns = np.flatnonzero(numeric)
        self.numbers = np.empty(blocks * BLOCK * len(self.columns))
        self.dummies = np.empty(blocks * BLOCK * width, np.int32)
        self.X = Layout(
            n, p, len(self.columns), width, <Py_ssize_t*>cnp.PyArray_DATA(self.columns),
            doubles(self.numbers), <int32_t*>cnp.PyArray_DATA(self.dummies),
        )
        places = np.full(p, -1, np.int32)
        places[self.columns] = np.arange(len(self.columns))
        ranges, widths = np.empty((threads, p, 2)), np.zeros(threads, np.intp)
        ranges[..., 0], ranges[..., 1] = np.inf, -np.inf
        cdef Filling job = Filling(
            self.X, cnp.PyArray_DATA(rows.data), cnp.PyArray_DATA(rows.indices),
            <Py_ssize_t*>cnp.PyArray_DATA(rows.indptr), rows.data.itemsize == 4,
            rows.indices.itemsize == 8, stride, <int32_t*>cnp.PyArray_DATA(places),
            doubles(ranges), <Py_ssize_t*>cnp.PyArray_DATA(widths),
        )
        with nogil:
            run(fill_task, &job, ceil_div(blocks, TASK_BLOCKS), threads)
        least, greatest = ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)
        self.values = np.where(least == greatest, least, 1)
        return least < greatest, widths.max()

    cdef cnp.ndarray apply(self, Operation operation, w, r, weights, Py_ssize_t outputs):
        """The sums of a pass that takes each dummy for 1; or without `outputs`, its rows."""
        cdef Py_ssize_t piece, entries = self.X.n * (self.X.numeric + self.X.width)
        cdef Py_ssize_t pieces = self.X.n // (BLOCK * TASK_BLOCKS)
        # An even number if more than one. It does not depend on the threads, so no sum does.
        pieces = min(pieces, entries // (ENTRIES_PER_OUTPUT * outputs + 1), MAX_PIECES)
        pieces = max(1, pieces // 2 * 2)
        if w is not None:
            w = np.concatenate([w * self.values, np.zeros(self.X.width)])
        out = np.empty(pieces * (outputs + APART) if outputs else self.X.n)
        cdef Job job = Job(
            self.X, operation, pieces, outputs, doubles(w), doubles(r), doubles(weights),
            doubles(out),
        )
        with nogil:
            run(task, &job, pieces, threads_for(NANOSECONDS_PER_ENTRY * entries))
            for piece in range(1, pieces):
                axpy(1, job.out + piece * (outputs + APART), job.out, outputs)
        return out

    def gather(self, w):
        """X @ w."""
        return self.apply(MATVEC, w, None, None, 0)

    def scatter(self, r):
        """X.T @ r."""
        return self.apply(RMATVEC, None, r, None, self.X.p + self.X.width)[:self.X.p] * self.values

    def normal(self, w, weights):
        """X.T @ (weights * (X @ w))."""
        sums = self.apply(NORMAL, w, None, weights, self.X.p + self.X.width)
        return sums[:self.X.p] * self.values

    def moments(self, r, weights):
        """r @ X, weights @ X and weights @ X**2."""
        cdef Py_ssize_t p = self.X.p, pairs = 2 * (p + self.X.width)
        out = self.apply(MOMENTS, None, r, weights, pairs + self.X.numeric)
        sums = out[1:2 * p:2] * self.values
        squares = sums * self.values
        squares[self.columns] = out[pairs:pairs + self.X.numeric]
        return out[:2 * p:2] * self.values, sums, squares
