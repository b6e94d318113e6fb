"""Tells the subscribers of the optimizer updates that a tf.function makes."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import functions, pause
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.training.events import subscribers

__tracebackhide__ = True


class _Thread(threading.local):
    in_function = False
    in_update = False


this_thread = _Thread()


@contextlib.contextmanager
def in_function() -> Iterator[None]:
    """Around the Python body of a tf.function: its optimizer updates count when it returns."""
    try:
        with Patches().set(this_thread, "in_function", True):
            yield
    finally:
        for subscriber in subscribers:
            subscriber.settle()


def _compiled_call(run: Callable[..., Any], function: ConcreteFunction, *args: Any, **kwargs: Any) -> Any:
    wanted = tf.executing_eagerly() and not pause.state.aside and any(each.wants_updates for each in subscribers)
    if not wanted or not (variables := functions.step_counters(function)):
        return run(function, *args, **kwargs)
    with pause.paused():
        before = int(variables[0].numpy())
    result = run(function, *args, **kwargs)
    with pause.paused():
        updates = int(variables[0].numpy()) - before
    if updates > 0:
        for subscriber in subscribers:
            subscriber.updated(id(variables[0]), updates)
            subscriber.settle()
    return result


hooks = SharedPatches(lambda patches: functions.around_compiled_calls(patches, _compiled_call))
