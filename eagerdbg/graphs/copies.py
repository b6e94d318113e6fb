"""Makes new runtime functions out of the nodes of traced ones."""

import secrets
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import FunctionDef, Node, TracedFunction
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg._tf.types import TfTensor


def _new_definition(**fields: object) -> FunctionDef:
    return tf.compat.v1.GraphDef().library.function.add(**fields)


def add_output(definition: FunctionDef, tensor: str, dtype: int) -> None:
    name = f"eagerdbg_output_{len(definition.signature.output_arg)}"
    definition.signature.output_arg.add(name=name, type=dtype)
    definition.ret[name] = tensor


def alone(node: Node, inputs: Sequence[TfTensor], xla: bool = False) -> RuntimeFunction:
    """A function of just this node."""
    definition = _new_definition(signature={"name": "eagerdbg_node", "is_stateful": node.stateful})
    copy = definition.node_def.add(name="node", op=node.type)
    for name, value in node.definition.attr.items():
        if name != "_class":
            copy.attr[name].CopyFrom(value)
    for number, tensor in enumerate(inputs):
        definition.signature.input_arg.add(name=f"input_{number}", type=tensor.dtype.as_datatype_enum)
        copy.input.append(f"input_{number}")
    for name, dtype in function_defs.outputs_of(copy):
        add_output(definition, name, dtype)
    definition.signature.control_output.append("ran")
    definition.control_ret["ran"] = copy.name
    if xla:
        definition.attr["_XlaMustCompile"].b = True
    return RuntimeFunction(definition)


def copy_of(function: TracedFunction) -> FunctionDef:
    definition = _new_definition()
    definition.CopyFrom(function.definition)
    return definition


def cut(function: TracedFunction, node_count: int, slots: Sequence[int]) -> RuntimeFunction:
    """The first nodes of a function, giving the tensors in these slots."""
    definition = copy_of(function)
    nodes = function.body.nodes[:node_count]
    for field in ("node_def", "ret", "control_ret"):
        definition.ClearField(field)
    for field in ("output_arg", "control_output"):
        definition.signature.ClearField(field)
    definition.node_def.extend(node.definition for node in nodes)
    outputs = {function.body.slots[each[0]]: each for n in nodes for each in function_defs.outputs_of(n.definition)}
    for slot in slots:
        add_output(definition, *outputs[slot])
    return RuntimeFunction(definition)


class SeededCopy:
    """A function whose random ops have been given seeds of chance, so that what they draw can be drawn again."""

    def __init__(self, function: TracedFunction, unseeded: dict[TracedFunction, list[Node]]) -> None:
        """`unseeded` has those ops, and an entry for each function on the way to one."""
        self._unseeded = unseeded
        self._library = function.library
        self._held: list[RuntimeFunction] = []
        self.function = self._library[self._seeded(function)]

    def _seeded(self, function: TracedFunction) -> str:
        """Each call has a copy of its own, since two ops with one seed would draw the same numbers."""
        definition = copy_of(function)
        wanted = {node.definition.name for node in self._unseeded[function]}
        leading = {each.name: each for each in self._unseeded}
        for node in definition.node_def:
            if node.name in wanted:
                node.attr["seed"].i, node.attr["seed2"].i = 1 + secrets.randbits(62), secrets.randbits(62)
            for called in function_defs.called_by(node):
                if called.name in leading:
                    called.name = self._seeded(leading[called.name])
        self._held.append(made := RuntimeFunction(definition))
        self._library.add_copy(made.name, function.name)
        return made.name
