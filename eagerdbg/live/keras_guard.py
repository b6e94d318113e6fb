"""Guards a Keras `fit`."""

import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import keras
import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf import keras_hooks
from eagerdbg.errors import UsageError
from eagerdbg.live import inquest
from eagerdbg.live.state import Snapshot, State
from eagerdbg.op_callbacks import here
from eagerdbg.trace import folders

__tracebackhide__ = True


def _bytes_of(batch: Any) -> int:
    tensors = [part for part in tf.nest.flatten(batch, expand_composites=True) if isinstance(part, tf.Tensor)]
    return sum(
        int(tf.reduce_sum(tf.strings.length(t))) if t.dtype == tf.string else t.shape.num_elements() * t.dtype.size
        for t in tensors
    )


def _loss_is_finite(logs: Any) -> bool:
    return inquest.loss_is_finite(logs.get("loss") if isinstance(logs, dict) else logs)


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
        self._patches = Patches()
        self._end()

    def _end(self) -> None:
        self._patches.undo()
        self._state: State | None = None
        self._good: Snapshot | None = None
        #: Since `_good`: each batch, with the learning rate if a callback set one just before it.
        self._held: list[tuple[Any, Any]] = []
        self._held_bytes = self._step = 0
        self._new_rate: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._end()
        self._history = getattr(self.model, "history", None)
        self._train: Callable[[Any], Any] = self.model.train_function
        self._patches.wrap(self.model, "train_function", self._train_on)
        self._rate = keras_hooks.learning_rate_variable(self.model.optimizer)
        if self._rate is not None:
            self._patches.wrap(self._rate, "assign", self._rate_set)

    def _rate_set(self, assign: Any, value: Any) -> Any:
        if tf.executing_eagerly():
            self._new_rate = tf.convert_to_tensor(value)
        return assign(value)

    def _train_on(self, original: Any, iterator: Any) -> Any:
        if getattr(self.model, "history", None) is not self._history:
            # The fit that we guarded ended on an exception, and this is a later one.
            self._end()
            return original(iterator)
        logs = None
        # One batch at a time, even with steps_per_execution: a batch pulled inside a graph could not be kept.
        for batch in itertools.islice(iterator, self.model.steps_per_execution):
            if self._good is None or len(self._held) >= self._every or self._held_bytes > self._max_bytes:
                self._checkpoint(batch)
            self._held.append((batch, self._new_rate))
            self._new_rate = None
            # Batches are much of a size, and measuring each would show in the time of a small model.
            if len(self._held) % 8 == 1:
                with here.paused():
                    self._held_bytes += 8 * _bytes_of(batch)
            logs = original(iter([batch]))
            self._step += 1
            if not _loss_is_finite(logs):
                self._investigate()
        if logs is None:
            raise StopIteration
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
        elif self._step <= self._every:
            self._state.refresh()
        self._good = self._state.snapshot()

    def _investigate(self) -> NoReturn:
        state, start, held, first = self._state, self._good, self._held, self._step - len(self._held)
        assert state is not None and start is not None
        self._end()
        start.restore()
        for step, (batch, rate) in enumerate(held, first):
            if rate is not None:
                self._rate.assign(rate)
            good = state.snapshot()
            with here.paused():
                logs = self._train(iter([batch]))
            if not (_loss_is_finite(logs) and state.is_finite()):
                raise inquest.hold(lambda: self._train(iter([batch])), batch, good, step, self._dump_dir)  # noqa: B023
        error = inquest.hold(lambda: self._train(iter([batch])), batch, good, step, self._dump_dir, reproduced=False)
        if len(held) > 1 and error.trace_path is not None:
            inquest.save_batch(error.trace_path / "batch_before.npz", held[-2][0])
        raise error

    # Between epochs, Keras and other callbacks change the state in ways that a replay would miss.
    def on_test_begin(self, logs: Any = None) -> None:
        self._verify()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._verify()

    def on_train_end(self, logs: Any = None) -> None:
        self._end()


def guard_every_fit(dump_dir: folders.PathLike, patches: Patches) -> None:
    def fit(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments.get("callbacks")
        callbacks = given.callbacks if isinstance(given, keras.callbacks.CallbackList) else tf.nest.flatten(given or [])
        if not any(isinstance(callback, Guard) for callback in callbacks):
            # First, so that no checkpoint callback saves spoiled weights.
            callbacks.insert(0, guard := Guard(dump_dir))
            guard.set_model(args[0])
        call.arguments["callbacks"] = given if isinstance(given, keras.callbacks.CallbackList) else callbacks
        return original(*call.args, **call.kwargs)

    patches.wrap(keras.Model, "fit", fit)
