"""Works out what a traced function draws in one call, without computing the rest of it."""

import contextlib
from dataclasses import dataclass, field

from eagerdbg._tf.ops import function_defs, pause
from eagerdbg._tf.ops.function_defs import Node, TracedFunction
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import PlannedNode, Schedule
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, HeldElements, Variables
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors


@dataclass(frozen=True)
class Draw:
    node: Node
    inputs: list[TfTensor]
    outputs: list[TfTensor]


@dataclass
class _NotingRunner(Runner):
    draws: list[Draw] = field(default_factory=list)

    def _kernel(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if planned.effect is not Effect.RANDOM:
            return super()._kernel(call, planned, inputs)
        # An inner dataset's function is traced for each outer element, and its generators have to go on.
        path = list(call.path)
        path[1::2] = map(function_defs.without_trace_number, path[1::2])
        outputs = self.random.draw((*path, planned.node.name), planned.node, inputs, planned.node.device or call.device)
        self.draws.append(Draw(planned.node, inputs, outputs))
        return outputs


def _has(planned: PlannedNode, effect: Effect) -> bool:
    return planned.effect is effect or any(effect in called.effects for called in planned.called)


@stream.shielded
def schedule_of_draws(function: TracedFunction) -> Schedule | None:
    """The function's random nodes and those that they depend on. None if running these would have an effect."""
    schedule = Schedule(function)
    kept = []
    needed_slots: set[int] = set()
    for planned in reversed(schedule.nodes):
        is_needed = not needed_slots.isdisjoint(planned.node.outputs)
        if is_needed or _has(planned, Effect.RANDOM) or _has(planned, Effect.WRITES_VARIABLE):
            kept.append(planned)
            needed_slots.update(planned.node.inputs)
    schedule.nodes = kept[::-1]
    if schedule.can_be_rehearsed and Effect.PULLS not in schedule.effects:
        return schedule
    return None


def draws_of(schedule: Schedule, inputs: Tensors, random: RandomStreams) -> list[Draw]:
    """The draws of one call on these inputs, in order, up to the first op that fails. They advance `random`."""
    variables = CopiedVariables(Variables())
    runner = _NotingRunner(variables, random, Runner.run, HeldElements(), observed=False)
    with pause.paused(), contextlib.suppress(OpFailed):
        runner.values(Invocation(schedule, stream.locator.here()), inputs)
    return runner.draws
