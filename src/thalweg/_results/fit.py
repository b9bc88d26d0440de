"""What the convex problems return."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .._backends.convert import real_array
from .._backends.dispatch import is_dask, space_of
from .._backends.space import HOST
from .._typing import Array, Floats, Indices
from .convergence import History
from .deferred import MayBeDeferred
from .prediction import INVERSE_LINKS, Link, affine
from .tables import coefficient_names, text_table

if TYPE_CHECKING:
    import pandas

# `summary` shows this many solutions, such as every fifth percentile, or else one line's worth.
MAX_SHOWN, SAMPLED = 20, 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """The answer to a convex problem, and its proof.

    For a path of k values of lam, `coef` has shape (p, k), and `intercept`, `objective`, `gap`,
    `lam` and `n_iter` have shape (k,). Likewise for k targets, where `dual` has shape (n, k).
    `path[i]` is then the fit at one of them. A multinomial `coef` has shape (p, K) or (p, K, k).

    Attributes
    ----------
    problem : str
        The function that was called, such as "lasso".
    coef, intercept : array
        In X's library and on its device. They are float32 if X is float32 or half precision, unless
        that could not hold them within `tol`, and otherwise float64. The intercept is 0 unless it
        was fitted.
    objective : float
        The value at exactly these coefficients.
    gap : float
        An upper bound on `objective` minus the optimum, or NaN if there is none.
    dual : array or None
        The dual point behind `gap`, in float64 if the library allows it. A path does not keep it.
        `ols` with more targets than columns may compute it when it is first read.
    lam, quantile : float or None
        What was solved.
    converged : bool
        Whether the whole call reached `tol`.
    n_iter : int
        The number of outer iterations.
    method : str
        The algorithm and the backend that ran.
    scale, rank : float, int or None
        The fitted scale and the numerical rank, for problems that have them.
    history : History
        Seconds, objective and gap along the way.
    feature_names : tuple or None
        The column names, if X was a data frame. A dummy's is like "region=south".
    levels : dict or None
        If the frame had categories: for each of its columns, the levels, or None for numbers.
    family, power, l1_ratio, epsilon, bounds, sum_to, fit_intercept
        What was solved, where the problem has them. Each bound has one entry for each column.
    has_offset : bool
        Whether the fit had an offset, which a prediction then needs too.
    classes : array or None
        The sorted labels of a multinomial fit.
    """

    problem: str
    coef: Array
    intercept: Array
    objective: float | Floats
    gap: float | Floats
    dual: Array | None = MayBeDeferred()  # noqa: RUF009 (it is a descriptor)
    lam: float | Floats | None = None
    quantile: float | Floats | None = None
    converged: bool
    n_iter: int | Array
    method: str
    scale: float | None = None
    rank: int | None = None
    history: History
    feature_names: tuple[Any, ...] | None = None
    # A pickle from before one of these existed finds its default on the class.
    family: str | None = None
    power: float | None = None
    l1_ratio: float | None = None
    epsilon: float | None = None
    bounds: tuple[Floats, Floats] | None = None
    sum_to: float | Floats | None = None
    fit_intercept: bool | None = None
    has_offset: bool = False
    classes: Array | None = None
    levels: dict[Any, tuple[Any, ...] | None] | None = None

    def predict(self, X: Any, offset: Any = None) -> Array:
        """X @ coef + intercept + offset, of shape (n,), and then any further axes of `coef`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n, p)
        offset : float, array of shape (n,) or name of a column of X, optional
            Required if the fit had one. 0 leaves it out.
        """
        return self._predict(X, offset, None)

    def predict_mean(self, X: Any, offset: Any = None) -> Array:
        """The fitted mean of y: `predict`, through the inverse of the family's link."""
        return self._predict(X, offset, INVERSE_LINKS.get(self._family))

    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        """The probability of the label 1 or, for a multinomial fit, of each of its `classes`."""
        if self._family not in ("binomial", "multinomial"):
            raise TypeError(
                f"predict_proba needs a logistic fit or a multinomial one, not {self!r}"
            )
        return self.predict_mean(X, offset)

    def summary(self) -> str:
        """A table of the non-zero coefficients by name. Of over 20 solutions, it shows six."""
        heading, notes = repr(self) + ("" if self._has_intercept else ", no intercept"), []
        axes, table = self._axes(), self._table()
        if self._series and (count := table.shape[-1]) > MAX_SHOWN:
            shown = np.linspace(0, count - 1, SAMPLED).round().astype(int)
            axes[self._series], table = axes[self._series][shown], table[..., shown]
            notes = [f"{SAMPLED} of {count} solutions are shown; to_frame() has them all."]
        # Solution by solution, and class by class within each.
        headers = zip(
            *product(*(values.tolist() for values in reversed(axes.values()))), strict=True
        )
        rows = list(zip(reversed(axes), headers, strict=True))
        table, names = table.reshape(len(table), prod(table.shape[1:]), order="F"), self._names()
        listed = np.count_nonzero(table, axis=1) > 0
        listed[: self._has_intercept] = True
        rows += [(names[j], table[j].tolist()) for j in np.flatnonzero(listed)]
        return "\n".join([heading, *text_table(rows), *notes])

    def to_frame(self) -> "pandas.DataFrame":
        """All the coefficients by name, after the intercept if it was fitted. This needs pandas.

        There is a column for each lam, quantile, target or class, or else the one column "coef".
        """
        import pandas

        axes, table = self._axes(), self._table()
        labels: list[Any] = list(axes.values()) or [["coef"]]
        columns = pandas.MultiIndex.from_product(labels, names=list(axes) or None)
        return pandas.DataFrame(
            table.reshape(len(table), len(columns)),
            pandas.Index(self._names(), tupleize_cols=False),
            columns if len(axes) > 1 else columns.get_level_values(0),
        )

    def __getitem__(self, index: SupportsIndex | slice) -> "Fit":
        """The fit at one lam, quantile or target, or at a slice of them.

        It has `converged` only if the whole call had.
        """
        if not (series := self._series):
            raise TypeError(f"only a fit of several lams, quantiles or targets has items: {self!r}")
        grid = self._axes()[series]
        try:
            places = range(len(grid))[index]
        except IndexError:
            raise IndexError(f"index {index} is not among the {len(grid)} {series}s") from None
        if isinstance(places, range) and not places:
            raise IndexError(f"{index} takes none of the {len(grid)} {series}s")
        one = isinstance(places, int)
        key: Any = places if one else np.array(places)
        fields: dict[str, Any] = {
            name: values[key].item() if one else values[key]
            for name in ("objective", "gap", "n_iter", "lam", "quantile", "scale", "sum_to")
            if isinstance(values := getattr(self, name), np.ndarray)
        }
        for name in ("coef", "intercept", "dual"):
            if (array := getattr(self, name)) is not None:
                fields[name] = _along_last_axis(array, key)
        if series != "target" and len(self.history.gap) == len(grid):
            # Paths are solved from the largest lam down, and quantiles from the lowest up.
            turns = np.argsort(np.argsort(-grid if series == "lam" else grid, kind="stable"))
            rows = np.sort(turns[key], axis=None)
            fields["history"] = History(*(column[rows] for column in self.history))
        return replace(self, problem=self.problem.removesuffix("_path" * one), **fields)

    def __getstate__(self) -> dict[str, Any]:
        """A lazy dual point is computed, since its graph needs this cluster and this version."""
        if not is_dask(self.dual):
            return vars(self)
        try:
            return vars(self) | {"dual": real_array("dual", self.dual, HOST)}
        except Exception as error:
            error.add_note(
                "Pickling a Fit computes its dual point. To store it without that, pickle "
                "dataclasses.replace(fit, dual=None)."
            )
            raise

    def __repr__(self) -> str:
        used = real_array("coef", self.coef, HOST) != 0
        used = used.any(axis=1) if self._family == "multinomial" else used
        nonzero = f"{np.max(used.sum(axis=0))} of {len(used)} non-zero"
        if self._series:
            count = f"{used.shape[1]} {self._series}{'s' * (used.shape[1] > 1)}"
            details = f"{count}, up to {nonzero}, largest gap={np.max(self.gap):.2g}"
        else:
            details = f"{nonzero}, objective={self.objective:.8g}, gap={self.gap:.2g}"
        family = f"{self.family}, " if self.problem.startswith("glm") else ""
        settings = "".join(
            f"{name}={value:.6g}, "
            for name in ("power", "lam", "quantile", "rank")
            if (value := getattr(self, name)) is not None and not np.ndim(value)
        )
        return f"Fit({self.problem}, {family}{settings}{details}, converged={self.converged})"

    # A pickle from version 0.1.0.dev0 has neither `family` nor `fit_intercept`.

    @property
    def _family(self) -> str | None:
        return "binomial" if self.problem.startswith("logistic") else self.family

    @property
    def _has_intercept(self) -> bool:
        return bool(self.fit_intercept or real_array("intercept", self.intercept, HOST).any())

    @property
    def _series(self) -> str | None:
        """What differs between the solutions along the trailing axis, if there is one."""
        if self.coef.ndim == 1 + (self._family == "multinomial"):
            return None
        return next(
            (name for name in ("lam", "quantile") if np.ndim(getattr(self, name))), "target"
        )

    def _axes(self) -> dict[str, NDArray[Any]]:
        """The name and the labels of each axis of `coef` but the first."""
        axes = {"class": np.asarray(self.classes)} if self._family == "multinomial" else {}
        if series := self._series:
            axes[series] = getattr(self, series, np.arange(self.coef.shape[-1]))
        return axes

    def _names(self) -> list[Any]:
        return coefficient_names(self.feature_names, self.coef.shape[0], self._has_intercept)

    def _table(self) -> Floats:
        """On the host, with a row for each of `_names`."""
        coef, intercept = (real_array("coef", part, HOST) for part in (self.coef, self.intercept))
        parts = [intercept[None], coef] if self._has_intercept else [coef]
        return np.concatenate(parts, dtype=np.float64)

    def _predict(self, X: Any, offset: Any, link: Link | None) -> Array:
        if offset is None and self.has_offset:
            raise ValueError(
                "this fit had an offset, so it needs the offset of the new rows; "
                "pass offset=0 to predict without it"
            )
        return affine(X, self.coef, self.intercept, self.feature_names, link, offset, self.levels)


def _along_last_axis(array: Array, key: int | Indices) -> Array:
    """A copy, so that one solution does not keep a whole path in memory."""
    space = space_of(array) or HOST
    if space.is_numpy or is_dask(array):
        return array[..., key].copy()[()]
    with space.activate():
        taken = space.xp.take(array, space.asarray(np.atleast_1d(key)), axis=array.ndim - 1)
        return taken[..., 0] if isinstance(key, int) else taken
