# The quantile Huber loss of one prediction against M sorted targets, in O(log M).
#
# The targets above the prediction p are a window within delta of it, where the loss is quadratic,
# and a tail, where it is linear. Those below are the same for the mirror image of the targets.
#
# Differences of ordinary prefix sums would cancel after one far outlier. So the targets are
# grouped in cells no wider than delta, and a window is the end of one cell and the start of the
# next. Every stored sum is then of distances to the first target that it covers, and moving it to
# p only adds positive numbers. Throughout, `inverse` is 1/delta, or 0 if delta is 0.

from libc.math cimport INFINITY, NAN, isnan

from thalweg._kernels.vectors cimport real


# Over some targets, at distances e ≥ 0 above an origin: Σ e/delta and Σ e²/(2·delta).
cdef struct Moments:
    double slope
    double term

# What is known about target k. A table has one more entry than there are targets.
cdef struct Entry:
    double y
    double tail  # Σ (y[j] − y[k]) over j ≥ k
    Py_ssize_t cell  # the first start of a cell at or after k
    Moments after  # of the targets from k up to `cell`, about y[k]
    Moments before  # of the targets in k's cell up to and with k, about the first of them

cdef struct Sum:
    double value
    double lost

cdef enum:
    # Binary searches that advance together, so that their loads overlap.
    SEARCHES = 16


cdef inline double _add(Sum* total, double x, bint compensated) noexcept nogil:
    """Add x, by Kahan's method if `compensated`, and return the new sum."""
    cdef double old = total.value
    if compensated:
        x += total.lost
        total.lost = x - ((old + x) - old) if old + x < INFINITY else 0
    total.value = old + x
    return total.value


cdef inline Moments _growth(
    double slope, double count, double distance, double inverse
) noexcept nogil:
    """What the moments of `count` targets gain when their origin moves down by `distance`."""
    cdef double step = count * (distance * inverse)
    return Moments(step, distance * (slope + 0.5 * step))


cdef inline void tabulate(
    const real* y, Py_ssize_t m, bint mirror, double delta, double inverse, Entry* table
) noexcept nogil:
    """Fill the table of the ascending targets y, or of their mirror image."""
    cdef Py_ssize_t k, cell = m
    cdef Sum zero = Sum(0, 0), slope = zero, term = zero, tail = zero
    cdef Moments gain
    cdef double value, gap, origin = -<double>y[m - 1] if mirror else y[0]
    cdef bint starts, compensated = real is double
    for k in range(m):
        value = -<double>y[m - 1 - k] if mirror else y[k]
        starts = k == 0 or value - origin > delta
        if starts:
            origin, slope, term = value, zero, zero
        gain = _growth(0, 1, value - origin, inverse)
        table[k].y, table[k].cell = value, starts
        table[k].before.slope = _add(&slope, gain.slope, compensated)
        table[k].before.term = _add(&term, gain.term, compensated)

    table[m].y, table[m].tail, table[m].cell = table[m - 1].y, 0, m
    slope = term = zero
    for k in range(m - 1, -1, -1):
        # Equal infinities are no distance apart.
        gap = table[k + 1].y - table[k].y if table[k + 1].y > table[k].y else 0
        table[k].tail = _add(&tail, (m - 1 - k) * gap, compensated)
        if table[k].cell:
            cell, slope, term = k, zero, zero
        elif cell > k + 1:
            gain = _growth(slope.value, cell - k - 1, gap, inverse)
            _add(&slope, gain.slope, compensated)
            _add(&term, gain.term, compensated)
        table[k].cell, table[k].after = cell, Moments(slope.value, term.value)


cdef inline void _include(
    Moments* total, Moments part, Py_ssize_t count, double distance, double inverse
) noexcept nogil:
    cdef Moments gain = _growth(part.slope, count, distance, inverse)
    total.slope += part.slope + gain.slope
    total.term += part.term + gain.term


cdef inline Moments _above(
    const Entry* table, Py_ssize_t m, double p, Py_ssize_t first, Py_ssize_t far, double delta,
    double inverse,
) noexcept nogil:
    """Σ H'(d)/delta and Σ H(d)/delta over the targets from `first` on; the tail starts at `far`."""
    cdef Moments total = Moments(m - far, 0)
    cdef Py_ssize_t cell = table[first].cell
    if far < m:
        total.term = table[far].tail + (m - far) * ((table[far].y - p) - 0.5 * delta)
    if first < cell:
        _include(&total, table[first].after, cell - first, table[first].y - p, inverse)
    if cell < far:
        _include(&total, table[far - 1].before, far - cell, table[cell].y - p, inverse)
    return total


cdef inline void look_up(
    const real* y, const Entry* table, Py_ssize_t m, const real* p, const real* tau, Py_ssize_t n,
    double delta, double inverse, real* terms, real* slopes,
) noexcept nogil:
    """The terms and slopes of n ≤ SEARCHES predictions. The mirrored table follows the other."""
    # How many targets have d < −delta, d < 0 and d ≤ delta.
    cdef Py_ssize_t low[SEARCHES]
    cdef Py_ssize_t middle[SEARCHES]
    cdef Py_ssize_t high[SEARCHES]
    cdef Py_ssize_t i, step, length = m + 1
    cdef const real* probe
    cdef double x, level
    cdef Moments up, down
    for i in range(n):
        low[i] = middle[i] = high[i] = 0
    while length > 1:
        step = length // 2
        length -= step
        probe = y + step - 1
        for i in range(n):
            x = p[i]
            low[i] += step * <Py_ssize_t>(probe[low[i]] - x < -delta)
            middle[i] += step * <Py_ssize_t>(probe[middle[i]] < x)
            high[i] += step * <Py_ssize_t>(probe[high[i]] - x <= delta)
    for i in range(n):
        x, level = p[i], tau[i]
        # NaN sorts last, and ∞ − ∞ can only arise at an end.
        if isnan(y[0] - x) or isnan(y[m - 1] - x):
            terms[i] = slopes[i] = NAN
            continue
        up = _above(table, m, x, middle[i], high[i], delta, inverse)
        down = _above(table + m + 1, m, -x, m - middle[i], m - low[i], delta, inverse)
        terms[i] = <real>(level * up.term + (1 - level) * down.term)
        slopes[i] = <real>((1 - level) * down.slope - level * up.slope)
