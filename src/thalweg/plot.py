"""Pictures of results, on matplotlib. Each draws on `ax`, or in a new figure, and returns it."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from . import _inputs
from ._backends import frames
from ._backends.convert import real_array
from ._backends.space import HOST
from ._results import Fit, Separation
from ._results.prediction import host_rows
from ._typing import Floats, Indices

__all__ = ["convergence", "cross_validation", "path", "quantiles", "sources"]

# The colours in matplotlib's default cycle; more lines could not be told apart in a legend.
MAX_NAMED = 10
# More lines than that, which only `features` can ask for, get the colours again in these styles.
STYLES = ("-", "--", ":", "-.")
# A legend with more rows, or with longer names, would crowd out the axes of a default figure.
MAX_ROWS, MAX_NAME = 20, 40
# Markers on more points of a grid would merge, and so would the numbers of more lanes.
MAX_MARKED, MAX_NUMBERED = 30, 25
# A trace is scaled so that this share of its samples stays within this distance of its baseline.
# Baselines are 1 apart.
LANE_QUANTILE, LANE_REACH = 0.999, 0.45


def path(fit: Fit, *, features: Any = None, ax: Axes | None = None) -> Axes:
    """Coefficients against lam, which falls from left to right so that they enter in that order.

    Parameters
    ----------
    fit : Fit
        From `lasso_path`, `logistic_l1_path` or `quantile_l1_path`.
    features : sequence of names or column numbers, or a boolean mask, optional
        The lines to colour and name. The default is the first ten to enter. The rest are grey.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not _varies(fit, "lam"):
        raise ValueError(f"fit must be a path, such as lasso_path returns, not {fit!r:.80}")
    order = np.argsort(-np.asarray(fit.lam), kind="stable")
    lams, coefs = np.asarray(fit.lam)[order], host_rows(fit.coef, fit.intercept)[0][order]
    active = np.flatnonzero(coefs.any(axis=0))
    ranks = np.lexsort((-np.abs(coefs[-1, active]), np.argmax(coefs[:, active] != 0, axis=0)))
    named = active[ranks][:MAX_NAMED] if features is None else _columns(fit, features)
    ax, marker = _axes(ax), "o" if len(lams) == 1 else None
    ax.axhline(0, color="black", linewidth=0.6)
    ax.plot(lams, coefs[:, np.setdiff1d(active, named)], color="0.8", linewidth=0.7, marker=marker)
    _named_lines(ax, lams, coefs, fit, named, marker)
    _penalty_axis(ax, lams, "lam", falling=True)
    ax.set_ylabel("coefficient")
    return _flagged(ax, fit)


def cross_validation(model: Any, *, ax: Axes | None = None) -> Axes:
    """The mean test error or score, with one standard error over the folds, and the choice.

    The penalty weakens from left to right.

    Parameters
    ----------
    model : LassoCV or LogisticRegressionCV
        Fitted, and from `thalweg.estimators` or scikit-learn.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if hasattr(model, "mse_path_") and np.ndim(model.alphas_) == 1:
        name, grid, chosen, measure = "alpha", model.alphas_, model.alpha_, "mean squared error"
        curves = {"mean": np.reshape(model.mse_path_, (len(grid), -1)).T}
    elif hasattr(model, "coefs_paths_"):
        name, (grid, chosen) = "C", _values_of_c(model)
        measure, curves = _scoring_name(model.scoring), _score_curves(model)
    else:
        raise ValueError(f"model must be a fitted LassoCV or LogisticRegressionCV, not {model!r}")
    ax, order, finite = _axes(ax), np.argsort(grid), np.isfinite(grid)
    # C = inf is drawn a decade past the others.
    end = 10 ** (np.ceil(np.log10(grid[finite].max())) + 1) if grid[finite].any() else 1.0
    grid = np.where(finite, grid, end)
    for label, folds in curves.items():
        _mean_and_band(ax, grid[order], folds[:, order], label)
    choice = f"{name} = {chosen:.3g}"
    ax.axvline(min(chosen, end), color="0.3", linestyle="--", linewidth=1, label=choice)
    _penalty_axis(ax, grid, name, falling=name == "alpha")
    if not finite.all():
        ticks = [tick for tick in ax.get_xticks() if ax.get_xlim()[0] <= tick < end / 2]
        ax.set_xticks([*ticks, end], [*(f"{tick:g}" for tick in ticks), "∞"])
        ax.minorticks_off()
    ax.set_ylabel(f"{measure} on test folds")
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax


def convergence(
    result: Fit | Separation,
    *,
    x: str = "iteration",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What `tol` bounds, as the solve went on: gap / objective, or a separation's gradient norm.

    For a path, it shows where each solve ended. Where there is no gap, it shows how far the
    objective was above its least value. A zero is drawn at rounding level.

    Parameters
    ----------
    result : Fit or Separation
    x : {"iteration", "seconds"}
    label : str, optional
        For the legend, when several results share `ax`. The default is the problem's name.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(result, (Fit, Separation)):
        raise TypeError(f"result must be a Fit or a Separation, not {result!r:.80}")
    if x not in ("iteration", "seconds"):
        raise ValueError(f"x must be 'iteration' or 'seconds', not {x!r}")
    seconds, objective, error = result.history
    measure, step = "gradient norm", "iteration"
    if isinstance(result, Fit):
        measure = "gap / objective"
        if np.isnan(error).all():
            measure, error = "(objective − least) / objective", objective - objective.min()
        error = error / np.where(objective > 0, objective, np.inf)
        step = "solve" if _varies(result, "lam") or _varies(result, "quantile") else step
    ax, steps = _axes(ax), np.arange(1, len(error) + 1)
    error = np.maximum(error, np.finfo(np.float64).eps)
    label = f"{label or result.problem}{'' if result.converged else ' (not converged)'}"
    ax.plot(seconds if x == "seconds" else steps, error, marker=".", label=label)
    if x == "iteration":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel=step if x == "iteration" else x, ylabel=measure, yscale="log")
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax


def quantiles(fit: Fit, *, features: Any = None, ax: Axes | None = None) -> Axes:
    """Coefficients against the quantile. A flat line shifts y; a sloping one changes its spread.

    Parameters
    ----------
    fit : Fit
        From `quantile_l1` with a sequence of quantiles.
    features : sequence of names or column numbers, or a boolean mask, optional
        The lines to draw, of which "intercept" is one. The default is the ten largest
        coefficients. For features in different units, draw each on its own axes.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not _varies(fit, "quantile"):
        raise ValueError(f"fit must be from quantile_l1 at several quantiles, not {fit!r:.80}")
    order = np.argsort(np.asarray(fit.quantile), kind="stable")
    coefs = np.column_stack(host_rows(fit.coef, fit.intercept))[order]
    sizes = np.abs(coefs[:, :-1]).max(axis=0)
    largest = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_NAMED)]
    named = largest if features is None else _columns(fit, features, with_intercept=True)
    ax = _axes(ax)
    if not len(named) or coefs[:, named].min() <= 0 <= coefs[:, named].max():
        ax.axhline(0, color="black", linewidth=0.6)
    _named_lines(ax, np.asarray(fit.quantile)[order], coefs, fit, named, ".")
    ax.set(xlabel="quantile", ylabel="coefficient", xlim=(0, 1))
    return _flagged(ax, fit)


def sources(
    separation: Separation, X: Any, *, rate: float | None = None, ax: Axes | None = None
) -> Axes:
    """The sources of some signals, one above the other, each scaled to fill its lane.

    Parameters
    ----------
    separation : Separation
        From `ica` or `ajd`, or the `result_` of the ICA estimator.
    X : array of shape (channels, samples)
        The stretch of the recording to show.
    rate : float, optional
        Samples per second, for an axis in seconds.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        Its lanes carry the numbers that `exclude` takes in `inverse_transform`.
    """
    if not isinstance(separation, Separation):
        raise TypeError(f"separation must be a Separation, not {separation!r:.80}")
    if rate is not None and not _inputs.non_negative("rate", rate):
        raise ValueError("rate must be above 0, not 0")
    S = np.array(real_array("X", separation.transform(X), HOST), dtype=np.float64)
    S -= np.nanmedian(S, axis=1, keepdims=True)
    sizes = np.nanquantile(np.abs(S), LANE_QUANTILE, axis=1, keepdims=True)
    ax, lanes = _axes(ax), np.arange(len(S))
    traces = LANE_REACH * S / np.where(sizes > 0, sizes, 1) - lanes[:, None]
    ax.plot(np.arange(S.shape[1]) / (rate or 1), traces.T, linewidth=0.7)
    labelled = lanes[:: len(S) // MAX_NUMBERED + 1]
    ax.set_yticks(-labelled, [str(lane) for lane in labelled])
    ax.set(xlabel="seconds" if rate else "sample", ylabel="source", ylim=(0.3 - len(S), 0.7))
    ax.margins(x=0)
    return _flagged(ax, separation)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # which chooses a window system, so only when it is needed

    return pyplot.subplots(layout="constrained")[1]


def _flagged(ax: Axes, result: Fit | Separation) -> Axes:
    if not result.converged:
        ax.set_title("not converged", loc="right", color="tab:red", fontsize="small")
    return ax


def _varies(fit: Any, field: str) -> bool:
    return isinstance(getattr(fit, field, None), np.ndarray)


def _names(fit: Fit) -> list[Any]:
    return list(fit.feature_names or (f"x{j}" for j in range(fit.coef.shape[0])))


def _columns(fit: Fit, features: Any, with_intercept: bool = False) -> Indices:
    """The positions of features. A number is a position unless some column has it as its name."""
    names, columns = _names(fit) + ["intercept"] * with_intercept, []
    features = [features] if np.isscalar(features) else features
    if len(listed := list(features)) and all(isinstance(f, (bool, np.bool_)) for f in listed):
        if len(listed) != (p := fit.coef.shape[0]):
            raise ValueError(f"features is a mask of {len(listed)} columns, but the fit has {p}")
        frames.check_same_order(fit=fit.feature_names, features=frames.index(features))
        return np.flatnonzero(listed)
    for feature in listed:
        if feature in names:
            columns.append(names.index(feature))
        elif isinstance(feature, (int, np.integer)) and 0 <= feature < fit.coef.shape[0]:
            columns.append(int(feature))
        else:
            raise ValueError(f"features has {feature!r}, which is no column of the fit")
    return np.array(columns, dtype=np.intp)


def _named_lines(
    ax: Axes, x: Floats, coefs: Floats, fit: Fit, columns: Indices, marker: str | None
) -> None:
    names = [*_names(fit), "intercept"]
    for k, j in enumerate(columns):
        if len(name := str(names[j])) > MAX_NAME:  # encoders put what differs at either end
            name = f"{name[: MAX_NAME // 2]}…{name[1 - MAX_NAME // 2 :]}"
        # matplotlib reads "$" as mathematics, and hides a label that starts with "_".
        label = re.sub("^_", " _", name.replace("$", r"\$"))
        style = STYLES[k // MAX_NAMED % len(STYLES)]
        ax.plot(x, coefs[:, j], linestyle=style, marker=marker, label=label)
    if len(columns):
        # Beside the axes it hides no line, but only a layout engine makes room for it there.
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        place: dict[str, Any] = beside if ax.figure.figure.get_layout_engine() else {}
        ncols = -(-len(columns) // MAX_ROWS)
        ax.legend(edgecolor="none", fontsize="small", labelspacing=0.25, ncols=ncols, **place)


def _mean_and_band(ax: Axes, grid: Floats, folds: Floats, label: str) -> None:
    """The mean of the folds that have every score, and one standard error on each side."""
    folds = folds[~np.isnan(folds).any(axis=1)]
    mean, error = folds.mean(axis=0), folds.std(axis=0) / np.sqrt(max(len(folds) - 1, 1))
    marker = "." if len(grid) <= MAX_MARKED else None
    (line,) = ax.plot(grid, mean, marker=marker, label=label + " ± 1 s.e." * (len(folds) > 1))
    band, colour = (grid, mean - error, mean + error), line.get_color()
    if len(grid) == 1:  # a band would have no width
        ax.vlines(*band, colour, alpha=0.2, linewidth=12)
    ax.fill_between(*band, color=colour, alpha=0.2, linewidth=0)


def _penalty_axis(ax: Axes, grid: Floats, name: str, falling: bool) -> None:
    positive = grid[grid > 0]
    if len(positive) == len(grid):
        ax.set_xscale("log")
    elif len(positive):  # a linear stretch makes room for zero
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    else:
        ax.set_xticks([0])
    ax.xaxis.set_inverted(falling)
    ax.set_xlabel(name)


def _values_of_c(model: Any) -> tuple[Floats, float]:
    """The grid and the choice. scikit-learn has alpha from 1.10 on, and then warns if C is read."""
    if not hasattr(model, "alphas_"):
        return np.asarray(model.Cs_), np.ravel(model.C_)[0]
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(model.alphas_), 1 / np.ravel(model.alpha_)[0]


def _scoring_name(scoring: Any) -> str:
    if scoring is None or scoring == "warn":
        return "accuracy"
    return scoring if isinstance(scoring, str) else "score"


def _score_curves(model: Any) -> dict[str, Floats]:
    """An (n_folds, n_cs) array for each l1_ratio, from either of scikit-learn's layouts."""
    scores = model.scores_
    if isinstance(scores, dict):
        scores = np.atleast_3d(next(iter(scores.values()))).swapaxes(1, 2)
    if scores.shape[1] == 1:
        return {"mean": scores[:, 0]}
    return {f"l1_ratio {ratio:g}: mean": scores[:, k] for k, ratio in enumerate(model.l1_ratios_)}
