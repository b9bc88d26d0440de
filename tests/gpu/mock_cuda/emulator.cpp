// Runs CUDA kernels on one host thread. Each CUDA thread is a fibre, which gives way at a barrier
// or a shuffle. Threads run as far ahead of each other as CUDA allows, and in an order that
// alternates between launches, so a missing barrier gives a wrong result.

#include <setjmp.h>
#include <ucontext.h>

#include "emulator.h"

Dimensions threadIdx, blockIdx, gridDim, blockDim;

namespace {

enum Mode { ONE_THREAD, IN_TURN, FIBRES };
enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr int LANES = 32, MAX_THREADS = 1024;

struct Fibre {
    jmp_buf place;
    State state;
    long long offered, shown;
} fibres[MAX_THREADS];
// The odd size keeps the tops of the stacks in different sets of the cache.
alignas(64) char stacks[MAX_THREADS][(1 << 15) + 320];
jmp_buf scheduler;
void (*body)(void**);
void** arguments;
int started, launches;
bool diverged;

__attribute__((noinline)) void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

void give_way(State state) {
    fibres[threadIdx.x].state = state;
    jump(fibres[threadIdx.x].place, scheduler);
}

void live() {
    for (;;) give_way(DONE), body(arguments);
}

// swapcontext makes a system call, so a context only gives a fibre its stack.
__attribute__((noinline)) void start(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread];
    context.uc_stack.ss_size = sizeof stacks[thread];
    makecontext(&context, live, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Lets those of these threads that wait in this state go on, and says whether any did.
bool release(int first, int threads, State state) {
    int found = 0;
    for (Fibre* fibre = fibres + first; fibre < fibres + first + threads; fibre++)
        if (fibre->state == state) fibre->state = READY, fibre->shown = fibre->offered, found++;
    diverged |= 0 < found && found < threads;
    return found;
}

void run_block(int threads, bool flip) {
    int warps = (threads + LANES - 1) / LANES;
    for (int thread = 0; thread < threads; thread++) fibres[thread].state = READY;
    do {
        for (int warp = 0; warp < warps; warp++) {
            int first = LANES * (flip ? warps - 1 - warp : warp);
            int lanes = threads - first < LANES ? threads - first : LANES;
            do {
                for (int lane = 0; lane < lanes; lane++) {
                    threadIdx.x = first + (flip ? lanes - 1 - lane : lane);
                    if (fibres[threadIdx.x].state == READY)
                        jump(scheduler, fibres[threadIdx.x].place);
                }
            } while (release(first, lanes, AT_WARP));
        }
    } while (release(0, threads, AT_BLOCK));
}

}  // namespace

void __syncthreads() { give_way(AT_BLOCK); }

long long exchange(long long bits, int lane) {
    fibres[threadIdx.x].offered = bits;
    give_way(AT_WARP);
    return fibres[threadIdx.x / LANES * LANES + lane].shown;
}

// Returns whether only part of a warp or of a block reached some barrier.
VISIBLE int run_grid(void (*kernel)(void**), void** given, int blocks, int threads, Mode mode) {
    if (mode == ONE_THREAD) blocks = threads = 1;
    while (mode == FIBRES && started < threads) start(started++);
    bool flip = launches++ % 2;
    body = kernel, arguments = given, diverged = false;
    gridDim = {(unsigned)blocks, 1, 1}, blockDim = {(unsigned)threads, 1, 1};
    for (int block = 0; block < blocks; block++) {
        blockIdx.x = flip ? blocks - 1 - block : block;
        if (mode == FIBRES) run_block(threads, flip);
        else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(given);
    }
    return diverged;
}
