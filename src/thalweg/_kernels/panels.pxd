# Products of matrices that fit in the cache, in either precision.
#
# A panel is a matrix whose rows are whole, aligned vectors. The left factor of a product is read
# one number at a time, so it may have any strides, and no sum ever runs across a vector.

cimport numpy as cnp

from thalweg._kernels.vectors cimport (
    TILE_COLUMNS,
    TILE_ROWS,
    aligned,
    ceil_div,
    padded,
    splat,
    vec,
)


cdef extern from "simd.h" nogil:
    ctypedef float fvec
    fvec splat_single(float)

ctypedef fused pack:
    fvec
    vec

cdef enum:
    TALLEST = 8  # rows in a tile; a product may write up to the next multiple of this
    MAX_PIECES = 256

cdef struct Strided:
    const void* data
    Py_ssize_t rows, columns
    Py_ssize_t down, across  # the strides, in entries


cdef inline pack constant(const pack* like, double value) noexcept nogil:
    if pack is fvec:
        return splat_single(<float>value)
    else:
        return splat(value)


cdef inline pack _entry(const pack* like, const void* data, Py_ssize_t i) noexcept nogil:
    if pack is fvec:
        return splat_single((<const float*>data)[i])
    else:
        return splat((<const double*>data)[i])


cdef inline void _strip(
    Strided A, const pack* B, pack* out, Py_ssize_t width, int tall, int wide
) noexcept nogil:
    """`wide` vectors of each row of A @ B, `tall` rows at a time. Both must be constants."""
    cdef pack sums[TALLEST][4]
    cdef pack right[4]
    cdef pack left
    cdef Py_ssize_t starts[TALLEST]
    cdef Py_ssize_t i = 0, j
    cdef int a, b
    while i < A.rows:
        for a in range(tall):
            starts[a] = min(i + a, A.rows - 1) * A.down
            for b in range(wide):
                sums[a][b] = constant(B, 0)
        for j in range(A.columns):
            for b in range(wide):
                right[b] = B[j * width + b]
            for a in range(tall):
                left = _entry(B, A.data, starts[a] + j * A.across)
                for b in range(wide):
                    sums[a][b] += left * right[b]
        for a in range(tall):
            for b in range(wide):
                out[(i + a) * width + b] = sums[a][b]
        i += tall


cdef inline void multiply(Strided A, const pack* B, pack* out, Py_ssize_t width) noexcept nogil:
    """out = A @ B, for panels that are `width` vectors wide."""
    cdef bint roomy = TILE_ROWS * TILE_COLUMNS >= 16  # whether sixteen sums fit in the registers
    cdef Py_ssize_t done = 0
    while done < width:
        if roomy and width - done >= 4:
            _strip(A, B + done, out + done, width, 4, 4)
            done += 4
        elif width - done >= 3 and width - done != 4:
            _strip(A, B + done, out + done, width, 4, 3)
            done += 3
        elif width - done >= 2:
            _strip(A, B + done, out + done, width, TALLEST if roomy else 4, 2)
            done += 2
        else:
            _strip(A, B + done, out + done, width, TALLEST, 1)
            done += 1


cdef inline cnp.ndarray zero_panel(Py_ssize_t rows, Py_ssize_t columns, bint single):
    """A panel of zeros, with rows to spare and its columns padded to whole cache lines."""
    cdef Py_ssize_t per_line = 16 if single else 8, lines = ceil_div(columns, per_line)
    cdef cnp.npy_intp size = (padded(rows) * lines + 1) * per_line
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(
        1, &size, cnp.NPY_FLOAT32 if single else cnp.NPY_FLOAT64, 0
    )
    cdef char* start = <char*>cnp.PyArray_DATA(memory)
    cdef Py_ssize_t skip = (<char*>aligned(start) - start) // cnp.PyArray_ITEMSIZE(memory)
    return memory[skip : skip + size - per_line].reshape(padded(rows), lines * per_line)


cdef inline cnp.ndarray panel_of(cnp.ndarray matrix, bint single):
    cdef Py_ssize_t rows = cnp.PyArray_DIM(matrix, 0), columns = cnp.PyArray_DIM(matrix, 1)
    cdef cnp.ndarray panel = zero_panel(rows, columns, single)
    panel[:rows, :columns] = matrix
    return panel


cdef inline Py_ssize_t pieces_for(double nanoseconds, Py_ssize_t most) noexcept nogil:
    """How many partial sums a job is cut into: a power of two, whatever the thread count."""
    cdef Py_ssize_t pieces = 1
    # Each piece is worth at least 10 µs, which is many times the cost of adding up its sums.
    while 2 * pieces <= min(most, <Py_ssize_t>MAX_PIECES) and nanoseconds > 2e4 * pieces:
        pieces *= 2
    return pieces
