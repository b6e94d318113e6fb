"""Turns traced functions into a library that can be stored, and makes a stored library fit to run here."""

import collections
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import tensorflow as tf

from eagerdbg._tf.ops import function_defs, functions, node_notes, runtime_functions
from eagerdbg._tf.ops.function_defs import FunctionDef, Library, NodeDef, TracedFunction
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg._tf.types import ConcreteFunction
from eagerdbg.graphs import effects, schedule
from eagerdbg.graphs.effects import Effect

#: From a file's name to its bytes.
Reader = Callable[[bytes], bytes]


def names_called_by(definition: FunctionDef) -> Iterator[str]:
    for node in definition.node_def:
        yield from (called.name for called in function_defs.called_by(node))
        yield from [node.op] if function_defs.is_function(node.op) else []


def library_with(name: str) -> Any:
    """A FunctionDefLibrary of a function of the runtime, and of all that it calls."""
    library = tf.compat.v1.GraphDef().library
    names = [name]
    for current in names:
        library.function.append(function_defs.definition_of(current))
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
        self._graphs = {}
        self._functions = {}
        self._waiting = {definition.signature.name: definition for definition in definitions}
        self._registered: dict[str, RuntimeFunction] = {}

    def loaded(self, old_name: str) -> TracedFunction:
        if old_name not in self._registered:
            definition = self._waiting.pop(old_name)
            for node in definition.node_def:
                detach(node)
                node.ClearField("experimental_type")  # Another release of TensorFlow may infer another.
                for called in function_defs.called_by(node):
                    called.name = self.loaded(called.name).name
                if function_defs.is_function(node.op):
                    node.op = self.loaded(node.op).name
            self._registered[old_name] = RuntimeFunction(definition)
        return self[self._registered[old_name].name]


class SavedFunction(TypedDict):
    """The function of a pipeline's stage, as plain data."""

    name: str
    #: A FunctionDefLibrary of it and all that it calls.
    library: bytes
    #: By function and node: its name scope, and its frames as [file, line, function], outermost first.
    nodes: dict[str, dict[str, dict[str, Any]]]


def save(function: ConcreteFunction) -> SavedFunction:
    atomic = functions.atomic_of(function)
    name = function_defs.name_of(atomic)
    library = library_with(name)
    known = Library(atomic)
    nodes: dict[str, Any] = {}
    for definition in library.function:
        traced = known[definition.signature.name]
        nodes[traced.name] = {}
        for node in traced.body.nodes:
            if note := traced.notes.nodes.get(node.name):
                stack = [list(frame) for frame in schedule.frames_of(note)]
                nodes[traced.name][node.definition.name] = {"scope": note.scope, "stack": stack}
    return {"name": name, "library": library.SerializeToString(), "nodes": nodes}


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


def _draws(op_type: str) -> bool:
    return effects.listed(op_type) is Effect.RANDOM


def is_changed_by_loading(op_types: Iterable[str]) -> bool:
    """Whether a function with these ops reads a file, prints, writes a summary or draws at random."""
    return any(op_type == "ReadFile" or effects.prints(op_type) or _draws(op_type) for op_type in op_types)


def load(saved: SavedFunction, read: Reader, seeded: collections.Counter[str]) -> ConcreteFunction:
    """It takes what it had captured as its last inputs.

    Where it would read a file, it calls `read`. Its prints and summaries are left out. The n-th random op of a
    type gets the seed n, as counted in `seeded`, so that two versions of a pipeline draw the same numbers.
    """
    library = parse_library(saved["library"])

    def read_file(name: Any) -> bytes:
        return read(name if isinstance(name, bytes) else name.item())

    token = runtime_functions.python_token(read_file)
    for definition in library.function:
        _read_through_python(definition, token)
        for node in definition.node_def:
            detach(node)
            if effects.prints(node.op):
                _silence(node)
            elif _draws(node.op):
                seeded[node.op] += 1
                node.attr["seed"].i = seeded[node.op]
                node.attr["seed2"].i = zlib.crc32(node.op.encode())
    graphs = runtime_functions.graphs_of(library)
    for name, graph in graphs.items():
        notes = {}
        for node, note in saved["nodes"][name].items():
            stack = tuple((str(file), int(line), str(code)) for file, line, code in note["stack"])
            notes[node] = node_notes.NodeNote(stack, str(note["scope"]))
        node_notes.give(graph, notes)
    return runtime_functions.concrete(graphs[saved["name"]], held=read_file)
