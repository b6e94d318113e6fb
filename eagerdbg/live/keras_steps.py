"""Lets a Keras callback stand around each training step, with the step's batch in hand."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches, unwrapped

__tracebackhide__ = True


class StepByStep(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self._patches = Patches()

    def _step(self, train: Callable[[Any], Any], batches: Iterator[Any]) -> Any:
        """Take one batch and give the logs of `train(batch)`. StopIteration ends the epoch."""
        raise NotImplementedError

    def _end(self) -> None:
        self._patches.undo()

    def on_train_begin(self, logs: Any = None) -> None:
        self._end()
        self._history = getattr(self.model, "history", None)
        #: Keras's own step function, without other callbacks of ours around it.
        self._keras_step = unwrapped(self.model.train_function)
        self._patches.wrap(self.model, "train_function", self._train_on)

    def _train_on(self, original: Any, iterator: Any) -> Any:
        if getattr(self.model, "history", None) is not self._history:
            # Our fit ended on an exception from elsewhere, and this is a later one.
            self._end()
            return original(iterator)
        logs = None
        try:
            # One batch at a time, even with steps_per_execution: a batch pulled inside a graph is out of reach.
            for _ in range(self.model.steps_per_execution):
                logs = self._step(lambda batch: original(iter([batch])), iterator)
        except (StopIteration, tf.errors.OutOfRangeError):
            if logs is None:
                raise
        except BaseException:
            self._end()
            raise
        return logs

    def on_train_end(self, logs: Any = None) -> None:
        self._end()


def add_to_every_fit(patches: Patches, kind: type[StepByStep], *arguments: Any) -> None:
    """Give each `fit` a callback of this kind, unless it has one."""
    fitted = False

    def say_if_unused() -> None:
        if not fitted:
            notices.notice(f"the {kind.__name__.lower()} had nothing to do, as the program did not call Keras's fit")

    def fit(original: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal fitted
        fitted = True
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments.get("callbacks")
        callbacks = given.callbacks if isinstance(given, keras.callbacks.CallbackList) else tf.nest.flatten(given or [])
        if not any(isinstance(callback, kind) for callback in callbacks):
            # First, so that no checkpoint callback saves weights that a guard would have found spoiled.
            callbacks.insert(0, added := kind(*arguments))
            added.set_model(args[0])
        call.arguments["callbacks"] = given if isinstance(given, keras.callbacks.CallbackList) else callbacks
        return original(*call.args, **call.kwargs)

    patches.wrap(keras.Model, "fit", fit)
    patches.on_undo(say_if_unused)
