"""ICA by relative L-BFGS, first in float32 and then in float64.

1. `ica_start` finds nearly separate sources on a subsample.
2. L-BFGS descends on the white float32 copy of X.
3. With `extended`, `ica_cumulants` looks for a false minimum, and the descent may start again.
4. The descent ends on X itself, in float64. That is usually one pass, which confirms `tol`.

With `extended`, each source takes the sign that makes it stable, whenever that changes.
"""

from collections.abc import Generator, Iterator

import numpy as np

from ... import _kernels
from ..._backends.signals import Scores
from ..._model.rounding import EPS_FLOAT32
from ..._typing import Floats
from .ica_criterion import IcaCriterion
from .ica_cumulants import cumulant_unmixing, dependence, light_tailed
from .ica_start import fixed_point_start
from .relative_lbfgs import PATIENCE, Iterate, RelativeLbfgs, StallTest, log_abs_det
from .whitening import nearest_orthogonal

# The least curvature that the preconditioner assumes. On EEG, five times this takes more steps.
MIN_CURVATURE = 1e-2
# The objective's error for each source in float64, at the largest condition number of full rank.
FLOAT64_NOISE = 1e-9
# The gradient's error in float32, which is mostly that of rounding W.
FLOAT32_GRADIENT = 3e-7
# A false minimum has a source that is less peaked than this. A Laplacian one has 0.14.
PEAKED = 0.1
# On so many samples, an even mixture of two sources of skewness 0.4 is significant.
CUMULANT_SAMPLES = 8192


class IcaDescent:
    def __init__(self, criterion: IcaCriterion) -> None:
        self._criterion = criterion
        self._lbfgs = RelativeLbfgs(criterion.evaluate, criterion.orthogonal)
        self._flips = np.zeros(len(criterion.signs), int)  # of each sign, in the present stage

    @property
    def undecided(self) -> bool:
        """Whether a source has kept changing its sign. The signs are then held for the stage."""
        return bool(self._flips.max() >= PATIENCE)

    def iterate(self, W: Floats, tol: float, warm: bool) -> Iterator[tuple[Iterate[Scores], bool]]:
        """Each iterate, and whether it meets `tol` for certain. A `warm` W is taken as close."""
        criterion = self._criterion
        W = W if warm else fixed_point_start(criterion.signals, W, criterion.extended)
        # The margin under tol lets the first float64 pass be the last.
        for iterate in self._float32_stages(W, max(0.9 * tol, FLOAT32_GRADIENT)):
            yield iterate, False
        for last in self._descend(iterate.W, tol, single=False):
            yield last, last.gradient_norm <= tol

    def _float32_stages(self, W: Floats, target: float) -> Iterator[Iterate[Scores]]:
        """Descend, and start again where the cumulants lead, while that ends less dependent.

        The objective cannot judge this: a mixture of on/off sources may have the lower one.
        """
        criterion, product = self._criterion, _kernels.relative.product
        iterate = yield from self._descend(W, target)
        if not criterion.extended or criterion.peakedness(iterate.W, iterate.sums).min() >= PEAKED:
            return  # which spares a GPU the transfer of the sample
        sample = criterion.signals.sample(CUMULANT_SAMPLES)

        def sources(W: Floats) -> Floats:
            # The kernel is quick while its right factor stays in the cache.
            return np.ascontiguousarray(product(sample.T, product(W, criterion.whitener).T).T)

        Y = sources(iterate.W)
        while len(rows := light_tailed(Y)) > 1 and (T := cumulant_unmixing(Y[rows])) is not None:
            # At unit variance, a source on the border between the two models gets the wrong sign.
            T = nearest_orthogonal(T) if criterion.orthogonal else T * Y[rows].std(axis=1).max()
            W = iterate.W.copy()
            W[rows] = product(T, W[rows])
            other = yield from self._descend(W, target)
            others = sources(other.W)
            if self.undecided or not dependence(others[rows]) < dependence(Y[rows]):
                yield from self._descend(iterate.W, target)
                return
            iterate, Y = other, others

    def _descend(
        self, W: Floats, target: float, single: bool = True
    ) -> Generator[Iterate[Scores], None, Iterate[Scores]]:
        """The iterates of one stage, each under its stable signs. Returns the last."""
        criterion, stall = self._criterion, StallTest()
        criterion.single, self._flips[:] = single, 0
        if single:  # only the float64 stage goes on from where the last one ended
            self._lbfgs.memory.clear()
        noise = len(W) * (EPS_FLOAT32 if single else FLOAT64_NOISE)
        iterate: Iterate[Scores] | None = criterion.evaluate(W, log_abs_det(W))
        while iterate:
            signs, stable = criterion.stable_signs(iterate.W, iterate.sums), iterate
            if (flipped := signs != criterion.signs).any():
                stable = criterion.from_sums(iterate.W, iterate.log_det, iterate.sums, signs)
                if not self.undecided:  # a new criterion, to which the old steps do not apply
                    iterate, criterion.signs, stall = stable, signs, StallTest()
                    self._flips += flipped
                    self._lbfgs.memory.clear()
            yield stable
            if iterate.gradient_norm <= target or stall.stalled(iterate, noise):
                break
            iterate = self._lbfgs.step(iterate, MIN_CURVATURE, noise)
        return stable
