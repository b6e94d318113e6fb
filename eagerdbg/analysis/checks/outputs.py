"""Checks that the model's output is what its loss takes."""

import itertools
from collections.abc import Iterator

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import loss_terms, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.loss_terms import CrossEntropy, Family
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import (
    StepGraph,
    is_linear_layer,
    made_by,
    maker,
    origin,
    unwrap,
    weight_of,
)
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.op_types import BOUNDS, PRODUCTS, SOFTMAXES
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.analysis.values import highest, lowest
from eagerdbg.trace import query
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain

_ROUNDING = 1e-2
_OPS_TO_LAYER = 20
_ONE_UNIT = "use a sigmoid with binary cross-entropy, or give the layer one unit for each class"
_TWICE = "they are squashed a second time, so the model can never be confident"
_NO_PROBABILITIES = frozenset("Elu LeakyRelu Relu Relu6 Selu Tanh".split())


def _towards_layer(tensor: Tensor) -> Tensor | None:
    """One step back, to an input that has the same units."""
    op = made_by(tensor)
    if op is None or op.type in ("Transpose", "StridedSlice") or op.type in PRODUCTS:
        return None
    # A layer flattens its input for the product, and shapes the result back.
    is_shaped_back = op.type == "Reshape" and (made := made_by(op.inputs[0])) and made.type in PRODUCTS
    for given in filter(values.is_float, op.inputs):
        if is_shaped_back or given.shape == tensor.shape:
            return given
    return None


def _has_one_unit(tensor: Tensor) -> bool:
    """Whether a layer's weights make it so, as opposed to a sequence that happens to be short."""
    op = made_by(chain(tensor, _towards_layer, _OPS_TO_LAYER)[-1])
    if op is None or op.type not in PRODUCTS:
        return False
    weight = weight_of(op)
    return bool(weight and weight.shape and weight.shape[-1] == 1)


def _softmax_of_one(trace: Trace) -> Iterator[Problem]:
    # Keras takes a loss from the logits, so the softmax need not be on the way to it.
    for site, indices in query.by_site(trace):
        if site.type in SOFTMAXES and site.phase == "forward" and (site.inputs[0].shape or ())[-1:] == (1,):
            op = trace.ops[indices[0]]
            if _has_one_unit(op.inputs[0]):
                message = f"{op.name} is a softmax over one unit, so it gives probability 1 whatever its input"
                yield problem(ProblemKind.CONSTANT_OUTPUT, "certain", line_of(trace, op), message, _ONE_UNIT)


def _lone_values(trace: Trace, loss: Loss) -> Iterator[Problem]:
    """A value that is normalized by its own mean is 0."""
    for _, runs in loss.runs_of("Mean", "FusedBatchNormV3"):
        op = runs[0]
        shape = runs[0].inputs[0].shape or ()
        if op.type == "Mean":
            is_alone = all(run.inputs[0].shape == run.outputs[0].shape for run in runs)
        else:  # tf_keras lays each row's values along the third axis.
            is_alone = op.attrs.get("data_format") == "NCHW" and shape[0::2] == (1, 1)
        if is_alone and ran_inside(op, names.LAYER_NORMALIZATION):
            message = "this layer normalizes a single value by its own mean, so it gives its offset whatever its input"
            yield problem(ProblemKind.CONSTANT_OUTPUT, "certain", line_of(trace, op), message, "remove it")
        elif is_alone and op.type == "Mean" and ran_inside(op, names.BATCH_NORMALIZATION):
            message = (
                "this layer normalizes a batch of one row by its own mean, so it gives its offset whatever the row"
            )
            fix = "train on larger batches, or use a LayerNormalization"
            yield problem(
                ProblemKind.CONSTANT_OUTPUT, "certain" if runs[1:] else "likely", line_of(trace, op), message, fix
            )


def constant_output(trace: Trace) -> Iterator[Problem]:
    softmaxes = list(_softmax_of_one(trace))
    yield from softmaxes
    for loss in training.losses(trace):
        yield from itertools.islice(_lone_values(trace, loss), 1)
        graph = loss.graphs[0]
        for term in [] if softmaxes else loss_terms.cross_entropies(graph):
            if (
                term.family is not Family.BINARY
                and (term.output.shape or ())[-1:] == (1,)
                and _has_one_unit(unwrap(term.output))
            ):
                message = f"{term.family.value} is given one unit, to which it gives probability 1 whatever the input"
                yield problem(
                    ProblemKind.CONSTANT_OUTPUT, "certain", line_of(trace, term.output.op), message, _ONE_UNIT
                )


def _squashed_twice(trace: Trace, term: CrossEntropy, made: Op) -> Iterator[Problem]:
    if made.type in ("Softmax", "Sigmoid"):
        message = f"{made.name} gives probabilities, and {term.family.value} takes them as logits: {_TWICE}"
        fix = f"give the loss the values from before this {made.type.lower()}"
        yield problem(ProblemKind.LOGITS_MISMATCH, "certain", line_of(trace, made), message, fix)


def _no_probabilities(trace: Trace, term: CrossEntropy, made: Op) -> Iterator[Problem]:
    # The categorical ones scale each row to a sum of 1.
    too_high = term.family is Family.BINARY and highest(term.output) > 1 + _ROUNDING
    is_outside = lowest(term.output) < -_ROUNDING or too_high
    is_unbounded = is_linear_layer(made) or made.type in _NO_PROBABILITIES
    if ran_inside(made, names.DROPOUT):
        message = f"{term.family.value} wants probabilities, and dropout has zeroed some and scaled the others"
        yield problem(
            ProblemKind.LOGITS_MISMATCH, "likely", line_of(trace, made), message, "put it before the last layer"
        )
    elif is_outside or is_unbounded:
        message = f"{term.family.value} wants probabilities, and {made.name} gives values {values.span(term.output)}"
        activation = "sigmoid" if term.family is Family.BINARY else "softmax"
        fix = f"end the model in a {activation}, or in no activation with from_logits=True in the loss"
        certainty: Certainty = "certain" if is_outside and is_unbounded else "likely"
        yield problem(ProblemKind.LOGITS_MISMATCH, certainty, line_of(trace, made), message, fix)


def _before_clip(op: Op) -> Op | None:
    return maker(op.inputs[0]) if op.type in BOUNDS or op.type == "ClipByValue" else None


def _logs_of_logits(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    """In a loss that is written out, where clipping keeps the NaN away."""
    for log in (op for op in graph.ops if op.type == "Log" and not graph.is_hidden(op)):
        made = maker(log.inputs[0])
        if made and made.type == "RealDiv" and not graph.is_learned(made.inputs[0]):  # As in a KL divergence.
            made = maker(made.inputs[1])
        if made:
            made = chain(made, _before_clip)[-1]
        is_weighed = any(
            user.type == "Mul" and not all(map(graph.is_learned, user.inputs)) for user in graph.users(log)
        )
        if made and is_linear_layer(made) and is_weighed and lowest(made.outputs[0]) < 0 <= lowest(log.inputs[0]):
            message = f"{log.name} wants probabilities, and {made.name} gives values {values.span(made.outputs[0])}"
            yield problem(
                ProblemKind.LOGITS_MISMATCH,
                "likely",
                line_of(trace, made),
                message,
                "apply a softmax or a sigmoid first",
            )


def _softmaxes_in_a_row(trace: Trace, graph: StepGraph) -> Iterator[Problem]:
    for op in graph.ops:
        made = maker(op.inputs[0]) if op.type in SOFTMAXES and not graph.is_hidden(op) else None
        if made and made.type == "Softmax" and graph.is_learned(made.outputs[0]):
            message = f"{made.name} gives probabilities, and {op.name} takes them as logits: {_TWICE}"
            yield problem(ProblemKind.LOGITS_MISMATCH, "likely", line_of(trace, made), message, "keep one of the two")


def _other_activation(trace: Trace, term: CrossEntropy) -> Iterator[Problem]:
    made = loss_terms.bypassed_activation(trace, term)
    if made and made.type == "Sigmoid" and term.family is not Family.BINARY:
        message = (
            f"{term.family.value} wants a distribution, and {made.name} gives none: "
            "Keras trains the model as if it ended in a softmax, so it predicts other probabilities than it learned"
        )
        fix = "end the model in a softmax, or use binary cross-entropy"
        yield problem(ProblemKind.LOGITS_MISMATCH, "likely", line_of(trace, made), message, fix)


def logits_mismatch(trace: Trace) -> Iterator[Problem]:
    for graph in training.graphs(trace):
        yield from _logs_of_logits(trace, graph)
        yield from _softmaxes_in_a_row(trace, graph)
        for term in loss_terms.cross_entropies(graph):
            yield from _other_activation(trace, term)
            if made := origin(term.output):
                check = _squashed_twice if term.wants_logits else _no_probabilities
                yield from check(trace, term, made)
