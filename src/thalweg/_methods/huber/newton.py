"""Newton's method for a Huber fit, jointly in the coefficients, the intercept and the scale.

It minimises sum(s * σ * (1/2 + huber(r / σ))) + sum(l2 * w**2) / 2, which is convex in (w, b, σ).
With e = clip(r / σ, ε), u = s * e, W the weights of the inliers and A = [X, 1], a step solves::

    [A'WA + σ l2   A'We] [dw, db]       [A'u - l2 w      ]
    [e'WA          e'We] [dσ    ]  =  σ [(u'e - sum(s))/2]

Owen (2007), "A robust hybrid of lasso and ridge regression", gives the problem.
"""

import math

from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._typing import Array, Floats
from .. import costs
from .hessian import Hessian
from .loss import MAX_TRIALS, SmoothedLoss

# The loss is linear along some rays, so one step may change σ by at most this factor. For a fall,
# the factor doubles with each step in a row that reaches it, up to its square.
MAX_RESCALING = 8
# The sample that is fitted first has this many rows for each column, which puts its error near
# σ / 3, or else one row in so many, which makes all its steps cheaper than one on all the rows.
SAMPLE_PER_COLUMN, MAX_STRIDE = 10, 32

dot = HOST.dot


def best_scale(loss: SmoothedLoss, residual: Array, scale: float, least: float = 0.0) -> float:
    """The σ >= `least` at which clip(r / σ, ε) has mean square 1, from a guess.

    That mean is concave and piecewise linear in 1 / σ**2, so Newton's method ends exactly.
    """
    epsilon, total = loss.epsilon, loss.design.total
    if epsilon <= 1:
        return least
    for _ in range(MAX_TRIALS):
        s = loss.datafit.sums(residual, epsilon * scale)
        inlier_share, before = total - epsilon * epsilon * s.outlier_weight, scale
        if inlier_share > 0:
            scale = max(math.sqrt(s.inlier_ee / inlier_share), least)
        else:  # too many outliers for any root
            scale = MAX_RESCALING * scale or s.outlier_abs / total
        if abs(scale - before) <= loss.design.noise * before:
            break
    return scale


class Newton:
    """Moves `loss`, and leaves each step's dual point in its `predicted_dual`."""

    def __init__(self, loss: SmoothedLoss, l2: Floats) -> None:
        self._loss, self._l2, self.hessian = loss, l2, Hessian(loss.design)
        typical = loss.typical_y if loss.residual is loss.y else loss.typical_residual()
        # Where most residuals are zero the best σ is too, but it need not be so at the optimum.
        loss.scale = best_scale(loss, loss.residual, typical, typical / loss.epsilon / 2)
        self.falls = 0  #: steps in a row that shrank σ as far as they might

    def step(self) -> float:
        """Take a step, and return its Newton decrement: minus the slope along it."""
        loss, l2, hessian, space = self._loss, self._l2, self.hessian, self._loss.space
        loss.differentiate()
        scale, weights, u = loss.scale, loss.design.weights, loss.dual
        e = u if weights is None else u / space.xp.where(weights > 0, weights, 1.0)
        We = space.combine((1, loss.curvature, e))
        # These are asked for first, so that on a cluster they share the Hessian's pass.
        correlation = space.later(loss.design.matrix.rmatvec, u)
        u_e, We_e = space.later(space.dot, u, e), space.later(space.dot, We, e)
        u_sum, We_sum = space.later(space.sum, u), space.later(space.sum, We)
        h_w = hessian.update(loss.curvature, scale * l2, loss.damping, e)
        g_w, g_scale = correlation() - l2 * loss.coef, (u_e() - loss.design.total) / 2
        g_b, h_b = u_sum(), We_sum()

        # Eliminate (w, b): the Schur complement for σ is e'We - h' H⁻¹ h, with h = A'We.
        dw, db = hessian.solve(scale * g_w, scale * g_b)
        w_per_scale, b_per_scale = hessian.solve(h_w, h_b)
        schur = We_e() - dot(h_w, w_per_scale) - h_b * b_per_scale
        right = g_scale - dot(g_w, w_per_scale) - g_b * b_per_scale
        growth = right / schur if schur > 0 else math.copysign(math.inf, right)  # dσ / σ
        lowest = 1 / (MAX_RESCALING * min(2**self.falls, MAX_RESCALING)) - 1
        growth = min(max(growth, lowest), MAX_RESCALING - 1)
        # The inliers' residuals are σ * e, so a fall in σ shrinks the rest of the step with it.
        d_scale, shrink = growth * scale, 1 + min(growth, 0.0)
        dw, db = shrink * dw - d_scale * w_per_scale, shrink * db - d_scale * b_per_scale

        decrement = dot(g_w, dw) + g_b * db + g_scale * d_scale
        l2_dw = l2 * dw
        slope, curvature = dot(l2_dw, loss.coef), dot(l2_dw, dw)
        longest = lowest / growth if growth < 0 else math.inf
        t = loss.advance(
            dw, db, decrement, lambda t: (slope + t * curvature, curvature), longest, d_scale, We
        )
        self.falls = self.falls + 1 if t == longest else 0
        return decrement if 0 < decrement < math.inf else 0.0

    def feasible_dual(self) -> Array:
        """A dual point for an early step, whose `predicted_dual` is well outside abs(u) <= ε s.

        Clipping alone would break the equations of the free columns. So the inliers restore them,
        and what that takes outside the bounds is scaled away.
        """
        loss, space, X = self._loss, self._loss.space, self._loss.design.matrix
        xp, u = space.xp, loss.predicted_dual
        bounds = weighted(loss.epsilon, loss.design.weights)
        for clip in (True, True, False):  # the last round makes up for the damping
            u = xp.maximum(xp.minimum(u, bounds), -bounds) if clip else u
            correlation, total = space.together((X.rmatvec, u), (space.sum, u))
            dw, db = self.hessian.solve(correlation - self._l2 * loss.coef, total)
            u = u - loss.curvature * (X.matvec(dw) + db)
        return u / max(float(xp.max(xp.where(u == 0, 0.0, xp.abs(u) / bounds))), 1.0)


def start_on_sample(loss: SmoothedLoss, l2: Floats) -> None:
    """Move to a rough fit of a sample, if there are rows to spare."""
    if (part := loss.sample(SAMPLE_PER_COLUMN * len(l2), MAX_STRIDE)) is None:
        return
    newton = Newton(part, l2 * (part.design.total / loss.design.total))
    for _ in range(costs.current().robust_newton_steps):
        # The sampling error is worth about half this much of the objective.
        error = (len(l2) + 1) * part.scale * part.design.total / part.count
        if newton.step() < error or newton.falls > 1:
            break
    loss.move_to(part.coef, part.intercept)
    loss.damping = part.damping
