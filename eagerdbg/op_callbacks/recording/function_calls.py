"""Notes when the user's tf.functions are traced, and when one runs on Python values that have changed since."""

import dataclasses
import weakref
import zlib
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames, named_values
from eagerdbg._python.named_values import Body, NamedValues
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, tensors
from eagerdbg._tf.types import TfFunction
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import events

__tracebackhide__ = True

_TRACES_NOTED = 50
_MAX_TEXT = 40
_VALUES_HASHED = 64


def describe(value: object) -> str | None:
    """For the values that tracing turns into constants."""
    kind = type(value)
    if issubclass(kind, bool | int | float | np.number | np.bool_):
        return str(value)[:_MAX_TEXT]
    if kind is str:
        return repr(value)[:_MAX_TEXT]
    array: Any = value
    if kind is tensors.EagerTensor:
        if array.shape.num_elements() != 1:
            return f"tensor number {tensors.id_of(array)}"
        array = tensors.as_array(array)
    if type(array) is not np.ndarray or array.dtype.kind not in "fiub":
        return None
    if array.size == 1:
        return str(array.flat[0])
    return f"an array {list(array.shape)} with checksum {zlib.crc32(array.flat[:_VALUES_HASHED].tobytes()):08x}"


def tell_changes(recorder: Recorder, function: str, values: NamedValues) -> None:
    for change in values.changes():
        recorder.on_event(events.ValueChanged(function, change.place, change.name, change.before, change.now))


def _argument(value: object) -> tuple[str, str]:
    if isinstance(value, tf.Tensor | np.ndarray | np.generic):
        return "tensor", f"{value.dtype.name}{list(value.shape)}"
    if isinstance(value, list | tuple | dict):
        parts = list(map(_argument, list(value.values() if isinstance(value, dict) else value)[:_VALUES_HASHED]))
        kind = "tensor" if parts and all(part[0] == "tensor" for part in parts) else "python"
        return kind, f"{type(value).__name__} of {len(value)}: {', '.join(text for _, text in parts)}"[:200]
    return "python", describe(value) or f"{type(value).__name__} at {id(value):#x}"


def users_body(function: TfFunction) -> Body | None:
    """The Python function with its `self`, if it is the user's."""
    return next(iter(named_values.users_functions(functions.python_callable(function))), None)


def traced(
    body: Body, calls: int, traces: int, is_new: bool, args: Any, kwargs: dict[str, Any]
) -> events.FunctionTraced:
    code = body[0].__code__
    names = code.co_varnames[body[1] is not None : code.co_argcount]
    given = {names[at] if at < len(names) else f"number {at + 1}": value for at, value in enumerate(args)} | kwargs
    arguments = [(name, *_argument(value)) for name, value in given.items()]
    place = code.co_filename, code.co_firstlineno
    return events.FunctionTraced(code.co_name, place, frames.user_line(), calls, traces, is_new, arguments)


@dataclasses.dataclass
class _Counts:
    calls: int = 0
    traces: int = 0


class _Calls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._counts: dict[CodeType, _Counts] = {}
        self._values: weakref.WeakKeyDictionary[TfFunction, NamedValues] = weakref.WeakKeyDictionary()

    def call(self, run: Callable[..., Any], function: TfFunction, /, *args: Any, **kwargs: Any) -> Any:
        before = function.experimental_get_tracing_count()
        result = run(function, *args, **kwargs)
        if tf.executing_eagerly():
            self._note(function, before, args, kwargs)
        return result

    @stream.shielded
    def _note(self, function: TfFunction, traces_before: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        body = users_body(function)
        if body is None:
            return
        counts = self._counts.setdefault(body[0].__code__, _Counts())
        counts.calls += 1
        if function.experimental_get_tracing_count() > traces_before:
            counts.traces += 1
            self._values[function] = NamedValues([body], describe)
            if counts.traces <= _TRACES_NOTED or not counts.traces & (counts.traces - 1):
                self._recorder.on_event(traced(body, counts.calls, counts.traces, not traces_before, args, kwargs))
        elif function in self._values:
            tell_changes(self._recorder, body[0].__name__, self._values[function])

    def finish(self) -> None:
        for code, counts in self._counts.items():
            if counts.traces > 1:
                place = code.co_filename, code.co_firstlineno
                self._recorder.on_event(events.FunctionCalls(place, counts.calls, counts.traces))


def install(recorder: Recorder, patches: Patches) -> None:
    calls = _Calls(recorder)
    patches.on_undo(calls.finish)
    functions.around_calls(patches, calls.call)
