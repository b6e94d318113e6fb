"""Checks for a loss that compares every row with every other by accident."""

from collections.abc import Iterator

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import loss_terms, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, made_by
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_PAIRWISE = frozenset("Add AddV2 Mul RealDiv SquaredDifference Sub".split())
#: A loss that means to look at all pairs goes on to choose among them or to weigh them, with other ops than these.
_PLAIN = _PAIRWISE | set(
    "Abs AddN Cast DivNoNan Identity L2Loss Mean Neg Pow Reshape Sqrt Square StopGradient Sum".split()
)
#: Besides, a robust loss has these. Between two learned values they are more likely a ranking's hinge.
_ROBUST = _PLAIN | set("Greater Less LessEqual Log1p Maximum Minimum Select SelectV2 Softplus".split())
_FIX = "give both the same shape, with tf.squeeze or tf.reshape"


def _is_expanded(tensor: Tensor) -> bool:
    """Whether the program gave it an axis just now, as it would to make pairs."""
    op = made_by(tensor)
    if op is None or op.type not in ("ExpandDims", "StridedSlice", "Reshape", "Transpose"):
        return False
    return op.type == "Transpose" or len(op.inputs[0].shape or ()) < len(tensor.shape or ())


def _have_one_source(first: Tensor, second: Tensor) -> bool:
    first = values.source(first)
    second = values.source(second)
    return (first.op.index, first.slot) == (second.op.index, second.slot)


def _rows_against_rows(graph: StepGraph, op: Op) -> Certainty | None:
    """For [n] against [n, 1], and the like."""
    first, second = shapes = [tensor.shape or () for tensor in op.inputs]
    if op.outputs[0].shape in shapes or [n for n in first if n != 1] != [n for n in second if n != 1]:
        return None
    is_distance = loss_terms.is_distance(graph, op)
    learned = sum(map(graph.is_learned, op.inputs))
    later = {user.type for user in graph.after(op)}
    if _have_one_source(*op.inputs) or not later <= (_ROBUST if learned < 2 else _PLAIN):
        return None
    is_expanded = any(map(_is_expanded, op.inputs))
    if is_distance and learned == 1 and later <= _PLAIN and _is_only_averaged(graph, op):
        return "likely" if is_expanded or len(first) == len(second) else "certain"
    if not is_distance and not is_expanded and _widens_targets(graph, op):
        return "likely"
    is_residual = op.type == "AddV2" and any(map(loss_terms.is_square, graph.users(op)))
    is_suspect = (is_distance and learned) or ((op.type in ("Mul", "Sub") or is_residual) and learned == 1)
    return "likely" if is_suspect and not is_expanded else None


def _widens_targets(graph: StepGraph, op: Op) -> bool:
    """Whether the pairs become the targets of an output that has one value for each row."""
    compared = (
        {tensor.shape for tensor in term.inputs} for term in graph.after(op) if loss_terms.is_distance(graph, term)
    )
    return any(op.outputs[0].shape in shapes and shapes & {tensor.shape for tensor in op.inputs} for shapes in compared)


def _is_only_averaged(graph: StepGraph, op: Op) -> bool:
    """Whether the pairs are squared and have no weights, so that the best output is the targets' mean."""
    pairs = [user for user in graph.after(op) if any(t.shape == op.outputs[0].shape for t in user.inputs)]
    is_weighted = any(
        len({(t.op.index, t.slot) for t in user.inputs if values.is_float(t) and t.shape}) > 1 for user in pairs
    )
    return any(map(loss_terms.is_square, (op, *pairs))) and not is_weighted


def _in_keras_loss(graph: StepGraph, op: Op) -> bool:
    """Keras's own losses are meant for an output and targets of one shape."""
    first, second = (tensor.shape for tensor in op.inputs)
    if first == second or not ran_inside(op, names.KERAS_LOSS):
        return False
    return any(term.op.index == op.index for term in loss_terms.distances(graph))


def loss_broadcast(trace: Trace) -> Iterator[Problem]:
    for graph in training.graphs(trace):
        for op in graph.ops:
            if op.type not in _PAIRWISE or not all(tensor.shape for tensor in op.inputs) or graph.is_hidden(op):
                continue
            first, second, result = (list(tensor.shape or ()) for tensor in (*op.inputs, op.outputs[0]))
            message = f"{op.name} broadcasts {first} against {second} to {result}"
            if certainty := _rows_against_rows(graph, op):
                message += ", so each row is paired with every other row, and not only with its own"
                yield problem(ProblemKind.LOSS_BROADCAST, certainty, line_of(trace, op), message, _FIX)
            elif _in_keras_loss(graph, op):
                message += ": the targets and the model's output differ in shape"
                fix = "give the last layer the shape of the targets, or use a loss for class numbers"
                yield problem(ProblemKind.LOSS_BROADCAST, "likely", line_of(trace, op), message, fix)
