"""From a smoothed quantile fit straight to its vertex, where nearly all the inliers are ties.

Their residuals are proportional to σ, so a least-squares step on them takes σ to 0. The dual point
of the smoothed fit is nearly feasible, and the same factor corrects it. The simplex method would
need many pivots on a large band to choose a basis among these rows.
"""

import math

import numpy as np

from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._model.rounding import EPS
from ..._typing import Floats, Indices
from ..huber.bounds import ZERO_EPS, Bounds
from ..linear import Factor, LinearSystem
from .loss import QuantileLoss

# An inlier is no tie if its residual is this many times the mean. So many steps may drop such rows.
STRAY, MAX_STEPS = 10, 6


def fit_the_ties(loss: QuantileLoss, bounds: Bounds) -> bool:
    """Whether that gave an optimal vertex. If not, the loss has moved, but `best` has not."""
    l1, xp = bounds.penalty.l1, loss.space.xp
    columns = np.flatnonzero((l1 == 0) | (loss.coef != 0))
    slopes = (l1 * np.sign(loss.coef))[columns]
    if (face := _move_to_ties(loss, columns)) is None:
        return False
    loss.move_to(np.where((_terms(loss) <= loss.scale) & (l1 > 0), 0, loss.coef), loss.intercept)
    outside = weighted(loss.tilt + loss.epsilon * xp.sign(loss.residual), loss.design.weights)
    loss.set_dual(xp.where(xp.abs(loss.residual) > loss.scale, outside, loss.dual))
    excess = loss.correlation[columns] - slopes
    loss.set_dual(loss.dual + face.solve_augmented(excess, loss.dual_sum).dual)
    vertex = bounds.present()
    if optimal := bool(loss.offer_dual(bounds).scale) and bounds.is_tight(vertex):
        bounds.best = vertex
    return optimal


def _move_to_ties(loss: QuantileLoss, columns: Indices) -> Factor | None:
    """The factor of the rows that are then fitted, if they determine these columns."""
    space, xp = loss.space, loss.space.xp
    design = loss.design if len(columns) == len(loss.coef) else loss.design.take(columns)
    # To weigh each row by the slack of its dual value keeps the correction inside the bounds.
    slack = weighted(xp.maximum(loss.epsilon - loss.distances() / loss.scale, 0.0), design.weights)
    system, last = LinearSystem(design, exact=True), math.inf
    for _ in range(MAX_STEPS):
        face = system.factor(slack, 0.0) if space.sum(slack) > 0 else None
        if face is None or face.pivots is None or not HOST.all(face.pivots > 0):
            return None
        coef = loss.coef.copy()
        step = face.solve_augmented(np.zeros(len(columns)), 0.0, loss.residual)
        coef[columns] += step.coef
        loss.move_to(coef, loss.intercept + step.intercept)
        size = loss.typical_y + HOST.sum(_terms(loss)) + abs(loss.intercept)
        loss.scale = ZERO_EPS * EPS * float(size)
        sizes = xp.abs(loss.residual)
        mean = space.dot(slack, sizes) / face.design.total
        if mean <= loss.scale / STRAY:
            return face
        if mean > last / STRAY:
            return None
        slack, last = xp.where(sizes > STRAY * mean, 0.0, slack), mean
    return None


def _terms(loss: QuantileLoss) -> Floats:
    """The typical size of each coefficient's term in a residual."""
    return np.abs(loss.coef) * loss.design.matrix_norms / math.sqrt(loss.design.total)
