// The rows of a logistic fit and of its dual. `_backends/labels.py` has the formulas.

KERNEL evaluate(const double* y, const double* weights, const double* start,
                const double* direction, double t, double* z_out, double* residual,
                double* curvature, offset n, double* partials) {
    struct Row { double y, weight, start, direction; };
    double sums[5] = {};
    sweep_grid(
        n, [&](offset i) { return Row{y[i], entry_or(weights, i, 1.0), start[i], direction[i]}; },
        [&](offset i, Row row) {
            double z = row.start + t * row.direction, e = exp(-fabs(z));
            double larger = 1 / (1 + e);  // of the two probabilities
            bool right = row.y * z > 0;
            double r = row.weight * row.y * larger * (right ? e : 1);
            double h = row.weight * e * larger * larger;
            z_out[i] = z, residual[i] = r, curvature[i] = h;
            sums[0] += row.weight * (log1p(e) + (right ? 0 : fabs(z)));
            sums[1] += r;
            sums[2] += h;
            sums[3] += r * row.direction;
            sums[4] += h * row.direction * row.direction;
        });
    store_block_sums(sums, partials);
}

KERNEL entropy(const double* y, const double* weights, const double* u, double factor, offset n,
               double* partials) {
    struct Row { double y, weight, u; };
    double sum[1] = {};
    sweep_grid(
        n, [&](offset i) { return Row{y[i], entry_or(weights, i, 1.0), u[i]}; },
        [&](offset, Row row) {
            double a = factor * row.y * row.u / row.weight;
            a = a > 0.5 ? 1 - a : a;
            // The test also passes over the 0 / 0 of a zero weight.
            if (a > 0) sum[0] -= row.weight * (a * log(a) + (1 - a) * log1p(-a));
        });
    store_block_sums(sum, partials);
}
