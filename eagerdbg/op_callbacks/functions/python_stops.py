"""Runs a tf.function's Python body in place of its graph, if the user wants to stop in it."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from eagerdbg._python import frames, line_breakpoints, muting, notices, references
from eagerdbg._python.patches import Patches
from eagerdbg._tf.ops import functions, op_hook, tracing
from eagerdbg._tf.ops.function_defs import AtomicFunction
from eagerdbg._tf.types import Graph, TfFunction
from eagerdbg.errors import DivergenceWarning
from eagerdbg.graphs.schedule import Schedule
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace import events
from eagerdbg.trace.settings import Functions

__tracebackhide__ = True

_STOPPED = "_eagerdbg_stopped"


class _NeedsPython(Exception):
    """Leaves TensorFlow's call of a function after the tracing, and before any op has run."""


class _Thread(threading.local):
    calling: TfFunction | None = None
    #: While a function is traced, an entry for each stop that was passed over.
    skipped: Sequence[bool] = ()


_thread = _Thread()
_own_code: weakref.WeakKeyDictionary[TfFunction | Schedule, line_breakpoints.Code] = weakref.WeakKeyDictionary()
_warned: weakref.WeakSet[TfFunction] = weakref.WeakSet()


def _holds_a_stop(owner: TfFunction | Schedule, lines: Callable[[], Iterable[tuple[str, int]]]) -> bool:
    if owner not in _own_code:
        users = {(file, line) for file, line in lines() if frames.owner_of(file) is frames.Owner.USER}
        _own_code[owner] = line_breakpoints.Code.around(users)
    return _own_code[owner].has_stop()


def _first_lines(function: TfFunction) -> list[tuple[str, int]]:
    reached = references.functions_reachable(function.python_function)
    return [(each.__code__.co_filename, each.__code__.co_firstlineno) for each in reached]


def _lines_of_nodes(schedule: Schedule) -> set[tuple[str, int]]:
    nodes = (planned for called in schedule.all_called for planned in called.nodes)
    return {entry[:2] for planned in nodes for entry in planned.note.stack}


def leave_for_python_body(function: AtomicFunction, schedule: Schedule) -> None:
    """Called when a graph is about to run. Tracing finds the code that no search by names does, such as a layer's."""
    calling = _thread.calling
    if calling is None or not functions.is_trace_of(function, calling):
        return
    _thread.calling = None
    stopped = any(hasattr(called.function.graph, _STOPPED) for called in schedule.all_called)
    if stopped or _holds_a_stop(schedule, functools.partial(_lines_of_nodes, schedule)):
        raise _NeedsPython


def _marked_if_stopped(trace: Callable[[], Graph]) -> Graph:
    """A function that is traced inside another gets its own mark, as the other's Python body will call it."""
    before = len(_thread.skipped)
    graph = trace()
    if len(_thread.skipped) > before:
        setattr(graph, _STOPPED, True)
    return graph


def _trace(trace: Callable[[], Graph]) -> Graph:
    """A stop during the tracing would show tensors that have no values."""
    if _thread.calling is None:
        return _marked_if_stopped(trace)
    with Patches() as patches:
        patches.set(_thread, "calling", None)
        patches.set(_thread, "skipped", patches.enter_context(muting.stops_skipped(op_hook.is_replica_thread)))
        return _marked_if_stopped(trace)


def _warn(function: TfFunction) -> None:
    # Inside a Python body, the warning about the outer function has said it.
    if function not in _warned and not this_thread.inlined:
        _warned.add(function)
        text = (
            f"{function.name} runs its Python body in place of its traced graph, as it holds a breakpoint, which is "
            "to show real values. Its Python side effects happen at every call, and its seeded random ops draw other "
            "values."
        )
        stream.event(events.Notice(text))
        notices.warn(text, DivergenceWarning)


def _call(compiled: Callable[..., Any], function: TfFunction, /, *args: Any, **kwargs: Any) -> Any:
    if python_body.wanted_functions() is not Functions.TRACED or not python_body.can_run(function):
        return compiled(function, *args, **kwargs)
    if not _holds_a_stop(function, functools.partial(_first_lines, function)):
        outer, _thread.calling = _thread.calling, function
        try:
            return compiled(function, *args, **kwargs)
        except _NeedsPython:
            pass
        finally:
            _thread.calling = outer
    _warn(function)
    return python_body.run(compiled, function, args, kwargs, warned=True)


def install(patches: Patches) -> None:
    functions.around_calls(patches, _call)
    tracing.around_tracing(patches, _trace)
