"""Cuts a v1 graph into the smallest parts that a session can run one after the other, each once."""

import contextlib
import graphlib
import heapq
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf import requirements
from eagerdbg._tf.types import Graph, Operation, Session, TfTensor

#: Ops that run in one `Session.run`, in the order in which they were made.
Unit = tuple[Operation, ...]
#: The tensor that stands behind a placeholder, or the tensor itself.
Resolve = Callable[[TfTensor], TfTensor]

_ROUTING = frozenset("Switch RefSwitch Enter RefEnter NextIteration RefNextIteration".split())
_REJOINING = frozenset("Merge RefMerge Exit RefExit".split())

#: For each of the user's sessions, another on the same graph that does not optimize it.
_literal_sessions: weakref.WeakKeyDictionary[Session, Session] = weakref.WeakKeyDictionary()


def _is_handle(tensor: TfTensor) -> bool:
    return tensor.dtype.base_dtype in (tf.resource, tf.variant)


def _only_names_state(op: Operation) -> bool:
    """Such as a variable: running it again changes nothing, and gives the same handle."""
    handles = all(tensor.dtype == tf.resource or tensor.dtype._is_ref_dtype for tensor in op.outputs)
    return bool(op.outputs) and handles and not op.inputs and not op.type.startswith("Anonymous")


def _follows_a_switch(op: Operation) -> bool:
    follows = op.graph._eagerdbg_switched = getattr(op.graph, "_eagerdbg_switched", {})
    if op not in follows:
        # Oldest first, each op comes after its sources.
        for operation in op.graph.get_operations()[len(follows) :]:
            sources = [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
            follows[operation] = operation.type in _ROUTING or (
                operation.type not in _REJOINING and any(map(follows.get, sources))
            )
    return bool(follows[op])


def _is_routed(op: Operation) -> bool:
    """Whether it is inside a v1 `cond` or `while_loop`, where it may run many times or not at all."""
    # The gradient of a `cond` passes for fetchable.
    return not op.graph.is_fetchable(op) or _follows_a_switch(op)


def has_value(tensor: TfTensor) -> bool:
    """Whether a session can hand this tensor out, and take it back."""
    return not (_is_handle(tensor) or _is_routed(tensor.op) or _only_names_state(tensor.op))


def _sources(op: Operation, fed: Container[str], resolve: Resolve) -> Iterator[tuple[Operation, bool]]:
    """The ops that have to run first, each with whether it has to be in the same unit."""
    for tensor, dtype in zip(op.inputs, op._input_types, strict=True):
        if tensor.name not in fed and (source := resolve(tensor)).name not in fed:
            by_reference = dtype._is_ref_dtype or not has_value(source)
            yield source.op, by_reference and not _only_names_state(source.op)
    for source in op.control_inputs:
        if not (source.type == "Placeholder" and source.outputs[0].name in fed):
            yield source, _is_routed(source)


def units(wanted: Iterable[Operation], fed: Container[str], resolve: Resolve) -> list[Unit]:
    """All that the `wanted` ops depend on, in topological order. `fed` has the names of the tensors that are given."""
    requirements.check(requirements.GRAPH_STEPS)
    edges: dict[Operation, list[tuple[Operation, bool]]] = {}
    pending = list(wanted)
    while pending:
        if (op := pending.pop()) not in edges:
            edges[op] = list(_sources(op, fed, resolve))
            pending += [source for source, _ in edges[op]]
    groups = {op: frozenset([op]) for op in edges}

    def join(parts: Iterable[frozenset[Operation]]) -> None:
        whole = frozenset[Operation]().union(*parts)
        groups.update(dict.fromkeys(whole, whole))

    for op, sources in edges.items():
        for source, together in sources:
            if together and groups[op] is not groups[source]:
                join([groups[op], groups[source]])
    while True:
        sorter = graphlib.TopologicalSorter[frozenset[Operation]]()
        for op, sources in edges.items():
            sorter.add(groups[op], *(groups[source] for source, _ in sources if groups[source] is not groups[op]))
        try:
            sorter.prepare()
            return list(_oldest_first(sorter))
        except graphlib.CycleError as cycle:  # What lies between two ops of one unit belongs to it.
            join(cycle.args[1])


def _oldest_first(sorter: graphlib.TopologicalSorter[frozenset[Operation]]) -> Iterator[Unit]:
    ready: list[tuple[int, frozenset[Operation]]] = []
    while sorter.is_active():
        for group in sorter.get_ready():
            heapq.heappush(ready, (max(op._id for op in group), group))
        group = heapq.heappop(ready)[1]
        yield tuple(sorted(group, key=lambda op: op._id))
        sorter.done(group)


@contextlib.contextmanager
def _unlocked(graph: Graph) -> Iterator[None]:
    """A graph refuses feeds for tensors whose values it has folded into shapes. Ours are those very values."""
    before = graph._unfeedable_tensors, graph._finalized
    graph._unfeedable_tensors, graph._finalized = type(before[0])(), False
    try:
        yield
    finally:
        graph._unfeedable_tensors, graph._finalized = before


def _detached_copy(unit: Unit) -> list[Operation]:
    """A copy with no control inputs, and with placeholders for the inputs that can be fed."""
    graph = unit[0].graph
    inside = {op.name for op in unit}
    definition = tf.compat.v1.GraphDef()
    outside = dict[str, Any]()
    for op in unit:
        node = definition.node.add()
        node.CopyFrom(op.node_def)
        node.attr.pop("_class", None)
        del node.input[:]
        for tensor in op.inputs:
            if tensor.op.name in inside:
                node.input.append(tensor.name)
                continue
            stub = definition.node.add(name=f"eagerdbg_input_{len(definition.node)}", op="Placeholder")
            stub.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
            if not has_value(tensor):
                outside[f"{stub.name}:0"] = tensor
            node.input.append(stub.name)
        node.input.extend(f"^{source.name}" for source in op.control_inputs if source.name in inside)
    with graph.as_default(), graph.control_dependencies(None), graph.name_scope(None):
        return tf.import_graph_def(definition, outside, [op.name for op in unit], name="eagerdbg_step")


def _calls_a_function(op: Operation) -> bool:
    return any(attr.HasField("func") or attr.list.func for attr in op.node_def.attr.values())


def _would_rerun_sources(unit: Unit) -> bool:
    """Whether a session would run what comes before the unit all over again, though its values are fed."""
    inside = set(unit)
    if any(source not in inside for op in unit for source in op.control_inputs):
        return True
    # A call, an If or a While is replaced by its body before the feeds are put in, and its users are wired past them.
    sources = {tensor.op for op in unit for tensor in op.inputs} - inside
    if any(map(_calls_a_function, sources)):
        return True
    # Grappler reaches past a feed for the arithmetic among several ops or in a function, and for a node like ShapeN.
    rewritten = len(unit) > 1 or _calls_a_function(unit[0]) or any(len(source.outputs) > 1 for source in sources)
    return rewritten and any(op._is_stateful for op in unit)


def _runnable(unit: Unit) -> Sequence[Operation]:
    if not _would_rerun_sources(unit):
        return unit
    graph = unit[0].graph
    copies = graph._eagerdbg_copies = getattr(graph, "_eagerdbg_copies", {})
    if unit not in copies:
        copies[unit] = _detached_copy(unit)
    return copies[unit]


def _session_for(ops: Sequence[Operation], feeds: Container[TfTensor], session: Session) -> Session:
    """Grappler cannot be switched off for one run, but ops that use none of a session's state can run in another."""
    inside = set(ops)
    if any(op._is_stateful or any(t not in feeds and t.op not in inside for t in op.inputs) for op in ops):
        return session
    if session not in _literal_sessions:
        config = tf.compat.v1.ConfigProto()
        config.CopyFrom(session._config)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        _literal_sessions[session] = tf.compat.v1.Session(session.sess_str, session.graph, config)
    return _literal_sessions[session]


def run(session: Session, unit: Unit, known: dict[str, Any], resolve: Resolve) -> dict[str, Any]:
    """Run one unit on the `known` values of earlier tensors, and give those of its own, by name."""
    if len(unit) == 1 and (unit[0].type == "NoOp" or _only_names_state(unit[0])):
        return {}
    with _unlocked(session.graph):
        pairs = list(zip(unit, _runnable(unit), strict=True))
        feeds = {
            target: known[name]
            for op, copy in pairs
            for tensor, target, dtype in zip(op.inputs, copy.inputs, op._input_types, strict=True)
            if (name := (tensor if tensor.name in known else resolve(tensor)).name) in known and not dtype._is_ref_dtype
        }
        runner = _session_for([copy for _, copy in pairs], feeds, session)
        pairs = [(op, copy) for op, copy in pairs if not _is_routed(op)]
        fetches = {t.name: copy.outputs[t.value_index] for op, copy in pairs for t in op.outputs if has_value(t)}
        # An op whose handle another op of the unit takes runs for that one's sake.
        values = runner.run([fetches, [copy for _, copy in pairs]], feeds)[0]
    return {name: value for name, value in values.items() if name not in known}
