# Small inline loops on contiguous vectors. All arithmetic is in double.

ctypedef fused real:
    float
    double


cdef extern from "simd.h" nogil:
    ctypedef double vec
    enum: LANES
    enum: TILE_ROWS
    enum: TILE_COLUMNS
    vec load_doubles(const double*)
    vec widen(const float*)
    vec splat(double)
    void prefetch(const void*)
    double total(vec)
    int lowest_bit(unsigned long long)


cdef inline vec load(const real* x) noexcept nogil:
    if real is float:
        return widen(x)
    else:
        return load_doubles(x)


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    """A count of doubles, rounded up to whole cache lines and so to whole vectors."""
    return ceil_div(count, 8) * 8


cdef inline double* aligned(void* memory) noexcept nogil:
    """The first cache line that starts in `memory`, which must have eight doubles to spare."""
    return <double*>((<size_t>memory + 63) // 64 * 64)


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= n:
        even += load_doubles(a + i) * load_doubles(b + i)
        odd += load_doubles(a + i + LANES) * load_doubles(b + i + LANES)
        i += 2 * LANES
    if i + LANES <= n:
        even += load_doubles(a + i) * load_doubles(b + i)
        i += LANES
    while i < n:
        rest += a[i] * b[i]
        i += 1
    return total(even + odd) + rest


cdef inline void axpy(double a, const double* x, double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += a * x[i]


cdef inline void dot_tile(
    double** rows, double** columns, Py_ssize_t n, double* out
) noexcept nogil:
    """out[a * TILE_COLUMNS + b] = rows[a] . columns[b], where LANES divides n."""
    cdef vec sums[TILE_ROWS][TILE_COLUMNS]
    cdef vec left[TILE_ROWS]
    cdef vec right
    cdef Py_ssize_t i = 0
    cdef int a, b
    for a in range(TILE_ROWS):
        for b in range(TILE_COLUMNS):
            sums[a][b] = splat(0)
    while i < n:
        for a in range(TILE_ROWS):
            left[a] = load_doubles(rows[a] + i)
        for b in range(TILE_COLUMNS):
            right = load_doubles(columns[b] + i)
            for a in range(TILE_ROWS):
                sums[a][b] += left[a] * right
        i += LANES
    for a in range(TILE_ROWS):
        for b in range(TILE_COLUMNS):
            out[a * TILE_COLUMNS + b] = total(sums[a][b])
