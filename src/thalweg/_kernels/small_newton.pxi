# Proximal Newton steps to the minimum on a few dense columns, with no safeguard but to give up.

cdef enum:
    # Columns that separate the classes raise a margin by about 1 a step, and run out of these.
    MAX_STEPS = 24
    MAX_HALVINGS = 8
    # Vectors of length n and of length k in the workspace.
    LONG_VECTORS = 6
    SHORT_VECTORS = 4

# The rounding of a sum, relative to the norms of what it multiplies.
cdef double ROUNDING = 16 * DBL_EPSILON
# A step must gain this share of what its slope promised (Armijo's condition).
cdef double SUFFICIENT = 1e-3
# The first model is solved to this share of the worst violation, and later ones more finely.
cdef double FORCING = 0.03
# Terms of z that are typically larger than this cancel, which needs more care than is taken here.
cdef double MAX_TERMS = 1e4

cdef object NO_COLUMNS = np.arange(0)

cdef struct Fit:
    Job rows  # at the present point, which is `start`
    double sums[SUMS]
    Py_ssize_t size, line  # columns, and the distance between them
    bint centre
    Separable g
    double* w
    double intercept
    double* columns
    double* norms
    double* slope  # minus the gradient of the smooth part, after a Newton step in the intercept
    double* tolerance
    double* scratch
    # The columns that the next step may move, as the model sees them.
    Py_ssize_t count
    Py_ssize_t* moving
    double* means
    double* scaled


cdef void load_columns(Fit* fit, const View* X) noexcept nogil:
    """Rows of zero weight may hold anything, so they are left at zero."""
    cdef const double* data = <const double*>X.data
    cdef Py_ssize_t i, j
    cdef Py_ssize_t down = X.stride if X.by_rows else 1, across = 1 if X.by_rows else X.stride
    cdef double* x
    for j in range(fit.size):
        x = fit.columns + j * fit.line
        for i in range(X.n):
            if fit.rows.weights == NULL or fit.rows.weights[i] > 0:
                x[i] = data[i * down + j * across]
        fit.norms[j] = sqrt(dot(x, x, fit.line))


cdef void evaluate_at(Fit* fit, double t) noexcept nogil:
    fit.rows.t = t
    memset(fit.sums, 0, SUMS * sizeof(double))
    add_rows(&fit.rows, 0, fit.rows.n, fit.sums)


cdef void accept(Fit* fit) noexcept nogil:
    """Start the next line from the z that was evaluated last."""
    fit.rows.start, fit.rows.z = fit.rows.z, <double*>fit.rows.start


cdef double objective_of(Fit* fit) noexcept nogil:
    cdef double value = fit.sums[VALUE]
    cdef Py_ssize_t j
    for j in range(fit.size):
        value += penalty_at(&fit.g, j, fit.w[j])
    return value


cdef inline double intercept_step(Fit* fit) noexcept nogil:
    return fit.sums[RESIDUAL] / fit.sums[CURVATURE] if fit.centre else 0


cdef double review(Fit* fit, double tol, double objective) noexcept nogil:
    """Choose the columns to move. Returns the worst violation beyond tolerance, for a unit norm."""
    cdef double* r = fit.scratch
    cdef double w, needed, excess, worst = 0, shift = intercept_step(fit)
    cdef Py_ssize_t i, j
    for i in range(fit.line):
        r[i] = fit.rows.residual[i] - shift * fit.rows.curvature[i]
    cdef double noise = ROUNDING * sqrt(dot(r, r, fit.line))
    fit.count = 0
    for j in range(fit.size):
        w = fit.w[j]
        fit.slope[j] = dot(fit.columns + j * fit.line, r, fit.line) - ridge(&fit.g, j) * w
        # Under a ridge, a violation e adds e**2 / (2 ridge) to the gap.
        needed = max(tol * fit.g.l1[j], sqrt(tol * objective / fit.size * ridge(&fit.g, j)))
        fit.tolerance[j] = max(needed, noise * fit.norms[j])
        excess = violation(&fit.g, j, w, fit.slope[j])
        if excess > fit.tolerance[j]:
            worst = max(worst, excess / fit.norms[j])
        if excess > 0 or not at_breakpoint(&fit.g, j, w):
            fit.moving[fit.count] = j
            fit.count += 1
    return worst


cdef bint form_hessian(Fit* fit, double* gram) noexcept nogil:
    """Of the moving columns, with the intercept eliminated. Says if its diagonal is positive."""
    cdef double* left[TILE_ROWS]
    cdef double* right[TILE_COLUMNS]
    cdef double tile[TILE_ROWS * TILE_COLUMNS]
    cdef double* roots = fit.scratch
    cdef const double* x
    cdef double mean
    cdef Py_ssize_t i, j, a, b, m = fit.count, line = fit.line
    for i in range(line):
        roots[i] = sqrt(fit.rows.curvature[i])
    for a in range(m):
        x = fit.columns + fit.moving[a] * line
        mean = dot(x, fit.rows.curvature, line) / fit.sums[CURVATURE] if fit.centre else 0
        fit.means[a] = mean
        for i in range(line):
            fit.scaled[a * line + i] = (x[i] - mean) * roots[i]
    i = 0
    while i < m:
        for a in range(TILE_ROWS):
            left[a] = fit.scaled + min(i + a, m - 1) * line
        j = i
        while j < m:
            for b in range(TILE_COLUMNS):
                right[b] = fit.scaled + min(j + b, m - 1) * line
            dot_tile(left, right, line, tile)
            for a in range(min(TILE_ROWS, m - i)):
                for b in range(min(TILE_COLUMNS, m - j)):
                    gram[(i + a) * m + j + b] = tile[a * TILE_COLUMNS + b]
                    gram[(j + b) * m + i + a] = tile[a * TILE_COLUMNS + b]
            j += TILE_COLUMNS
        i += TILE_ROWS
    for a in range(m):
        gram[a * m + a] += ridge(&fit.g, fit.moving[a])
        if not gram[a * m + a] > 0:
            return False
    return True


cdef cnp.ndarray of_moving(Fit* fit, const double* values):
    if values == NULL:
        return None
    cdef cnp.ndarray part = new_vector(fit.count)
    cdef Py_ssize_t a
    for a in range(fit.count):
        doubles(part)[a] = values[fit.moving[a]]
    return part


cdef cnp.ndarray model_minimum(Fit* fit, double violation, active_set):
    """The moving coefficients that minimise the model to within `violation`, or None."""
    cdef cnp.npy_intp[2] shape = [fit.count, fit.count]
    cdef cnp.ndarray gram = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, False)
    cdef double* entries = doubles(gram)
    cdef Py_ssize_t j, rank = fit.rows.n
    cdef bint regular
    with nogil:
        regular = form_hessian(fit, entries)
        for j in range(fit.size):
            fit.tolerance[j] = max(fit.tolerance[j] / 2, violation * fit.norms[j])
            rank += ridge(&fit.g, j) > 0
    if not regular:
        return None
    solver = active_set(rank)
    solver.update(NO_COLUMNS, gram)
    w, slope = of_moving(fit, fit.w), of_moving(fit, fit.slope)
    l1, tolerance = of_moving(fit, fit.g.l1), of_moving(fit, fit.tolerance)
    noise = ROUNDING * sqrt(fit.sums[CURVATURE])
    lower, upper = of_moving(fit, fit.g.lower), of_moving(fit, fit.g.upper)
    return solver.solve(w, slope, (l1, None, lower, upper), tolerance, noise)[0]


cdef double advance(Fit* fit, const double* target, double objective) noexcept nogil:
    """Move toward these moving coefficients. Returns the gain promised, or NaN if it failed."""
    cdef double* direction = <double*>fit.rows.direction
    cdef double change, shift = intercept_step(fit), t = 1, terms = 0
    cdef double promise = shift * fit.sums[RESIDUAL]
    cdef Py_ssize_t i, j, a
    memset(direction, 0, fit.line * sizeof(double))
    for a in range(fit.count):
        j = fit.moving[a]
        change = target[a] - fit.w[j]
        axpy(change, fit.columns + j * fit.line, direction, fit.line)
        shift -= fit.means[a] * change
        promise += fit.slope[j] * change - fit.g.l1[j] * (fabs(target[a]) - fabs(fit.w[j]))
        terms += fabs(target[a]) * fit.norms[j]
        fit.w[j], fit.slope[j] = target[a], change  # the slope is spent
    if not terms <= MAX_TERMS * sqrt(fit.rows.n):
        return NAN
    for i in range(fit.rows.n):
        direction[i] += shift
    for _ in range(MAX_HALVINGS):
        evaluate_at(fit, t)
        if objective_of(fit) <= objective * (1 + ROUNDING) - SUFFICIENT * t * promise:
            accept(fit)
            fit.intercept += t * shift
            return max(promise, 0)
        t /= 2
        for a in range(fit.count):
            j = fit.moving[a]
            fit.w[j] = min(max(fit.w[j] - t * fit.slope[j], lowest(&fit.g, j)), highest(&fit.g, j))
    return NAN


cdef cnp.ndarray allot(Fit* fit):
    """Zeroed workspace, which lasts as long as the result."""
    cdef Py_ssize_t size = fit.size, line = fit.line
    cdef cnp.npy_intp total = (2 * size + LONG_VECTORS) * line + (SHORT_VECTORS + 1) * size + 8
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &total, cnp.NPY_DOUBLE, False)
    cdef double* free = aligned(doubles(memory))
    fit.columns, fit.scaled = free, free + size * line
    free += 2 * size * line
    fit.rows.start, fit.rows.direction, fit.rows.z = free, free + line, free + 2 * line
    fit.rows.residual, fit.rows.curvature = free + 3 * line, free + 4 * line
    fit.scratch = free + 5 * line
    free += LONG_VECTORS * line
    fit.norms, fit.slope, fit.tolerance = free, free + size, free + 2 * size
    fit.means, fit.moving = free + 3 * size, <Py_ssize_t*>(free + SHORT_VECTORS * size)
    return memory


def minimise(
    cnp.ndarray X,
    datafit,
    cnp.ndarray z,
    penalty,
    cnp.ndarray w,
    intercept,
    double tol,
    active_set,
):
    """Minimise the data term plus the penalty, from the w and intercept that predict z.

    X is contiguous float64, and an intercept of None stays at zero. `active_set` is the class that
    solves each model. Returns w and the intercept once the residual proves a relative gap of about
    `tol`; or None if plain steps do not get there.
    """
    cdef View block = view(X, None, w)
    cdef Fit fit
    cdef const double* start = doubles(z)
    cdef Py_ssize_t i
    cdef double objective, worst, forcing = FORCING
    w = w.copy()
    fit.rows = job_for(datafit)
    fit.size, fit.line = block.p, padded(block.n)
    fit.centre, fit.intercept = intercept is not None, intercept or 0
    fit.g, fit.w = separable(penalty), doubles(w)
    _memory = allot(&fit)
    with nogil:
        load_columns(&fit, &block)
        for i in range(block.n):
            fit.rows.z[i] = start[i]
        accept(&fit)
        evaluate_at(&fit, 0)
    for _ in range(MAX_STEPS):
        objective = objective_of(&fit)
        worst = review(&fit, tol, objective)
        if worst == 0 and intercept_step(&fit) * fit.sums[RESIDUAL] <= tol * objective:
            return w, fit.intercept
        target = model_minimum(&fit, forcing * worst, active_set) if fit.count else new_vector(0)
        if target is None:
            break
        forcing = FORCING * sqrt(advance(&fit, doubles(target), objective) / objective)
        if isnan(forcing):
            break
    return None
