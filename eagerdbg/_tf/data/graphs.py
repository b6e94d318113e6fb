"""Answers questions about a traced tf.data function by reading its graph."""

import re
from collections.abc import Iterator
from typing import Any

from tensorflow.python.framework import op_def_registry

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.types import ConcreteFunction, Operation

_RANDOM = re.compile(r"Random(?!Dataset)|TruncatedNormal|Multinomial|SampleDistortedBoundingBox|CandidateSampler")
# Stateful, yet running one a second time changes nothing and gives the same result.
_READS = frozenset(
    """Assert ReadFile ReadVariableOp ResourceGather LookupTableFindV2 LookupTableSizeV2 If While Case
    StatefulPartitionedCall""".split()
)
_GRAYSCALE_SCOPE = re.compile(r"(.*/)?rgb_to_grayscale(_\d+)?/")
_SPLIT_SCOPE = re.compile(r"(.*/)?StringSplit(_\d+)?/")


def _nodes(function: ConcreteFunction) -> Iterator[Any]:
    graph = function.graph.as_graph_def()
    yield from graph.node
    for called in graph.library.function:
        yield from called.node_def


def _is_stateful(node: Any) -> bool:
    definition = op_def_registry.get(node.op)
    return definition is not None and definition.is_stateful


class Facts:
    """What a traced function does, its inner functions included."""

    def __init__(self, function: ConcreteFunction) -> None:
        nodes = list(_nodes(function))
        random = [node for node in nodes if _RANDOM.search(node.op)]
        seeds = {
            node.op: (node.attr["seed"].i, node.attr["seed2"].i)
            for node in random
            if "seed" in node.attr and (node.attr["seed"].i or node.attr["seed2"].i)
        }
        self.random_op: str | None = random[0].op if random else None
        #: Whether that op takes its seed as an input.
        self.is_stateless = "Stateless" in (self.random_op or "")
        #: A stateful random op that has a seed, with the global part of that seed.
        self.seeded_op: tuple[str, int] | None = next(((op, seed[0]) for op, seed in seeds.items()), None)
        #: Whether it can be run once more without anyone noticing.
        self.repeatable = not any(
            "PyFunc" in node.op or (_is_stateful(node) and node.op not in _READS) for node in nodes
        )


def is_part_of_grayscale(op: Operation) -> bool:
    """Whether `tf.image.rgb_to_grayscale` made the op."""
    return _GRAYSCALE_SCOPE.match(op.name) is not None


def split_scope(op: Operation) -> str | None:
    """For the op at the heart of `tf.strings.split`, what the names of all ops of that call start with."""
    scope = _SPLIT_SCOPE.match(op.name) if op.type == "StringSplitV2" else None
    return None if scope is None else scope[0]


def is_identity(function: ConcreteFunction) -> bool:
    graph = function.graph
    passes_through = all(op.type in ("Placeholder", "Identity") for op in graph.get_operations())
    return passes_through and [output.op.inputs[0].name for output in graph.outputs] == [t.name for t in graph.inputs]


def call(function: ConcreteFunction, tensors: Tensors, captured: Tensors | None = None) -> Tensors:
    """Run a traced tf.data function on flat tensors."""
    return list(function._call_flat(tensors, function.captured_inputs if captured is None else captured) or ())
