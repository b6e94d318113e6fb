"""Notes what goes wrong in a `fit` without any op showing it."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._python import frames, named_values
from eagerdbg._python.named_values import NamedValues
from eagerdbg._python.patches import Patches
from eagerdbg._tf import names
from eagerdbg._tf.keras import attributes, models
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording import function_calls
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events
from eagerdbg.training.events import Model, Subscriber, subscribe


@dataclass
class _Fit:
    model: Model
    place: events.Place
    #: The user's `steps_per_epoch` and `validation_steps`.
    asked: int | None
    asked_to_validate: int | None
    #: The batches of the evaluation that is under way; None where several make one call.
    validated: int | None = None
    epoch: int = 0
    #: The batches of this epoch so far; None where several make one call.
    ran: int | None = None
    #: As of the last pause. A callback that evaluates pauses in the middle of an epoch, so it is told only later.
    short: events.ShortEpoch | None = None


def _values_in_step(model: Model) -> NamedValues:
    losses = tf.nest.flatten(model.loss)
    called = [model.train_step, model.compute_loss, *losses, *map(attributes.function_of_loss, losses)]
    for layer in models.layers_of(model):
        called += [layer, attributes.function_of_lambda(layer)]
    return NamedValues(
        [body for each in called for body in named_values.users_functions(each)], function_calls.describe
    )


class _Fits(Subscriber):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._fits: list[_Fit] = []
        #: By a model's `train_function`, which lasts until the model is compiled again.
        self._values: weakref.WeakKeyDictionary[object, NamedValues] = weakref.WeakKeyDictionary()
        #: By the same key, the ids of the weights that were trainable when it was traced.
        self._trained: weakref.WeakKeyDictionary[object, set[int]] = weakref.WeakKeyDictionary()

    @stream.shielded
    def _tell_if_unfrozen(self, fit: _Fit) -> None:
        step = getattr(fit.model, "train_function", None)
        if step is None or step not in self._trained:
            return
        if late := [weight for weight in fit.model.trainable_weights if id(weight) not in self._trained[step]]:
            self._recorder.on_event(events.UnfrozenLate(fit.place, [getattr(each, "path", each.name) for each in late]))

    def fit_begins(self, model: Model, arguments: dict[str, Any]) -> None:
        given = map(arguments.get, (names.STEPS_PER_EPOCH, names.VALIDATION_STEPS))
        steps, validation_steps = (int(each) if isinstance(each, int | float) else None for each in given)
        self._fits.append(_Fit(model, frames.user_line(), steps, validation_steps))
        self._tell_if_unfrozen(self._fits[-1])

    def _tell_if_short(self) -> None:
        for fit in self._fits[-1:]:
            if fit.short:
                self._recorder.on_event(fit.short)
            fit.short = None

    def fit_raised(self, model: Model, error: BaseException) -> None:
        for fit in self._fits[-1:]:
            fit.short = None

    def fit_ends(self) -> None:
        self._tell_if_short()
        del self._fits[-1:]

    def epoch_begins(self, epoch: int, batches: int | None) -> None:
        self._tell_if_short()
        for fit in self._fits[-1:]:
            fit.epoch, fit.ran = epoch, 0

    def batch_begins(self, batch: int, alone: bool) -> None:
        for fit in self._fits[-1:]:
            fit.ran, fit.short = fit.ran if alone else None, None

    @stream.shielded
    def batch_ends(self, batch: int) -> None:
        for fit in self._fits[-1:]:
            fit.ran = None if fit.ran is None else fit.ran + 1
            step = fit.model.train_function
            if step in self._values:
                function_calls.tell_changes(self._recorder, "the training step", self._values[step])
            elif not (fit.model.run_eagerly or tf.config.functions_run_eagerly()):
                self._values[step] = _values_in_step(fit.model)
                self._trained[step] = set(map(id, fit.model.trainable_weights))

    def test_batch_ends(self, batch: int, alone: bool) -> None:
        for fit in self._fits[-1:]:
            fit.validated = batch + 1 if alone else None

    def test_ends(self) -> None:
        for fit in self._fits[-1:]:
            ran, asked, fit.validated = fit.validated, fit.asked_to_validate, None
            # An evaluation that a callback runs has the callback's line.
            if ran and asked and ran < asked and frames.user_line() == fit.place:
                self._recorder.on_event(events.ShortEpoch(fit.place, fit.epoch, asked, ran, names.VALIDATION_STEPS))

    def training_pauses(self, logs: Mapping[str, Any]) -> None:
        for fit in self._fits[-1:]:
            fit.short = None
            if fit.ran is not None and fit.asked and fit.ran < fit.asked and not fit.model.stop_training:
                fit.short = events.ShortEpoch(fit.place, fit.epoch, fit.asked, fit.ran)


def install(recorder: Recorder, patches: Patches) -> None:
    subscribe(_Fits(recorder), patches)
