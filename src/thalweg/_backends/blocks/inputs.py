"""Turns Dask collections, chunked in any way, into arrays that share their blocks of rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes
from numpy.typing import NDArray

from ..._typing import Floats
from .. import frames, memory
from ..convert import real_array
from ..dispatch import HOST, is_dask, is_sparse
from ..matrices import as_matrix
from . import row_labels, tables
from .array import Blocked, Layout
from .graph import Blocks, Each
from .scheduler import Graph, Key, Scheduler, new_keys, optimised, source

# A solver holds at least this many float64 vectors with an entry for each column.
COLUMN_VECTORS = 16
# Chunks side by side are split further if together they exceed Dask's chunk size by this factor.
OVERSIZE = 2


class Probe(NamedTuple):
    """What a first look at a block finds. Of a vector, it finds only the first two."""

    length: int
    labels: row_labels.Digest | None
    entries: int = 0
    sparse: bool = False
    centre: Floats | None = None


class Opened(Blocked):
    """The caller's array, whose blocks are read again by each pass and never stored."""

    resident: bool  #: whether they are in memory already
    probes: list[Probe]  #: of at least one block that has rows


def as_array(name: str, value: Any, labelled: bool = False) -> Any:
    """A Dask array, data frame or series as a lazy array of numbers.

    If it is to stay `labelled`, the chunks are a frame's partitions, to be converted when read.
    """
    if not isinstance(value, da.Array):
        return tables.as_array(name, value, labelled)
    if value.dtype.kind == "O":
        return value.map_blocks(partial(_as_floats, name), meta=np.empty((0,) * value.ndim))
    if value.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, but its dtype is {value.dtype}")
    return value


def _as_floats(name: str, chunk: Any) -> Floats:
    return real_array(f"a chunk of {name}", chunk, HOST).astype(np.float64, copy=False)


def map_rows(function: Callable[[Any], Any], X: Any) -> Any:
    """Lazily, a function that takes the rows of a matrix to as many entries, or rows."""
    X = _whole_rows("X", _checked("X", X))
    example = function(np.zeros((1, *X.shape[1:]), X.dtype))  # which also checks the shape
    apply = partial(_apply_to_chunks, function, example[:0])
    index, new = ("i", {}) if example.ndim == 1 else ("ik", {"k": example.shape[1]})
    return da.blockwise(apply, index, X, "ij", new_axes=new, meta=example[:0], align_arrays=False)


def _apply_to_chunks(function: Callable[[Any], Any], empty: Any, chunks: list[Any]) -> Any:
    return function(_joined(chunks)) if chunks[0].shape[0] else empty


def open_rows(**arrays: Any) -> list[Any]:
    """The first array as it is read, and the others, which may be None, stored beside its blocks.

    This reads one block of the first, or all of them if their lengths are unknown. An array whose
    shape cannot be right is returned all the same, for the caller to refuse.
    """
    arrays = tables.planned(arrays)
    (name, X), *rest = ((name, _checked(name, value)) for name, value in arrays.items())
    if X.ndim < 2:
        return [X, *(value for _, value in rest)]
    X = _whole_rows(name, X)
    width = math.prod(X.shape[1:])
    memory.require(
        8 * COLUMN_VECTORS * width, f"A solve with {width} columns", "use fewer, or a larger client"
    )
    vectors = {key: _whole_rows(key, value) for key, value in rest if is_dask(value) and value.ndim}
    if vectors:
        tables.refuse_unpaired_rows({name: X, **vectors})
    scheduler, rows = Scheduler(X), _row_keys(X)
    probes, stored = _first_look(scheduler, name, X, vectors)
    found = {name: list(probes.values()), **{key: own for key, (own, _) in stored.items()}}
    row_labels.check_same_order({key: [p.labels for p in own] for key, own in found.items()})
    lengths = [probes[i].length if math.isnan(n) else n for i, n in enumerate(X.chunks[0])]
    used = [i for i, length in enumerate(lengths) if length]
    reading = source(scheduler, optimised(X), [rows[i] for i in used])
    layout = Layout(Blocks(scheduler, scheduler.groups(reading)), [lengths[i] for i in used])

    chunks = Each(reading.readers, reading.shared, (X, reading))
    names = Each([f"{name}.blocks[{i}]" for i in used])
    labels = Each([probes[i].labels if i in probes else None for i in used])
    arguments = names, chunks, layout.lengths, X.shape[1:], labels
    opened = Opened(layout, _empty(X, X.dtype), 0, _block, *arguments, transient=True)
    opened.resident = reading.resident
    opened.probes = [probe for probe in probes.values() if probe.length]
    for key, value in rest:
        if isinstance(value, np.ndarray) and value.ndim:
            stored[key] = [Probe(len(value), None)], [value.astype(np.float64)]
    return [
        opened,
        *(_beside(layout, value, *stored[key]) if key in stored else value for key, value in rest),
    ]


def _checked(name: str, value: Any) -> Any:
    if value is None or not is_dask(value):
        return None if value is None else real_array(name, value, HOST)
    value = as_array(name, value, labelled=True)
    if value.dtype.kind == "c":
        raise TypeError(f"{name} must be real, but its dtype is {value.dtype}")
    return value


def _whole_rows(name: str, X: Any) -> Any:
    """X with rows of a known length, and row blocks that a worker can hold."""
    if math.isnan(math.prod(X.shape[1:])):
        X = X[(slice(None),) * X.ndim].copy().compute_chunk_sizes()
    if X.ndim > 2 and math.prod(X.numblocks[1:]) > 1:
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    if X.ndim == 2 and X.numblocks[1] > 1 and not is_sparse(X._meta):
        limit = parse_bytes(dask.config.get("array.chunk-size"))
        if max(X.chunks[0]) * X.shape[1] * X.itemsize > OVERSIZE * limit:
            X = X.rechunk({0: max(1, limit // (X.shape[1] * X.itemsize))})
    return X


def _row_keys(array: Any) -> list[list[Key]]:
    return [list(flatten([keys])) for keys in array.__dask_keys__()]


def _empty(array: Any, dtype: Any) -> NDArray[Any]:
    return np.empty((0, *array.shape[1:]), dtype)


def _first_look(
    scheduler: Scheduler, name: str, X: Any, vectors: dict[str, Any]
) -> tuple[dict[int, Probe], dict[str, tuple[list[Probe], list[Any]]]]:
    """Probe X and store the vectors, in one graph, so that a shared source is read once."""
    graph, rows = optimised(X, *vectors.values()), _row_keys(X)
    looked = [i for i, length in enumerate(X.chunks[0]) if math.isnan(length)]
    if X.ndim == 2 and not looked:
        looked = [int(np.argmax(X.chunks[0]))]
    fetch, keep = new_keys("probe", looked), []
    for key, i in zip(fetch, looked, strict=True):
        graph[key] = Task(key, _probe, f"{name}.blocks[{i}]", *map(TaskRef, rows[i]))
    for own, vector in vectors.items():
        chunks = _row_keys(vector)
        values, looks = (new_keys(kind, range(len(chunks))) for kind in (own, "probe"))
        for i, (value, look) in enumerate(zip(values, looks, strict=True)):
            graph[value] = Task(value, _vector, f"{own}.blocks[{i}]", *map(TaskRef, chunks[i]))
            graph[look] = Task(look, _measure, TaskRef(chunks[i][0]))
        fetch += looks
        keep += values
    found, handles = map(iter, scheduler.run(graph, fetch, keep))
    probes = {i: next(found) for i in looked}
    counts = {own: range(vector.numblocks[0]) for own, vector in vectors.items()}
    return probes, {
        own: ([next(found) for _ in count], [next(handles) for _ in count])
        for own, count in counts.items()
    }


def _joined(chunks: Sequence[Any]) -> Any:
    if len(chunks) == 1:
        return chunks[0]
    if not any(map(is_sparse, chunks)):
        return (np.ma if any(map(np.ma.is_masked, chunks)) else np).concatenate(chunks, axis=1)
    import scipy.sparse as sp

    return sp.hstack([sp.csr_array(chunk) for chunk in chunks], format="csr")


def _block(
    name: str, read: Callable[[], Any], length: int, others: tuple[int, ...], labels: Any
) -> Any:
    """The kernels trust their shapes, and Dask does not check what it has been told of them."""
    block = _joined(read())
    if block.shape != (length, *others):
        raise ValueError(
            f"{name} has shape {block.shape}, not {(length, *others)}; its chunks are declared "
            "wrongly, or it changes each time that it is computed"
        )
    if row_labels.digest(block) != labels:
        raise ValueError(
            f"the rows of {name} change each time that it is computed, as after some shuffles; "
            "persist it, or write it to a file"
        )
    block = frames.sparse_or_same(block)
    return block if is_sparse(block) else real_array(name, block, HOST)


def _measure(chunk: Any) -> Probe:
    return Probe(chunk.shape[0], row_labels.digest(chunk))


def _probe(name: str, *chunks: Any) -> Probe:
    block = _joined(chunks)
    if block.ndim != 2 or not block.shape[0]:
        return _measure(block)
    with np.errstate(all="ignore"):
        matrix = as_matrix(name, block, HOST)
        costs = matrix.entries, matrix.take_copies
        return Probe(*_measure(block)[:2], *costs, matrix.rough_centre())


def _vector(name: str, *chunks: Any) -> Floats:
    # A copy, since a view of a table would keep all of the table in memory.
    return np.array(real_array(name, _joined(chunks), HOST), dtype=np.float64, order="C")


def _beside(layout: Layout, array: Any, probes: list[Probe], chunks: list[Any]) -> Blocked:
    """The stored chunks of an array, cut as the layout is if it has as many rows."""
    chunks = [chunk for chunk, probe in zip(chunks, probes, strict=True) if probe.length]
    own = Layout(layout.blocks, [probe.length for probe in probes if probe.length])
    if own.size == layout.size:
        if not np.array_equal(own.bounds, layout.bounds):
            chunks = layout.blocks.scheduler.run(*_recut(chunks, own, layout))[1]
        own = layout
    return Blocked(own, _empty(array, np.float64), 0, np.asarray, Each(chunks))


def _recut(chunks: list[Any], old: Layout, new: Layout) -> tuple[Graph, list[Key], list[Key]]:
    graph, keys = {}, new_keys("rows", range(new.blocks.count))
    for key, (start, stop) in zip(keys, pairwise(new.bounds.tolist()), strict=True):
        first, last = np.searchsorted(old.bounds, [start, stop - 1], side="right") - 1
        cuts = [slice(max(start - at, 0), stop - at) for at in old.starts.values[first : last + 1]]
        pieces = [
            chunk[cut] if isinstance(chunk, np.ndarray) else Task(None, _cut, chunk, cut)
            for chunk, cut in zip(chunks[first : last + 1], cuts, strict=True)
        ]
        graph[key] = Task(key, _stacked, *pieces)
    return graph, [], keys


def _cut(chunk: Floats, rows: slice) -> Floats:
    return chunk[rows]


def _stacked(*pieces: Floats) -> Floats:
    return np.concatenate(pieces)
