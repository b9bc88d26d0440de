// The weighted Gram matrix of Z = X[:, columns] - shift, and the column sums of `dense.moments`.

struct Gram {
    typedef double Number;
    static constexpr bool SYMMETRIC = true;
    static constexpr int SUMS = 3;
    struct Row { double y, weight; };
    const double *y, *weights;

    INLINE Row row(offset i) const { return {entry_or(y, i, 0.0), entry_or(weights, i, 1.0)}; }

    INLINE double left(double z, Row row, double (&sums)[SUMS]) const {
        double heavy = row.weight * z;
        sums[0] += heavy * row.y;
        sums[1] += heavy;
        sums[2] += heavy * z;
        return heavy;
    }

    INLINE double right(double z) const { return z; }
};

CROWDED_KERNEL gram(STRIDED(X), const offset* columns, const double* shift, const double* y,
                    const double* weights, OUTER_SUMS) {
    outer_sums(Gram{y, weights}, AS_STRIDED(X), columns, shift, OUTER_SUMS_GIVEN);
}
