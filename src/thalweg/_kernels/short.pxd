"""Arrays through NumPy's C interface, for loops that are shorter than a call to NumPy."""

cimport numpy as cnp


cdef inline cnp.ndarray floats(values):
    """C-contiguous and float64, without a copy if they are that already."""
    return cnp.PyArray_FROMANY(values, cnp.NPY_DOUBLE, 0, 0, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline cnp.ndarray new_vector(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, False)


cdef inline cnp.ndarray new_mask(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_BOOL, False)


cdef inline cnp.npy_bool* flags(cnp.ndarray mask) noexcept:
    return <cnp.npy_bool*>cnp.PyArray_DATA(mask)
