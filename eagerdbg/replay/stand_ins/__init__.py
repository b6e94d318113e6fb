"""Lets a step from a GPU run on this machine, with plain ops in place of the kernels that it lacks."""

import functools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from eagerdbg._tf.ops import function_defs, kernels, pause
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.graphs import indexing
from eagerdbg.graphs.schedule import PlannedNode, Schedule
from eagerdbg.replay.stand_ins import cudnn, unchecked

#: Takes a node and its inputs, and gives its outputs.
StandIn = Callable[[Node, Sequence[TfTensor]], list[TfTensor]]


def _outside_xla(schedule: Schedule) -> Iterator[PlannedNode]:
    if not schedule.function.xla:
        for planned in schedule.nodes:
            yield planned
            for called in planned.called:
                yield from _outside_xla(called)


def _chosen(node: Node, passes_indices: bool) -> StandIn | None:
    if passes_indices and indexing.of(node.type) is not None:
        return unchecked.outputs
    if cudnn.can_stand_in(node) and not kernels.exists_here(node.type):
        return cudnn.outputs
    return None


def _traced(stand_in: StandIn, node: Node) -> ConcreteFunction:
    specs = [tf.TensorSpec(None, dtype) for dtype in function_defs.input_dtypes(node.definition)]
    with pause.paused():
        return tf.function(functools.partial(stand_in, node), autograph=False).get_concrete_function(specs)


def install(schedule: Schedule, passes_indices: bool) -> None:
    """With `passes_indices`, a label or an id out of range raises no error, as on a GPU."""
    for planned in _outside_xla(schedule):
        if planned.stand_in is None and (stand_in := _chosen(planned.node, passes_indices)):
            planned.stand_in = _traced(stand_in, planned.node)


def notes(schedule: Schedule) -> list[str]:
    """For the kernels whose stand-ins may round otherwise."""
    replaced = (planned.node for planned in _outside_xla(schedule) if planned.stand_in is not None)
    if any(map(cudnn.can_stand_in, replaced)):
        return ["this machine has no cuDNN, so plain ops have computed its LSTM or GRU"]
    return []
