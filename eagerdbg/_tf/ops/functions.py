"""Runs a tf.function's Python body with the conversions that calling the tf.function would apply."""

import collections
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import (
    atomic_function,
    concrete_function,
    function_type_utils,
    polymorphic_function,
)
from tensorflow.python.framework import ops
from tensorflow.python.ops import handle_data_util

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches, unwrapped
from eagerdbg._tf import requirements
from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import ConcreteFunction, TfFunction, TfTensor

Function = polymorphic_function.Function
_KERAS_OPS = re.compile(r"keras[/\\]src[/\\]backend[/\\]tensorflow[/\\](?!trainer)")
_SPREAD = re.compile("CUSTOM|COMPOSITE")
_COMPILED_NAME = re.compile(r"__(?:inference|forward|backward)_+(.*?)(?:_\d+)+")
_GRAPH_ONLY = re.compile(
    r"eager execution is enabled|(?:compatible with|supported (?:in|with)|support pure) eager", re.I
)
# Such as "numpy() is only available when eager execution is enabled", which says the opposite.
_EAGER_ONLY = re.compile(r"only (?:\w+ ){0,2}when eager execution is enabled")


def around_calls(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each call of a tf.function to `around(compiled_call, function, *args, **kwargs)`."""
    requirements.check(requirements.FUNCTIONS)
    patches.wrap(Function, "__call__", around)


def around_compiled_calls(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each execution of a traced function to `around(run, concrete_function, *args, **kwargs)`."""
    patches.wrap(concrete_function.ConcreteFunction, "_call_flat", around)


def call_being_traced() -> tuple[TfFunction, tuple[Any, ...], dict[str, Any]] | None:
    """The outermost call of a tf.function on this thread, with its arguments. A hook would cost each step time."""
    code = inspect.unwrap(unwrapped(Function.__call__)).__code__
    found = None
    for frame in frames.stack_from(sys._getframe()):
        if frame.f_code is code:
            found = frame.f_locals["self"], frame.f_locals["args"], frame.f_locals["kwds"]
    return found


def keep_from_autograph(*python_functions: Any) -> None:
    for function in python_functions:
        function.autograph_info__ = None


def compiled_name(op_type: str) -> str | None:
    """The name of the function that an op of this type calls, if it is such a call."""
    match = _COMPILED_NAME.fullmatch(op_type)
    return (match[1] or "function") if match else None


def python_callable(function: TfFunction) -> object:
    """What was decorated. For a method, TensorFlow has a wrapper that holds the instance weakly."""
    decorated = function.python_function
    method = getattr(decorated, "__original_wrapped__", None)
    if isinstance(method, MethodType) and type(method.__self__).__name__ == "TfMethodTarget":
        instance = method.__self__.target  # type: ignore[attr-defined]
        return method.__func__ if instance is None else MethodType(method.__func__, instance)
    return decorated


def has_python_body(function: TfFunction) -> bool:
    """False for a function from a SavedModel, and for those that TensorFlow or Keras makes because it needs a graph."""
    if type(function) is not Function:
        return False
    code = getattr(inspect.unwrap(function.python_function), "__code__", None)
    if uses_xla(function) and code is not None and is_keras_workaround(code.co_filename):
        return False
    module = getattr(function.python_function, "__module__", None) or ""
    return not module.startswith("tensorflow.") or module.endswith(".mirrored_run")


def is_graph_only_error(error: BaseException) -> bool:
    """Whether TensorFlow raised this only because it is executing eagerly."""
    kinds = RuntimeError | AttributeError | NotImplementedError | TypeError
    return isinstance(error, kinds) and bool(_GRAPH_ONLY.search(_EAGER_ONLY.sub("", str(error))))


def _argument(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | np.generic)
    array_like = hasattr(value, "__array__") and not (tf.is_tensor(value) or hasattr(value, "__tf_tensor__"))
    return tf.constant(value.__array__()) if is_array or (array_like and not isinstance(value, type)) else value


def convert_arguments(function: TfFunction, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Raises what the tf.function would raise for arguments that do not fit its signature."""
    if function.input_signature is not None:
        bound = function_type_utils.canonicalize_function_inputs(
            args, kwargs, function._function_type, function._default_values
        )
        args = bound.args
        kwargs = bound.kwargs
    # Containers are copied as in a trace, so the function cannot change the caller's.
    return tf.nest.map_structure(_argument, (args, kwargs))


def _result(value: Any) -> Any:
    if isinstance(value, bool | int | float | complex | str | bytes | np.ndarray | np.generic | tf.Variable):
        return tf.convert_to_tensor(value)
    return tf.convert_to_tensor(value) if hasattr(type(value), "__tf_tensor__") else value


def convert_result(result: Any) -> Any:
    return tf.nest.map_structure(_result, result)


def _legacy_counters(graph: Any) -> list[Any]:
    """A legacy optimizer of tf_keras never reads its counter, so the graph has only its handle."""
    handles = [
        capture for capture in graph.external_captures if (tensors.variable_name(capture) or "").endswith("/iter")
    ]
    variables = [handle._parent_trackable() for handle in handles if hasattr(handle, "_parent_trackable")]
    return [variable for variable in variables if variable is not None and variable.dtype == tf.int64]


def step_counters(function: Any) -> list[Any]:
    """The `iterations` variables of the Keras optimizers that a concrete function updates."""
    counters = vars(function).get("_eagerdbg_counters")
    if counters is None:
        integers = [variable for variable in function.graph.variables if variable.dtype.is_integer]
        counters = [variable for variable in integers if re.search(r"(^|/)iteration:0$", variable.name)]
        counters = function._eagerdbg_counters = counters or _legacy_counters(function.graph)
    return counters


def around_executions(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each run of a definition, be it one made for a tape, to `around(run, atomic_function, *tensors)`."""
    patches.wrap(atomic_function.AtomicFunction, "call_flat", around)


def atomic_of(function: ConcreteFunction) -> Any:
    return function._inference_function


def call_atomic(function: Any, *inputs: TfTensor) -> list[TfTensor] | None:
    """Past all hooks of ours."""
    return unwrapped(atomic_function.AtomicFunction.call_flat)(function, *inputs)


def divert_for_good(function: Any, run: Callable[..., Any]) -> None:
    """Route this one atomic function to `run(call, function, *tensors)`, for as long as it lives."""

    class Diverted(atomic_function.AtomicFunction):
        __slots__ = ()

        def call_flat(self, *inputs: TfTensor) -> Any:
            return run(super().call_flat, self, *inputs)

    function.__class__ = Diverted


class _Substituting:
    """Stands for the runtime in one atomic function. That is below every hook, a recorder's included."""

    def __init__(self, runtime: Any, run: Callable[[list[TfTensor]], list[TfTensor]]) -> None:
        self.runtime = runtime
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self.runtime, name)

    def call_function(self, name: bytes, inputs: list[TfTensor], output_count: int) -> list[TfTensor] | None:
        return self._run(inputs) or None


def substitute(function: Any, run: Callable[[list[TfTensor]], list[TfTensor]] | None) -> None:
    """Have an atomic function's eager calls made by `run(inputs)`; with None, by the runtime again."""
    runtime = function._bound_context
    runtime = runtime.runtime if isinstance(runtime, _Substituting) else runtime
    function._bound_context = runtime if run is None else _Substituting(runtime, run)


def call_copy(name: str, inputs: list[TfTensor], output_count: int, originals: dict[str, str]) -> list[TfTensor]:
    """As TensorFlow calls a function. An error has the `originals` of the names of copied functions."""
    try:
        return context.context().call_function(name.encode(), inputs, output_count) or []
    except tf.errors.OpError as error:
        for copy, original in originals.items():
            error._message = error.message.replace(copy, original)
        raise


def structured(function: ConcreteFunction, outputs: list[TfTensor]) -> Any:
    """What the function returns, given its flat results."""
    return function.function_type.pack_output(outputs or None)


def notes_kept_with(function: Any) -> dict[str, Any]:
    """A place for notes on an atomic function, which takes neither attributes nor weak references."""
    graph = function.graph
    if not hasattr(graph, "_eagerdbg_functions"):
        graph._eagerdbg_functions = collections.defaultdict(dict)
    return graph._eagerdbg_functions[function.name]


def as_outputs_of(function: Any, outputs: list[TfTensor]) -> list[TfTensor] | None:
    """What the atomic function would have returned, given these tensors."""
    for output, kind in zip(outputs, function.function_type.flat_outputs, strict=True):
        if handle_data := kind.dtype._handle_data:
            handle_data_util.set_handle_data(output, handle_data.shape_inference)
    return outputs or None


def decorating_errors(function: Any) -> AbstractContextManager[None]:
    return atomic_function.InterpolateRuntimeError(function)


def is_trace_of(atomic: Any, function: TfFunction) -> bool:
    return atomic.graph.name == function._name


def uses_xla(function: TfFunction) -> bool:
    return bool(function._jit_compile)


def is_keras_workaround(file: str) -> bool:
    """Keras compiles some ops with XLA because their own kernels fail or overflow. It does that in these files."""
    return _KERAS_OPS.search(file) is not None


def are_eager(inputs: Sequence[object]) -> bool:
    return all(isinstance(given, ops.EagerTensor) for given in inputs)


def python_arguments(function: ConcreteFunction) -> dict[str, object]:
    """The plain numbers, strings and the like that it was traced for, by name."""
    kinds = {name: each.type_constraint for name, each in function.function_type.parameters.items()}
    literals = {name: kind.value for name, kind in kinds.items() if type(kind).__name__ == "Literal"}
    return {name: value for name, value in literals.items() if isinstance(value, bool | int | float | str | None)}


def name_of(function: TfFunction) -> str:
    return function._name.lstrip("_")


def only_initializes(function: ConcreteFunction) -> bool:
    """Whether it is what a tf.function runs before its first call, to set the variables that it has made."""
    return is_initializer(function.graph)


def is_initializer(graph: Any) -> bool:
    return bool(graph.name == "initialize_variables")


def has_special_inputs(inputs: Sequence[TfTensor]) -> bool:
    """Whether one of these, or what ops make here, is spread over devices, as a DTensor or a packed variable is."""
    devices = {tensor.device for tensor in inputs} | {context.context().device_name}
    return any(map(_SPREAD.search, devices))
