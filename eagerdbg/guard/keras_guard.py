"""Guards a Keras `fit`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import tensorflow as tf

from eagerdbg._python.patches import unwrapped
from eagerdbg._tf.keras import keras_hooks
from eagerdbg._tf.ops import pause
from eagerdbg.errors import UsageError
from eagerdbg.guard import replay
from eagerdbg.trace import folders
from eagerdbg.training.keras_steps import StepByStep
from eagerdbg.training.variables import Snapshot, State

__tracebackhide__ = True


def _bytes_of(batch: Any) -> int:
    tensors = [part for part in tf.nest.flatten(batch, expand_composites=True) if isinstance(part, tf.Tensor)]
    return sum(
        int(tf.reduce_sum(tf.strings.length(t))) if t.dtype == tf.string else t.shape.num_elements() * t.dtype.size
        for t in tensors
    )


def _loss_is_finite(logs: Any) -> bool:
    return replay.loss_is_finite(logs.get("loss") if isinstance(logs, dict) else logs)


class Guard(StepByStep):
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
        self._end()

    def _end(self, error: BaseException | None = None) -> None:
        super()._end()
        self._state: State | None = None
        self._good: Snapshot | None = None
        #: Since `_good`: each batch, with the learning rate if a callback set one just before it.
        self._held: list[tuple[Any, Any]] = []
        self._held_bytes = self._steps_done = 0
        self._new_rate: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        self._rate = keras_hooks.learning_rate_variable(self.model.optimizer)
        if self._rate is not None:
            self._patches.wrap(self._rate, "assign", self._rate_set)

    def _rate_set(self, assign: Any, value: Any) -> Any:
        if tf.executing_eagerly():
            self._new_rate = tf.convert_to_tensor(value)
        return assign(value)

    def _step(self, train: Callable[[Any], Any], batches: Iterator[Any]) -> Any:
        batch = next(batches)
        if self._good is None or len(self._held) >= self._every or self._held_bytes > self._max_bytes:
            self._checkpoint(batch)
        self._held.append((batch, self._new_rate))
        self._new_rate = None
        # Batches are much of a size, and measuring each would show in the time of a small model.
        if len(self._held) % 8 == 1:
            with pause.paused():
                self._held_bytes += 8 * _bytes_of(batch)
        logs = train(batch)
        self._steps_done += 1
        if not _loss_is_finite(logs):
            self._investigate()
        return logs

    def _verify(self) -> None:
        """A bad gradient spoils the weights a step before it shows in the loss."""
        if self._held and self._state is not None and not self._state.is_finite():
            self._investigate()
        self._good, self._held, self._held_bytes = None, [], 0

    def _checkpoint(self, batch: Any) -> None:
        self._verify()
        if self._state is None:
            keras_hooks.build_for_training(self.model, batch)
            self._state = State([self.model, self.model.optimizer])
        elif self._steps_done <= self._every:
            self._state.refresh()
        self._good = self._state.snapshot()

    def _investigate(self) -> NoReturn:
        state, start, held, first = self._state, self._good, self._held, self._steps_done - len(self._held)
        assert state is not None and start is not None
        self._end()
        # Without any other callback of ours around it.
        train = unwrapped(self.model.train_function)
        start.restore()
        for step, (batch, rate) in enumerate(held, first):
            if rate is not None:
                self._rate.assign(rate)
            good = state.snapshot()
            with pause.paused():
                logs = train(iter([batch]))
            if not (_loss_is_finite(logs) and state.is_finite()):
                raise replay.hold(lambda: train(iter([batch])), batch, good, step, self._dump_dir)  # noqa: B023
        error = replay.hold(lambda: train(iter([batch])), batch, good, step, self._dump_dir, reproduced=False)
        if len(held) > 1 and error.trace_path is not None:
            replay.save_batch(error.trace_path / "batch_before.npz", held[-2][0])
        raise error

    # Between epochs, Keras and other callbacks change the state in ways that a replay would miss.
    def on_test_begin(self, logs: Any = None) -> None:
        self._verify()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._verify()
