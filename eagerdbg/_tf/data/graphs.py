"""Answers questions about a traced tf.data function by reading its graph."""

import re

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.types import ConcreteFunction, Operation

_GRAYSCALE_SCOPE = re.compile(r"(.*/)?rgb_to_grayscale(_\d+)?/")
_SPLIT_SCOPE = re.compile(r"(.*/)?StringSplit(_\d+)?/")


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
