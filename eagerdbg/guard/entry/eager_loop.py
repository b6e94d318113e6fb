"""Finds the ends of the steps in a loop that is not compiled, and judges each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import Handle
from eagerdbg.guard.capture.eager_steps import EagerStep, PlayedStep
from eagerdbg.guard.entry.session import Session
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.faults import Fault
from eagerdbg.trace.events import FaultKind, Spike
from eagerdbg.training import variables
from eagerdbg.training.variables import Snapshot

__tracebackhide__ = True

_SLOWER = (
    "this loop's step is not one tf.function, so the guard holds each of its ops until the step is over. That is "
    "slower, and takes more memory, than guarding a compiled step"
)


class EagerLoop:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._patches = Patches()
        #: None while no eager tape has been seen since the last compiled step.
        self.step: EagerStep | None = None
        self._number: int | None = None
        self._is_dropped = False
        self.between_steps: Callable[[], object] = bool

    def start(self) -> EagerStep:
        if self.step is None:
            self.step = EagerStep(self._session.health, self._patches)
            self._begin(self.step)
        return self.step

    def stop(self) -> None:
        self.step = None
        self._patches.undo()

    def _begin(self, step: EagerStep) -> None:
        step.begin()
        step.is_kept = self._session.options.spike is not None
        self._number = None
        self._is_dropped = False

    def tape_begins(self) -> None:
        step = self.start()
        if step.has_updated:
            self.check()
            self.between_steps()
            self._begin(step)
        else:
            step.forget_if_finite()

    def _anchor(self, step: EagerStep) -> tuple[Handle, bool]:
        handles = sorted((handle for handle, _ in step.state.values.values()), key=tensors.id_of)
        counters = list(filter(variables.is_step_counter, handles))
        weights = list(filter(self._session.health.is_trained, handles))
        return (counters or weights or [self])[0], bool(counters)

    def _count(self, step: EagerStep) -> int:
        if self._number is None:
            numbers, (key, is_counter) = self._session.numbers, self._anchor(step)
            if is_counter:
                self._number = numbers.by_counter(key, self._session.place, int(step.state.values[id(key)][1]))
            else:
                self._number = numbers.by_calls(key, self._session.place)
            numbers.advance(key, 1)
            self._log(step, key, self._number)
            if not self._session.checks_each_step:
                self._session.tell_once(_SLOWER)
        return self._number

    def _log(self, step: EagerStep, key: object, number: int) -> None:
        session = self._session
        progress = session.progress
        progress.calls += 1
        progress.note_step(number)
        handles = [handle for handle, _ in step.state.values.values()]
        progress.uses(progress.model(filter(session.health.is_trained, handles)), handles)
        series = session.log.series(key)
        series.settings = session.settings.read_by(step.ops, step.state, series.settings)
        losses = {scores.LOSS: sum(step.losses)} if step.losses else {}
        session.log.rows.append((session.log.stamp(series, number), losses, None, 1))
        session.log.note_sizes(number, session.health.weight_sizes)

    def _spike(self, step: EagerStep, loss: float | None) -> Spike | None:
        if not step.is_kept or (loss := sum(step.losses) if step.losses else loss) is None:
            return None
        step.is_kept, level = False, self._session.level(self._anchor(step)[0])
        exceeded = level.exceeded_by(loss)
        return None if exceeded is None else Spike(loss, exceeded, level.factor)

    def check(self) -> None:
        if self.step is not None and self.step.has_updated:
            self.judge(self.step)

    def judge(self, step: EagerStep, loss: float | None = None, given: Sequence[Any] = ()) -> bool:
        """`loss` is what the step has returned as its loss. True if the step has been dropped."""
        number = self._count(step)
        is_finite = step.is_finite(number + 1)
        if self._is_dropped:
            # The rest of a step that was dropped, such as a second optimizer or the loss's running mean, works on NaNs.
            now = step.state.again().values
            bad = [handle for handle, value in now.values() if not variables.is_finite(value)]
            # A metric's count goes back with its total.
            owners = {variables.name_of(each).rpartition("/")[0] or id(each) for each in bad}
            owner_of = {key: variables.name_of(handle).rpartition("/")[0] or key for key, (handle, _) in now.items()}
            Snapshot({key: step.state.values[key] for key in now if owner_of[key] in owners}).restore()
            return True
        is_finite &= bool(step.losses) or math.isfinite(loss or 0.0)
        spike = self._spike(step, loss) if is_finite else None
        if is_finite and spike is None:
            self._session.tell_of_totals(step.bad_scores, number)
            return False
        kind = FaultKind.SPIKE if spike else FaultKind.NON_FINITE
        played = PlayedStep(step, step.state, given)
        step.state.restore()
        step.listening, self._is_dropped = False, True
        try:
            verdicts = self._session.verdicts
            calls = self._session.progress.calls - 1
            verdicts.announce(verdicts.decide(Fault(kind, played, number, self._session.place, spike, calls=calls)))
        except BaseException:
            self.stop()
            raise
        step.listening = True
        return True
