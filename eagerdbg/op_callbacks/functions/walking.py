"""Hands the ordinary nodes of a traced function to the core, which runs and records them past all Python code.

`_native/walk.c` has the positions in these tuples.
"""

import enum
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import NamedTuple

from eagerdbg._tf.ops import c_api
from eagerdbg._tf.types import Attrs, Handle, TfTensor
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode, Schedule
from eagerdbg.op_callbacks import cores, stream
from eagerdbg.op_callbacks.executed_op import Tracked
from eagerdbg.op_callbacks.functions.invocation import Freed, Invocation
from eagerdbg.op_callbacks.functions.rehearsal import ASSIGNED_BY, CopiedVariables
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.op_callbacks.thread_state import StageCall

__tracebackhide__ = True


class Action(enum.IntEnum):
    DECLINE = 0
    SKIP = 1
    CONSTANT = 2
    PASS_ON = 3
    COMPUTE = 4
    ARITHMETIC = 5
    READ = 6
    ASSIGN = 7


class WalkedNode(NamedTuple):
    action: Action
    planned: PlannedNode
    name: str
    type: str
    attrs: Attrs
    device: str
    inputs: tuple[int, ...]
    first_output: int
    #: Its own, or the one that gives the value which it assigns.
    kernel: c_api.Kernel | None
    dtype: int | None
    #: The name of the node whose gradient it helps compute; `...` if that is in another function.
    forward: str | EllipsisType | None
    #: The slots that no later node reads: those that are done with, and those whose origins are still needed.
    freed: tuple[int, ...]
    emptied: tuple[int, ...]


class Walk(NamedTuple):
    """The core works on the runner's own objects, so either can take the next node."""

    nodes: tuple[WalkedNode, ...]
    values: list[TfTensor]
    call: Invocation
    ops: dict[str, Tracked]
    locations: dict[PlannedNode, Location]
    device: str
    requested_device: str
    runtime: object
    shortcut: object
    stage_call: StageCall | None
    scalars: dict[object, TfTensor]
    variables: CopiedVariables | None
    empty: type[Freed]
    #: Takes a node that has run and that no plan covers, its inputs, outputs and duration, and what it has updated.
    show: Callable[..., None]
    written: Callable[[Handle], None]


def _action(planned: PlannedNode) -> Action:
    node = planned.node
    if planned.passes:
        return Action.DECLINE
    if not planned.wanted:
        return Action.SKIP
    if planned.effect is Effect.CONSTANT:
        return Action.CONSTANT
    if planned.effect is Effect.PASSES_ON and len(node.inputs) == len(node.outputs):
        return Action.PASS_ON
    if planned.whole_dtype is not None:
        return Action.READ if planned.effect is Effect.READS_VARIABLE else Action.ASSIGN
    if planned.effect is Effect.PURE and node.attrs is not None and node.type not in stream.INSTRUMENTS:
        return Action.ARITHMETIC if planned.is_arithmetic else Action.COMPUTE
    return Action.DECLINE


def _walked(planned: PlannedNode, schedule: Schedule) -> WalkedNode:
    node = planned.node
    action = _action(planned)
    kernel = None
    if action in (Action.COMPUTE, Action.ARITHMETIC):
        kernel = c_api.kernel_of(node)
    elif action is Action.ASSIGN and node.type in ASSIGNED_BY:
        kernel = c_api.typed_kernel(ASSIGNED_BY[node.type], "T", node.definition.attr["dtype"].type)
    forward: str | EllipsisType | None = None
    if planned.note.forward is not None:
        graph, name = planned.note.forward
        forward = name if graph == schedule.notes.key else ...
    freed = tuple(slot for slot in planned.last_uses if slot not in schedule.reported)
    emptied = tuple(slot for slot in planned.last_uses if slot in schedule.reported)
    return WalkedNode(
        action, planned, node.name, node.type, node.attrs, node.device, node.inputs, node.outputs.start,
        kernel, planned.whole_dtype, forward, freed, emptied,
    )  # fmt: skip


def nodes_of(schedule: Schedule) -> tuple[WalkedNode, ...]:
    if not schedule.for_core:
        schedule.for_core = tuple(_walked(planned, schedule) for planned in schedule.nodes)
    return schedule.for_core


def declined_nodes(walk: Walk) -> Iterator[PlannedNode]:
    """Each is to be run by the caller, and the core then goes on after it."""
    core = cores.current()
    position = core.walk(walk, 0)
    while position < len(walk.nodes):
        yield walk.nodes[position].planned
        position = core.walk(walk, position + 1)
