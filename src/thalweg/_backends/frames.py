"""Reads pandas and polars objects without importing either library."""

import sys
from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _is(value: Any, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and any(isinstance(value, getattr(module, kind)) for kind in kinds)


def _is_pandas(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame", "Series")


def _is_frame(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame") or _is(value, "polars", "DataFrame")


def is_labelled(value: Any) -> bool:
    """Whether this is a data frame or a series."""
    return _is_pandas(value) or _is(value, "polars", "DataFrame", "Series")


def is_missing(entry: Any) -> bool:
    return entry is None or entry is getattr(sys.modules.get("pandas"), "NA", None)


def column_names(value: Any) -> tuple[Any, ...] | None:
    return tuple(value.columns) if _is_frame(value) else None


def index(value: Any) -> Any:
    """The row labels of a pandas object, or None."""
    return value.index if _is_pandas(value) else None


def check_same_order(**labels: Any) -> None:
    """Refuse two sequences that hold the same labels in different orders. None is passed over."""
    given = [(name, own) for name, own in labels.items() if own is not None]
    for (first, a), (second, b) in combinations(given, 2):
        if _is(a, "pandas", "Index") and a.equals(b):  # quick, and the usual case
            continue
        if len(a) == len(b) and list(a) != list(b) and Counter(a) == Counter(b):
            raise ValueError(
                f"{first} and {second} have the same labels in another order; "
                f"reorder {second}, or pass an array to match by position"
            )


def values(name: str, value: Any) -> NDArray[Any]:
    """The entries, with NaN for missing numbers. What is not plainly numeric stays an object."""
    pandas = _is_pandas(value)
    dtypes = list(value.dtypes) if _is_frame(value) else [value.dtype]
    for label, dtype in zip(column_names(value) or (None,), dtypes, strict=False):
        if dtype.kind in "mM" if pandas else dtype.is_temporal():
            where = name if label is None else f"column {label!r} of {name}"
            raise TypeError(
                f"{where} has dtype {dtype}; convert it to numbers in a unit you choose"
            )
    if not pandas:
        return value.to_numpy()
    if value.ndim == 1 and isinstance(value.dtype, np.dtype):
        return value.to_numpy()
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return value.to_numpy(dtype=object)
    plain = {getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes}
    single = any(dtype.kind == "f" for dtype in plain) and np.result_type(*plain).itemsize <= 4
    return value.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
