"""Runs a tf.function's Python body eagerly, where a listener or a pipeline stage wants that."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg._python import notices, references
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.ops import functions, pause, xla_kernels, xla_random
from eagerdbg._tf.types import TfFunction
from eagerdbg.errors import DivergenceWarning
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.thread_state import this_thread
from eagerdbg.trace.settings import Functions
from eagerdbg.training import function_adapter

_needs_graph: weakref.WeakKeyDictionary[TfFunction, bool] = weakref.WeakKeyDictionary()
_warned_of_seeds: weakref.WeakSet[TfFunction] = weakref.WeakSet()


def _calls_graph_only_api(python_function: Any) -> bool:
    """Looks for tf.gradients ahead of time: by the time it raises, the function may have had effects."""
    for function in filter(references.is_users, references.functions_reachable(python_function)):
        values = list(references.values_read_by(function).values())
        attributes = references.names_in(function.__code__).attributes
        for name in ("gradients", "hessians"):
            api = getattr(tf, name), getattr(tf.compat.v1, name)
            through_module = name in attributes and any(v is tf or v is tf.compat.v1 for v in values)
            if through_module or any(value is each for value in values for each in api):
                return True
    return False


def wanted_functions() -> Functions:
    """How a tf.function that is called now is to be run."""
    if pause.state.paused or not tf.executing_eagerly():
        return Functions.OPAQUE
    wanted = {listener.functions for listener in stream.listeners if listener.listening}
    if this_thread.stage_call is not None or Functions.OP_BY_OP in wanted:
        return Functions.OP_BY_OP
    return Functions.TRACED if Functions.TRACED in wanted else Functions.OPAQUE


def can_run(function: TfFunction) -> bool:
    if function not in _needs_graph:
        has_body = functions.has_python_body(function)
        _needs_graph[function] = not has_body or _calls_graph_only_api(function.python_function)
    return not (_needs_graph[function] or tf.config.functions_run_eagerly())


def _call(compiled: Callable[..., Any], function: TfFunction, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if wanted_functions() is not Functions.OP_BY_OP or not can_run(function):
        return compiled(function, *args, **kwargs)
    return run(compiled, function, args, kwargs)


def run(compiled: Callable[..., Any], function: TfFunction, args: Any, kwargs: Any, warned: bool = False) -> Any:
    """`compiled` takes over if the body turns out to need a graph. `warned` says that the user knows of its draws."""
    __tracebackhide__ = True
    if warned:
        _warned_of_seeds.add(function)
    converted_args, converted_kwargs = functions.convert_arguments(function, args, kwargs)
    updates = this_thread.updates
    outer = this_thread.inlined
    this_thread.inlined += (function,)
    try:
        with function_adapter.in_function():
            return functions.convert_result(function.python_function(*converted_args, **converted_kwargs))
    except Exception as error:
        if not functions.is_graph_only_error(error):
            raise
        _needs_graph[function] = True
        if this_thread.updates != updates:
            error.add_note(
                f"eagerdbg: the Python body of {function.name} cannot run eagerly, and had changed state before that "
                'showed. Record with --functions traced (in Python, functions="traced").'
            )
            raise
    finally:
        this_thread.inlined = outer
    return compiled(function, *args, **kwargs)


def warn_of_seeded_op(op_type: str) -> None:
    """A seeded random op has run; in a Python body, that gives other values than the compiled op."""
    inlined = this_thread.inlined
    if inlined and this_thread.stage_call is None and inlined[0] not in _warned_of_seeds:
        _warned_of_seeds.add(inlined[0])
        notices.warn(
            f"{inlined[-1].name} runs its Python body while it is recorded, so its seeded {op_type} draws other "
            'values than it does compiled. Use stateless random ops, or record with functions="traced".',
            DivergenceWarning,
        )


def _is_meant_for_xla() -> bool:
    return any(map(functions.uses_xla, this_thread.inlined)) and tf.executing_eagerly()


def _is_not_our_doing(record: logging.LogRecord) -> bool:
    """A strategy that runs eagerly tells the user to use the tf.function that they are using."""
    return not (this_thread.inlined and "eagerly has significant overhead" in str(record.msg))


def _install(patches: Patches) -> None:
    functions.around_calls(patches, _call)
    xla_random.compile_each(patches, _is_meant_for_xla, stream.observe)
    xla_kernels.fall_back(patches, _is_meant_for_xla)
    logger = logging.getLogger("tensorflow")
    logger.addFilter(_is_not_our_doing)
    patches.on_undo(lambda: logger.removeFilter(_is_not_our_doing))


hooks = SharedPatches(_install)
