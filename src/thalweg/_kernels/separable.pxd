# The penalty l1·|w| + l2·w²/2 on lower ≤ w ≤ upper, one coefficient at a time.

from libc.math cimport INFINITY, fabs

from thalweg._kernels.dense_view cimport doubles


cdef struct Separable:
    const double* l1
    const double* l2  # NULL for zeros
    const double* lower  # NULL, like `upper`, if there are no bounds
    const double* upper


cdef inline Separable separable(penalty):
    """From a `Penalty`, which must outlive it."""
    l1, l2, lower, upper = penalty
    return Separable(doubles(l1), doubles(l2), doubles(lower), doubles(upper))


cdef inline double ridge(const Separable* g, Py_ssize_t j) noexcept nogil:
    return 0 if g.l2 == NULL else g.l2[j]


cdef inline double lowest(const Separable* g, Py_ssize_t j) noexcept nogil:
    return -INFINITY if g.lower == NULL else g.lower[j]


cdef inline double highest(const Separable* g, Py_ssize_t j) noexcept nogil:
    return INFINITY if g.upper == NULL else g.upper[j]


cdef inline double penalty_at(const Separable* g, Py_ssize_t j, double w) noexcept nogil:
    return 0 if w == 0 else g.l1[j] * fabs(w) + ridge(g, j) * w * w / 2


cdef inline bint at_breakpoint(const Separable* g, Py_ssize_t j, double w) noexcept nogil:
    return w == 0 or (g.lower != NULL and (w == g.lower[j] or w == g.upper[j]))


cdef inline double rise(const Separable* g, Py_ssize_t j, double w, double c) noexcept nogil:
    """How fast c·w − l1·|w| grows as w goes up; −∞ at the upper bound."""
    return -INFINITY if w == highest(g, j) else c - (g.l1[j] if w >= 0 else -g.l1[j])


cdef inline double fall(const Separable* g, Py_ssize_t j, double w, double c) noexcept nogil:
    """The same as w goes down."""
    return -INFINITY if w == lowest(g, j) else (g.l1[j] if w > 0 else -g.l1[j]) - c


cdef inline double violation(const Separable* g, Py_ssize_t j, double w, double c) noexcept nogil:
    """The distance of c from the subdifferential without the ridge; inside it, minus the slack."""
    return max(rise(g, j, w, c), fall(g, j, w, c))


cdef inline double next_breakpoint(
    const Separable* g, Py_ssize_t j, double w, bint upward
) noexcept nogil:
    if upward:
        return min(0, highest(g, j)) if w < 0 < g.l1[j] else highest(g, j)
    return max(0, lowest(g, j)) if w > 0 and g.l1[j] > 0 else lowest(g, j)
