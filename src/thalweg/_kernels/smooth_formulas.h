// One row of each smooth data term, for both smooth.pyx and cuda/smooth.cu. The classes in
// _backends/datafits/ derive these formulas, and are the reference that the tests hold them to.
//
// The includer defines FORMULA, and supplies these, which on the CPU have no branches or calls:
//     exp_minus_abs(x), exponential(x), exp_excess(x) = exp(x) - 1 - x, log_one_plus(x), and
//     log_of_sum(a, x) = log(a + x), where a is 0 or 1.

enum Family { LOGISTIC, BINOMIAL, POISSON, GAMMA, TWEEDIE };

// For a weight of 1: d(y, z), minus its first derivative in z, and its second.
typedef struct { double value, residual, curvature; } Term;

// new * log(new / x) - change, for new = x + change. It is huge if new is under -slack.
FORMULA double relative_entropy(double x, double log_x, double change, double slack) {
    double after = x + change;
    int near = fabs(change) < x / 2;
    double log_ratio = log_of_sum(near ? 1.0 : 0.0, near ? change / x : after > 0 ? after : 1.0);
    log_ratio -= near ? 0.0 : log_x;
    return after > 0 ? after * log_ratio - change : after < -slack ? 1e300 : x;
}

FORMULA Term logistic_term(double y, double z) {
    double e = exp_minus_abs(z), larger = 1 / (1 + e);  // of the two probabilities
    int right = y * z > 0;
    Term term = {log_one_plus(e) + (right ? 0.0 : fabs(z)), y * larger * (right ? e : 1.0),
                 e * larger * larger};
    return term;
}

FORMULA double logistic_gap(double y, double z, double v) {
    double a = y * v > 0.5 ? 1 - y * v : y * v;
    double entropy = a > 0 ? -a * log_of_sum(0.0, a > 0 ? a : 1.0) - (1 - a) * log_one_plus(-a) : 0.0;
    return logistic_term(y, z).value + v * z - entropy;
}

FORMULA Term binomial_term(double y, double saturated, double z) {
    double e = exp_minus_abs(z), larger = 1 / (1 + e), delta = z - saturated;
    double m = delta > 0 ? y : 1 - y, rest = delta > 0 ? 1 - y : y, tail = exp_minus_abs(delta);
    int label = y == 0 || y == 1, near = fabs(delta) < 1 && !label;
    double series = y * exp_excess((1 - y) * delta) + (1 - y) * exp_excess(-y * delta);
    double x = label ? tail : near ? series : m > rest ? rest * (tail - 1) : m + rest * tail;
    Term term = {log_of_sum(label || near || m > rest ? 1.0 : 0.0, x) + (near ? 0.0 : rest * fabs(delta)),
                 z > 0 ? e * larger - (1 - y) : y - e * larger, e * larger * larger};
    return term;
}

FORMULA double binomial_gap(double y, double z, double v) {
    double e = exp_minus_abs(z), larger = 1 / (1 + e), log_larger = -log_one_plus(e);
    double change = z > 0 ? (1 - y + v) - e * larger : (y - v) - e * larger;  // of the smaller
    return relative_entropy(e * larger, log_larger - fabs(z), change, 1.0)
           + relative_entropy(larger, log_larger, -change, 1.0);
}

// exp_excess(k * delta) / k, and exp(k * delta). A constant k of 0 costs nothing.
FORMULA double excess_over(double k, double delta) { return k ? exp_excess(k * delta) / k : 0.0; }
FORMULA double growth(double k, double delta) { return k ? exponential(k * delta) : 1.0; }

FORMULA Term tweedie_term(double size, double saturated, double z, double power) {
    double a = 1 - power, b = 2 - power, delta = z - saturated;
    double P = (size > 0 ? size : 1.0) * growth(b, delta), Q = size > 0 ? size * growth(a, delta) : 0.0;
    double value = size * (excess_over(b, delta) - excess_over(a, delta));
    Term term = {size > 0 || !b ? value : P / b, Q - P, b * P - a * Q};
    return term;
}

FORMULA double tweedie_gap(double size, double saturated, double z, double power, double v) {
    double a = 1 - power, b = 2 - power, delta = z - saturated, unit = size > 0 ? size : 1.0;
    double P = growth(b, delta), Q = size > 0 ? growth(a, delta) : 0.0;
    double change = Q - P - v / unit, slack = 1e-15 * (P + Q), h = b * P - a * Q;
    double of_P = b ? relative_entropy(P, b * delta, b * P / h * change, slack) / b : 0.0;
    double of_Q = a ? relative_entropy(Q, a * delta, a * Q / h * change, slack) / -a : 0.0;
    return unit * (of_P + of_Q);
}

FORMULA Term term_of(int family, double power, double y, double saturated, double z) {
    if (family == LOGISTIC) return logistic_term(y, z);
    if (family == BINOMIAL) return binomial_term(y, saturated, z);
    return tweedie_term(y, saturated, z, family == POISSON ? 1.0 : family == GAMMA ? 2.0 : power);
}

// u, which a step has made of `before`, moved into the domain of the conjugate. r and h are the
// residual and the curvature. All four include the weight. The bounds for a zero are CANCELLED in
// binomial.py and ROUNDING in smooth.py.
FORMULA double clip_of(int family, double y, double weight, double r, double h, double before, double u) {
    double size = y * u < weight ? y * u : weight;
    if (family == LOGISTIC) return size > 1e-6 * fabs(before) ? y * size : 0.0;
    return fabs(u) > 1e-15 * h ? (u < r - h ? r - h : u > r + h ? r + h : u) : 0.0;
}

// An upper bound on d(z) + d*(-v) + v * z.
FORMULA double gap_of(int family, double power, double y, double saturated, double z, double v) {
    if (family == LOGISTIC) return logistic_gap(y, z, v);
    if (family == BINOMIAL) return binomial_gap(y, z, v);
    return tweedie_gap(y, saturated, z, family == POISSON ? 1.0 : family == GAMMA ? 2.0 : power, v);
}
