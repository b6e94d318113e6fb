"""Checks the scale of what reaches the first weights, and of the targets."""

import itertools
import math
import statistics
from collections.abc import Iterator

import numpy as np

from eagerdbg._tf import names
from eagerdbg.analysis import batches, values
from eagerdbg.analysis.checks import baselines, loss_terms, model_inputs, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, maker, unwrap, weight_of
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.op_types import DELIVERIES, PRODUCTS
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.analysis.values import magnitude, number
from eagerdbg.trace import events, query, tags
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_LARGE = 50
_SMALL = 0.01
#: Targets of the first size are too large for a model that has not reached them, and of the second for any.
_LARGE_TARGETS = 200
_HUGE_TARGETS = 1000
_PIXEL_DIVISORS = 255, 127.5
#: Pixels that have been scaled or standardized are below this.
_SCALED = 4
_OPS_TO_NORM = 8
_STANDS_OUT = 10


def _weight_in(op: Op) -> Tensor | None:
    """Of a layer's product, or of `w * x`."""
    if op.type == "Mul":
        return next((tensor for tensor in op.inputs if values.variable_of(unwrap(tensor))), None)
    return weight_of(op)


def _data_in(graph: StepGraph, op: Op) -> Tensor | None:
    """What the weights are multiplied with, or the part of that which no other weights have made."""
    weight = _weight_in(op)
    given = weight and next((tensor for tensor in op.inputs if tensor is not weight and values.is_float(tensor)), None)
    if given is None or not given.shape:
        return None
    made = maker(given)
    parts = made.inputs[:-1] if made and made.type == "ConcatV2" and graph.is_learned(given) else [given]
    return max((part for part in parts if not graph.is_learned(part)), key=magnitude, default=None)


def _is_normalized_next(graph: StepGraph, op: Op) -> bool:
    near = itertools.takewhile(
        lambda later: later.type not in PRODUCTS, itertools.islice(graph.after(op), _OPS_TO_NORM)
    )
    return any(ran_inside(later, names.NORMALIZATION) for later in near)


def _columns(trace: Trace, op: Op) -> str:
    process = query.process_of(trace, op.index)
    for seen in process.events(events.LargeColumns):
        if process.index_of_serial(seen.op) == op.index:
            odd = [str(column) for column, size in seen.largest if size > max(_STANDS_OUT * seen.median, _LARGE)]
            if odd:
                name = f"column{'s' if odd[1:] else ''} {', '.join(odd)}"
                return f": in {name}, where a typical column reaches {number(seen.median)}"
    return ""


def _last_in_pipeline(trace: Trace, op: Op, size: float) -> Op | None:
    """The last op of a pipeline's function that gave values of about this size."""
    delivery = batches.delivery_behind(trace, op)
    seen = delivery and query.element_event(trace, delivery.index, events.ElementSeen)
    for call in tags.calls(seen.tag)[:1] if seen else ():
        for index in np.flatnonzero(query.column(trace, "element") == call)[::-1].tolist():
            made = trace.ops[index]
            if any(values.is_float(tensor) and size / 10 < magnitude(tensor) <= size for tensor in made.outputs):
                return made
    return None


def _inputs(trace: Trace, loss: Loss, runs: list[Op]) -> Problem | None:
    graph = loss.graphs[-1]
    weight = _weight_in(runs[-1])
    if weight is None:
        return None
    given = list(filter(None, map(_data_in, loss.graphs, runs)))
    if len(given) < len(runs):
        return None
    sizes = list(map(magnitude, given))
    # A recurrent layer's first state is zero too, but does not come from a dataset.
    is_data = min(sizes) > 0 or values.maker(given[0]) in DELIVERIES
    is_whole = any(tensor is given[0] for tensor in runs[0].inputs) and runs[0].type != "Mul"
    is_large = statistics.median_low(sizes) > _LARGE
    # Scaled twice to -1..1, they are all but -1.
    is_flat = all(0 < baselines.spread(tensor) < _SMALL and math.prod(tensor.shape or ()) > 1 for tensor in given)
    is_small = is_data and is_whole and (max(sizes) < _SMALL or (is_flat and max(sizes) < 1 + _SMALL))
    if graph.is_learned(weight):
        if not (is_large or is_small) or _is_normalized_next(graph, runs[-1]):
            return None
    # A frozen base may have been trained on large values, and its norms do not adapt to small ones.
    elif not (is_small and model_inputs.is_data(given[0])):
        return None
    at = next(at for at, size in enumerate(sizes) if is_small or size > _LARGE)
    op = runs[at]
    name = values.variable_of(unwrap(weight))
    weights = "the first weights" if name == names.UNNAMED_VARIABLE else f"the first weights, {name},"
    message = f"{weights} get values {values.span(given[at])}"
    fix = "scale the inputs to about 1, as a Rescaling or a Normalization layer does"
    if is_small:
        fix = "scale the inputs to about 1; they may have been divided twice"
    columns = _columns(trace, op)
    if made := None if columns else _last_in_pipeline(trace, op, sizes[at]):
        stage = made.element.stage if made.element else None
        return problem(ProblemKind.INPUT_SCALE, "likely", line_of(trace, made), message, fix, stage=stage)
    return problem(ProblemKind.INPUT_SCALE, "likely", line_of(trace, op), message + columns, fix)


def _pixels_in(op: Op) -> Tensor | None:
    """For an op that scales pixels down from 0..255, what it takes them from."""
    for given, other in [op.inputs] if op.type == "RealDiv" else [op.inputs, op.inputs[::-1]]:
        factor = values.scalar(other)
        divisor = factor if op.type == "RealDiv" else factor and 1 / factor
        if any(math.isclose(divisor, known, rel_tol=1e-3) for known in _PIXEL_DIVISORS) and given.shape:
            return given
    return None


def _scaled_twice(trace: Trace, loss: Loss) -> Iterator[Problem]:
    """Unlike the size of what the first weights get, this shows behind a frozen base or a normalization too."""
    for graph, runs in loss.runs_of("Mul", "RealDiv"):
        given = list(filter(None, map(_pixels_in, runs)))
        if len(given) < len(runs) or not all(0 < magnitude(tensor) < _SCALED for tensor in given):
            continue
        if model_inputs.is_data(given[-1]) and any(op.type in PRODUCTS for op in graph.after(runs[-1])):
            message = (
                f"{runs[0].name} scales its inputs as if they went up to 255, and they are {values.span(given[0])}"
            )
            fix = "scale the inputs once: here, or before"
            yield problem(ProblemKind.INPUT_SCALE, "likely", line_of(trace, runs[0]), message, fix)


def input_scale(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        first_weights = (_inputs(trace, loss, runs) for _, runs in loss.runs_of(*PRODUCTS, "Mul"))
        found = itertools.chain(_scaled_twice(trace, loss), first_weights)
        # The layers after the first, and each step of a recurrent one, would say the same.
        yield from itertools.islice(filter(None, found), 1)
        terms = [list(loss_terms.distances(graph)) for graph in loss.graphs]
        for runs in zip(*terms, strict=False):
            first = runs[0]
            size = statistics.median_low(magnitude(term.targets) for term in runs)
            is_large = size > _HUGE_TARGETS or (size > _LARGE_TARGETS and not baselines.has_learned(loss))
            if is_large and magnitude(first.targets) > _LARGE * magnitude(first.output):
                message = (
                    f"the targets are {values.span(first.targets)}, and the output starts {values.span(first.output)}"
                )
                fix = "standardize the targets, and scale the predictions back"
                yield problem(ProblemKind.INPUT_SCALE, "likely", line_of(trace, first.op), message, fix)
