"""Changes the nodes of a copy of a traced function."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import TracedFunction
from eagerdbg._tf.ops.runtime_functions import RuntimeFunction
from eagerdbg.graphs import copies

#: A tensor's name in the definition, and its dtype.
Output = tuple[str, int]


def _set_attr(attr: tf.compat.v1.AttrValue, value: Any) -> None:
    match value:
        case tf.DType():
            attr.type = value.as_datatype_enum
        case tf.TensorShape():
            attr.shape.CopyFrom(value.as_proto())
        case int():
            attr.i = value
        case str():
            attr.s = value.encode()
        case [tf.DType(), *_]:
            attr.list.type.extend(each.as_datatype_enum for each in value)
        case [tf.TensorShape(), *_]:
            attr.list.shape.extend(each.as_proto() for each in value)
        case _:
            attr.tensor.CopyFrom(value)


def dtypes_of(outputs: Sequence[Output]) -> list[tf.DType]:
    return [tf.as_dtype(dtype) for _, dtype in outputs]


class FunctionEdit:
    def __init__(self, function: TracedFunction) -> None:
        self._definition = copies.copy_of(function)
        self._own = {node.name: node for node in self._definition.node_def}
        self._numbers = itertools.count()
        self._renamed: dict[str, str] = {}

    def arguments(self) -> list[Output]:
        return [(argument.name, argument.type) for argument in self._definition.signature.input_arg]

    def outputs(self, node: str) -> list[Output]:
        return list(function_defs.outputs_of(self._own[node]))

    def inputs(self, node: str) -> list[str]:
        return [name for name in self._own[node].input if not name.startswith("^")]

    def add(self, op: str, inputs: Sequence[str] = (), device: str = "", **attrs: object) -> list[str]:
        """The new node's outputs, followed by the input that makes another node wait for it."""
        node = self._definition.node_def.add(name=f"eagerdbg_{next(self._numbers)}", op=op, input=inputs, device=device)
        for name, value in attrs.items():
            _set_attr(node.attr[name], value)
        return [*(name for name, _ in function_defs.outputs_of(node)), f"^{node.name}"]

    def constant(self, value: object, dtype: tf.DType, device: str = "") -> str:
        return self.add("Const", device=device, dtype=dtype, value=tf.make_tensor_proto(value, dtype))[0]

    def must_run(self, wait: str) -> None:
        name = wait.removeprefix("^")
        self._definition.signature.control_output.append(name)
        self._definition.control_ret[name] = name
        self._definition.signature.is_stateful = True

    def replace_uses(self, old: Sequence[Output], new: Sequence[str]) -> None:
        """In the function's own nodes and results."""
        self._renamed.update(zip((name for name, _ in old), new, strict=False))

    def empty(self, node: str, waits_for_inputs: bool = True) -> str:
        """Make a node do nothing, in its old turn. Gives the input that waits for it."""
        own = self._own[node]
        sources = [name.removeprefix("^").partition(":")[0] for name in own.input if waits_for_inputs or name[0] == "^"]
        own.op, own.input[:] = "NoOp", [f"^{name}" for name in dict.fromkeys(sources) if name in self._own]
        for field in ("attr", "experimental_type"):
            own.ClearField(field)
        return f"^{node}"

    def turn_into_call(self, node: str, function: str) -> None:
        """The function has to take the node's inputs, and give its outputs."""
        own = self._own[node]
        outputs = self.outputs(node)
        input_dtypes = function_defs.input_dtypes(own)
        own.op = "StatefulPartitionedCall"
        for field in ("attr", "experimental_type"):
            own.ClearField(field)
        own.attr["f"].func.name = function
        own.attr["Tin"].list.type.extend(input_dtypes)
        own.attr["Tout"].list.SetInParent()
        own.attr["Tout"].list.type.extend(dtype for _, dtype in outputs)
        self.replace_uses(outputs, [name for name, _ in self.outputs(node)])

    def call_instead(self, node: str, old: str, new: str) -> None:
        own = self._own[node]
        if own.op == old:
            own.op = new
        for called in function_defs.called_by(own):
            if called.name == old:
                called.name = new
        if "parallel_iterations" in own.attr:  # Turns that overlap would reach added nodes out of order.
            own.attr["parallel_iterations"].i = 1

    def add_result(self, tensor: str, dtype: tf.DType) -> None:
        copies.add_output(self._definition, tensor, dtype.as_datatype_enum)

    def take_added_result(self, call: str, dtype: tf.DType) -> str:
        """Of a node that calls a function to which a result was added."""
        own = self._own[call]
        own.attr["Tout"].list.type.append(dtype.as_datatype_enum)
        own.attr.pop("_output_shapes", None)
        return self.outputs(call)[-1][0]

    def finish(self) -> RuntimeFunction:
        for node in self._own.values():
            node.input[:] = [self._renamed.get(name, name) for name in node.input]
        for result, name in list(self._definition.ret.items()):
            self._definition.ret[result] = self._renamed.get(name, name)
        return RuntimeFunction(self._definition)

    def current(self, tensor: str) -> str:
        """The name that an added node has to use for one of the function's own tensors."""
        return self._renamed.get(tensor, tensor)
