// Runs CUDA kernels on one host thread. Each CUDA thread is a fibre, which gives way at a barrier
// or a shuffle. Threads run as far ahead of each other as CUDA allows, and in an order that
// alternates between launches, so a missing barrier gives a wrong result.

#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace emulator {

enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr int LANES = 32, MAX_THREADS = 1024;

static struct Fibre {
    jmp_buf place;
    State state;
    double offered, shown;
    alignas(16) char stack[1 << 15];
} fibres[MAX_THREADS];
static jmp_buf scheduler;
static void (*body)(const long long*);
static const long long* arguments;
static int started, launches;

__attribute__((noinline)) static void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void pause(State state) {
    fibres[threadIdx.x].state = state;
    jump(fibres[threadIdx.x].place, scheduler);
}

static void live() {
    for (;;) pause(DONE), body(arguments);
}

// swapcontext makes a system call, so it only gives a fibre its stack.
__attribute__((noinline)) static void start(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibres[thread].stack;
    context.uc_stack.ss_size = sizeof fibres[thread].stack;
    makecontext(&context, live, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static int count(int first, int threads, State state) {
    int found = 0;
    for (int t = first; t < first + threads; t++) found += fibres[t].state == state;
    return found;
}

static bool run_warp(int first, int flip) {
    for (;;) {
        for (int lane = 0; lane < LANES; lane++) {
            threadIdx.x = first + (flip ? LANES - 1 - lane : lane);
            jump(scheduler, fibres[threadIdx.x].place);
        }
        int waiting = count(first, LANES, AT_WARP);
        if (waiting < LANES) return waiting == 0;
        for (int t = first; t < first + LANES; t++) fibres[t].shown = fibres[t].offered;
    }
}

static const char* run(int blocks, int threads) {
    if (threads % LANES || threads > MAX_THREADS) return "bad block size";
    while (started < threads) start(started++);
    int flip = launches++ % 2;
    gridDim.x = blocks;
    for (int block = 0; block < blocks; block++) {
        blockIdx.x = flip ? blocks - 1 - block : block;
        do {
            for (int first = 0; first < threads; first += LANES)
                if (!run_warp(flip ? threads - LANES - first : first, flip))
                    return started = 0, "only part of a warp reached a shuffle";
        } while (count(0, threads, AT_BLOCK) == threads);
        if (count(0, threads, DONE) < threads)
            return started = 0, "only part of a block reached a barrier";
    }
    return nullptr;
}

// A letter for each type of parameter, in capitals for a pointer to it.
template <class T> constexpr char letter = T::unknown_type;
template <> constexpr char letter<float> = 'f';
template <> constexpr char letter<double> = 'd';
template <> constexpr char letter<int> = 'i';
template <> constexpr char letter<long long> = 'q';
template <class T> constexpr char letter<T*> = letter<T> - 'a' + 'A';
template <class T> constexpr char letter<const T*> = letter<T*>;

template <class... T> const char* describe(void (*)(T...)) {
    static const char letters[] = {letter<T>..., 0};
    return letters;
}

template <class T> T read(const long long* slot) {
    T value;
    memcpy(&value, slot, sizeof value);
    return value;
}

template <class... T, size_t... I>
void call(void (*kernel)(T...), const long long* slots, std::index_sequence<I...>) {
    kernel(read<T>(slots + I)...);
}

template <class... T> void call(void (*kernel)(T...), const long long* slots) {
    call(kernel, slots, std::index_sequence_for<T...>());
}

}  // namespace emulator

#define VISIBLE extern "C" __attribute__((visibility("default")))
#define EXPORT(name)                                                                  \
    VISIBLE const char* describe_##name() { return emulator::describe(name); }        \
    VISIBLE const char* run_##name(int blocks, int threads, const long long* slots) { \
        emulator::body = [](const long long* given) { emulator::call(name, given); }; \
        emulator::arguments = slots;                                                  \
        return emulator::run(blocks, threads);                                        \
    }

inline void __syncthreads() { emulator::pause(emulator::AT_BLOCK); }
inline void __syncwarp() { emulator::pause(emulator::AT_WARP); }

inline double __shfl_xor_sync(unsigned, double value, int distance) {
    emulator::fibres[threadIdx.x].offered = value;
    __syncwarp();
    return emulator::fibres[threadIdx.x ^ distance].shown;
}

inline double __longlong_as_double(long long bits) { return emulator::read<double>(&bits); }
