"""Passes over the optimality conditions of a `Penalty`. Vectors are contiguous float64."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, isinf, isnan
from libc.stdint cimport uint64_t

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.separable cimport (
    Separable,
    fall,
    highest,
    lowest,
    next_breakpoint,
    penalty_at,
    ridge,
    rise,
    separable,
    violation,
)
from thalweg._kernels.short cimport new_vector
from thalweg._kernels.vectors cimport lowest_bit

cnp.import_array()


cdef inline bint is_ridge(const Separable* g, Py_ssize_t j) noexcept nogil:
    """Then formulas need no branch on the sign of w or c, which the CPU could not predict."""
    return g.lower == NULL and g.l1[j] == 0 and ridge(g, j) > 0


cdef inline double fenchel_gap(
    const Separable* g, Py_ssize_t j, double w, double c, double slack
) noexcept nogil:
    """g(w) + g*(c) − c·w: the most that c·v − g(v) gains as v leaves w, one piece at a time."""
    cdef double l2 = ridge(g, j), slope = c - l2 * w, end, length, gain = 0
    if is_ridge(g, j):
        length = max(fabs(slope) - slack, 0)
        return length / l2 * length / 2
    cdef bint upward = rise(g, j, w, slope) > slack
    cdef double excess = (rise(g, j, w, slope) if upward else fall(g, j, w, slope)) - slack
    while excess > 0:
        end = next_breakpoint(g, j, w, upward)
        length = min(fabs(end - w), excess / l2)
        if isinf(length):  # the scale has made c feasible, so only rounding can be left
            return gain if l2 == 0 else INFINITY
        gain += length * (excess - l2 * length / 2)
        if length < fabs(end - w) or end == (highest(g, j) if upward else lowest(g, j)):
            break
        w, excess = end, excess - l2 * length - 2 * g.l1[j]
    return gain


cdef struct Conditions:
    Separable g
    const double* w
    const double* c
    const double* norm
    const double* error
    double share
    double* score

cdef struct Extremes:
    double worst, level
    double feasible, shrunk  # two scales


cdef inline double slack_of(const Conditions* at, Py_ssize_t j) noexcept nogil:
    return at.error[j] if at.error[j] > at.share * at.g.l1[j] else 0


cdef inline uint64_t unusual(
    const Conditions* at, Py_ssize_t left, Py_ssize_t p, double worst, double level
) noexcept nogil:
    """A bit for each of 64 coefficients, except zeros within this score and multiple of l1.

    Most are such zeros, in no order that the CPU could predict. This loop vectorises.
    """
    cdef uint64_t marks = 0
    cdef Py_ssize_t j
    cdef bint within
    for j in range(left, min(left + 64, p)):
        within = (at.score[j] <= worst) & (fabs(at.c[j]) - slack_of(at, j) <= level * at.g.l1[j])
        marks |= <uint64_t>(not (within & (at.w[j] == 0))) << (j - left)
    return marks


cdef inline double examine(const Conditions* at, Py_ssize_t j, Extremes* found) noexcept nogil:
    """Score a coefficient and update the extremes. Returns its penalty."""
    cdef const Separable* g = &at.g
    cdef double w = at.w[j], c = at.c[j], l1 = g.l1[j], l2 = ridge(g, j), slack = slack_of(at, j)
    cdef double pull = fabs(c) - slack, score, end
    if isinf(l1):
        return 0
    cdef bint smooth = is_ridge(g, j)
    score = fabs(c - l2 * w) if smooth else violation(g, j, w, c - l2 * w)
    score = (score - slack) / (at.norm[j] or 1)
    found.worst, at.score[j] = max(found.worst, score), INFINITY if w != 0 else score
    if not smooth and score > 0 and pull > l1:
        end = highest(g, j) if c > 0 else lowest(g, j)
        if l2 == 0 and isinf(end):
            found.feasible = min(found.feasible, l1 / pull)
        if l1 > 0 and w != end:
            found.shrunk = min(found.shrunk, (l1 + l2 * max(w if c > 0 else -w, 0)) / pull)
            found.level = max(found.level, pull / l1 if w == 0 else 1)
    return NAN if isnan(c) else penalty_at(g, j, w)


cdef double gap_at(const Conditions* at, Py_ssize_t p, double scale) noexcept nogil:
    cdef Py_ssize_t j, left
    cdef uint64_t marks
    cdef double gap = 0
    for left in range(0, p, 64):
        marks = unusual(at, left, p, INFINITY, 1 / scale)
        while marks:
            j, marks = left + lowest_bit(marks), marks & (marks - 1)
            if at.score[j] > 0:
                gap += fenchel_gap(&at.g, j, at.w[j], scale * at.c[j], scale * slack_of(at, j))
    return gap


def review(
    cnp.ndarray coef,
    cnp.ndarray correlation,
    penalty,
    cnp.ndarray norms,
    cnp.ndarray errors,
    double share,
    double loss,
):
    """The fields of `Review`. An error counts only if it exceeds `share` of its l1."""
    cdef Py_ssize_t j, left, p = cnp.PyArray_SIZE(coef)
    scores = new_vector(p)
    cdef Conditions at = Conditions(
        separable(penalty), doubles(coef), doubles(correlation), doubles(norms), doubles(errors),
        share, doubles(scores),
    )
    if errors is None:  # none can count, and the loops need no branch
        at.error, at.share = at.g.l1, INFINITY
    cdef Extremes found = Extremes(0, 1, 1, 1)
    cdef uint64_t marks
    cdef double gap, shrunk_gap = INFINITY, value = 0
    # Under L1 alone, a zero within the extremes so far changes none of them.
    cdef bint plain = at.g.l2 == NULL and at.g.lower == NULL
    with nogil:
        for j in range(p):  # as if w were zero, which it mostly is
            at.score[j] = (fabs(at.c[j]) - at.g.l1[j] - slack_of(&at, j)) / (at.norm[j] or 1)
        for left in range(0, p, 64):
            marks = unusual(&at, left, p, found.worst if plain else 0, found.level)
            while marks:
                value += examine(&at, left + lowest_bit(marks), &found)
                marks &= marks - 1
        gap = gap_at(&at, p, found.feasible)
        if found.shrunk < found.feasible:
            shrunk_gap = gap_at(&at, p, found.shrunk)
    if shrunk_gap + loss * (1 - found.shrunk) ** 2 < gap + loss * (1 - found.feasible) ** 2:
        return value, shrunk_gap, found.shrunk, found.worst, found.level, scores
    return value, gap, found.feasible, found.worst, found.level, scores


def value(cnp.ndarray coef, penalty):
    cdef Separable g = separable(penalty)
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(cnp.PyArray_SIZE(coef)):
        if doubles(coef)[j] != 0:
            total += penalty_at(&g, j, doubles(coef)[j])
    return total


def violations(cnp.ndarray coef, cnp.ndarray correlation, penalty):
    cdef Separable g = separable(penalty)
    cdef Py_ssize_t j
    result = new_vector(cnp.PyArray_SIZE(coef))
    for j in range(cnp.PyArray_SIZE(coef)):
        doubles(result)[j] = max(violation(&g, j, doubles(coef)[j], doubles(correlation)[j]), 0)
    return result


def has_kink(cnp.ndarray l1):
    cdef Py_ssize_t j
    for j in range(cnp.PyArray_SIZE(l1)):
        if 0 < doubles(l1)[j] < INFINITY:
            return True
    return False


def slacks(cnp.ndarray norms, cnp.ndarray shift, double least, double per_shift, double most):
    """least * norms + per_shift * abs(shift), up to most * norms."""
    cdef Py_ssize_t j
    cdef double size
    result = new_vector(cnp.PyArray_SIZE(norms))
    for j in range(cnp.PyArray_SIZE(norms)):
        size = doubles(norms)[j]
        doubles(result)[j] = min(least * size + per_shift * fabs(doubles(shift)[j]), most * size)
    return result


def outside(cnp.ndarray scores, cnp.ndarray columns):
    """How many positive scores are not those of these distinct columns."""
    cdef const double* score = doubles(scores)
    cdef const Py_ssize_t* chosen = <Py_ssize_t*>cnp.PyArray_DATA(columns)
    cdef Py_ssize_t j, count = 0
    for j in range(cnp.PyArray_SIZE(scores)):
        count += score[j] > 0
    for j in range(cnp.PyArray_SIZE(columns)):
        count -= score[chosen[j]] > 0
    return count
