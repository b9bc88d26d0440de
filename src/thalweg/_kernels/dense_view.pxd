# How the kernels see a dense matrix, and the data of a NumPy array.

cimport numpy as cnp


# Chosen columns of a C- or Fortran-contiguous matrix, each less a constant.
cdef struct View:
    const void* data
    bint single  # float32, not float64
    bint by_rows
    Py_ssize_t stride  # between rows if by_rows, else between columns
    Py_ssize_t n, p
    const Py_ssize_t* columns  # NULL for all, in order
    const double* shift  # one for each chosen column


cdef inline double* doubles(cnp.ndarray array) noexcept:
    return NULL if array is None else <double*>cnp.PyArray_DATA(array)


cdef inline View view(cnp.ndarray X, cnp.ndarray columns, cnp.ndarray shift) noexcept:
    cdef View v
    v.data = cnp.PyArray_DATA(X)
    v.single = cnp.PyArray_ITEMSIZE(X) == 4
    v.by_rows = not cnp.PyArray_IS_F_CONTIGUOUS(X)
    v.n, v.p = cnp.PyArray_DIM(X, 0), cnp.PyArray_DIM(shift, 0)
    v.stride = cnp.PyArray_DIM(X, v.by_rows)
    v.columns = NULL if columns is None else <Py_ssize_t*>cnp.PyArray_DATA(columns)
    v.shift = doubles(shift)
    return v


cdef inline Py_ssize_t source(const View* v, Py_ssize_t j) noexcept nogil:
    return j if v.columns == NULL else v.columns[j]
