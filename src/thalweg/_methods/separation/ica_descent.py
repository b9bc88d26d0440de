"""ICA's criterion, and its descent from few samples in float32 to all of them in float64."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from ... import _kernels
from ..._backends.signals import Scores, Signals
from ..._typing import Floats, Indices, Mask
from . import ica_skew
from .ica_pairs import GAUSSIAN_LOG_COSH, untangled
from .relative_lbfgs import Patience, Point, RelativeLbfgs, log_abs_det
from .whitening import inverse_root

# The least curvature that the preconditioner assumes. On EEG, five times this took more steps.
FLOOR = 1e-2
# L-BFGS remembers as many steps as fit in a quarter of X, within these bounds.
DEPTHS = (5, 20)
# One pass in this many measures how the sources depend on each other, for a third more time.
# That halves the iterations on image patches, and changes little where they are independent.
PAIRWISE_PERIOD = 8

# The error of the objective for each source, in float32, and in float64 at the largest condition
# number that counts as full rank.
DRAFT_NOISE, EXACT_NOISE = 1e-7, 1e-9
# The error of the gradient in float32, which is mostly that of rounding W.
DRAFT_NORM = 3e-7
# Steps without a record after which float32, and then float64, has done what it can.
DRAFT_PATIENCE, EXACT_PATIENCE = 15, 60

# Subsamples take one sample in each of these numbers: primes, to miss the periods of the signals.
STRIDES = (127, 23, 5)
# A subsample has at least this many samples for each source.
SAMPLES_PER_SOURCE = 50
# A subsample is left when its gradient is this share of its own sampling error, 1/sqrt(samples).
SUBSAMPLE_NORM = 0.25
# An entry of W this large has found a direction that the subsample lacks.
RUNAWAY = 1e3

# From a random start, every source counts as super-Gaussian for up to this many steps. Mixtures
# are nearly Gaussian, so their signs are noise, and those taken for sub-Gaussian settle into poor
# local minima. On EEG, 10 steps were enough for every seed to find the best.
HELD_STEPS = 15
# That ends if more than this share look sub-Gaussian: sine waves, if held, mix into beats.
HELD_SHARE = 0.4
# After this many changes of one source's sign, the signs are held for the rest of a stage.
MAX_FLIPS = 50
# Evenly mixed pairs are turned up to this many times. Each time halves the sources in a mixture.
MAX_TURNS = 4
# They are sought in at least this many samples, where the sampling error is a fifth of their mark.
PAIR_SAMPLES = 2000


class Stage(NamedTuple):
    stride: int | None  #: through the float32 draft, or None for all samples in float64
    target: float  #: the gradient norm that ends it
    noise: float
    patience: int


class IcaDescent:
    """Minimises over W, for the sources W @ whitener @ (X - mean).

    `covariance` is that of the whitened samples, or None if the identity is close enough.
    """

    def __init__(
        self,
        signals: Signals,
        whitener: Floats,
        covariance: Floats | None,
        *,
        orthogonal: bool,
        extended: bool,
    ) -> None:
        self._signals, self._whitener, self._covariance = signals, whitener, covariance
        self._orthogonal, self._extended = orthogonal, extended
        k = len(whitener)
        self._signs, self._flips, self._held = np.ones(k), np.zeros(k, int), 0
        self._stride: int | None = None
        self._passes, self._dependence = 0, np.ones((k, k))
        depth = min(max(signals.count // (8 * k), DEPTHS[0]), DEPTHS[1])
        self._lbfgs = RelativeLbfgs(self._evaluate, orthogonal, depth)

    @property
    def undecided(self) -> bool:
        """Whether a source has kept changing between sub- and super-Gaussian."""
        return bool(self._flips.max() >= MAX_FLIPS)

    def iterate(self, W: Floats, tol: float, warm: bool) -> Iterator[tuple[Point[Scores], bool]]:
        """Each point, and whether it meets `tol` for certain. A `warm` start is taken as close."""
        self._held = 0 if warm else HELD_STEPS
        for stage in self._stages(tol, warm):
            for point in self._descend_past_false_minima(W, stage):
                yield point, stage.stride is None and point.norm <= tol
                if stage.stride not in (1, None) and np.abs(point.W).max() > RUNAWAY:
                    self._lbfgs.forget()
                    break
            else:
                W = point.W

    def exact(self, point: Point[Scores]) -> Point[Scores]:
        """The latest point, as all the samples see it in float64."""
        if self._stride is not None:
            self._stride = None
            point = self._evaluate(point.W, point.log_det)
        return self._with_signs(point, self._own_signs(point))

    def _stages(self, tol: float, warm: bool) -> Iterator[Stage]:
        n, k = self._signals.count, len(self._signs)
        # The margin under tol lets the first float64 pass be the last.
        target = max(0.9 * tol, DRAFT_NORM)
        for stride in () if warm else STRIDES:
            if n // stride >= SAMPLES_PER_SOURCE * k:
                rough = max(target, SUBSAMPLE_NORM * (stride / n) ** 0.5)
                yield Stage(stride, rough, k * DRAFT_NOISE, DRAFT_PATIENCE)
        yield Stage(1, target, k * DRAFT_NOISE, DRAFT_PATIENCE)
        yield Stage(None, tol, k * EXACT_NOISE, EXACT_PATIENCE)

    def _descend_past_false_minima(self, W: Floats, stage: Stage) -> Iterator[Point[Scores]]:
        point = yield from self._descend(W, stage)
        if not (self._extended and stage.stride == 1):
            return
        stride = next((s for s in STRIDES if self._signals.count // s >= PAIR_SAMPLES), 1)
        for turns in range(MAX_TURNS + 1):
            covariance = self._source_covariance(point.W)
            unit = point.W / np.sqrt(covariance.diagonal())[:, None]
            sums = self._signals.draft_scores(unit, stride, True)
            turned = (
                untangled(self._signals, point.W, covariance, sums) if turns < MAX_TURNS else None
            )
            if turned is None:
                break
            self._lbfgs.forget()
            point = yield from self._descend(turned, stage)
        if len(suspects := ica_skew.suspects(sums, self._signals.count // stride)):
            yield from self._descend_by_skewness(point, suspects, stage)

    def _descend_by_skewness(
        self, point: Point[Scores], suspects: Indices, stage: Stage
    ) -> Iterator[Point[Scores]]:
        """Start again where third moments lead, which must end lower or with unmixed sources."""
        product = _kernels.relative.product
        Z = product(self._whitener, self._signals.sample(ica_skew.SAMPLES))
        if not len(mixed := suspects[ica_skew.coskewed(product(point.W[suspects], Z))]):
            return
        if (turn := ica_skew.separated(product(point.W[mixed], Z))) is None:
            return
        W = point.W.copy()
        W[mixed] = product(turn, W[mixed])
        if self._orthogonal:  # they are white only on the sample
            W = product(inverse_root(self._source_covariance(W)), W)
        self._lbfgs.forget()
        self._dependence = np.ones((len(W), len(W)))
        other = yield from self._descend(W, stage)
        better = other.objective < point.objective or not len(
            ica_skew.coskewed(product(other.W[suspects], Z))
        )
        if self.undecided or not better:
            self._lbfgs.forget()
            yield from self._descend(point.W, stage)

    def _descend(self, W: Floats, stage: Stage) -> Generator[Point[Scores], None, Point[Scores]]:
        """The points of one stage, each under the signs that it calls for. Returns the last."""
        self._stride, self._passes, self._flips[:] = stage.stride, 0, 0
        patience = Patience(stage.patience)
        point: Point[Scores] | None = self._evaluate(W, log_abs_det(W))
        while point:
            signs = self._own_signs(point)
            flipped = signs != self._signs
            judged = self._with_signs(point, signs) if flipped.any() else point
            yield judged
            if self._held:
                release = point.norm <= stage.target or flipped.mean() > HELD_SHARE
                self._held = 0 if release else self._held - 1
                if not self._held and flipped.sum() > 1:
                    point = self._stirred(point, flipped)
                    patience = Patience(stage.patience)
                    continue
            if judged is not point and not self._held and not self.undecided:
                # This is another criterion, so what was learnt of the last one goes.
                point, self._signs, patience = judged, signs, Patience(stage.patience)
                self._flips += flipped
                self._lbfgs.forget()
            if point.norm <= stage.target or not patience.lasts(point, stage.noise):
                break
            point = self._lbfgs.step(point, FLOOR, stage.noise)
        return judged

    def _stirred(self, point: Point[Scores], chosen: Mask) -> Point[Scores]:
        """The point with these sources turned among themselves.

        Held at the wrong sign, sub-Gaussian sources go to where they are most mixed. That point
        is stationary under the right sign too, so the descent would end on a maximum.
        """
        turns = np.triu(np.outer(chosen, chosen), 1) * (np.pi / 8)  # halfway from most to least
        return self._evaluate(_kernels.relative.advance(turns - turns.T, point.W), point.log_det)

    def _own_signs(self, point: Point[Scores]) -> Floats:
        if not self._extended:
            return self._signs
        powers = 1.0 if self._orthogonal else self._source_covariance(point.W).diagonal()
        return np.where(point.sums.slope * powers < point.sums.moments.diagonal(), -1.0, 1.0)

    def _with_signs(self, point: Point[Scores], signs: Floats) -> Point[Scores]:
        return self._point(point.W, point.log_det, point.sums, signs)

    def _source_covariance(self, W: Floats) -> Floats:
        product = _kernels.relative.product
        return product(W if self._covariance is None else product(W, self._covariance), W.T)

    def _evaluate(self, W: Floats, log_det: float) -> Point[Scores]:
        self._passes += 1
        pairwise = self._passes % PAIRWISE_PERIOD == 0
        if self._stride is None:
            sums = self._signals.scores(_kernels.relative.product(W, self._whitener), pairwise)
        else:
            sums = self._signals.draft_scores(W, self._stride, pairwise)
        return self._point(W, log_det, sums, self._signs)

    def _point(self, W: Floats, log_det: float, sums: Scores, signs: Floats) -> Point[Scores]:
        G, identity = signs[:, None] * sums.moments, np.eye(len(W))
        C = identity if self._orthogonal else self._source_covariance(W)
        H = sums.slope[:, None] * C.diagonal()  # the pairwise means, for independent sources
        if sums.pairwise is not None:
            self._dependence = np.where(H > 0, sums.pairwise / H, 1)
        H *= self._dependence
        np.fill_diagonal(H, sums.curvature)
        H *= signs[:, None]
        if self._orthogonal:
            objective = float(np.sum(signs * (sums.log_cosh - GAUSSIAN_LOG_COSH)))
            G, H = (G - G.T) / 2, H - G.diagonal()[:, None]
        else:
            objective = float(np.sum(signs * sums.log_cosh)) - log_det
            if self._extended:
                objective += float(C.trace()) / 2
                G, H = G + C, H + C.diagonal()
            G = G - identity
        G = np.ascontiguousarray(G)
        return Point(W, log_det, objective, G, float(np.abs(G).max()), H, sums)
