"""The model H = Z' diag(h) Z + diag(l2) of a Newton step: when it is formed, and from which rows.

h is each row's curvature, and Z is the working set's columns, centred under h to eliminate the
intercept. Under a smooth penalty a step is H⁻¹ times the gradient, from the linear layer. Otherwise
the working set solves a penalised quadratic with this Hessian.

A model is dear, so it serves for as long as it can:

- An `exact` model is formed from all rows at the present point.
- A `sampled` one comes from a sample of the rows, which is as good while the fit is far off.
- Under a ridge, a model from products in float32 is quicker and nearly exact.
- Otherwise it is stale. A row's curvature changes by at most exp(|change in z|), so a model is kept
  until z has moved some distance, or until its slower steps have cost as much as a new one.

Three things can go wrong, and each has its answer. A slow or shortened step needs a better model:
`renew`. A step too long for float64 needs more curvature: `damp`. A stall with an exact model needs
a better solver: `strengthen`, from conjugate gradients to Cholesky to QR.
"""

import math

import numpy as np

from ..._backends.datafits.smooth import Derivatives
from ..._backends.matrices import weighted
from ..._backends.space import HOST
from ..._model.design import Design
from ..._model.rounding import EPS
from ..._typing import Array, Floats
from ..costs import host_passes
from ..linear import Factor, LinearSystem
from ..linear.qr import PivotedFactor
from ..working_set import WorkingSet
from .row_sample import RowSample

# Every row keeps this share of the mean curvature, over 1 + z**2, so that rounding cannot move a
# row that has none by more than its own z. The share grows after a step too wild to take.
MIN_FLOOR, FLOOR_GROWTH = 1e-24, 1e4
# A row far on the wrong side has a slope but no curvature, so the model promises more than its
# whole loss. After a step cut to this length that promised this share of the objective, each row
# gets the curvature of its secant. That is multiplied by this with each good step.
OVERSHOOT = 0.1
# Changes in the typical z: after a step under the first, the curvature has settled; the second
# makes a model stale; and under the third, the next step will be the last.
SETTLED_MOVE, STALE_MOVE, FINAL_MOVE = 0.4, 0.15, 3e-3
# A sampled model is rough from the start, so it goes stale only after this change.
STALE_SAMPLE_MOVE = 0.4
# A step shows a poor model if it is cut below this length, or keeps this share of the decrement.
SLOW_RATE = 0.4
# The passes of one step with a stale factor.
STEP_PASSES = 3
# A column that varies by less than this share of its squares has lost that variation to rounding.
LOST_VARIATION = 1e-11
# Pivots above this keep about three digits of a Gram matrix in single precision.
ROUGH_PIVOT = 1e-3


class Hessian:
    def __init__(self, design: Design, working_set: WorkingSet, saturated: Array | None) -> None:
        self._design, self._set, self._saturated = design, working_set, saturated
        self._sample = RowSample(design, working_set)
        self._system: LinearSystem | None = None
        self._floor, self._secant_share = MIN_FLOOR, 0.0
        self._distance = math.inf  # the typical change in z since the model was formed
        self._last_move = self._last_decrement = math.inf
        self._reuse_budget = 0.0  # the passes that steps with the present factor may still take
        self._by_qr = self._qr_was_last = False
        self._rough = True  # whether single precision may still be tried
        self.qr: PivotedFactor | None = None  #: the last, once Cholesky has not been enough
        self.model = design  #: the set's columns under the model's row weights
        self.damping: Floats | None = None  #: what the set's solver needs on the diagonal
        self.factor: Factor | None = None  #: under a smooth penalty
        self.sampled = self.exact = False

    @property
    def method(self) -> str:
        return self._set.method if self.factor is None else self.factor.method

    @property
    def factored(self) -> bool:
        """Whether the model is solved directly, not by conjugate gradients."""
        return self._set.has_gram if self.factor is None else self.factor.exact

    @property
    def is_true(self) -> bool:
        """Whether the model's row weights are the present curvature, to rounding."""
        return self.exact and self._floor == MIN_FLOOR and self._secant_share <= math.sqrt(EPS)

    @property
    def may_reuse(self) -> bool:
        return self._reuse_budget > 0

    @property
    def has_system(self) -> bool:
        """Whether the last model was for a smooth penalty."""
        return self._system is not None

    def forget_columns(self) -> None:
        self._system, self.qr, self._by_qr = None, None, False
        self._sample.forget_leverage()
        self.invalidate()

    def invalidate(self) -> None:
        """The point or the columns have changed."""
        self._distance, self._reuse_budget = math.inf, 0.0
        self._set.keeps_gram = False

    def follow_set(self) -> None:
        """The set has changed. If it has kept its Gram matrix, it has extended the model too."""
        self.model, self.damping = self._set.block, None
        lost = self.model.norms**2 <= LOST_VARIATION * self.model.matrix_norms**2
        if not self._set.has_gram or HOST.any(lost):
            self.invalidate()

    def restart(self) -> None:
        """The penalty has changed, so the next decrement is not comparable with the last."""
        self._last_decrement, self._reuse_budget = math.inf, 0.0
        self.factor = None  # though its Gram matrix may serve again

    def record(self, t: float, move: float, decrement: float, objective: float) -> None:
        """Note a step: its length, the typical change in z, and its decrement."""
        if (
            move < STALE_MOVE
            and decrement > SLOW_RATE * self._last_decrement
            and not self.may_reuse
        ):
            self.renew()
        self._floor = max(self._floor / math.sqrt(FLOOR_GROWTH), MIN_FLOOR)
        # Short steps shrink so fast that all the rest will add little, until the penalty changes.
        self._distance += move if move > STALE_MOVE / 4 or self._last_decrement == math.inf else 0
        self._last_move, self._last_decrement = move, decrement
        self._set.keeps_gram &= self._distance < STALE_MOVE
        if t >= SLOW_RATE:
            self._secant_share *= OVERSHOOT
        else:
            self._secant_share = (
                1.0 if t < OVERSHOOT < decrement / objective else self._secant_share
            )
            self.renew()

    def renew(self) -> None:
        """Make the next model a new one, from more rows."""
        if self.sampled:
            self._sample.grow()
        else:
            self._rough = False
        self._sample.forget_leverage()
        self.invalidate()

    def damp(self) -> bool:
        """Give every row more curvature, to shorten the least certain steps, if that can be."""
        possible = self.sampled or self._floor < 1
        if self._saturated is not None and self._secant_share < 1:
            self._secant_share = 1.0  # a mean that is far under its y would overshoot it
        elif not self.sampled:
            self._floor = min(self._floor * FLOOR_GROWTH, 1)
        self.renew()
        return possible

    def insist_on_a_factor(self) -> bool:
        """Leave conjugate gradients, if any factorisation fits."""
        return self._set.strengthen() if self._system is None else self._system.escalate()

    def strengthen(self) -> bool:
        """Go over to a solver that copes with worse conditioning, if there is one."""
        self.renew()
        if self._system is None or not self.factored:
            return self.insist_on_a_factor()
        possible = not (self._by_qr or self._set.matrix_free)
        self._by_qr |= possible
        return possible

    def update(self, rows: Derivatives, l2: Floats | None, smooth: bool) -> None:
        """Form a model for the next step, unless the last will do."""
        X, matrix = self._design.matrix, self._set.block.matrix
        costly = matrix.gram_passes * matrix.entries > X.entries + X.overhead
        self.exact, self._reuse_budget = False, self._reuse_budget - STEP_PASSES
        costly &= not self._by_qr
        recent = self._distance < (STALE_SAMPLE_MOVE if self.sampled else STALE_MOVE)
        if costly and (recent or self.may_reuse) and self._reuse(l2, smooth):
            return
        settled = self._last_move < SETTLED_MOVE
        share = self._sample.share(settled) if costly else 1.0
        with_gram = self._set.wants_gram(share)
        self.sampled = with_gram and share < 1
        self._distance, self._reuse_budget, self.exact = 0.0, 0.0, not self.sampled
        self.factor, self._set.keeps_gram = None, costly and not self.sampled
        if smooth:
            self._factorise(self._weights(rows, share), l2, share)
        else:
            self._reweight_set(self._weights(rows, share), l2, with_gram)

    def _reuse(self, l2: Floats | None, smooth: bool) -> bool:
        """Whether the last model can serve. A new ridge needs a new factor, but no pass."""
        if not smooth:
            return self._set.has_gram
        if self.factor is None and self._system is not None and self._system.gram is not None:
            self.factor = self._system.refactor(0.0 if l2 is None else l2)
        return self.factor is not None and self.factor.exact

    def _factorise(self, weights: Array, l2: Floats | None, share: float) -> None:
        block = self._set.block
        system = self._system = self._system or LinearSystem(block)
        diagonal, before = np.zeros(len(block.norms)) if l2 is None else l2, system.passes
        # QR's long steps leave rounding in the other directions, which a Cholesky step takes out.
        polish = self._qr_was_last and self._last_move < FINAL_MOVE
        self._qr_was_last = self._by_qr and not polish
        if self._qr_was_last:
            self.factor = self.qr = PivotedFactor(block.reweighted(weights, False)[0], diagonal)
        elif rough := self._rough_factor(system, weights, diagonal):
            self.factor, self.exact = rough, False
        elif self.sampled:
            system.design, system.gram = block.reweighted(weights, True)
            self.factor = system.refactor(diagonal)
        else:
            self.factor = system.factor(weights, diagonal)
        self.model = self.factor.design
        if system.gram is None:
            self._reuse_budget = system.passes - before
        else:
            X = block.matrix
            self._reuse_budget = share * X.gram_passes + host_passes(X, X.shape[1] ** 3 / 6)

    def _rough_factor(self, system: LinearSystem, weights: Array, l2: Floats) -> Factor | None:
        """Under a ridge the step need not be exact, so single precision serves if it is stable."""
        X, system.gram = self._set.block.matrix, None
        saving = X.gram_passes - X.rough_gram_passes
        pays = self.sampled or (saving > STEP_PASSES and system.wants_gram(saving))
        if not (pays and self._rough and HOST.all(l2 > 0) and (moments := X.rough_gram(weights))):
            return None
        system.design, system.gram = self._set.block.measured(
            weights, X.space.sum(weights), moments
        )
        factor = system.refactor(l2)
        self._rough = factor.pivots is None or factor.pivots.min() > ROUGH_PIVOT
        return factor if self._rough else None

    def _reweight_set(self, weights: Array, l2: Floats | None, with_gram: bool) -> None:
        self._system = None
        self._set.drop_gram()
        model, gram = self._set.block.reweighted(weights, with_gram)
        squares, ridge = model.matrix_norms**2, 0 if l2 is None else l2
        lost, resolution = model.norms**2 + ridge <= LOST_VARIATION * squares, LOST_VARIATION
        if gram is not None and HOST.any(lost) and squares[lost].any():
            R = model.r_factor()  # which centres entry by entry
            gram, resolution = R @ R.T, model.noise**2
            model.norms = np.sqrt(gram.diagonal())
            lost = model.norms**2 + ridge <= resolution * squares
        # The solvers divide by the diagonal. Also, conjugate gradients cannot tell a null direction
        # from rounding, and would run off along it.
        self.damping = None
        if gram is None or HOST.any(lost):
            damping = np.where(squares + ridge > 0, resolution * squares, 1)
            self.damping = damping * (lost | (gram is None))
        if gram is not None:
            gram.flat[:: len(gram) + 1] = model.norms**2
        self._set.reweight(model, gram)
        self.model = model

    def _weights(self, rows: Derivatives, share: float) -> Array:
        """Of the rows in the model."""
        mean, curvature = rows.total_curvature / self._design.total, rows.curvature
        if self._secant_share > math.sqrt(EPS):
            xp = self._design.matrix.space.xp
            distance = rows.z if self._saturated is None else rows.z - self._saturated
            secant = xp.abs(rows.residual) / (1 + xp.abs(distance))
            curvature = xp.maximum(curvature, self._secant_share * secant)
        if self.sampled:
            return self._sample.weights(curvature, mean, share)
        return (
            weighted(self._floor * mean / (rows.z * rows.z + 1), self._design.weights) + curvature
        )
