"""Makes the runtime know a library of functions that was read from a file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import handle_data_util

from eagerdbg._tf.ops import function_defs, kernels
from eagerdbg._tf.ops.function_defs import FunctionDef, Library, NodeDef, TracedFunction
from eagerdbg._tf.types import Handle, Operation, TfTensor
from eagerdbg.graphs.copies import RuntimeFunction


def _references(node: NodeDef) -> Iterator[Any]:
    for attr in node.attr.values():
        yield from [attr.func] if attr.HasField("func") else attr.list.func


def names_called_by(definition: FunctionDef) -> Iterator[str]:
    for node in definition.node_def:
        yield from (each.name for each in _references(node))
        yield from [node.op] if function_defs.is_function(node.op) else []


def library_with(name: str) -> Any:
    """A FunctionDefLibrary of a function of the runtime, and of all that it calls."""
    library, names = tf.compat.v1.GraphDef().library, [name]
    for each in names:
        library.function.append(function_defs.definition_of(each))
        names += dict.fromkeys(called for called in names_called_by(library.function[-1]) if called not in names)
    return library


def parse_library(encoded: bytes) -> Any:
    return type(tf.compat.v1.GraphDef().library).FromString(encoded)


def _clear_text(message: Any) -> None:
    """Leaves the numbers and switches of a protocol buffer."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE and hasattr(value, "ListFields"):
            _clear_text(value)
        elif field.type in (field.TYPE_MESSAGE, field.TYPE_STRING, field.TYPE_BYTES):
            message.ClearField(field.name)


def detach(node: NodeDef) -> None:
    """Takes from a saved node the devices, addresses and plug-ins of the machine that it comes from."""
    node.device = ""
    node.attr.pop("_class", None)
    if "config_proto" in node.attr:
        config = tf.compat.v1.ConfigProto.FromString(node.attr["config_proto"].s)
        config.DiscardUnknownFields()
        _clear_text(config)
        node.attr["config_proto"].s = config.SerializeToString()


class LoadedLibrary(Library):
    """Its functions have new names, and run on whichever device is the default."""

    def __init__(self, definitions: Iterable[FunctionDef]) -> None:
        self._graphs, self._functions = {}, {}
        self._waiting = {each.signature.name: each for each in definitions}
        self._registered: dict[str, RuntimeFunction] = {}

    def loaded(self, old_name: str) -> TracedFunction:
        if old_name not in self._registered:
            definition = self._waiting.pop(old_name)
            for node in definition.node_def:
                detach(node)
                node.ClearField("experimental_type")  # Another release of TensorFlow may infer another.
                for called in _references(node):
                    called.name = self.loaded(called.name).name
                if function_defs.is_function(node.op):
                    node.op = self.loaded(node.op).name
            self._registered[old_name] = RuntimeFunction(definition)
        return self[self._registered[old_name].name]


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
        "Tin": value(list={"type": [each.dtype.as_datatype_enum for each in inputs]}),
        "Tout": value(list={"type": [each.as_datatype_enum for each in dtypes]}),
    }
    return tf.compat.v1.get_default_graph()._create_op_internal("StatefulPartitionedCall", inputs, dtypes, attrs=attrs)
