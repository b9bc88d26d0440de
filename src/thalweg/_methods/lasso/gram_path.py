"""Many penalties in a row on a small Gram matrix, with all their gaps found together.

One solve takes microseconds there, far less than `LassoDescent` spends on each certificate.
"""

from typing import NamedTuple

import numpy as np

from ..._backends.space import HOST
from ..._typing import Floats, Mask
from ..rounding import EPS, INNER_SHARE, ROUNDING_SHARE
from .descent import LassoDescent, gram_keeps_objective


class Solutions(NamedTuple):
    """A row or an entry for each penalty. Those that are not `proven` mean nothing."""

    coefs: Floats
    squares: Floats  #: of the residual
    objectives: Floats
    gaps: Floats
    proven: Mask


def solve_all(descent: LassoDescent, penalties: Floats, tol: float, positive: bool) -> Solutions:
    """Solve for each row of `penalties`, with the gap that `LassoDescent.certify` would give.

    `descent` must be at zero and have the whole Gram matrix. It is left there.
    """
    design, start, y_norm = descent.design, descent.correlation, descent.y_norm
    allowed, tolerances = ROUNDING_SHARE * tol, INNER_SHARE * tol * penalties
    spreads = np.max(design.reach / penalties, axis=1)
    W, C = np.zeros(penalties.shape), np.zeros(penalties.shape)
    w, c, tried = descent.coef, start, design.noise * y_norm * spreads <= allowed
    for k in np.flatnonzero(tried).tolist():
        W[k] = w = descent.set.solve(w, c, penalties[k], tolerances[k], EPS * y_norm, positive)[0]
        C[k] = c = start - descent.set.product(w)

    squares, terms = descent.squares - HOST.dots(W, start + C), HOST.dots(np.abs(W), design.reach)
    values, sizes = HOST.dots(np.where(W != 0, penalties, 0), np.abs(W)), y_norm + terms
    errors = (design.noise + EPS) * sizes
    pulls = (C if positive else np.abs(C)) + errors[:, None] * design.reach
    factors = 1 / np.max(pulls / penalties, axis=1, initial=1)
    gaps = np.maximum(values - factors * HOST.dots(W, C), 0) + 2 * errors * terms
    gaps += ((1 - factors) ** 2 * squares + (EPS * sizes) ** 2) / 2
    objectives = squares / 2 + values
    proven = tried & gram_keeps_objective(design.noise, sizes, squares, tol)
    return Solutions(W, squares, objectives, gaps, proven & (gaps <= tol * objectives))
