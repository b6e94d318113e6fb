"""Makes new functions from the graph of a traced tf.data function, without running its Python code again."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import handle_data_util

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import Specs
from eagerdbg._tf.types import ConcreteFunction, Operation, TfTensor

#: The copy of each tensor, by the `id` of the original.
Copies = dict[int, TfTensor]
# Stateful only so that Grappler leaves them alone.
_NEEDS_POOL = re.compile(r"^(Stateless)?(If|While|Case)$|PartitionedCall$|PyFunc|Dataset")


def results(function: ConcreteFunction) -> Tensors:
    """What a function returns, without the Identity that tracing puts after each."""
    return [output.op.inputs[0] if output.op.type == "Identity" else output for output in function.graph.outputs]


def specs_of(tensors: Iterable[TfTensor]) -> Specs:
    return tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)


def parameters(function: ConcreteFunction) -> Tensors:
    """Its placeholders, but for those of captured tensors."""
    inputs = function.graph.inputs
    return inputs[: len(inputs) - len(function.captured_inputs)]


def _copy_nodes(nodes: Sequence[Operation], copies: Copies) -> None:
    graph = tf.compat.v1.get_default_graph()
    made = dict[str, Operation]()
    for called in nodes[0].graph._functions.values() if nodes else ():
        graph._add_function_recursive(called)
    for node in nodes:
        if node.type == "Placeholder":
            continue
        inputs = [copies[id(tensor)] for tensor in node.inputs]
        attrs = {name: value for name, value in node.node_def.attr.items() if name != "_class"}
        after = [made[control.name] for control in node.control_inputs if control.name in made]
        with graph.control_dependencies(after), graph.device(node.device or None):
            dtypes = [output.dtype for output in node.outputs]
            made[node.name] = graph._create_op_internal(node.type, inputs, dtypes, name=node.name, attrs=attrs)
        for output, new in zip(node.outputs, made[node.name].outputs, strict=True):
            new.set_shape(output.shape)
            handle_data_util.copy_handle_data(output, new)
            copies[id(output)] = new


def copy_body(function: ConcreteFunction, inputs: Tensors) -> Copies:
    """Put a function's nodes into the graph being traced. `inputs` ends with what stands for its captured tensors."""
    graph = tf.compat.v1.get_default_graph()
    copies = Copies()
    for placeholder, given in zip(function.graph.inputs, inputs, strict=True):
        copies[id(placeholder)] = graph.capture(given)
        handle_data_util.copy_handle_data(placeholder, copies[id(placeholder)])
    exits = {output.op.name for output in function.graph.outputs if output.op.type == "Identity"}
    _copy_nodes([node for node in function.graph.get_operations() if node.name not in exits], copies)
    return copies


def copy_call(function: ConcreteFunction, inputs: Tensors) -> tuple[Tensors, list[Any]]:
    """As `copy_body`. Gives the results, and what has to have run for the call to be over."""
    graph = tf.compat.v1.get_default_graph()
    start = len(graph.get_operations())
    copies = copy_body(function, inputs)
    given = [copies[id(result)] for result in results(function)]
    return given, [*given, *(node for node in graph.get_operations()[start:] if node.op_def.is_stateful)]


def trace(body: Callable[..., Any], specs: Specs, like: ConcreteFunction | None = None) -> ConcreteFunction:
    """A function of flat tensors for a dataset op, named `like` another, as error messages quote the name."""

    def function(*tensors: TfTensor) -> Tensors:
        return list(body(*tensors))

    function.__name__ = "element_ids" if like is None else like.graph.name
    attributes = {"_tf_data_function": True}
    traced = tf.function(function, input_signature=specs, autograph=False, experimental_attributes=attributes)
    return traced.get_concrete_function()


def _ancestors(tensor: TfTensor) -> list[Operation]:
    pending = [tensor.op]
    seen = {tensor.op.name}
    for node in pending:
        new = {tensor.op.name: tensor.op for tensor in node.inputs if tensor.op.name not in seen}
        seen.update(new)
        pending += new.values()
    return [node for node in tensor.graph.get_operations() if node.name in seen]


def evaluator(tensor: TfTensor) -> tuple[Tensors, ConcreteFunction]:
    """The placeholders that a symbolic tensor depends on, and a function from their values to its own."""
    if not hasattr(tensor, "_eagerdbg_evaluator"):
        nodes = _ancestors(tensor)
        needed = [node.outputs[0] for node in nodes if node.type == "Placeholder"]

        def body(*given: TfTensor) -> Tensors:
            copies = dict(zip(map(id, needed), given, strict=True))
            _copy_nodes(nodes, copies)
            return [copies[id(tensor)]]

        tensor._eagerdbg_evaluator = needed, trace(body, specs_of(needed))
    return tensor._eagerdbg_evaluator


def constant_value(tensor: TfTensor) -> TfTensor | None:
    """The eager value of a symbolic tensor that is computed from constants alone, or None."""
    known = tf.get_static_value(tensor)
    if known is None and any(node.type == "Placeholder" or node.op_def.is_stateful for node in _ancestors(tensor)):
        return None
    with tf.init_scope():
        if known is not None:
            return tf.constant(known, tensor.dtype)
        _, evaluate = evaluator(tensor)
        return evaluate()[0]


def with_captured(function: ConcreteFunction, captured: Tensors) -> ConcreteFunction:
    """The function with other values for the tensors that it has captured, such as real ones for symbolic ones."""
    if list(map(id, captured)) == list(map(id, function.captured_inputs)):
        return function
    bound = copy.copy(function)
    bound._captured_inputs = captured
    return bound


def nodes(function: ConcreteFunction) -> Iterator[Any]:
    """Those of its inner functions too."""
    yield from function.function_def.node_def
    for called in function.graph._functions.values():
        yield from called.cached_definition.node_def


def op_types(function: ConcreteFunction) -> frozenset[str]:
    """Those of its inner functions too."""
    if "_eagerdbg_op_types" not in vars(function):
        function._eagerdbg_op_types = frozenset(node.op for node in nodes(function))
    return function._eagerdbg_op_types


def needs_pool(function: ConcreteFunction) -> bool:
    """Whether it has ops that the executor of the thread which pulls cannot run."""
    return any(map(_NEEDS_POOL.search, op_types(function)))


def table_dtypes(function: ConcreteFunction) -> set[tuple[tf.DType, tf.DType]]:
    """Those of the keys and the values of each lookup."""
    lookups = [node.attr for node in nodes(function) if node.op == "LookupTableFindV2"]
    return {(tf.as_dtype(attr["Tin"].type), tf.as_dtype(attr["Tout"].type)) for attr in lookups}
