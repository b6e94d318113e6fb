"""One run of one function's nodes, as far as the gradients of those nodes need to know of it."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.ops.tracing import TracedPass
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs.schedule import Path, PlannedNode, Schedule
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.executed_op import Tracked
from eagerdbg.op_callbacks.functions import node_locations
from eagerdbg.op_callbacks.locations import Location


class Freed:
    """Has the origin of a tensor, without its values."""

    def __init__(self, tensor: TfTensor) -> None:
        self.__dict__ = tensor.__dict__


@dataclass(eq=False)
class Invocation:
    schedule: Schedule
    location: Location
    caller: "Invocation | None" = None
    #: If this computes the gradient of a function, the run of that function.
    forward: "Invocation | None" = None
    path: Path = ()
    device: str = ""
    #: Whether XLA would compile it, alone or as part of its caller.
    xla: bool = False
    #: By the name of a node: the op that it was, and the runs of the functions that it called.
    ops: dict[str, Tracked] = field(default_factory=dict)
    calls: dict[str, list["Invocation"]] = field(default_factory=dict)

    #: The tensor in each slot, while it runs and if the user may stop in it.
    values: list[TfTensor] | None = None
    #: The collective nodes that have run with a peer, ahead of their turn.
    met: dict[Node, Future[list[TfTensor]]] = field(default_factory=dict)

    @functools.cached_property
    def locations(self) -> dict[PlannedNode, Location]:
        return node_locations.of(self.schedule, self.location)

    def names_at(self, planned: PlannedNode) -> tuple[dict[str, Any], dict[str, Any]]:
        """The globals and the variables of the user's code where it made this node, or the forward node."""
        graph, name = planned.note.forward or (self.schedule.notes.key, planned.node.name)
        scope, variables = (self._holding(graph) or self).schedule.notes.names.get(name, ({}, {}))

        def real(value: object) -> object:
            if not tensors.is_symbolic(value):
                return value
            key, name = tensors.place_in_graph(value)
            holder = self._holding(key)
            slot = holder.schedule.slot(name) if holder and holder.values else None
            found = holder.values[slot] if holder and holder.values and slot is not None else None
            return value if found is None else found

        return scope, {name: tensors.with_parts(value, real) for name, value in variables.items()}

    def _holding(self, graph: str) -> "Invocation | None":
        outer: Invocation | None = self
        while outer is not None:
            each: Invocation | None = outer
            while each is not None:
                if each.schedule.notes.key == graph:
                    return each
                each = each.forward
            outer = outer.caller
        return None

    def forward_op(self, planned: PlannedNode) -> Tracked | None:
        if planned.note.forward is None:
            return None
        graph, name = planned.note.forward
        holder = self._holding(graph)
        return holder.ops.get(name) if holder else None

    def forward_calls(self, planned: PlannedNode) -> Iterator["Invocation"]:
        """For the gradient of a call, a branch or a loop: the runs of that, last first."""
        if planned.note.forward is not None and (holder := self._holding(planned.note.forward[0])):
            yield from reversed(holder.calls.get(planned.note.forward[1], ()))

    def call(
        self, planned: PlannedNode, called: Schedule, forward: "Invocation | None" = None, keep: bool = True
    ) -> "Invocation":
        node = planned.node
        location = self.locations[planned]
        path = (*self.path, node.name, called.name)
        xla = self.xla or called.function.xla
        inner = Invocation(called, location, self, forward, path, node.device or self.device, xla)
        if keep:
            self.calls.setdefault(node.name, []).append(inner)
        return inner

    def report(self, traced: TracedPass, values: Sequence[TfTensor]) -> None:
        """Tell the listeners of a backward pass, as a tape does of an eager one."""

        def tensor(name: object) -> TfTensor:
            slot = self.schedule.slot(name)
            return values[slot] if slot is not None else None if isinstance(name, str) else name

        for name, gradients in traced.of_outputs.items():
            stream.output_gradients(self.ops.get(name, {}), list(map(tensor, gradients)))
        found = list(map(tensor, traced.gradients))
        for position, indices in traced.indices.items():
            if found[position] is not None:
                found[position] = tf.IndexedSlices(found[position], tensor(indices))
        stream.backward_pass(list(map(tensor, traced.targets)), list(map(tensor, traced.sources)), found)
