"""Where a multinomial fit stands: z = W @ X.T + b + offset, a dual point u, and their gap.

The correlations c = u @ X are known only to their rounding. Under little or no penalty that error
must be excused, or no u would be feasible. But an excused violation v leaves a gain of about
v'H⁻¹v / 2, which is large if columns are nearly collinear. So the gap includes that gain.
"""

import math

import numpy as np

from ..._backends.datafits.multinomial import Softmax, SoftmaxRows
from ..._backends.space import HOST
from ..._model.certificate import Bracket, certify
from ..._model.design import Design
from ..._model.penalties import Penalty
from ..._model.rounding import EPS, RESIDUAL_EPS, ROUNDING_SHARE, SUM_ROUNDING
from ..._typing import Array, Floats
from ..dependence import uncentred_norms
from ..interrupts import interruptible
from ..linear import LinearSystem, can_factorise
from ..linear.qr import hides_a_direction
from ..outer_loop import Status
from ..prox_newton.iterate import Dual, dual_with_error
from ..prox_newton.line_search import LONGEST, Line, search
from .hessian import Hessian


class Iterate:
    """W has shape (K, p), and penalties act on it flattened. After a move, call `observe`."""

    def __init__(
        self, design: Design, softmax: Softmax, W: Floats, b: Floats, offset: Array
    ) -> None:
        """W must be the same in all classes, so that it has no effect. `offset` may be None."""
        self.design, self.softmax, self.coef, self.intercept = design, softmax, W, b
        self._offset, self._norms = offset, np.tile(design.norms, len(W))
        self.rows = self.rows_at(0.0 * softmax.y[None, :], b)
        self.observe()

    def rows_at(self, z: Array, intercept: Floats) -> SoftmaxRows:
        return self.softmax.at(z if self._offset is None else z + self._offset, intercept)

    def margins(self) -> Array:
        """z without the offset, less that of each row's own class."""
        z, offset = self.rows.z, self._offset
        return z if offset is None else self.softmax.evaluate(z, offset, -1.0).z

    def jump(self, W: Floats, intercept: Floats, penalty: Penalty, refits: int = 0) -> None:
        """Move to a point if it is better, after up to so many Newton steps in its intercept."""
        softmax, value = self.softmax, penalty.value
        rows = self.rows_at(self.design.matrix.matmat(W), intercept)
        for _ in range(refits):
            step = Hessian(self.design, softmax, rows.probabilities).intercept_step(rows.residual)
            descent = HOST.dot(step, softmax.class_totals(rows.residual))
            if not descent > EPS * rows.value:
                break
            line = Line(softmax.shifted(0.0 * rows.z, step), descent, 0, 0, LONGEST)
            t, rows = search(softmax, rows, line, rows.value)
            intercept = intercept + t * step
        if rows.value + value(W.ravel()) < self.rows.value + value(self.coef.ravel()):
            self.coef, self.intercept, self.rows = W, intercept, rows
            self.observe()

    def observe(self) -> None:
        """The dual point becomes the residual, after a Newton step in the intercept."""
        u, self.hessian = (
            self.rows.residual,
            Hessian(self.design, self.softmax, self.rows.probabilities),
        )
        if self.design.mean is not None:
            u = u - self.hessian.times(None, self.hessian.intercept_step(u))
        self.neg_gradient = self.design.matrix.rmatmat(u).ravel()
        self.dual = Dual(u, self.neg_gradient)

    def dual_with_error(self, u: Array, penalty: Penalty, tol: float) -> Dual:
        """An error is claimed only where it could use up a real share of `tol`."""
        error = np.asarray(dual_with_error(self.design, self.softmax.residual_sizes(u)).error)
        error = np.tile(error, len(self.coef))
        error[error <= penalty.tolerances(ROUNDING_SHARE * tol, self.rows.value)] = 0
        return Dual(u, self.design.matrix.rmatmat(u).ravel(), error)

    def certify(self, dual: Dual, penalty: Penalty, tol: float) -> Status:
        design, softmax, loss, w = self.design, self.softmax, self.rows.value, self.coef.ravel()
        review = penalty.review(w, dual.correlation, self._norms, dual.error, tol, loss)
        objective, gap = loss + review.value, math.inf
        if review.scale and review.gap < objective:
            # The sizes of a row's residuals add up to at most twice its loss.
            excess = 0.0 if design.mean is None else np.abs(softmax.class_totals(dual.u)).max()
            if excess <= 2 * design.noise * loss:
                gap = max(loss + softmax.dual_terms(self.rows.z, dual.u, review.scale), 0)
                hidden = self._hidden_gain(dual, penalty)  # its formula holds only if small
                gap = (gap**0.5 + hidden**0.5) ** 2 if hidden <= tol * loss else math.inf
                gap += SUM_ROUNDING * objective
        if not gap + review.gap < objective:  # zero is always feasible
            review, gap = review._replace(scale=0.0, gap=review.value), loss
        return Status(certify(Bracket(loss, gap), review, tol), review)

    def near(self, z: Array, W: Floats, penalty: Penalty, status: Status) -> Bracket:
        """The objective and gap at a W that is close by, with its exact z less the offset."""
        softmax, (u, c, *_), scale = self.softmax, self.dual, status.review.scale
        rows, value = self.rows_at(softmax.counted(z), 0 * self.intercept), penalty.value(W.ravel())
        after, before = (r.value + softmax.dual_terms(r.z, u, scale) for r in (rows, self.rows))
        growth = value - status.review.value - scale * HOST.dot(c, (W - self.coef).ravel())
        return Bracket(rows.value + value, status.certificate.gap + max(after - before + growth, 0))

    def _hidden_gain(self, dual: Dual, penalty: Penalty) -> float:
        """The mean of v'H⁻¹v. Each class is taken to have its share of X' diag(Σₖ |u| / 2) X."""
        (u, c, error, _), W, softmax = dual, self.coef, self.softmax
        if error is None:
            return 0.0
        c = penalty.less_ridge(c, w := W.ravel())
        excused = (error > 0) & (np.abs(c) + error > penalty.l1) & penalty.movable
        if not len(columns := np.flatnonzero(excused.reshape(W.shape).any(axis=0))):
            return 0.0
        l2 = np.zeros(len(columns)) if penalty.l2 is None else penalty.l2[columns]
        system = LinearSystem(self.design.take(columns), exact=True)
        if not hides_a_direction(system.factor(softmax.residual_sizes(u), l2), l2 >= 0):
            return 0.0  # Cholesky resolves the columns, so the gain is under the loss's rounding
        if not can_factorise((part := system.design).matrix, len(columns) ** 2):
            return math.inf
        v = np.copysign(penalty.violations(w, c), c - penalty.l1 * np.sign(w))
        typical = 2 * EPS / part.noise / math.sqrt(part.matrix.shape[0]) * error  # roundings cancel
        V, E = (np.where(excused, own, 0).reshape(W.shape)[:, columns] for own in (v, typical))
        root = _inverse_root(part, l2)
        shares = softmax.class_totals(softmax.space.xp.abs(u)) / part.total
        return 2 * float(np.sum(((V @ root) ** 2 + E**2 @ root**2) / shares[:, None]))


def _inverse_root(design: Design, l2: Floats) -> Floats:
    """A with A @ A.T = (gram + diag(l2))⁻¹, on the combinations that exceed their own rounding."""
    R = design.r_factor(l2)
    rounding = EPS * (uncentred_norms(design) + RESIDUAL_EPS * np.linalg.norm(R, axis=1))[:, None]
    vectors, lengths, _ = interruptible(np.linalg.svd, R / rounding)
    return (vectors / lengths / rounding)[:, lengths > 1]
