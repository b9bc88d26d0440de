"""Work on the blocks that has been put off, and the one Dask graph that it all becomes.

A node is a function of other nodes, block by block. When the host asks for a `Reduction`, the nodes
behind it run as one task for each block. Those that the solver still refers to are then stored on
the workers, so no later graph repeats their work, and a graph does not grow with the iterations.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef

from ..dispatch import generic_forced, use_backend
from .scheduler import Graph, Key, Scheduler, new_keys

# The host merges up to this many partial results, of this size in all. Workers merge the rest,
# this many at a time; that costs a further trip through the scheduler.
MAX_PARTIALS, MAX_PARTIAL_BYTES, FAN_IN = 64, 2**25, 8

Merge = Callable[[list[Any]], Any]


class Each:
    """An argument with its own value for each block: a plain value, a future or a task."""

    def __init__(self, values: Sequence[Any], graph: Graph | None = None, owner: Any = None):
        self.values, self.graph = values, graph or {}
        self.owner = owner  # which keeps the futures behind the values alive
        self.parts: list[weakref.ref[Node]] = []  #: the nodes that are stored in it


class Node:
    """function(*args) for each block. A `transient` node is computed afresh each time."""

    def __init__(self, function: Callable[..., Any], *args: Any, transient: bool = False) -> None:
        self.function, self.args, self.transient = function, args, transient
        self.parts: list[weakref.ref[Node]] = []  #: entries of its value, to be stored on their own

    def store(self, bundle: Each) -> None:
        self.function, self.args, self.transient = getitem, (bundle, len(bundle.parts)), True
        bundle.parts.append(weakref.ref(self))


class Reduction:
    """A small result that merges one value from each block. Call it to get it."""

    def __init__(self, blocks: "Blocks", node: Node, merge: Merge, nbytes: float = 0) -> None:
        self._blocks, self.merge, self.nbytes = blocks, merge, nbytes
        self.node: Node | None = node
        self.value: Any = None
        self.finish: Callable[[Any], Any] | None = None
        blocks.waiting.append(weakref.ref(self))

    def then(self, finish: Callable[[Any], Any]) -> "Reduction":
        """Have the host apply this to the merged value."""
        self.finish = finish
        return self

    def __call__(self) -> Any:
        if self.node is not None:
            self._blocks.flush()
        return self.value if self.finish is None else self.finish(self.value)


def eager(operation: Callable[..., Callable[[], Any]]) -> Callable[..., Any]:
    """Return the value of the operation's `Reduction`. `Space.later` gets at the original."""

    @wraps(operation)
    def call(*args: Any, **options: Any) -> Any:
        result = operation(*args, **options)
        del args, options  # or the caller's temporaries would be stored
        return result()

    call.deferred = operation  # type: ignore[attr-defined]
    return call


class Blocks:
    """The blocks of one solve."""

    def __init__(self, scheduler: Scheduler, count: int) -> None:
        self.scheduler, self.count = scheduler, count
        self.waiting: list[weakref.ref[Reduction]] = []

    def flush(self) -> None:
        """Find all the reductions that are waiting, in one trip to the scheduler."""
        wanted, self.waiting = _alive(self.waiting), []
        plan = _Plan([reduction.node for reduction in wanted])
        for reduction in wanted:
            reduction.node = None
        kept = plan.release()
        graph, keys = plan.tasks(range(self.count), kept)
        partials = keys
        if kept:  # the vectors must not travel with the partial results
            partials = new_keys("partial", range(self.count))
            for key, whole in zip(partials, keys, strict=True):
                graph[key] = Task(key, getitem, TaskRef(whole), slice(len(kept), None))
        merges, nbytes = [r.merge for r in wanted], sum(r.nbytes for r in wanted)
        while len(partials) > max(1, min(MAX_PARTIALS, MAX_PARTIAL_BYTES // max(nbytes, 1))):
            groups = [partials[i : i + FAN_IN] for i in range(0, len(partials), FAN_IN)]
            partials = new_keys("merge", range(len(groups)))
            for key, group in zip(partials, groups, strict=True):
                graph[key] = Task(key, _merge, merges, *map(TaskRef, group))
        values, handles = self.scheduler.run(graph, partials, keys if kept else ())
        bundle = Each(handles)
        for node in kept:
            node.store(bundle)
        for reduction, value in zip(wanted, _merge(merges, *values), strict=True):
            reduction.value = value

    def tasks(self, node: Node, blocks: Sequence[int]) -> tuple[Graph, list[Key]]:
        """A graph for some blocks of a node, which stores nothing."""
        return _Plan([node]).tasks(blocks, [], single=True)

    def fetch(self, node: Node, blocks: Sequence[int]) -> list[Any]:
        """Those blocks, on the host. The others are not read."""
        return self.scheduler.run(*self.tasks(node, blocks))[0]


def _alive(references: Iterable[weakref.ref[Any]]) -> list[Any]:
    return [item for reference in references if (item := reference()) is not None]


def _merge(merges: list[Merge], *partials: list[Any]) -> list[Any]:
    """Each reduction, in the order of the blocks. A block without rows has None to give."""
    columns = (
        [part for part in parts if part is not None] for parts in zip(*partials, strict=True)
    )
    with np.errstate(all="ignore"):
        return [merge(own) if own else None for merge, own in zip(merges, columns, strict=True)]


class _Step(NamedTuple):
    slot: int
    function: Callable[..., Any]
    operands: list[int]


class _Program(NamedTuple):
    """What each block's task does. Constants, inputs and results all have a numbered slot."""

    slots: list[Any]
    inputs: list[int]
    steps: list[_Step]
    outputs: list[int]
    single: bool
    generic: bool


def _run(program: _Program, *inputs: Any) -> Any:
    slots = list(program.slots)
    for slot, value in zip(program.inputs, inputs, strict=True):
        slots[slot] = value
    last_use = {slot: step.slot for step in program.steps for slot in step.operands}
    last_use.update(dict.fromkeys(program.outputs, -1))
    with use_backend("array_api" if program.generic else "auto"), np.errstate(all="ignore"):
        for slot, function, operands in program.steps:
            slots[slot] = function(*[slots[operand] for operand in operands])
            for operand in operands:
                if last_use[operand] == slot:
                    slots[operand] = None
    outputs = [slots[slot] for slot in program.outputs]
    return outputs[0] if program.single else outputs


class _Plan:
    """The nodes behind some roots, each after its arguments."""

    def __init__(self, roots: list[Node]) -> None:
        self._slots: list[Any] = []
        self._inputs: dict[Each, int] = {}
        self._steps: list[_Step] = []
        self._nodes: dict[int, int] = {}  # by id, so as not to keep them alive
        self._new: list[weakref.ref[Node]] = []
        self._results = [self._visit(root) for root in roots]

    def release(self) -> list[Node]:
        """The nodes to store: those that something still refers to once their arguments are cut."""
        for node in _alive(self._new):
            node.args = ()
            del node
        kept = _alive(self._new)
        # A bundle is freed whole, so what is left of one moves in with the new nodes.
        for bundle in list(self._inputs) if kept else ():
            if len(left := _alive(bundle.parts)) < len(bundle.parts):
                kept += left
        return kept

    def tasks(
        self, blocks: Sequence[int], kept: list[Node], single: bool = False
    ) -> tuple[Graph, list[Key]]:
        """For each block, a task that returns the values of `kept` and then those of the roots."""
        outputs = [self._visit(node) for node in kept] + self._results
        inputs = list(self._inputs.values())
        program = _Program(self._slots, inputs, self._steps, outputs, single, generic_forced.get())
        graph = {key: task for each in self._inputs for key, task in each.graph.items()}
        # Dask times its tasks by name, and a read of X takes far longer than the rest.
        keys = new_keys("pass" if any(each.owner for each in self._inputs) else "vectors", blocks)
        for key, i in zip(keys, blocks, strict=True):
            graph[key] = Task(key, _run, program, *(each.values[i] for each in self._inputs))
        return graph, keys

    def _visit(self, root: Node) -> int:
        stack = [root]
        while stack:
            if id(node := stack[-1]) in self._nodes:
                stack.pop()
            elif needs := [
                arg for arg in node.args if isinstance(arg, Node) and id(arg) not in self._nodes
            ]:
                stack += reversed(needs)
            else:
                operands = [self._operand(arg) for arg in node.args]
                self._steps.append(_Step(slot := self._new_slot(), node.function, operands))
                self._nodes[id(node)] = slot
                if not node.transient:
                    self._new.append(weakref.ref(node))
                stack += _alive(node.parts)
        return self._nodes[id(root)]

    def _operand(self, arg: Any) -> int:
        if isinstance(arg, Node):
            return self._nodes[id(arg)]
        if not isinstance(arg, Each):
            return self._new_slot(arg)
        if arg not in self._inputs:
            self._inputs[arg] = self._new_slot()
        return self._inputs[arg]

    def _new_slot(self, value: Any = None) -> int:
        self._slots.append(value)
        return len(self._slots) - 1
