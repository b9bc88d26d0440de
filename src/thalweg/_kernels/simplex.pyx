"""Minimises sum(max(lower * r, upper * r)) + sum(penalty * |w + d|), where r = residual - A @ d.

Each row and each coefficient is a term with one kink. At a vertex, as many terms as there are
columns are at their kinks: they are the basis, and the others sit in slots. Column j of the
tableau holds the rate at which each slot's value changes as basic term j leaves its kink. A pivot
follows the steepest such edge, past as many kinks as it goes downhill (Barrodale and Roberts 1973).
"""

import numpy as np

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from thalweg._kernels.breakpoints cimport Kink, first_uphill
from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport (
    LANES,
    aligned,
    axpy,
    ceil_div,
    dot,
    load_doubles,
    padded,
    splat,
    total,
    vec,
)

cnp.import_array()

cdef enum:
    # Pivots that may wait to be applied to the whole tableau in one sweep.
    MAX_PENDING = 16
    # Pivots that are applied to a column in one pass over it.
    GROUP = 4
    # While optimising, one more may wait for each so many columns. Prices go stale meanwhile.
    COLUMNS_PER_PENDING = 48
    # Kinks that the search along an edge collects before it first discards the distant ones.
    FIRST_KINKS = 32
    # Entries of the tableau in one task.
    TASK_ENTRIES = 16384

cdef double NANOSECONDS_PER_ENTRY = 0.12
# An entry this small beside the norm of its column is taken for the rounding error of a zero.
cdef double MIN_PIVOT = 1e-11
# A preferred row is passed over if its entry is this small beside the norm.
cdef double MIN_PREFERRED_PIVOT = 1e-7
# The slope along an edge is known to this many eps of the norms that form it. Slopes up to DOUBT
# times that may still be drift in the tableau, so only a limited number are followed.
cdef double SLOPE_EPS = 2, DOUBT = 1e3

cdef struct Tableau:
    Py_ssize_t slots, size, stride
    double* entries
    # For each term, rows first:
    const double* lower
    const double* upper
    # For each slot:
    Py_ssize_t* term
    double* value
    double* side  # of its kink, +1 or -1; 0 if the term is linear
    double* dual  # the slope on that side
    Kink* kinks
    # For each column:
    Py_ssize_t* basic
    Py_ssize_t* applied  # how many of the pending pivots it has had
    double* price  # the dual value that its basic term would need
    double* norm
    # For each pending pivot:
    Py_ssize_t pending
    Py_ssize_t pivot_slot[MAX_PENDING]
    double* pivot_columns
    double noise  # of a slope, for a column of unit norm


cdef inline double* column(Tableau* T, Py_ssize_t j) noexcept nogil:
    return T.entries + j * T.stride


cdef void apply_group(Tableau* T, double* x, Py_ssize_t first) noexcept nogil:
    """Apply GROUP pending pivots. Their own slots are worked out first, which gives the factors."""
    cdef const double* saved = T.pivot_columns + first * T.stride
    cdef const Py_ssize_t* slots = T.pivot_slot + first
    cdef double own[GROUP]
    cdef vec factors[GROUP]
    cdef vec entry
    cdef double factor
    cdef bint moves = False
    cdef Py_ssize_t e, g, i = 0, stride = T.stride
    for g in range(GROUP):
        own[g] = x[slots[g]]
    for e in range(GROUP):
        factor = own[e]
        factors[e], moves = splat(factor), moves or factor != 0
        for g in range(GROUP):
            own[g] = (0 if slots[g] == slots[e] else own[g]) - factor * saved[e * stride + slots[g]]
    while moves and i < stride:
        entry = load_doubles(x + i)
        for e in range(GROUP):
            entry -= factors[e] * load_doubles(saved + e * stride + i)
        memcpy(x + i, &entry, sizeof(vec))
        i += LANES
    for g in range(GROUP):
        x[slots[g]] = own[g]


cdef void refresh(Tableau* T, Py_ssize_t j) noexcept nogil:
    """Apply the pending pivots to one column, and measure it."""
    cdef double* x = column(T, j)
    cdef double* last = x
    cdef double factor = 0
    cdef vec entry, price = splat(0), squares = splat(0)
    cdef Py_ssize_t e, i = 0
    while T.applied[j] + GROUP <= T.pending:
        apply_group(T, x, T.applied[j])
        T.applied[j] += GROUP
    for e in range(T.applied[j], T.pending):
        if factor != 0:
            axpy(-factor, last, x, T.stride)
        factor, last = x[T.pivot_slot[e]], T.pivot_columns + e * T.stride
        x[T.pivot_slot[e]] = 0
    T.applied[j] = T.pending
    while i < T.stride:
        entry = load_doubles(x + i) - splat(factor) * load_doubles(last + i)
        memcpy(x + i, &entry, sizeof(vec))
        price += entry * load_doubles(T.dual + i)
        squares += entry * entry
        i += LANES
    T.price[j], T.norm[j] = -total(price), sqrt(1 + total(squares))


cdef void refresh_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Tableau* T = <Tableau*>argument
    cdef Py_ssize_t j, width = ceil_div(TASK_ENTRIES, T.stride)
    for j in range(index * width, min((index + 1) * width, T.size)):
        refresh(T, j)
        T.applied[j] = 0


cdef int refresh_all(Tableau* T) except -1 nogil:
    cdef double entries = <double>T.size * T.stride * max(T.pending, 1)
    cdef Py_ssize_t tasks = ceil_div(T.size, ceil_div(TASK_ENTRIES, T.stride))
    run(refresh_task, T, tasks, threads_for(NANOSECONDS_PER_ENTRY * entries))
    T.pending = 0
    return 0


cdef inline void place(Tableau* T, Py_ssize_t i, double side) noexcept nogil:
    cdef double lower = T.lower[T.term[i]], upper = T.upper[T.term[i]]
    T.side[i], T.dual[i] = side if upper > lower else 0, upper if side > 0 else lower


cdef void exchange(
    Tableau* T, Py_ssize_t i, Py_ssize_t j, double value, double side
) noexcept nogil:
    """Slot i, now at its kink, trades places with basic term j, which has this value and side."""
    cdef double* x = column(T, j)
    cdef double* saved = T.pivot_columns + T.pending * T.stride
    cdef double inverse = 1 / x[i]
    cdef Py_ssize_t e
    x[i] = 1
    for e in range(T.stride):
        x[e] *= inverse
        saved[e] = x[e]
    T.pivot_slot[T.pending] = i
    T.pending += 1
    T.applied[j] = T.pending
    T.term[i], T.basic[j], T.value[i] = T.basic[j], T.term[i], value
    place(T, i, side)


cdef Py_ssize_t search(
    Tableau* T, Py_ssize_t j, double sign, double fall, Py_ssize_t count
) noexcept nogil:
    """The place in T.kinks of the kink that ends the descent along sign * column j, or -1.

    The first `count` kinks are given. Rounding may leave the slope negative at the last kink.
    """
    cdef const double* x = column(T, j)
    cdef double rate, room, horizon = INFINITY, least = MIN_PIVOT * T.norm[j]
    cdef Py_ssize_t i, found, limit = FIRST_KINKS
    for i in range(T.slots):
        rate, room = -sign * T.side[i] * x[i], T.side[i] * T.value[i]
        if (rate > least) & (room <= horizon * rate):
            T.kinks[count].time, T.kinks[count].slot = max(room, 0.0) / rate, i
            T.kinks[count].jump = rate * (T.upper[T.term[i]] - T.lower[T.term[i]])
            count += 1
            if count == limit:
                found = first_uphill(T.kinks, count, fall)
                if found < count:
                    count, horizon = found + 1, T.kinks[found].time
                limit = 2 * count + FIRST_KINKS
    found = first_uphill(T.kinks, count, fall)
    if found == count > 0:
        for i in range(count - 1):
            if T.kinks[i].time > T.kinks[count - 1].time:
                T.kinks[i], T.kinks[count - 1] = T.kinks[count - 1], T.kinks[i]
    return min(found, count - 1)


cdef bint descend(Tableau* T, Py_ssize_t j, double own) noexcept nogil:
    """Go to the lowest kink along column j, whose term has the value `own`. Say if there is one."""
    cdef double lower = T.lower[T.basic[j]], upper = T.upper[T.basic[j]]
    cdef double side = 1 if (own > 0 if own != 0 else 2 * T.price[j] > lower + upper) else -1
    cdef double excess = T.price[j] - (upper if side > 0 else lower)
    cdef double sign = side if own == 0 or side * excess > T.noise * T.norm[j] else -side
    cdef bint returning = sign != side and upper > lower
    if returning:
        T.kinks[0] = Kink(fabs(own), upper - lower, -1)
    cdef Py_ssize_t i, found = search(T, j, sign, sign * excess, returning)
    if found < 0 and fabs(excess) <= DOUBT * T.noise * T.norm[j]:  # level, so try the other way
        sign = -sign
        found = search(T, j, sign, 0, 0)
    if found < 0:  # the column depends on the basic ones, so its coefficient can be zero
        axpy(-own, column(T, j), T.value, T.stride)
        return False
    for i in range(found):
        if T.kinks[i].slot >= 0:
            place(T, T.kinks[i].slot, -T.side[T.kinks[i].slot])
        else:
            side = -side
    cdef Kink last = T.kinks[found]
    axpy(sign * last.time, column(T, j), T.value, T.stride)
    if last.slot >= 0:
        exchange(T, last.slot, j, own + sign * last.time, side if own != 0 else sign)
    return True


cdef bint take_preferred(
    Tableau* T, Py_ssize_t j, double own, const unsigned char* preferred
) noexcept nogil:
    """Pivot on the preferred row with the largest entry in column j, if there is one."""
    cdef const double* x = column(T, j)
    cdef double largest = MIN_PREFERRED_PIVOT * T.norm[j]
    cdef Py_ssize_t i, best = -1
    for i in range(T.slots):
        if preferred[i] and T.term[i] == i and fabs(x[i]) > largest:
            best, largest = i, fabs(x[i])
    if best < 0:
        return False
    cdef double time = -T.value[best] / x[best]
    axpy(time, x, T.value, T.stride)
    exchange(T, best, j, own + time, 1 if own + time > 0 else -1)
    return True


cdef int reach_vertex(Tableau* T, const double* w, const unsigned char* preferred) except -1 nogil:
    """Release each coefficient that is free or not zero."""
    cdef Py_ssize_t i, j
    cdef double last_look = 0
    for j in range(T.size):
        if w[j] != 0 or T.upper[T.slots + j] == 0:
            check_signals(&last_look)
            refresh(T, j)
            if not take_preferred(T, j, w[j], preferred):
                descend(T, j, w[j])
            if T.pending == MAX_PENDING:
                refresh_all(T)
    for i in range(T.slots):
        if T.value[i] * T.side[i] < 0:
            place(T, i, -T.side[i])
    return 0


cdef inline double steepness(Tableau* T, Py_ssize_t j) noexcept nogil:
    cdef double price = T.price[j]
    return max(price - T.upper[T.basic[j]], T.lower[T.basic[j]] - price) / T.norm[j]


cdef int optimise(Tableau* T, double* scores, Py_ssize_t max_pivots) except -1 nogil:
    """Pivot until no edge goes downhill."""
    cdef Py_ssize_t j, best, tries, pivots = 0, doubts = T.size + 8
    cdef Py_ssize_t batch = min(1 + min(T.size, T.slots) // COLUMNS_PER_PENDING, MAX_PENDING)
    cdef double least, last_look = 0
    cdef bint moved = True
    while moved:
        check_signals(&last_look)
        refresh_all(T)
        for j in range(T.size):
            scores[j] = steepness(T, j)
        moved, tries = False, 0
        while pivots < max_pivots and (tries < batch or not moved):
            best = 0
            for j in range(T.size):
                best = j if scores[j] > scores[best] else best
            least = T.noise * (1 if doubts > 0 else DOUBT)
            if not scores[best] > least:
                break
            if moved:
                refresh(T, best)
            if steepness(T, best) > max(least, scores[best] / 2) and descend(T, best, 0):
                doubts -= scores[best] <= DOUBT * T.noise
                moved, pivots = True, pivots + 1
            scores[best], tries = 0, tries + 1
    return 0


cdef void read_step(
    Tableau* T, const double* A, const double* residual, const double* w, double* step, double* work
) noexcept nogil:
    """The step that puts the basic rows of the unperturbed problem exactly at their kinks."""
    cdef Py_ssize_t i, j, m = T.slots
    cdef double* shift = T.pivot_columns
    for j in range(T.size):
        step[j] = -w[j]
    for i in range(m):
        if T.term[i] >= m:
            step[T.term[i] - m] += T.value[i]
    for _ in range(2):
        memcpy(work, residual, m * sizeof(double))
        for j in range(T.size):
            axpy(-step[j], A + j * m, work, m)
        for i in range(m):
            shift[i] = 0
        for j in range(T.size):
            if T.basic[j] < m:
                axpy(-work[T.basic[j]], column(T, j), shift, m)
        for i in range(m):
            if T.term[i] >= m:
                step[T.term[i] - m] += shift[i]


cdef void read_gains(Tableau* T, double* gains) noexcept nogil:
    """How much each coefficient can move if each basic row is off by 1."""
    cdef Py_ssize_t i, j
    cdef double* sums = T.pivot_columns
    for i in range(T.slots):
        sums[i] = 0
    for j in range(T.size):
        if T.basic[j] < T.slots:
            for i in range(T.slots):
                sums[i] += fabs(column(T, j)[i])
    for i in range(T.slots):
        if T.term[i] >= T.slots:
            gains[T.term[i] - T.slots] = sums[i]


cdef void read_dual(Tableau* T, const double* A, double* dual, double* work) noexcept nogil:
    """The dual value of every term. The basic ones are refined against A."""
    cdef Py_ssize_t i, j, m = T.slots
    for i in range(m):
        dual[T.term[i]] = T.dual[i]
    for j in range(T.size):
        dual[T.basic[j]] = T.price[j]
    for _ in range(2):
        for i in range(m):
            work[i] = dot(A + (T.term[i] - m) * m, dual, m) - T.dual[i] if T.term[i] >= m else 0
        for j in range(T.size):
            dual[T.basic[j]] += dot(column(T, j), work, m)


def solve(
    cnp.ndarray A,
    cnp.ndarray residual,
    cnp.ndarray perturbed,
    cnp.ndarray lower,
    cnp.ndarray upper,
    cnp.ndarray w,
    cnp.ndarray preferred,
    Py_ssize_t max_pivots,
):
    """Return d, its gain on errors in the rows, their dual values, and which of them are basic.

    `A` is transposed, with entries of order 1. `lower` and `upper` have an entry for each row, then
    -penalty and penalty for each column. The basis is chosen for `perturbed`, the residual with its
    ties broken, starting from the rows that `preferred` marks.
    """
    cdef Tableau T
    cdef Py_ssize_t i, j, k = cnp.PyArray_DIM(A, 0), m = cnp.PyArray_DIM(A, 1)
    T.slots, T.size, T.stride, T.pending = m, k, padded(m), 0
    entries = np.empty((k + MAX_PENDING) * T.stride + 8)
    floats, integers = np.zeros(4 * T.stride + 3 * k + 8), np.zeros(m + 2 * k, np.intp)
    kinks = np.empty((m + 1) * sizeof(Kink), np.uint8)
    step, gains, dual, basic = np.empty(k), np.zeros(k), np.empty(m + k), np.zeros(m + k, np.bool_)
    T.entries, T.kinks = aligned(doubles(entries)), <Kink*>cnp.PyArray_DATA(kinks)
    T.pivot_columns = T.entries + k * T.stride
    T.lower, T.upper, T.value = doubles(lower), doubles(upper), aligned(doubles(floats))
    T.side, T.dual, T.price = T.value + T.stride, T.value + 2 * T.stride, T.value + 4 * T.stride
    T.norm, T.term = T.price + k, <Py_ssize_t*>cnp.PyArray_DATA(integers)
    T.basic, T.applied = T.term + m, T.term + m + k
    cdef double* work = T.value + 3 * T.stride
    cdef const double* a = doubles(A)
    cdef const double* start = doubles(w)
    cdef const double* exact = doubles(residual)
    cdef const unsigned char* marks = <unsigned char*>cnp.PyArray_DATA(preferred)
    cdef double* step_out = doubles(step)
    cdef double* gains_out = doubles(gains)
    cdef double* dual_out = doubles(dual)
    memcpy(T.value, doubles(perturbed), m * sizeof(double))
    with nogil:
        T.noise = 0
        for i in range(m):
            T.term[i] = i
            place(&T, i, 1 if T.value[i] > 0 else -1)
            T.noise += T.dual[i] * T.dual[i]
        T.noise = SLOPE_EPS * DBL_EPSILON * sqrt(T.noise)
        for j in range(k):
            T.basic[j] = m + j
            for i in range(m):
                column(&T, j)[i] = -a[j * m + i]
            for i in range(m, T.stride):
                column(&T, j)[i] = 0
        reach_vertex(&T, start, marks)
        optimise(&T, T.norm + k, max_pivots)
        read_step(&T, a, exact, start, step_out, work)
        read_gains(&T, gains_out)
        read_dual(&T, a, dual_out, work)
    basic[integers[m:m + k]] = True
    return step, gains, dual[:m], basic[:m]
