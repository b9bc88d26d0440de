# The exact step of `ActiveSet`: to the minimum on the support, dropping what meets a breakpoint.

cdef enum:  # a variable's relation to the factor
    OUTSIDE
    IN_FACTOR
    HELD  # depends on the variables in the factor, and stays where it is during this step

cdef enum:
    # Columns that join the factor on one read of it: a multiple of TILE_ROWS, and MOST_REMOVED.
    PANEL = 16

cdef double NANOSECONDS_PER_PRODUCT = 0.04
# A pivot below this share of its diagonal entry is compared with its own rounding error.
cdef double SUSPECT_PIVOT = 1e-4
# The rounding errors of a Gram entry and of a remainder, relative to the sizes that form them.
cdef double GRAM_ROUNDING = 16 * DBL_EPSILON, ROOT_ROUNDING = 3 * DBL_EPSILON

cdef struct Problem:
    Py_ssize_t size, stride
    double* gram
    const double* root  # NULL, or `size` rows whose Gram matrix this is
    Py_ssize_t root_length
    Separable g
    const double* tolerance
    double noise
    double* w
    double* step
    double* c  # minus the gradient of the quadratic
    double* pending  # the part of `step` that c does not reflect yet
    double* norms
    unsigned char* factored
    double last_look
    # These are in the order of the factor.
    cholesky.Factor factor
    Py_ssize_t capacity
    Py_ssize_t* order
    double* basis  # with a root: orthonormal rows Q, such that the factored rows are L @ Q
    double* direction
    double* slope
    # Scratch space.
    double* angles  # in the place of `products` and `solved`
    double* remainder
    double* saved  # w, step, c and pending, before a bold step
    double* products[PANEL]
    double* solved[PANEL]


cdef inline bint in_support(Problem* P, Py_ssize_t j) noexcept nogil:
    return not at_breakpoint(&P.g, j, P.w[j])


cdef inline double descent(Problem* P, Py_ssize_t j) noexcept nogil:
    """How fast the objective falls as the non-zero w[j] grows."""
    return P.c[j] - copysign(P.g.l1[j], P.w[j])


cdef inline double distance(Problem* P, Py_ssize_t j, double direction) noexcept nogil:
    """How far along `direction` w[j] keeps its slope."""
    if direction == 0:
        return INFINITY
    return (next_breakpoint(&P.g, j, P.w[j], direction > 0) - P.w[j]) / direction


cdef inline void advance(Problem* P, Py_ssize_t j, double direction, double t) noexcept nogil:
    cdef double end = next_breakpoint(&P.g, j, P.w[j], direction > 0)
    cdef double change = t * direction, w = P.w[j] + change
    if distance(P, j, direction) <= t or (w > end if direction > 0 else w < end):
        change, w = end - P.w[j], end
    P.w[j] = w
    P.step[j] += change
    P.pending[j] += change


cdef void turn_basis(Problem* P, Py_ssize_t gone) noexcept nogil:
    """Follow the rotations by which one variable has left the factor."""
    cdef Py_ssize_t i, j, m = P.root_length
    cdef double a, b, cos, sin
    for i in range(gone, P.factor.size):
        cos, sin = P.angles[2 * i], P.angles[2 * i + 1]
        for j in range(i * m, (i + 1) * m):
            a, b = P.basis[j], P.basis[j + m]
            P.basis[j], P.basis[j + m] = cos * b + sin * a, cos * a - sin * b


cdef void remove_marked(Problem* P) noexcept nogil:
    """Take those whose `order` is -1 out of the factor. The last go first, to shorten the rest."""
    cdef Py_ssize_t gone[cholesky.MOST_REMOVED]
    cdef Py_ssize_t most = cholesky.MOST_REMOVED if P.root == NULL else 1
    cdef Py_ssize_t i, size = P.factor.size, first = most, kept = 0
    for i in range(size - 1, -1, -1):
        if P.order[i] < 0:
            first -= 1
            gone[first] = i
        if first == 0 or (i == 0 and first < most):
            cholesky.remove(&P.factor, gone + first, most - first, P.angles)
            if P.root != NULL:
                turn_basis(P, gone[first])
            first = most
    for i in range(size):
        P.order[kept] = P.order[i]
        kept += P.order[i] >= 0


cdef bint drop_resting(Problem* P) noexcept nogil:
    cdef Py_ssize_t i, kept = 0, before = P.factor.size
    for i in range(before):
        if in_support(P, P.order[i]):
            P.slope[kept], kept = P.slope[i], kept + 1
        else:
            P.factored[P.order[i]], P.order[i] = OUTSIDE, -1
    if kept < before:
        remove_marked(P)
    return kept < before


cdef double regress(Problem* P, Py_ssize_t j, const double* x) noexcept nogil:
    """Put column j's coefficients on the factored ones in `direction`; return the sizes summed."""
    cdef Py_ssize_t i
    cdef double size = P.norms[j]
    memcpy(P.direction, x, P.factor.size * sizeof(double))
    cholesky.backward(&P.factor, P.direction)
    for i in range(P.factor.size):
        size += fabs(P.direction[i]) * P.norms[P.order[i]]
    return size


cdef double orthogonalise(Problem* P, Py_ssize_t j, double* x) noexcept nogil:
    """Find the factor's row x for column j by Gram-Schmidt, done twice; return its pivot."""
    cdef Py_ssize_t i, m = P.root_length
    cdef double overlap
    cdef double* remainder = P.basis + P.factor.size * m
    memcpy(remainder, P.root + j * m, m * sizeof(double))
    memset(x, 0, P.factor.size * sizeof(double))
    for _ in range(2):
        for i in range(P.factor.size):
            overlap = dot(P.basis + i * m, remainder, m)
            axpy(-overlap, P.basis + i * m, remainder, m)
            x[i] += overlap
    cdef double pivot = dot(remainder, remainder, m)
    for i in range(m):
        remainder[i] /= sqrt(pivot)
    return pivot


cdef bint exchange(Problem* P, Py_ssize_t j, double size, double curvature) noexcept nogil:
    """Trade the dependent column j against the others, downhill, until one meets a breakpoint."""
    cdef Py_ssize_t i
    cdef double t, sign, slope = descent(P, j)
    for i in range(P.factor.size):
        slope -= P.direction[i] * descent(P, P.order[i])
    sign = copysign(1, slope)
    t = distance(P, j, sign)
    for i in range(P.factor.size):
        t = min(t, distance(P, P.order[i], -sign * P.direction[i]))
    if not (fabs(slope) > P.noise * size and t * curvature <= 2 * fabs(slope)):
        P.factored[j] = HELD
        return False
    advance(P, j, sign, t)
    for i in range(P.factor.size):
        advance(P, P.order[i], -sign * P.direction[i], t)
    drop_resting(P)
    return True


cdef Py_ssize_t next_columns(Problem* P, Py_ssize_t* chosen, Py_ssize_t most) noexcept nogil:
    """The largest variables outside the factor. Small ones go last, where dropping is cheap."""
    cdef Py_ssize_t j, a, count = 0
    cdef double size
    for j in range(P.size):
        if not in_support(P, j) or P.factored[j] != OUTSIDE:
            continue
        size, a = fabs(P.w[j]) * P.norms[j], count
        while a > 0 and size > fabs(P.w[chosen[a - 1]]) * P.norms[chosen[a - 1]]:
            chosen[a], a = chosen[a - 1], a - 1
        chosen[a], count = j, min(count + 1, most)
    return count


cdef struct Panel:
    Problem* P
    const Py_ssize_t* chosen
    Py_ssize_t count, known
    Py_ssize_t share  # the columns of one task, a multiple of TILE_ROWS


cdef void panel_task(void* argument, Py_ssize_t index, int slot) noexcept nogil:
    """The first `known` entries of the factor's row for some chosen columns, in `solved`."""
    cdef Panel* panel = <Panel*>argument
    cdef Problem* P = panel.P
    cdef Py_ssize_t a, i, j, top = 0, first = index * panel.share
    cdef Py_ssize_t tiles = ceil_div(min(panel.share, panel.count - first), TILE_ROWS)
    for a in range(first, first + tiles * TILE_ROWS):
        j = panel.chosen[min(a, panel.count - 1)]
        memset(P.solved[a], 0, padded(panel.known) * sizeof(double))
        for i in range(panel.known):
            P.products[a][i] = P.gram[j * P.stride + P.order[i]]
    while top < panel.known:  # a few rows of the factor at a time, which stay in the cache
        i, top = top, min(top + 4 * TILE_COLUMNS, panel.known)
        for a in range(tiles):
            j = first + a * TILE_ROWS
            cholesky.forward_span(&P.factor, &P.products[j], &P.solved[j], i, top)


cdef int solve_panel(
    Problem* P, const Py_ssize_t* chosen, Py_ssize_t count, Py_ssize_t known
) except -1 nogil:
    cdef int threads = threads_for(NANOSECONDS_PER_PRODUCT * count * known * known / 2)
    cdef Py_ssize_t share = TILE_ROWS * ceil_div(count, TILE_ROWS * threads)
    cdef Panel panel = Panel(P, chosen, count, known, share)
    return run(panel_task, &panel, ceil_div(count, panel.share), threads)


cdef int factor_support(Problem* P) except -1 nogil:
    """Bring the support into the factor, to a breakpoint, or to a halt; say if any moved."""
    cdef Py_ssize_t chosen[PANEL + 1]
    cdef Py_ssize_t a, i, j, count, known
    cdef double pivot, size, error
    cdef double* x
    cdef bint changed = drop_resting(P)
    while True:
        check_signals(&P.last_look)
        known = P.factor.size if P.root == NULL else 0
        count = next_columns(P, chosen, max(1, min(PANEL, P.capacity - P.factor.size)))
        if count == 0:
            return changed
        if count > 1:
            solve_panel(P, chosen, count, known)
        else:
            known = 0
        for a in range(count):
            j, x = chosen[a], P.solved[a]
            if P.root == NULL:
                for i in range(known, P.factor.size):
                    x[i] = P.gram[j * P.stride + P.order[i]]
                cholesky.forward(&P.factor, x, known)
                pivot = P.gram[j * P.stride + j] - dot(x, x, P.factor.size)
            else:
                pivot = orthogonalise(P, j, x)
            if P.factor.size == P.capacity or pivot < SUSPECT_PIVOT * P.gram[j * P.stride + j]:
                size = regress(P, j, x)
                error = size * size * (GRAM_ROUNDING if P.root == NULL else ROOT_ROUNDING**2)
                if P.factor.size == P.capacity or pivot <= error:
                    if exchange(P, j, size, error):
                        changed = True
                        break  # the factor has changed under the rest of the panel
                    continue
            P.order[P.factor.size], P.factored[j], changed = j, IN_FACTOR, True
            cholesky.append(&P.factor, x, pivot)


cdef void settle(Problem* P) noexcept nogil:
    """Bring c up to date with the pending step."""
    cdef Py_ssize_t j, m = P.root_length
    if P.root != NULL:
        memset(P.remainder, 0, m * sizeof(double))
    for j in range(P.size):
        if P.pending[j] != 0 and P.root != NULL:
            axpy(P.pending[j], P.root + j * m, P.remainder, m)
        elif P.pending[j] != 0:
            axpy(-P.pending[j], P.gram + j * P.stride, P.c, P.size)
        P.pending[j] = 0
        if P.factored[j] == HELD:
            P.factored[j] = OUTSIDE
    if P.root != NULL:
        for j in range(P.size):
            P.c[j] -= dot(P.root + j * m, P.remainder, m)


cdef void find_direction(Problem* P) noexcept nogil:
    memcpy(P.direction, P.slope, P.factor.size * sizeof(double))
    cholesky.forward(&P.factor, P.direction, 0)
    cholesky.backward(&P.factor, P.direction)


cdef bint drop_crossers(Problem* P) noexcept nogil:
    """Stop at its breakpoint each variable that the step would take past; say if there was one."""
    cdef Py_ssize_t i, m, j
    cdef double before
    for i in range(P.factor.size):
        j = P.order[i]
        if distance(P, j, P.direction[i]) < 1:
            before = P.w[j]
            advance(P, j, P.direction[i], 1)
            for m in range(P.factor.size):
                P.slope[m] += (before - P.w[j]) * P.gram[j * P.stride + P.order[m]]
    return drop_resting(P)


cdef int newton_step(Problem* P, bint bold) except -1 nogil:
    """Take the step from a factored support, and say whether it dropped any variable.

    Dropping variables one by one, as the step reaches them, always goes downhill. A bold step
    drops them all at once, which is much quicker and nearly always does.
    """
    cdef Py_ssize_t i, before = P.factor.size
    cdef double t = 0
    for i in range(P.factor.size):
        P.slope[i] = descent(P, P.order[i])
    while t < 1:
        check_signals(&P.last_look)
        find_direction(P)
        if bold and drop_crossers(P):
            continue
        t = 1
        for i in range(P.factor.size):
            t = min(t, distance(P, P.order[i], P.direction[i]))
        for i in range(P.factor.size):
            advance(P, P.order[i], P.direction[i], t)
            P.slope[i] *= 1 - t
        drop_resting(P)
    settle(P)
    return P.factor.size < before
