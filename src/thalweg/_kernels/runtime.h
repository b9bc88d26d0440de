/* What the thread pool and the choice of CPU level need from the platform. */
#ifndef THALWEG_RUNTIME_H
#define THALWEG_RUNTIME_H

#include <stdatomic.h>
#include <stddef.h>

#ifdef _WIN32
#include <windows.h>
#define yield_thread SwitchToThread
#else
#include <sched.h>
#define yield_thread sched_yield
#endif

static inline int compare_and_swap(atomic_ptrdiff_t *cell, ptrdiff_t expected, ptrdiff_t value) {
    return atomic_compare_exchange_strong(cell, &expected, value);
}

#if defined(__x86_64__) && defined(__GNUC__)
#define spin_pause __builtin_ia32_pause

/* The x86-64 level of this CPU. The builtin also asks whether the OS saves the wide registers. */
static inline int cpu_level(void) {
    if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")))
        return 1;
    if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl")))
        return 3;
    return 4;
}
#else
static inline void spin_pause(void) {}
static inline int cpu_level(void) { return 1; }
#endif

#endif
