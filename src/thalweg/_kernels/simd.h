/* A vector of doubles as wide as this build's registers. Compilers may not reorder a floating-point
 * sum, so reductions name their lanes; all other loops are left to the vectoriser. */
#ifndef THALWEG_SIMD_H
#define THALWEG_SIMD_H

#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

#if !defined(__GNUC__) && !defined(__clang__)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif

/* A tile's sums, one vector per row and one more fill the 32 or 16 vector registers. */
#define TILE_ROWS 4
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_COLUMNS 6
#else
#define TILE_COLUMNS 3
#endif

#if LANES == 1
typedef double vec;
static inline vec widen(const float *x) { return *x; }
static inline double total(vec v) { return v; }
#else
typedef double vec __attribute__((vector_size(8 * LANES)));

/* As a loop over the lanes, this would look too long to GCC for the loops around it to unroll. */
static inline vec widen(const float *x) {
#if LANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps(x));
#elif LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(x));
#else
    return (vec){x[0], x[1]};
#endif
}

static inline double total(vec v) {
#if LANES == 8
    typedef double half __attribute__((vector_size(32)));
    half h = (half){v[0], v[1], v[2], v[3]} + (half){v[4], v[5], v[6], v[7]};
    return (h[0] + h[2]) + (h[1] + h[3]);
#elif LANES == 4
    return (v[0] + v[2]) + (v[1] + v[3]);
#else
    return v[0] + v[1];
#endif
}
#endif

static inline vec load_doubles(const double *x) {
    vec v;
    memcpy(&v, x, sizeof v);
    return v;
}

#if LANES == 1
static inline void prefetch(const void *x) {}
#else
static inline void prefetch(const void *x) { __builtin_prefetch(x, 0, 2); }
#endif

/* The place of the lowest bit that is set. There must be one. */
static inline int lowest_bit(unsigned long long word) {
#if LANES == 1
    int place = 0;
    while (!(word >> place & 1)) place++;
    return place;
#else
    return __builtin_ctzll(word);
#endif
}

static inline vec splat(double x) { return x - (vec){0}; }

/* The same register, as floats. */
#if LANES == 1
typedef float fvec;
#else
typedef float fvec __attribute__((vector_size(8 * LANES)));
#endif

static inline fvec splat_single(float x) { return x - (fvec){0}; }

#endif
