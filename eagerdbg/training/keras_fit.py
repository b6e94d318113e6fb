"""Lets a Keras callback keep patches for exactly as long as one `fit` runs."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches

__tracebackhide__ = True

_HOOKS = "on_epoch_begin", "on_epoch_end", "on_train_batch_begin", "on_train_batch_end", "on_train_end"

_in_a_fit: list["DuringFit"] = []


class DuringFit(keras.callbacks.Callback):
    """Keras calls no `on_train_end` after an exception, so this watches the places that one can come from."""

    def __init__(self) -> None:
        super().__init__()
        self._patches = Patches()

    def _end(self, error: BaseException | None = None) -> None:
        self._patches.undo()

    def _train_on(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        return original(iterator)

    def _watched(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except (StopIteration, tf.errors.OutOfRangeError):  # The end of an epoch.
            raise
        except BaseException as error:
            # The others may be further in, where the exception does not pass.
            for each in [each for each in _in_a_fit if each.model is self.model]:
                each._end(error)
            raise

    def _around_method(self, original: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
        if self.model is not (owner.model if isinstance(owner, keras.callbacks.CallbackList) else owner):
            return original(owner, *args, **kwargs)
        return self._watched(original, owner, *args, **kwargs)

    def _around_step(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        if getattr(self.model, "history", None) is not self._history:
            # Our fit ended on an exception from between those places, and this is a later one.
            self._end()
            return original(iterator)
        return self._watched(self._train_on, original, iterator)

    def on_train_begin(self, logs: Any = None) -> None:
        self._end()
        self._history = getattr(self.model, "history", None)
        _in_a_fit.append(self)
        self._patches.on_undo(lambda: _in_a_fit.remove(self))
        self._patches.wrap(self.model, "train_function", self._around_step)
        self._patches.wrap(type(self.model), "evaluate", self._around_method)
        for hook in _HOOKS:
            self._patches.wrap(keras.callbacks.CallbackList, hook, self._around_method)

    def on_train_end(self, logs: Any = None) -> None:
        self._end()


def add_to_every_fit(patches: Patches, kind: type[DuringFit], *arguments: Any) -> None:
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
