"""Gives the seeded random ops of a stage's Python function the numbers that its traced graph draws.

TensorFlow makes a function's random kernels anew for each iterator, and for each place that a dataset has in the
pipeline. So those are what a generator is kept by here.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Tensors, seeds
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.eager import divergence
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import planned_draws
from eagerdbg.op_callbacks.functions.planned_draws import Draw
from eagerdbg.op_callbacks.functions.random_ops import RandomStreams

__tracebackhide__ = True

T = TypeVar("T")


class PlannedCall:
    """The draws that one call of a stage's function has yet to make."""

    def __init__(self, name: Hashable, draws: list[Draw]) -> None:
        self.name = name
        self.pending = collections.deque(draws)
        #: False once the Python code has asked for a draw that the graph does not make.
        self.follows_graph = True
        #: How many functions of inner datasets it has made so far, by the line that made them.
        self.inner_functions: collections.Counter[Hashable] = collections.Counter()


class _Thread(threading.local):
    #: The number of the iterator that is calling Python.
    iterator: int | None = None
    #: Stands for the place of the calling stage in its pipeline.
    place: object = None
    call: PlannedCall | None = None


_thread = _Thread()


@functools.lru_cache(maxsize=4096)
def _generators(iterator: int, name: Hashable) -> RandomStreams:
    return RandomStreams()


def _with(name: str, value: object, function: Callable[..., T], *arguments: Any) -> T:
    outer = getattr(_thread, name)
    setattr(_thread, name, value)
    try:
        return function(*arguments)
    finally:
        setattr(_thread, name, outer)


def for_iterator(number: int, body: Callable[[Tensors], Tensors], tensors: Tensors) -> Tensors:
    """Call `body(tensors)` on behalf of the iterator with this number."""
    return _with("iterator", number, body, tensors)


def at_new_place(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with generators apart from those that its stage has at other places in the pipeline."""
    return functools.partial(_with, "place", object(), function)


def outside_plan(function: Callable[..., T]) -> Callable[..., T]:
    """For the body of a py_function, whose draws are not the graph's."""
    if _thread.call is None:
        return function
    return functools.partial(_with, "call", None, function)


def inner_name(line: Hashable) -> Hashable | None:
    """For a function of an inner dataset that is being built, a name that it has again for the next outer element."""
    call = _thread.call
    if call is None:
        return None
    call.inner_functions[line] += 1
    return call.name, line, call.inner_functions[line]


@contextlib.contextmanager
def planned(schedule: Schedule, inputs: Tensors, stage: int, inner: Hashable | None) -> Iterator[PlannedCall]:
    """In here, random ops give what `schedule` draws on these inputs.

    `stage` is the id of the function's stage, and `inner` its `inner_name`, if it has one.
    """
    name = inner or (stage, _thread.place)
    draws = []
    if _thread.iterator is not None:
        draws = planned_draws.draws_of(schedule, inputs, _generators(_thread.iterator, name))
    outer = _thread.call
    _thread.call = PlannedCall(name, draws)
    try:
        yield _thread.call
    finally:
        _thread.call = outer


def _fits(draw: Draw, op_type: str, inputs: list[Any]) -> bool:
    if draw.node.type != op_type:
        return False
    with pause.paused():
        pairs = zip(inputs, draw.inputs, strict=True)
        given = [tf.convert_to_tensor(value, dtype_hint=planned.dtype) for value, planned in pairs]
        return divergence.same_values(given, draw.inputs)


def _is_planned() -> bool:
    return _thread.call is not None and _thread.iterator is not None and tf.executing_eagerly()


def _next_draw(op_type: str, inputs: list[Any]) -> Tensors | None:
    call = _thread.call
    assert call is not None
    if not (call.pending and _fits(call.pending[0], op_type, inputs)):
        call.follows_graph = False
        return None
    draw = call.pending.popleft()
    if stream.listeners:
        stream.observe(op_type, draw.inputs, draw.node.attrs, draw.outputs)
    return draw.outputs


def install(patches: Patches) -> None:
    seeds.supply_draws(patches, _is_planned, _next_draw)
