"""Makes TensorFlow's runtime know functions and variables that no `tf.function` or `tf.Variable` stands behind."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import concrete_function, function_type_utils
from tensorflow.python.ops import handle_data_util, script_ops
from tensorflow.python.saved_model import function_deserialization

from eagerdbg._tf.ops import kernels
from eagerdbg._tf.ops.function_defs import FunctionDef
from eagerdbg._tf.types import ConcreteFunction, Graph, Handle, Operation, TfTensor

_numbers = itertools.count()


class RuntimeFunction:
    """Has a name of its own, and so kernels of its own. The runtime knows it for as long as this object lives."""

    def __init__(self, definition: FunctionDef) -> None:
        self.name = definition.signature.name = f"{definition.signature.name}_{next(_numbers)}"
        self._output_count = len(definition.signature.output_arg)
        context.context().add_function_def(definition)
        kernels.release_with(self, context.context().remove_function, self.name)

    def __call__(self, inputs: Sequence[TfTensor], device: str = "") -> list[TfTensor]:
        return kernels.call_function(self.name, inputs, self._output_count, device)


def python_token(function: Callable[..., Any]) -> str:
    """What a PyFunc node needs to call this function. TensorFlow holds the function weakly."""
    return script_ops._py_funcs.insert(function)


def graphs_of(library: Any) -> dict[str, Graph]:
    """Takes a FunctionDefLibrary, and gives a graph for each function in it, by its old name."""
    loaded = function_deserialization.load_function_def_library(library)
    return {name: function.graph for name, function in loaded.items()}


def concrete(graph: Graph, held: object) -> ConcreteFunction:
    """A function of such a graph, which keeps `held` alive. As TensorFlow loads one, it has no results."""
    graph._eagerdbg_held = held
    return concrete_function.ConcreteFunction.from_func_graph(graph, function_type_utils.derive_from_graph(graph), {})


def named_variable(value: TfTensor, name: str) -> Handle:
    """No strategy, checkpoint or variable creator learns of it, and any text will do as its name."""
    handle = kernels.new_variable(value, value.dtype.as_datatype_enum, value)
    handle_data_util.set_handle_data(handle, handle_data_util.create_handle_data(value.shape, value.dtype))
    handle._name = f"{name}:0"
    return handle


def call_in_graph(name: str, inputs: Sequence[TfTensor], dtypes: Sequence[tf.DType]) -> Operation:
    """A node of the default graph, which need not know the function yet."""
    value = tf.compat.v1.AttrValue
    attrs = {
        "f": value(func={"name": name}),
        "Tin": value(list={"type": [given.dtype.as_datatype_enum for given in inputs]}),
        "Tout": value(list={"type": [dtype.as_datatype_enum for dtype in dtypes]}),
    }
    return tf.compat.v1.get_default_graph()._create_op_internal("StatefulPartitionedCall", inputs, dtypes, attrs=attrs)
