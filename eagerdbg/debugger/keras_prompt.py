"""Pauses a Keras `fit` between steps."""

import contextlib
import itertools
import shutil
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

import keras

from eagerdbg._python import console, frames, notices
from eagerdbg._tf import names
from eagerdbg.analysis import filters
from eagerdbg.debugger import pdb_hooks, step_prompt
from eagerdbg.debugger.step_prompt import TO_THE_END, Order, Step
from eagerdbg.errors import EagerdbgError
from eagerdbg.op_callbacks import thread_state
from eagerdbg.op_callbacks.functions import traced
from eagerdbg.op_callbacks.recording.run import Recording
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import folders, loader, tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.settings import Settings
from eagerdbg.training.keras_adapter import END_OF_EPOCH
from eagerdbg.training.keras_fit import RunningFit, Train
from eagerdbg.views import summary

__tracebackhide__ = True


class _PauseKey:
    """Turns the next Ctrl-C into a wish to pause: a step that is cut short would leave the weights half updated."""

    pressed = False

    def arm(self) -> None:
        if console.is_interactive():
            self._swap(signal.default_int_handler, self._handle)

    def disarm(self) -> None:
        self.pressed = False
        self._swap(self._handle, signal.default_int_handler)

    def _swap(self, old: Any, new: Any) -> None:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) == old:
            signal.signal(signal.SIGINT, new)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.disarm()
        # The fit may have ended on an exception that no hook of ours saw.
        if not any(caller.f_code.co_name == names.FIT.function for caller in frames.stack_from(frame)):
            raise KeyboardInterrupt
        self.pressed = True
        with contextlib.suppress(RuntimeError):  # The signal may have come in the middle of a write.
            notices.notice("pausing after the next whole step; Ctrl-C again ends the program")


def _take_batch(step: Step, batches: Iterator[Any]) -> None:
    before = this_thread.delivered
    step.batch = next(batches)
    if this_thread.delivered is not before and this_thread.delivered is not None:
        step.element = tags.element(tags.OUTPUT, *this_thread.delivered)


class Prompt(keras.callbacks.Callback):
    """Opens a prompt between training steps. Each step that it pauses after is a run of its own in `dump_dir`."""

    def __init__(self, dump_dir: folders.PathLike | DumpDir = folders.DEFAULT_DUMP_DIR, mode: str = "full"):
        super().__init__()
        self._dump_dir = DumpDir.of(dump_dir)
        self._settings = Settings(OpFilter(mode))
        self._pause_key = _PauseKey()
        self._fit = RunningFit(lambda error: self._pause_key.disarm(), self._step)

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit.begin(self.model)
        # The step may be traced, and may draw random numbers, between two recordings.
        traced.hooks.hold(self._fit.patches)
        self._prompt = step_prompt.StepPrompt(self._settings.op_filter.mode != "ops")
        # The first batch is taken before the first prompt, to be shown there. `run` will want its pipeline's ops.
        self._order = Order()
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _ask(self, step: Step, matches: list[Tensor]) -> None:
        self._pause_key.disarm()
        with thread_state.aside():
            step_prompt.announce(step, matches, self._order)
            self._order = self._prompt.ask(step)
        if self._order == TO_THE_END:
            self._fit.end()
        else:
            self._pause_key.arm()

    def _train(self, step: Step, train: Train, batches: Iterator[Any], recording: Recording) -> None:
        """The exception of a recorded step is held back, so that the step can be looked at first."""
        try:
            _take_batch(step, batches)
            if step.number == 0:
                self._ask(step, [])
            if not self._order.records_next:
                recording.stop()
            step.logs = train(step.batch)
        except Exception as error:
            if isinstance(error, END_OF_EPOCH) or not self._order.records_next:
                raise
            step.error = error
        finally:
            recording.stop(step.error)
        step.trace = loader.open_trace(recording.path) if self._order.records_next else None

    def _matches(self, step: Step) -> list[Tensor]:
        """The first tensors to pass the order's filter."""
        if self._order.until is None or step.trace is None:
            return []
        try:
            return list(itertools.islice(filters.tensors(step.trace, self._order.until), step_prompt.MATCHES_SHOWN))
        except EagerdbgError as error:
            notices.notice(str(error))
            self._order = Order(steps=0)
            return []

    def _step(self, train: Train, batches: Iterator[Any]) -> Any:
        step = Step(self._fit.counter.step, self._epoch, self.model)
        recording = pdb_hooks.DebuggedRecording(self._dump_dir, self._settings, first_step=step.number, uploads=False)
        unwanted = recording.start().path if self._order.records_next else None
        try:
            self._train(step, train, batches, recording)
            self._order = replace(self._order, steps=self._order.steps - 1)
            matches = self._matches(step)
            if matches or self._order.steps < 1 or step.error is not None or self._pause_key.pressed:
                # A run that the user has stopped at is theirs to keep.
                if step.trace:
                    unwanted = None
                    self._dump_dir.publish(recording.path)
                self._ask(step, matches)
        finally:
            if unwanted is not None:
                shutil.rmtree(unwanted, ignore_errors=True)
        if step.error is not None:
            raise step.error
        return step.logs

    def on_train_end(self, logs: Any = None) -> None:
        self._fit.end()
        if self._order != TO_THE_END:
            unmet = f", and no tensor passed {self._order.until.tensor_filter}" if self._order.until else ""
            notices.notice(f"training has ended after {summary.count_of(self._fit.counter.step, 'step')}{unmet}")
