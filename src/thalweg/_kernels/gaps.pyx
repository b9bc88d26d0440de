"""The gap of each target of a least-squares fit. Vectors are contiguous, with an entry for each.

A residual's rounding is eps times its entry of `sizes`, and one under its floor counts as zero.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport flags, floats, new_mask, new_vector
from thalweg._kernels.vectors cimport axpy, dot

cnp.import_array()


def roundings(W, cnp.ndarray norms, cnp.ndarray y_norms, double floor_eps, double max_size):
    """The sizes, |y| + |W| @ norms, and floors of so many eps of them, or of max_size * |y|."""
    cdef cnp.ndarray rows = floats(W)
    cdef Py_ssize_t t, j, k = cnp.PyArray_SIZE(y_norms), p = cnp.PyArray_SIZE(norms)
    cdef const double* w = doubles(rows)
    cdef double size, y_norm
    sizes, floors, scratch = new_vector(k), new_vector(k), new_vector(p)
    cdef double* magnitudes = doubles(scratch)
    for t in range(k):
        for j in range(p):
            magnitudes[j] = fabs(w[t * p + j])
        y_norm = doubles(y_norms)[t]
        size = y_norm + dot(magnitudes, doubles(norms), p)
        doubles(sizes)[t] = size
        doubles(floors)[t] = floor_eps * DBL_EPSILON * min(size, max_size * y_norm)
    return sizes, floors


def of_steps(
    cnp.ndarray squares,
    cnp.ndarray lengths,
    cnp.ndarray sizes,
    cnp.ndarray floors,
    double contraction,
    double error,
):
    """From the squared norms of the residuals and the lengths of the steps that remain.

    A length may be wrong by `contraction` times itself and `error` times the norm. Returns the
    gaps; whether the dual point is zero; whether one more step would leave only rounding; and the
    objectives after that step.
    """
    cdef Py_ssize_t t, k = cnp.PyArray_SIZE(squares)
    cdef double norm, objective, step, length, floor, rounding
    gaps, zero, settled, after = new_vector(k), new_mask(k), new_mask(k), new_vector(k)
    for t in range(k):
        norm, objective = sqrt(doubles(squares)[t]), doubles(squares)[t] / 2
        step, floor = doubles(lengths)[t], doubles(floors)[t]
        length, rounding = (1 + contraction) * step + error * norm, DBL_EPSILON * doubles(sizes)[t]
        flags(zero)[t] = norm <= length or norm <= floor - rounding
        doubles(gaps)[t] = ((norm if flags(zero)[t] else length) + rounding) ** 2 / 2
        flags(settled)[t] = contraction * step <= rounding
        doubles(after)[t] = max(objective - step * step / 2, 0)
    return gaps, zero, settled, after


def are_orthogonal(C, cnp.ndarray norms, cnp.ndarray squares, double noise):
    """Whether no correlation exceeds `noise` times the norm of its residual and its `norms`."""
    cdef cnp.ndarray rows = floats(C)
    cdef Py_ssize_t t, j, p = cnp.PyArray_SIZE(norms)
    cdef const double* c = doubles(rows)
    cdef const double* scale = doubles(norms)
    cdef double error
    for t in range(cnp.PyArray_SIZE(squares)):
        error = noise * sqrt(doubles(squares)[t])
        for j in range(p):
            if not fabs(c[t * p + j]) <= error * scale[j]:
                return False
    return True


def after_move(
    cnp.ndarray objectives,
    cnp.ndarray gaps,
    cnp.ndarray squares,
    cnp.ndarray gains,
    cnp.ndarray sizes,
):
    """Objectives and gaps once the fitted values have moved by these squared lengths.

    `gains` are the products of the moves with the residuals, whose rounding they also meet.
    """
    cdef Py_ssize_t t, k = cnp.PyArray_SIZE(objectives)
    cdef double cost, doubt
    new_objectives, new_gaps = new_vector(k), new_vector(k)
    for t in range(k):
        cost = doubles(squares)[t] / 2 - (0 if gains is None else doubles(gains)[t])
        doubt = 2 * DBL_EPSILON * doubles(sizes)[t] * sqrt(doubles(squares)[t])
        doubles(new_objectives)[t] = fabs(doubles(objectives)[t] + cost)
        doubles(new_gaps)[t] = fabs(doubles(gaps)[t] + cost + doubt)
    return new_objectives, new_gaps


def of_slacks(cnp.ndarray objectives, cnp.ndarray slacks, cnp.ndarray feasible, cnp.ndarray sizes):
    """From the gap that each residual proves if it is feasible. Zero always is.

    Returns the gaps, and whether the dual point is the residual.
    """
    cdef Py_ssize_t t, k = cnp.PyArray_SIZE(objectives)
    cdef double objective, slack, rounding
    gaps, used = new_vector(k), new_mask(k)
    for t in range(k):
        objective, slack = doubles(objectives)[t], doubles(slacks)[t]
        rounding = DBL_EPSILON * doubles(sizes)[t]
        flags(used)[t] = flags(feasible)[t] and slack < objective
        doubles(gaps)[t] = (slack if flags(used)[t] else objective) + rounding * rounding / 2
    return gaps, used


def of_nonnegative(
    cnp.ndarray W,
    cnp.ndarray C,
    cnp.ndarray norms,
    cnp.ndarray squares,
    double noise,
    double margin,
    double share,
    cnp.ndarray a,
):
    """Check the optimality conditions, where C[t, j] may be wrong by noise * norm[t] * norms[j].

    Returns, for each target: whether they hold; the gap that they prove, of which the noise takes
    at most `share` of the objective; and whether, although they hold, a column outside the support
    is within `margin` such errors of entering. Given the `a` of a constraint, each row of C first
    loses the least multiple of it that leaves no entry above half its error.
    """
    cdef Py_ssize_t t, j, count = len(W), p = len(norms), positive, negative, ties
    held, slacks, tied = new_mask(count), new_vector(count), new_mask(count)
    cdef unsigned char* is_held = flags(held)
    cdef unsigned char* is_tied = flags(tied)
    cdef double* slack = doubles(slacks)
    cdef const double* w = doubles(W)
    cdef double* c = doubles(C)
    cdef const double* normal = doubles(a)
    cdef const double* size = doubles(norms)
    cdef const double* square = doubles(squares)
    cdef double error, multiplier
    with nogil:
        for t in range(count):
            positive = negative = ties = 0
            error = noise * sqrt(square[t])
            if normal:
                multiplier = -INFINITY
                for j in range(p):
                    multiplier = max(multiplier, (c[j] - error * size[j] / 2) / normal[j])
                axpy(-multiplier, normal, c, p)
            for j in range(p):
                positive += not ((c[j] <= error * size[j]) | ((normal != NULL) & (c[j] == c[j])))
                negative += (w[j] != 0) & (c[j] < -error * size[j])
                ties += (w[j] == 0) & (c[j] > -margin * error * size[j])
            # Correlations under the noise still cost something if large coefficients cancel.
            slack[t] = min(error * dot(w, size, p), share * square[t] / 2)
            for j in range(p if negative else 0):
                if w[j] != 0:
                    slack[t] += max(-c[j] - error * size[j], 0) * w[j]
            is_held[t] = positive == 0 and slack[t] < square[t] / 2
            is_tied[t] = is_held[t] and ties > 0
            w, c = w + p, c + p
    return held, slacks, tied
