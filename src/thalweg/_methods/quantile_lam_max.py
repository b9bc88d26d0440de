"""The top of a quantile path. With ties in the data, finding it is a linear programme itself."""

import math

import numpy as np

from .._backends.dispatch import HOST
from .._backends.matrices import weighted
from .._typing import Floats
from .design import EPS
from .smoothed_loss import ROUNDINGS
from .vertex_search import Vertex, VertexSearch

# At the exact level zero is one optimum of many. This much above it, it is the only one.
MARGIN = 2.0**-41
# Trial levels fall by this factor, then by its fourth power, until one frees a coefficient.
FIRST_FALL = 0.97


def smallest_zero_level(search: VertexSearch, factors: Floats) -> float:
    """The least lam for which the penalty lam * factors makes each penalised coefficient zero.

    Any dual solution of the fit without those coefficients bounds it from above, and is exact
    unless that fit has ties. It is also the greatest fall in the loss for a unit of penalty, so a
    solution below it gives a lower bound, and solving again there gives a better one (Dinkelbach).
    """
    loss, penalised = search.loss, np.flatnonzero((factors > 0) & np.isfinite(factors))
    weights = factors[penalised]

    def solve(penalty: Floats) -> float:
        """The norm of the solution."""
        for _ in search.iterate(penalty):
            pass
        return HOST.dot(weights, np.abs(search.best.coef[penalised]))

    solve(np.where(factors == 0, 0.0, np.inf))
    if search.best.objective <= ROUNDINGS * search.rounding():
        return 0.0
    null, pull, slack = search.best, np.abs(loss.correlation), search.slack()
    above = float(np.max(np.where(pull > slack, pull, 0)[penalised] / weights, initial=0.0))
    if above == 0 or not _has_ties(search):
        return above * (1 + MARGIN)

    level, fall, below = above * FIRST_FALL, FIRST_FALL, 0.0
    lowest = float(np.min(slack[penalised] / weights))
    while True:
        norm = solve(np.where(np.isinf(factors), np.inf, level * factors))
        gain, doubt = _gain(search, null, search.best)
        if norm and level < above and gain - doubt > level * norm:
            level = below = min((gain + doubt) / norm, above)
        elif below or level == 0:
            return below * (1 + MARGIN)
        else:
            fall **= 4
            level = level * fall if level * fall > lowest else 0.0


def _has_ties(search: VertexSearch) -> bool:
    """Whether the latest vertex fits more rows than define it."""
    loss, weights = search.loss, search.loss.design.weights
    fitted = loss.space.xp.abs(loss.residual) <= search.band.zero
    fitted = fitted if weights is None else fitted & (weights > 0)
    return int(loss.space.xp.count_nonzero(fitted)) > len(search.band.basis)


def _gain(search: VertexSearch, old: Vertex, new: Vertex) -> tuple[float, float]:
    """The fall in the loss, and its rounding error. Neither grows with outliers in y."""
    design, q, xp = search.loss.design, search.quantile, search.loss.space.xp
    change = design.matrix.matvec(new.coef - old.coef) + (new.intercept - old.intercept)
    # A row gains the slope of its old side times the change, less what it crosses zero by.
    above = old.residual > 0
    terms = xp.where(above, q * change, (q - 1) * change)
    terms -= xp.where(above == (new.residual > 0), 0.0, xp.abs(new.residual))
    size = math.sqrt(design.total) * HOST.dot(np.abs(new.coef) + np.abs(old.coef), design.reach)
    size += design.total * (abs(new.intercept) + abs(old.intercept))
    return float(xp.sum(weighted(terms, design.weights))), 4 * EPS * size
