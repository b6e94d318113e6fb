"""Says where each node of a traced graph came from: its stack, its scope and its forward node."""

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensorflow.python.framework import ops

from eagerdbg._tf.ops import tracing
from eagerdbg._tf.types import Graph, Operation

#: A file, a line and a function.
StackEntry = tuple[str, int, str]

_BACKWARD_PASSES = frozenset({"imperative_grad", "_GradientsHelper"})
_TAPE_SCOPE = "gradient_tape/"


@dataclass(frozen=True)
class NodeNote:
    #: The frames inside the function, outermost first.
    stack: tuple[StackEntry, ...] = ()
    scope: str = ""
    backward: bool = False
    #: The key of a graph, and the name of the node there whose gradient this one helps compute.
    forward: tuple[str, str] | None = None


@dataclass
class GraphNotes:
    #: The same for all functions that were made from one graph.
    key: str = ""
    nodes: dict[str, NodeNote] = field(default_factory=dict)
    differentiated: set[str] = field(default_factory=set)
    passes: Sequence[tracing.TracedPass] = ()
    names: dict[str, tracing.Names] = field(default_factory=dict)
    #: False for a graph that was traced before we were watching.
    complete: bool = False


def _stack(node: Operation) -> tuple[StackEntry, ...]:
    entries = [(frame.filename, frame.lineno, frame.name) for frame in node.traceback or ()]
    tracers = [position for position, entry in enumerate(entries) if entry[2] == tracing.TRACER]
    return tuple(entries[tracers[-1] + 1 :] if tracers else entries)


@functools.cache
def _types_by_gradient_function() -> dict[str, set[str]]:
    types = collections.defaultdict(set)
    for op_type in ops._gradient_registry.list():
        types[getattr(ops._gradient_registry.lookup(op_type), "__name__", "")].add(op_type)
    return types


def _scope_in_name(node: Operation) -> str:
    scope, slash, _ = node.name.removeprefix(_TAPE_SCOPE).rpartition("/")
    return scope + slash


class _ForwardSearch:
    """Finds forward nodes after the fact, from the gradient function on a node's stack. Gives none in a doubt."""

    def __init__(self, graph: Graph) -> None:
        self._by_type = collections.defaultdict(list)
        for node in graph.get_operations():
            if not node.name.startswith(_TAPE_SCOPE):
                self._by_type[node.type].append(node)
        self._found: dict[Operation, Operation] = {}

    def forward_of(self, node: Operation, stack: Sequence[StackEntry]) -> Operation | None:
        functions = [entry[2] for entry in stack]
        if "_gradient_function" not in functions[:-1]:
            return None
        types = _types_by_gradient_function().get(functions[functions.index("_gradient_function") + 1], ())
        scope = _scope_in_name(node)
        candidates = [each for kind in types for each in self._by_type[kind] if scope.startswith(_scope_in_name(each))]
        if len(candidates) > 1:
            inputs = {tensor.name for tensor in node.inputs}
            touched = [
                candidate
                for candidate in candidates
                if any(t.name in inputs for t in (*candidate.inputs, *candidate.outputs))
            ]
            earlier = sorted((t.op for t in node.inputs if t.op in self._found), key=lambda each: each._id)
            candidates = touched or [self._found[each] for each in earlier[-1:] if self._found[each] in candidates]
        if len(candidates) != 1:
            return None
        self._found[node] = candidates[0]
        return candidates[0]


def give(graph: Graph, nodes: dict[str, NodeNote]) -> None:
    """For a graph that was loaded, whose nodes' stacks are those of the loader."""
    graph._eagerdbg_notes = GraphNotes(graph._graph_key, nodes, complete=True)


def notes_on(graph: Graph | None) -> GraphNotes:
    if graph is None:
        return GraphNotes()
    if hasattr(graph, "_eagerdbg_notes"):
        return graph._eagerdbg_notes
    seen = tracing.seen(graph) or tracing.Tracing()
    notes = GraphNotes(graph._graph_key, {}, seen.differentiated, seen.passes, seen.names, complete=True)
    search = None
    for node in graph.get_operations():
        stack = _stack(node)
        backward = any(entry[2] in _BACKWARD_PASSES for entry in stack)
        if node.name in seen.scopes:
            scope = seen.scopes[node.name]
            forward = seen.forward.get(node.name)
        else:
            notes.complete = False
            search = search or _ForwardSearch(graph)
            scope = _scope_in_name(node)
            forward = search.forward_of(node, stack)
        link = None if forward is None else (forward.graph._graph_key, forward.name)
        notes.nodes[node.name] = NodeNote(stack, scope, backward or link is not None, link)
    return notes
