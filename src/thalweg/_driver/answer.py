"""From a problem's last iterate to what the caller gets, by rules that all problems share.

- Columns that are dependent to their own rounding are dependent. If a solve has fitted that
  rounding, or has stalled, it is done again with the redundant columns held at zero.
- `tol` holds for the coefficients as they are returned. If float32 cannot hold them so well, they
  stay in float64.
- Where weakly penalised columns are nearly dependent, the gap includes what rounding hides.
- Huge entries in the same rows can make columns look dependent. Then nothing has been proved.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._backends.space import HOST
from .._inputs import Data
from .._methods import dependence
from .._methods.dependence import Dependence
from .._methods.hidden_gain import hidden_gain
from .._model.certificate import Bracket, Certificate, certify
from .._model.penalties import Penalty
from .._model.rounding import INNER_SHARE, LARGE_TERMS
from .._results.deferred import Deferred
from .._typing import Array, Floats, Indices, Mask
from .causes import NEEDS_FLOAT64, cancelling, huge_entries
from .idle_rows import build_problem, restored
from .masking import NONE
from .monitor import DEFAULT_MAX_ITER
from .units import Units

NO_FIELDS: Mapping[str, Any] = MappingProxyType({})


class Model(NamedTuple):
    """What the search for dependent columns must know of a problem, in the solver's units."""

    units: Units
    y_norm: float = 0.0  #: the length of an ordinary fit
    #: Of each coefficient, in the caller's objective. None if the problem does its own search.
    penalty: Callable[[Floats], Floats] | None = None
    box: Penalty | None = None  #: if it has bounds, they limit which columns may be held at zero
    #: At the optimum, the slope of `penalty` is Z.T @ dual times this. None if the problem itself
    #: bounds what rounding hides.
    slope: float | None = 1.0
    truncated: bool = False  #: whether the problem's own search may have dropped some combinations

    @property
    def positive(self) -> bool:
        """Whether the bounds are w >= 0."""
        if self.box is None:
            return False
        lower, upper = self.box.box()
        return not HOST.any(lower) and HOST.all((upper == np.inf) | (upper == 0))

    def change(self, w: Floats, step: Floats) -> float:
        """In the penalty, which is infinite outside the bounds."""
        if self.box is not None and HOST.any(self.box.project(w + step) != w + step):
            return np.inf
        if self.penalty is None:
            return 0.0
        return np.sum(self.penalty(np.abs(w + step)) - self.penalty(np.abs(w)), where=step != 0)

    def masked_columns(self, tol: float, objective: float) -> Indices:
        """To gain `tol` from what its rounding ρ hides, a coefficient must reach tol·‖y‖ / ρ."""
        if (penalty := self.penalty) is None:
            return self.units.masking.columns(single=False)
        return self.units.masking.columns(
            False, lambda rounding: ~(penalty(tol * self.y_norm / rounding) > tol * objective)
        )


class Point(NamedTuple):
    """A solution, with `coef` and `intercept` rounded as the caller gets them.

    For many targets each has a trailing axis, and the steps that led here hold sums over them.
    """

    coef: Floats
    intercept: Any
    objective: Any
    gap: Any
    fields: Mapping[str, Any] = NO_FIELDS  #: more of `Fit`, such as `scale`
    floor: Any = 0.0  #: an objective under this is an exact fit, as far as float32 can tell
    model: Model | None = None


class Problem(Protocol):
    """A problem that has its data, and keeps its latest iterate from one lam to the next."""

    @property
    def method(self) -> str: ...

    def start(self, coef: Floats | None, lam: float) -> None:
        """Prepare for a first solve at `lam`, from the caller's coefficients if there are any."""

    def iterate(self, lam: float) -> Iterator[Certificate]:
        """At least one step. It ends when the last has converged, or when it can do no more."""

    def point(self, wide: bool = False) -> Point:
        """The latest iterate, rounded to X's dtype or, if `wide`, to float64."""

    def dual(self) -> Array | None: ...


class Answer(NamedTuple):
    point: Point
    step: Certificate  #: which says whether it has converged, or why not
    problem: Problem  #: that found it
    kept: Array | None  #: the rows that this was given, if not all
    proved: bool = True  #: if not, the dual point is zero

    @property
    def model(self) -> Model:
        assert self.point.model is not None
        return self.point.model

    @property
    def w(self) -> Floats:
        """The coefficients in the solver's units. Of many classes, each column's largest."""
        coef = self.point.coef
        return (coef if coef.ndim == 1 else np.abs(coef).max(axis=1)) / self.model.units.coef

    @property
    def terms_cancel(self) -> bool:
        w, (units, y_norm, *_) = self.w, self.model
        if units.is_modest(w, y_norm):
            return False
        design, single = units.survey.design, units.single
        return dependence.may_fit_rounding(design, units.sizes, single, w[None, :], y_norm)[0]

    def dual(self, data: Data) -> Array | None:
        u = self.problem.dual()
        if u is not None and not self.proved:
            u = 0.0 * (u.compute() if isinstance(u, Deferred) else u)
        return None if u is None else restored(u, self.kept, data)


def conclude(
    first: Answer, build: Callable[[Data], Problem], data: Data, lam: float, tol: float, ended: bool
) -> Answer:
    """The answer to return. Unless the solve has `ended`, the caller has stopped it early."""
    answer, model = first, first.point.model
    if model is not None and len(masked := model.masked_columns(tol, first.point.objective)):
        step = first.step._replace(converged=False, cause=huge_entries(masked, data))
        point = first.point._replace(gap=first.point.objective + 0 * first.point.gap)
        return first._replace(point=point, step=step, proved=False)
    search = _search(first, data, tol) if ended or first.step.converged else None
    if search is not None:
        answer = _without_redundant_columns(first, search, build, data, lam, tol)
    if search is not None and not (answer.step.converged or answer.step.cause):
        answer = _with_cancelling_columns(answer, data)
    if data.X.single:
        return _with_enough_digits(answer, data, tol)
    if answer.step.converged and model is not None:
        return _with_hidden_gain(answer, model, search, data, tol)
    return answer


def _without_redundant_columns(
    first: Answer,
    search: Dependence,
    build: Callable[[Data], Problem],
    data: Data,
    lam: float,
    tol: float,
) -> Answer:
    """Under w >= 0 only those in use are found, and others may then take their place."""
    answer, w, held, model, single = first, first.w, NONE, first.model, data.X.single
    while len(more := search.redundant(w, model.positive)):
        held = np.union1d(held, more)
        both = held if data.held is None else np.union1d(data.held, held)
        latest = solve_quietly(build, replace(data, held=both), lam)
        answer = latest if _is_better_reading(first, latest, held, single, tol) else answer
        if not (model.positive and latest.terms_cancel):
            break
        w, free = latest.w, _free_columns(model, tol * first.point.objective)
        search = Dependence(search.design, single, w[None, :], free & (w > 0))
    return answer


def _with_cancelling_columns(answer: Answer, data: Data) -> Answer:
    """Long terms are the likely cause of a stall, so the warning names their columns."""
    terms = np.abs(answer.w) * answer.model.units.survey.design.matrix_norms
    if not len(long := np.flatnonzero(terms > LARGE_TERMS * answer.model.y_norm)):
        return answer
    return answer._replace(step=answer.step.refused(cancelling(long, data)))


def _with_hidden_gain(
    answer: Answer, model: Model, search: Dependence | None, data: Data, tol: float
) -> Answer:
    """A dual point meets each column's constraint only to rounding, which can hide a real gain."""
    point, step = answer.point, answer.step
    if isinstance(point.objective, np.ndarray):  # of many targets
        return answer
    proved = 0 <= step.gap <= tol**0.5 * step.objective  # unlike an exact fit, or one without a gap
    if model.slope is None or not proved:
        return answer
    if (search := search or _search_for_gain(answer, model, tol)) is None:
        return answer
    u, change = answer.problem.dual(), partial(model.change, answer.w)
    assert u is not None  # since there is a gap
    lines = [u] if u.ndim == 1 else [u[:, k] for k in range(u.shape[1])]  # one for each class
    gains = (hidden_gain(search, line, model.slope, point.objective, change) for line in lines)
    gain, columns = max(gains, key=lambda found: found[0])
    # The gap bounds all else, so the gain adds to it. A large gain, being an estimate, is doubled.
    gap = gain + max(point.gap, gain)
    if len(columns):
        floor = step.gap if step.gap > tol * step.objective else 0.0  # the solver's own rounding
        step = certify(Bracket(point.objective, gap), Bracket(0.0, 0.0), tol, floor)
    step = step if step.converged else step.refused(cancelling(columns, data))
    return answer._replace(point=point._replace(gap=gap), step=step)


def _search_for_gain(answer: Answer, model: Model, tol: float) -> Dependence | None:
    """Among the free columns if their terms cancel, or else among those that are parallel."""
    units, cancel = model.units, model.truncated and answer.terms_cancel
    if not (cancel or units.masking.has_parallel):
        return None
    among = _free_columns(model, tol * answer.point.objective)
    if HOST.any(among) and not cancel:
        among = units.masking.twins(among)
    if not HOST.any(among):
        return None
    return Dependence(units.survey.design, False, answer.w[None, :], among)


def solve_quietly(build: Callable[[Data], Problem], data: Data, lam: float) -> Answer:
    """A whole solve from a cold start, of which the caller sees nothing."""
    problem, kept = build_problem(build, data)
    problem.start(None, lam)
    *_, step = islice(problem.iterate(lam), DEFAULT_MAX_ITER)
    return Answer(problem.point(), step, problem, kept)


def _search(answer: Answer, data: Data, tol: float) -> Dependence | None:
    """Among the free columns, if the solve has stalled or their terms cancel."""
    point, model, single = answer.point, answer.point.model, data.X.single
    if model is None or model.penalty is None or answer.step.cause:
        return None
    if answer.step.converged and not answer.terms_cancel:
        return None
    w, design = answer.w, model.units.survey.design
    free = _free_columns(model, tol * point.objective)
    if model.box is not None and not model.positive:
        lower, upper = model.box.box()
        free &= (lower < np.minimum(w, 0)) & (np.maximum(w, 0) < upper)
    # With more such columns than rows, a stall has other causes.
    most = len(free) if answer.step.converged else data.X.shape[0]
    if not 0 < np.count_nonzero(free) <= most or len(model.units.masking.columns(single)):
        return None
    return Dependence(design, single, w[None, :], free)


def _is_better_reading(
    first: Answer, second: Answer, held: Indices, single: bool, tol: float
) -> bool:
    """Whether holding columns has given up nothing but their rounding, and to some purpose."""
    model, objective = first.model, second.step.objective
    assert model.penalty is not None
    design = model.units.survey.design
    if model.box is not None and model.box.lower is not None:  # the rest may not make up for them
        if (u := second.problem.dual()) is None:
            return False
        U = design.matrix.space.xp.stack([u] if model.positive else [u, -u])
        if not dependence.stay_at_zero(design, single, held, U).all():
            return False
    before, after = np.abs(first.w), np.abs(second.w)
    sizes = model.units.sizes
    penalty = model.penalty(after)[_free_columns(model, tol * first.point.objective)].sum()
    dropped = len(held) * max(np.size(first.point.coef[0]) - 1, 1)  # K classes have K - 1 contrasts
    by_chance = first.step.objective >= (1 - dependence.chance_share(design, dropped)) * objective
    # If the first has gained nothing by its long terms, its dual point is the better one for a
    # penalty, since it knows the held columns too.
    gained = first.step.objective < (1 - tol) * objective
    tamed = HOST.dot(after, sizes) <= HOST.dot(before, sizes) / 2 and (gained or not penalty)
    return bool(
        second.step.converged
        and (tamed or not first.step.converged)
        and (by_chance or objective <= second.point.floor)
        and penalty <= INNER_SHARE * tol * objective
    )


def _free_columns(model: Model, negligible: float) -> Mask:
    """A penalty that shows in the objective has its own say in how columns share a fit."""
    norms = model.units.survey.design.norms
    return norms > 0 if model.penalty is None else model.penalty(model.y_norm / norms) <= negligible


def _with_enough_digits(answer: Answer, data: Data, tol: float) -> Answer:
    narrow = answer.point
    enough = (narrow.gap <= tol * narrow.objective) | (narrow.objective <= narrow.floor)
    if HOST.all(enough) if isinstance(enough, np.ndarray) else enough:
        return answer
    wide = answer.problem.point(wide=True)
    cheap = narrow.objective <= (1 + INNER_SHARE * tol) * wide.objective
    if np.all(enough | (cheap & np.logical_not(wide.gap <= tol * wide.objective))):
        return answer
    if data.export(np.zeros(1)).dtype != data.export(np.zeros(1, np.float32)).dtype:
        return answer._replace(point=wide)
    cause = NEEDS_FLOAT64 if answer.step.converged else answer.step.cause
    return answer._replace(step=answer.step._replace(converged=False, cause=cause))
