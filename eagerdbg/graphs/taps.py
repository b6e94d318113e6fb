"""Finds the nodes of a function that would give something else a second time, and keeps a table for each.

These are its pulls from iterators, its random ops with a state of their own, its calls of Python, and what other
workers send.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import effects
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Path, PlannedNode
from eagerdbg.graphs.tables import Entry, Table

_LEAST_ENTRIES = 128
_MOST_ENTRIES = 100_000
#: Taken for a size that is not known before the function runs.
_DIMENSION, _STRING_BYTES, _UNKNOWN_BYTES = 32, 256, 1 << 16

#: For each tapped node, what it gave, in order.
Fed = dict[Path, list[Entry]]


@dataclass(frozen=True)
class TappedNode:
    part: CalledFunction
    planned: PlannedNode

    @property
    def path(self) -> Path:
        return *self.part.path, self.planned.node.name

    @property
    def is_pull(self) -> bool:
        return self.planned.effect in (Effect.PULLS, Effect.DATASET_LOOP)

    @property
    def element_arguments(self) -> slice:
        """Of the body of a loop over a dataset: those between its state and what it has captured."""
        state, attrs = (len(self.planned.node.definition.attr[name].list.type) for name in ("Tstate", "Targuments"))
        return slice(state, len(self.planned.called[0].function.definition.signature.input_arg) - attrs)

    @functools.cached_property
    def dtypes(self) -> list[tf.DType]:
        node = self.planned.node.definition
        if self.planned.effect is Effect.DATASET_LOOP:
            arguments = self.planned.called[0].function.definition.signature.input_arg
            return [tf.as_dtype(each.type) for each in arguments[self.element_arguments]]
        if self.planned.effect is Effect.PULLS:
            return list(map(tf.as_dtype, node.attr["output_types"].list.type))
        return [tf.as_dtype(dtype) for _, dtype in function_defs.outputs_of(node)]

    @functools.cached_property
    def shapes(self) -> list[tf.TensorShape]:
        node = self.planned.node
        graph = self.part.schedule.function.graph
        if self.planned.effect is Effect.PULLS:
            return list(map(tf.TensorShape, node.definition.attr["output_shapes"].list.shape))
        if graph is None or self.planned.effect is Effect.DATASET_LOOP:
            return [tf.TensorShape(None)] * len(self.dtypes)
        return [output.shape for output in graph.get_operation_by_name(node.name).outputs]

    def likely_bytes(self) -> int:
        total = 1
        for dtype, shape in zip(self.dtypes, self.shapes, strict=True):
            item = _STRING_BYTES if dtype in (tf.string, tf.variant) else dtype.size
            total += _UNKNOWN_BYTES if shape.rank is None else item * math.prod(n or _DIMENSION for n in shape)
        return total


def can_run_again(planned: PlannedNode) -> bool:
    """Whether a node whose result was not written down can be run in its place, without taking data or waiting."""
    return planned.effect is Effect.RANDOM or effects.calls_python(planned.node.type)


def _needs_tap(site: TappedNode) -> bool:
    planned = site.planned
    if planned.effect is Effect.DATASET_LOOP:
        return planned.node.type == "ScanDataset"
    if planned.effect is Effect.OTHER:
        return bool(site.dtypes) and not {tf.resource, tf.variant} & set(site.dtypes)
    return planned.effect in (Effect.PULLS, Effect.RANDOM)


def outside_xla(part: CalledFunction) -> Iterator[CalledFunction]:
    if not part.schedule.function.xla:
        yield part
        for child in part.children:
            yield from outside_xla(child)


def sites_in(top: CalledFunction) -> list[TappedNode]:
    every = (
        TappedNode(part, planned) for part in outside_xla(top) for planned in part.schedule.nodes if planned.needed
    )
    return list(filter(_needs_tap, every))


def bytes_of(tensors: Sequence[TfTensor]) -> int:
    total = 0
    for tensor in tensors:
        if tensor.dtype == tf.string:
            total += sum(map(len, np.asarray(tensor.numpy(), object).flat))
        elif tensor.dtype == tf.variant:
            total += _STRING_BYTES * tensor.shape.num_elements()
        elif tensor.dtype != tf.resource:
            total += tensor.dtype.size * tensor.shape.num_elements()
    return total


def _identities(entries: list[Entry]) -> list[object]:
    return [entry and list(map(id, entry)) for entry in entries]


class Taps:
    def __init__(self, sites: Sequence[TappedNode], max_bytes: int) -> None:
        self.sites = {site.path: site for site in sites}
        # One call may be a whole epoch, and has to end without its tables filling the memory.
        capacity = 4 * max_bytes // (sum(site.likely_bytes() for site in sites) or 1)
        self.capacity = min(max(capacity, _LEAST_ENTRIES), _MOST_ENTRIES)
        self.tables = {site.path: Table(site.dtypes, self.capacity) for site in sites}
        self._filled: Fed = {}

    @classmethod
    def holding(cls, top: CalledFunction, fed: Fed) -> "Taps":
        every = (TappedNode(part, planned) for part in outside_xla(top) for planned in part.schedule.nodes)
        taps = cls([site for site in every if site.path in fed], 1 << 60)
        taps.fill(fed)
        return taps

    def fill(self, fed: Fed) -> None:
        """Have the tables give these entries, from the first on."""
        for path, table in self.tables.items():
            if _identities(fed[path]) != _identities(self._filled.get(path, [])):
                table.clear()
                for entry in fed[path]:
                    table.append(entry)
            table.cursor.set(0)
        self._filled = fed

    def clear(self) -> None:
        for table in self.tables.values():
            table.clear()

    def load(self) -> tuple[int, int]:
        """About how many bytes the tables hold, and the entries of the longest."""
        sizes = [(len(table), bytes_of(table.get(0) or [])) for table in self.tables.values()]
        return sum(count * size for count, size in sizes), max((count for count, _ in sizes), default=0)

    @property
    def has_overflowed(self) -> bool:
        return any(table.has_overflowed for table in self.tables.values())

    def cursors(self) -> dict[Path, int]:
        return {path: table.cursor.get() for path, table in self.tables.items()}

    def seek(self, cursors: Mapping[Path, int]) -> None:
        for path, table in self.tables.items():
            table.cursor.set(cursors.get(path, 0))

    def between(self, start: Mapping[Path, int], stop: Mapping[Path, int] | None, part: CalledFunction) -> Fed:
        """What the nodes in a part gave, by their paths from there. With no `stop`, up to the end."""
        depth = len(part.path)
        fed = {}
        for path, table in self.tables.items():
            if path[:depth] == part.path:
                keys = range(start[path], len(table) if stop is None else stop[path])
                fed[path[depth:]] = [table.get(key) for key in keys]
        return fed
