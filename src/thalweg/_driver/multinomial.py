"""Multinomial regression: from the caller's units to the solver's, and back."""

import math
from collections.abc import Iterator

import numpy as np

from .._backends.datafits.multinomial import Softmax
from .._backends.matrices import weighted
from .._backends.space import HOST
from .._inputs import Data
from .._methods.dependence import Dependence, uncentred_norms
from .._methods.multinomial import existence
from .._methods.multinomial.iterate import Iterate
from .._methods.multinomial.newton import MultinomialNewton
from .._methods.outer_loop import Status
from .._methods.prox_newton.existence import EXISTS
from .._methods.prox_newton.iterate import MAX_INTERCEPT_STEPS
from .._model.certificate import Bracket, Certificate, certify
from .._model.penalties import Penalty
from .._model.rounding import EPS, LARGE_TERMS, MIN_TOL, ROUNDING_SHARE
from .._typing import Array, Floats
from .answer import Model, Point
from .causes import cancelling, huge_entries, no_minimiser
from .huge_rows import HugeRows, undo_needless_shifts
from .scaled_penalty import ScaledPenalty
from .smooth import FREE_TOL, HOPELESS_STEPS, extrapolated
from .specification import Specification
from .units import Units


class Multinomial:
    """A `GlmProblem`. `data.y` holds each row's place in `data.classes`."""

    def __init__(self, data: Data, tol: float, solves: int = 1, *, spec: Specification) -> None:
        assert data.classes is not None
        self._data, self._tol, self._classes = data, max(tol, MIN_TOL), len(data.classes)
        self._units = Units(
            data, centre=spec.fit_intercept, with_gram=False, loss_unit=1.0, reread=solves > 0
        )
        undo_needless_shifts(self._units)
        self._penalties = ScaledPenalty(spec, data, self._units)
        self._fields = spec.fields(self._penalties.bounds) | {"classes": data.classes}
        self._design = design = self._units.survey.design
        softmax, origin = Softmax(data.y, design.weights, data.X.space), self._penalties.origin
        intercept = np.log(softmax.class_weights(self._classes)) * spec.fit_intercept
        coef = np.tile(0 * design.norms if origin is None else origin, (self._classes, 1))
        self._point = Iterate(design, softmax, coef, intercept, data.class_offset)
        if data.class_offset is not None and spec.fit_intercept:
            # Left in z, a large offset of a whole class would leave no curvature for a step.
            own = softmax.space.xp.where(softmax.one_hot(self._classes), data.class_offset, 0.0)
            means = softmax.class_totals(weighted(own, design.weights)) / np.exp(intercept)
            self._point.jump(coef, intercept - means, Penalty(np.zeros(coef.size)))
        self._newton = MultinomialNewton(self._point)
        self._solutions: list[tuple[float, Floats, Floats]] = []  # the last two of a path

    @property
    def method(self) -> str:
        return f"Newton, {self._newton.steps.method} ({self._data.X.name})"

    def ridge_range(self) -> tuple[float, float]:
        return self._penalties.ridge_range(1 / self._classes)

    def lam_max(self) -> float:
        point, design = self._point, self._design
        *_, _ = self._statuses(self._in_all_classes(self._penalties.free_alone()), FREE_TOL)
        error = design.noise * design.matrix_norms * math.sqrt(point.rows.value)
        correlations = point.dual.correlation.reshape(point.coef.shape)
        top = max(self._penalties.lam_max(c, error) for c in correlations)
        return 0.0 if self._newton.verdict.all_rows else top

    def plan(self, lams: Floats) -> None:
        """Each solve starts from the last ones, and needs no other preparation."""

    def start(self, coef: Floats | None, lam: float) -> None:
        if coef is not None:
            point, mean = self._point, self._design.mean
            penalty = self._in_all_classes(self._penalties.at(lam))
            w = penalty.project((coef.T / self._units.coef).ravel())
            W = penalty.centred(w.reshape(point.coef.shape))
            b = point.intercept - (0 if mean is None else HOST.dots(W - point.coef, mean))
            point.jump(W, b, penalty, MAX_INTERCEPT_STEPS)

    def iterate(self, lam: float) -> Iterator[Certificate]:
        point, self._of_one_class = self._point, self._penalties.at(lam)
        self._penalty = self._in_all_classes(self._of_one_class)
        if self._solutions:
            point.jump(*extrapolated(self._solutions, lam, self._penalty), self._penalty)
        tol = (1 - ROUNDING_SHARE) * self._tol  # the rest is for the rounding of the result
        for steps, status in enumerate(self._statuses(self._penalty, tol), 1):
            self._status = status
            cause = no_minimiser(self._newton.verdict, "multinomial", self._data)
            step = status.certificate.times(self._units.weight).refused(cause)
            if step.converged:
                _, _, objective, gap, *_ = self.point(wide=True)
                step = certify(Bracket(objective, gap), Bracket(0, 0), self._tol)
            yield step
            if steps == HOPELESS_STEPS and self._huge_entries():
                break
        if not (step.converged or cause) and (cause := self._huge_entries() or self._long_terms()):
            yield step.refused(cause)
        self._solutions = [*self._solutions[-1:], (lam, point.coef, point.intercept)]

    def _statuses(self, penalty: Penalty, tol: float) -> Iterator[Status]:
        X, softmax = self._data.X, self._point.softmax
        free = np.flatnonzero((penalty.unpenalised & penalty.smooth)[: X.shape[1]])
        known = existence.of_levels(X, softmax, self._classes, free) if len(free) else EXISTS
        return self._newton.iterate(penalty, tol, known)

    def _long_terms(self) -> str | None:
        """The cause, if the rounding of the caller's X @ W could cost a real share of `tol`."""
        errors = EPS * np.abs(self._coef()).max(axis=0) * uncentred_norms(self._design)
        long = errors**2 > ROUNDING_SHARE**2 * self._tol * self._status.certificate.objective
        return cancelling(np.flatnonzero(long), self._data) if HOST.any(long) else None

    def _huge_entries(self) -> str | None:
        """The cause, if there are such entries."""
        softmax = self._point.softmax
        sizes = softmax.residual_sizes(self._point.rows.residual)
        huge = HugeRows.find(self._data, self._design, softmax, sizes)
        return None if huge is None else huge_entries(huge.columns, self._data)

    def _in_all_classes(self, penalty: Penalty) -> Penalty:
        """The penalty of one class, repeated, with columns held that are dependent in float64.

        An unpenalised column with one bound is free too, since a shift meets it at no cost.
        """
        l1, l2, (lower, upper) = penalty.l1.copy(), penalty.l2, penalty.box()
        if HOST.any(free := penalty.unpenalised & (upper - lower == np.inf)):
            search = Dependence(self._design, False, np.ones((1, len(free))), free)
            l1[search.null_vectors().dependent] = np.inf
        box = np.where(free, -np.inf, lower), np.where(free, np.inf, upper)
        parts = Penalty(l1, l2, *box) if np.isfinite(box).any() else Penalty(l1, l2)
        return Penalty._make(None if v is None else np.tile(v, self._classes) for v in parts)

    def _coef(self) -> Floats:
        """The iterate's, shifted into the bounds that `_in_all_classes` left out."""
        W, penalty = self._point.coef, self._of_one_class
        return W if penalty.lower is None else penalty.centred(W)

    def point(self, wide: bool = False) -> Point:
        """The latest iterate, with the objective and the gap that it has once it is rounded."""
        units, design, W, b = self._units, self._design, self._coef(), self._point.intercept
        wide, columns = wide or any(map(self._penalties.needs_float64, W)), np.arange(W.shape[1])
        coef = np.array([units.rounded(w, columns, wide)[0] for w in W])
        rounded, intercept, errors = coef / units.coef, 0 * b, 0 * b
        if design.mean is not None:
            common = HOST.dot(W.mean(axis=0), design.matrix.shift) - b.mean()  # for a sum of zero
            for k, w in enumerate(rounded):
                intercept[k], errors[k] = units.unshifted([b[k], common], w, columns, 1.0, wide)
        objective, gap, *_ = self._status.certificate
        large = np.abs(W) * design.matrix_norms > LARGE_TERMS * math.sqrt(design.total)
        if HOST.any(large | (rounded != W)) or HOST.dot(errors, errors) > EPS:  # about their cost
            pairs = list(zip(coef, intercept.tolist(), strict=True))
            shared = -units.exact_residual(0.0, *pairs[0])  # may dwarf the differences
            lines = [-units.exact_residual(shared, *pair) for pair in pairs]
            z = design.matrix.space.xp.stack(lines)
            objective, gap = self._point.near(z, rounded, self._penalty, self._status)
        model, unit = self._model() if HOST.any(self._penalty.unpenalised) else None, units.weight
        return Point(coef.T, intercept, objective * unit, gap * unit, self._fields, model=model)

    def _model(self) -> Model:
        """Only a column with no penalty and no bound may be held at zero."""
        free = self._of_one_class.unpenalised & self._of_one_class.smooth
        cost = np.where(free, 0.0, np.inf)
        return Model(self._units, math.sqrt(self._design.total), lambda _: cost)

    def dual(self) -> Array:
        return (self._point.dual.u * (self._status.review.scale * self._units.weight)).T
