"""Tells the subscribers of the optimizer updates that a tf.function makes."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import functions, pause, tensors
from eagerdbg._tf.types import ConcreteFunction, Handle, Variable
from eagerdbg.training import variables
from eagerdbg.training.events import subscribers

__tracebackhide__ = True


@dataclass
class _CompiledCall:
    #: The `iterations` of the optimizer that it updates.
    counter: Variable
    handle: Handle
    #: The updates that the subscribers have been told of.
    told: int = 0

    def tell(self, updates: int) -> None:
        self.told += updates
        for subscriber in subscribers if updates > 0 else ():
            subscriber.updated(id(self.counter), updates)


class _Thread(threading.local):
    in_function = False
    in_update = False
    call: "_CompiledCall | None" = None


this_thread = _Thread()


@contextlib.contextmanager
def in_function() -> Iterator[None]:
    """Around the Python body of a tf.function: its optimizer updates count when it returns."""
    try:
        with Patches().set(this_thread, "in_function", True):
            yield
    finally:
        _settle()


def _settle() -> None:
    for subscriber in subscribers:
        subscriber.settle()


def variable_written(handle: Handle) -> None:
    """By a node of a traced function that runs op by op."""
    call = this_thread.call
    if call is not None and handle is call.handle:
        call.tell(1)


@contextlib.contextmanager
def part_of_function() -> Iterator[None]:
    """Around an inner call or one turn of a loop, when run op by op: an update in it makes it a step of its own."""
    call = this_thread.call
    before = call and call.told
    yield
    if call and call.told != before:
        _settle()


def _compiled_call(run: Callable[..., Any], function: ConcreteFunction, *args: Any, **kwargs: Any) -> Any:
    wanted = (
        tf.executing_eagerly() and not pause.state.aside and any(subscriber.wants_updates for subscriber in subscribers)
    )
    if not wanted or not (counters := functions.step_counters(function)):
        return run(function, *args, **kwargs)
    call = _CompiledCall(counters[0], tensors.first_handle(counters[0]))
    before = variables.count_in(call.handle)
    with Patches().set(this_thread, "call", call):
        result = run(function, *args, **kwargs)
    with pause.paused():
        call.tell(variables.count_in(call.handle) - before - call.told)
    if call.told:
        _settle()
    return result


hooks = SharedPatches(lambda patches: functions.around_compiled_calls(patches, _compiled_call))
