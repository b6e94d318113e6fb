"""Puts one op callback on every thread.

TensorFlow keeps op callbacks per thread, and calls none for an op that raises. Every eager op passes through
one of two C functions, so wrappers around those add the callback to each thread that runs an op, and see errors.
"""

import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, execute
from tensorflow.python.framework import op_def_registry

from eagerdbg._python import signals
from eagerdbg._python.patches import Patches
from eagerdbg._tf import context_handle, messages, requirements
from eagerdbg._tf.ops import executors, kernels, pause, tensors
from eagerdbg._tf.types import Attrs, Graph, TfTensor

__tracebackhide__ = True

Callback = Callable[..., object]
#: Takes the state that one of our functions works on and that function, and gives one that does the same.
SpeedUp = Callable[[object, Callback], Callback]
# An OpError from the fast path comes from a callback, such as that of check_numerics, after the op has run.
_FAST_ERRORS = core._NotOkStatusException, UnicodeDecodeError
#: Called with an op's type, inputs, attrs (names and values in turn), outputs, the error it raised or None,
#: when it started, and its arguments as the caller gave them.
Observer = Callable[
    [str, Sequence[TfTensor], Attrs, Sequence[TfTensor], BaseException | None, float, Sequence[Any]], None
]


def _split_arguments(op_type: str, arguments: Sequence[Any]) -> tuple[list[Any], Sequence[Any]]:
    """The fast path takes an op's inputs, not yet converted, followed by its attrs."""
    definitions = op_def_registry.get(op_type).input_arg
    inputs: list[Any] = []
    for definition, argument in zip(definitions, arguments, strict=False):
        inputs += argument if definition.number_attr or definition.type_list_attr else [argument]
    return inputs, arguments[len(definitions) :]


def as_tensors(values: Sequence[object]) -> list[TfTensor]:
    """The inputs of an op that raised, converted as far as they can be."""
    hint = next((value.dtype for value in values if isinstance(value, tensors.EagerTensor)), None)
    converted = []
    for value in values:
        try:
            converted.append(tf.convert_to_tensor(value, dtype_hint=hint))
        except (TypeError, ValueError, tf.errors.OpError):
            converted.append(None)
    return [tensor for tensor in converted if isinstance(tensor, tensors.EagerTensor)]


class _Thread(threading.local):
    attached = False
    #: TensorFlow's own state of the thread, which has its name scope.
    eager_state: object = None
    #: The start time and the arguments of the op that is running.
    call: tuple[float, Sequence[Any]] = (0.0, ())
    #: Under asynchronous execution, the message of an op that has failed. The ops after it fail with the same.
    late: str | None = None

    def __init__(self, asynchrony: executors.Asynchrony) -> None:
        self.asynchrony = asynchrony


class FastPath(NamedTuple):
    """All that `run_fast` works with. `_native/fast_path.c` has the positions."""

    execute: Callback
    thread: _Thread
    attach: Callable[[], None]
    clock: Callable[[], float]
    errors: tuple[type[Exception], ...]
    failed: Callable[[str, Sequence[Any], Exception], None]


def install(patches: Patches, observe: Observer, speed_up_callback: SpeedUp, speed_up_fast_path: SpeedUp) -> None:
    """The first `speed_up` gets what we know of the thread, and the second a FastPath."""
    requirements.check(requirements.OP_STREAM)
    context_handle.hooks.hold(patches)
    asynchrony = executors.Asynchrony(patches)
    thread = _Thread(asynchrony)
    attached: dict[threading.Thread, list[Any]] = {}
    lock = threading.Lock()
    active = True
    fast_path = pywrap_tfe.TFE_Py_FastPathExecute
    slow_path = pywrap_tfe.TFE_Py_Execute

    def on_op(
        op_type: Any,
        inputs: Sequence[TfTensor],
        attrs: Attrs,
        outputs: Sequence[TfTensor],
        op_name: Any = None,
        graph: Graph = None,
    ) -> Any:
        if graph is not None:
            # TensorFlow hands what a callback returns to the next one, None included, and the last to its caller.
            return None if context.context().op_callbacks[-1] is callback else list(outputs)
        if pause.state.paused:
            return None
        op_type = op_type if type(op_type) is str else op_type.decode()
        if asynchrony.is_possible and (error := executors.late_error()):
            failed(op_type, inputs, attrs, error)
            thread.late = error.message
        else:
            thread.late = None
            observe(op_type, inputs, attrs, outputs, None, *thread.call)
        return None

    callback = speed_up_callback(thread, on_op)

    @signals.undisturbed
    def attach() -> None:
        with lock:
            for ended in [each for each in attached if not each.is_alive()]:
                del attached[ended]
            callbacks = context.context().op_callbacks
            if active and callback not in callbacks:
                # First in line, or tf.debugging.enable_check_numerics would raise before we saw the bad op.
                callbacks.insert(0, callback)
                attached[threading.current_thread()] = callbacks
                # Removing the last callback of a thread, as disable_check_numerics may, resets this for all threads.
                execute.execute = execute.execute_with_callbacks
        asynchrony.look_at_this_thread()
        thread.eager_state, thread.attached = context.context()._thread_local_data, True

    def failed(op_type: str, inputs: Sequence[TfTensor], attrs: Attrs, raised: Any) -> None:
        error = core._status_to_exception(raised) if isinstance(raised, core._NotOkStatusException) else raised
        end_of_data = isinstance(error, tf.errors.OutOfRangeError) and op_type.startswith(("IteratorGetNext", "__"))
        passed_on = messages.number_marked(error) is not None or (thread.late and thread.late in str(error))
        if not (end_of_data or passed_on):
            observe(op_type, inputs, attrs, (), error, thread.call[0], ())

    def failed_fast(op_type: str, arguments: Sequence[Any], status: Exception) -> None:
        if not context.context().invoking_op_callbacks:
            failed(op_type, *_split_arguments(op_type, arguments), status)

    def run_fast(ctx: Any, op_type: str, name: Any, *arguments: Any) -> Any:
        if not thread.attached:
            attach()
        outer, thread.call = thread.call, (perf_counter(), arguments)
        try:
            return fast_path(ctx, op_type, name, *arguments)
        except _FAST_ERRORS as status:
            failed_fast(op_type, arguments, status)
            raise
        finally:
            thread.call = outer

    def run_slow(
        handle: Any, device: Any, op_type: Any, inputs: Sequence[TfTensor], attrs: Attrs, output_count: int
    ) -> Any:
        if not thread.attached:
            attach()
        # On this path the callbacks run after we return.
        thread.call = (perf_counter(), ())
        try:
            return slow_path(handle, device, op_type, inputs, attrs, output_count)
        except (core._NotOkStatusException, *messages.OP_ERRORS) as status:
            if not context.context().invoking_op_callbacks:
                failed(tf.compat.as_str(op_type), inputs, attrs, status)
            raise

    def detach() -> None:
        nonlocal active
        with lock:
            active = False
            for callbacks in attached.values():
                if callback in callbacks:
                    callbacks.remove(callback)
        others = context.context().op_callbacks
        execute.execute = execute.execute_with_callbacks if others else execute.quick_execute

    patches.on_undo(detach)
    path = FastPath(fast_path, thread, attach, perf_counter, _FAST_ERRORS, failed_fast)
    patches.set(pywrap_tfe, "TFE_Py_FastPathExecute", speed_up_fast_path(path, run_fast))
    patches.set(pywrap_tfe, "TFE_Py_Execute", run_slow)
    execute.execute = execute.execute_with_callbacks


def change_results(patches: Patches, change: Callable[[TfTensor], TfTensor]) -> None:
    """Give the caller of each op `change(tensor)` in place of each result, eagerly or in a graph that we run."""

    def changed(original: Callable[..., Any], /, *arguments: Any) -> Any:
        results = original(*arguments)
        return tf.nest.map_structure(lambda one: change(one) if isinstance(one, tensors.EagerTensor) else one, results)

    patches.wrap(pywrap_tfe, "TFE_Py_FastPathExecute", changed)
    patches.wrap(kernels, "run", changed)


def name_scope() -> str:
    return context.context()._thread_local_data.scope_name


def requested_device() -> str:
    return context.context().device_name


def is_op_type(name: str) -> bool:
    return name.isidentifier() and op_def_registry.get(name) is not None


def is_tensorflows_thread() -> bool:
    """Whether TensorFlow started this thread, to work for another that waits for it."""
    return is_replica_thread() or type(threading.current_thread()).__name__ == "_DummyThread"


def is_replica_thread() -> bool:
    return type(threading.current_thread()).__name__ == "_MirroredReplicaThread"
