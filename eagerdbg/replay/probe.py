"""Takes one step out of a call of a compiled function, without changing a variable."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf.ops import kernels, pause
from eagerdbg._tf.types import Attrs, Handle
from eagerdbg.graphs import effects, tapped_copies, taps
from eagerdbg.graphs.schedule import Path, PlannedNode
from eagerdbg.graphs.taps import Fed
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.training_graph import TrainingGraph
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import CopiedVariables, HeldElements, Variables
from eagerdbg.op_callbacks.functions.runner import OpFailed, Runner, Tensors
from eagerdbg.training.variables import Snapshot


class _Reached(Exception):
    def __init__(self, call: Invocation, inputs: Tensors) -> None:
        self.call = call
        self.inputs = inputs


@dataclass
class _Probe(Runner):
    """Runs up to the end of the first step, and writes down what that pulls and draws."""

    step_path: Path = field(kw_only=True)
    fed: Fed = field(kw_only=True)

    def run(self, call: Invocation, inputs: Sequence[tf.Tensor]) -> Tensors:
        if call.path != self.step_path:
            return super().run(call, inputs)
        with contextlib.suppress(OpFailed):  # On the script's own batch, which is of no interest.
            super().run(call, inputs)
        raise _Reached(call, list(inputs))

    def _note(self, call: Invocation, planned: PlannedNode, outputs: Tensors) -> Tensors:
        path = *call.path, planned.node.name
        if path[: len(self.step_path)] == self.step_path and (own := path[len(self.step_path) :]) in self.fed:
            self.fed[own].append(outputs)
        return outputs

    def _kernel(self, call: Invocation, planned: PlannedNode, inputs: Tensors) -> Tensors:
        if tapped_copies.is_left_out(planned) and "Iterator" not in planned.node.type:
            return []
        return self._note(call, planned, super()._kernel(call, planned, inputs))

    def _next_element(self, call: Invocation, planned: PlannedNode, iterator: Handle, spec: Attrs) -> Tensors:
        return self._note(call, planned, super()._next_element(call, planned, iterator, spec))


def first_step(graph: TrainingGraph, inputs: Tensors, name: str) -> ReplayableStep | None:
    """Of the steps that the call makes, the first of this name, or else the very first. None if it makes none."""
    part = next((step for step in graph.steps if step.schedule.name == name), graph.steps[0])
    # What Python gives depends on the batch, so each trial has to call it.
    sites = [site for site in taps.sites_in(part) if not effects.calls_python(site.planned.node.type)]
    fed: Fed = {site.path[len(part.path) :]: [] for site in sites}
    copied = CopiedVariables(Variables())
    probe = _Probe(copied, RandomStreams(), _inline, HeldElements(), observed=False, step_path=part.path, fed=fed)
    try:
        with pause.paused():
            probe.run(
                Invocation(graph.top.schedule, stream.locator.here(), xla=graph.top.schedule.function.xla), inputs
            )
    except OpFailed as failure:
        raise failure.error from None
    except _Reached as reached:
        given = reached.inputs
        captured = set(map(id, inputs[graph.argument_count :]))
        arguments = [at for at, each in enumerate(given) if id(each) not in captured and not kernels.is_handle(each)]
        state = Snapshot.of(filter(kernels.is_handle, given))
        return ReplayableStep(part.schedule, given, arguments, state, fed, reached.call.location, graph.replicas)
    return None


def _inline(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    return runner.run(call, inputs)
