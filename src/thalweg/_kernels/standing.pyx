"""The gap of each target of a least-squares fit. Vectors are contiguous, with an entry for each.

A residual's rounding is eps times its entry of `sizes`, and one under its floor counts as zero.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport flags, new_mask, new_vector

cnp.import_array()


cdef inline bint proves(double gap, double objective, double floor, double tol) noexcept nogil:
    return gap <= tol * objective + floor * floor / 2


def of_steps(
    cnp.ndarray norms,
    cnp.ndarray lengths,
    cnp.ndarray sizes,
    cnp.ndarray floors,
    double contraction,
    double error,
    double tol,
):
    """From the norms of the residuals and the lengths of the steps that remain.

    A length may be wrong by `contraction` times itself and `error` times the norm. Returns the
    gaps; whether the dual point is zero; whether `tol` is met; and whether, besides, one more step
    would leave only rounding.
    """
    cdef Py_ssize_t t, k = cnp.PyArray_SIZE(norms)
    cdef double norm, step, length, floor, rounding, gap
    gaps, zero, converged, settled = new_vector(k), new_mask(k), new_mask(k), new_mask(k)
    for t in range(k):
        norm, step, floor = doubles(norms)[t], doubles(lengths)[t], doubles(floors)[t]
        length, rounding = (1 + contraction) * step + error * norm, DBL_EPSILON * doubles(sizes)[t]
        flags(zero)[t] = norm <= length or norm <= floor - rounding
        doubles(gaps)[t] = gap = ((norm if flags(zero)[t] else length) + rounding) ** 2 / 2
        flags(converged)[t] = proves(gap, norm * norm / 2, floor, tol)
        flags(settled)[t] = flags(converged)[t] and contraction * step <= rounding
    return gaps, zero, converged, settled


def of_slacks(
    cnp.ndarray objectives,
    cnp.ndarray slacks,
    cnp.ndarray feasible,
    cnp.ndarray sizes,
    cnp.ndarray floors,
    double tol,
):
    """From the gap that each residual proves if it is feasible. Zero always is.

    Returns the gaps, whether the dual point is the residual, and whether `tol` is met.
    """
    cdef Py_ssize_t t, k = cnp.PyArray_SIZE(objectives)
    cdef double objective, slack, rounding, gap
    gaps, used, converged = new_vector(k), new_mask(k), new_mask(k)
    for t in range(k):
        objective, slack = doubles(objectives)[t], doubles(slacks)[t]
        rounding = DBL_EPSILON * doubles(sizes)[t]
        flags(used)[t] = flags(feasible)[t] and slack < objective
        doubles(gaps)[t] = gap = (slack if flags(used)[t] else objective) + rounding * rounding / 2
        flags(converged)[t] = proves(gap, objective, doubles(floors)[t], tol)
    return gaps, used, converged
