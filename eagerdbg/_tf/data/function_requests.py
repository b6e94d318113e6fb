"""Intercepts tf.data's tracing of a stage's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorflow.python.data.ops import structured_function

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Spec, call_notes, callers, datasets
from eagerdbg._tf.types import ConcreteFunction


@dataclass(frozen=True)
class Traced:
    input_spec: Spec
    output_spec: Spec
    graph_function: ConcreteFunction


@dataclass(frozen=True)
class FunctionRequest:
    """tf.data wants a function traced."""

    function: Any
    #: Such as "map" or "reduce".
    method: str
    is_for_reduce: bool
    input_spec: Spec
    #: Traces any function as the answer to this request.
    trace: Callable[[Any], Traced]

    @property
    def gives_int64(self) -> bool:
        """Whether tf.data has wrapped the user's function in one that turns its result into an int64 scalar."""
        wrappers = "key_func_wrapper", "window_size_func_wrapper"
        return callers.is_tf_data_function(self.function) and self.function.__name__ in wrappers


def leave_tracing_to(patches: Patches, answer: Callable[[FunctionRequest], None], wanted: Callable[[], bool]) -> None:
    def wrap(original: Any, wrapper: Any, func: Any, /, *args: Any, **kwargs: Any) -> None:
        given = call_notes.arguments_of(original, (wrapper, func, *args), kwargs)
        spec = given["dataset"].element_spec if given.get("dataset") is not None else given.get("input_structure")
        if spec is None or not wanted():
            return original(wrapper, func, *args, **kwargs)

        def trace(function: Any) -> Traced:
            with datasets.plain():
                original(wrapper, function, *args, **kwargs)
            graph_function = None if given.get("use_legacy_function") else wrapper.function
            return Traced(spec, wrapper.output_structure, graph_function)

        method = given["transformation_name"].removesuffix("()").rpartition(".")[2]
        answer(FunctionRequest(func, method, method == "reduce", spec, trace))

    patches.wrap(structured_function.StructuredFunctionWrapper, "__init__", wrap)
