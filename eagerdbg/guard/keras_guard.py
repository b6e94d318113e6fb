"""Guards a Keras `fit`."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import keras
import tensorflow as tf

from eagerdbg._python.patches import unwrapped
from eagerdbg._tf.keras import models
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor, Variable
from eagerdbg.errors import UsageError
from eagerdbg.guard.window import Step, Window, loss_is_finite
from eagerdbg.trace import folders
from eagerdbg.training.keras_fit import RunningFit, Train
from eagerdbg.training.variables import State

__tracebackhide__ = True


def _bytes_of(batch: Any) -> int:
    tensors = [part for part in tf.nest.flatten(batch, expand_composites=True) if isinstance(part, tf.Tensor)]
    return sum(
        int(tf.reduce_sum(tf.strings.length(t))) if t.dtype == tf.string else t.shape.num_elements() * t.dtype.size
        for t in tensors
    )


def _loss_in(logs: Any) -> Any:
    return logs.get("loss") if isinstance(logs, dict) else logs


class Guard(keras.callbacks.Callback):
    """Raises NonFiniteError, with the cause, when the loss or a weight goes non-finite. Training stays compiled.

    It holds one copy of the model's and the optimizer's variables, and the batches since that copy: at most
    `every` of them, and about `max_bytes`.
    """

    def __init__(
        self, dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, every: int = 100, max_bytes: int = 1 << 28
    ):
        super().__init__()
        if every < 1 or max_bytes < 1:
            raise UsageError(f"every and max_bytes must be positive, not {every} and {max_bytes}")
        self._dump_dir, self._every, self._max_bytes = Path(dump_dir).absolute(), every, max_bytes
        self._fit = RunningFit(self._forget, self._step)
        self._forget()

    def _forget(self, error: BaseException | None = None) -> None:
        self._state: State | None = None
        self._window: Window | None = None
        self._held_bytes = 0
        #: The learning rate, if a callback has set one since the last step.
        self._assigned: list[tuple[Variable, TfTensor]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit.begin(self.model)
        if (rate := models.learning_rate_variable(self.model.optimizer)) is not None:
            self._fit.patches.wrap(rate, "assign", functools.partial(self._set_rate, rate))

    def on_train_end(self, logs: Any = None) -> None:
        self._fit.end()

    def _set_rate(self, rate: Variable, assign: Callable[[Any], Any], value: Any) -> Any:
        if tf.executing_eagerly():
            self._assigned = [(rate, tf.convert_to_tensor(value))]
        return assign(value)

    def _train_again(self, batch: Any) -> Any:
        """Without any other callback of ours around it."""
        return _loss_in(unwrapped(self.model.train_function)(iter([batch])))

    def _step(self, train: Train, batches: Iterator[Any]) -> Any:
        batch = next(batches)
        window = self._window
        if window is None or len(window.steps) >= self._every or self._held_bytes > self._max_bytes:
            window = self._window = self._new_window(batch)
        window.steps.append(Step(batch, functools.partial(self._train_again, batch), self._assigned))
        self._assigned = []
        # Batches are much of a size, and measuring each would show in the time of a small model.
        if len(window.steps) % 8 == 1:
            with pause.paused():
                self._held_bytes += 8 * _bytes_of(batch)
        logs = train(batch)
        if not loss_is_finite(_loss_in(logs)):
            self._fail(window)
        return logs

    def _close_window(self) -> None:
        """A bad gradient spoils the weights a step before it shows in the loss."""
        if self._window is not None and self._state is not None and not self._state.is_finite():
            self._fail(self._window)
        self._window, self._held_bytes = None, 0

    def _new_window(self, batch: Any) -> Window:
        self._close_window()
        if self._state is None:
            models.build_for_training(self.model, batch)
            self._state = State([self.model, self.model.optimizer])
        elif self._fit.counter.step <= self._every:
            self._state.refresh()
        return Window(self._state, self._fit.counter.step)

    def _fail(self, window: Window) -> NoReturn:
        self._fit.end()
        raise window.explain(self._dump_dir)

    # Between epochs, Keras and other callbacks change the state in ways that a replay would miss.
    def on_test_begin(self, logs: Any = None) -> None:
        self._close_window()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._close_window()
