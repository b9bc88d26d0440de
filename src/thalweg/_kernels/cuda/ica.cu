// ICA's passes over the sources Y, which are (samples, sources). Both use t = tanh(y).

struct OfSources {
    typedef real Number;
    static constexpr bool SYMMETRIC = false;
    struct Row {};

    INLINE Row row(offset) const { return {}; }
};

// outer(t, y), and for each source log cosh y, t**2, (1 - t**2) * y**2 and t * y.
struct Scores : OfSources {
    static constexpr int SUMS = 4;

    INLINE real left(real y, Row, real (&sums)[SUMS]) const {
        real t = tanh(y);
        sums[0] += fabs(y) - log1p(fabs(t));
        sums[1] += t * t;
        sums[2] += (1 - t * t) * (y * y);
        sums[3] += t * y;
        return t;
    }

    INLINE real right(real y) const { return y; }
};

// outer(1 - t**2, y**2). Its one sum stays zero.
struct Pairwise : OfSources {
    static constexpr int SUMS = 1;

    INLINE real left(real y, Row, real (&)[SUMS]) const {
        real t = tanh(y);
        return 1 - t * t;
    }

    INLINE real right(real y) const { return y * y; }
};

CROWDED_KERNEL scores(STRIDED(Y), OUTER_SUMS) {
    outer_sums(Scores{}, AS_STRIDED(Y), nullptr, nullptr, OUTER_SUMS_GIVEN);
}

CROWDED_KERNEL pairwise(STRIDED(Y), OUTER_SUMS) {
    outer_sums(Pairwise{}, AS_STRIDED(Y), nullptr, nullptr, OUTER_SUMS_GIVEN);
}
