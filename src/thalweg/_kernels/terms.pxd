# What the loss kernels do with terms once they have them: weigh, add and return them.

cimport numpy as cnp
from libc.math cimport isfinite

from thalweg._kernels.vectors cimport real


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype dtype, void* base)


cdef enum:
    # Terms held at once: a block's inputs and outputs stay in the level-1 cache.
    BLOCK = 512
    # Running sums: two of the widest float32 vectors, and the same count at every CPU level.
    LANES = 32

cdef enum Reduction:
    UNKNOWN
    MEAN
    SUM
    NONE


cdef inline void weigh(const real* w, real* terms, real* slopes, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef real weight, term, slope
    for i in range(n):
        weight, term, slope = w[i], terms[i], slopes[i]
        terms[i] = <real>0 if weight == 0 else weight * term
        slopes[i] = <real>0 if weight == 0 else weight * slope


cdef inline double add_block(const real* x, Py_ssize_t n) noexcept nogil:
    cdef real lanes[LANES]
    cdef Py_ssize_t i, k, whole = n // LANES
    cdef double rest = 0
    for i in range(whole * LANES, n):
        rest += x[i]
    if whole == 0:
        return rest
    for k in range(LANES):
        lanes[k] = 0
    for i in range(whole):
        for k in range(LANES):
            lanes[k] += x[i * LANES + k]
    for k in range(16):
        lanes[k] += lanes[k + 16]
    for k in range(8):
        lanes[k] += lanes[k + 8]
    for k in range(4):
        lanes[k] += lanes[k + 4]
    return rest + ((<double>lanes[0] + lanes[2]) + (<double>lanes[1] + lanes[3]))


cdef inline double add_pairwise(double* x, Py_ssize_t n) noexcept nogil:
    """The sum of x, which is overwritten."""
    cdef Py_ssize_t i, half
    while n > 1:
        half = n // 2
        n -= half
        for i in range(half):
            x[i] += x[n + i]
    return x[0]


cdef inline void* data_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline bint is_packed(cnp.ndarray array, int dtype) noexcept:
    """Whether `array` is a C array of this type: contiguous, aligned, in native byte order."""
    return cnp.PyArray_TYPE(array) == dtype and cnp.PyArray_ISCARRAY_RO(array)


cdef inline bint is_plain(object value) noexcept:
    """Whether this is a non-empty float32 or float64 C array, of no subclass of ndarray."""
    return (
        cnp.PyArray_CheckExact(value)
        and (is_packed(<cnp.ndarray>value, cnp.NPY_FLOAT)
             or is_packed(<cnp.ndarray>value, cnp.NPY_DOUBLE))
        and cnp.PyArray_SIZE(<cnp.ndarray>value) > 0
    )


cdef inline bint is_plain_delta(object delta) except -1:
    return (type(delta) is float or type(delta) is int) and <double>delta >= 0


cdef inline Reduction reduction_of(object name) except *:
    if type(name) is not str:
        return UNKNOWN
    return MEAN if name == "mean" else SUM if name == "sum" else NONE if name == "none" else UNKNOWN


cdef inline cnp.ndarray output_like(cnp.ndarray array, bint wanted):
    if not wanted:
        return None
    return cnp.PyArray_EMPTY(array.ndim, array.shape, cnp.PyArray_TYPE(array), False)


cdef inline object plain_result(double total, cnp.ndarray like, object terms, object gradient):
    """What a public loss returns; or None for a total that is not finite, which needs a look."""
    cdef float single = <float>total
    if not isfinite(total):
        return None
    if terms is not None:
        value = terms
    elif cnp.PyArray_TYPE(like) == cnp.NPY_FLOAT:
        value = PyArray_Scalar(&single, like.descr, NULL)
    else:
        value = PyArray_Scalar(&total, like.descr, NULL)
    return value if gradient is None else (value, gradient)
