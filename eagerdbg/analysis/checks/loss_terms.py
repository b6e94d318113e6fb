"""Finds where a loss compares the model's output with the targets."""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.analysis.checks import places
from eagerdbg.analysis.checks.step_graph import StepGraph, made_by, unwrap
from eagerdbg.trace import lineage
from eagerdbg.trace.records import Frame, Op, Tensor
from eagerdbg.trace.trace import Trace


class Family(enum.Enum):
    BINARY = "binary cross-entropy"
    CATEGORICAL = "categorical cross-entropy"
    SPARSE = "sparse categorical cross-entropy"


#: By the names of TensorFlow's and Keras's functions.
_FAMILIES = {
    "binary_crossentropy": Family.BINARY,
    "sigmoid_cross_entropy_with_logits": Family.BINARY,
    "weighted_cross_entropy_with_logits": Family.BINARY,
    "categorical_crossentropy": Family.CATEGORICAL,
    "softmax_cross_entropy_with_logits_v2_helper": Family.CATEGORICAL,
    "sparse_categorical_crossentropy": Family.SPARSE,
    "sparse_softmax_cross_entropy_with_logits": Family.SPARSE,
}
_BACKENDS = re.compile(r"keras[/\\]src[/\\]backend|tensorflow[/\\]python[/\\]ops")
_KERAS = re.compile(r"keras[/\\]src[/\\]")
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


def _call(op: Op) -> tuple[Frame, ...] | None:
    """The frames down to the library's cross-entropy that ran the op, without that one's line."""
    inner = places.library_frames(op)
    for depth, frame in enumerate(inner):
        # Keras's `losses` smooths the labels and takes means, and its backend does the rest.
        if frame.function in _FAMILIES and _BACKENDS.search(frame.file):
            return (*op.stack[: len(op.stack) - len(inner) + depth], frame._replace(line=0))
    return None


def _cross_entropy(graph: StepGraph, core: Op, call: tuple[Frame, ...], seen: set[int]) -> CrossEntropy | None:
    inside, given = [core], {}
    seen.add(core.index)
    for op in inside:
        for other in (*filter(None, map(made_by, op.inputs)), *graph.users(op)):
            if other.index not in seen and _call(other) == call:
                seen.add(other.index)
                inside.append(other)
    own = {op.index for op in inside}
    for tensor in (each for op in inside for each in op.inputs):
        if tensor.producer is None or tensor.op.index not in own:
            given[tensor.op.index, tensor.slot] = tensor
    outputs = list(filter(graph.is_learned, given.values()))
    if len(outputs) != 1 or not outputs[0].shape:
        return None
    (output,) = outputs
    # A graph has the zeros of a `where` as a constant.
    alike = [each for each in given.values() if each is not output and each.shape == output.shape]
    alike = [each for each in alike if each.health and each.health.zero_count != each.health.size]
    targets = alike[0] if len({each.health for each in alike}) == 1 else None
    wants_logits = not any(op.type == "Log" for op in inside)
    return CrossEntropy(
        _FAMILIES[call[-1].function], wants_logits, output, targets, max(inside, key=lambda op: op.index)
    )


def cross_entropies(graph: StepGraph) -> Iterator[CrossEntropy]:
    seen: set[int] = set()
    for op in graph.ops:
        call = _call(op) if op.type in _CORES and op.index not in seen else None
        if call and (found := _cross_entropy(graph, op, call, seen)):
            yield found


def bypassed_activation(trace: Trace, term: CrossEntropy) -> Op | None:
    """Keras takes a cross-entropy from the logits of a model's last sigmoid or softmax, whichever of the two it is."""
    logits = unwrap(term.output)
    if not term.wants_logits or logits.producer is None or not any(map(_is_keras, places.library_frames(term.last))):
        return None
    users = (trace.ops[index] for index in lineage.consumers(trace.ops, logits.op.index, logits.slot))
    for op in users:
        in_layer = any("layers" in frame.file and _is_keras(frame) for frame in places.library_frames(op))
        if op.type in ("Sigmoid", "Softmax") and op.phase == "forward" and in_layer:
            return op
    return None


def _is_keras(frame: Frame) -> bool:
    return bool(_KERAS.search(frame.file))


def is_square(op: Op) -> bool:
    if op.type == "Mul":
        return len({(each.op.index, each.slot) for each in op.inputs}) == 1
    return op.type in ("Square", "SquaredDifference", "Pow", "L2Loss")


def is_distance(graph: StepGraph, op: Op) -> bool:
    if op.type != "Sub":
        return op.type == "SquaredDifference"
    if any(frame.function == "log_cosh" for frame in places.library_frames(op)):
        return all(each.shape for each in op.inputs)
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
        if op.type.startswith("Select") and not all(map(graph.is_learned, op.inputs[1:])):
            return True
        if op.type.startswith(("Gather", "StridedSlice", "Slice", "TopK", "Segment", "UnsortedSegment")):
            return True
        factors = [each for each in op.inputs if each.shape and not graph.is_learned(each)]
        if ("Mul" in op.type or op.type == "Einsum") and any(
            not each.health or each.health.zero_count for each in factors
        ):
            return True
    return False
