"""Hands graphs to whichever scheduler Dask is set to use, and finds how to read an array."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.local import get_sync
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef

Key: TypeAlias = Any
Graph: TypeAlias = dict[Key, Any]

# A task costs a cluster a millisecond or two, far more than a block's share of most work on
# vectors. So blocks are grouped, into enough tasks for each thread to even out their load. No group
# has more than this many blocks, since the cluster may grow.
TASKS_PER_THREAD, MAX_GROUP = 4, 32


def new_keys(name: str, indices: Iterable[int]) -> list[Key]:
    name = f"thalweg-{name}-{uuid4().hex}"
    return [(name, i) for i in indices]


class Scheduler:
    def __init__(self, array: Any) -> None:
        self._array, self._get = array, get_scheduler(collections=[array])
        owner = getattr(self._get, "__self__", None)
        self._client = owner if hasattr(owner, "gather") else None

    def run(
        self, graph: Graph, fetch: Sequence[Key], keep: Sequence[Key] = ()
    ) -> tuple[list[Any], list[Any]]:
        """The values of `fetch`, and for each of `keep` an argument that later tasks may take.

        On a cluster that is a future, which Dask computes again if its worker is lost.
        """
        keys, count = [*fetch, *keep], len(fetch)
        if not keys:
            return [], []
        if self._client is None:
            values = list(self._get(graph, keys))
            return values[:count], values[count:]
        futures = self._get(graph, keys, sync=False)
        return self._client.gather(futures[:count]), futures[count:]

    def groups(self, source: "Source") -> list[list[int]]:
        """The row blocks that each task is to take."""
        count = len(source.readers)
        if source.shared or not count:  # a task would wait for the chunks of all its blocks
            return [[i] for i in range(count)]
        if self._client is None:
            tasks = 1 if self._get is get_sync else TASKS_PER_THREAD * CPU_COUNT
            return _split(range(count), tasks)
        tasks = sum(self._client.nthreads().values()) * (1 if source.resident else TASKS_PER_THREAD)
        if not any(source.anchors):
            return _split(range(count), tasks)
        futures = self._client.futures_of([self._array, source.held])
        for future in futures:
            future.exception()  # waits, since a chunk has no worker until it is computed
        places, workers = self._client.who_has(futures), defaultdict(list)
        for i, key in enumerate(source.anchors):
            workers[min(places.get(key, ()), default=None)].append(i)
        shares = ((own, math.ceil(tasks * len(own) / count)) for own in workers.values())
        return [group for own, share in shares for group in _split(own, share)]


def _split(blocks: Sequence[int], tasks: int) -> list[list[int]]:
    count = min(max(tasks, math.ceil(len(blocks) / MAX_GROUP)), len(blocks))
    return [part.tolist() for part in np.array_split(blocks, count)]


def row_keys(array: Any) -> list[list[Key]]:
    """The keys of the chunks in each block of rows."""
    return [list(flatten([keys])) for keys in array.__dask_keys__()]


def optimised(*arrays: Any) -> Graph:
    """The tasks behind these arrays. What has been persisted on a cluster has none."""
    keys = list(flatten([array.__dask_keys__() for array in arrays]))
    with dask.config.set({"optimization.fuse.active": True}):  # which also makes each a `Task`
        return dict(da.optimize(HighLevelGraph.merge(*(array.dask for array in arrays)), keys))


class _Recipe:
    """A task as data, which is sent to a worker once and then run in each pass."""

    def __init__(self, task: Any) -> None:
        self.task, self.needs = task, list(task.dependencies)

    def run(self, *values: Any) -> Any:
        return self.task(dict(zip(self.needs, values, strict=True)))


class Source(NamedTuple):
    """How to get each chunk of an array."""

    readers: list[Any]  #: for each row block, a task's argument: a function that gives its chunks
    shared: Graph  #: the tasks that they depend on
    resident: bool  #: whether the chunks are in memory as they are
    anchors: list[Key | None]  #: for each, something in memory that it is made from
    held: list[Any]  #: what has been stored for the readers


def source(scheduler: Scheduler, graph: Graph, rows: list[list[Key]]) -> Source:
    """Arrange for each row block to be made inside the task that uses it, so that none is held.

    What all the blocks depend on, such as an open file or a column's mean, would be in memory for
    the whole of a pass in any case. It is computed once.
    """
    # A shuffle between workers must be run whole, and by tasks that the scheduler can see.
    if any(task.block_fusion for task in graph.values()):
        return Source([_reader(map(TaskRef, keys)) for keys in rows], graph, False, [], [])
    users, once = find_users(graph, rows)
    own: defaultdict[int, list[Key]] = defaultdict(list)
    shared = {}
    for key, blocks in users.items():
        if key in graph and key not in once:
            if blocks.bit_count() == 1:
                own[blocks.bit_length() - 1].append(key)
            else:
                shared[key] = graph[key]

    recipes = {}
    for i, keys in own.items():
        chunks = Task(new_keys("chunks", [i])[0], listed, *map(TaskRef, rows[i]))
        recipes[i] = _Recipe(Task.fuse(*(graph[key] for key in keys), chunks))
    names = dict(zip(recipes, new_keys("recipe", recipes), strict=True))
    stored = {**graph, **{names[i]: DataNode(names[i], recipe) for i, recipe in recipes.items()}}
    keep = [*once, *names.values()]
    held = dict(zip(keep, scheduler.run(_culled(stored, keep), [], keep)[1], strict=True))

    def argument(key: Key) -> Any:
        return held[key] if key in held else TaskRef(key)

    readers = [
        Task(None, partial, _Recipe.run, held[names[i]], *map(argument, recipes[i].needs))
        if i in recipes
        else _reader(map(argument, keys))
        for i, keys in enumerate(rows)
    ]
    for key in {need for task in shared.values() for need in task.dependencies} & once:
        shared[key] = held[key]

    def anchor(needs: list[Key]) -> Key | None:
        key = min(needs, key=lambda need: users[need].bit_count(), default=None)
        return key if key is not None and users[key].bit_count() < len(rows) else None

    anchors = [anchor(recipes[i].needs if i in recipes else keys) for i, keys in enumerate(rows)]
    return Source(readers, shared, not (recipes or shared), anchors, list(held.values()))


def _reader(chunks: Iterable[Any]) -> Any:
    return Task(None, partial, listed, *chunks)


def listed(*values: Any) -> list[Any]:
    return list(values)


def find_users(graph: Graph, rows: list[list[Key]]) -> tuple[dict[Key, int], set[Key]]:
    """The row blocks that need each key, as bits; and the tasks that are to be run only once."""
    users: defaultdict[Key, int] = defaultdict(int)
    for i, keys in enumerate(rows):
        for key in keys:
            users[key] |= 1 << i
    once = set()
    order = TopologicalSorter({key: task.dependencies for key, task in graph.items()})
    for key in reversed([key for key in order.static_order() if key in graph]):
        if key not in users:
            continue
        if isinstance(graph[key], DataNode) or 1 < users[key].bit_count() == len(rows):
            once.add(key)
        else:
            for need in graph[key].dependencies:
                users[need] |= users[key]
    return users, once


def _culled(graph: Graph, keys: Iterable[Key]) -> Graph:
    needed, stack = {}, list(keys)
    while stack:
        if (key := stack.pop()) in graph and key not in needed:
            needed[key] = graph[key]
            stack.extend(graph[key].dependencies)
    return needed
