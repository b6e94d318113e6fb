"""Subscribers that put a Keras callback in touch with `fit`."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf import names
from eagerdbg._tf.keras import attributes
from eagerdbg.training import events, keras_adapter
from eagerdbg.training.events import Model
from eagerdbg.training.steps import StepCounter

__tracebackhide__ = True

#: Trains on a batch, and gives the logs.
Train = Callable[[Any], Any]
#: Takes one batch from the iterator, and gives the logs of training on it. StopIteration ends the epoch.
TakeStep = Callable[[Train, Iterator[Any]], Any]


class RunningFit(events.Subscriber):
    """Keeps a callback's `patches` for exactly as long as one `fit` runs, however that ends."""

    def __init__(self, on_end: Callable[[BaseException | None], None], take_step: TakeStep | None = None) -> None:
        self.patches = Patches()
        self._on_end = on_end
        self._take_step = take_step

    def begin(self, model: Model) -> None:
        self.end()
        self._model = model
        self._history = attributes.history_of(model)
        #: Counts the calls of `take_step`.
        self.counter = StepCounter()
        keras_adapter.hooks.hold(self.patches)
        events.subscribe(self, self.patches)
        self.patches.wrap(model, "train_function", self._train_function)
        self.patches.wrap(type(model), "evaluate", self._evaluate)

    def end(self, error: BaseException | None = None) -> None:
        self.patches.undo()
        self._on_end(error)

    def fit_raised(self, model: Model, error: BaseException) -> None:
        if model is self._model:
            self.end(error)

    def _evaluate(self, original: Callable[..., Any], model: Model, *args: Any, **kwargs: Any) -> Any:
        return keras_adapter.telling_errors(model, original, model, *args, **kwargs)

    def _train_function(self, original: Train, batches: Iterator[Any]) -> Any:
        if attributes.history_of(self._model) is not self._history:
            # Our fit ended on an exception that nothing told of, and this is a later one.
            self.end()
            return original(batches)
        return keras_adapter.telling_errors(self._model, self._train, original, batches)

    def _train(self, original: Train, batches: Iterator[Any]) -> Any:
        if self._take_step is None:
            return original(batches)
        logs = None
        try:
            # One batch at a time, even with steps_per_execution: a batch pulled inside a graph is out of reach.
            for _ in range(self._model.steps_per_execution):
                logs = self._take_step(lambda batch: original(iter([batch])), batches)
                self.counter.next_step()
        except keras_adapter.END_OF_EPOCH:
            if logs is None:
                raise
        return logs


class EveryFit(events.Subscriber):
    """Gives each `fit` a callback of one kind, unless it has one, until `patches` is undone."""

    def __init__(self, patches: Patches, kind: type[keras.callbacks.Callback], *arguments: object) -> None:
        self._kind = kind
        self._arguments = arguments
        self._fitted = False
        keras_adapter.hooks.hold(patches)
        events.subscribe(self, patches)
        patches.on_undo(self._say_if_unused)

    def _say_if_unused(self) -> None:
        if not self._fitted:
            name = self._kind.__name__.lower()
            notices.notice(f"the {name} had nothing to do, as the program did not call Keras's fit")

    def fit_begins(self, model: Model, arguments: dict[str, Any]) -> None:
        self._fitted = True
        given = arguments.get(names.CALLBACKS)
        if isinstance(given, keras.callbacks.CallbackList):
            callbacks = given.callbacks
        else:
            callbacks = arguments[names.CALLBACKS] = tf.nest.flatten(given or [])
        if not any(isinstance(callback, self._kind) for callback in callbacks):
            # First, so that no checkpoint callback saves weights that a guard would have found spoiled.
            callbacks.insert(0, self._kind(*self._arguments))
            callbacks[0].set_model(model)
