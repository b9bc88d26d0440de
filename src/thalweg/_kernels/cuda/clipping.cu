// Passes over the residuals of a Huber loss. `_backends/clipping.py` has the formulas.

struct Row {
    double residual, weight, sharpness, other;
};

#define ROWS const double *residual, const double *weights, const double *sharpness
#define ROW(i, other)                                                        \
    Row{residual[i], entry_or(weights, i, 1.0), entry_or(sharpness, i, 1.0), \
        entry_or(other, i, 0.0)}

KERNEL sums(ROWS, double bound, const double* change, double time, offset n, double* partials) {
    double totals[7] = {};
    sweep_grid(
        n, [&](offset i) { return ROW(i, change); },
        [&](offset, Row row) {
            double e = row.sharpness * (row.residual - time * row.other);
            double rate = row.sharpness * row.other;
            double weight = sharpness ? row.weight / row.sharpness : row.weight;
            double inner = fabs(e) <= bound ? weight : 0, outer = weight - inner;
            double heavy = inner * e, pull = copysign(outer, e);
            totals[0] += inner;
            totals[1] += outer;
            totals[2] += heavy * e;
            totals[3] += pull * e;
            totals[4] += heavy * rate;
            totals[5] += inner * rate * rate;
            totals[6] += pull * rate;
        });
    store_block_sums(totals, partials);
}

KERNEL linearise(ROWS, const double* guess, double width, double limit, double tilt,
                 double least_slack, offset n, double* dual, double* curvature) {
    sweep_grid(
        n, [&](offset i) { return ROW(i, guess); },
        [&](offset i, Row row) {
            double s = row.weight, e = row.sharpness * row.residual / width, share = s;
            if (!(fabs(e) <= limit)) {
                double slack = s * limit - copysign(1.0, e) * (row.other - s * tilt);
                bool settled = !guess || !(slack > least_slack * s);
                share = settled ? 0 : fmin(fmin(slack, 2 * limit * s) / fabs(e), s);
            }
            dual[i] = s * ((fabs(e) > limit ? copysign(limit, e) : e) + tilt);
            curvature[i] = row.sharpness * share;
        });
}
