// ICA's elementwise pass over the sources Y, which are (samples, outputs) in C order.

// With t = tanh(y): stores t, and if asked 1 - t**2 and y**2. For each source, it sums log cosh y,
// t**2, (1 - t**2) * y**2 and t * y.
KERNEL scores(const real* Y, real* T, real* slopes, real* squares, offset samples, SHARED_SUMS) {
    Share share(outputs, lanes, chunks);
    double sums[4] = {};
    share.over(
        0, samples, [&](offset i) { return Y[i * outputs + share.output]; },
        [&](offset i, real y) {
            offset place = i * outputs + share.output;
            real t = tanh(y), slope = 1 - t * t;
            T[place] = t;
            if (slopes) slopes[place] = slope, squares[place] = y * y;
            sums[0] += fabs(y) - log1p(fabs(t));
            sums[1] += t * t;
            sums[2] += slope * (y * y);
            sums[3] += t * y;
        });
    share.store(sums, partials);
}
