"""Counts training steps: by hand, by Keras's `fit`, or by the updates of Keras optimizers."""

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.keras import keras_hooks
from eagerdbg._tf.ops import functions, pause


class StepCounter:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.step = 0
        self._on_change = on_change
        self._manual = False
        #: Updates seen that have not been counted yet.
        self._pending = 0
        #: In a `fit`, the step and the number of the batch that is being trained on.
        self._batch: tuple[int, int] | None = None
        self._holding = False
        self._lead: int | None = None
        self._followers: set[int] = set()

    def _advance(self, count: int) -> None:
        self._pending = 0
        if count > 0:
            self.step += count
            self._on_change()

    def next_step(self) -> None:
        """From the first call on, only such calls count."""
        # An optimizer may have counted this very step a moment ago.
        counted = not self._manual and self._lead is not None and not self._pending
        self._manual = True
        self._advance(0 if counted else 1)

    def updated(self, optimizer: int, times: int = 1) -> None:
        """Of several optimizers that take turns, as in a GAN, the first one sets the pace."""
        if self._lead in (None, optimizer) or optimizer in self._followers:
            self._lead = optimizer
            self._followers.clear()
            self._pending += times
        else:
            self._followers.add(optimizer)

    def settle(self) -> None:
        if not (self._manual or self._holding):
            self._advance(self._pending)

    def batch_begins(self, batch: int, alone: bool) -> None:
        self._batch, self._holding = (self.step, batch), alone

    def batch_ends(self, batch: int) -> None:
        if self._batch is not None and not self._manual:
            step, first = self._batch
            # With steps_per_execution, the last batch number can overshoot; the optimizer knows better.
            if self._holding or self.step == step:
                self._advance(batch - first + 1)
        self.fit_ends()

    def fit_ends(self) -> None:
        self._batch, self._holding = None, False


class _Thread(threading.local):
    in_update = False
    in_function = False


_fit_listeners: list[Callable[[Mapping[str, Any]], None]] = []
_counters: list[StepCounter] = []
_thread = _Thread()
_replica_updates: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

#: Goes before the names of the ops that `fit` runs between training steps, such as those of validation.
#: Their counts would otherwise shift the names in the step that follows.
BETWEEN_STEPS = "between_steps/"
scope = ""


def _settle() -> None:
    for counter in _counters:
        counter.settle()


def _last_replica(optimizer: Any) -> bool:
    replica = tf.distribute.has_strategy() and tf.distribute.get_replica_context()
    replicas = len(replica.strategy.extended.worker_devices) if replica else 1
    _replica_updates[optimizer] = (_replica_updates.get(optimizer, 0) + 1) % replicas
    return not _replica_updates[optimizer]


def _update(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if _thread.in_update or pause.state.aside or not tf.executing_eagerly():
        return original(optimizer, *args, **kwargs)
    _thread.in_update = True
    try:
        result = original(optimizer, *args, **kwargs)
    finally:
        _thread.in_update = False
    if _last_replica(optimizer):
        for counter in _counters:
            counter.updated(id(optimizer.iterations.value))
        # The rest of a tf.function belongs to the step that it made.
        if not _thread.in_function:
            _settle()
    return result


def _compiled_call(run: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    # Inside a batch of `fit` that is one step, there is nothing to find out.
    wanted = tf.executing_eagerly() and not all(each._holding or each._manual for each in _counters)
    variables = functions.step_counters(function) if wanted and not pause.state.aside else ()
    if not variables:
        return run(function, *args, **kwargs)
    with pause.paused():
        before = int(variables[0].numpy())
    result = run(function, *args, **kwargs)
    with pause.paused():
        updates = int(variables[0].numpy()) - before
    if updates > 0:
        for counter in _counters:
            counter.updated(id(variables[0]), updates)
        _settle()
    return result


def _fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    global scope
    try:
        given = inspect.signature(original).bind(model, *args, **kwargs).arguments
    except TypeError:  # Keras will say what is wrong with the call.
        given = {}
    for listener in _fit_listeners:
        listener(given)
    outer, scope = scope, BETWEEN_STEPS
    try:
        return original(model, *args, **kwargs)
    finally:
        scope = outer
        for counter in _counters:
            counter.fit_ends()


def _batch_begins(model: Any, batch: int) -> None:
    global scope
    scope = ""
    for counter in _counters:
        counter.batch_begins(batch, alone=getattr(model, "steps_per_execution", 1) == 1)


def _batch_ends(model: Any, batch: int) -> None:
    global scope
    scope = BETWEEN_STEPS
    for counter in _counters:
        counter.batch_ends(batch)


def _leave_fit() -> None:
    global scope
    scope = ""


def enter_fit(patches: Patches) -> None:
    """For a recording that starts inside `fit`, and so saw neither its call nor will see it return."""
    global scope
    scope = BETWEEN_STEPS
    patches.on_undo(_leave_fit)


@contextlib.contextmanager
def in_function() -> Iterator[None]:
    """Around the Python body of a tf.function: its optimizer updates count when it returns."""
    outer, _thread.in_function = _thread.in_function, True
    try:
        yield
    finally:
        _thread.in_function = outer
        _settle()


def before_each_fit(listener: Callable[[Mapping[str, Any]], None], patches: Patches) -> None:
    """Give `listener` the arguments of each `fit`, by name."""
    _fit_listeners.append(listener)
    patches.on_undo(lambda: _fit_listeners.remove(listener))


def current_scope() -> str:
    """What goes before the names of the ops that run now."""
    return scope


def _install(patches: Patches) -> None:
    keras_hooks.watch_training(patches, _fit, _update, _batch_begins, _batch_ends)
    functions.around_compiled_calls(patches, _compiled_call)
    patches.on_undo(_leave_fit)


_hooks = SharedPatches(_install)


def count_steps(counter: StepCounter, patches: Patches) -> None:
    """Keep `counter` up to date until `patches` is undone."""
    _hooks.hold(patches)
    _counters.append(counter)
    patches.on_undo(lambda: _counters.remove(counter))
