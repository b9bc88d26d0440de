"""Any SciPy sparse matrix, checked and put in the form that the kernels read."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ... import _kernels
from ..._typing import Indices
from .compressed import corrupt, stored_dtype


def lines(X: Any) -> Any:
    """The kernels' view of a CSR or CSC matrix whose pointers are known to be sound."""
    data, indices = (np.require(array, requirements=["C", "A"]) for array in (X.data, X.indices))
    length = X.shape[1] if X.format == "csr" else X.shape[0]
    return _kernels.sparse.Lines(data, indices, np.require(X.indptr, np.intp, ["C", "A"]), length)


def compressed(name: str, X: Any) -> Any:
    """Any SciPy sparse matrix as CSR or CSC of float32 or float64, checked and without repeats."""
    dtype = stored_dtype(name, X)
    logical = X.dtype.kind == "b"  # repeated entries add up, but two trues make one
    try:
        clean = _rebuilt(X, dtype)
        out_of_range, repeats = lines(clean).inspect()
        if out_of_range:
            raise ValueError("an index is out of range")
    except (ValueError, OverflowError) as error:
        raise corrupt(name, error) from None
    if repeats:
        clean = clean.copy()
        clean.sum_duplicates()
    if logical:
        np.sign(clean.data, out=clean.data)
    return clean


def _rebuilt(X: Any, dtype: Any) -> Any:
    """X as CSR or CSC with sound pointers. SciPy's conversions trust what is checked here."""
    if X.format in ("csr", "csc"):
        _check_pointers(X, X.shape[0] if X.format == "csr" else X.shape[1])
        layout = sp.csr_array if X.format == "csr" else sp.csc_array
        return layout((X.data.astype(dtype, copy=False), X.indices, X.indptr), shape=X.shape)
    if X.format == "bsr":
        _check_pointers(X, X.shape[0] // X.blocksize[0])
        X = sp.bsr_array((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format()
    elif X.format == "dia":
        X = sp.dia_array((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = [len(row) for row in X.rows]
        if len(lengths) != X.shape[0] or lengths != [len(row) for row in X.data]:
            raise ValueError("its rows do not fit its entries")
    X = X.tocoo()
    _check_integers(*X.coords)
    X = sp.coo_array((X.data.astype(dtype, copy=False), X.coords), shape=X.shape).tocsr()
    index = sp.get_index_dtype(maxval=max(*X.shape, X.nnz))
    X.indices, X.indptr = X.indices.astype(index, copy=False), X.indptr.astype(index, copy=False)
    return X


def _check_pointers(X: Any, count: int) -> None:
    _check_integers(X.indices, X.indptr)
    ends, stored = X.indptr, min(len(X.data), len(X.indices))
    if len(ends) != count + 1 or ends[0] or ends[-1] > stored or (ends[1:] < ends[:-1]).any():
        raise ValueError("indptr does not fit its entries")


def _check_integers(*arrays: Any) -> None:
    if any(array.dtype.kind not in "iu" or array.ndim != 1 for array in arrays):
        raise ValueError("its indices are not vectors of integers")


def by_rarest_column(X: Any) -> Indices:
    """The rows of a CSR matrix, ordered so that those with the same rarest column are adjacent."""
    counts = np.bincount(X.indices, minlength=X.shape[1])
    rarity = np.argsort(np.argsort(-counts, kind="stable")).astype(X.indices.dtype)
    filled, keys = np.diff(X.indptr) > 0, np.zeros(X.shape[0], rarity.dtype)
    keys[filled] = np.maximum.reduceat(rarity[X.indices], X.indptr[:-1][filled])
    return np.argsort(keys, kind="stable")
