"""A linear model's values on new data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backends import frames
from .._backends.convert import real_array
from .._backends.dispatch import blocks, common_space, is_dask, solver_space, space_of
from .._backends.matrices import as_matrix
from .._backends.space import HOST
from .._typing import Array, Floats


def host_rows(coef: Array, intercept: Any) -> tuple[Floats, Floats]:
    """On the host: one row of coefficients and one intercept for each solution."""
    coefs = np.atleast_2d(real_array("coef", coef, HOST).T)
    intercepts = np.atleast_1d(real_array("intercept", intercept, HOST))
    return np.ascontiguousarray(coefs, dtype=np.float64), intercepts.astype(np.float64)


def affine(
    X: Any,
    coef: Array,
    intercept: Any,
    names: tuple[Any, ...] | None = None,
    link: Callable[[Array], Array] | None = None,
) -> Array:
    """link(X @ coef + intercept), where `coef` lives. A frame must have the columns in `names`."""
    home = space_of(coef) or HOST
    frames.check_as_fitted("columns", frames.column_names(X), names)
    if is_dask(X) and home.is_numpy:
        return blocks().map_rows(partial(_of_block, coef=coef, intercept=intercept, link=link), X)
    with home.activate(), np.errstate(all="ignore"):
        matrix = as_matrix("X", X, solver_space(common_space(X=X, coef=coef), X=X, coef=coef))
        if matrix.shape[1] != coef.shape[0]:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the fit has {coef.shape[0]}")
        xp = matrix.space.xp
        coefs, intercepts = host_rows(coef, intercept)
        z = matrix.matmat(coefs).T + matrix.space.asarray(intercepts)
        if matrix.single and coef.dtype == home.xp.float32:
            z = xp.astype(z, xp.float32)
        z = home.asarray(z if coef.ndim == 2 else z[:, 0])
        return z if link is None else link(z)


def _of_block(X: Any, coef: Floats, **options: Any) -> Floats:
    """`affine` on the host, for a block of a Dask array, which may be on a GPU."""
    space = blocks().space_of_block(X)
    with space.activate():
        return space.to_host(affine(X, space.asarray(coef), **options))


def sigmoid(z: Array) -> Array:
    home = space_of(z) or HOST
    with home.activate(), np.errstate(under="ignore"):
        e = home.xp.exp(-home.xp.abs(z))
        return home.xp.where(z > 0, 1.0, e) / (1 + e)
