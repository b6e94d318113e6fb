"""Reads the calls behind a dataset that was built before they were noted, from the graph that tf.data writes of it."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import op_def_registry

from eagerdbg._python import frames
from eagerdbg._python.reachable import reachable
from eagerdbg._tf.data import Dataset, Variant, call_notes, callers, calls, codec, datasets, stage_table
from eagerdbg._tf.data.calls import Call, CallSite
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import ENDLESS, TEXT, Specs
from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import NodeDef
from eagerdbg._tf.types import ConcreteFunction

_METHODS = stage_table.methods_by_op()


class Unreadable(Exception):
    """The dataset has a stage that cannot be built again."""


def _call(node: NodeDef, inputs: Sequence[Any], function: Callable[[str], ConcreteFunction], place: Any) -> Call:
    """`inputs` are flat, as a node has them."""
    signature = op_def_registry.get(node.op)
    rest = iter(inputs)
    arguments = dict[str, Any]()
    inferred = set[str]()
    for argument in signature.input_arg:
        inferred |= {argument.type_attr, argument.type_list_attr, argument.number_attr}
        if argument.type_list_attr or argument.number_attr:
            count = (
                len(node.attr[argument.type_list_attr].list.type)
                if argument.type_list_attr
                else node.attr[argument.number_attr].i
            )
            arguments[argument.name] = [next(rest) for _ in range(count)]
        else:
            arguments[argument.name] = next(rest)
    for attr in signature.attr:
        if attr.type == "func":
            arguments[attr.name] = function(node.attr[attr.name].func.name)
        elif attr.name not in inferred:
            arguments[attr.name] = function_defs.attr_value(node, attr)
    return Call(node.op, arguments, CallSite(_METHODS[node.op], place))


def _note(variant: Variant, call: Call, node: NodeDef) -> Variant:
    types = node.attr["output_types" if "output_types" in node.attr else "Toutput_types"].list.type
    shapes = map(tf.TensorShape, node.attr["output_shapes"].list.shape)
    specs: Specs = tuple(map(tf.TensorSpec, shapes, types)) or (TEXT,)
    calls.set_call(variant, call)
    calls.set_specs(variant, specs)
    return variant


def _note_inner_stages(function: ConcreteFunction) -> ConcreteFunction:
    graph = function.graph

    def inner(name: str) -> ConcreteFunction:
        return _note_inner_stages(concrete_function.ConcreteFunction(graph._functions[name]))

    for node in graph.get_operations():
        if node.type in _METHODS and calls.call_of(node.outputs[0]) is None:
            call = _call(node.node_def, node.inputs, inner, call_notes.place_of(node.outputs[0]))
            if call.site.method == "map":
                call.site.function = SimpleNamespace(name=call["f"].graph.name.removeprefix("Dataset_map_"))
            _note(node.outputs[0], call, node.node_def)
    return function


def _note_windows(wrapper: Any) -> None:
    """The parameters of a function that are datasets."""
    for parameter, spec in zip(wrapper.function.graph.inputs, codec.flatten(wrapper._input_structure), strict=False):
        if isinstance(spec, tf.data.DatasetSpec):
            calls.set_specs(parameter, Codec(spec.element_spec).flat_specs)


def _stages(dataset: Dataset) -> list[Dataset]:
    """The last first. Some, such as a reader, keep their own in a dataset that is not among their inputs."""

    def feeders(stage: Dataset) -> list[Dataset]:
        held = [value for value in vars(stage).values() if isinstance(value, datasets.DatasetV2)]
        return [*datasets.inputs_of(stage), *held]

    return list(reachable(dataset, feeders))


def _line_that_traced(function: ConcreteFunction) -> tuple[str, int]:
    stack = [frame for tensor in function.graph.inputs[:1] for frame in tensor.op.traceback][::-1]
    position = frames.pick_user(frame.filename for frame in stack)
    return calls.NO_PLACE if position is None else (stack[position].filename, stack[position].lineno)


def rebuilt(dataset: Dataset) -> Variant:
    """The same pipeline, with the call of each stage noted. Its shuffles and caches share the dataset's state."""
    ignore = tf.data.experimental.ExternalStatePolicy.IGNORE
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph(external_state_policy=ignore).numpy())
    nodes = {node.name: node for node in graph.node}
    wrappers = {wrapper.function.name.decode(): wrapper for stage in _stages(dataset) for wrapper in stage._functions()}
    structures = [stage.element_spec for stage in reversed(_stages(dataset))]

    def function(name: str) -> ConcreteFunction:
        if name not in wrappers:
            raise Unreadable(name)
        _note_windows(wrappers[name])
        return _note_inner_stages(wrappers[name].function)

    def value(name: str) -> Any:
        node = nodes[name.partition(":")[0]]
        if node.op == "Const":
            return tf.io.parse_tensor(node.attr["value"].tensor.SerializeToString(), node.attr["dtype"].type)
        if node.op not in _METHODS:
            # A variable or a table, which is taken from the function that captured it, or a stage without ids.
            return None
        call = _call(node, list(map(value, node.input)), function, calls.NO_PLACE)
        for attr, traced in list(call.arguments.items()):
            if isinstance(traced, concrete_function.ConcreteFunction):
                call.arguments[calls.captured_argument(attr)] = traced.captured_inputs
                call.site.function = call.site.function or callers.users_function(wrappers[traced.name.decode()]._func)
                call.site.place = _line_that_traced(traced)
                if callers.starts_generator(wrappers[traced.name.decode()]._func):
                    call.site.method = "from_generator"
        if any(source is None for source in call.inputs):
            raise Unreadable(node.op)
        # What `enumerate` counts with.
        call.site.is_helper = call.site.method == "range" and int(call["stop"]) == ENDLESS
        built = _note(call.run(), call, node)
        mapped = [wrappers[traced.name.decode()] for traced in call.functions if call.site.method == "map"]
        known = [wrapper.output_structure for wrapper in mapped] + structures
        # A stage that changes nothing has the structure of its input, whatever other stage has the same tensors.
        known[len(mapped) : len(mapped)] = filter(None, map(calls.structure_of, call.inputs[:1]))
        fitting = (spec for spec in known if Codec(spec).flat_specs == calls.specs_of(built))
        calls.set_structure(built, next(fitting, None))
        return built

    variant = value(next(node.input[0] for node in graph.node if node.op == "_Retval"))
    if variant is None:
        raise Unreadable(type(dataset).__name__)
    return variant
