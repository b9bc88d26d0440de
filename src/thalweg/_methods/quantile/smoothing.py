"""Comes close to a quantile fit by proximal Newton steps on a smoothed loss, as σ falls.

With u the derivative of the loss and W its curvature, a step minimises over (dw, db)::

    dz'W dz / (2 σ) - u'dz + sum(l1 * abs(w + dw)),    dz = X dw + db

W is zero outside the inliers, abs(r) <= σ / 2, so each fall in σ makes a step cheaper. The idea is
that of Madsen and Nielsen's (1993) finite smoothing algorithm; here the simplex method finishes.
"""

import math

import numpy as np

from ... import _kernels
from ..._backends.space import HOST
from ..._model.penalties import Penalty
from ..._typing import Floats
from .. import costs
from ..huber import hessian
from ..linear.factor import FORCING, DenseCholesky
from .loss import MIN_ENTERING, QuantileLoss, require_room

# σ falls by a factor between these in one step, or else stays: a smaller fall is not worth a step.
MIN_FALL, MAX_FALL = 1.5, 6
# At the last σ, the steps end once they move the inliers by under this share of it. Ties must
# balance more exactly, since most of them stay outside the band.
SETTLED, SETTLED_TIES = 0.25, 0.01
# For a support over this, another step costs far less than the pivots that it saves.
LARGE, SETTLED_LARGE = 150, 0.1
# The inliers usually fall in proportion to σ. Ties fall more slowly than this power of it.
TIES_POWER = 0.12
# To tell a majority of ties from small noise, σ falls by this much more, and then comes back.
PROBE_FALL = 1e4
# The band is this many times the last inliers, which leaves room for the fit to move.
BAND_PER_INLIER = 2.5


def approach(loss: QuantileLoss, l1: Floats, least: float = 0) -> bool:
    """Lower σ until a band can hold the inliers, or they number `least`, or they are ties.

    Returns whether the steps settled there.
    """
    loss.predicted_dual, history = None, list[tuple[float, int]]()
    for _ in range(costs.current().robust_newton_steps):
        if not loss.suits_simplex(l1):
            return False
        loss.differentiate()
        moved = _newton_step(loss, l1)
        inliers, support = loss.inliers(), int(np.count_nonzero(loss.coef))
        goal = max(loss.band_size(support) / BAND_PER_INLIER, least)
        if not loss.tied and _are_ties(loss, inliers, history):
            loss.tied = True
            if 2 * inliers >= loss.count:  # so small a σ would slow the rows that are not tied
                loss.scale, loss.predicted_dual = loss.scale * PROBE_FALL, None
                continue
        history.append((loss.scale, inliers))
        if inliers <= MIN_FALL * goal:
            if moved <= (SETTLED_LARGE if support > LARGE else SETTLED):
                return True
        elif loss.tied:
            if moved <= SETTLED_TIES:
                return True
        elif (fall := min(inliers / goal, MAX_FALL, 1 / moved if moved else math.inf)) > MIN_FALL:
            loss.scale /= fall
    return False


def _are_ties(loss: QuantileLoss, inliers: int, history: list[tuple[float, int]]) -> bool:
    """Whether the inliers have outlasted the latest long fall of σ."""
    # While σ is far above the noise most rows are inliers, so a majority must outlast a longer one.
    long = MAX_FALL / 2 if 2 * inliers < loss.count else MAX_FALL**3 * PROBE_FALL
    for scale, before in reversed(history):
        if (fall := scale / loss.scale) > long:
            return inliers > before / fall**TIES_POWER
    return False


def _newton_step(loss: QuantileLoss, l1: Floats) -> float:
    """Returns the root mean square of dz over the inliers, in units of σ."""
    scale, p = loss.scale, len(l1)
    entering = support = int(np.count_nonzero(loss.coef))
    if LARGE < support < p:
        # With more columns than inliers the model may have no minimum, which is slow to find out.
        entering = min(support, int(loss.space.xp.count_nonzero(loss.curvature)) - support)
    columns = loss.working_set(l1, max(MIN_ENTERING, entering))
    require_room(len(columns), len(columns))  # for the Gram matrix and its factor
    design = loss.design if len(columns) == p else loss.design.take(columns)
    inliers, gram = design.reweighted(loss.curvature, with_gram=True)
    inliers.total = max(inliers.total, design.noise * design.total)  # there may be none
    damping = hessian.damping(inliers, design, loss.damping)
    w, c, penalty = loss.coef[columns], loss.correlation[columns], Penalty(scale * l1[columns])

    def minimise(g: Floats) -> Floats:
        assert gram is not None
        if penalty.is_smooth:
            return DenseCholesky(inliers, gram, damping).solve(g)
        np.fill_diagonal(gram, gram.diagonal() + damping)
        norms = np.sqrt(gram.diagonal())
        tolerance = FORCING * penalty.worst_violation(w, g, norms) * norms
        solver = _kernels.active_set.ActiveSet(len(columns))
        solver.update(columns[:0], gram)
        return solver.solve(w, g, penalty, tolerance, design.noise * scale * inliers.total**0.5)[1]

    g_b, dw = loss.dual_sum, np.zeros(p)
    d, db = hessian.solve(inliers, minimise, scale * c, scale * g_b)
    decrement = HOST.dot(c, d) + g_b * db - penalty.change(w, w + d) / scale
    if not 0 < decrement < math.inf:
        return 0.0
    # A coefficient that lands on zero ends the line there, with the slope from before it.
    dw[columns], landing, rates = d, np.sign(w) * (w + d == 0), l1[columns] * d

    def slope(t: float) -> tuple[float, float]:
        return HOST.dot(rates, np.where(landing, landing, np.sign(w + t * d))), 0.0

    loss.advance(dw, db, decrement, slope, 1.0 if HOST.any(landing * rates) else math.inf)
    return math.sqrt(decrement / scale / inliers.total)
