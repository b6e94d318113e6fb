"""Works out what a traced function draws in one call, without computing the rest of it."""

import contextlib
from dataclasses import dataclass, field

from eagerdbg._tf.ops import function_defs, pause
from eagerdbg._tf.ops.function_defs import Node, TracedFunction
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs.schedule import Kind, Schedule, Step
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

    def _kernel(self, call: Invocation, step: Step, inputs: Tensors) -> Tensors:
        if step.kind is not Kind.RANDOM:
            return super()._kernel(call, step, inputs)
        # An inner dataset's function is traced for each outer element, and its generators have to go on.
        path = list(call.path)
        path[1::2] = map(function_defs.without_trace_number, path[1::2])
        outputs = self.random.draw((*path, step.node.name), step.node, inputs, step.node.device or call.device)
        self.draws.append(Draw(step.node, inputs, outputs))
        return outputs


def _has(step: Step, kind: Kind) -> bool:
    return step.kind is kind or any(kind in called.kinds for called in step.called)


@stream.shielded
def schedule_of_draws(function: TracedFunction) -> Schedule | None:
    """The function's random nodes and those that they depend on. None if running these would have an effect."""
    schedule = Schedule(function)
    kept = []
    needed_slots: set[int] = set()
    for step in reversed(schedule.steps):
        is_needed = not needed_slots.isdisjoint(step.node.outputs)
        if is_needed or _has(step, Kind.RANDOM) or _has(step, Kind.WRITES_VARIABLE):
            kept.append(step)
            needed_slots.update(step.node.inputs)
    schedule.steps = kept[::-1]
    if schedule.can_be_rehearsed and Kind.PULLS not in schedule.kinds:
        return schedule
    return None


def draws_of(schedule: Schedule, inputs: Tensors, random: RandomStreams) -> list[Draw]:
    """The draws of one call on these inputs, in order, up to the first op that fails. They advance `random`."""
    variables = CopiedVariables(Variables())
    runner = _NotingRunner(variables, random, Runner.run, HeldElements(), observed=False)
    with pause.paused(), contextlib.suppress(OpFailed):
        runner.values(Invocation(schedule, stream.locator.here()), inputs)
    return runner.draws
