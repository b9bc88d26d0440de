// Sums of float64 arrays.

// The second stage of a sum: the totals of the columns of a C-ordered matrix.
KERNEL add_rows(const double* matrix, offset rows, SHARED_SUMS) {
    Share share(outputs, lanes, chunks);
    double sum[1] = {};
    share.over(
        0, rows, [&](offset i) { return matrix[i * outputs + share.output]; },
        [&](offset, double value) { sum[0] += value; });
    share.store(sum, partials);
}

// The totals of values[k, bounds[j]:bounds[j + 1]], as the outputs (k, j).
KERNEL add_runs(const double* values, offset length, const offset* bounds, offset runs,
                SHARED_SUMS) {
    Share share(outputs, lanes, chunks);
    offset k = share.output / runs, j = share.output - k * runs;
    double sum[1] = {};
    share.over(
        bounds[j], bounds[j + 1], [&](offset i) { return values[k * length + i]; },
        [&](offset, double value) { sum[0] += value; });
    share.store(sum, partials);
}

// The product of each row of A with the same row of B.
KERNEL dots(STRIDED(A), STRIDED(B), offset length, SHARED_SUMS) {
    struct Pair { double a, b; };
    Share share(outputs, lanes, chunks);
    double sum[1] = {};
    share.over(
        0, length,
        [&](offset i) {
            return Pair{AS_STRIDED(A).at(share.output, i), AS_STRIDED(B).at(share.output, i)};
        },
        [&](offset, Pair pair) { sum[0] += pair.a * pair.b; });
    share.store(sum, partials);
}
