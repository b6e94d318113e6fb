"""Checks that the model's output is what its loss takes."""

from collections.abc import Iterator

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import loss_terms, training
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.loss_terms import CrossEntropy, Family
from eagerdbg.analysis.checks.places import library_frames, line_of, problem
from eagerdbg.analysis.checks.step_graph import PRODUCTS, StepGraph, is_linear_layer, maker, weight_of
from eagerdbg.analysis.values import highest, lowest
from eagerdbg.trace import query
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_ROUNDING = 1e-2
_ONE_UNIT = "use a sigmoid with binary cross-entropy, or give the layer one unit for each class"
_CLIPS = frozenset({"ClipByValue", "Maximum", "Minimum"})
_NO_PROBABILITIES = frozenset("Elu LeakyRelu Relu Relu6 Selu Tanh".split())


def _has_one_unit(op: Op | None) -> bool:
    """Whether it ends a layer whose weights make it so, as opposed to a sequence that happens to be short."""
    while op is not None and op.type not in PRODUCTS and weight_of(op):
        op = next((made for each in op.inputs if not values.variable_of(each) and (made := maker(each))), None)
    weight = op and weight_of(op)
    return bool(weight and weight.shape and weight.shape[-1] == 1)


def _softmax_of_one(trace: Trace) -> Iterator[Problem]:
    # Keras takes a loss from the logits, so the softmax need not be on the way to it.
    for site, indices in query.by_site(trace):
        if site.type == "Softmax" and site.phase == "forward" and (site.inputs[0].shape or ())[-1:] == (1,):
            op = trace.ops[indices[0]]
            before = op.inputs[0].producer
            if _has_one_unit(before if before and before.type != "Cast" else maker(op.inputs[0])):
                message = f"{op.name} is a softmax over one unit, so it gives 1 whatever its input"
                yield problem(Kind.CONSTANT_OUTPUT, "certain", line_of(trace, op), message, _ONE_UNIT)


def _normalizes_one_value(op: Op) -> bool:
    if op.type != "Mean" or not op.outputs or op.inputs[0].shape != op.outputs[0].shape:
        return False
    in_layer_norm = any(frame.file.endswith("layer_normalization.py") for frame in library_frames(op))
    return in_layer_norm and _has_one_unit(maker(op.inputs[0]))


def constant_output(trace: Trace) -> Iterator[Problem]:
    softmaxes = list(_softmax_of_one(trace))
    yield from softmaxes
    for graph in (loss.graphs[0] for loss in training.losses(trace)):
        for op in filter(_normalizes_one_value, graph.ops):
            message = "this layer normalizes a single value by its own mean, so it gives its offset whatever its input"
            yield problem(Kind.CONSTANT_OUTPUT, "certain", line_of(trace, op), message, "remove it")
        for term in [] if softmaxes else loss_terms.cross_entropies(graph):
            made = maker(term.output)
            layer = maker(made.inputs[0]) if made and made.type == "Sigmoid" else made
            if term.family is not Family.BINARY and (term.output.shape or ())[-1:] == (1,) and _has_one_unit(layer):
                message = f"{term.family.value} is given one unit, to which it gives probability 1 whatever the input"
                yield problem(Kind.CONSTANT_OUTPUT, "certain", line_of(trace, term.output.op), message, _ONE_UNIT)


def _squashed_twice(trace: Trace, term: CrossEntropy, made: Op) -> Iterator[Problem]:
    if made.type in ("Softmax", "Sigmoid"):
        message = (
            f"{made.name} gives probabilities, and {term.family.value} takes them as logits: "
            "they are squashed a second time, so the model can never be confident"
        )
        fix = f"give the loss the values from before this {made.type.lower()}"
        yield problem(Kind.LOGITS_MISMATCH, "certain", line_of(trace, made), message, fix)


def _no_probabilities(trace: Trace, term: CrossEntropy, made: Op) -> Iterator[Problem]:
    # The categorical ones scale each row to a sum of 1.
    too_high = term.family is Family.BINARY and highest(term.output) > 1 + _ROUNDING
    is_outside = lowest(term.output) < -_ROUNDING or too_high
    is_unbounded = is_linear_layer(made) or made.type in _NO_PROBABILITIES
    if any("dropout" in frame.function for frame in library_frames(made)):
        message = f"{term.family.value} wants probabilities, and dropout has zeroed some and scaled the others"
        yield problem(Kind.LOGITS_MISMATCH, "likely", line_of(trace, made), message, "put it before the last layer")
    elif is_outside or is_unbounded:
        message = f"{term.family.value} wants probabilities, and {made.name} gives values {values.span(term.output)}"
        activation = "sigmoid" if term.family is Family.BINARY else "softmax"
        fix = f"end the model in a {activation}, or in no activation with from_logits=True in the loss"
        certainty: Certainty = "certain" if is_outside and is_unbounded else "likely"
        yield problem(Kind.LOGITS_MISMATCH, certainty, line_of(trace, made), message, fix)


def _logs_of_logits(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    """In a cross-entropy that is written out, where clipping keeps the NaN away."""
    for log in (op for op in graph.ops if op.type == "Log" and not graph.is_hidden(op)):
        made = maker(log.inputs[0])
        while made is not None and made.type in _CLIPS:
            made = maker(made.inputs[0])
        is_weighed = any(
            user.type == "Mul" and not all(map(graph.is_learned, user.inputs)) for user in graph.users(log)
        )
        if made and is_linear_layer(made) and is_weighed and lowest(made.outputs[0]) < 0 <= lowest(log.inputs[0]):
            message = f"{log.name} wants probabilities, and {made.name} gives values {values.span(made.outputs[0])}"
            yield problem(
                Kind.LOGITS_MISMATCH, "likely", line_of(trace, made), message, "apply a softmax or a sigmoid first"
            )


def logits_mismatch(trace: Trace) -> Iterator[Problem]:
    for graph in training.graphs(trace):
        yield from _logs_of_logits(trace, graph)
        for term in loss_terms.cross_entropies(graph):
            if made := maker(term.output):
                check = _squashed_twice if term.wants_logits else _no_probabilities
                yield from check(trace, term, made)
