"""Turns a traced function into plain data and back, with the line of each of its nodes."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function, function_type_utils
from tensorflow.python.ops import script_ops
from tensorflow.python.saved_model import function_deserialization

from eagerdbg._python import frames
from eagerdbg._tf.ops import functions, node_notes, saved_graphs
from eagerdbg._tf.ops.function_defs import FunctionDef, Library, NodeDef
from eagerdbg._tf.types import ConcreteFunction

#: From a file's name to its bytes.
Reader = Callable[[bytes], bytes]
_REPORTS = re.compile(r"Print(V2)?|Write\w*Summary|FlushSummaryWriter")


class SavedFunction(TypedDict):
    name: str
    #: A FunctionDefLibrary of it and all that it calls.
    library: bytes
    #: By function and node: its name scope, and its frames as [file, line, function], outermost first.
    nodes: dict[str, dict[str, dict[str, Any]]]


def _called(atomic: Any) -> Iterator[str]:
    yield atomic.name.decode()
    for child in atomic.children:
        yield from _called(child)


def _programs_frames(note: node_notes.NodeNote) -> list[list[str | int]]:
    """On another machine, ours would be taken for the user's."""
    return [list(entry) for entry in note.stack if frames.owner_of(entry[0]) is not frames.Owner.EAGERDBG]


def save(function: ConcreteFunction) -> SavedFunction:
    atomic = functions.atomic_of(function)
    known, library, nodes = Library(atomic), tf.compat.v1.GraphDef().library, dict[str, Any]()
    for name in dict.fromkeys(_called(atomic)):
        traced = known[name]
        library.function.append(traced.definition)
        notes = {node.definition.name: traced.notes.nodes.get(node.name) for node in traced.body.nodes}
        nodes[name] = {at: {"scope": n.scope, "stack": _programs_frames(n)} for at, n in notes.items() if n}
    return {"name": atomic.name.decode(), "library": library.SerializeToString(), "nodes": nodes}


def library_of(saved: SavedFunction) -> Any:
    return type(tf.compat.v1.GraphDef().library).FromString(saved["library"])


def _read_through_python(definition: FunctionDef, token: str) -> None:
    renamed = {}
    for node in definition.node_def:
        if node.op == "ReadFile":
            node.op, node.attr["token"].s = "PyFunc", token.encode()
            for attr in ("Tin", "Tout"):
                node.attr[attr].list.type.append(tf.string.as_datatype_enum)
            renamed[f"{node.name}:contents:0"] = f"{node.name}:output:0"
    for node in definition.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for result, name in list(definition.ret.items()):
        definition.ret[result] = renamed.get(name, name)


def _silence(node: NodeDef) -> None:
    """Makes a print or a summary do nothing."""
    if node.op == "Print":  # It passes its first input on.
        dtype = node.attr["T"].type
        node.op = "Identity"
        node.input[1:] = [name for name in node.input[1:] if name.startswith("^")]
        node.ClearField("attr")
        node.attr["T"].type = dtype
    else:
        node.op = "NoOp"
        node.input[:] = [name for name in node.input if name.startswith("^")]
        node.ClearField("attr")


def is_changed_by_loading(op_types: Iterable[str]) -> bool:
    """Whether a function with these ops reads a file, prints or writes a summary."""
    return any(op_type == "ReadFile" or _REPORTS.fullmatch(op_type) for op_type in op_types)


def load(saved: SavedFunction, read: Reader) -> ConcreteFunction:
    """It takes what it had captured as its last inputs.

    Where it would read a file, it calls `read`. Its prints and summaries are left out.
    """
    library = library_of(saved)

    def read_file(name: Any) -> bytes:
        return read(name if isinstance(name, bytes) else name.item())

    token = script_ops._py_funcs.insert(read_file)
    for definition in library.function:
        _read_through_python(definition, token)
        for node in definition.node_def:
            saved_graphs.detach(node)
            if _REPORTS.fullmatch(node.op):
                _silence(node)
    loaded = function_deserialization.load_function_def_library(library)
    for name, function in loaded.items():
        notes = {
            node: node_notes.NodeNote(tuple((str(f), int(n), str(c)) for f, n, c in note["stack"]), str(note["scope"]))
            for node, note in saved["nodes"][name].items()
        }
        node_notes.give(function.graph, notes)
    graph = loaded[saved["name"]].graph
    # TensorFlow holds a Python function weakly.
    graph._eagerdbg_held = read_file
    # As loaded, a function has no results.
    return concrete_function.ConcreteFunction.from_func_graph(graph, function_type_utils.derive_from_graph(graph), {})
