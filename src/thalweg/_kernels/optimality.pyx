"""One pass over the optimality conditions of a penalty. Vectors are contiguous float64."""

cimport numpy as cnp
from libc.math cimport INFINITY, fabs

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport new_vector

cnp.import_array()


cdef inline double slack(double lam, double reach, double noise, double share) noexcept nogil:
    return noise * reach if noise * reach > share * lam else 0


def review(
    cnp.ndarray coef,
    cnp.ndarray correlation,
    cnp.ndarray penalty,
    cnp.ndarray norms,
    cnp.ndarray reach,
    double noise,
    double share,
    bint positive,
):
    """Compare each correlation with its penalty.

    A correlation may be wrong by noise * reach. That slack is granted only where it exceeds
    `share` of the penalty, so that elsewhere the dual point is strictly feasible.

    Returns the largest factor up to 1 that makes the correlations feasible; the penalty's value;
    its part of the duality gap at that factor; the largest violation of a condition, over its
    column's norm; the multiple of the penalty at which the next zero moves; and each column's
    score, which is positive where a zero should move and infinite on the support.
    """
    cdef Py_ssize_t j, p = cnp.PyArray_SIZE(coef)
    scores = new_vector(p)
    cdef double* score = doubles(scores)
    cdef const double* w = doubles(coef)
    cdef const double* c = doubles(correlation)
    cdef const double* lam = doubles(penalty)
    cdef const double* norm = doubles(norms)
    cdef const double* size = doubles(reach)
    cdef double pull, factor = 1, value = 0, gap = 0, worst = 0, level = 1
    with nogil:
        for j in range(p):
            pull = c[j] if positive else fabs(c[j])
            score[j] = (pull - lam[j] - slack(lam[j], size[j], noise, share)) / (norm[j] or 1)
        for j in range(p):
            if score[j] > 0:
                worst = max(worst, score[j])
                pull = fabs(c[j]) - slack(lam[j], size[j], noise, share)
                factor = min(factor, lam[j] / pull)
                level = max(level, pull / lam[j] if lam[j] > 0 and w[j] == 0 else 1)
        for j in range(p):
            if w[j] != 0:
                pull = (c[j] if w[j] > 0 else -c[j]) + slack(lam[j], size[j], noise, share)
                value += lam[j] * fabs(w[j])
                gap += max(lam[j] - factor * pull, 0) * fabs(w[j])
                worst = max(worst, (lam[j] - pull) / (norm[j] or 1))
                score[j] = INFINITY
    return factor, value, gap, worst, level, scores


def review_ridge(
    cnp.ndarray coef,
    cnp.ndarray correlation,
    cnp.ndarray l1,
    cnp.ndarray ridge,
    cnp.ndarray norms,
    cnp.ndarray error,
):
    """Compare each correlation, which may be wrong by `error`, with the slope of its ridge.

    Columns with an `l1` are held at zero. Returns the penalty's part of the duality gap, which a
    free column with any excess makes infinite; and the largest excess, over its column's norm.
    """
    cdef const double* w = doubles(coef)
    cdef const double* c = doubles(correlation)
    cdef const double* lam = doubles(ridge)
    cdef Py_ssize_t j
    cdef double excess, gap = 0, worst = 0
    for j in range(cnp.PyArray_SIZE(coef)):
        excess = fabs(c[j] - lam[j] * w[j]) - doubles(error)[j]
        if excess != excess and doubles(l1)[j] == 0:
            return excess, excess
        if excess > 0 and doubles(l1)[j] == 0:
            gap += excess / lam[j] * excess / 2
            worst = max(worst, excess / doubles(norms)[j])
    return gap, worst


def slacks(cnp.ndarray reach, cnp.ndarray shift, double least, double per_shift, double most):
    """least * reach + per_shift * abs(shift), up to most * reach."""
    cdef Py_ssize_t j
    cdef double size
    result = new_vector(cnp.PyArray_SIZE(reach))
    for j in range(cnp.PyArray_SIZE(reach)):
        size = doubles(reach)[j]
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
