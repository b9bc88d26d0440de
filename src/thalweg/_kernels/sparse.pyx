"""Passes over a compressed sparse matrix, seen as lines: the rows of CSR or the columns of CSC.

Values are float32 or float64, indices int32 or int64, pointers intp, and vectors contiguous
float64. Lines need not be sorted. Only `inspect` may be given indices that are out of range.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.sparse_lines cimport gather, index_t, scatter
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport axpy, ceil_div, prefetch, real

cnp.import_array()

include "sparse_loops.pxi"

cdef enum:
    # Entries in one task, and the most tasks in a pass.
    TASK_ENTRIES = 16384
    MAX_PIECES = 64
    # A piece that needs its own copy of the output must have this many entries for each of its own.
    ENTRIES_PER_OUTPUT = 8
    # Products in one task of the Gram matrix, few enough to look for Ctrl-C in between.
    GRAM_TASK = 400000000
    # Each such task scans all entries, so beyond two they have this many products for each.
    PRODUCTS_PER_SCAN = 8

cdef double NANOSECONDS_PER_ENTRY = 0.5


cdef Py_ssize_t* integers(cnp.ndarray array) noexcept:
    return NULL if array is None else <Py_ssize_t*>cnp.PyArray_DATA(array)


cdef class Lines:
    """A compressed matrix: line i holds data[indptr[i]:indptr[i + 1]], and is `length` long."""

    cdef readonly cnp.ndarray data, indices, indptr
    cdef Job blank
    cdef Py_ssize_t entries
    cdef int threads

    def __init__(self, cnp.ndarray data, cnp.ndarray indices, cnp.ndarray indptr, length):
        self.data, self.indices, self.indptr = data, indices, indptr
        self.blank.data, self.blank.indices = cnp.PyArray_DATA(data), cnp.PyArray_DATA(indices)
        self.blank.single, self.blank.long_indices = data.itemsize == 4, indices.itemsize == 8
        self.blank.indptr, self.blank.count = integers(indptr), len(indptr) - 1
        self.blank.length = length
        self.entries = self.blank.entries = self.blank.indptr[self.blank.count]
        self.threads = threads_for(NANOSECONDS_PER_ENTRY * self.entries)

    cdef Py_ssize_t pieces(self, Py_ssize_t outputs) noexcept:
        """An even number if more than one. It does not depend on the threads, so no sum does."""
        cdef Py_ssize_t most = self.entries // max(TASK_ENTRIES, ENTRIES_PER_OUTPUT * outputs)
        return max(1, min(most, MAX_PIECES) // 2 * 2)

    cdef int start(self, Job* job, Operation operation, Py_ssize_t pieces) except -1:
        job.operation, job.pieces = operation, pieces
        with nogil:
            return run(task, job, pieces, self.threads)

    cdef scattered(self, Job* job, Operation operation, Py_ssize_t rows, Py_ssize_t pieces=0):
        job.outputs = rows * job.length
        pieces = pieces or self.pieces(job.outputs)
        out = np.empty((pieces, job.outputs + APART))
        job.out = doubles(out)
        self.start(job, operation, pieces)
        if pieces == 1:
            return out[0, :job.outputs]
        with nogil:
            run(total_task, job, ceil_div(job.outputs, STRETCH), self.threads)
        return out[0, :job.outputs].copy()

    def inspect(self):
        """Whether an index is out of range, and if none is, whether one repeats within a line."""
        cdef Job job = self.blank
        cdef Py_ssize_t pieces = self.pieces(0)
        found = np.zeros(pieces, dtype=np.intp)
        job.counts = integers(found)
        self.start(&job, INSPECT, pieces)
        worst = found.max()
        if worst != UNSORTED:
            return worst == OUT_OF_RANGE, False
        pieces = self.pieces(job.length)
        found, seen = np.zeros(pieces, dtype=np.intp), np.full((pieces, job.length), -1, np.intp)
        job.counts, job.cursors = integers(found), integers(seen)
        self.start(&job, FIND_REPEATS, pieces)
        return False, bool(found.any())

    def gather(self, cnp.ndarray vector):
        """The product of each line with `vector`."""
        cdef Job job = self.blank
        out = np.empty(job.count)
        job.vector, job.out = doubles(vector), doubles(out)
        self.start(&job, GATHER, self.pieces(0))
        return out

    def scatter(self, cnp.ndarray vector):
        """The sum of the lines, each times its entry of `vector`."""
        cdef Job job = self.blank
        job.vector = doubles(vector)
        return self.scattered(&job, SCATTER, 1)

    def normal(self, cnp.ndarray vector, cnp.ndarray weights):
        """scatter(weights * gather(vector)), in one pass."""
        cdef Job job = self.blank
        job.vector, job.weights = doubles(vector), doubles(weights)
        return self.scattered(&job, NORMAL, 1)

    def moments(self, cnp.ndarray r, cnp.ndarray weights, bint by_rows):
        """The rows r @ X, weights @ X and weights @ X**2. The lines are X's rows or columns."""
        cdef Job job = self.blank
        job.vector, job.weights = doubles(r), doubles(weights)
        if by_rows:
            out = self.scattered(&job, SCATTER_MOMENTS, 3).reshape(job.length, 3)
        else:
            out = np.empty((job.count, 3))
            job.out = doubles(out)
            self.start(&job, GATHER_MOMENTS, self.pieces(0))
        return np.ascontiguousarray(out.T)

    def gram(self, cnp.ndarray weights, Py_ssize_t start):
        """X[:, start:].T @ diag(weights) @ X, where the lines are X's rows."""
        cdef Job job = self.blank
        cdef Py_ssize_t i, j, size = job.length
        cdef Py_ssize_t pieces = self.pieces(size * size // 4)  # each entry has several products
        if start == 0 and pieces > 1:  # each piece of the rows sums its own
            job.weights = doubles(weights)
            half = self.scattered(&job, OUTER_PRODUCTS, size, pieces).reshape(size, size)
            return half + half.T - np.diag(half.diagonal())
        out = np.zeros((size - start, size))
        bounds, per_entry = self.gram_tasks(start)
        cdef bint whole = per_entry < PRODUCTS_PER_SCAN / 2.0
        if whole and self.threads == 1:  # no sum depends on the tasks then
            bounds = np.array([start, size], np.intp)
        shape = self.threads, 2 * (size + 1)
        values, positions = np.empty(shape), np.empty(shape, np.int64)
        job.weights, job.out, job.places = doubles(weights), doubles(out), integers(bounds)
        job.new_data, job.new_indices = cnp.PyArray_DATA(values), cnp.PyArray_DATA(positions)
        self.start(&job, WHOLE_GRAM if whole else GRAM, len(bounds) - 1)
        cdef double* square = job.out + start
        with nogil:
            for i in range(size - start):
                for j in range(i):
                    square[i * size + j] += 0 if whole else square[j * size + i]
                    square[j * size + i] = square[i * size + j]
        return out

    cdef tuple gram_tasks(self, Py_ssize_t start):
        """Where tasks of about equal work begin and end, and the products for each entry of X."""
        cdef Py_ssize_t size = self.blank.length
        if self.pieces(0) == 1:
            return np.array([start, size], np.intp), self.entries / (2.0 * self.blank.count)
        sample = self.indices[:self.entries:self.entries // TASK_ENTRIES | 1]
        # The products among the first columns go with the square of their entries.
        shares = (np.cumsum(np.bincount(sample + 1, minlength=size + 1)) / len(sample)) ** 2
        cdef double per_entry = (1 - shares[start]) * self.entries / self.blank.count / 2
        tasks = min(per_entry / PRODUCTS_PER_SCAN, MAX_PIECES)
        tasks = max(tasks, per_entry * self.entries / GRAM_TASK)
        goals = np.linspace(shares[start], 1, 2 * int(tasks / 2 + 1), endpoint=False)[1:]
        inner = np.searchsorted(shares, goals).clip(start, size)
        return np.concatenate([[start], inner, [size]], dtype=np.intp), per_entry

    def select(self, cnp.ndarray positions):
        """The same lines, with only these distinct positions, renumbered in the order given."""
        cdef Job job = self.blank
        places = np.full(job.length, -1, np.intp)
        places[positions] = np.arange(len(positions))
        indptr = np.zeros(job.count + 1, np.intp)
        job.places, job.counts = integers(places), integers(indptr) + 1
        self.start(&job, COUNT_SELECTED, self.pieces(0))
        cdef Lines result = self.allocate(&job, np.cumsum(indptr, out=indptr), len(positions))
        job.cursors = integers(indptr)
        self.start(&job, COPY_SELECTED, self.pieces(0))
        return result

    def transpose(self, cnp.ndarray lines):
        """The transpose of these distinct lines, in the order given."""
        cdef Job job = self.blank
        sizes = np.zeros(len(lines) + 1, np.intp)
        np.cumsum(self.indptr[lines + 1] - self.indptr[lines], out=sizes[1:])
        cdef Py_ssize_t pieces = min(self.threads, self.pieces(job.length))
        counts = np.zeros((pieces, job.length), np.intp)
        job.places, job.count, job.sizes = integers(lines), len(lines), integers(sizes)
        job.counts = integers(counts)
        self.start(&job, COUNT_TRANSPOSED, pieces)
        indptr = np.zeros(job.length + 1, np.intp)
        np.cumsum(counts.sum(axis=0), out=indptr[1:])
        cursors = indptr[:job.length] + (np.cumsum(counts, axis=0) - counts)
        cdef Lines result = self.allocate(&job, indptr, len(lines))
        job.cursors = integers(cursors)
        self.start(&job, COPY_TRANSPOSED, pieces)
        return result

    cdef Lines allocate(self, Job* job, cnp.ndarray indptr, Py_ssize_t length):
        entries = indptr[len(indptr) - 1]
        data, indices = np.empty(entries, self.data.dtype), np.empty(entries, self.indices.dtype)
        job.new_data, job.new_indices = cnp.PyArray_DATA(data), cnp.PyArray_DATA(indices)
        return Lines(data, indices, indptr, length)
