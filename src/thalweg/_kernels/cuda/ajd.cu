// Factors a stack of symmetric matrices, one to a warp.

// The entries of the largest triangle that a warp keeps in shared memory.
constexpr int SHARED_TRIANGLE = WARP * (WARP + 1) / 2;

// log det(C[m] - diag(shift)), or NaN where that is not positive definite. The upper Cholesky
// factors are formed a row at a time. If d > WARP, `scratch` must have room for their triangles.
KERNEL log_dets(const double* C, const double* shift, offset count, offset size, double* scratch,
                double* out) {
    __shared__ double triangles[BLOCK / WARP][SHARED_TRIANGLE];
    offset m = thread_index() / WARP;
    if (m >= count) return;
    int d = size, lane = threadIdx.x % WARP;
    const double* A = C + m * size * size;
    auto factor = [&](double* U) {
        double *row = U, total = 0;  // row j holds its entries from j on, so it starts j early
        for (int j = 0; j < d; j++, row += d - j) {
            for (int i = j + lane; i < d; i += WARP) {
                double rest = A[j * size + i] - (i == j ? shift[j] : 0), *above = U;
                for (int k = 0; k < j; k++, above += d - k) rest -= above[j] * above[i];
                row[i] = rest;
            }
            __syncwarp();
            double inverse = rsqrt(row[j]);
            // The diagonal keeps the pivots, so it stays as it is while other lanes fetch it.
            for (int i = j + 1 + lane; i < d; i += WARP) row[i] *= inverse;
            __syncwarp();
        }
        for (int j = lane; j < d; j += WARP) {
            double pivot = U[j * size - (offset)j * (j - 1) / 2];
            total += pivot > 0 ? log(pivot) : not_a_number();
        }
        return lane_sum(total, WARP);
    };
    double total = d <= WARP ? factor(triangles[threadIdx.x / WARP])
                             : factor(scratch + m * (size * (size + 1) / 2));
    if (lane == 0) out[m] = total;
}
