// The parts of CUDA C++ that our kernels and CuPy's use, for a host compiler.

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <complex>
#include <type_traits>
#include <utility>

#include "emulator.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

constexpr int warpSize = 32;

template <class To, class From> To with_bits_of(From value) {
    To result{};
    memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

inline double __longlong_as_double(long long bits) { return with_bits_of<double>(bits); }
inline long long __double_as_longlong(double x) { return with_bits_of<long long>(x); }
inline float __int_as_float(int bits) { return with_bits_of<float>(bits); }
inline int __float_as_int(float x) { return with_bits_of<int>(x); }
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double((long long)high << 32 | (unsigned)low);
}

inline double rsqrt(double x) { return 1 / sqrt(x); }

inline int own_lane() { return threadIdx.x % warpSize; }
inline void __syncwarp(unsigned = 0) { exchange(0, 0); }
template <class T> T __shfl_sync(unsigned, T value, int lane, int = warpSize) {
    return with_bits_of<T>(exchange(with_bits_of<long long>(value), lane));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance, int = warpSize) {
    return __shfl_sync(mask, value, own_lane() ^ distance);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int = warpSize) {
    return __shfl_sync(mask, value, own_lane() - (own_lane() >= distance) * distance);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int distance, int = warpSize) {
    return __shfl_sync(mask, value, own_lane() + (own_lane() + distance < warpSize) * distance);
}

// CUDA's min and max pass over NaN.
template <class A, class B, class T = std::common_type_t<A, B>> T max(A a, B b) {
    return (T)a > (T)b || b != b ? a : b;
}
template <class A, class B, class T = std::common_type_t<A, B>> T min(A a, B b) {
    return (T)a < (T)b || b != b ? a : b;
}

template <class T> T atomicCAS(T* place, T expected, T value) {
    return std::exchange(*place, *place == expected ? value : *place);
}
#define ATOMIC(name, T, result) \
    inline T name(T* place, T value) { return std::exchange(*place, result); }
#define INTEGER_ATOMICS(T) \
    ATOMIC(atomicAdd, T, *place + value) \
    ATOMIC(atomicMax, T, max(*place, value)) ATOMIC(atomicMin, T, min(*place, value))
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicAdd, float, *place + value) ATOMIC(atomicAdd, double, *place + value)
ATOMIC(atomicMax, long long, max(*place, value)) ATOMIC(atomicMin, long long, min(*place, value))

using std::complex;
namespace thrust {
using std::complex;
}

namespace entry {

// A letter for each type of parameter, in capitals for a pointer to it.
template <class T> constexpr char letter = T::unknown_type;
template <> constexpr char letter<float> = 'f';
template <> constexpr char letter<double> = 'd';
template <> constexpr char letter<int> = 'i';
template <> constexpr char letter<long long> = 'q';
template <> constexpr char letter<bool> = 'b';
template <class T> constexpr char letter<T*> = letter<T> - 'a' + 'A';
template <class T> constexpr char letter<const T*> = letter<T*>;

template <class... T> const char* describe(void (*)(T...)) {
    static const char letters[] = {letter<T>..., 0};
    return letters;
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), void** arguments, std::index_sequence<I...>) {
    kernel(*(std::remove_cv_t<T>*)arguments[I]...);
}

template <class... T> void call(void (*kernel)(T...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<T...>());
}

}  // namespace entry

#define EXPORT(name, ...) \
    VISIBLE void run_##name(void** arguments) { entry::call(__VA_ARGS__, arguments); }
#define SIGNATURE(name) \
    VISIBLE const char* describe_##name() { return entry::describe(name); }

#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
