"""Tells the subscribers of the fits, batches, updates and errors of Keras 3 and of tf_keras."""

import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf

from eagerdbg._python import imports
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import names, requirements
from eagerdbg._tf.keras import models
from eagerdbg._tf.ops import pause
from eagerdbg.training.events import Model, subscribers
from eagerdbg.training.function_adapter import this_thread

__tracebackhide__ = True

Method = Callable[..., Any]
END_OF_EPOCH = StopIteration, tf.errors.OutOfRangeError


def telling_errors(model: Model, run: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Keras calls no `on_train_end` after an exception, so the places that one can come from go through here."""
    try:
        return run(*args, **kwargs)
    except END_OF_EPOCH:
        raise
    except BaseException as error:
        for subscriber in subscribers.copy():  # This makes some of them leave.
            subscriber.fit_raised(model, error)
        raise


def _fit(original: Method, *args: Any, **kwargs: Any) -> Any:
    try:
        call = inspect.signature(original).bind(*args, **kwargs)
    except TypeError:  # Keras will say what is wrong with the call.
        call = None
    arguments = call.arguments if call else {}
    callbacks = arguments.get(names.CALLBACKS)
    for subscriber in reversed(subscribers):
        subscriber.fit_begins(args[0], arguments)
    if call and arguments.get(names.CALLBACKS) is not callbacks:
        args = call.args
        kwargs = call.kwargs
    try:
        return original(*args, **kwargs)
    finally:
        for subscriber in subscribers:
            subscriber.fit_ends()


def _call_callbacks(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    telling_errors(callbacks.model, original, callbacks, *args, **kwargs)


def _begin_batch(original: Method, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> None:
    _call_callbacks(original, callbacks, batch, *args, **kwargs)
    is_alone = models.steps_per_execution(callbacks.model) == 1
    for subscriber in subscribers:
        subscriber.batch_begins(batch, is_alone)


def _end_batch(original: Method, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> None:
    for subscriber in subscribers.copy():
        telling_errors(callbacks.model, subscriber.batch_ends, batch)
    _call_callbacks(original, callbacks, batch, *args, **kwargs)


def _end_test_batch(original: Method, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> None:
    is_alone = models.steps_per_execution(callbacks.model) == 1
    for subscriber in subscribers:
        subscriber.test_batch_ends(batch, is_alone)
    original(callbacks, batch, *args, **kwargs)


def _end_test(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    for subscriber in subscribers:
        subscriber.test_ends()
    original(callbacks, *args, **kwargs)


def _begin_epoch(original: Method, callbacks: Any, epoch: int, *args: Any, **kwargs: Any) -> None:
    for subscriber in subscribers:
        subscriber.epoch_begins(epoch, models.batches_per_epoch(callbacks))
    _call_callbacks(original, callbacks, epoch, *args, **kwargs)


def _tell_of_pause(model: Model, logs: Mapping[str, Any] | None) -> None:
    for subscriber in subscribers.copy():
        telling_errors(model, subscriber.training_pauses, logs or {})


def _end_epoch(original: Method, callbacks: Any, epoch: int, logs: dict[str, Any] | None = None) -> None:
    _tell_of_pause(callbacks.model, logs)
    for subscriber in subscribers.copy():
        subscriber.epoch_ends({} if logs is None else logs)
    _call_callbacks(original, callbacks, epoch, logs)


def _pause(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    _tell_of_pause(callbacks.model, None)
    _call_callbacks(original, callbacks, *args, **kwargs)


def _begin_test(original: Method, callbacks: Any, *args: Any, **kwargs: Any) -> None:
    _pause(original, callbacks, *args, **kwargs)
    for subscriber in subscribers:
        subscriber.test_begins(models.validation_batches(callbacks.model))


def _save(original: Method, model: Model, *args: Any, **kwargs: Any) -> Any:
    _tell_of_pause(model, None)
    return original(model, *args, **kwargs)


class _Updates:
    """Makes one update of the calls of `apply` by an optimizer, by the one inside it, and on each replica."""

    def __init__(self) -> None:
        self._replicas_done: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def _is_last_replica(self, optimizer: Any) -> bool:
        replica = tf.distribute.has_strategy() and tf.distribute.get_replica_context()
        replicas = len(replica.strategy.extended.worker_devices) if replica else 1
        self._replicas_done[optimizer] = (self._replicas_done.get(optimizer, 0) + 1) % replicas
        return not self._replicas_done[optimizer]

    def apply(self, original: Method, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            for subscriber in subscribers:
                subscriber.optimizer_traced(optimizer)
        if this_thread.in_update or pause.state.aside or not tf.executing_eagerly():
            return original(optimizer, *args, **kwargs)
        with Patches().set(this_thread, "in_update", True):
            result = original(optimizer, *args, **kwargs)
        if self._is_last_replica(optimizer):
            for subscriber in subscribers:
                subscriber.updated(id(models.update_counter(optimizer)), 1)
                # The rest of a tf.function belongs to the step that it made.
                if not this_thread.in_function:
                    subscriber.settle()
        return result


def _install(patches: Patches, keras: ModuleType, updating: Sequence[tuple[type, str]]) -> None:
    updates = _Updates()
    callbacks = keras.callbacks.CallbackList
    patches.wrap(keras.Model, "fit", _fit)
    for optimizer, method in updating:
        patches.wrap(optimizer, method, updates.apply)
    patches.wrap(callbacks, "on_train_batch_begin", _begin_batch)
    patches.wrap(callbacks, "on_train_batch_end", _end_batch)
    patches.wrap(callbacks, "on_epoch_begin", _begin_epoch)
    patches.wrap(callbacks, "on_epoch_end", _end_epoch)
    patches.wrap(callbacks, "on_test_begin", _begin_test)
    patches.wrap(callbacks, "on_test_batch_end", _end_test_batch)
    patches.wrap(callbacks, "on_test_end", _end_test)
    patches.wrap(callbacks, "on_train_end", _pause)
    for method in ("save", "save_weights"):
        patches.wrap(keras.Model, method, _save)


def _install_in_keras_3(patches: Patches) -> None:
    import keras

    requirements.check(requirements.KERAS_STEPS)
    _install(patches, keras, [(keras.optimizers.Optimizer, "apply"), (keras.optimizers.LossScaleOptimizer, "apply")])


def _install_in_tf_keras(patches: Patches) -> None:
    import tf_keras

    _install(patches, tf_keras, [(optimizer, "apply_gradients") for optimizer in models.tf_keras_optimizers()])


def _wait_for_keras(patches: Patches) -> None:
    imports.when_imported("keras", lambda: _install_in_keras_3(patches), patches)
    imports.when_imported("tf_keras", lambda: _install_in_tf_keras(patches), patches)


hooks = SharedPatches(_wait_for_keras)
