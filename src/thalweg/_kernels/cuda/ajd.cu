// Factors a stack of symmetric matrices, one to a warp.

// log det(C[m] - diag(shift)), or NaN where that is not positive definite. `scratch` is as large
// as C, and gets the upper Cholesky factors, a row at a time.
KERNEL log_dets(const double* C, const double* shift, offset count, offset d, double* scratch,
                double* out) {
    offset m = thread_index() / WARP, lane = thread_index() % WARP;
    if (m >= count) return;
    const double* A = C + m * d * d;
    double *U = scratch + m * d * d, total = 0;
    for (offset j = 0; j < d; j++) {
        for (offset i = j + lane; i < d; i += WARP) {
            double rest = A[j * d + i] - (i == j ? shift[j] : 0);
            for (offset k = 0; k < j; k++) rest -= U[k * d + j] * U[k * d + i];
            U[j * d + i] = rest;
        }
        __syncwarp();
        double pivot = U[j * d + j] > 0 ? U[j * d + j] : not_a_number(), root = sqrt(pivot);
        total += log(pivot);
        // The diagonal is not read again, so it stays as it is while other lanes fetch it.
        for (offset i = j + 1 + lane; i < d; i += WARP) U[j * d + i] /= root;
        __syncwarp();
    }
    if (lane == 0) out[m] = total;
}
