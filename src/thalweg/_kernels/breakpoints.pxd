# The minimum of a convex piecewise-linear function of t >= 0, which is a weighted quantile.

cdef struct Kink:
    double time
    double jump  # in the slope
    Py_ssize_t slot


cdef inline Py_ssize_t first_uphill(Kink* kinks, Py_ssize_t count, double fall) noexcept nogil:
    """Find the kink at which a slope of -fall stops being negative, or return `count`.

    This is quickselect, so the kinks that come earlier in time end up before it.
    """
    cdef Py_ssize_t i, split, low = 0, high = count
    cdef double before
    cdef Kink pivot, other
    cdef bint earlier
    while low < high:
        pivot = kinks[(low + high) // 2]
        kinks[(low + high) // 2] = kinks[high - 1]
        split, before = low, 0
        for i in range(low, high - 1):
            other = kinks[i]
            # Equal times go to alternate sides, which keeps the search linear.
            earlier = (other.time < pivot.time) | ((other.time == pivot.time) & (i & 1))
            kinks[i] = kinks[split]
            kinks[split] = other
            before += earlier * other.jump
            split += earlier
        kinks[high - 1] = kinks[split]
        kinks[split] = pivot
        if split > low and before >= fall:
            high = split
        elif before + pivot.jump >= fall:
            return split
        else:
            fall, low = fall - before - pivot.jump, split + 1
    return high if high == count else high - 1
