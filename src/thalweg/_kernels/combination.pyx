"""A linear combination of long vectors in one pass, where NumPy takes one for each operation."""

cimport numpy as cnp
from libc.string cimport memcpy

from thalweg._kernels.dense_view cimport doubles
from thalweg._kernels.short cimport floats, new_vector
from thalweg._kernels.thalweg_runtime cimport run, threads_for
from thalweg._kernels.vectors cimport axpy, ceil_div

cnp.import_array()

cdef enum:
    MAX_TERMS = 4
    # Entries whose sums stay in the first-level cache, and entries in one task.
    BLOCK = 256
    TASK = 16384

cdef double NANOSECONDS_PER_ENTRY = 0.15

cdef struct Job:
    Py_ssize_t n, terms
    double constant
    double factors[MAX_TERMS]
    const double* first[MAX_TERMS]
    const double* second[MAX_TERMS]  # NULL for ones
    double* out


cdef void task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double sums[BLOCK]
    cdef Py_ssize_t i, k, n, top = index * TASK, end = min(top + TASK, job.n)
    while top < end:
        n = min(BLOCK, end - top)
        for i in range(n):
            sums[i] = job.constant
        for k in range(job.terms):
            if job.second[k] == NULL:
                axpy(job.factors[k], job.first[k] + top, sums, n)
                continue
            for i in range(n):
                sums[i] += job.factors[k] * (job.first[k][top + i] * job.second[k][top + i])
        memcpy(job.out + top, sums, n * sizeof(double))
        top += n


def combine(tuple terms, double constant, cnp.ndarray out):
    """`Space.combine`. `out` may be one of the vectors, or None."""
    cdef Job job
    cdef Py_ssize_t k
    if not 0 < len(terms) <= MAX_TERMS:
        raise ValueError(f"there must be 1 to {MAX_TERMS} terms")
    held = [[floats(vector) for vector in term[1:]] for term in terms]
    job.n, job.terms, job.constant = cnp.PyArray_SIZE(held[0][0]), len(terms), constant
    for k in range(job.terms):
        job.factors[k], job.first[k] = terms[k][0], doubles(held[k][0])
        job.second[k] = doubles(held[k][1]) if len(held[k]) > 1 else NULL
    out = new_vector(job.n) if out is None else out
    job.out = doubles(out)
    cdef int threads = threads_for(NANOSECONDS_PER_ENTRY * job.n * (job.terms + 1))
    with nogil:
        run(task, &job, ceil_div(job.n, TASK), threads)
    return out
