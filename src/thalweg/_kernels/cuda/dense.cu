// Passes over Z = X[:, columns] - shift. Each entry is widened and shifted as it is read, so a
// large offset costs no digits and no copy of X is made.

#define VIEW STRIDED(X), const offset *columns, const double *shift
#define ENTRY(i, j) AS_STRIDED(X).at(i, entry_or(columns, j, j))

// Z @ w, or Z**2 @ w. The outputs are the rows.
KERNEL matvec(VIEW, const double* w, offset squared, offset p, SHARED_SUMS) {
    struct Term { real x; double shift, w; };
    Share share(outputs, lanes, chunks);
    double sum[1] = {};
    share.over(
        0, p, [&](offset j) { return Term{ENTRY(share.output, j), shift[j], w[j]}; },
        [&](offset, Term term) {
            double z = term.x - term.shift;
            sum[0] += (squared ? z * z : z) * term.w;
        });
    share.store(sum, partials);
}

// Z.T @ r. The outputs are the columns.
KERNEL rmatvec(VIEW, const double* r, offset n, SHARED_SUMS) {
    struct Term { real x; double r; };
    Share share(outputs, lanes, chunks);
    offset column = entry_or(columns, share.output, share.output);
    double centre = shift[share.output], sum[1] = {};
    share.over(
        0, n, [&](offset i) { return Term{AS_STRIDED(X).at(i, column), r[i]}; },
        [&](offset, Term term) { sum[0] += (term.x - centre) * term.r; });
    share.store(sum, partials);
}

// The weighted sums of z * y, of z and of z**2. The outputs are the columns.
KERNEL moments(VIEW, const double* y, const double* weights, offset n, SHARED_SUMS) {
    struct Term { real x; double y, weight; };
    Share share(outputs, lanes, chunks);
    offset column = entry_or(columns, share.output, share.output);
    double centre = shift[share.output], sums[3] = {};
    share.over(
        0, n,
        [&](offset i) {
            return Term{AS_STRIDED(X).at(i, column), y[i], entry_or(weights, i, 1.0)};
        },
        [&](offset, Term term) {
            double z = term.x - centre, heavy = term.weight * z;
            sums[0] += heavy * term.y;
            sums[1] += heavy;
            sums[2] += heavy * z;
        });
    share.store(sums, partials);
}

// Z with each row times its factor, for cuBLAS: in C order if `by_rows`, and else in Fortran's.
KERNEL pack(VIEW, const double* factors, offset n, offset p, offset by_rows, double* out) {
    struct Term { real x; double shift, factor; };
    offset length = by_rows ? p : n;
    sweep_grid(
        n * p,
        [&](offset place) {
            offset line = place / length, along = place - line * length;
            offset i = by_rows ? line : along, j = by_rows ? along : line;
            return Term{ENTRY(i, j), shift[j], entry_or(factors, i, 1.0)};
        },
        [&](offset place, Term term) { out[place] = (term.x - term.shift) * term.factor; });
}
