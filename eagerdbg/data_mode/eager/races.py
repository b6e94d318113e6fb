"""Finds the races among the calls of a parallel stage, which debug mode removes by running one call at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from eagerdbg._tf.data import bodies, seeds
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.graphs import effects
from eagerdbg.graphs.effects import Effect
from eagerdbg.trace.events import RaceKind, RaceRemoved

if TYPE_CHECKING:
    from eagerdbg.data_mode.eager.debug_dataset import DebugDataset


def _shared_generator(stage: Stage) -> str | None:
    """The op by which its functions draw from a generator that all their calls share."""
    op_types = sorted({op_type for function in stage.call.functions for op_type in bodies.op_types(function)})
    for op_type in op_types:
        if effects.listed(op_type) is Effect.RANDOM or effects.advances_generator(op_type):
            return op_type
    # Keras gives a stateless op its seed from a variable, which each call advances.
    if any(effects.listed(op_type) is Effect.WRITES_VARIABLE for op_type in op_types):
        return next(filter(effects.draws_numbers, op_types), None)
    return None


def random_race(debug: DebugDataset) -> RaceRemoved | None:
    """For a stage whose parallel calls draw from one generator."""
    stage = debug.stage
    if stage is None or stage.call.known("num_parallel_calls") in (None, 1) or seeds.are_ops_deterministic():
        return None
    users = [function for function in debug.functions if function.users is not None]
    if not users or (op_type := _shared_generator(stage)) is None:
        return None
    return RaceRemoved(RaceKind.RANDOM, debug.label.name, debug.label.place, op_type)


def _order_race(debug: DebugDataset, is_unordered_by_default: bool) -> RaceRemoved | None:
    if debug.stage is None or seeds.are_ops_deterministic():
        return None
    call = debug.stage.call
    # Only the parallel kernels have this argument.
    setting = call.arguments.get("deterministic", "true")
    if setting == "true" or (setting != "false" and not is_unordered_by_default):
        return None
    if 1 in (call.known("num_parallel_calls"), call.known("cycle_length")):
        return None
    return RaceRemoved(RaceKind.ORDER, debug.label.name, debug.label.place)


def in_pipeline(last: DebugDataset, is_unordered_by_default: bool) -> Iterator[RaceRemoved]:
    """`is_unordered_by_default` says that the pipeline's options have `deterministic = False`."""
    for debug in last.walk():
        yield from filter(None, [random_race(debug), _order_race(debug, is_unordered_by_default)])
