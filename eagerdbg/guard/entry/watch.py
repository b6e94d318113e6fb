"""A guard: routes each step of the program to the part that watches its kind."""

import enum
import functools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from eagerdbg._python import notices, signals
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import names, requirements
from eagerdbg._tf.ops import functions, gradients, kernels, op_hook, pause, step_hooks, tracing
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.data_mode.compiled import sources
from eagerdbg.graphs import effects
from eagerdbg.guard.capture import eager_steps, window
from eagerdbg.guard.entry.catch_up import CatchUp
from eagerdbg.guard.entry.compiled_steps import CompiledSteps
from eagerdbg.guard.entry.eager_loop import EagerLoop
from eagerdbg.guard.entry.session import Session
from eagerdbg.guard.history.retraces import Retraces
from eagerdbg.guard.history.stalls import Validation
from eagerdbg.guard.options import OnFault, Options
from eagerdbg.guard.search.held_signals import HandlerRaised
from eagerdbg.guard.step.scores import Scores
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.op_callbacks.functions.runner import Tensors
from eagerdbg.op_callbacks.recording import keras_inputs, layer_lines
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace.history import MarkKind
from eagerdbg.training import events, keras_adapter
from eagerdbg.training.step_numbers import FitPosition
from eagerdbg.views import summary

__tracebackhide__ = True

#: The guards that are on, outermost first. Only the last one acts.
_guards: list["Watch"] = []


class State(enum.Enum):
    #: It is off, or a guard that was switched on later acts in its place.
    STANDING_BY = enum.auto()
    #: It reads each function that is called, to see whether that trains.
    WATCHING = enum.auto()
    #: The next function to be called is a step, whatever it does.
    EXPECTING_STEP = enum.auto()
    #: It is running a step or looking into one. What is called meanwhile is not for it to watch.
    WORKING = enum.auto()


class Watch(events.Subscriber):
    """One guard. It acts from `start` until its patches are undone, and `check` has to come before that."""

    def __init__(self, options: Options) -> None:
        requirements.check(requirements.GUARD)
        self.session = Session(options)
        self.compiled = CompiledSteps(self.session)
        self.eager = EagerLoop(self.session)
        self.state = State.STANDING_BY
        self.compiled_calls = 0
        self._training_thread: threading.Thread | None = None
        #: The identifier of the thread on which it was last WORKING.
        self._working_thread = 0
        #: In `fit`, the epoch and its number of batches.
        self._epoch: tuple[int, int | None] | None = None
        self._epoch_began = 0.0
        self.is_tracing = False
        self._retraces = Retraces()
        #: Set until the program has got to the step at which an earlier run is taken up.
        self.catch_up: CatchUp | None = None
        self._stalls = self.session.monitor.stalls
        self._stalls.is_busy_elsewhere = lambda: self.is_tracing or self.state is State.WORKING
        self.session.monitor.retracing = self._retraces.problems
        self.session.log.held = self.compiled.held_bytes

    def take_over(self, patches: Patches) -> None:
        """Be the guard that acts, until `patches` is undone. By itself, this is enough for one call of a step."""
        outer = _guards[-1] if _guards else None
        steps_before = self.session.numbers.total
        if outer is not None:
            outer.check()
            outer.eager.stop()
            outer.state = State.STANDING_BY
        else:
            self.session.begin()

        def hand_back() -> None:
            _guards.remove(self)
            self.state = State.STANDING_BY
            if _guards and _guards[-1].state is State.STANDING_BY:
                _guards[-1].state = State.WATCHING
            self.eager.stop()
            self.compiled.forget()
            if outer is not None:
                outer.compiled.fast_path_function = None
                outer.session.numbers.counted_elsewhere(self.session.numbers.total - steps_before)

        _hooks.hold(patches)
        signals.pass_through(self._signal_arrived, patches)
        _guards.append(self)
        self.state = State.WATCHING
        patches.on_undo(hand_back)

    def start(self, patches: Patches) -> None:
        """Guard all training until `patches` is undone. The pipelines that are built from now on carry ids."""
        options = self.session.options
        self.take_over(patches)
        keras_adapter.hooks.hold(patches)
        layer_lines.hooks.hold(patches)
        events.subscribe(self, patches)
        sources.on_error(self._pipeline_failed, patches, may_skip=options.on_fault is OnFault.SKIP)
        keras_inputs.training_hooks.hold(patches)
        sources.keep(window.STEPS_PER_CALL * options.every, options.most_bytes, patches)
        step_hooks.around_checkpoints(patches, self._checkpoint)

    def resume(self, folder: Path, patches: Patches) -> None:
        """Have the program go on from the fault whose state is in this folder. Call it before the first step."""

        def arrived() -> None:
            self.catch_up = None
            self.eager.between_steps = bool

        self.catch_up = CatchUp(folder, self.session, self.compiled, patches)
        self.catch_up.on_arrival = arrived
        self.eager.between_steps = self.catch_up.between_eager_steps

    @property
    def _acts(self) -> bool:
        return self.state in (State.WATCHING, State.EXPECTING_STEP) and not pause.state.paused

    def _is_training_thread(self) -> bool:
        """The first thread to train is the one, for as long as it lives."""
        current = threading.current_thread()
        if self._training_thread is not current and (
            self._training_thread is None or not self._training_thread.is_alive()
        ):
            self._training_thread = current
        if self._training_thread is not current:
            self.session.tell_once(
                f"the guard watches {self._training_thread.name}, and not what {current.name} trains"
            )
        return self._training_thread is current

    def work(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Call `action` in the state WORKING. The handler of a signal that comes meanwhile may have to wait."""
        before = self.state
        if before is State.WORKING:
            return action(*arguments)
        try:
            self._working_thread = threading.get_ident()
            self.state = State.WORKING
            return action(*arguments)
        except HandlerRaised as raised:
            raise raised.error from None
        finally:
            if self.state is State.WORKING:  # A handler may have switched the guard off.
                self.state = before
            self.session.signals.work_ended()

    def _signal_arrived(self, number: int, handler: Callable[[], object]) -> None:
        if self.state is State.WORKING and self._working_thread == threading.get_ident():
            self.session.signals.arrived(number, handler)
        else:
            handler()

    def check(self) -> None:
        """Raises NonFiniteError for a fault that has not shown yet."""
        if (
            self._training_thread is None
            or self._training_thread is threading.current_thread()
            or not self._training_thread.is_alive()
        ):
            self.work(self.compiled.check)
            self.work(self.eager.check)

    def say_how_many(self) -> None:
        total = self.session.numbers.total
        skipped = self.session.verdicts.skipped
        if total:
            text = f"guarded {summary.count_of(total, 'step')}" + (f", and skipped {skipped}" if skipped else "")
            if elements := len(self.session.failures.skipped):
                text += f"; {summary.count_of(elements, 'element')} failed in the pipeline, and training went on"
            notices.notice(text)
        else:
            notices.notice("guarded 0 steps: no TensorFlow function or tape was seen to train a variable")

    def _about_to_write(self, handles: Sequence[Handle]) -> None:
        self.compiled.about_to_write(handles)
        self.session.settings.about_to_write(handles, self.session.numbers.latest)
        if self.catch_up is not None:
            self.catch_up.about_to_write(handles)
        if (step := self.eager.step) is not None and eager_steps.is_programs_thread():
            step.about_to_write(handles)
        if step is None or not step.losses:
            for handle in handles:
                self.session.numbers.written(handle)

    def _tape_begins(self) -> None:
        is_outermost = gradients.no_tape_is_recording() and not this_thread.backward and this_thread.stage_call is None
        if not (is_outermost and eager_steps.is_programs_thread()):
            return
        if op_hook.is_replica_thread() or self._is_training_thread():
            self.work(self.eager.tape_begins)

    def _other_call(self, run: Callable[[], Any], graph: TrainingGraph, inputs: list[TfTensor], shown: bool) -> Any:
        graph.ran_unseen = True
        if self.catch_up is not None and self.compiled.reads_weights(graph, inputs):
            self.catch_up.weights_used()
        if self._epoch is None:
            self._stalls.last_activity = time.monotonic()
        self._about_to_write([inputs[at] for at in graph.top.writes])
        if shown and self.eager.step is not None:
            with Patches().set(self.eager.step, "wants_functions", True):
                return run()
        result = run()
        # Keras says by itself how validation went.
        if self._epoch is None and gradients.no_tape_is_recording() and self.compiled.reads_weights(graph, inputs):
            for name in Scores.of(result).non_finite():
                self.check()
                self.session.tell_of_score(f"{name} of {graph.name}", None)
        return result

    def examine(self, function: ConcreteFunction, inputs: list[TfTensor], argument_count: int) -> TrainingGraph | None:
        """None for a function that has no variables, or that the guard has to leave alone."""
        if not functions.are_eager(inputs):
            return None
        if self.state is not State.EXPECTING_STEP and not any(map(kernels.is_handle, inputs)):
            return None
        if functions.has_special_inputs(inputs):
            self.session.tell_once("functions of DTensors, and of variables that are packed for a TPU, are not guarded")
            return None
        try:
            return TrainingGraph(function, inputs, argument_count).keep_with(function)
        except Exception as error:  # Whatever is new in that graph, the program goes on.
            self.session.tell_once(f"{function.graph.name} is not guarded, as eagerdbg failed to read it ({error!r})")
            return None

    def call(
        self, run: Callable[[], Any], function: ConcreteFunction, graph: TrainingGraph, inputs: list[TfTensor]
    ) -> Any:
        is_expected = self.state is State.EXPECTING_STEP and not functions.only_initializes(function)
        if is_expected:
            self.state = State.WATCHING
        step = self.eager.step
        applies_eager_gradients = step is not None and bool(step.losses) and not graph.top.backward
        is_step = (graph.role is not Role.OTHER or is_expected) and not applies_eager_gradients
        is_usual_thread = threading.current_thread() is self._training_thread
        if not (is_step and gradients.no_tape_is_recording() and (is_usual_thread or eager_steps.is_programs_thread())):
            return self._other_call(run, graph, inputs, shown=applies_eager_gradients and graph.role is Role.UPDATES)
        if this_thread.backward or not (is_usual_thread or self._is_training_thread()):
            return self._other_call(run, graph, inputs, shown=False)
        if step is not None:
            self.work(self.eager.check)
            self.eager.stop()
        self.compiled_calls += 1
        if self.catch_up is not None and (idle := self.work(self.catch_up.before_call, run, function, graph, inputs)):
            return self.work(idle)
        self.session.progress.calls += 1
        return self.work(self.compiled.call, run, function, graph, inputs)

    def takes_fast_path(self, function: ConcreteFunction) -> bool:
        """Whether `call` would find that all is as it was at the last call, which went well."""
        return (
            self.compiled.fast_path_function is function
            and self.state is State.WATCHING
            and self.catch_up is None
            and not (pause.state.paused or this_thread.backward)
            and self.eager.step is None
            and threading.current_thread() is self._training_thread
            and gradients.no_tape_is_recording()
            and tf.executing_eagerly()
        )

    def call_on_fast_path(
        self, run: Callable[..., Any], function: ConcreteFunction, given: Tensors, captured: Tensors
    ) -> Any:
        self.compiled_calls += 1
        self.session.progress.calls += 1
        call = functools.partial(run, function, given, captured)
        return self.work(self.compiled.call_on_fast_path, call, function, given, captured)

    def _pipeline_failed(self, error: Exception) -> bool:
        session = self.session
        calls = session.progress.calls if self.catch_up is None and self.eager.step is None else None
        return self._acts and self.work(session.failures.in_pipeline, error, session.numbers.latest, calls)

    def _checkpoint(self, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """No checkpoint is saved from weights that a check would find spoiled."""
        if self._acts and tf.executing_eagerly():
            self.check()
        return save(*args, **kwargs)

    def fit_begins(self, model: events.Model, arguments: dict[str, Any]) -> None:
        self.session.numbers.fit_begins()
        self.session.progress.fit_begins()
        if self.catch_up is not None:
            self.catch_up.fit_begins(arguments.get(names.CALLBACKS))
        self.session.fit = self.session.fits.begin()

    def epoch_begins(self, epoch: int, batches: int | None) -> None:
        self._epoch = epoch, batches
        self._epoch_began = self._stalls.last_activity = time.monotonic()
        self._stalls.is_in_fit = True
        self.session.log.restart_clock()

    def epoch_ends(self, logs: dict[str, Any]) -> None:
        session = self.session
        if self.catch_up is not None:
            logs.update(self.catch_up.epoch_logs())
        if self._epoch is not None:
            numbers = Scores.of(dict(logs)).values
            text = f"epoch {self._epoch[0]}"
            session.log.mark(MarkKind.EPOCH, session.numbers.latest, text, calls=session.progress.calls, logs=numbers)

    def test_begins(self, batches: int | None) -> None:
        if self._epoch is not None:
            self._stalls.validation = Validation(batches, time.monotonic() - self._epoch_began)

    def test_batch_ends(self, batch: int, alone: bool) -> None:
        if (validation := self._stalls.validation) is not None:
            validation.done = batch + 1
            validation.last_end = time.monotonic()

    def test_ends(self) -> None:
        self._stalls.validation = None
        self._stalls.last_activity = time.monotonic()

    def optimizer_traced(self, optimizer: Any) -> None:
        self.session.settings.optimizer_used(optimizer)

    def traced(self) -> None:
        """After a tracing that was not inside another."""
        self._stalls.last_activity = time.monotonic()
        if self._acts:
            self._retraces.traced(self.session.progress.calls)

    def batch_begins(self, batch: int, alone: bool) -> None:
        if self._epoch is not None:
            self.session.place = FitPosition(self._epoch[0], batch, self._epoch[1])

    def settle(self) -> None:
        if self.eager.step is not None and self._acts:
            self.work(self.eager.check)

    def batch_ends(self, batch: int) -> None:
        self.settle()

    def training_pauses(self, logs: Mapping[str, Any]) -> None:
        if self._acts:
            self.check()
            for name in Scores.of(dict(logs)).non_finite():
                self.session.tell_of_score(name, None)
        self.session.place = None

    def fit_ends(self) -> None:
        self._epoch = self.session.place = self.session.fit = self._stalls.validation = None
        self._stalls.is_in_fit = False


def _acting() -> Watch | None:
    watch = _guards[-1] if _guards else None
    return watch if watch is not None and watch._acts else None


def _compiled_call(
    run: Callable[..., Any], function: ConcreteFunction, tensor_inputs: list[TfTensor], captured_inputs: list[TfTensor]
) -> Any:
    if _guards and _guards[-1].takes_fast_path(function):
        return _guards[-1].call_on_fast_path(run, function, tensor_inputs, captured_inputs)
    call = functools.partial(run, function, tensor_inputs, captured_inputs)
    if (watch := _acting()) is None or not tf.executing_eagerly():
        return call()
    inputs = tensor_inputs + captured_inputs
    graph = TrainingGraph.kept_with(function) or watch.examine(function, inputs, len(tensor_inputs))
    return call() if graph is None else watch.call(call, function, graph, inputs)


def _eager_write(handles: Sequence[Handle]) -> None:
    if _guards and not pause.state.paused:
        _guards[-1]._about_to_write(handles)


def _tape_begins() -> None:
    if (watch := _acting()) is not None:
        watch._tape_begins()


def _with_notes(trace: Callable[[], Any]) -> Any:
    watch = _guards[-1] if _guards and tf.executing_eagerly() else None
    with tracing.hooks, Patches() as patches:
        if watch is not None:
            patches.set(watch, "is_tracing", True)
        graph = trace()
    if watch is not None and not functions.is_initializer(graph):
        watch.traced()
    return graph


def _install(patches: Patches) -> None:
    functions.around_compiled_calls(patches, _compiled_call)
    tracing.around_tracing(patches, _with_notes)
    step_hooks.before_eager_writes(patches, effects.writes_variable, _eager_write)
    step_hooks.before_tapes(patches, _tape_begins)


_hooks = SharedPatches(_install)
