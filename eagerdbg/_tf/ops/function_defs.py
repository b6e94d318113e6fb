"""Reads the definition of a traced function, which is what TensorFlow's runtime runs."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from eagerdbg._tf.ops import node_notes
from eagerdbg._tf.ops.attrs import by_name
from eagerdbg._tf.types import Attrs, Graph, TfTensor

#: One definition as the runtime has it, with the functions that it calls.
AtomicFunction: TypeAlias = Any
FunctionDef: TypeAlias = Any
NodeDef: TypeAlias = Any

_COLLECTIVES = "CollectiveReduceV2", "CollectiveGatherV2"
_NCCL = "NcclAllReduce"
_LIST_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type", "shape": "shape"}


@dataclass(frozen=True, eq=False)
class Node:
    #: Its name in the graph. In the definition it has another if an argument or a result has that name.
    name: str
    type: str
    #: Each tensor of a function has a slot: first the arguments, then the outputs of the nodes.
    inputs: tuple[int, ...]
    outputs: range
    #: The nodes that have to run first without passing a tensor.
    after: tuple[str, ...]
    #: None if eager execution cannot be given them.
    attrs: Attrs
    device: str
    stateful: bool
    definition: NodeDef

    def number(self, attr: str) -> int:
        return self.definition.attr[attr].i if attr in self.definition.attr else 0

    @property
    def named_attrs(self) -> dict[str, Any]:
        """Empty if eager execution cannot be given them."""
        return by_name(self.attrs)

    def has(self, attr: str) -> bool:
        return has_attr(self.type, attr)

    @property
    def is_seeded(self) -> bool:
        return bool(self.number("seed") or self.number("seed2"))

    def computes_floats(self) -> bool:
        attrs = self.definition.attr
        return "T" in attrs and attrs["T"].HasField("type") and tf.as_dtype(attrs["T"].type).is_floating

    def functions(self, attr: str) -> list[str]:
        value = self.definition.attr[attr]
        return [each.name for each in value.list.func] or [value.func.name]


def _signature(op_type: str) -> Any:
    return op_def_registry.get(op_type) or context.context().get_function_def(op_type).signature


def has_attr(op_type: str, name: str) -> bool:
    return any(attr.name == name for attr in _signature(op_type).attr)


def attr_proto(node: NodeDef, name: str) -> Any:
    if name in node.attr:
        return node.attr[name]
    return next(attr.default_value for attr in _signature(node.op).attr if attr.name == name)


def _dtypes(node: NodeDef, argument: Any) -> list[int]:
    """`argument` is an input or an output in the op's signature, and may be a list of tensors."""
    if argument.type_list_attr:
        return list(attr_proto(node, argument.type_list_attr).list.type)
    dtype: int = attr_proto(node, argument.type_attr).type if argument.type_attr else argument.type
    count: int = attr_proto(node, argument.number_attr).i if argument.number_attr else 1
    return [dtype] * count


def outputs_of(node: NodeDef) -> Iterator[tuple[str, int]]:
    """The name by which other nodes refer to each output, and its dtype."""
    for output in _signature(node.op).output_arg:
        for index, dtype in enumerate(_dtypes(node, output)):
            yield f"{node.name}:{output.name}:{index}", dtype


def input_dtypes(node: NodeDef) -> list[int]:
    return [dtype for argument in _signature(node.op).input_arg for dtype in _dtypes(node, argument)]


def input_names(op_type: str) -> list[str]:
    return [argument.name for argument in _signature(op_type).input_arg]


def add_to_graph(node: NodeDef, inputs: Sequence[TfTensor]) -> list[TfTensor]:
    """Add an op like this node to the graph that is being traced. Gives its outputs."""
    attrs = {attr.name: attr_proto(node, attr.name) for attr in _signature(node.op).attr}
    return list(tf.compat.v1.get_default_graph()._create_op_internal(node.op, inputs, attrs=attrs).outputs)


def _plain(value: Any, kind: str) -> Any:
    if kind != "shape":
        return value
    return None if value.unknown_rank else [None if each.size < 0 else each.size for each in value.dim]


def _kind(attr: Any) -> str:
    return attr.type.removeprefix("list(").removesuffix(")")


def attr_value(node: NodeDef, attr: Any) -> Any:
    """As an eager op takes it. `attr` is from the op's signature."""
    value = attr_proto(node, attr.name)
    kind = _kind(attr)
    if kind == attr.type:
        return _plain(getattr(value, _LIST_FIELDS[kind]), kind)
    return [_plain(each, kind) for each in getattr(value.list, _LIST_FIELDS[kind])]


def _eager_attrs(node: NodeDef) -> Attrs:
    attrs: list[Any] = []
    for attr in _signature(node.op).attr:
        if _kind(attr) not in _LIST_FIELDS or "_kernel" in node.attr:
            return None
        attrs += attr.name, attr_value(node, attr)
    return tuple(attrs)


def _nccl_groups(definition: FunctionDef) -> list[tuple[NodeDef, ...]]:
    """The nodes of one reduction have a name in common, and a device each. Those of a saved step have no devices."""
    by_name = collections.defaultdict(list)
    for node in definition.node_def:
        if node.op == _NCCL and node.device:
            by_name[node.attr["shared_name"].s].append(node)
    return [tuple(nodes) for nodes in by_name.values() if len(nodes) == nodes[0].attr["num_devices"].i]


def _collective_groups(definition: FunctionDef) -> list[tuple[NodeDef, ...]]:
    """The collective nodes that wait for each other. A strategy matches the nth of each device, and so do we."""
    by_device = collections.defaultdict(list)
    for node in definition.node_def:
        if node.op in _COLLECTIVES:
            by_device[node.device].append(node)
    sequences = {tuple(node.op for node in nodes) for nodes in by_device.values()}
    if len(by_device) < 2 or len(sequences) > 1:
        return []
    return list(zip(*by_device.values(), strict=True))


def _in_order(definition: FunctionDef, collective_groups: list[tuple[NodeDef, ...]]) -> Iterator[NodeDef]:
    """As they were made, but each after its inputs, which a gradient can rewrite, and those of a group in a row."""
    waiting: dict[str, tuple[NodeDef, ...]] = {node.name: (node,) for node in definition.node_def}
    waiting |= {node.name: group for group in collective_groups for node in group}

    def take(name: str) -> tuple[NodeDef, ...]:
        nodes = waiting[name]
        for node in nodes:
            del waiting[node.name]
        return nodes

    for first in definition.node_def:
        path = [take(first.name)] if first.name in waiting else []
        while path:
            sources = (name.removeprefix("^").partition(":")[0] for node in path[-1] for name in node.input)
            source = next((name for name in sources if name in waiting), None)
            if source is None:
                yield from path.pop()
            else:
                path.append(take(source))


@dataclass(frozen=True)
class CollectiveGroup:
    """Collective nodes that have to run at the same time."""

    nodes: list[Node]
    #: Whether they are the whole group, so that no other process takes part.
    is_local: bool


def _collective_group(members: list[Node], nodes: list[Node]) -> CollectiveGroup:
    if members[0].type == _NCCL:
        return CollectiveGroup(members, is_local=True)
    group_size = next((node for node in nodes if members[0].inputs[1] in node.outputs and node.type == "Const"), None)
    is_local = group_size is not None and list(group_size.definition.attr["value"].tensor.int_val) == [len(members)]
    return CollectiveGroup(members, is_local)


@dataclass(frozen=True)
class Body:
    #: Each after its inputs.
    nodes: list[Node]
    #: The slot of each tensor, by its name in the definition and by its name in the graph.
    slots: dict[str, int]
    slot_count: int
    results: tuple[int, ...]
    #: The nodes that have to run though they give no result.
    effects: frozenset[str]
    #: For each node that is in one.
    collective_groups: dict[Node, CollectiveGroup]


class TracedFunction:
    def __init__(self, definition: FunctionDef, graph: Graph | None, library: "Library") -> None:
        self.definition = definition
        self.graph = graph
        self.library = library
        #: The runtime's name for it.
        self.name: str = definition.signature.name
        self.xla = "_XlaMustCompile" in definition.attr and definition.attr["_XlaMustCompile"].b

    @functools.cached_property
    def notes(self) -> node_notes.GraphNotes:
        return node_notes.notes_on(self.graph)

    def _names_in_graph(self) -> dict[str, str]:
        """The definition has the graph's nodes in order, but for the arguments and for those that were added since."""
        own = self.definition.node_def
        if self.graph is not None:
            arguments = {tensor.op.name for tensor in self.graph.inputs}
            nodes = [node for node in self.graph.get_operations() if node.name not in arguments][: len(own)]
            if len(nodes) == len(own) and all(a.name.startswith(b.name) for a, b in zip(own, nodes, strict=True)):
                return {a.name: b.name for a, b in zip(own, nodes, strict=True)}
        return {node.name: node.name for node in own}

    @functools.cached_property
    def body(self) -> Body:
        together = _collective_groups(self.definition) + _nccl_groups(self.definition)
        signature = self.definition.signature
        ordered = list(_in_order(self.definition, together))
        slots = {argument.name: slot for slot, argument in enumerate(signature.input_arg)}
        count = len(slots)
        outputs = {}
        names = self._names_in_graph()
        if self.graph is not None:
            slots |= {tensor.name: slot for slot, tensor in enumerate(self.graph.inputs[:count])}
        for node in ordered:
            start = count
            for index, (name, _) in enumerate(outputs_of(node)):
                slots[name] = slots[f"{names[node.name]}:{index}"] = count
                count += 1
            outputs[node.name] = range(start, count)
        nodes = [
            Node(
                name=names[node.name],
                type=node.op,
                inputs=tuple(slots[name] for name in node.input if not name.startswith("^")),
                outputs=outputs[node.name],
                # One can also wait for an argument, which is there from the start.
                after=tuple(names[name[1:]] for name in node.input if name.startswith("^") and name[1:] in names),
                attrs=_eager_attrs(node),
                device=node.device,
                stateful=_signature(node.op).is_stateful,
                definition=node,
            )
            for node in ordered
        ]
        results = tuple(slots[self.definition.ret[output.name]] for output in signature.output_arg)
        effects = frozenset(names[name] for name in self.definition.control_ret.values())
        by_name = {node.definition.name: node for node in nodes}
        collective_groups = [_collective_group([by_name[node.name] for node in members], nodes) for members in together]
        return Body(
            nodes, slots, count, results, effects, {node: group for group in collective_groups for node in group.nodes}
        )


class Library:
    """A function and all that it calls, by name."""

    def __init__(self, function: AtomicFunction) -> None:
        # The functions themselves are not held: the runtime forgets one when its last holder does.
        self._graphs: dict[str, Graph | None] = {}
        self._functions: dict[str, TracedFunction] = {}
        pending = [function]
        for each in pending:
            if name_of(each) not in self._graphs:
                # A v1 `Defun`, such as CTC's gradient has, keeps no graph.
                self._graphs[name_of(each)] = getattr(each, "_cached_graph", None)
                pending += getattr(each, "children", ())

    def __getitem__(self, name: str) -> TracedFunction:
        if name not in self._functions:
            self._functions[name] = TracedFunction(definition_of(name), self._graphs.get(name), self)
        return self._functions[name]

    def add_copy(self, copy: str, original: str) -> None:
        """Its nodes have the notes of the original's."""
        self._graphs[copy] = self._graphs.get(original)


def called_by(node: NodeDef) -> Iterator[Any]:
    """Its references to functions, whose `name` can be changed."""
    for attr in node.attr.values():
        yield from [attr.func] if attr.HasField("func") else attr.list.func


def name_of(function: AtomicFunction) -> str:
    """TensorFlow keeps it as bytes for some functions, and as text for others."""
    return tf.compat.as_str(function.name)


def without_trace_number(name: str) -> str:
    """A function's name without the number that TensorFlow appends, which is another in each tracing."""
    return name.rstrip("0123456789")


def definition_of(name: str) -> FunctionDef:
    return context.context().get_function_def(name)


def is_stateful(op_type: str) -> bool:
    """True also of what this TensorFlow does not know."""
    return is_function(op_type) or op_def_registry.get(op_type).is_stateful


def is_function(op_type: str) -> bool:
    return op_def_registry.get(op_type) is None
