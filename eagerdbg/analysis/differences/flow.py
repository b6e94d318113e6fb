"""The flow of data among some ops of a trace, without the ops that only hand a value on."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from eagerdbg.analysis.differences import precision
from eagerdbg.trace import dtypes, query
from eagerdbg.trace.ops import Process
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.sites import Site, TensorType
from eagerdbg.trace.trace import Trace

_HAND_ON = frozenset("CheckNumerics EnsureShape Identity PreventGradient ReadVariableOp Snapshot StopGradient".split())
#: They read no value of their input. A graph with an unknown batch size has them where eager code has constants.
_SHAPES = frozenset("Rank Shape ShapeN Size SHAPE".split())


@dataclass(eq=False, slots=True)
class Value:
    trace: Trace
    #: The op that it was recorded with, and its slot there.
    index: int
    slot: int
    kind: TensorType
    #: None for a constant, a variable, or whatever else comes from outside these ops.
    maker: "Node | None" = None
    #: False for what variables and constants alone decide.
    is_data: bool = False
    is_shape: bool = False
    #: The rounding unit of the coarsest dtype that it has come through.
    unit: float = 0.0
    users: list["Node"] = field(default_factory=list)

    @property
    def size(self) -> int | None:
        return None if self.kind.shape is None else math.prod(self.kind.shape)

    def tensor(self) -> Tensor:
        tensor = query.tensor_at(self.trace, self.index, self.slot)
        assert tensor is not None
        return tensor


@dataclass(eq=False, slots=True)
class Node:
    trace: Trace
    index: int
    site: Site
    inputs: list[Value]
    is_data: bool
    outputs: list[Value] = field(default_factory=list)

    @property
    def op(self) -> Op:
        return self.trace.ops[self.index]

    @property
    def makers(self) -> list["Node"]:
        return [value.maker for value in self.inputs if value.maker]

    @property
    def users(self) -> list["Node"]:
        return [user for value in self.outputs for user in value.users]


def hands_on(site: Site) -> bool:
    if len(site.inputs) != 1 or len(site.outputs) != 1:
        return False
    if site.type == "Cast":
        return all("float" in dtypes.name_of(kind.dtype) for kind in (*site.inputs, *site.outputs))
    return site.type in _HAND_ON


class _Builder:
    def __init__(self, trace: Trace, process: Process, model_inputs: Collection[int] | None) -> None:
        self._trace = trace
        self._process = process
        self._model_inputs = model_inputs
        #: By serial number and slot: the value, and its unit after the ops that handed it on.
        self._known: dict[tuple[int, int], tuple[Value, float]] = {}
        self.nodes: list[Node] = []

    def _outside(self, index: int, slot: int, kind: TensorType) -> Value:
        value = Value(self._trace, index, slot, kind, unit=precision.unit_of(kind.dtype))
        # A run does not say which tensors are its inputs, so any that is more than one number may be.
        value.is_data = self._model_inputs is None and kind.variable is None and value.size != 1
        return value

    def add(self, index: int, row: int, is_used: bool) -> None:
        record = self._process.store.rows[row]
        site = self._process.store.sites[int(record["site"])]
        serial = int(record["serial"])
        unit = max((precision.unit_of(kind.dtype) for kind in (*site.inputs, *site.outputs)), default=0.0)
        inputs = []
        for position, (link, kind) in enumerate(zip(self._process.links_of(row).tolist(), site.inputs, strict=False)):
            if kind.variable is None and link in self._known:
                value, before = self._known[link]
                unit = max(unit, before)
            else:
                value = self._outside(index, -1 - position, kind)
            inputs.append(value)

        is_input = index in (self._model_inputs or ())
        if inputs and hands_on(site) and is_used and not is_input:
            (value,) = inputs
            if value.kind.dtype == dtypes.RESOURCE:
                value = self._outside(index, 0, site.outputs[0]._replace(variable=value.kind.variable or ""))
            self._known[serial, 0] = value, unit
        elif _is_about_shapes(site, inputs):
            for slot, kind in enumerate(site.outputs):
                self._known[serial, slot] = Value(self._trace, index, slot, kind, is_shape=True), 0.0
        else:
            node = Node(self._trace, index, site, inputs, is_input or any(value.is_data for value in inputs))
            self.nodes.append(node)
            for value in inputs:
                value.users.append(node)
            for slot, kind in enumerate(site.outputs):
                node.outputs.append(Value(self._trace, index, slot, kind, node, node.is_data, unit=unit))
                self._known[serial, slot] = node.outputs[-1], unit


def _is_about_shapes(site: Site, inputs: list[Value]) -> bool:
    if site.type in _SHAPES:
        return True
    has_only_shapes = any(value.is_shape for value in inputs) and not any(value.maker for value in inputs)
    return has_only_shapes and all(dtypes.is_integer(dtypes.name_of(kind.dtype)) for kind in site.outputs)


def nodes_of(trace: Trace, indices: Iterable[int], model_inputs: Collection[int] | None = None) -> list[Node]:
    """Takes ops of one process in order of execution and, for a model, those of them that give it its inputs."""
    indices = list(indices)
    if not indices:
        return []
    process = query.process_of(trace, indices[0])
    rows = [row for row in map(process.row, indices) if row is not None]
    used = {serial for row in rows for serial, slot in process.links_of(row).tolist() if slot >= 0}
    builder = _Builder(trace, process, model_inputs)
    for index, row in zip(indices, rows, strict=True):
        builder.add(index, row, int(process.store.rows["serial"][row]) in used)
    return builder.nodes
