"""The matrix backends, and the choice among them."""

from importlib import import_module
from typing import Any

import numpy as np

from ..convert import is_single, real_array
from ..dispatch import blocks, is_dask, is_sparse
from ..frames import sparse_or_same
from ..space import Space
from .array_api import ArrayApiMatrix
from .base import Matrix, Moments, weighted
from .numpy_dense import NumpyMatrix

__all__ = ["Matrix", "Moments", "as_matrix", "weighted"]


def as_matrix(name: str, X: Any, space: Space) -> Matrix:
    """X behind the fastest operations that `space` has. Its values are not checked."""
    X = sparse_or_same(X)
    sparse = is_sparse(X)
    X = X if sparse else real_array(name, X, space)
    if X.ndim != 2:
        hint = (
            "; reshape it to (-1, 1) if it is one feature, or (1, -1) if one row"
            if X.ndim == 1
            else ""
        )
        raise ValueError(f"{name} must have two axes, but its shape is {tuple(X.shape)}{hint}")
    if X.shape[0] == 0:
        raise ValueError(f"{name} has no rows")

    if space.blocked or is_dask(X):
        return blocks().as_matrix(name, X)
    if sparse:
        if space.library == "cupy":
            return import_module(f"{__name__}.cupy_sparse").as_sparse_matrix(name, X, space)
        backend = import_module(f"{__name__}.scipy_sparse")  # scipy.sparse is slow to import
        kind = backend.CompiledSparseMatrix if space.compiled else backend.SparseMatrix
        return kind(import_module(f"{__name__}.scipy_formats").compressed(name, X))

    xp = space.xp
    if X.dtype != xp.float64:
        X = xp.astype(X, xp.float32 if is_single(X, space) else xp.float64, copy=False)
    if space.cuda:
        return import_module(f"{__name__}.cupy_dense").CupyMatrix(X, space)
    if not space.compiled:
        return ArrayApiMatrix(X, space)
    return NumpyMatrix(X if X.flags.forc and X.flags.aligned else np.copy(X), space)
