"""Pauses a Keras `fit` between steps."""

import dataclasses
import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg.analysis import filters
from eagerdbg.errors import EagerdbgError
from eagerdbg.live import debugger, step_prompt
from eagerdbg.live.keras_steps import StepByStep
from eagerdbg.live.step_prompt import Order, Step
from eagerdbg.op_callbacks import here
from eagerdbg.op_callbacks.recording import Recording
from eagerdbg.trace import folders, reading, tags
from eagerdbg.trace.records import Tensor
from eagerdbg.trace.settings import Settings
from eagerdbg.trace.watch import Watch

__tracebackhide__ = True


class Prompt(StepByStep):
    """Opens a prompt between training steps. Each step that it pauses after is a run of its own in `dump_dir`."""

    def __init__(self, dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, mode: str = "full"):
        super().__init__()
        self._dump_dir, self._settings = Path(dump_dir).absolute(), Settings(Watch(mode))

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._prompt = step_prompt.StepPrompt(self._settings.watch.mode != "ops")
        self._order: Order | None = None
        self._steps_done = self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _records_next(self) -> bool:
        # The first batch is taken before the first prompt, so that it can be shown there.
        order = self._order or Order()
        return order.until is not None or (order.recorded and order.steps == 1)

    def _ask(self, step: Step, matches: Iterator[Tensor] | None = None) -> None:
        with here.aside():
            until = self._order.until if self._order else None
            step_prompt.announce(step, matches or iter(()), until.tensor_filter if until else None)
            self._order = self._prompt.ask(step)
        if self._order == step_prompt.TO_THE_END:
            self._end()

    def _run(self, step: Step, train: Callable[[Any], Any], batches: Iterator[Any], recording: Recording) -> None:
        state = here.local.here
        before = state.delivered
        step.batch = next(batches)
        if state.delivered is not before and state.delivered is not None:
            step.element = tags.element("output", *state.delivered)
        if self._order is None:
            self._ask(step)
            if not self._records_next():
                recording.stop()
        step.logs = train(step.batch)

    def _step(self, train: Callable[[Any], Any], batches: Iterator[Any]) -> Any:
        step = Step(self._steps_done, self._epoch, self.model)
        recording = Recording(self._dump_dir, self._settings, first_step=step.number, along=debugger.hooks)
        folder = recording.start().path if self._records_next() else None
        try:
            try:
                self._run(step, train, batches, recording)
            except (StopIteration, tf.errors.OutOfRangeError):
                raise
            except Exception as error:
                if folder is None or not self._records_next():
                    raise
                step.error = error
            finally:
                recording.stop(step.error)
            step.trace = reading.open_trace(folder) if folder and self._records_next() else None
            self._steps_done += 1
            matches = self._due(step)
            if matches is not None:
                # A run that the user has stopped at is theirs to keep.
                folder = None if step.trace else folder
                self._ask(step, matches)
        finally:
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
        if step.error is not None:
            raise step.error
        return step.logs

    def _due(self, step: Step) -> Iterator[Tensor] | None:
        """None if the order goes on; else the tensors that pass its filter."""
        assert self._order is not None
        self._order = order = dataclasses.replace(self._order, steps=self._order.steps - 1)
        if order.until is not None and step.trace is not None:
            try:
                matches = filters.tensors(step.trace, order.until)
                if first := next(matches, None):
                    return itertools.chain([first], matches)
            except EagerdbgError as error:
                notices.notice(str(error))
                return iter(())
        return iter(()) if order.steps < 1 or step.error else None

    def on_train_end(self, logs: Any = None) -> None:
        super().on_train_end(logs)
        if self._order is not None and self._order.until is not None:
            notices.notice(f"training has ended, and no tensor passed {self._order.until.tensor_filter}")
