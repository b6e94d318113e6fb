"""The guard's one algorithm: go back to the good state, and run the steps again until the fault comes again.

It never asks whether the numbers are the real run's, as on a GPU they are not. It runs on private copies of the
variables. The program's own change once, when the outcome is known.
"""

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.ops import functions, kernels, pause
from eagerdbg.errors import NonFiniteError
from eagerdbg.experiment.rows import Groups
from eagerdbg.graphs import tapped_copies, taps
from eagerdbg.graphs.call_tree import CalledFunction
from eagerdbg.guard.capture.window import Call, Window
from eagerdbg.guard.history.loss_level import LossLevel
from eagerdbg.guard.search import onset, window_runs
from eagerdbg.guard.search.verdicts import Verdict, Verdicts
from eagerdbg.guard.search.window_runs import WindowRuns
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.assignment import Assigned, AssignmentStep
from eagerdbg.guard.step.faults import Fault
from eagerdbg.guard.step.private_state import PrivateState, ProgramsState
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.guard.step.scores import Scores
from eagerdbg.guard.step.training_graph import Role
from eagerdbg.op_callbacks.functions.runner import Tensors
from eagerdbg.op_callbacks.locations import Location
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

_HEALTHY_BATCHES = 2
#: A state of more bytes is not copied and checked in each step, but between halves of the window.
_LARGE_STATE = 16 << 20
_UNSEEN_CHANGE = "something that the guard does not see has a part in it, or a kernel has gone wrong only once"
_OVERFLOWED = "one call took more data than the guard holds; raise max_bytes, or make fewer steps in a call"
_NO_MEMORY = "memory ran out while the guard was looking for the step"
_ON_OWN_VARIABLES = "memory ran out for copies of the variables, so the search has used the program's own"

Entry = Call | Assigned


class _Stopped(Exception):
    """Ends the search at a fault whose step is not dropped."""


class _MayHaveBegunEarlier(Exception):
    """Ends the search at a NaN that a jump of the loss has come before."""


class _NotWell(Exception):
    """Ends a hurried run of several calls."""


class Search:
    def __init__(self, window: Window, verdicts: Verdicts, may_drop: bool, is_spoiled: bool = False) -> None:
        """`is_spoiled` says that the program's variables are not finite, and so of no use to anyone."""
        self._window = window
        self._verdicts = verdicts
        self._health = window.health
        self._may_drop = may_drop
        self._is_spoiled = is_spoiled
        self.is_large = taps.bytes_of([value for _, value in window.start.values.values()]) > _LARGE_STATE
        #: On the latest fault. It is announced when the program's variables have been set.
        self.verdict: Verdict | None = None
        #: A call at which the loss has jumped, until it is tried; then its spike, if that has led to the NaN.
        self._jump = window.jump()
        self._onset: tuple[Call, Spike] | None = None
        self._begin(WindowRuns(window, PrivateState(window.start)))

    def _begin(self, runs: WindowRuns) -> None:
        self._runs = runs
        self.levels = {key: level.copy() for key, level in self._window.levels.items()}
        #: The first call since the last update that only computed gradients, and bad ones.
        self._bad_gradients: Fault | None = None
        #: What each step gave when it last went well, which stands in for the results of one that is dropped.
        self._good: dict[CalledFunction, Tensors] = {}
        #: The last runs of each step that went well, each as what makes it a ReplayableStep.
        self._healthy = collections.defaultdict[CalledFunction, collections.deque[Callable[[], ReplayableStep]]](
            lambda: collections.deque(maxlen=_HEALTHY_BATCHES)
        )
        #: The first step that has gone wrong only here, and that the state therefore lacks.
        self._left_out: int | None = None
        #: The state before the window's last call, if the replay has got there.
        self._before_last: Snapshot | None = None
        self._is_hurried = False
        self._number = self._offset = 0
        self._call_start: tuple[int, Snapshot] | None = None
        self._outputs: Tensors | None = None

    def blame_last_call(self, why_not_repeated: str | None) -> None:
        """For a fault that did not come again. The state is the newest sound one."""
        calls = self._window.calls
        call = calls[-1]
        graph = call.watched.graph
        repeatable = call.watched.repeatable
        state_from = self._left_out
        if (state := self._before_last) is None:
            state = Snapshot(dict(self._window.start.values))
            state_from = calls[0].number
            if len(calls) == 1 and isinstance(first := self._window.entries[0], Assigned):
                state.values.update(first.values.values)
        own = [each for each in calls if each.watched is call.watched]
        # Each call is taken to have had its share of each table.
        start = {path: len(table) - len(table) // len(own) for path, table in repeatable.taps.tables.items()}
        step = window_runs.step_of(call, graph.top, call.inputs, state, start, None)
        step.is_runnable = repeatable.can_be_replayed and not graph.has_inner_steps
        why = why_not_repeated or self._doubt() or (_OVERFLOWED if repeatable.taps.has_overflowed else _UNSEEN_CHANGE)
        is_one_step = not graph.may_make_several_steps
        kind = FaultKind.NON_FINITE
        fault = Fault(kind, step, call.number, call.place, None, why, call.batch_before, state_from, (), is_one_step)
        self._judge(dataclasses.replace(fault, calls=call.index if fault.has_state_before_it else None))

    def _doubt(self) -> str | None:
        doubts = (watched.repeatable.doubt for watched in self._window.watched.values())
        return next((f"the step cannot be repeated: {doubt}" for doubt in doubts if doubt), None)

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
        if self._onset is not None and call is self._onset[0]:
            return self._onset[1]
        if not graph.top.backward:
            loss = call.scores.likely_loss()
        elif not call.watched.repeatable.with_loss:
            return None
        if factor is None or loss is None or graph.talks_to_workers or not graph.sets_pace(part):
            return None
        exceeded = self.levels.setdefault(id(graph.anchor(call.inputs)), LossLevel(factor)).exceeded_by(loss)
        return None if exceeded is None else Spike(loss, exceeded, factor)

    def _went_well_for_real(self, call: Call, part: CalledFunction, outputs: Tensors) -> bool:
        """Whether a number that is not finite here was finite in the real run, so that this is not its fault."""
        if part is not call.watched.graph.top or self.verdict is not None:
            return False
        bad = Scores.of(functions.structured(call.watched.function, outputs)).non_finite()
        return (
            any(math.isfinite(call.scores.values.get(name, math.nan)) for name in bad) and not call.scores.non_finite()
        )

    def _run(self, call: Call, part: CalledFunction, inputs: Tensors) -> tuple[Tensors | None, float | None]:
        """None for the results of a step that raises, as the real one did."""
        if isinstance(self._runs.state, PrivateState):
            self._verdicts.signals.let_in_if_overdue()
        if call.error is not None and part is call.watched.graph.top:
            if isinstance(call.error, tf.errors.OutOfRangeError):
                raise tf.errors.OutOfRangeError(None, None, "the data end here")
            return None, None
        try:
            return self._runs.compiled(call.watched, part, inputs)
        except messages.OUT_OF_MEMORY:
            raise
        except messages.OP_ERRORS:
            if call.error is None or isinstance(call.error, tf.errors.OutOfRangeError):
                raise tf.errors.OutOfRangeError(None, None, "the data that the guard holds end here") from None
        return None, None

    def _step(self, call: Call, part: CalledFunction, inputs: Tensors, location: Location | None) -> Tensors:
        graph = call.watched.graph
        self._offset += graph.sets_pace(part)
        number = call.number + self._offset
        before = Snapshot({}) if self._is_hurried else self._runs.snapshot()
        start = call.watched.repeatable.taps.cursors()
        outputs, loss = self._run(call, part, inputs)
        stop = None if outputs is None else call.watched.repeatable.taps.cursors()
        kind = None
        spike = None
        has_bad_loss = outputs is not None and not self._is_loss_finite(call, part, outputs, loss)
        if outputs is None:
            kind = FaultKind.ERROR
        elif has_bad_loss or (not self._is_hurried and self._is_state_spoiled(number + 1)):
            kind = FaultKind.NON_FINITE
        elif spike := self._spike(call, part, loss):
            kind = FaultKind.SPIKE
        has_bad_gradients = graph.role is Role.GRADIENTS and not all(map(variables.is_finite, outputs or ()))
        if kind is None and not has_bad_gradients:
            self._bad_gradients = self._bad_gradients if graph.role is Role.GRADIENTS else None
            self._good[part] = outputs or []
            made = functools.partial(window_runs.step_of, call, part, inputs, Snapshot({}), start, stop)
            self._healthy[part].append(made)
            return self._good[part]
        if self._is_hurried:
            raise _NotWell
        if has_bad_loss and self._went_well_for_real(call, part, outputs or []):
            self._left_out = number if self._left_out is None else self._left_out
            self._runs.state.load(before)
            return self._stand_in(part, inputs, outputs)
        if kind is FaultKind.NON_FINITE and self._jump and self._jump.number < call.number and self.verdict is None:
            raise _MayHaveBegunEarlier
        step = window_runs.step_of(call, part, inputs, before, start, stop)
        step.location = location or step.location
        fault = Fault(
            kind or FaultKind.NON_FINITE,
            step,
            number,
            call.place and call.place.later(self._offset),
            spike,
            state_from=self._left_out,
            healthy=self._batches(call, part, step),
            is_one_step=step.counter is None,
            notes=self._notes(call),
            calls=call.index if self._left_out is None else None,
            call_start=self._call_start if self._offset > 0 or part is not graph.top else None,
        )
        if kind is None:
            self._bad_gradients = self._bad_gradients or fault
            return outputs or []
        self._drop(fault if graph.role is Role.UPDATES and graph.top.backward else self._bad_gradients or fault)
        return self._stand_in(part, inputs, outputs)

    def _is_state_spoiled(self, next_step: int | None) -> bool:
        return bool(self._health.spoiled(self._runs.state.snapshot(), next_step)[0])

    def _notes(self, call: Call) -> list[str]:
        notes = [] if isinstance(self._runs.state, PrivateState) else [_ON_OWN_VARIABLES]
        if self._onset is not None and call is self._onset[0]:
            last = self._window.calls[-1].number
            notes.append(f"training went non-finite by step {last}, and does not without this step")
        return notes

    def _batches(self, call: Call, part: CalledFunction, step: ReplayableStep) -> list[Groups]:
        """Those on which a step has gone well, the latest first."""
        found: list[Groups] = [made().groups for made in reversed(self._healthy[part])]
        before = call.batch_before if call is self._window.calls[0] and part is call.watched.graph.top else ()
        if before and len(before) == len(step.batch) and not any(map(kernels.is_handle, before)):
            found.append(step.with_tensors(dict(zip(map(id, step.batch), before, strict=True))).groups)
        return found

    def _judge(self, fault: Fault) -> Verdict:
        if self.verdict is not None:  # Each holds a copy of the variables, so only one is kept waiting.
            self._verdicts.announce(self.verdict)
        self._runs.state.load(fault.step.state)
        self.verdict = self._verdicts.decide(fault, self._may_drop)
        return self.verdict

    def _drop(self, fault: Fault) -> None:
        self._bad_gradients = self._left_out = None
        # No signal's handler may run while the program's own variables are between two faults.
        is_private = isinstance(self._runs.state, PrivateState)
        self._may_drop &= is_private or self.verdict is None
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

    def _assign(self, assigned: Assigned) -> None:
        state = self._runs.state
        spoiled = self._health.spoiled(assigned.values)[0]
        if self.verdict and not self._bad_gradients:  # Its NaNs were computed from those of the step that is dropped.
            values = assigned.values.values
            return state.load(Snapshot({key: pair for key, pair in values.items() if variables.is_finite(pair[1])}))
        if not spoiled:
            is_update = any(self._health.is_trained(handle) for handle, _ in assigned.values.values.values())
            self._bad_gradients = None if is_update else self._bad_gradients
            return state.load(assigned.values)
        if self._is_hurried:
            raise _NotWell
        later = self._window.entries[next(at for at, entry in enumerate(self._window.entries) if entry is assigned) :]
        following = next((entry for entry in later if isinstance(entry, Call)), None)
        number, place = (following.number, following.place) if following else (self._number + 1, None)
        step = AssignmentStep(assigned, spoiled[0], self._runs.snapshot())
        return self._drop(self._bad_gradients or Fault(FaultKind.NON_FINITE, step, number, place))

    def _run_entry(self, entry: Entry) -> None:
        if isinstance(entry, Assigned):
            return self._assign(entry)
        self._offset = -1
        self._number = entry.number
        is_parted = entry.watched.graph.has_inner_steps and not self._is_hurried
        self._call_start = (entry.number, self._runs.snapshot()) if is_parted else None
        self._outputs = self._runs.call(entry, self._step)
        return None

    def _go_well(self, entries: Sequence[Entry]) -> bool:
        """Runs them with one look at the variables, at their end. If that finds anything, they are undone."""
        mark = self._runs.mark()
        levels = {key: level.copy() for key, level in self.levels.items()}
        healthy = {part: made.copy() for part, made in self._healthy.items()}
        remembered = dict(self._good), self._bad_gradients
        self._is_hurried = True
        try:
            for entry in entries:
                self._run_entry(entry)
            if not self._is_state_spoiled(self._number + self._offset + 1):
                return True
        except (_NotWell, tf.errors.OutOfRangeError):
            pass
        finally:
            self._is_hurried = False
        self._runs.go_back(mark)
        self.levels = levels
        self._healthy.clear()
        self._healthy.update(healthy)
        self._good, self._bad_gradients = remembered
        return False

    def _run_entries(self, entries: Sequence[Entry]) -> None:
        if not self.is_large or len(entries) <= 1:
            for entry in entries:
                self._run_entry(entry)
        elif not self._go_well(entries):
            self._run_entries(entries[: len(entries) // 2])
            self._run_entries(entries[len(entries) // 2 :])

    def _train_again(self, good: dict[CalledFunction, Tensors]) -> None:
        window = self._window
        self._good = dict(good)
        last = next(at for at, entry in enumerate(window.entries) if entry is window.calls[-1])
        self._runs.go_back(self._runs.start)
        self._health.spoiled(window.start, window.calls[0].number)
        try:
            self._run_entries(window.entries[:last])
            self._before_last = self._runs.snapshot() if self.verdict is None else None
            self._run_entries(window.entries[last : last + 1])
            self._run_entries(window.entries[last + 1 :])
        except tf.errors.OutOfRangeError:
            self._outputs = None

    def _search(self, good: dict[CalledFunction, Tensors]) -> None:
        with pause.paused():
            with contextlib.suppress(_MayHaveBegunEarlier):
                return self._train_again(good)
            assert self._jump is not None
            self._onset = onset.find(self._window, self._runs, self._jump)
            self._jump = None
            self._begin(self._runs)
            return self._train_again(good)

    def _replay(self, good: dict[CalledFunction, Tensors]) -> str | None:
        try:
            self._search(good)
        except _Stopped:
            self._outputs = None
        except messages.OUT_OF_MEMORY:
            self._outputs = self._before_last = None
            return _NO_MEMORY
        except Exception as error:  # The program may be healthy, and must not end on a failure of ours.
            self.verdict = self._outputs = None
            return f"eagerdbg failed to replay it, which is a bug of eagerdbg ({messages.first_line(error)})"
        return None

    def replay(self, good: dict[CalledFunction, Tensors]) -> tuple[str | None, Tensors | None]:
        """Why the window cannot be run again, if it cannot; and else the results of its last call."""
        if not all(watched.repeatable.can_be_replayed for watched in self._window.watched.values()):
            return self._doubt(), None
        why_not = self._replay(good)
        if why_not == _NO_MEMORY and self._is_spoiled and self.verdict is None:
            self._begin(WindowRuns(self._window, ProgramsState(self._window.start)))
            why_not = self._replay(good)
        if why_not == _NO_MEMORY and self.verdict is not None:
            self.verdict = Verdict(
                self.verdict.fault, False, "It was not skipped, as memory ran out in the steps after it"
            )
            self._runs.state.load(self.verdict.fault.step.state)
        return why_not, self._outputs

    def conclude(self, verdict: Verdict) -> None:
        """Give the program the state without the faulty steps. Raises NonFiniteError unless all were dropped."""
        # Those that the steps only read stay as they are, as a handler or another thread may have set them since.
        changed = self._window.changed_variables()
        state = Snapshot({key: pair for key, pair in self._runs.state.snapshot().values.items() if key in changed})
        # No handler that runs meanwhile is to see a state from which good steps are missing.
        is_late = not verdict.fault.has_state_before_it and not verdict.is_dropped
        if not is_late:
            state.restore()
        # The explanation needs the memory.
        self._window.start = Snapshot({})
        self._begin(WindowRuns(self._window, PrivateState(self._window.start)))
        try:
            self._verdicts.announce(verdict)
        except NonFiniteError:
            if is_late:
                state.restore()
            raise
