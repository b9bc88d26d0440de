# The loops behind `Lines`, for each type of value and index.

cdef enum Operation:
    INSPECT
    FIND_REPEATS
    GATHER
    SCATTER
    NORMAL
    GATHER_MOMENTS
    SCATTER_MOMENTS
    GRAM
    WHOLE_GRAM
    OUTER_PRODUCTS
    COUNT_SELECTED
    COPY_SELECTED
    COUNT_TRANSPOSED
    COPY_TRANSPOSED

cdef enum:  # what `inspect` finds, from best to worst
    SORTED
    UNSORTED
    OUT_OF_RANGE

cdef enum:
    # A transposition fetches the place of an entry this many entries before it writes there.
    AHEAD = 16
    # Sums that stay in the first-level cache while the pieces are added to them.
    STRETCH = 2048
    # Entries between the sums of two pieces, so that no two threads write to one cache line.
    APART = 64

cdef struct Job:
    Operation operation
    Py_ssize_t pieces
    const void* data
    const void* indices
    const Py_ssize_t* indptr
    bint single, long_indices
    Py_ssize_t count, length, entries
    const Py_ssize_t* sizes  # running count of entries, if only some lines are visited
    const Py_ssize_t* places
    Py_ssize_t outputs  # of each piece, if it has its own
    const double* vector
    const double* weights
    double* out
    Py_ssize_t* counts
    Py_ssize_t* cursors
    void* new_data
    void* new_indices


cdef Py_ssize_t first_line(Job* job, Py_ssize_t piece) noexcept nogil:
    """Where a piece starts, so that all have about the same number of entries."""
    cdef const Py_ssize_t* sizes = job.indptr if job.sizes == NULL else job.sizes
    cdef Py_ssize_t middle, low = 0, high = job.count
    if piece == job.pieces:
        return high
    while low < high:
        middle = (low + high) // 2
        if sizes[middle] < sizes[job.count] // job.pieces * piece:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline Py_ssize_t inspect(const index_t* at, Py_ssize_t n, Py_ssize_t length) noexcept nogil:
    cdef index_t low = 0, high = -1, unsorted = 0
    cdef Py_ssize_t e
    for e in range(n):
        low, high = min(low, at[e]), max(high, at[e])
    for e in range(1, n):
        unsorted |= at[e] <= at[e - 1]
    return OUT_OF_RANGE if low < 0 or high >= length else UNSORTED if unsorted else SORTED


cdef inline double weight_of(Job* job, Py_ssize_t row) noexcept nogil:
    return 1 if job.weights == NULL else job.weights[row]


cdef inline void add_moments(double x, double r, double weight, double* out) noexcept nogil:
    out[0] += r * x
    out[1] += weight * x
    out[2] += weight * x * x


cdef inline void add_outer(
    const real* x, const index_t* at, Py_ssize_t first, Py_ssize_t n, double weight,
    double* out, Py_ssize_t stride,
) noexcept nogil:
    """Add the product of each entry from `first` on with itself and each earlier one to its row."""
    cdef double* rows[4]
    cdef double factors[4]
    cdef double sums[4]
    cdef double value
    cdef Py_ssize_t e, g, k, column, lone = first + (n - first) % 4
    for e in range(first, lone):
        scatter(x, at, e + 1, weight * x[e], out + at[e] * stride)
    for e in range(lone, n, 4):  # four rows share the loads of the entries
        for g in range(4):
            rows[g], factors[g] = out + at[e + g] * stride, weight * x[e + g]
        for k in range(e + 1):
            column, value = at[k], x[k]
            for g in range(4):
                sums[g] = rows[g][column] + factors[g] * value
            for g in range(4):
                rows[g][column] = sums[g]
        for g in range(1, 4):
            for k in range(1, g + 1):
                rows[g][at[e + k]] += factors[g] * x[e + k]


cdef void gram_rows(
    Job* job, const real* data, const index_t* indices, Py_ssize_t piece, int slot
) noexcept nogil:
    """The rows of the Gram matrix from job.places[piece] to the next place, up to the diagonal.

    Each pair of those columns is counted once, on either side of the diagonal.
    """
    cdef Py_ssize_t size = job.length, low = job.places[piece], high = job.places[piece + 1]
    cdef double* x = <double*>job.new_data + 2 * slot * (size + 1)
    cdef int64_t* at = <int64_t*>job.new_indices + 2 * slot * (size + 1)
    cdef double* own_x = x + size + 1
    cdef int64_t* own_at = at + size + 1
    cdef double* out = job.out - job.places[0] * size
    cdef Py_ssize_t row, e, column, earlier, own
    cdef double value
    for row in range(job.count if low < high else 0):
        earlier = own = 0
        for e in range(job.indptr[row], job.indptr[row + 1]):  # the unwanted are overwritten
            value, column = data[e], indices[e]
            x[earlier], at[earlier], own_x[own], own_at[own] = value, column, value, column
            earlier += column < low
            own += (low <= column) & (column < high)
        for e in range(own):
            x[earlier + e], at[earlier + e] = own_x[e], own_at[e]
        add_outer(x, at, earlier, earlier + own, weight_of(job, row), out, size)


cdef void whole_gram_rows(
    Job* job, const real* data, const index_t* indices, Py_ssize_t piece
) noexcept nogil:
    """The same rows in full, which saves sorting the entries where they have few products."""
    cdef Py_ssize_t low = job.places[piece], high = job.places[piece + 1], row, e, start, n
    cdef double* out = job.out - job.places[0] * job.length
    for row in range(job.count if low < high else 0):
        start, n = job.indptr[row], job.indptr[row + 1] - job.indptr[row]
        for e in range(start, start + n):
            if <size_t>(indices[e] - low) < <size_t>(high - low):
                scatter(
                    data + start,
                    indices + start,
                    n,
                    weight_of(job, row) * data[e],
                    out + indices[e] * job.length,
                )


cdef inline void visit(
    Operation operation, Job* job, const real* data, const index_t* indices, Py_ssize_t piece
) noexcept nogil:
    """Apply an operation to each line of one piece."""
    cdef real* new_data = <real*>job.new_data
    cdef index_t* new_indices = <index_t*>job.new_indices
    cdef const Py_ssize_t* places = job.places
    cdef const real* x
    cdef const index_t* at
    cdef double sums[3]
    cdef double factor, weight
    cdef Py_ssize_t i, line, n, e, to, end, own = piece * job.length
    cdef double* out = job.out + piece * (job.outputs + APART) if job.outputs else job.out
    if job.outputs:
        memset(out, 0, job.outputs * sizeof(double))
    for i in range(first_line(job, piece), first_line(job, piece + 1)):
        line = i if job.sizes == NULL else places[i]
        x, at = data + job.indptr[line], indices + job.indptr[line]
        n = job.indptr[line + 1] - job.indptr[line]
        if operation == GATHER:
            out[i] = gather(x, at, n, job.vector)
        elif operation == SCATTER:
            if job.vector[i] != 0:
                scatter(x, at, n, job.vector[i], out)
        elif operation == NORMAL:
            scatter(x, at, n, weight_of(job, i) * gather(x, at, n, job.vector), out)
        elif operation == OUTER_PRODUCTS:
            add_outer(x, at, 0, n, weight_of(job, i), out, job.length)
        elif operation == GATHER_MOMENTS:
            sums[0] = sums[1] = sums[2] = 0
            for e in range(n):
                add_moments(x[e], job.vector[at[e]], weight_of(job, at[e]), sums)
            for e in range(3):
                out[3 * i + e] = sums[e]
        elif operation == SCATTER_MOMENTS:
            factor, weight = job.vector[i], weight_of(job, i)
            for e in range(n):
                add_moments(x[e], factor, weight, out + 3 * at[e])
        elif operation == COUNT_SELECTED:
            to = 0
            for e in range(n):
                to += places[at[e]] >= 0
            job.counts[i] = to
        elif operation == COPY_SELECTED:
            to, end, e = job.cursors[i], job.cursors[i + 1], 0
            while to < end:  # no branch on the place: an unwanted entry is overwritten
                n = places[at[e]]
                new_data[to], new_indices[to] = x[e], <index_t>n
                to, e = to + (n >= 0), e + 1
        elif operation == COUNT_TRANSPOSED:
            for e in range(n):
                job.counts[own + at[e]] += 1
        elif operation == COPY_TRANSPOSED:
            end = job.entries - 1 - job.indptr[line]
            for e in range(n):
                to = job.cursors[own + at[min(e + AHEAD, end)]]
                prefetch(new_data + to)
                prefetch(new_indices + to)
                to = job.cursors[own + at[e]]
                job.cursors[own + at[e]] = to + 1
                new_data[to], new_indices[to] = x[e], <index_t>i
        elif operation == INSPECT:
            to = inspect(at, n, job.length)
            if to > job.counts[piece]:
                job.counts[piece] = to
        elif operation == FIND_REPEATS:
            for e in range(n):
                if job.cursors[own + at[e]] == i:
                    job.counts[piece] = 1
                job.cursors[own + at[e]] = i


cdef void typed_task(
    Job* job, const real* data, const index_t* indices, Py_ssize_t piece, int slot
) noexcept nogil:
    if job.operation == GRAM:
        gram_rows(job, data, indices, piece, slot)
    elif job.operation == WHOLE_GRAM:
        whole_gram_rows(job, data, indices, piece)
    # The products get loops of their own, since on short lines the choice would cost as much.
    elif job.operation == GATHER:
        visit(GATHER, job, data, indices, piece)
    elif job.operation == SCATTER:
        visit(SCATTER, job, data, indices, piece)
    elif job.operation == NORMAL:
        visit(NORMAL, job, data, indices, piece)
    elif job.operation == OUTER_PRODUCTS:
        visit(OUTER_PRODUCTS, job, data, indices, piece)
    else:
        visit(job.operation, job, data, indices, piece)


cdef void total_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    """Add one stretch of every piece's output to the first piece's."""
    cdef Job* job = <Job*>argument
    cdef Py_ssize_t piece, left = index * STRETCH, n = min(STRETCH, job.outputs - left)
    for piece in range(1, job.pieces):
        axpy(1, job.out + piece * (job.outputs + APART) + left, job.out + left, n)


cdef void task(void* argument, Py_ssize_t piece, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    if job.single and job.long_indices:
        typed_task(job, <const float*>job.data, <const int64_t*>job.indices, piece, slot)
    elif job.single:
        typed_task(job, <const float*>job.data, <const int32_t*>job.indices, piece, slot)
    elif job.long_indices:
        typed_task(job, <const double*>job.data, <const int64_t*>job.indices, piece, slot)
    else:
        typed_task(job, <const double*>job.data, <const int32_t*>job.indices, piece, slot)
