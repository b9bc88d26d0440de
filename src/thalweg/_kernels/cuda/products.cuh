// Sums of outer products over the rows of a tall matrix: the sum over i of outer(f(z_i), g(z_i)),
// for the rows z_i of Z = X[:, columns] - shift.
//
// cuBLAS would need f(Z) and g(Z) in memory, and would not use symmetry. Here a block owns a square
// of the result and a chunk of the rows. It passes them through shared memory a panel at a time,
// and fetches the next panel while its warps multiply this one. `launch.py` defines WIDTH, the side
// of the squares.

// A panel has SIDE columns. Those of a narrow matrix stand in it FOLDS times, for different rows.
constexpr int SIDE = WIDTH < WARP ? WARP : WIDTH, FOLDS = SIDE / WIDTH;
// STEP threads share a column of a panel. Each fetches as many entries as it has registers for.
constexpr int STEP = BLOCK / SIDE, FETCHED = STEP, ROWS = STEP * FETCHED;
// A warp sums a square of this side, ACROSS of which span the block's. SPLITS warps share its rows.
constexpr int WARP_SIDE = 32, ACROSS = SIDE / WARP_SIDE, SPLITS = BLOCK / WARP / (ACROSS * ACROSS);
// That square is 2 x 4 tiles of 16 x 8.
constexpr int TILES = 8;
// The distance between a panel's rows, which makes four of them start in different memory banks.
constexpr int PITCH = SIDE + 4;

// Adds A.T @ B to a tile, for A of 4 x 16 and B of 4 x 8, whose rows are PITCH apart. Lane 4g + t
// holds the entries in rows g and g + 8 and columns 2t and 2t + 1, as PTX's `mma` has them.
template <class T> INLINE void multiply_add(T (&tile)[4], const T* A, const T* B) {
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int k = 0; k < 4; k++)
#pragma unroll
        for (int e = 0; e < 4; e++)
            tile[e] += A[k * PITCH + g + e / 2 * 8] * B[k * PITCH + 2 * t + e % 2];
}

#if __CUDA_ARCH__ >= 800
// The same on the tensor cores, which keep all the digits of float64.
INLINE void multiply_add(double (&tile)[4], const double* A, const double* B) {
    int own = threadIdx.x % 4 * PITCH + threadIdx.x % WARP / 4;
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(tile[0]), "+d"(tile[1]), "+d"(tile[2]), "+d"(tile[3])
                 : "d"(A[own]), "d"(A[own + 8]), "d"(B[own]));
#else
#pragma unroll
    for (int half = 0; half < 2; half++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 "
                     "{%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+d"(tile[2 * half]), "+d"(tile[2 * half + 1])
                     : "d"(A[own + 8 * half]), "d"(B[own]));
#endif
}
#endif

// The part of the work that is a block's. The result has a row for each of columns[start:].
struct Job {
    offset first_left, first_right, chunk, first_row;
    int rows;

    INLINE Job(offset n, offset p, offset start, offset height) {
        // The squares of one chunk are neighbours in the grid, so they share its rows in the cache.
        unsigned across = (p + WIDTH - 1) / WIDTH, down = (p - start + WIDTH - 1) / WIDTH;
        first_right = blockIdx.x % across * WIDTH;
        first_left = start + blockIdx.x / across % down * WIDTH;
        chunk = blockIdx.x / across / down;
        first_row = chunk * height, rows = first_row + height < n ? height : n - first_row;
    }
};

// One thread's entries of one column of Z, which are STEP rows apart.
struct Column {
    const real* next;  // null if there is no such column
    real fetched[FETCHED];

    INLINE Column(Strided X, const offset* columns, offset i, offset j, bool exists)
        : next(exists ? X.data + i * X.row_step + entry_or(columns, j, j) * X.column_step
                      : nullptr) {}

    // Takes those of the next panel, of the `rows` that are left.
    INLINE void fetch(int rows, offset row_step) {
#pragma unroll
        for (int k = 0; k < FETCHED; k++)
            fetched[k] = next && k * STEP < rows ? next[k * STEP * row_step] : 0;
        if (next) next += FOLDS * ROWS * row_step;
    }
};

// The last parameters of a kernel that calls `outer_sums`, and their names. `by_rows` says that the
// entries of a row are neighbours in memory, and `height` is that of a chunk.
#define OUTER_SUMS offset by_rows, offset n, offset p, offset start, offset height, double* partials
#define OUTER_SUMS_GIVEN by_rows, n, p, start, height, partials

// `partials` is (chunks * FOLDS, SUMS + p - start, p): sums for columns[start:], then products.
//
// Terms has Number, the type of the arithmetic; SYMMETRIC; SUMS; Row and row(i), for what it needs
// of each row; left(z, row, sums), which is f and adds to the sums; and right(z), which is g.
template <class Terms>
INLINE void outer_sums(Terms terms, Strided X, const offset* columns, const double* shift,
                       OUTER_SUMS) {
    typedef typename Terms::Number T;
    constexpr int SUMS = Terms::SUMS;
    __shared__ T lefts[ROWS * PITCH], rights[ROWS * PITCH], shifts[2][SIDE];
    __shared__ typename Terms::Row rows[FOLDS * ROWS];
    __shared__ double sums[SUMS][BLOCK];  // each thread's own, for which it has no registers left

    Job job(n, p, start, height);
    if (Terms::SYMMETRIC && job.first_right >= job.first_left + WIDTH) return;
    int thread = threadIdx.x, warp = thread / WARP, split = warp % SPLITS;
    int column = by_rows ? thread % SIDE : thread / STEP;
    int top = by_rows ? thread / SIDE : thread % STEP;
    int warp_left = warp / SPLITS / ACROSS * WARP_SIDE;
    int warp_right = warp / SPLITS % ACROSS * WARP_SIDE;
    offset first_i = job.first_left + warp_left, first_j = job.first_right + warp_right;
    bool mirrored = Terms::SYMMETRIC && first_j >= first_i + WARP_SIDE;
    bool needed = first_i < p && first_j < p && !mirrored;
    // The smaller squares serve only where one of them is the whole result.
    bool same = ACROSS == 1 || job.first_left == job.first_right;
    offset own = job.first_left + column % WIDTH, other = job.first_right + column % WIDTH;
    int fold = column / WIDTH, first = fold * ROWS + top;  // of its rows in a panel
    Column left(X, columns, job.first_row + first, own, own < p);
    Column right(X, columns, job.first_row + first, other, other < p && !same);
    if (top == 0) {
        shifts[0][column] = own < p ? entry_or(shift, own, 0.0) : 0;
        shifts[1][column] = other < p ? entry_or(shift, other, 0.0) : 0;
    }
    for (int s = 0; s < SUMS; s++) sums[s][thread] = 0;

    typename Terms::Row row = {};
    auto fetch = [&](int done) {
        left.fetch(job.rows - done - first, X.row_step);
        right.fetch(job.rows - done - first, X.row_step);
        if (thread < FOLDS * ROWS && done + thread < job.rows)
            row = terms.row(job.first_row + done + thread);
    };
    T tiles[TILES][4] = {};
    fetch(0);
    for (int done = 0; done < job.rows; done += FOLDS * ROWS) {
        if (thread < FOLDS * ROWS) rows[thread] = row;
        __syncthreads();
        T recent[SUMS] = {}, left_shift = shifts[0][column], right_shift = shifts[1][column];
#pragma unroll
        for (int k = 0; k < FETCHED; k++) {
            int i = first + k * STEP, place = (top + k * STEP) * PITCH + column;
            bool exists = done + i < job.rows;
            T a = left.fetched[k] - left_shift, b = right.fetched[k] - right_shift;
            lefts[place] = exists ? terms.left(a, rows[i], recent) : 0;
            rights[place] = exists ? terms.right(same ? a : b) : 0;
        }
        if (job.first_right == 0)
#pragma unroll
            for (int s = 0; s < SUMS; s++) sums[s][thread] += recent[s];
        __syncthreads();
        fetch(done + FOLDS * ROWS);
        if (!needed) continue;
#pragma unroll
        for (int k = 0; k < ROWS / SPLITS; k += 4) {
            int line = (split * (ROWS / SPLITS) + k) * PITCH;
#pragma unroll
            for (int tile = 0; tile < TILES; tile++)
                multiply_add(tiles[tile], lefts + line + warp_left + tile / 4 * 16,
                             rights + line + warp_right + tile % 4 * 8);
        }
    }

    // The first of the threads that share a sum adds up their parts.
    __syncthreads();  // a chunk with no rows has met no barrier yet
    offset size = (SUMS + p - start) * p;
    double* results = partials + job.chunk * FOLDS * size;
    if (top == 0 && job.first_right == 0 && own < p)
        for (int s = 0; s < SUMS; s++) {
            double sum = 0;
            for (int k = 0; k < STEP; k++) sum += sums[s][thread + k * (by_rows ? SIDE : 1)];
            results[fold * size + s * p + own] = sum;
        }
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
        __syncthreads();
#pragma unroll
        for (int e = 0; e < 4; e++) lefts[e * BLOCK + thread] = tiles[tile][e];
        __syncthreads();
#pragma unroll 1
        for (int e = 0; e < 4 && split == 0; e++) {
            int down = tile / 4 * 16 + e / 2 * 8 + thread % WARP / 4;
            int along = tile % 4 * 8 + e % 2 + thread % 4 * 2;
            offset i = first_i + down % WIDTH, j = first_j + along % WIDTH;
            bool wanted = down / WIDTH == along / WIDTH && i < p && j < p;
            if (!wanted || (Terms::SYMMETRIC && j > i)) continue;
            double sum = 0, *products = results + down / WIDTH * size + (SUMS - start) * p;
            for (int k = 0; k < SPLITS; k++) sum += lefts[e * BLOCK + thread + k * WARP];
            products[i * p + j] = sum;
            if (Terms::SYMMETRIC && j >= start) products[j * p + i] = sum;
        }
    }
}
