// Passes over the lines of a compressed matrix, which are its rows or its columns. Line j holds the
// entries from bounds[j] to bounds[j + 1], and no index twice.

#define LINES const real *data, const int *indices, const offset *bounds

// Each line, or its square, times v.
KERNEL gather(LINES, const double* v, offset squared, SHARED_SUMS) {
    struct Term { real x; double v; };
    Share share(outputs, lanes, chunks);
    double sum[1] = {};
    share.over(
        bounds[share.output], bounds[share.output + 1],
        [&](offset e) { return Term{data[e], v[indices[e]]}; },
        [&](offset, Term term) {
            double x = term.x;
            sum[0] += (squared ? x * x : x) * term.v;
        });
    share.store(sum, partials);
}

// The weighted sums of x * y, of x and of x**2 along each line.
KERNEL moments(LINES, const double* y, const double* weights, SHARED_SUMS) {
    struct Term { real x; double y, weight; };
    Share share(outputs, lanes, chunks);
    double sums[3] = {};
    share.over(
        bounds[share.output], bounds[share.output + 1],
        [&](offset e) { return Term{data[e], y[indices[e]], entry_or(weights, indices[e], 1.0)}; },
        [&](offset, Term term) {
            double heavy = term.weight * term.x;
            sums[0] += heavy * term.y;
            sums[1] += heavy;
            sums[2] += heavy * term.x;
        });
    share.store(sums, partials);
}

// Adds the weighted products of each line with all the `width` lines to its row of `products`. The
// second set of lines is the transpose. A warp owns a row, and its lanes take the entries of one
// crossing line, so no two threads meet.
KERNEL gram(LINES, const real* cross_data, const int* cross_indices, const offset* cross_bounds,
            const double* weights, offset count, offset width, double* products) {
    offset line = thread_index() / WARP, lane = thread_index() % WARP;
    if (line >= count) return;
    double* row = products + line * width;
    for (offset e = bounds[line]; e < bounds[line + 1]; e++) {
        offset i = indices[e];
        double heavy = entry_or(weights, i, 1.0) * data[e];
        if (heavy == 0) continue;
        for (offset f = cross_bounds[i] + lane; f < cross_bounds[i + 1]; f += WARP)
            row[cross_indices[f]] += heavy * cross_data[f];
        __syncwarp();
    }
}
