"""The thread pool that all kernels share, and the CPU's instruction level.

OpenMP is avoided: libgomp hangs after fork, and two copies of libomp crash on macOS.
The caller works on its own job and waits only for helpers that have really joined it, so
a slow or missing helper costs nothing.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.time cimport time


cdef extern from "pythread.h" nogil:
    PyThread_type_lock PyThread_allocate_lock()
    unsigned long PyThread_start_new_thread(void (*)(void*) noexcept nogil, void*)
    unsigned long PYTHREAD_INVALID_THREAD_ID


cdef extern from "Python.h" nogil:
    void* PyGILState_GetThisThreadState()


cdef extern from "runtime.h" nogil:
    ctypedef Py_ssize_t atomic_ptrdiff_t
    Py_ssize_t atomic_load(atomic_ptrdiff_t*)
    void atomic_store(atomic_ptrdiff_t*, Py_ssize_t)
    Py_ssize_t atomic_exchange(atomic_ptrdiff_t*, Py_ssize_t)
    Py_ssize_t atomic_fetch_add(atomic_ptrdiff_t*, Py_ssize_t)
    bint compare_and_swap(atomic_ptrdiff_t*, Py_ssize_t, Py_ssize_t)
    void spin_pause()
    void yield_thread()
    void reuse_freed_arrays()
    int _cpu_level "cpu_level"()


cdef enum:
    MAX_THREADS = 256
    # Work that repays waking one more thread.
    NANOSECONDS_PER_THREAD = 15000
    # Busy waits between two looks at the clock or the scheduler.
    SPINS = 256

cdef enum:  # a helper's state
    ABSENT
    IDLE
    ASLEEP
    INVITED
    WORKING
    DISMISSED

# A helper spins this long before it sleeps, which spans the Python between two kernels.
cdef double SPIN_SECONDS = 3e-4
# Looking for Ctrl-C takes the GIL, which may mean a 5 ms wait.
cdef double SIGNAL_SECONDS = 0.1

cdef struct Helper:
    atomic_ptrdiff_t state
    PyThread_type_lock alarm
    char padding[112]  # one helper per pair of cache lines

# A thread's own run of tasks. It gets the same rows in every pass, so they stay in its cache.
cdef struct Share:
    atomic_ptrdiff_t next
    Py_ssize_t end
    char padding[112]

cdef struct Pool:
    atomic_ptrdiff_t busy
    Task task
    void* job
    int threads

cdef Helper helpers[MAX_THREADS]  # entry 0 stands for the caller, and is unused
cdef Share shares[MAX_THREADS]
cdef Pool pool
cdef int limit = 1

reuse_freed_arrays()


cdef Py_ssize_t next_task(int slot) noexcept nogil:
    """A task from the thread's own share, or else from another's. It is -1 if none is left."""
    cdef Share* share
    cdef Py_ssize_t index
    cdef int i
    for i in range(pool.threads):
        share = &shares[(slot + i) % pool.threads]
        if atomic_load(&share.next) < share.end:  # a read does not take the line from other cores
            index = atomic_fetch_add(&share.next, 1)
            if index < share.end:
                return index
    return -1


cdef void serve(void* argument) noexcept nogil:
    cdef Helper* me = <Helper*>argument
    cdef Py_ssize_t state, index
    cdef int slot = <int>(me - helpers)
    cdef double since = time()
    while True:
        for _ in range(SPINS):
            state = atomic_load(&me.state)
            if state != IDLE:
                break
            spin_pause()
        if state == DISMISSED:
            atomic_store(&me.state, ABSENT)
            return
        if state == INVITED and compare_and_swap(&me.state, INVITED, WORKING):
            index = next_task(slot)
            while index >= 0:
                pool.task(pool.job, index, slot)
                index = next_task(slot)
            atomic_store(&me.state, IDLE)
            since = time()
        elif abs(time() - since) < SPIN_SECONDS:
            yield_thread()
        elif compare_and_swap(&me.state, IDLE, ASLEEP):
            PyThread_acquire_lock(me.alarm, WAIT_LOCK)
            since = time()


cdef void tell(Helper* helper, Py_ssize_t state) noexcept nogil:
    if atomic_exchange(&helper.state, state) == ASLEEP:
        PyThread_release_lock(helper.alarm)


cdef inline bint in_python_thread() noexcept nogil:
    """XLA's threads are not. They must not wait for the GIL, since they outlast it at exit."""
    return PyGILState_GetThisThreadState() != NULL


cdef void hire(Helper* helper) noexcept nogil:
    if in_python_thread():
        with gil:
            start(helper)
    else:
        start(helper)


cdef void start(Helper* helper) noexcept nogil:
    if helper.alarm == NULL:
        helper.alarm = PyThread_allocate_lock()
        if helper.alarm == NULL:
            return
        PyThread_acquire_lock(helper.alarm, WAIT_LOCK)
    atomic_store(&helper.state, INVITED)
    if PyThread_start_new_thread(serve, helper) == PYTHREAD_INVALID_THREAD_ID:
        atomic_store(&helper.state, ABSENT)


cdef void wait_while(Helper* helper, Py_ssize_t state) noexcept nogil:
    while True:
        for _ in range(SPINS):
            if atomic_load(&helper.state) != state:
                return
            spin_pause()
        yield_thread()


cdef int check_signals(double* last) except -1 nogil:
    """Raise KeyboardInterrupt if one is pending. `last` starts at 0 and holds the last look."""
    cdef double now = time()
    if last[0] == 0:
        last[0] = now
    elif abs(now - last[0]) > SIGNAL_SECONDS:
        last[0] = now
        if in_python_thread():
            with gil:
                PyErr_CheckSignals()
    return 0


cdef int threads_for(double nanoseconds) noexcept nogil:
    """The threads worth using on a job that takes one of them about this long."""
    return <int>max(1.0, min(<double>limit, nanoseconds / NANOSECONDS_PER_THREAD))


cdef int run(Task task, void* job, Py_ssize_t count, int threads) except -1 nogil:
    """Call task(job, index, slot) for each index below `count`. The GIL must be released."""
    cdef Py_ssize_t index
    cdef int i
    cdef double last = 0
    threads = <int>min(threads, count)
    # A caller that finds the pool taken works alone: the cores are in use already.
    if threads <= 1 or not compare_and_swap(&pool.busy, 0, 1):
        for index in range(count):
            if index:
                check_signals(&last)
            task(job, index, 0)
        return 0

    pool.task, pool.job, pool.threads = task, job, threads
    for i in range(threads):
        shares[i].end = count * (i + 1) // threads
        atomic_store(&shares[i].next, count * i // threads + (i == 0))  # the caller has task 0
    for i in range(1, threads):
        if atomic_load(&helpers[i].state) == ABSENT:
            hire(&helpers[i])
        else:
            tell(&helpers[i], INVITED)
    try:
        index = 0
        while index >= 0:
            check_signals(&last)
            task(job, index, 0)
            index = next_task(0)
    finally:
        for i in range(threads):
            atomic_store(&shares[i].next, count)
        for i in range(1, threads):
            if not compare_and_swap(&helpers[i].state, INVITED, IDLE):
                wait_while(&helpers[i], WORKING)
        atomic_store(&pool.busy, 0)
    return 0


def dismiss_helpers():
    """End the idle helper threads; the next job starts new ones."""
    cdef int i
    if compare_and_swap(&pool.busy, 0, 1):
        for i in range(1, MAX_THREADS):
            if atomic_load(&helpers[i].state) != ABSENT:
                tell(&helpers[i], DISMISSED)
                wait_while(&helpers[i], DISMISSED)
        atomic_store(&pool.busy, 0)


def forget_helpers():
    """Reset the pool in a forked child, which has none of its parent's threads."""
    cdef int i
    for i in range(1, MAX_THREADS):
        atomic_store(&helpers[i].state, ABSENT)
        helpers[i].alarm = NULL
    atomic_store(&pool.busy, 0)


def get_threads():
    return limit


def set_threads(threads):
    global limit
    limit = max(1, min(threads, MAX_THREADS))


def cpu_level():
    """4 for x86-64-v4, 3 for x86-64-v3, and 1 for any other CPU."""
    return _cpu_level()
