"""Copies of a caller's X, in its own library and storage, for layers that call public solvers."""

from importlib import import_module
from typing import Any

import numpy as np

from .._typing import Array, Indices
from .convert import is_single
from .dispatch import is_sparse
from .space import Space


def take_rows(X: Any, rows: Indices, space: Space) -> Array:
    """These rows of an array, or of a sparse matrix."""
    with space.activate():
        if is_sparse(X) and X.format not in ("csr", "csc"):  # the others cannot be indexed
            X = X.tocsr()
        if is_sparse(X) or space.is_numpy:  # take would first put all of X in C order
            return X[space.asarray(rows)]
        if space.device is None:  # JAX may refuse to guess how the rows of shards are to be sharded
            return space.asarray(space.to_host(X)[rows])
        return space.xp.take(X, space.asarray(rows), axis=0)


def with_constant(X: Any, value: float, space: Space) -> Array:
    """X with one more column, which holds `value`."""
    xp = space.xp
    with space.activate():
        single = is_single(X, space)
        column = space.asarray(np.full((X.shape[0], 1), value, "f4" if single else "f8"))
        if is_sparse(X):
            sparse = import_module("scipy.sparse" if space.is_numpy else "cupyx.scipy.sparse")
            return sparse.hstack([X, sparse.csr_matrix(column)], format="csr")
        return xp.concat([xp.astype(X, column.dtype, copy=False), column], axis=1)
