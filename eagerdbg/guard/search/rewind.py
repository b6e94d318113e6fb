"""The guard's one algorithm: go back to the good state, check that a replay is exact, and find the step at fault.

All of it runs on private copies of the variables. The program's own change once, when the outcome is known.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import functions, kernels, pause
from eagerdbg._tf.types import Handle
from eagerdbg.errors import NonFiniteError
from eagerdbg.experiment.rows import Groups
from eagerdbg.graphs import tapped_copies
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.graphs.effects import Effect
from eagerdbg.graphs.schedule import Path
from eagerdbg.guard.capture.window import Call, Watched, Window
from eagerdbg.guard.history.loss_level import LossLevel
from eagerdbg.guard.search.verdicts import Verdict, Verdicts
from eagerdbg.guard.step import replayable, scores
from eagerdbg.guard.step.assignment import Assigned, AssignmentStep
from eagerdbg.guard.step.faults import Fault
from eagerdbg.guard.step.private_state import PrivateState
from eagerdbg.guard.step.replayable import FedRunner, ReplayableStep
from eagerdbg.guard.step.scores import Scores
from eagerdbg.guard.step.training_graph import Role
from eagerdbg.op_callbacks.functions.invocation import Invocation
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams
from eagerdbg.op_callbacks.functions.rehearsal import for_compiled_call
from eagerdbg.op_callbacks.functions.runner import Runner, Tensors
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

_HEALTHY_BATCHES = 2
_UNSEEN_CHANGE = "something that the guard does not see changes between steps, or a kernel is not deterministic"
_OVERFLOWED = "one call took more data than the guard holds; raise max_bytes, or make fewer steps in a call"


class _Stopped(Exception):
    """Ends the search at a fault whose step is not dropped."""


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


class Search:
    def __init__(self, window: Window, verdicts: Verdicts, may_drop: bool) -> None:
        self._window = window
        self._verdicts = verdicts
        self._health = window.health
        self._may_drop = may_drop
        self._state = PrivateState(window.start)
        #: On the latest fault. It is announced when the program's variables have been set.
        self.verdict: Verdict | None = None
        self._copies: dict[tuple[CalledFunction, bool], tapped_copies.ReadingCopy] = {}
        self.levels = {key: level.copy() for key, level in window.levels.items()}
        #: The first call since the last update that only computed gradients, and bad ones.
        self._bad_gradients: Fault | None = None
        #: What each step gave when it last went well, which stands in for the results of one that is dropped.
        self._good: dict[CalledFunction, Tensors] = {}
        #: The last runs of each step that went well, each as what makes it a ReplayableStep.
        self._healthy = collections.defaultdict[CalledFunction, collections.deque[Callable[[], ReplayableStep]]](
            lambda: collections.deque(maxlen=_HEALTHY_BATCHES)
        )
        self._number = self._offset = 0

    def _rewind(self) -> None:
        self._state.load(self._window.start)
        for watched in self._window.watched.values():
            watched.repeatable.taps.seek({})

    def _compiled(
        self, watched: Watched, part: CalledFunction, inputs: Tensors, with_loss: bool
    ) -> tuple[Tensors, float | None]:
        self._verdicts.signals.let_in_if_overdue()
        if not replayable.can_run_compiled(part.schedule):
            runner = FedRunner(self._state, RandomStreams(), Runner.run, observed=False, feed=_feed(watched))
            return runner.run_for_real(Invocation(part.schedule, watched.location, path=part.path), inputs), None
        if (part, with_loss) not in self._copies:
            self._copies[part, with_loss] = tapped_copies.ReadingCopy(part, watched.repeatable.taps, with_loss)
        copy = self._copies[part, with_loss]
        outputs = replayable.run_compiled(copy, part.schedule, for_compiled_call(self._state, inputs, writes=True))
        # A loop's body gives its variables back, and they have to stay the objects that they are known by.
        for at, given in enumerate(inputs if part.caller and part.caller.effect is Effect.LOOP else ()):
            outputs[at] = given if kernels.is_handle(given) else outputs[at]
        return (outputs[:-1], float(outputs[-1])) if copy.gives_loss else (outputs, None)

    def _repeats(self, call: Call) -> bool:
        watched = call.watched
        repeatable = call.watched.repeatable
        if call.error is not None or not replayable.can_run_compiled(watched.graph.top.schedule):
            return call.error is not None or repeatable.doubt is None
        try:
            outputs, _ = self._compiled(watched, watched.graph.top, call.inputs, repeatable.with_loss)
        except messages.OP_ERRORS:
            return False
        again = watched.scores(functions.structured(watched.function, outputs), self._state)
        again.weight_size = again.weight_size if call.scores.weight_size else 0.0
        return again.agree_with(call.scores, exactly=repeatable.doubt is not None)

    def _why_not_repeated(self) -> str | None:
        """Runs the whole window again. If that gives other results than the real run, says why that may be."""
        functions_called = [watched.repeatable for watched in self._window.watched.values()]
        doubt = next((f"the step cannot be repeated: {each.doubt}" for each in functions_called if each.doubt), None)
        if not all(called.can_be_replayed for called in functions_called):
            return doubt
        if any(called.taps.has_overflowed for called in functions_called):
            return doubt  # The steps that were held can still be searched.
        self._rewind()
        with pause.paused():
            for entry in self._window.entries:
                if isinstance(entry, Assigned):
                    self._state.load(entry.values)
                elif not self._repeats(entry):
                    return doubt or _UNSEEN_CHANGE
        return None

    def blame_last_call(self, why_not_repeated: str | None) -> None:
        """For a fault that did not come again. The state is the last one that is known to be the real one."""
        calls = self._window.calls
        call = calls[-1]
        repeatable = calls[-1].watched.repeatable
        self._rewind()
        if len(calls) == 1 and isinstance(self._window.entries[0], Assigned):
            self._state.load(self._window.entries[0].values)
        own = [each for each in calls if each.watched is call.watched]
        # Each call is taken to have had its share of each table.
        start = {path: len(table) - len(table) // len(own) for path, table in repeatable.taps.tables.items()}
        step = self._replayable_step(call, call.watched.graph.top, call.inputs, self._state.snapshot(), start, None)
        step.is_runnable = repeatable.can_be_replayed and not call.watched.graph.has_inner_steps
        why = why_not_repeated or (_OVERFLOWED if repeatable.taps.has_overflowed else _UNSEEN_CHANGE)
        first = calls[0].number
        self._judge(Fault(FaultKind.NON_FINITE, step, call.number, call.place, None, why, call.batch_before, first))

    def _replayable_step(
        self,
        call: Call,
        part: CalledFunction,
        inputs: Tensors,
        state: Snapshot,
        start: dict[Path, int],
        stop: dict[Path, int] | None,
        location: Location | None = None,
    ) -> ReplayableStep:
        graph = call.watched.graph
        captured = set(map(id, call.inputs[graph.argument_count :]))
        arguments = [at for at, each in enumerate(inputs) if id(each) not in captured and not kernels.is_handle(each)]
        fed = call.watched.repeatable.taps.between(start, stop, part)
        counter = graph.counter if graph.has_unparted_steps else None
        location = location or call.watched.location
        step = ReplayableStep(part.schedule, inputs, arguments, state, fed, location, graph.replicas, counter)
        history = call.watched.history
        step.history = history if part is graph.top else dataclasses.replace(history, first_scalars={})
        return step

    def _is_loss_finite(self, call: Call, part: CalledFunction, outputs: Tensors, loss: float | None) -> bool:
        graph = call.watched.graph
        if graph.role is Role.GRADIENTS:  # It may be an evaluation. If not, the update will tell.
            return True
        given = Scores.of(functions.structured(call.watched.function, outputs)) if part is graph.top else Scores({})
        if graph.talks_to_workers and part is graph.top:  # All workers have to come to the same verdict.
            return math.isfinite(given.values.get(scores.LOSS, 0.0))
        if given.names_loss or not tapped_copies.has_loss(part):
            loss = given.likely_loss()
        return loss is None or math.isfinite(loss)

    def _spike(self, call: Call, part: CalledFunction, loss: float | None) -> Spike | None:
        graph = call.watched.graph
        factor = self._window.options.spike
        if not graph.top.backward:
            loss = call.scores.likely_loss()
        elif not call.watched.repeatable.with_loss:
            return None
        if factor is None or loss is None or graph.talks_to_workers or not graph.sets_pace(part):
            return None
        exceeded = self.levels.setdefault(id(graph.anchor(call.inputs)), LossLevel(factor)).exceeded_by(loss)
        return None if exceeded is None else Spike(loss, exceeded, factor)

    def _step(self, call: Call, part: CalledFunction, inputs: Tensors, location: Location | None = None) -> Tensors:
        watched = call.watched
        graph = call.watched.graph
        self._offset += graph.sets_pace(part)
        before = self._state.snapshot()
        start = watched.repeatable.taps.cursors()
        is_in_doubt = bool(call.scores.non_finite()) and not call.scores.names_loss
        with_loss = watched.repeatable.with_loss or graph.has_inner_steps or is_in_doubt
        kind = None
        spike = None
        outputs = None
        stop = None
        number = call.number + self._offset
        try:
            if call.error is not None and part is graph.top:
                raise call.error
            outputs, loss = self._compiled(watched, part, inputs, with_loss)
        except messages.OP_ERRORS:
            if call.error is None or isinstance(call.error, tf.errors.OutOfRangeError):
                raise tf.errors.OutOfRangeError(None, None, "the data that the guard holds end here") from None
            kind = FaultKind.ERROR
        else:
            stop = watched.repeatable.taps.cursors()
            if (
                not self._is_loss_finite(call, part, outputs, loss)
                or self._health.spoiled(self._state.snapshot(), number + 1)[0]
            ):
                kind = FaultKind.NON_FINITE
            elif spike := self._spike(call, part, loss):
                kind = FaultKind.SPIKE
        has_bad_gradients = graph.role is Role.GRADIENTS and not all(map(variables.is_finite, outputs or ()))
        if kind is None and not has_bad_gradients:
            self._bad_gradients = self._bad_gradients if graph.role is Role.GRADIENTS else None
            self._good[part] = outputs or []
            self._healthy[part].append(
                functools.partial(self._replayable_step, call, part, inputs, Snapshot({}), start, stop)
            )
            return self._good[part]
        step = self._replayable_step(call, part, inputs, before, start, stop, location)
        place = call.place and call.place.later(self._offset)
        fault = Fault(kind or FaultKind.NON_FINITE, step, number, place, spike, healthy=self._batches(call, part, step))
        if kind is None:
            self._bad_gradients = self._bad_gradients or fault
            return outputs or []
        self._drop(fault if graph.role is Role.UPDATES and graph.top.backward else self._bad_gradients or fault)
        return self._stand_in(part, inputs, outputs)

    def _batches(self, call: Call, part: CalledFunction, step: ReplayableStep) -> list[Groups]:
        """Those on which a step has gone well, the latest first."""
        found: list[Groups] = [made().groups for made in reversed(self._healthy[part])]
        is_first = call is self._window.calls[0] and part is call.watched.graph.top
        if (
            is_first
            and len(call.batch_before) == len(step.batch)
            and not any(map(kernels.is_handle, call.batch_before))
        ):
            found.append(step.with_tensors(dict(zip(map(id, step.batch), call.batch_before, strict=True))).groups)
        return found

    def _judge(self, fault: Fault) -> Verdict:
        if self.verdict is not None:  # Each holds a copy of the variables, so only one is kept waiting.
            self._verdicts.announce(self.verdict)
        self._state.load(fault.step.state)
        self.verdict = self._verdicts.decide(fault, self._may_drop)
        return self.verdict

    def _drop(self, fault: Fault) -> None:
        self._bad_gradients = None
        if not self._judge(fault).is_dropped:
            raise _Stopped

    def _stand_in(self, part: CalledFunction, inputs: Tensors, outputs: Tensors | None) -> Tensors:
        """The results of a dropped step. A total that the program keeps of them has to stay finite."""
        good = inputs if part.is_looped and len(inputs) == len(outputs or ()) else self._good.get(part)
        if outputs is None:
            return good or []
        return [
            (good[at] if good else tf.zeros_like(each)) if scores.is_score(each) else each
            for at, each in enumerate(outputs)
        ]

    def _call(self, call: Call) -> Tensors:
        graph = call.watched.graph
        self._offset = -1
        self._number = call.number
        if not graph.has_inner_steps:
            return self._step(call, graph.top, call.inputs)

        def handed_over(part: CalledFunction) -> Callable[[Invocation, Tensors], Tensors]:
            return lambda inner, inputs: self._step(call, part, inputs, inner.location)

        steps = {part.path: handed_over(part) for part in graph.steps}
        runner = _PartingRunner(
            self._state, RandomStreams(), _call_nested, observed=False, feed=_feed(call.watched), steps=steps
        )
        return runner.run_for_real(Invocation(graph.top.schedule, call.watched.location), call.inputs)

    def _assign(self, assigned: Assigned, following: Call | None) -> None:
        spoiled: list[Handle] = self._health.spoiled(assigned.values)[0]
        if self.verdict and not self._bad_gradients:  # Its NaNs were computed from those of the step that is dropped.
            values = assigned.values.values
            finite = {key: pair for key, pair in values.items() if variables.is_finite(pair[1])}
            return self._state.load(Snapshot(finite))
        if not spoiled:
            is_update = any(self._health.is_trained(handle) for handle, _ in assigned.values.values.values())
            self._bad_gradients = None if is_update else self._bad_gradients
            return self._state.load(assigned.values)
        step = AssignmentStep(assigned, spoiled[0], self._state.snapshot())
        number, place = (following.number, following.place) if following else (self._number + 1, None)
        return self._drop(self._bad_gradients or Fault(FaultKind.NON_FINITE, step, number, place))

    def _train_again(self, good: dict[CalledFunction, Tensors]) -> Tensors | None:
        """Trains on the window again, step by step. Gives the results of its last call, if that has any."""
        self._good = dict(good)
        self._rewind()
        entries = self._window.entries
        outputs = None
        self._health.spoiled(self._window.start, self._window.calls[0].number)
        with pause.paused():
            for at, entry in enumerate(entries):
                if isinstance(entry, Assigned):
                    self._assign(entry, next((each for each in entries[at:] if isinstance(each, Call)), None))
                    continue
                try:
                    outputs = self._call(entry)
                except tf.errors.OutOfRangeError:
                    return None
        return outputs

    def replay(self, good: dict[CalledFunction, Tensors]) -> tuple[str | None, Tensors | None]:
        """Why the window cannot be repeated, if it cannot; and else the results of its last call."""
        try:
            why_not_repeated = self._why_not_repeated()
            return why_not_repeated, None if why_not_repeated else self._train_again(good)
        except _Stopped:
            return None, None
        except Exception as error:  # The program may be healthy, and must not end on a failure of ours.
            self.verdict = None
            return f"eagerdbg failed to replay it, which is a bug of eagerdbg ({messages.first_line(error)})", None

    def _set_programs_variables(self) -> None:
        """Those that the steps only read stay as they are, as a handler or another thread may have set them since."""
        changed = self._window.changed_variables()
        values = self._state.snapshot().values
        Snapshot({key: pair for key, pair in values.items() if key in changed}).restore()

    def conclude(self, verdict: Verdict) -> None:
        """Give the program the state without the faulty steps. Raises NonFiniteError unless all were dropped."""
        if verdict.fault.has_state_before_it:
            self._set_programs_variables()
        try:
            self._verdicts.announce(verdict)
        except NonFiniteError:
            # No handler that ran meanwhile was to see a state from which good steps are missing.
            if not verdict.fault.has_state_before_it:
                self._set_programs_variables()
            raise
