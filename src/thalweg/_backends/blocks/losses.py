"""The losses on Dask arrays: lazy, with NumPy's fused pass on each block."""

import math
from collections.abc import Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ..._typing import Array
from .. import frames
from ..convert import real_array
from ..dispatch import HOST, common_space, generic_forced, is_dask, use_backend
from ..losses import arguments, compiled, generic
from ..losses.arguments import Call
from ..losses.formulas import LOSSES
from . import tables
from .graph import FAN_IN
from .scheduler import Graph, Key

# Stands for an unknown length while shapes are checked, unless another argument knows it.
UNKNOWN = 2


def evaluate(
    name: str, values: Sequence[Any], w: Any, delta: Any, reduction: str, grad: bool
) -> Any:
    """The value; with `grad`, the value and the gradient, which share their tasks."""
    named = {**dict(zip(LOSSES[name].arguments, values, strict=True)), "w": w, "delta": delta}
    space = common_space(**named)
    frames.check_same_order(**{key: frames.column_names(v) for key, v in named.items()})
    named = tables.planned(named)
    named = {key: real_array(key, v, space) if is_dask(v) else v for key, v in named.items()}
    if len(rows := {key: v for key, v in named.items() if is_dask(v) and v.ndim}) > 1:
        tables.refuse_unpaired_rows(rows)
    *values, w, delta = named.values()
    call = _check(name, values, w, delta, reduction)

    # Every argument gets the axes of the terms, and those that it spans get common chunks.
    ndim, pairwise = len(call.shape), call.pairwise
    arrays = [_lazy(value, call.dtype) for value in (*values, *([] if w is None else [w]))]
    arrays[: len(values)] = [
        _padded(array, ndim - array.ndim, 0) for array in arrays[: len(values)]
    ]
    if w is not None:
        weights = arrays[-1][(..., *(0,) * max(arrays[-1].ndim - max(ndim, 1), 0))]
        arrays[-1] = _padded(weights if ndim else weights.reshape(()), 0, ndim - weights.ndim)
    if pairwise:  # each term needs all of its targets
        arrays[0] = arrays[0].rechunk({ndim - 1: -1}) if arrays[0].numblocks[-1] > 1 else arrays[0]
    spans = [
        [length != 1 or total == 1 for length, total in zip(array.shape, call.shape, strict=True)]
        for array in arrays
    ]
    if pairwise:
        spans[0][-1] = False
    chunks = [_common_chunks(arrays, spans, axis) for axis in range(ndim)]
    arrays = [_rechunked(array, own, chunks) for array, own in zip(arrays, spans, strict=True)]

    token = tokenize(name, arrays, delta, reduction, grad, generic_forced.get())
    task = _BlockLoss(call, spans, w is not None, grad)
    lazy_delta = TaskRef((delta.name,)) if is_dask(delta) else call.delta
    graph: Graph = {}
    for index in np.ndindex(*map(len, chunks)):
        key = (f"{name}-{token}", *index)
        blocks = (
            TaskRef((array.name, *(i * spanned for i, spanned in zip(index, own, strict=True))))
            for array, own in zip(arrays, spans, strict=True)
        )
        graph[key] = Task(key, task, lazy_delta, *blocks)
    results = _Results(graph, token, chunks, call.dtype, [*arrays, *filter(is_dask, [delta])])
    value = results.terms() if reduction == "none" else results.total(reduction == "mean")
    if not grad:
        return value
    gradient = results.gradient(spans[1], reduction == "mean")
    return value, _padded(gradient, len(call.given[1]) - ndim, 0)


def _check(name: str, values: Sequence[Any], w: Any, delta: Any, reduction: str) -> Call:
    """The call, checked with arrays of the same shapes and dtypes that hold nothing."""
    shapes = [value.shape for value in (*values[:2], w) if is_dask(value)]

    def length(shape: tuple[Any, ...], axis: int) -> int:
        if not math.isnan(shape[axis]):
            return shape[axis]
        known = (other[axis] for other in shapes if len(other) > axis and other[axis] > 1)
        return next(known, UNKNOWN)

    def stand_in(value: Any) -> Any:
        if not is_dask(value):  # a NumPy scalar adapts here, as on any library but NumPy
            return value.tolist() if isinstance(value, (np.generic, np.ndarray)) else value
        shape = [length(value.shape, axis) for axis in range(value.ndim)]
        return np.broadcast_to(np.ones((), value.dtype), shape)

    return arguments.check(name, [*map(stand_in, values)], stand_in(w), stand_in(delta), reduction)


def _lazy(value: Any, dtype: Any) -> Any:
    if is_dask(value):
        return value
    return da.from_array(real_array("", value, HOST).astype(dtype), chunks=-1)


def _padded(array: Any, before: int, after: int) -> Any:
    """With more axes of length 1 on either side, or with fewer in front."""
    if not (before or after > 0):
        return array
    return array[(*(0,) * -before, *(None,) * before, ..., *(None,) * after)]


def _common_chunks(arrays: list[Any], spans: list[list[bool]], axis: int) -> tuple[Any, ...]:
    """Along one axis of the terms. Blocks of unknown length can only be paired one by one."""
    each = [array.chunks[axis] for array, own in zip(arrays, spans, strict=True) if own[axis]]
    if any(math.isnan(sum(chunks)) for chunks in each):
        if len(set(map(len, each))) > 1:
            raise ValueError(
                "the arguments are chunked differently, and some chunk lengths are unknown; "
                "call compute_chunk_sizes() on them"
            )
        return (math.nan,) * len(each[0])
    if len(set(each)) == 1:
        return each[0]
    bounds = np.unique(np.concatenate([np.cumsum([0, *chunks]) for chunks in each]))
    return tuple(np.diff(bounds).tolist()) or (0,)


def _rechunked(array: Any, spans: list[bool], chunks: list[tuple[Any, ...]]) -> Any:
    changes = {
        axis: wanted if spanned else -1
        for axis, (spanned, wanted, own) in enumerate(zip(spans, chunks, array.chunks, strict=True))
        if (own != wanted and not math.isnan(sum(wanted)) if spanned else len(own) > 1)
    }
    return array.rechunk(changes) if changes else array


class _BlockLoss:
    """Returns the terms or their mean or sum, the number of terms, and the gradient or None."""

    def __init__(self, call: Call, spans: list[list[bool]], weighted: bool, grad: bool) -> None:
        self._options = call.name, call.reduction, call.dtype
        self._spans, self._weighted, self._grad = spans, weighted, grad
        self._generic = generic_forced.get()

    def __call__(self, delta: Any, *blocks: Any) -> tuple[Array, int, Array]:
        name, reduction, dtype = self._options
        arrays, shape = [real_array("a block", block, HOST) for block in blocks], []
        for axis in range(arrays[0].ndim):
            pairs = zip(arrays, self._spans, strict=True)
            if len(lengths := {array.shape[axis] for array, own in pairs if own[axis]}) > 1:
                raise ValueError(
                    f"blocks of shapes {[array.shape for array in arrays]} do not match; "
                    "call compute_chunk_sizes() on the arguments"
                )
            shape.append(lengths.pop())
        w, delta = arrays.pop() if self._weighted else None, float(delta)
        if not delta >= 0:  # it came as an array, whose value could not be checked
            arrays[1], delta = np.full(arrays[1].shape, np.nan), 1.0
        given = [array.shape for array in arrays]
        call = Call(name, HOST, arrays, w, delta, reduction, dtype, tuple(shape), given)
        with use_backend("array_api" if self._generic else "auto"):
            use_kernels = HOST.compiled and all(array.size for array in arrays)
            value, gradient = (compiled if use_kernels else generic).evaluate(call, self._grad)
        return value, math.prod(shape), gradient


class _Results:
    """The arrays that follow from the tasks of a `_BlockLoss`."""

    def __init__(
        self, graph: Graph, token: str, chunks: list[Any], dtype: Any, inputs: list[Any]
    ) -> None:
        self._token, self._chunks, self._dtype, self._keys = token, chunks, dtype, list(graph)
        self._graph = HighLevelGraph.from_collections(self._keys[0][0], graph, inputs)

    def terms(self) -> Any:
        name = f"terms-{self._token}"
        tasks = [Task((name, *key[1:]), getitem, TaskRef(key), 0) for key in self._keys]
        return self._array(name, tasks, self._chunks)

    def total(self, mean: bool) -> Any:
        name, parts = f"total-{self._token}", self._picked("value", slice(2))
        tasks = _tree(f"{name}-part", _pooled, parts, mean)
        return self._array(name, [*tasks, Task((name,), _scalar, tasks[-1].ref(), self._dtype)], [])

    def gradient(self, spans: list[bool], mean: bool) -> Any:
        """Blocks that share a prediction are added. Under a mean, each counts by its share."""
        name, tasks, groups = f"gradient-{self._token}", [], {}  # type: ignore[var-annotated]
        count: Any = math.prod(map(sum, self._chunks)) if mean else None
        if mean and math.isnan(count):
            tasks = _tree(f"count-{self._token}", _add, self._picked("count", 1))
            count = tasks[-1].ref()
        for key in self._keys:
            index = tuple(i * spanned for i, spanned in zip(key[1:], spans, strict=True))
            share = Task((f"{name}-share", *key[1:]), _share, TaskRef(key), count)
            groups.setdefault(index, []).append(share)
        for index, shares in groups.items():
            tasks += _tree(f"{name}-{'-'.join(map(str, index))}", _add, shares)
            tasks.append(Task((name, *index), np.asarray, tasks[-1].ref(), self._dtype))
        chunks = [
            own if spanned else (1,) for own, spanned in zip(self._chunks, spans, strict=True)
        ]
        return self._array(name, tasks, chunks)

    def _picked(self, name: str, entry: Any) -> list[Any]:
        name = f"{name}-{self._token}"
        return [Task((name, *key[1:]), getitem, TaskRef(key), entry) for key in self._keys]

    def _array(self, name: str, tasks: list[Any], chunks: list[Any]) -> Any:
        layers = {**self._graph.layers, name: {task.key: task for task in tasks}}
        graph = HighLevelGraph(layers, {**self._graph.dependencies, name: {self._keys[0][0]}})
        return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), self._dtype))


def _tree(name: str, function: Any, leaves: list[Any], *options: Any) -> list[Any]:
    """The leaves and the tasks that merge them, of which the last is the root."""
    tasks, level = list(leaves), leaves
    while len(level) > 1:
        groups = [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
        keys: list[Key] = [(name, len(tasks) + i) for i in range(len(groups))]
        level = [
            Task(key, function, *options, *(task.ref() for task in group))
            for key, group in zip(keys, groups, strict=True)
        ]
        tasks += level
    return tasks


def _add(*parts: Any) -> Any:
    with np.errstate(all="ignore"):
        return sum(parts[1:], np.asarray(parts[0], np.float64))


def _pooled(mean: bool, *parts: tuple[Any, int]) -> tuple[float, int]:
    """Means are pooled as means, since their sum may overflow."""
    total = sum(count for _, count in parts)
    if not total:
        return parts[0]
    return sum(float(v) * (n / total if mean else 1) for v, n in parts if n), total


def _scalar(part: tuple[Any, int], dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        return dtype.type(part[0])


def _share(result: tuple[Array, int, Array], count: Any) -> Array:
    _, own, gradient = result
    if not own:
        return np.zeros_like(gradient)
    with np.errstate(all="ignore"):
        return gradient if count is None else gradient * (own / float(count))
