"""Finds where a loss compares the model's output with the targets."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from eagerdbg._tf import names
from eagerdbg.analysis.checks.step_graph import StepGraph, makers, unwrap
from eagerdbg.analysis.op_types import SELECTS
from eagerdbg.analysis.stacks import library_frames, ran_inside
from eagerdbg.trace import lineage
from eagerdbg.trace.records import Frame, Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk


class Family(enum.Enum):
    BINARY = "binary cross-entropy"
    CATEGORICAL = "categorical cross-entropy"
    SPARSE = "sparse categorical cross-entropy"


_FAMILIES = {
    Family.BINARY: names.BINARY_CROSS_ENTROPY,
    Family.CATEGORICAL: names.CATEGORICAL_CROSS_ENTROPY,
    Family.SPARSE: names.SPARSE_CROSS_ENTROPY,
}
_CORES = frozenset("Log Log1p SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits".split())


@dataclass(frozen=True)
class CrossEntropy:
    family: Family
    wants_logits: bool
    output: Tensor
    #: None where they cannot be told from the function's other arguments.
    targets: Tensor | None
    #: The op that gives its result.
    last: Op


@dataclass(frozen=True)
class Distance:
    """A difference that is squared, or taken by its size."""

    op: Op
    output: Tensor
    targets: Tensor


class _Call(NamedTuple):
    """A call of a library's cross-entropy."""

    family: Family
    #: The frames down to that function, without its own line.
    stack: tuple[Frame, ...]


@functools.lru_cache(maxsize=4096)
def _family_of(frame: Frame) -> Family | None:
    for family, code in _FAMILIES.items():
        if code.has(frame):
            return family
    return None


def _call(op: Op) -> _Call | None:
    """The cross-entropy that ran the op, if one did."""
    inner = library_frames(op)
    for depth, frame in enumerate(inner, len(op.stack) - len(inner)):
        if family := _family_of(frame):
            return _Call(family, (*op.stack[:depth], frame._replace(line=0)))
    return None


def _ops_of_call(graph: StepGraph, core: Op, call: _Call) -> list[Op]:
    """Takes one op of a cross-entropy. Gives all of them."""

    def neighbours(op: Op) -> list[Op]:
        return [other for other in (*makers(op), *graph.users(op)) if _call(other) == call]

    return list(walk([core], neighbours))


def _cross_entropy(graph: StepGraph, family: Family, inside: list[Op]) -> CrossEntropy | None:
    """Takes the ops of a cross-entropy. Gives None unless exactly one of its arguments is learned."""
    own = {op.index for op in inside}
    given = {}
    for op in inside:
        for tensor in op.inputs:
            if tensor.producer is None or tensor.op.index not in own:
                given[tensor.op.index, tensor.slot] = tensor
    outputs = list(filter(graph.is_learned, given.values()))
    if len(outputs) != 1 or not outputs[0].shape:
        return None
    (output,) = outputs
    alike = [tensor for tensor in given.values() if tensor is not output and tensor.shape == output.shape]
    # A graph has the zeros of a `where` as a constant.
    alike = [tensor for tensor in alike if tensor.health and tensor.health.zero_count != tensor.health.size]
    targets = alike[0] if len({tensor.health for tensor in alike}) == 1 else None
    wants_logits = not any(op.type == "Log" for op in inside)
    last = max(inside, key=lambda op: op.index)
    return CrossEntropy(family, wants_logits, output, targets, last)


def cross_entropies(graph: StepGraph) -> Iterator[CrossEntropy]:
    done: set[int] = set()
    for op in graph.ops:
        if op.type not in _CORES or op.index in done or (call := _call(op)) is None:
            continue
        inside = _ops_of_call(graph, op, call)
        done.update(inner.index for inner in inside)
        if found := _cross_entropy(graph, call.family, inside):
            yield found


def bypassed_activation(trace: Trace, term: CrossEntropy) -> Op | None:
    """Keras takes a cross-entropy from the logits of a model's last sigmoid or softmax, whichever of the two it is."""
    logits = unwrap(term.output)
    if not term.wants_logits or logits.producer is None or not ran_inside(term.last, names.KERAS):
        return None
    users = (trace.ops[index] for index in lineage.consumers(trace.ops, logits.op.index, logits.slot))
    for op in users:
        if op.type in ("Sigmoid", "Softmax") and op.phase == "forward" and ran_inside(op, names.KERAS_LAYER):
            return op
    return None


def is_square(op: Op) -> bool:
    if op.type == "Mul":
        return len({(tensor.op.index, tensor.slot) for tensor in op.inputs}) == 1
    return op.type in ("Square", "SquaredDifference", "Pow", "L2Loss")


def is_distance(graph: StepGraph, op: Op) -> bool:
    if op.type != "Sub":
        return op.type == "SquaredDifference"
    if ran_inside(op, names.LOG_COSH):
        return all(tensor.shape for tensor in op.inputs)
    return any(user.type == "Abs" or (is_square(user) and user.type != "SquaredDifference") for user in graph.users(op))


def distances(graph: StepGraph) -> Iterator[Distance]:
    """Between something that is learned and something that is not."""
    for op in graph.ops:
        if is_distance(graph, op) and not graph.is_hidden(op) and len(op.inputs) == 2 and _call(op) is None:
            for output, targets in (op.inputs, op.inputs[::-1]):
                if graph.is_learned(output) and not graph.is_learned(targets) and targets.shape:
                    yield Distance(op, output, targets)


def is_masked(graph: StepGraph, term: Op) -> bool:
    """Whether some of a term's values may be left out of the loss."""
    for op in graph.after(term):
        # Huber's loss selects between two forms of each value.
        if op.type in SELECTS and not all(map(graph.is_learned, op.inputs[1:])):
            return True
        if op.type.startswith(("Gather", "StridedSlice", "Slice", "TopK", "Segment", "UnsortedSegment")):
            return True
        factors = [tensor for tensor in op.inputs if tensor.shape and not graph.is_learned(tensor)]
        if ("Mul" in op.type or op.type == "Einsum") and any(
            not factor.health or factor.health.zero_count for factor in factors
        ):
            return True
    return False
