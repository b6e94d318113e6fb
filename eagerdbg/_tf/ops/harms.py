"""Finds what in a library of functions is not known to be harmless."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow.python.saved_model import loader_impl

from eagerdbg._tf.ops import function_defs, harmless_ops
from eagerdbg._tf.ops.function_defs import NodeDef

_UNKNOWN = "is not known to be harmless"
#: Attributes that are harmless with these values only.
_CHOICES = {
    "output_stream": (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)"),
    "executor_type": (b"DEFAULT", b"SINGLE_THREADED_EXECUTOR"),
}
#: Loading takes the devices and the text out of these; see graphs/saving.py.
_CLEARED = "_class", "config_proto"
#: What TensorFlow notes on any node or function: names that it only compares or shows.
_LABELS = (
    "_XlaScope",
    "_XlaSharding",
    "_construction_context",
    "_gradient_op_type",
    "_implements",
    "_original_func_name",
    "_user_specified_name",
    "api_implements",
    "api_preferred_device",
    "func_name",
)
#: They name a function that is used only to take a gradient, and so need not be in the library.
_GRADIENT_NAMES = "forward_function_name", "backward_function_name"
#: They could make up the handle of any resource, on any device.
_MAKERS_OF_VALUES = {"Const": "dtype", "ParseTensor": "out_type"}
#: A SavedModel needs these to set up its variables and tables. They may read a file, and write none.
_RESTORING = frozenset(
    """DisableCopyOnRead HashTableV2 InitializeTableFromTextFileV2 InitializeTableV2 LookupTableImportV2
    MutableDenseHashTableV2 MutableHashTableOfTensorsV2 MutableHashTableV2 ReadFile RestoreV2 VarHandleOp
    VarIsInitializedOp""".split()
)


def _texts(value: Any) -> list[bytes]:
    return [text for text in (value.s, *value.list.s) if text]


def _is_harmless_text(op_type: str, name: str, value: Any) -> bool:
    if name in _CLEARED or name in harmless_ops.FREE_TEXT.get(op_type, ()):
        return True
    if name in _GRADIENT_NAMES:
        return function_defs.is_function(value.s.decode())
    choices = list(_CHOICES.get(name, ()))
    signature = op_def_registry.get(op_type)
    for attr in signature.attr if signature else ():
        if attr.name == name:
            choices += attr.allowed_values.list.s
            choices += _texts(attr.default_value)
    return set(_texts(value)) <= set(choices)


def _harms_in_attributes(op_type: str, attrs: Mapping[str, Any], functions: Collection[str]) -> Iterator[str]:
    """Numbers, shapes and dtypes are harmless. Text can be a path, and a function's name can be an op's."""
    for name, value in sorted(attrs.items()):
        if name in _LABELS:
            continue
        if _texts(value) and not _is_harmless_text(op_type, name, value):
            yield f"has {name}={_texts(value)[0][:200].decode(errors='replace')!r}, and so {_UNKNOWN}"
        for called in [value.func] if value.HasField("func") else value.list.func:
            if called.name not in functions:
                yield f"calls {called.name}, and so {_UNKNOWN}"
            yield from _harms_in_attributes("", called.attr, functions)


def _harms_in_node(node: NodeDef, functions: Collection[str], also_allowed: Collection[str]) -> Iterator[str]:
    if "PyFunc" in node.op:
        yield "calls Python"
    if node.op not in harmless_ops.FREE_TEXT and node.op not in functions and node.op not in also_allowed:
        yield _UNKNOWN
    dtype = node.attr.get(_MAKERS_OF_VALUES.get(node.op, ""))
    if dtype is not None and dtype.type == tf.resource.as_datatype_enum:
        yield "makes up the handle of a resource"
    yield from _harms_in_attributes(node.op, node.attr, functions)


def harms_in(library: Any, also_allowed: Collection[str] = ()) -> Iterator[str]:
    """Takes a FunctionDefLibrary, and gives phrases such as "the op PyFunc, which calls Python".

    Every function is looked at, whether anything calls it or not.
    """
    functions = {definition.signature.name for definition in library.function}
    for name in sorted(functions):
        if not function_defs.is_function(name):
            yield f"the function {name}, which has the name of an op"
    for gradient in (*library.gradient, *library.registered_gradients):
        if gradient.gradient_func not in functions:
            yield f"the gradient {gradient.gradient_func}, which {_UNKNOWN}"
    for definition in library.function:
        for harm in _harms_in_attributes("", definition.attr, functions):
            yield f"the function {definition.signature.name}, which {harm}"
        for node in definition.node_def:
            for harm in _harms_in_node(node, functions, also_allowed):
                yield f"the op {node.op}, which {harm}"


def _reaches_outside(node: NodeDef) -> bool:
    if node.op == "PrintV2":
        return "output_stream" in node.attr and node.attr["output_stream"].s not in _CHOICES["output_stream"]
    return node.op not in harmless_ops.FREE_TEXT and node.op not in _RESTORING


def harms_in_saved_model(folder: str) -> Iterator[str]:
    """The types of the ops that loading it or calling it may run, and that are not known to be harmless."""
    for meta_graph in loader_impl.parse_saved_model(folder).meta_graphs:
        graph = meta_graph.graph_def
        functions = {definition.signature.name: definition for definition in graph.library.function}
        # It holds the function that saves it, which is harmless while only the saver's node calls it.
        saver = meta_graph.saver_def.save_tensor_name.partition(":")[0]
        saving = {node.attr["f"].func.name for node in graph.node if node.name == saver and "f" in node.attr}
        saving -= meta_graph.object_graph_def.concrete_functions.keys()
        nodes = [node for node in graph.node if node.name != saver or not saving]
        nodes += [node for name in functions.keys() - saving for node in functions[name].node_def]
        for node in nodes:
            called = {node.op, *(one.name for value in node.attr.values() for one in (value.func, *value.list.func))}
            if called & saving or (node.op not in functions and _reaches_outside(node)):
                yield node.op
