"""Runs the calls of a window again on other variables, and hands over each step that they make."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf.ops import kernels
from eagerdbg.graphs import tapped_copies
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Path
from eagerdbg.guard.capture.window import Call, Watched, Window
from eagerdbg.guard.step import replayable
from eagerdbg.guard.step.private_state import PrivateState, ProgramsState
from eagerdbg.guard.step.replayable import FedRunner, ReplayableStep
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import for_compiled_call
from eagerdbg.op_callbacks.functions.runner import Runner, Tensors
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

Cursors = dict[Path, int]
#: Runs one step of a call: a part of its function, on these inputs, and called there if it is not the whole.
RunStep = Callable[[Call, CalledFunction, Tensors, Location | None], Tensors]


@dataclass
class _PartingRunner(FedRunner):
    """Runs the loop around the steps op by op, and hands each step over."""

    steps: dict[Path, Callable[[Invocation, Tensors], Tensors]] = field(kw_only=True)

    def run(self, call: Invocation, inputs: Sequence[tf.Tensor]) -> Tensors:
        run = self.steps.get(call.path)
        return super().run(call, inputs) if run is None else run(call, list(inputs))


def _call_nested(runner: Runner, call: Invocation, inputs: Tensors) -> Tensors:
    assert isinstance(runner, _PartingRunner)
    schedule = call.schedule
    if schedule.function.xla and call.path not in runner.steps:
        given = for_compiled_call(runner.variables, inputs, writes=True)
        return kernels.call_function(schedule.function.name, given, len(schedule.body.results), call.device)
    return runner.run(call, inputs)


def _feed(watched: Watched) -> replayable.Feed:
    return lambda path: watched.repeatable.taps.tables[path].next()


@dataclass(frozen=True)
class Mark:
    """A moment between two calls."""

    state: Snapshot
    cursors: dict[Watched, Cursors]


class WindowRuns:
    def __init__(self, window: Window, state: PrivateState | ProgramsState) -> None:
        self._window = window
        self.state = state
        self._copies: dict[CalledFunction, tapped_copies.ReadingCopy] = {}
        self.start = Mark(window.start, {watched: {} for watched in window.watched.values()})
        self._changed = window.changed_variables()

    def snapshot(self) -> Snapshot:
        """To be kept while later steps run."""
        return self.state.snapshot().on_host(self._changed)

    def mark(self) -> Mark:
        return Mark(self.snapshot(), {watched: watched.repeatable.taps.cursors() for watched in self.start.cursors})

    def go_back(self, mark: Mark) -> None:
        self.state.load(mark.state)
        for watched, cursors in mark.cursors.items():
            watched.repeatable.taps.seek(cursors)

    def compiled(self, watched: Watched, part: CalledFunction, inputs: Tensors) -> tuple[Tensors, float | None]:
        """The results of one step, and what its tapes differentiate."""
        if not replayable.can_run_compiled(part.schedule):
            runner = FedRunner(self.state, RandomStreams(), Runner.run, observed=False, feed=_feed(watched))
            return runner.run_for_real(Invocation(part.schedule, watched.location, path=part.path), inputs), None
        if part not in self._copies:
            self._copies[part] = tapped_copies.ReadingCopy(part, watched.repeatable.taps, with_loss=True)
        copy = self._copies[part]
        outputs = replayable.run_compiled(copy, part.schedule, for_compiled_call(self.state, inputs, writes=True))
        # A loop's body gives its variables back, and they have to stay the objects that they are known by.
        for at, given in enumerate(inputs if part.caller and part.caller.effect is Effect.LOOP else ()):
            outputs[at] = given if kernels.is_handle(given) else outputs[at]
        return (outputs[:-1], float(outputs[-1])) if copy.gives_loss else (outputs, None)

    def call(self, call: Call, run_step: RunStep) -> Tensors:
        graph = call.watched.graph
        if not graph.has_inner_steps:
            return run_step(call, graph.top, call.inputs, None)

        def handed_over(part: CalledFunction) -> Callable[[Invocation, Tensors], Tensors]:
            return lambda inner, inputs: run_step(call, part, inputs, inner.location)

        steps = {part.path: handed_over(part) for part in graph.steps}
        feed = _feed(call.watched)
        runner = _PartingRunner(self.state, RandomStreams(), _call_nested, observed=False, feed=feed, steps=steps)
        return runner.run_for_real(Invocation(graph.top.schedule, call.watched.location), call.inputs)


def step_of(
    call: Call, part: CalledFunction, inputs: Tensors, state: Snapshot, start: Cursors, stop: Cursors | None
) -> ReplayableStep:
    """One step of a call, with what its tapped nodes gave between two cursors."""
    graph = call.watched.graph
    captured = set(map(id, call.inputs[graph.argument_count :]))
    arguments = [at for at, given in enumerate(inputs) if id(given) not in captured and not kernels.is_handle(given)]
    fed = call.watched.repeatable.taps.between(start, stop, part)
    counter = graph.counter if graph.has_unparted_steps else None
    step = ReplayableStep(part.schedule, inputs, arguments, state, fed, call.watched.location, graph.replicas, counter)
    history = call.watched.history
    step.history = history if part is graph.top else dataclasses.replace(history, first_scalars={})
    return step
