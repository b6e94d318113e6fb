"""Checks that the targets are ones that the model can give and the loss accepts."""

import dataclasses
import math
from collections.abc import Iterator

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import loss_terms, model_inputs, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.loss_terms import CrossEntropy, Family
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, maker, origin, unwrap, weight_of
from eagerdbg.analysis.op_types import PRODUCTS
from eagerdbg.analysis.values import highest, lowest, number
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_RANGES = {
    "Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Softsign": (-1, 1), "Relu6": (0, 6),
    "Relu": (0, math.inf), "Softplus": (0, math.inf), "Exp": (0, math.inf), "Elu": (-1, math.inf),
}  # fmt: skip
_ROUNDING = 0.01
#: How far targets may overshoot, as a share of their spread, and still be noise; and how far surely not.
_NOISE = 0.2
_NO_NOISE = 0.45


def _bounds(op: Op) -> tuple[float, float] | None:
    """Of an activation, and of a recurrent cell's output: a gate times a tanh."""
    if op.type == "Mul" and {made and made.type for made in map(maker, op.inputs)} == {"Sigmoid", "Tanh"}:
        return -1, 1
    return _RANGES.get(op.type)


def _out_of_reach(trace: Trace, output: Tensor, targets: Tensor, what: str = "targets") -> Iterator[Problem]:
    activation = origin(output)
    if activation is None or (bounds := _bounds(activation)) is None:
        return
    low, high = bounds
    smallest = lowest(targets)
    largest = highest(targets)
    spread = max(largest, min(high, 1)) - min(smallest, low)
    beyond = (max(low - smallest, 0) + max(largest - high, 0)) / spread
    if beyond > _NOISE:
        reach = f"nothing below {low}" if high == math.inf else f"only values from {low} to {high}"
        message = f"the {what} of a batch are {values.span(targets)}, and {activation.name} gives {reach}"
        fix = f"drop the last activation, or scale the {what} into its range"
        certainty: Certainty = "certain" if beyond > _NO_NOISE else "likely"
        yield problem(ProblemKind.TARGET_RANGE, certainty, line_of(trace, activation), message, fix)


def _row_sum(targets: Tensor) -> tuple[str, str] | None:
    """What is wrong with it, and the fix."""
    if not (targets.health and targets.health.mean is not None and targets.shape):
        return None
    total = targets.health.mean * targets.shape[-1]
    if total > 1 + 2 * _ROUNDING and len(targets.shape) == 2:
        return (
            f"sum to {number(total)} on average",
            "for several labels in a row, use sigmoids and binary cross-entropy",
        )
    made = maker(targets)
    # A label of -1, or a row of zeros in a sequence, is padding.
    if made and made.type == "OneHot" and highest(made.inputs[0]) >= targets.shape[-1]:
        text = f"are all zero where a label is {number(highest(made.inputs[0]))}, with a depth of {targets.shape[-1]}"
        return text, "number the classes from 0, and make the depth their count"
    if total < 1 - 2 * _ROUNDING and len(targets.shape) == 2 and not (made and made.type == "OneHot"):
        return f"sum to {number(total)} on average", "make each row a distribution; tf.one_hot wants labels from 0"
    return None


def _not_accepted(trace: Trace, term: CrossEntropy, targets: Tensor) -> Iterator[Problem]:
    place = line_of(trace, term.last)
    name = term.family.value
    if lowest(targets) < -_ROUNDING or highest(targets) > 1 + _ROUNDING:
        message = f"{name} takes targets from 0 to 1, and is given values {values.span(targets)}"
        # Counts and advantages are meant as weights of the classes, and noise in a GAN's labels is meant too.
        is_far = lowest(targets) < -0.5 or highest(targets) > 1.5
        if is_far or term.family is Family.CATEGORICAL:
            certainty: Certainty = "certain" if term.family is Family.BINARY else "likely"
            yield problem(ProblemKind.TARGET_RANGE, certainty, place, message, "map the labels to 0 and 1")
    elif term.family is Family.CATEGORICAL and (wrong := _row_sum(targets)):
        message = f"{name} wants each row of the targets to sum to 1, and they {wrong[0]}"
        yield problem(ProblemKind.TARGET_RANGE, "likely", place, message, wrong[1])


def _not_a_distribution(trace: Trace, softmax: Op | None, targets: Tensor | None) -> Iterator[Problem]:
    if softmax is None or softmax.type != "Softmax" or targets is None or targets.shape != softmax.outputs[0].shape:
        return
    total = values.mean(targets) * (targets.shape or (0,))[-1]
    if abs(total - 1) > _NOISE / 2 and len(targets.shape or ()) == 2:
        message = f"each row of {softmax.name} sums to 1, and those of the targets sum to {number(total)} on average"
        fix = "end the model in a sigmoid for several labels in a row, and in no activation for other values"
        yield problem(ProblemKind.TARGET_RANGE, "likely", line_of(trace, softmax), message, fix)


def _one_minus(tensor: Tensor) -> Tensor | None:
    """For `1 - x`, perhaps with a small number added, the x."""
    op = maker(tensor)
    if op and op.type == "AddV2" and (found := values.beside_a_scalar(op)):
        op = maker(found[0])
    return op.inputs[1] if op and op.type == "Sub" and abs(values.scalar(op.inputs[0]) - 1) < _ROUNDING else None


def _written_out(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    """A binary cross-entropy is known by its `(1 - y) * log(1 - p)`."""
    for log in graph.ops:
        if log.type != "Log" or _one_minus(log.inputs[0]) is None:
            continue
        for op in (user for user in graph.users(log) if user.type == "Mul" and not loss_terms.is_masked(graph, user)):
            for targets in filter(None, (_one_minus(factor) for factor in op.inputs if not graph.is_learned(factor))):
                if lowest(targets) < -0.5 or highest(targets) > 1.5:
                    message = (
                        f"this cross-entropy takes targets from 0 to 1, and is given values {values.span(targets)}"
                    )
                    yield problem(
                        ProblemKind.TARGET_RANGE, "likely", line_of(trace, op), message, "map the labels to 0 and 1"
                    )


def _side_by_side(first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Takes two batches. Gives their parts in pairs, as a conditional GAN joins labels to both."""
    ops = maker(first), maker(second)
    if ops[0] and ops[1] and ops[0].type == ops[1].type == "ConcatV2":
        yield from zip(ops[0].inputs[:-1], ops[1].inputs[:-1], strict=False)
    else:
        yield first, second


def _judged_together(graph: StepGraph) -> Iterator[tuple[Tensor, Tensor]]:
    """The pairs of batches that go through the same weights: in two calls, or joined into one batch."""
    earlier: dict[tuple[int, int], Tensor] = {}
    for op in graph.ops:
        if op.type == "ConcatV2" and len(op.inputs) == 3 and values.scalar(op.inputs[2]) == 0 and graph.is_hidden(op):
            yield from _side_by_side(*op.inputs[:2])
        elif op.type in PRODUCTS and (weight := weight_of(op)) and (given := model_inputs.operand(op)):
            read = unwrap(weight)
            held = read if read.variable else read.op.inputs[0]
            if (first := earlier.setdefault((held.op.index, held.slot), given)) is not given:
                yield from _side_by_side(first, given)


def _reals_out_of_reach(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    """The real samples that a discriminator sees are the targets of the generator."""
    for pair in _judged_together(graph):
        for fake, real in (pair, pair[::-1]):
            last = origin(fake)
            is_generated = last and last.type in ("Sigmoid", "Tanh") and not model_inputs.is_data(fake)
            if is_generated and model_inputs.is_data(real):
                for found in _out_of_reach(trace, fake, real, "real samples"):
                    yield dataclasses.replace(found, certainty="likely")


def _in_graph(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    for distance in loss_terms.distances(graph):
        if not loss_terms.is_masked(graph, distance.op):
            yield from _out_of_reach(trace, distance.output, distance.targets)
            yield from _not_a_distribution(trace, maker(distance.output), distance.targets)
    terms = list(loss_terms.cross_entropies(graph))
    for term in terms:
        if term.targets and term.family is not Family.SPARSE and not loss_terms.is_masked(graph, term.last):
            yield from _not_accepted(trace, term, term.targets)
            if term.family is Family.BINARY:
                last = loss_terms.bypassed_activation(trace, term) if term.wants_logits else maker(term.output)
                yield from _not_a_distribution(trace, last, term.targets)
    if not terms:
        yield from _written_out(trace, graph)


def target_range(trace: Trace) -> Iterator[Problem]:
    for graph in training.graphs(trace):
        yield from _in_graph(trace, graph)
    for loss in training.losses(trace):
        if loss.takes_turns:
            yield from _reals_out_of_reach(trace, loss.graphs[0])
