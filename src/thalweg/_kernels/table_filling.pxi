# Copies a CSR or a dense matrix into the layout of a `Table`, and finds whether it fits.

cdef struct Filling:
    Layout X
    View dense  # its data is NULL for CSR
    const double* origins  # of a dense matrix: the value at which each dummy is absent
    const void* data
    const void* indices
    const Py_ssize_t* indptr
    bint single, long_indices
    Py_ssize_t stride  # between the blocks that are visited
    const int32_t* positions  # of each column among the numeric ones, or -1
    const uint64_t* flags  # for column j, the bit j % 64; or 0 if it is numeric
    # For each thread, the OR and the AND of the bits of each column's non-zero entries. A dummy's
    # are equal. Unlike a minimum, they see NaN and vectorise.
    uint64_t* patterns
    Py_ssize_t* widths  # for each thread, the most dummies in a row

cdef struct Target:  # one block
    Py_ssize_t top, n, width
    double* numbers
    int32_t* dummies
    uint64_t* either
    uint64_t* both
    Py_ssize_t counts[BLOCK]

cdef union Word:
    double value
    uint64_t bits


cdef inline uint64_t note(
    double value, double origin, uint64_t* either, uint64_t* both
) noexcept nogil:
    """Add a value to its column's patterns and return all ones, unless it is the origin.

    It is taken as it is stored, since a huge origin would round different values to one.
    """
    cdef uint64_t present = -<uint64_t>(value - origin != 0)
    cdef Word word
    word.value = value
    either[0] |= word.bits & present
    both[0] &= word.bits | ~present
    return present


cdef inline void append(Target* to, Py_ssize_t i, Py_ssize_t column) noexcept nogil:
    if to.counts[i] < to.width:
        to.dummies[i * to.width + to.counts[i]] = <int32_t>column
    to.counts[i] += 1


cdef void fill_sparse(
    Filling* job, const real* data, const index_t* indices, Target* to
) noexcept nogil:
    cdef Py_ssize_t i, e, j
    memset(to.numbers, 0, BLOCK * job.X.numeric * sizeof(double))
    for i in range(to.n):
        for e in range(job.indptr[to.top + i], job.indptr[to.top + i + 1]):
            j = indices[e]
            if job.positions[j] >= 0:
                to.numbers[job.positions[j] * BLOCK + i] = data[e]
            elif note(data[e], 0, to.either + j, to.both + j):
                append(to, i, j)


cdef void fill_dense(Filling* job, const real* data, Target* to) noexcept nogil:
    """Each row's dummies are marked in words of 64 columns, without a branch, and then listed."""
    cdef uint64_t marks[BLOCK]
    cdef uint64_t either[64]
    cdef uint64_t both[64]
    cdef uint64_t mark, any_bits, all_bits
    cdef const double* origins = job.origins
    cdef const real* x
    cdef Py_ssize_t i, j, count, n = to.n, left = 0
    cdef Py_ssize_t down = job.dense.stride if job.dense.by_rows else 1
    cdef Py_ssize_t across = 1 if job.dense.by_rows else job.dense.stride
    data += to.top * down
    while left < job.X.p:
        count = min(64, job.X.p - left)
        memcpy(either, to.either + left, count * sizeof(uint64_t))
        memcpy(both, to.both + left, count * sizeof(uint64_t))
        memset(marks, 0, sizeof(marks))
        for i in range(n if job.dense.by_rows else 0):
            x, mark = data + i * down + left, 0
            for j in range(0, count, 8):
                prefetch(x + j + (1 + AHEAD // down) * down)
            for j in range(count):
                mark |= note(x[j], origins[left + j], either + j, both + j) & job.flags[left + j]
            marks[i] = mark
        for j in range(0 if job.dense.by_rows else count):
            x, mark = data + (left + j) * across, job.flags[left + j]
            any_bits, all_bits = either[j], both[j]
            for i in range(n if mark else 0):
                marks[i] |= note(x[i], origins[left + j], &any_bits, &all_bits) & mark
            either[j], both[j] = any_bits, all_bits
        memcpy(to.either + left, either, count * sizeof(uint64_t))
        memcpy(to.both + left, both, count * sizeof(uint64_t))
        for i in range(n):
            mark = marks[i]
            while mark:
                append(to, i, left + lowest_bit(mark))
                mark &= mark - 1
        left += 64


cdef inline void copy_numbers(
    const Filling* job, const real* data, Py_ssize_t top, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j, column
    cdef Py_ssize_t down = job.dense.stride if job.dense.by_rows else 1
    cdef Py_ssize_t across = 1 if job.dense.by_rows else job.dense.stride
    for j in range(job.X.numeric):
        column = job.X.columns[j]
        for i in range(min(BLOCK, job.X.n - top)):
            out[j * BLOCK + i] = data[(top + i) * down + column * across] - job.dense.shift[column]


cdef void numbers_task(void* argument, Py_ssize_t block, int slot) noexcept nogil:
    """The numeric columns of a dense matrix."""
    cdef Filling* job = <Filling*>argument
    cdef double* out = job.X.numbers + block * BLOCK * job.X.numeric
    if job.dense.single:
        copy_numbers(job, <const float*>job.dense.data, block * job.stride * BLOCK, out)
    else:
        copy_numbers(job, <const double*>job.dense.data, block * job.stride * BLOCK, out)


cdef void fill_task(void* argument, Py_ssize_t task, int slot) noexcept nogil:
    cdef Filling* job = <Filling*>argument
    cdef Py_ssize_t i, e, index, blocks = ceil_div(job.X.n, BLOCK * job.stride), widest = 0
    cdef Target to
    to.width, to.either = job.X.width, job.patterns + 2 * (job.X.p + APART) * slot
    to.both = to.either + job.X.p + APART
    for index in range(task * TASK_BLOCKS, min((task + 1) * TASK_BLOCKS, blocks)):
        to.top = index * job.stride * BLOCK
        to.n = min(BLOCK, job.X.n - to.top)
        to.numbers = job.X.numbers + index * BLOCK * job.X.numeric
        to.dummies = job.X.dummies + index * BLOCK * to.width
        for i in range(to.n):
            to.counts[i] = 0
            for e in range(to.width):
                to.dummies[i * to.width + e] = <int32_t>(job.X.p + e)
        if job.dense.data and job.dense.single:
            fill_dense(job, <const float*>job.dense.data, &to)
        elif job.dense.data:
            fill_dense(job, <const double*>job.dense.data, &to)
        elif job.single and job.long_indices:
            fill_sparse(job, <const float*>job.data, <const int64_t*>job.indices, &to)
        elif job.single:
            fill_sparse(job, <const float*>job.data, <const int32_t*>job.indices, &to)
        elif job.long_indices:
            fill_sparse(job, <const double*>job.data, <const int64_t*>job.indices, &to)
        else:
            fill_sparse(job, <const double*>job.data, <const int32_t*>job.indices, &to)
        if job.dense.data:
            numbers_task(job, index, slot)
        for i in range(to.n):
            widest = max(widest, to.counts[i])
    job.widths[slot] = max(job.widths[slot], widest)
