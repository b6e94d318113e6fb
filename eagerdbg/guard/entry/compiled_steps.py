"""Watches each call of a compiled step, and has its window searched when one looks wrong."""

import contextlib
import dataclasses
import functools
import gc
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import functions, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor
from eagerdbg.data_mode.compiled import sources, workload
from eagerdbg.data_mode.pipeline.unseen import unseen
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.guard.capture.window import OWN_LOSS, Call, Watched, Window
from eagerdbg.guard.entry.session import Session
from eagerdbg.guard.history.step_log import Series, Stamp
from eagerdbg.guard.options import OnFault
from eagerdbg.guard.search.rewind import Search
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.first_calls import FirstCalls
from eagerdbg.guard.step.training_graph import Role, TrainingGraph
from eagerdbg.op_callbacks.functions.runner import Tensors
from eagerdbg.trace.events import FaultKind
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

_CALLS_CHECKED_AFTER_A_WRITE = 3
_OPENS_ITERATOR = "the tf.function loops over the dataset itself, and would start over"
_NOT_SKIPPED = (
    "eagerdbg: an error is skipped only in an op of a step that is a call of its own, and has gone well before"
)


class CompiledSteps:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._options = session.options
        self._health = session.health
        self._log = session.log
        self._window: Window | None = None
        #: The function of the last call, for as long as the next needs only what `call_on_fast_path` does.
        self.fast_path_function: ConcreteFunction | None = None
        #: What counts its steps.
        self._fast_path_counter: object = None
        self._series = Series(0)
        self._most_held = 0
        self._only_looks_for_nans = self._options.only_looks_for_nans
        self._first_calls = FirstCalls()
        #: For how many more calls other code is taken to compute from the weights, as a moving average does.
        self._calls_to_check = _CALLS_CHECKED_AFTER_A_WRITE
        self._last_batch: Sequence[TfTensor] = ()
        self._last_loss: float | None = None
        #: Only while batches may be skipped.
        self._last_results = weakref.WeakKeyDictionary[CalledFunction, Tensors]()

    def about_to_write(self, handles: Sequence[Handle]) -> None:
        if handles:
            self.fast_path_function = None
        if not all(map(tensors.is_scalar_variable, handles)):
            self._calls_to_check = _CALLS_CHECKED_AFTER_A_WRITE
        if self._window is not None:
            self._window.about_to_write(handles)

    def reads_weights(self, graph: TrainingGraph, inputs: Sequence[TfTensor]) -> bool:
        return any(self._health.is_trained(inputs[at]) for at in graph.variables)

    def _watched(self, function: ConcreteFunction, graph: TrainingGraph, inputs: Tensors) -> tuple[Window, Watched]:
        checked = self.check() if self._window is not None and self._window.is_full() else None
        if self._window is None:
            self._window = Window(self._options, self._health, self._session.levels, self._last_loss)
            extra = self._session.extra_state()
            self._window.add_variables(extra, extra)
        window = self._window
        watched = window.watched.get(id(function))
        if watched is None or graph.takes_variables:
            self._health.note_trained(inputs[at] for at in graph.trained)
            self._health.note_from_gradients(inputs[at] for at in graph.top.written_from_gradients)
            window.add_variables(
                [inputs[at] for at in graph.variables], [inputs[at] for at in graph.top.writes], checked
            )
        if watched is None:
            history = self._first_calls.history(function, graph, inputs)
            history = dataclasses.replace(history, fit=self._session.fit)
            watched = window.watch(function, graph, inputs, history, in_fit=self._session.place is not None)
            self._session.fits.has_trained = True
            sources.note_training()
            self._tell_limits(watched)
        return window, watched

    def _tell_limits(self, watched: Watched) -> None:
        name = watched.graph.name
        repeatable = watched.repeatable
        tell = self._session.tell_once
        if repeatable.doubt:
            tell(
                f"a replay of {name} may not repeat it, as {repeatable.doubt}. So the guard copies and checks the "
                "variables in each step, which is slower, and it may find the step of a fault but not its line"
            )
        if self._options.spike is not None and watched.graph.talks_to_workers:
            tell("spikes are not looked for, as each worker knows only its own part of the loss")
        elif self._options.spike is not None and not repeatable.with_loss and watched.graph.top.backward:
            tell(f"spikes are not looked for in {name}: the guard has to be on before that is first called")

    def number(self, graph: TrainingGraph, inputs: Tensors) -> tuple[object, int]:
        """What counts this function's steps, and the number of the next."""
        numbers = self._session.numbers
        place = self._session.place
        if graph.counter is not None:
            return inputs[graph.counter], numbers.by_counter(inputs[graph.counter], place)
        own = graph.anchor(inputs)
        if graph.role is Role.GRADIENTS and (counter := numbers.latest_counter()) is not None:
            return own, numbers.by_counter(counter, place)
        return own, numbers.by_calls(own, place)

    def _steps_made(self, call: Call) -> int:
        graph = call.watched.graph
        if (count := call.watched.repeatable.take_count()) is not None:
            return count
        if graph.counter is not None and graph.may_make_several_steps:
            return max(variables.count_in(call.inputs[graph.counter]) - call.count_before, 0)
        return 1

    def _has_spike(self, call: Call) -> bool:
        graph = call.watched.graph
        if self._options.spike is None or graph.talks_to_workers:
            return False
        losses = call.watched.repeatable.take_losses()
        if not graph.top.backward and (loss := call.scores.likely_loss()) is not None:
            losses = [loss]
        level = self._session.level(graph.anchor(call.inputs))
        return [level.exceeded_by(loss) for loss in losses].count(None) < len(losses)

    def call(self, run: Callable[[], Any], function: ConcreteFunction, graph: TrainingGraph, inputs: Tensors) -> Any:
        self.fast_path_function = None
        window, watched = self._watched(function, graph, inputs)
        key, number = self.number(graph, inputs)
        self._note_for_history(watched, inputs, key, number)
        call = window.add_call(watched, inputs, number, self._session.place)
        call.batch_before, self._last_batch = self._last_batch, inputs[: graph.argument_count]
        call.index = self._session.progress.calls - 1
        self._begin(graph)
        try:
            result = watched.repeatable.run(function, run)
        except BaseException as error:
            if (go_on := self._after_error(window, call, key, run, error)) is None:
                raise
            return go_on()
        steps = self._steps_made(call)
        self._session.numbers.advance(key, steps)
        graph.has_run = True
        stamp = self._log.stamp(self._series, number + max(steps - 1, 0))
        call.scores = watched.scores(result)
        if steps:
            self._log_step(stamp, call, steps)
        window.call_ended(call, steps)
        if self._may_take_fast_path(call) and not (window.is_full() or window.has_writes):
            self.fast_path_function = function
            self._fast_path_counter = key
            watched.is_read_late = self._only_looks_for_nans and not scores.are_on_host(scores.among(result))
        return self._judged(window, call, result)

    def _note_for_history(self, watched: Watched, inputs: Tensors, key: object, number: int) -> None:
        """What has to be known of a call that is not on the fast path."""
        session = self._session
        graph = watched.graph
        window = self._window
        assert window is not None
        series = self._series = self._log.series(key)
        positions = session.settings.positions(watched.function, graph, inputs)
        watched.given_settings = {name: at for name, at in positions.items() if at < graph.argument_count}
        if window.has_writes or not watched.calls or watched.given_settings:
            series.settings = session.settings.values(positions, inputs)
        if not watched.calls:
            series.has_wait = not graph.takes_from_iterator
            progress = session.progress
            progress.note_step(number)
            progress.uses(progress.model(inputs[at] for at in graph.trained), [inputs[at] for at in graph.variables])
            if graph.counter is not None:
                session.settings.follow_schedule(series, inputs[graph.counter], number)

    def _begin(self, graph: TrainingGraph) -> None:
        log = self._log
        if not self._series.has_wait and log.is_slow:
            with unseen():
                log.delivered = workload.delivered()
        log.calling = graph

    def _log_step(self, stamp: Stamp, call: Call, steps: int) -> None:
        loss = call.watched.repeatable.loss
        self._log.rows.append((stamp, call.scores.values, None if loss is None else tensors.number_in(loss), steps))

    def _log_unread(self, window: Window) -> list[Call]:
        """Reads the results that were left on a device. Gives their calls."""
        calls = window.read_results()
        self._log.rows.extend((call.stamp, call.scores.values, call.loss, 1) for call in calls if call.stamp)
        return calls

    def _may_take_fast_path(self, call: Call) -> bool:
        """Whether the function makes one step, in which only a number that it returns can call for a closer look."""
        graph = call.watched.graph
        is_plain = not (graph.takes_variables or graph.may_make_several_steps or graph.talks_to_workers)
        is_scored = not call.watched.needs_look_at_weight(call.scores)
        return graph.role is Role.UPDATES and is_plain and is_scored and not self._session.checks_each_step

    def call_on_fast_path(
        self, run: Callable[[], Any], function: ConcreteFunction, given: Tensors, captured: Tensors
    ) -> Any:
        """Does what `call` would for `fast_path_function`. Between two steps, each line runs from cold caches."""
        window = self._window
        session = self._session
        key = self._fast_path_counter
        assert window is not None
        watched = window.watched[id(function)]
        call = Call(
            watched,
            given + captured,
            session.numbers.latest,
            session.place,
            self._last_batch,
            session.progress.calls - 1,
        )
        window.entries.append(call)
        self._last_batch = given
        series = self._series
        if watched.given_settings:
            series.settings = {**series.settings, **session.settings.values(watched.given_settings, given)}
        self._begin(watched.graph)
        try:
            result = watched.repeatable.run(function, run)
        except BaseException as error:
            if (go_on := self._after_error(window, call, key, run, error)) is None:
                raise
            return go_on()
        session.numbers.advance_again(key)
        stamp = self._log.stamp(series, call.number)
        if watched.is_read_late:
            loss = watched.repeatable.loss
            call.unread = scores.among(result) if loss is None else {**scores.among(result), OWN_LOSS: loss}
            call.stamp = stamp
        else:
            call.scores = scores.Scores.of(result)
            self._log_step(stamp, call, 1)
        window.call_ended(call, 1)
        if window.is_full():
            self.fast_path_function = None
        if self._only_looks_for_nans and math.isfinite(sum(call.scores.values.values())):
            return result
        return self._judged(window, call, result)

    def _after_error(
        self, window: Window, call: Call, key: object, run: Callable[[], Any], error: BaseException
    ) -> Callable[[], Any] | None:
        """What gives the results to go on with, if the step or the element that it has pulled is skipped."""
        function = call.watched.function
        graph = call.watched.graph
        self.fast_path_function = self._log.calling = None
        if not isinstance(error, messages.OP_ERRORS):  # Such as Ctrl-C, after which nobody knows how far the call got.
            self.forget()
            return None
        call.error = error
        self._session.numbers.advance(key, self._steps_made(call) if graph.may_make_several_steps else 0)
        if messages.is_from_iterator(error):
            obstacle = _OPENS_ITERATOR if graph.opens_iterators else None
            calls = None if graph.may_make_several_steps else call.index
            is_skipped = self._session.failures.in_pipeline(error, call.number, calls, obstacle)
            self.check()
            return functools.partial(self.call, run, function, graph, call.inputs) if is_skipped else None
        if not self._is_skipped(window, call, error):
            return None
        self._session.numbers.advance(key, 1)
        return functools.partial(functions.structured, function, self._last_results[graph.top])

    def _judged(self, window: Window, call: Call, result: Any) -> Any:
        watched = call.watched
        graph = call.watched.graph
        is_skipping = self._options.on_fault is OnFault.SKIP
        has_spike = self._has_spike(call)
        bad = [name for name in call.scores.non_finite() if name not in graph.harmless_scores]
        is_suspect = has_spike or not math.isfinite(call.scores.weight_size) or self._may_be_loss(call, bad)
        # Workers have to stop in the same step, and what other code computes from bad weights cannot be redone.
        self._calls_to_check -= 1
        is_split = is_skipping and (self._calls_to_check >= 0 or not graph.top.backward)
        if (
            is_suspect
            or watched.repeatable.doubt
            or graph.talks_to_workers
            or is_split
            or self._session.checks_each_step
        ):
            is_certain = has_spike or not math.isfinite(call.scores.likely_loss() or 0.0)
            if is_suspect or self._is_spoiled(window.start.again()):
                skipped = self._session.verdicts.skipped
                outputs = self._investigate(window, is_certain and graph.role is Role.UPDATES)
                if self._session.verdicts.skipped > skipped:
                    return result if outputs is None else functions.structured(watched.function, outputs)
        for name in bad:
            self.fast_path_function = None
            graph.harmless_scores.add(name)
            name = f"{name} of {graph.name}" if name.startswith("result") else name
            if graph.role is Role.GRADIENTS:
                self._session.tell_once(f"{name} went NaN or infinite in step {call.number}; no weight has, so far")
            else:
                self._session.tell_of_score(name, call.number)
        if is_skipping:
            flat = tf.nest.flatten(result, expand_composites=True)
            self._last_results[graph.top] = [each for each in flat if isinstance(each, tensors.EagerTensor)]
        return result

    def _may_be_loss(self, call: Call, bad: Sequence[str]) -> bool:
        """Only a replay tells the loss from a metric among results that have no names."""
        graph = call.watched.graph
        if not bad or graph.role is Role.GRADIENTS:
            return False
        if call.scores.names_loss or graph.talks_to_workers:
            return scores.LOSS in bad
        return call.watched.repeatable.doubt is None or not math.isfinite(call.scores.likely_loss() or 0.0)

    def _is_spoiled(self, state: Snapshot) -> bool:
        spoiled, scores_kept = self._health.spoiled(state, self._session.numbers.latest)
        if not spoiled:
            self._session.tell_of_totals(scores_kept, None)
            self._log.note_sizes(self._session.numbers.latest, self._health.weight_sizes)
        return bool(spoiled)

    def held_bytes(self) -> int:
        """The most that a window has held of batches."""
        window = self._window
        self._most_held = max(self._most_held, window.held_bytes if window else 0)
        return self._most_held

    def forget(self) -> None:
        window = self._window
        self._window = None
        self.fast_path_function = self._fast_path_counter = None
        if window is not None:
            window.close()

    def _investigate(self, window: Window, is_likely: bool) -> Tensors | None:
        """`is_likely` says that the call's loss, or what may be it, is bad. Gives the call's results after a skip."""
        window.note_writes()
        self._log_unread(window)
        self.fast_path_function = None
        self._window = None
        last = window.calls[-1]
        is_spoiled = bool(self._health.spoiled(window.start.again())[0])
        search = Search(window, self._session.verdicts, may_drop=True, is_spoiled=is_spoiled)
        with contextlib.closing(window):
            try:
                why_not_repeated, outputs = search.replay(dict(self._last_results))
            except BaseException:
                if is_spoiled or is_likely:
                    self._session.verdicts.search_broken_off(last.number)
                raise
            is_certain = is_spoiled or (is_likely and (why_not_repeated is not None or last.scores.names_loss))
            if search.verdict is None and is_certain:
                search.blame_last_call(why_not_repeated)
                outputs = self._last_results.get(last.watched.graph.top)
            if search.verdict is not None:
                self._session.levels.update(search.levels)
                search.conclude(search.verdict)
        if search.is_large:  # Its copies of the variables hang in cycles, and the next step needs the memory.
            del search
            gc.collect()
        return outputs

    def _is_skipped(self, window: Window, call: Call, error: Exception) -> bool:
        """The program may catch the error, so unless the step is dropped, it finds the state as the error left it."""
        failures = self._session.failures
        verdicts = self._session.verdicts
        graph = call.watched.graph
        may_skip = self._options.on_fault is OnFault.SKIP and graph.top in self._last_results
        may_skip &= not graph.may_make_several_steps
        is_wanted = may_skip or failures.is_worth_a_look(error)
        if self._options.on_fault is OnFault.SKIP and not may_skip and failures.is_worth_a_look(error):
            error.add_note(_NOT_SKIPPED)
        if not is_wanted or isinstance(error, tf.errors.OutOfRangeError):
            self.check()
            return False
        self._window = None
        self._log_unread(window)
        search = Search(window, self._session.verdicts, may_drop=may_skip)
        with contextlib.closing(window), failures.timed():
            search.replay({})
            verdict = search.verdict
            if verdict is None:
                return False
            if verdict.is_dropped and verdict.fault.kind is FaultKind.ERROR:
                search.conclude(verdict)
                return True
            case = verdicts.look_into(verdict.fault)
            failures.note(error, case.evidence, verdicts.save(case), case.step)
        return False

    def check(self) -> Snapshot | None:
        """Ends the window, and gives the state if it was good. A bad gradient shows in the weights before the loss."""
        for call in self._log_unread(self._window) if self._window else ():
            if self._window is not None and not call.watched.graph.harmless_scores.issuperset(call.scores.non_finite()):
                self._judged(self._window, call, None)
        window = self._window
        state = None
        if window is not None and (calls := window.calls):
            self._last_loss = calls[-1].scores.likely_loss()
            sources.fit_logs(window.has_large_batches)
            self.held_bytes()
            if self._is_spoiled(state := window.start.again()):
                state = None
                self._investigate(window, is_likely=True)
        self.forget()
        return state
