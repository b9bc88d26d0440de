# The thread pool, as the kernels call it.

# One piece of a job. `slot` is below the job's thread count, and no two pieces that run at the
# same time share it, so it can index scratch space.
ctypedef void (*Task)(void* job, Py_ssize_t index, int slot) noexcept nogil

cdef int threads_for(double nanoseconds) noexcept nogil
cdef int run(Task task, void* job, Py_ssize_t count, int threads) except -1 nogil
cdef int check_signals(double* last) except -1 nogil
