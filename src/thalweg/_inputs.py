"""The checks on solvers' arguments, which mean the same in every problem."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._backends import categories, frames, memory
from ._backends.classes import numbered
from ._backends.convert import computed, position, real_array
from ._backends.datafits.multinomial import Softmax
from ._backends.dispatch import solver_space
from ._backends.matrices import Matrix, as_matrix
from ._backends.space import HOST, Space
from ._typing import Array, Floats, Indices

DEFAULT_TOL, DEFAULT_TOL_FLOAT32 = 1e-8, 1e-5
# A multinomial solve holds at least this many arrays of (n + p) * K entries.
CLASS_ARRAYS = 12
# The same for ICA and joint diagonalisation, where tol bounds the relative gradient.
DEFAULT_GRADIENT_TOL, DEFAULT_GRADIENT_TOL_FLOAT32 = 1e-7, 1e-4
ONE_CLASS = "y has only one class{among}, so the intercept would be infinite"


@dataclass
class Data:
    """The arrays of a regression. NaN in X is found by the solver's first pass over it."""

    X: Matrix
    y: Array
    weights: Array | None
    feature_names: tuple[Any, ...] | None
    home: Space  #: where the results belong
    held: Indices | None = None  #: columns to hold at zero, as an infinite penalty weight does
    offset: Array | None = None  #: added to X @ w + b
    levels: categories.Levels | None = None  #: of X's categorical columns, which are now dummies
    classes: NDArray[Any] | None = None  #: the sorted labels, if y holds each row's place in them
    groupings: dict[str, Indices] | None = None  #: what `row_labels` gives for those of the call

    @property
    def class_offset(self) -> Array | None:
        """With a line for each class; or None, since an offset that all classes share cancels."""
        offset = self.offset
        return None if offset is None or offset.ndim == 1 else self.X.space.contiguous(offset.T)

    def export(self, array: Array) -> Array:
        """A host array or an array of the solver's space, in the caller's library and device."""
        return array if self.home.is_numpy else self.home.export(array)


def regression_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    home: Space,
    many: bool = False,
    offset: Any = None,
    *,
    fit_intercept: bool | None = None,
    like: Any = None,
    labels: bool = False,
    groupings: dict[str, Any] | None = None,
) -> Data:
    """Check the arrays, which live in `home`. If `many`, y may have shape (n, k).

    A frame's categories become dummies: those of the fit `like`, or else as `fit_intercept` needs.
    """
    rows = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
    groups = {name: value for name, value in (groupings or {}).items() if value is not None}
    frames.check_same_order(**{name: frames.index(v) for name, v in (rows | groups).items()})
    space = solver_space(home, **rows)
    rows |= {name: numbered(value, name)[1] for name, value in groups.items()}
    if like is None:
        rows["X"], names, levels = categories.encode(X, fit_intercept)
    else:
        names, levels = like.feature_names, like.levels
        rows["X"] = categories.as_fitted(X, names, levels)
    if labels:
        classes, rows["y"] = numbered(y)
        frames.check_same_order(classes=classes, offset=frames.column_names(offset))
    constant = offset is not None and isinstance(offset, numbers.Real)
    rows |= {"offset": None} if constant else {}
    X, y, sample_weight, aligned, *places = space.align(**rows)
    matrix = as_matrix("X", X, space)
    n = matrix.shape[0]
    target, weights = _targets(y, n, space) if many else _vector("y", y, n, "row", space), None
    if not space.all_finite(target):
        require("y", target, space.xp.isfinite(target), "finite", space)
    if sample_weight is not None:
        weights = sample_weights(sample_weight, n, space)
    if offset is not None:
        first = target if target.ndim == 1 else target[:, 0]
        offset = space.xp.full_like(first, float(offset)) if constant else aligned
        offset = real_array("offset", offset, space)
        if labels and offset.ndim == 2 and offset.shape[1] > 1:
            offset = _class_table("offset", offset, (n, len(classes)), space)
        else:
            offset = _vector("offset", offset, n, "row", space)
        require("offset", offset, space.xp.isfinite(offset), "finite", space)
    codes = {name: _codes(name, own, matrix) for name, own in zip(groups, places, strict=True)}
    data = Data(matrix, target, weights, names, home, None, offset, levels, groupings=codes)
    return _with_classes(data, classes) if labels else data


def sample_weights(value: Any, n: int, space: Space, owner: str = "X", unit: str = "row") -> Array:
    weights = _vector("sample_weight", value, n, unit, space, owner)
    valid = space.xp.isfinite(weights) & (weights >= 0)
    require("sample_weight", weights, valid, "finite and at least 0", space)
    if not space.xp.any(weights > 0):
        raise ValueError(f"sample_weight is zero everywhere, which leaves no {unit} of {owner}")
    return weights


def row_labels(name: str, value: Any, data: Data) -> Indices:
    """On the host, the place of each row's label among the sorted ones.

    Labels that have an index, or are lazy, must be among the `groupings` that were read with X.
    """
    if data.groupings and name in data.groupings:
        return data.groupings[name]
    return _codes(name, numbered(value, name)[1], data.X)


def _codes(name: str, places: Any, X: Matrix) -> Indices:
    return X.space.to_host(_vector(name, places, X.shape[0], "row", X.space)).astype(np.intp)


def signs(data: Data, both: bool) -> Array:
    """The class labels as ±1. With `both`, each class must have a row of positive weight."""
    y, space = data.y, data.X.space
    xp, positive = space.xp, y == 1
    masks = [positive, y == -1, y == 0]
    if data.weights is not None:
        masks += [members & (data.weights > 0) for members in (positive, ~positive)]
    ones, minus_ones, zeros, *counted = space.together(*((xp.count_nonzero, m) for m in masks))
    if ones + max(minus_ones, zeros) < y.shape[0]:
        other = -1.0 if float(y[int(xp.nonzero(~positive)[0][0])]) == -1 else 0.0
        rule = "labels of -1 and 1, of 0 and 1, or booleans"
        require("y", y, positive | (y == other), rule, space)
    if both and not all(counted or (ones, minus_ones + zeros)):
        raise ValueError(ONE_CLASS.format(among=among(data)))
    return 2.0 * xp.astype(positive, xp.float64) - 1.0


def _with_classes(data: Data, classes: NDArray[Any]) -> Data:
    """For a y of places in `classes`. A class is dropped if all its rows have zero weight."""
    y, space, (n, p) = data.y, data.X.space, data.X.shape
    nbytes = 8 * CLASS_ARRAYS * len(classes) * (p + n * space.is_numpy)
    memory.require(nbytes, f"A fit of {len(classes)} classes", "check that y holds class labels")
    if data.weights is not None:
        softmax = Softmax(y, data.weights, space)
        if not HOST.all(present := softmax.class_weights(len(classes)) > 0):
            places = space.asarray(np.where(present, np.cumsum(present) - 1.0, 0)[:, None])
            y = softmax.row_totals(space.xp.where(softmax.one_hot(len(classes)), places, 0.0))
            classes = classes[present]
            if (offset := data.class_offset) is not None:
                lines = [offset[k, :] for k in np.flatnonzero(present).tolist()]
                data = replace(data, offset=space.xp.stack(lines).T)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class{among(data)}, but a multinomial fit needs at least two"
        )
    return replace(data, y=y, classes=classes)


def among(data: Data) -> str:
    return "" if data.weights is None else " among the rows of positive weight"


def refuse_nonfinite(X: Matrix) -> None:
    """Raise for the first NaN or infinity in X, if there is one."""
    if found := X.first_nonfinite():
        raise not_finite("X", found[:2], found[2])


def not_finite(name: str, index: Any, value: float) -> ValueError:
    return ValueError(f"{name} must be finite, but {position(name, index)} is {value}")


def penalty_weights(value: Any, data: Data) -> Floats:
    if value is None:
        weights = np.ones(data.X.shape[1])
    else:
        weights = _feature_vector("penalty_weights", value, data)
        require("penalty_weights", weights, weights >= 0, "at least 0", HOST)
    if data.held is not None:
        weights[data.held] = np.inf
    return weights


def bounds(value: Any, data: Data, factors: Floats) -> tuple[Floats, Floats] | None:
    """The lower and upper bound of each coefficient, or None if all are infinite."""
    if value is None:
        return None
    if not isinstance(value, (tuple, list, np.ndarray)) or len(value) != 2:
        raise TypeError(f"bounds must be a pair (lower, upper), not {value!r:.80}")
    lower, upper = (
        _bound("bounds[0]", value[0], data, -np.inf),
        _bound("bounds[1]", value[1], data, np.inf),
    )
    if not HOST.all(ordered := lower <= upper):
        j = int(ordered.argmin())
        raise ValueError(
            f"bounds must have lower <= upper, but column {j} has {lower[j]} and {upper[j]}"
        )
    if HOST.any(clash := np.isinf(factors) & ((lower > 0) | (upper < 0))):
        raise ValueError(
            f"penalty_weights[{clash.argmax()}] is inf, which holds that coefficient at zero, "
            "but its bounds exclude zero"
        )
    return None if np.isinf(lower).all() and np.isinf(upper).all() else (lower, upper)


def _bound(name: str, value: Any, data: Data, infinity: float) -> Floats:
    value = infinity if value is None else value
    if np.ndim(value):
        side = _feature_vector(name, value, data)
    else:
        side = np.full(data.X.shape[1], real_array(name, value, HOST), np.float64)
    require(name, side, np.isfinite(side) | (side == infinity), f"finite or {infinity}", HOST)
    return side


def initial_coef(init: Any, data: Data, solves: int = 0) -> Floats:
    """The coefficients in `init`, an earlier result or an array: one set, or one for each solve."""
    frames.check_same_order(X=data.feature_names, init=getattr(init, "feature_names", None))
    value = getattr(init, "coef", init)
    solves = solves if data.classes is None else len(data.classes)
    if data.classes is None and data.y.ndim == 1 and not (solves and np.ndim(value) == 2):
        coef = _feature_vector("init", value, data)
    else:
        frames.check_same_order(X=data.feature_names, init=frames.index(value))
        coef = np.array(real_array("init", value, HOST), dtype=np.float64)
        shape = (data.X.shape[1], solves or data.y.shape[1])
        if coef.shape != shape:
            raise ValueError(f"init must have shape {shape}, but its shape is {coef.shape}")
    require("init", coef, np.isfinite(coef), "finite", HOST)
    return coef


def totals(value: Any, k: int, data: Data) -> Floats:
    """`sum_to`, for each of k targets."""
    array = np.array(real_array("sum_to", computed(value), HOST), dtype=np.float64)
    if array.shape not in ((), (k,)):
        raise ValueError(
            f"sum_to must be a number or have shape ({k},), but its shape is {array.shape}"
        )
    for total in array[~(np.isfinite(array) & (array >= 0))]:
        non_negative("sum_to", total)
    if not data.X.shape[1]:
        raise ValueError("sum_to needs coefficients to sum, but X has no columns")
    return array + np.zeros(k)


def lams(value: Any, name: str = "lams") -> Floats:
    grid = np.array(real_array(name, value, HOST), dtype=np.float64)
    if grid.ndim != 1 or not len(grid):
        raise ValueError(f"{name} must be a non-empty sequence, but its shape is {grid.shape}")
    require(name, grid, np.isfinite(grid) & (grid >= 0), "finite and at least 0", HOST)
    return grid


def lam_fractions(n_lams: Any, lam_min_ratio: Any) -> Floats:
    """The default grid of a path, relative to lam_max."""
    ratio = non_negative("lam_min_ratio", lam_min_ratio)
    if not 0 < ratio <= 1:
        raise ValueError(f"lam_min_ratio must be above 0 and at most 1, not {ratio}")
    return np.geomspace(1, ratio, count("n_lams", n_lams))


def quantiles(value: Any) -> Floats:
    levels = np.array(real_array("quantile", value, HOST), dtype=np.float64)
    if levels.ndim > 1 or not levels.size:
        raise ValueError(
            f"quantile must be a number or a non-empty sequence, but its shape is {levels.shape}"
        )
    if len(bad := np.argwhere(~((levels > 0) & (levels < 1)))):
        found = f"{position('quantile', bad[0])} is {levels[tuple(bad[0])]}"
        raise ValueError(f"quantile must be strictly between 0 and 1, but {found}")
    return levels


def one_quantile(value: Any) -> float:
    levels = quantiles(value)
    if levels.ndim:
        raise ValueError("quantile must be one number here, since each has a path of its own")
    return float(levels)


def tolerance(tol: Any, data: Data) -> float:
    if tol is None:
        return DEFAULT_TOL_FLOAT32 if data.X.single else DEFAULT_TOL
    return non_negative("tol", tol)


def gradient_tolerance(tol: Any, single: bool) -> float:
    if tol is None:
        return DEFAULT_GRADIENT_TOL_FLOAT32 if single else DEFAULT_GRADIENT_TOL
    return non_negative("tol", tol)


def non_negative(name: str, value: Any) -> float:
    """A finite number of at least 0, which may come as a 0-d array of any library."""
    if type(value) not in (float, int):
        array = real_array(name, value, HOST)
        if array.ndim:
            raise TypeError(f"{name} must be one number, but its shape is {array.shape}")
        value = array
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value}")
    return float(value)


def count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


def component_count(n_components: Any, variances: Floats) -> int:
    """A count, or the fewest of these descending variances that exceed a share of their sum."""
    if isinstance(n_components, numbers.Integral) or not isinstance(n_components, numbers.Real):
        return count("n_components", n_components)
    if not 0 < float(n_components) < 1:
        raise ValueError(
            f"n_components must be an integer, or a share between 0 and 1, not {n_components}"
        )
    totals = np.cumsum(variances)
    return 1 + int(np.count_nonzero(totals[:-1] <= float(n_components) * totals[-1]))


def finite_matrix(name: str, value: Any) -> Floats:
    """A small matrix, on the host."""
    matrix = np.array(real_array(name, value, HOST), dtype=np.float64)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a non-empty matrix, but its shape is {matrix.shape}")
    for index in np.argwhere(~np.isfinite(matrix)):
        raise not_finite(name, index, matrix[*index])
    return matrix


def initial_unmixing(init: Any) -> Floats | None:
    return None if init is None else finite_matrix("init", getattr(init, "unmixing", init))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_, numbers.Integral)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def generator(random_state: Any) -> np.random.Generator | np.random.RandomState:
    if isinstance(random_state, np.random.RandomState):
        return random_state
    try:
        return np.random.default_rng(0 if random_state is None else random_state)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"random_state must be a seed of at least 0 or a generator, not {random_state!r}"
        ) from None


def _feature_vector(name: str, value: Any, data: Data) -> Floats:
    """One entry for each feature, or for each column of a frame, whose dummies then share it."""
    value, names, p = computed(value), data.feature_names, data.X.shape[1]
    array = real_array(name, value, HOST)
    array = array[0] if array.ndim == 2 and len(array) == 1 else array  # as polars' std() is
    if data.levels is not None and array.shape[:1] != (p,):
        if array.shape != (len(data.levels),):
            raise ValueError(
                f"{name} must have one entry for each of the {len(data.levels)} columns of X, or "
                f"of the {p} that its categories expand to, but its shape is {array.shape}"
            )
        names, array = tuple(data.levels), np.repeat(array, categories.widths(data.levels, p))
    for labels in frames.index(value), frames.column_names(value):
        frames.check_same_order(**{"X": names, name: labels})
    return np.array(_vector(name, array, p, "column", HOST))


def _targets(y: Any, n: int, space: Space) -> Array:
    array = real_array("y", y, space)
    if array.ndim == 1:
        return _vector("y", array, n, "row", space)
    if array.ndim != 2 or array.shape[0] != n or array.shape[1] == 0:
        raise ValueError(
            f"y must have one entry for each row of X, so shape ({n},), or ({n}, k) for k > 0 "
            f"targets, but its shape is {tuple(array.shape)}"
        )
    return space.xp.astype(array, space.xp.float64, copy=False)


def _class_table(name: str, array: Array, shape: tuple[int, int], space: Space) -> Array:
    if tuple(array.shape) != shape:
        raise ValueError(
            f"{name} must have a row for each row of X and a column for each class, so shape "
            f"{shape}, but its shape is {tuple(array.shape)}"
        )
    return space.xp.astype(array, space.xp.float64, copy=False)


def _vector(name: str, value: Any, length: int, unit: str, space: Space, owner: str = "X") -> Array:
    array, xp = real_array(name, value, space), space.xp
    if tuple(array.shape) not in ((length,), (length, 1)):
        raise ValueError(
            f"{name} must have one entry for each {unit} of {owner}, so shape ({length},), "
            f"but its shape is {tuple(array.shape)}"
        )
    array = array if array.ndim == 1 else array[:, 0]
    return space.contiguous(array if array.dtype == xp.float64 else xp.astype(array, xp.float64))


def require(name: str, array: Array, valid: Array, rule: str, space: Space) -> None:
    if not space.all(valid):
        first = tuple(int(axis[0]) for axis in space.xp.nonzero(~valid))
        where, value = position(name, first), float(array[first])
        raise ValueError(f"{name} must be {rule}, but {where} is {value}")
