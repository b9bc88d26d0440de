"""Products with a table: a few numeric columns, and dummies for the levels of some factors.

The numeric columns are held dense. A dummy has one value, so a row needs only the positions of its
dummies, padded to a common width. A pass then reads about half of the bytes of CSR, or a small
share of those of a dense array, and its loops have fixed lengths. Vectors are contiguous.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from thalweg._kernels.dense_view cimport View, doubles, view
from thalweg._kernels.sparse_lines cimport index_t
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    aligned,
    axpy,
    ceil_div,
    dot,
    lowest_bit,
    padded,
    prefetch,
    real,
    vec,
)

cnp.import_array()

cdef enum:
    # Rows that are stored together, column by column. Their sums stay in the first-level cache.
    BLOCK = 256
    # Blocks in one task, and the most tasks in a pass.
    TASK_BLOCKS = 16
    MAX_PIECES = 64
    # A piece has its own copy of the column sums, so it needs this many entries for each.
    ENTRIES_PER_OUTPUT = 12
    # So does a stretch of blocks, whose m equal terms may round by m eps. In a Gram matrix that
    # would pass for a pivot, so its stretches are shorter.
    ENTRIES_PER_GRAM_OUTPUT = 2
    # Entries between the sums of two pieces, so that no two threads write to one cache line.
    APART = 64
    # With more places in a row, the copy and its Gram matrix take longer than they save.
    MAX_PLACES = 40
    # Entries of a dense matrix that are fetched ahead.
    AHEAD = 1024
    # Blocks from which the numeric columns and the width are first guessed.
    SAMPLED_BLOCKS = 8

cdef enum Operation:
    MATVEC
    SQUARES
    RMATVEC
    NORMAL
    MOMENTS
    GRAM

cdef double NANOSECONDS_PER_ENTRY = 0.3

cdef struct Layout:
    Py_ssize_t n, p, numeric, width
    const Py_ssize_t* columns  # of the numeric ones
    double* numbers  # for each block, each numeric column in turn
    int32_t* dummies  # for each row, `width` columns. Those from p on are padding.

cdef struct Job:
    Layout X
    Operation operation
    Py_ssize_t pieces, outputs, stretch
    const double* w
    const double* r
    const double* weights
    double* out
    double* scratch
    Py_ssize_t lines, scratch_size  # each thread has room for lines, then for a stretch's sums

include "table_filling.pxi"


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
    cdef const double* x
    cdef double value, weight
    cdef bint squared = job.operation == SQUARES
    cdef Py_ssize_t i, j, column
    if job.operation in (MATVEC, SQUARES, NORMAL):
        for i in range(n):
            value = 0
            for j in range(width):
                value += w[dummies[i * width + j]]
            r[i] = value
        for j in range(job.X.numeric):
            x, value = numbers + j * BLOCK, w[job.X.columns[j]]
            for i in range(n):
                r[i] += value * (x[i] * x[i] if squared else x[i])
        for i in range(n if job.weights else 0):
            r[i] *= job.weights[top + i]
    else:
        memcpy(r, job.r + top, n * sizeof(double))
    if job.operation in (MATVEC, SQUARES):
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


cdef inline void add_gram(
    const Job* job, Py_ssize_t top, Py_ssize_t n, Py_ssize_t width, double* out, double* lines
) noexcept nogil:
    """`out` has each column's products with the numeric ones, 1 and y; then the pairs of dummies.

    `lines` is room for the weights times those, row by row.
    """
    cdef Py_ssize_t i, j, k, numeric = job.X.numeric, size = job.X.p + width
    cdef Py_ssize_t length = padded(numeric + 2)
    cdef const double* numbers = job.X.numbers + top * numeric
    cdef const int32_t* dummies = job.X.dummies + top * width
    cdef const Py_ssize_t* columns = job.X.columns
    cdef const double* x
    cdef double* pairs = out + size * length
    cdef double* to
    cdef double weights[BLOCK]
    cdef double heavy[BLOCK]
    cdef double product
    for i in range(n):
        weights[i] = job.weights[top + i] if job.weights else 1
    for j in range(numeric + 2):
        x = numbers + j * BLOCK if j < numeric else job.r + top
        for i in range(n):
            heavy[i] = weights[i] if j == numeric else weights[i] * x[i]
        for i in range(n):
            lines[i * length + j] = heavy[i]
        for k in range(min(j + 1, numeric)):
            product = dot(numbers + k * BLOCK, heavy, n)
            out[columns[k] * length + j] += product
            if k < j < numeric:
                out[columns[j] * length + k] += product
    for i in range(n):
        product = weights[i]
        if product == 0:
            continue
        for j in range(width):
            to = out + dummies[i * width + j] * length
            for k in range(length // LANES):
                (<vec*>to)[k] += (<vec*>(lines + i * length))[k]
            to = pairs + dummies[i * width + j] * size
            for k in range(j):
                to[dummies[i * width + k]] += product


cdef inline void add_block(
    const Job* job, Py_ssize_t block, Py_ssize_t width, double* out, int slot
) noexcept nogil:
    cdef Py_ssize_t top = block * BLOCK, n = min(BLOCK, job.X.n - top)
    if job.operation == GRAM:
        add_gram(job, top, n, width, out, job.scratch + slot * job.scratch_size)
    else:
        visit(job, top, n, width, out)


cdef void task(void* argument, Py_ssize_t piece, int slot) noexcept nogil:
    """Long sums of equal terms would round one way, so stretches of blocks are summed apart."""
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t block, width = job.X.width, blocks = ceil_div(job.X.n, BLOCK)
    cdef Py_ssize_t first = blocks * piece // job.pieces, last = blocks * (piece + 1) // job.pieces
    cdef double* sums = job.out + piece * (job.outputs + APART) if job.outputs else job.out
    cdef double* out = sums
    memset(sums, 0, job.outputs * sizeof(double))
    if job.outputs and last - first > job.stretch:
        out = job.scratch + slot * job.scratch_size + job.lines
    for block in range(first, last):
        if out != sums and (block - first) % job.stretch == 0:
            memset(out, 0, job.outputs * sizeof(double))
        if width == 1:  # a constant width unrolls the shortest loops
            add_block(job, block, 1, out, slot)
        elif width == 2:
            add_block(job, block, 2, out, slot)
        elif width == 3:
            add_block(job, block, 3, out, slot)
        elif width == 4:
            add_block(job, block, 4, out, slot)
        else:
            add_block(job, block, width, out, slot)
        if out != sums and ((block + 1 - first) % job.stretch == 0 or block + 1 == last):
            axpy(1, out, sums, job.outputs)


cdef Table tabulate(Filling* job, double entries, origins, double places):
    """Each attempt finds columns that vary, or else the width that the others need."""
    cdef Table table = Table()
    cdef Py_ssize_t width = 0, n = job.X.n
    one_block, sample, every_block = n, max(1, n // (BLOCK * SAMPLED_BLOCKS)), 1
    numeric = np.zeros(job.X.p, bool)
    for stride in [one_block] + 2 * [sample] + 3 * [every_block]:
        if np.count_nonzero(numeric) + width > min(places, MAX_PLACES):
            return None
        job.stride = stride
        varying, widest = table.fill(job, numeric, width, entries / stride, origins)
        if varying.any():
            numeric |= varying
        elif stride == every_block and widest <= width:
            return table
        else:
            width = max(width, widest)
    return None


def of_sparse(rows, Py_ssize_t p, double places):
    """From the `Lines` of a CSR matrix with p columns.

    A row takes a place for each numeric column and each dummy. With more `places`, this is None.
    """
    cdef Filling job
    job.dense.data, job.indptr = NULL, <Py_ssize_t*>cnp.PyArray_DATA(rows.indptr)
    job.data, job.indices = cnp.PyArray_DATA(rows.data), cnp.PyArray_DATA(rows.indices)
    job.single, job.long_indices = rows.data.itemsize == 4, rows.indices.itemsize == 8
    job.X.n, job.X.p = len(rows.indptr) - 1, p
    return tabulate(&job, 3 * rows.indptr[job.X.n], 0.0, places) if p < 2**30 else None


def of_dense(cnp.ndarray X, cnp.ndarray shift, cnp.ndarray origins, double places):
    """The same for the numeric columns of X - shift, and the dummies of X - origins."""
    cdef Filling job
    job.dense, job.origins = view(X, None, shift), doubles(origins)
    job.X.n, job.X.p = job.dense.n, job.dense.p
    return tabulate(&job, X.size, origins, places)


cdef class Table:
    cdef Layout X
    cdef readonly cnp.ndarray columns  # the numeric ones
    cdef cnp.ndarray numbers, dummies
    cdef readonly cnp.ndarray values  # of each dummy, and 1 for the numeric columns

    @property
    def width(self):
        """The places for dummies in each row."""
        return self.X.width

    cdef tuple fill(self, Filling* job, numeric, Py_ssize_t width, double entries, origins):
        """Copy one block in `stride`. Returns which other columns vary, and the width needed."""
        cdef Py_ssize_t p = job.X.p, blocks = ceil_div(job.X.n, BLOCK * job.stride)
        cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * entries)
        self.columns = np.flatnonzero(numeric)
        self.numbers = self.dummies = None
        self.numbers = np.empty(blocks * BLOCK * len(self.columns))
        self.dummies = np.empty(blocks * BLOCK * width, np.int32)
        self.X = job.X = Layout(
            job.X.n, p, len(self.columns), width, <Py_ssize_t*>cnp.PyArray_DATA(self.columns),
            doubles(self.numbers), <int32_t*>cnp.PyArray_DATA(self.dummies),
        )
        positions = np.full(p, -1, np.int32)
        positions[self.columns] = np.arange(len(self.columns))
        flags = (~numeric).astype(np.uint64) << (np.arange(p, dtype=np.uint64) & 63)
        patterns, widths = np.zeros((threads, 2, p + APART), np.uint64), np.zeros(threads, np.intp)
        patterns[:, 1] = ~np.uint64(0)
        job.positions = <int32_t*>cnp.PyArray_DATA(positions)
        job.flags = <uint64_t*>cnp.PyArray_DATA(flags)
        job.patterns = <uint64_t*>cnp.PyArray_DATA(patterns)
        job.widths = <Py_ssize_t*>cnp.PyArray_DATA(widths)
        with nogil:
            run(fill_task, job, ceil_div(blocks, TASK_BLOCKS), threads)
        either = np.bitwise_or.reduce(patterns[:, 0, :p])
        both = np.bitwise_and.reduce(patterns[:, 1, :p])
        self.values = np.subtract(either.view(float), origins, np.zeros(p), where=either == both)
        self.values[self.columns] = 1
        return (either & ~both != 0) & ~numeric, widths.max()

    def with_shift(self, cnp.ndarray X, cnp.ndarray shift):
        """The same dummies, beside the numeric columns of X - shift."""
        cdef Table table = Table()
        cdef Filling job
        table.X, table.columns, table.values = self.X, self.columns, self.values
        table.dummies, table.numbers = self.dummies, np.empty_like(self.numbers)
        table.X.numbers = doubles(table.numbers)
        job.X, job.dense, job.stride = table.X, view(X, None, shift), 1
        cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * self.X.n * self.X.p)
        with nogil:
            run(numbers_task, &job, ceil_div(job.X.n, BLOCK), threads)
        return table

    cdef cnp.ndarray apply(self, Operation operation, w, r, weights, Py_ssize_t outputs):
        """The sums of a pass that takes each dummy for 1; or without `outputs`, its rows."""
        cdef Py_ssize_t piece, work = self.X.numeric + self.X.width + 1, lines = 0, apart = 0
        if operation == GRAM:
            work, lines = work * (2 + self.X.width // 2), BLOCK * padded(self.X.numeric + 2)
        outputs = padded(outputs)
        cdef Py_ssize_t pieces = min(self.X.n // (BLOCK * TASK_BLOCKS), MAX_PIECES)
        # An even number if more than one. It does not depend on the threads, so no sum does.
        pieces = min(pieces, self.X.n * work // (ENTRIES_PER_OUTPUT * outputs + 1))
        pieces = max(1, pieces // 2 * 2)
        cdef Py_ssize_t each = ENTRIES_PER_GRAM_OUTPUT if lines else ENTRIES_PER_OUTPUT
        cdef Py_ssize_t stretch = 1 + each * outputs // (BLOCK * work)
        cdef int threads = min(threads_for(NANOSECONDS_PER_ENTRY * self.X.n * work), pieces)
        if w is not None:
            w = np.concatenate([w, np.zeros(self.X.width)])
        cdef cnp.ndarray out = np.empty(pieces * (outputs + APART) + 8 if outputs else self.X.n)
        if ceil_div(ceil_div(self.X.n, BLOCK), pieces) > stretch:
            apart = outputs
        scratch = np.empty((threads, lines + apart + APART))
        scratch[:, :lines + 8] = 0  # the lines are padded to whole vectors
        cdef Job job = Job(
            self.X, operation, pieces, outputs, stretch, doubles(w), doubles(r), doubles(weights),
            doubles(out), aligned(doubles(scratch)), lines, lines + apart + APART,
        )
        job.out = aligned(job.out) if outputs else job.out
        with nogil:
            run(task, &job, pieces, threads)
            for piece in range(1, pieces):
                axpy(1, job.out + piece * (outputs + APART), job.out, outputs)
        return out[job.out - doubles(out):] if outputs else out

    def gather(self, w):
        """X @ w."""
        return self.apply(MATVEC, w * self.values, None, None, 0)

    def row_squares(self, factors):
        """X**2 @ factors."""
        return self.apply(SQUARES, factors * self.values * self.values, None, None, 0)

    def scatter(self, r):
        """X.T @ r."""
        return self.apply(RMATVEC, None, r, None, self.X.p + self.X.width)[:self.X.p] * self.values

    def normal(self, w, weights):
        """X.T @ (weights * (X @ w))."""
        sums = self.apply(NORMAL, w * self.values, None, weights, self.X.p + self.X.width)
        return sums[:self.X.p] * self.values

    def moments(self, r, weights):
        """r @ X, weights @ X and weights @ X**2."""
        cdef Py_ssize_t p = self.X.p, pairs = 2 * (p + self.X.width)
        out = self.apply(MOMENTS, None, r, weights, pairs + self.X.numeric)
        sums = out[1:2 * p:2] * self.values
        squares = sums * self.values
        squares[self.columns] = out[pairs:pairs + self.X.numeric]
        return out[:2 * p:2] * self.values, sums, squares

    def gram(self, y, weights):
        """(weights * y) @ X, weights @ X and X.T @ diag(weights) @ X."""
        cdef Py_ssize_t p = self.X.p, size = p + self.X.width, numeric = self.X.numeric
        cdef Py_ssize_t length = padded(numeric + 2)
        out = self.apply(GRAM, None, y, weights, size * (length + size))
        lines = out[:p * length].reshape(p, length)
        pairs = out[size * length:size * (length + size)].reshape(size, size)[:p, :p]
        gram = pairs + pairs.T
        gram.flat[::p + 1] = lines[:, numeric]
        gram[:, self.columns], gram[self.columns] = lines[:, :numeric], lines[:, :numeric].T
        gram *= np.outer(self.values, self.values)
        return lines[:, numeric + 1] * self.values, lines[:, numeric] * self.values, gram
