// Sums of float64 arrays, and counts.

// a @ b, or sum(a) if b is absent.
KERNEL dot(const double* a, const double* b, offset n, double* partials) {
    struct Pair { double a, b; };
    double sum[1] = {};
    sweep_grid(
        n, [&](offset i) { return Pair{a[i], entry_or(b, i, 1.0)}; },
        [&](offset, Pair pair) { sum[0] += pair.a * pair.b; });
    store_block_sums(sum, partials);
}

KERNEL count(const bool* mask, offset n, double* partials) {
    offset found = 0;
    sweep_grid(
        n, [&](offset i) { return mask[i]; }, [&](offset, bool is_set) { found += is_set; });
    double sum[1] = {(double)found};
    store_block_sums(sum, partials);
}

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
KERNEL add_runs(STRIDED(values), const offset* bounds, offset runs, SHARED_SUMS) {
    Share share(outputs, lanes, chunks);
    offset k = share.output / runs, j = share.output - k * runs;
    double sum[1] = {};
    share.over(
        bounds[j], bounds[j + 1], [&](offset i) { return AS_STRIDED(values).at(k, i); },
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
