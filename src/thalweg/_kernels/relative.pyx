"""The small-matrix work between two passes of a relative quasi-Newton method.

BLAS could do it, but its threads would then spin against ours through the next pass.
All arguments are float64.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport fabs, frexp, ldexp, sqrt

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.panels cimport Strided, multiply, panel_of, zero_panel
from thalweg._kernels.thalweg_runtime cimport check_signals, run, threads_for
from thalweg._kernels.vectors cimport LANES, axpy, ceil_div, dot, vec

cnp.import_array()

cdef enum:
    BAND = 32  # rows of a product in one task
    ROUND_PRODUCTS = 1000000000  # of each thread between two looks for Ctrl-C: under 0.1 s
    WIDE = 512  # even the twenty products of `advance` take less on narrower matrices

cdef double NANOSECONDS_PER_PRODUCT = 0.02
# Taylor's series for exp(E) ends where its next term is below this.
cdef double NEGLIGIBLE = 2.0**-54

cdef struct Job:
    Strided A
    const double* B
    double* out
    Py_ssize_t width
    Py_ssize_t first  # the band with which the present round starts


cdef void band_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Strided band = job.A
    index += job.first
    band.data = <const double*>band.data + index * BAND * band.down
    band.rows = min(<Py_ssize_t>BAND, band.rows - index * BAND)
    cdef double* out = job.out + index * BAND * job.width
    multiply(band, <const vec*>job.B, <vec*>out, job.width // LANES)


cdef int times(cnp.ndarray A, cnp.ndarray panel, cnp.ndarray out) except -1:
    cdef Job job
    job.A = Strided(
        doubles(A),
        cnp.PyArray_DIM(A, 0),
        cnp.PyArray_DIM(A, 1),
        cnp.PyArray_STRIDE(A, 0) // 8,
        cnp.PyArray_STRIDE(A, 1) // 8,
    )
    job.B, job.out, job.width = doubles(panel), doubles(out), cnp.PyArray_DIM(panel, 1)
    cdef int threads = threads_for(NANOSECONDS_PER_PRODUCT * job.A.rows * job.A.columns * job.width)
    cdef Py_ssize_t bands = ceil_div(job.A.rows, BAND)
    cdef Py_ssize_t step = threads * (1 + ROUND_PRODUCTS // (BAND * job.A.columns * job.width + 1))
    cdef double last_look = 0
    job.first = 0
    with nogil:
        while job.first < bands:
            run(band_task, &job, min(step, bands - job.first), threads)
            job.first += step
            if job.A.columns >= WIDE:
                check_signals(&last_look)
    return 0


def product(A, B):
    """A @ B, C-contiguous."""
    out = zero_panel(len(A), B.shape[1], False)
    times(A, panel_of(B, False), out)
    return np.ascontiguousarray(out[: len(A), : B.shape[1]])


def advance(cnp.ndarray E, W):
    """expm(E) @ W, by Taylor's series with scaling and squaring. E is C-contiguous and finite."""
    cdef Py_ssize_t a, k = len(E)
    cdef cnp.ndarray first = panel_of(E, False), square = zero_panel(k, k, False)
    cdef cnp.ndarray series = zero_panel(k, k, False), other = zero_panel(k, k, False)
    cdef Py_ssize_t width = cnp.PyArray_DIM(series, 1), entries = k * width
    times(E, first, square)
    # The norm of E**2 bounds those of the higher powers far better than that of E does.
    cdef double size = sqrt(sqrt(dot(doubles(square), doubles(square), entries)))
    cdef int squarings, order = 2
    frexp(4 * size, &squarings)  # the series is for E / 2**squarings, of size under 1/4
    squarings = max(squarings, 0)
    cdef double unit = ldexp(1.0, -squarings), factor
    size *= unit
    cdef double term = unit * sqrt(dot(doubles(E), doubles(E), k * k)) * size * size / 6
    while term > NEGLIGIBLE:
        order += 2
        term *= size * size / (order * (order + 1))

    cdef double* values
    series[:] = square
    while order:  # Horner's rule in E²: I + E + E²·(I + E/3 + E²·(...)/(3·4))/(1·2)
        values, factor = doubles(series), unit * unit / (order * (order - 1))
        for a in range(entries):
            values[a] *= factor
        axpy(unit / (order - 1), doubles(first), values, entries)
        for a in range(k):
            values[a * width + a] += 1
        order -= 2
        if order:
            times(square[:k, :k], series, other)
            series, other = other, series
    for _ in range(squarings):
        times(series[:k, :k], series, other)
        series, other = other, series
    return product(series[:k, :k], W)


def inverse_blocks(cnp.ndarray curvature, cnp.ndarray floor):
    """P and Q, as `direction` takes them, for the blocks [[H[a, b], 1], [1, H[b, a]]], raised so
    that no eigenvalue is under `floor`. Both arguments are C-contiguous, and `floor` is symmetric.
    """
    cdef Py_ssize_t a, b, k = len(curvature)
    P, Q = np.empty((k, k)), np.zeros((k, k))
    cdef const double* H = doubles(curvature)
    cdef const double* least = doubles(floor)
    cdef double* direct = doubles(P)
    cdef double* crossed = doubles(Q)
    cdef double x, y, lift, lowest = floor.min()
    for a in range(k):
        direct[a * k + a] = 1 / max(H[a * k + a] + 1, lowest)
        for b in range(a):
            x, y = H[a * k + b], H[b * k + a]
            lift = least[a * k + b] - (min(x, y) - 2 / (fabs(x - y) + sqrt((x - y) * (x - y) + 4)))
            x, y = x + max(lift, 0), y + max(lift, 0)
            crossed[a * k + b] = crossed[b * k + a] = 1 / (1 - x * y)
            direct[a * k + b], direct[b * k + a] = -y * crossed[a * k + b], -x * crossed[a * k + b]
    return P, Q


def direction(cnp.ndarray gradient, cnp.ndarray P, cnp.ndarray Q, list memory):
    """The L-BFGS step, from the inverse Hessian G -> P * G + Q * G.T.

    `memory` holds (step, change of gradient, their inner product), oldest first. All matrices are
    C-contiguous.
    """
    cdef Py_ssize_t i, a, b, k = len(gradient), size = k * k
    left, result, factors = -gradient, np.empty((k, k)), np.empty(len(memory))
    cdef double* q = doubles(left)
    cdef double* r = doubles(result)
    cdef double* alphas = doubles(factors)
    cdef const double* direct = doubles(P)
    cdef const double* crossed = doubles(Q)
    cdef double inner
    for i in range(len(memory) - 1, -1, -1):
        step, change, inner = memory[i]
        alphas[i] = dot(doubles(step), q, size) / inner
        axpy(-alphas[i], doubles(change), q, size)
    for a in range(k):
        for b in range(k):
            r[a * k + b] = direct[a * k + b] * q[a * k + b] + crossed[a * k + b] * q[b * k + a]
    for i in range(len(memory)):
        step, change, inner = memory[i]
        axpy(alphas[i] - dot(doubles(change), r, size) / inner, doubles(step), r, size)
    return result
