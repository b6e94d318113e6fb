"""Runs a tf.function's Python body with the conversions that calling the tf.function would apply."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import (
    concrete_function,
    function_type_utils,
    polymorphic_function,
)

from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements
from eagerdbg._tf.types import TfFunction

Function = polymorphic_function.Function
_COMPILED_NAME = re.compile(r"__(?:inference|forward|backward)_+(.*?)(?:_\d+)+")
_GRAPH_ONLY = re.compile(r"eager execution is enabled|(?:compatible with|supported in|supported with) eager", re.I)
# Such as "numpy() is only available when eager execution is enabled", which says the opposite.
_EAGER_ONLY = re.compile(r"only (?:\w+ ){0,2}when eager execution is enabled")


def around_calls(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each call of a tf.function to `around(compiled_call, function, *args, **kwargs)`."""
    requirements.check(requirements.FUNCTIONS)
    patches.wrap(Function, "__call__", around)


def around_compiled_calls(patches: Patches, around: Callable[..., Any]) -> None:
    """Route each execution of a traced function to `around(run, concrete_function, *args, **kwargs)`."""
    patches.wrap(concrete_function.ConcreteFunction, "_call_flat", around)


def keep_from_autograph(*python_functions: Any) -> None:
    for function in python_functions:
        function.autograph_info__ = None


def compiled_name(op_type: str) -> str | None:
    """The name of the function that an op of this type calls, if it is such a call."""
    match = _COMPILED_NAME.fullmatch(op_type)
    return (match[1] or "function") if match else None


def has_python_body(function: TfFunction) -> bool:
    """False for a function from a SavedModel, and for those that TensorFlow makes because it needs a graph."""
    if type(function) is not Function:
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
        args, kwargs = bound.args, bound.kwargs
    # Containers are copied as in a trace, so the function cannot change the caller's.
    return tf.nest.map_structure(_argument, (args, kwargs))


def _result(value: Any) -> Any:
    if isinstance(value, bool | int | float | complex | str | bytes | np.ndarray | np.generic | tf.Variable):
        return tf.convert_to_tensor(value)
    return tf.convert_to_tensor(value) if hasattr(type(value), "__tf_tensor__") else value


def convert_result(result: Any) -> Any:
    return tf.nest.map_structure(_result, result)


def step_counters(function: Any) -> list[Any]:
    """The `iterations` variables of the Keras optimizers that a concrete function updates."""
    counters = vars(function).get("_eagerdbg_counters")
    if counters is None:
        counters = function._eagerdbg_counters = [
            variable
            for variable in function.graph.variables
            if variable.dtype.is_integer and re.search(r"(^|/)iteration:0$", variable.name)
        ]
    return counters
