// What all the kernels share. `launch.py` puts this before each source, after it has defined BLOCK,
// WARP, and `real`, the type of the data.
//
// Sums are in float64 and in an order that only the shapes decide: there are no atomics. A pointer
// that may be absent is null, and every integer is 64 bits wide.

typedef long long offset;

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
// For a kernel that would take so many registers that a multiprocessor held only one block.
#define CROWDED_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, 2)
#define INLINE __device__ __forceinline__

// Loads that a thread has in flight. One at a time cannot hide the latency of device memory.
constexpr int DEPTH = 4;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

INLINE double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }
INLINE offset thread_index() { return (offset)blockIdx.x * BLOCK + threadIdx.x; }
INLINE offset thread_count() { return (offset)gridDim.x * BLOCK; }

template <class T> INLINE T entry_or(const T* vector, offset i, T absent) {
    return vector ? vector[i] : absent;
}

// use(i, load(i)) for i = first, first + step and so on, below `end`.
template <class Load, class Use>
INLINE void sweep(offset first, offset step, offset end, Load load, Use use) {
    offset i = first;
    for (; i + (DEPTH - 1) * step < end; i += DEPTH * step) {
        decltype(load(i)) loaded[DEPTH];
#pragma unroll
        for (int k = 0; k < DEPTH; k++) loaded[k] = load(i + k * step);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) use(i + k * step, loaded[k]);
    }
#pragma unroll 1
    for (; i < end; i += step) use(i, load(i));
}

// The same over [0, n), shared among all the threads of the grid.
template <class Load, class Use> INLINE void sweep_grid(offset n, Load load, Use use) {
    sweep(thread_index(), thread_count(), n, load, use);
}

// The sum over `lanes` neighbouring threads, a power of two. The whole warp must call it.
INLINE double lane_sum(double value, offset lanes) {
    for (int distance = (int)lanes / 2; distance; distance /= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

// Adds up each of the sums over the block, into its first thread. Call it once, from every thread.
template <int N> INLINE void block_sums(double (&sums)[N]) {
    __shared__ double of_warp[N][BLOCK / WARP];
#pragma unroll
    for (int k = 0; k < N; k++) {
        sums[k] = lane_sum(sums[k], WARP);
        if (threadIdx.x % WARP == 0) of_warp[k][threadIdx.x / WARP] = sums[k];
    }
    __syncthreads();
    if (threadIdx.x) return;
#pragma unroll
    for (int k = 0; k < N; k++)
        for (int warp = 1; warp < BLOCK / WARP; warp++) sums[k] += of_warp[k][warp];
}

// `partials` is (blocks, N).
template <int N> INLINE void store_block_sums(double (&sums)[N], double* partials) {
    block_sums(sums);
    if (threadIdx.x) return;
#pragma unroll
    for (int k = 0; k < N; k++) partials[(offset)blockIdx.x * N + k] = sums[k];
}

// A thread's part in many long sums. The terms of each output are dealt among `chunks` groups of
// `lanes` threads. Neighbours in a group take neighbouring terms, and neighbouring groups take
// neighbouring outputs, so either axis can be read along the lines of memory.
struct Share {
    offset outputs, lanes, chunks, lane, output, chunk;

    INLINE Share(offset outputs, offset lanes, offset chunks)
        : outputs(outputs), lanes(lanes), chunks(chunks), lane(thread_index() & (lanes - 1)) {
        offset group = thread_index() / lanes;
        chunk = group / outputs;
        output = group - chunk * outputs;
    }

    // Spare threads at the end of the grid have no terms, but still take part in `lane_sum`.
    INLINE bool active() const { return chunk < chunks; }
    INLINE bool leads() const { return active() && lane == 0; }

    template <class Load, class Use>
    INLINE void over(offset begin, offset end, Load load, Use use) const {
        if (active()) sweep(begin + chunk * lanes + lane, chunks * lanes, end, load, use);
    }

    // `partials` is (chunks, N, outputs).
    template <int N> INLINE void store(double (&sums)[N], double* partials) const {
#pragma unroll
        for (int k = 0; k < N; k++) {
            double sum = lane_sum(sums[k], lanes);
            if (leads()) partials[(chunk * N + k) * outputs + output] = sum;
        }
    }
};

// The last parameters of a kernel that uses a Share.
#define SHARED_SUMS offset outputs, offset lanes, offset chunks, double* partials

// A matrix with any strides, counted in entries, and the parameters that pass one.
struct Strided {
    const real* data;
    offset row_step, column_step;

    INLINE real at(offset i, offset j) const { return data[i * row_step + j * column_step]; }
};

#define STRIDED(name) const real *name##_data, offset name##_row_step, offset name##_column_step
#define AS_STRIDED(name) Strided{name##_data, name##_row_step, name##_column_step}
