// The rows of a smooth data term and of its dual. A row of zero weight counts as 0, even if NaN.

#define FORMULA INLINE
FORMULA double exp_minus_abs(double x) { return exp(-fabs(x)); }
FORMULA double exponential(double x) { return exp(x > 708 ? 708.0 : x < -708 ? -708.0 : x); }
FORMULA double log_one_plus(double x) { return log1p(x); }
FORMULA double log_of_sum(double a, double x) { return a ? log1p(x) : log(x); }
// Near 0, the series keeps the digits that the subtraction would lose.
FORMULA double exp_excess(double x) {
    double series = x * x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6))));
    return fabs(x) < 4e-3 ? series : expm1(x > 708 ? 708.0 : x) - x;
}
#include "smooth_formulas.h"

struct Row { double y, saturated, weight, start, direction; };

#define DATAFIT offset family, double power, const double *y, const double *saturated, \
    const double *weights
#define LOAD(start, direction) [&](offset i) { \
    return Row{y[i], entry_or(saturated, i, 0.0), entry_or(weights, i, 1.0), start[i], direction[i]}; }

KERNEL evaluate(DATAFIT, const double* start, const double* direction, double t, double* z_out,
                double* residual, double* curvature, offset n, double* partials) {
    double sums[5] = {};
    sweep_grid(n, LOAD(start, direction), [&](offset i, Row row) {
        double z = row.start + t * row.direction;
        Term term = row.weight > 0 ? term_of(family, power, row.y, row.saturated, z) : Term{};
        double r = row.weight * term.residual, h = row.weight * term.curvature;
        z_out[i] = z, residual[i] = r, curvature[i] = h;
        sums[0] += row.weight * term.value;
        sums[1] += r;
        sums[2] += h;
        sums[3] += r * row.direction;
        sums[4] += h * row.direction * row.direction;
    });
    store_block_sums(sums, partials);
}

KERNEL fenchel_gap(DATAFIT, const double* z, const double* u, double scale, offset n,
                   double* partials) {
    double sum[1] = {};
    sweep_grid(n, LOAD(z, u), [&](offset, Row row) {
        double v = scale * row.direction / row.weight;
        if (row.weight > 0)
            sum[0] += row.weight * gap_of(family, power, row.y, row.saturated, row.start, v);
    });
    store_block_sums(sum, partials);
}

KERNEL predict(DATAFIT, const double* z, const double* residual, const double* curvature,
               const double* before, const double* model, const double* product, double shift,
               double* u_out, offset n, double* partials) {
    double sums[3] = {};
    sweep_grid(n, LOAD(z, product), [&](offset i, Row row) {
        double u = before[i] - model[i] * (row.direction - shift);
        u_out[i] = u = clip_of(family, row.y, row.weight, residual[i], curvature[i], before[i], u);
        if (row.weight > 0)
            sums[0] += row.weight * gap_of(family, power, row.y, row.saturated, row.start, u / row.weight);
        sums[1] += u;
        sums[2] += fabs(u);
    });
    store_block_sums(sums, partials);
}
