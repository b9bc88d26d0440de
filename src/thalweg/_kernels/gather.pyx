"""Copies of chosen columns of a dense matrix."""

import numpy as np

cimport numpy as cnp

from thalweg._kernels.dense_view cimport View, view
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport ceil_div, prefetch, real

cnp.import_array()

cdef enum:
    # Rows that are copied side by side: two cache lines of each column.
    COPIED_ROWS = 16

cdef double NANOSECONDS_PER_MISS = 3

cdef struct Copy:
    View X
    void* out


cdef inline void copy_rows(View* v, const real* X, real* out, Py_ssize_t top) noexcept nogil:
    cdef Py_ssize_t i, j, ahead, bottom = min(top + COPIED_ROWS, v.n)
    for j in range(v.p):
        ahead = v.columns[min(j + 2, v.p - 1)]
        for i in range(top, bottom):
            prefetch(X + i * v.stride + ahead)
            out[j * v.n + i] = X[i * v.stride + v.columns[j]]


cdef void copy_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Copy* job = <Copy*>argument
    if job.X.single:
        copy_rows(&job.X, <const float*>job.X.data, <float*>job.out, index * COPIED_ROWS)
    else:
        copy_rows(&job.X, <const double*>job.X.data, <double*>job.out, index * COPIED_ROWS)


def copy_columns(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray out):
    """out[:] = X[:, columns], from C order to Fortran order."""
    cdef Copy job = Copy(view(X, columns, np.empty(len(columns))), cnp.PyArray_DATA(out))
    cdef int threads = threads_for(NANOSECONDS_PER_MISS * job.X.n * job.X.p)
    with nogil:
        run(copy_task, &job, ceil_div(job.X.n, COPIED_ROWS), threads)
