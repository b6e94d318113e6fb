"""Checks the size of each layer's gradients."""

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import training
from eagerdbg.analysis.checks.gradient_health import EXPLODING, VANISHING
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import StepGraph, maker
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.trace import query
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

#: In a stack of at least so many layers, the first one's gradients vanish if they are this share of the largest.
_DEEP, _SHARE = 4, 1e-4


@dataclass(frozen=True)
class _Layer:
    name: str
    #: The largest value among its gradients, in each of the steps that are looked at.
    sizes: list[float]
    op: Op


def _sizes_in(trace: Trace, graph: StepGraph) -> dict[str, tuple[float, Op]]:
    scale = training.unscaled(graph.targets[0])[1] if graph.targets else 1
    found: dict[str, tuple[float, Op]] = {}
    for position, (variable, place) in enumerate(graph.backward.source_gradients):
        tensor = query.tensor_at(trace, *place)
        if variable and tensor and tensor.health and tensor.health.is_finite and scale > 0:
            name = variable.rpartition("/")[0] or variable.replace("Variable", f"variable {position} of the list")
            size = values.magnitude(tensor) / scale
            if name not in found or size > found[name][0]:
                found[name] = size, tensor.op
    return found


def _layers(trace: Trace, loss: Loss) -> list[_Layer]:
    found = collections.defaultdict(list)
    for graph in loss.graphs:
        for name, seen in _sizes_in(trace, graph).items():
            found[name].append(seen)
    return [_Layer(name, [size for size, _ in seen], seen[0][1]) for name, seen in found.items()]


def _with_others(layers: list[_Layer]) -> str:
    return layers[0].name + (f" and {len(layers) - 1} more" if layers[1:] else "")


def vanishing(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        # Attention starts out even, and then its queries and keys have next to no gradient.
        layers = [layer for layer in _layers(trace, loss) if not layer.name.endswith(("/query", "/key"))]
        # In the first step, weights that start at zero hide those before them. A loss of 0 has nothing to teach.
        if not layers or len(loss.curve) < 2 or not any(loss.curve):
            continue
        largest = max(max(layer.sizes) for layer in layers)
        small = [layer for layer in layers if max(layer.sizes) < max(VANISHING, _SHARE * largest)]
        is_stack = len(layers) >= _DEEP and len(small) > 1 and small[0] is layers[0]
        # A lone layer among sound ones may be a bias that a norm cancels, or an expert that got no input.
        if is_stack or (
            largest < VANISHING or 2 * sum(max(each.sizes) < VANISHING for each in layers) >= len(layers) > 2
        ):
            message = f"the gradients of {_with_others(small)} vanish: {max(small[0].sizes):.2g} at most"
            message += f", where other layers have {largest:.2g}" if len(small) < len(layers) else ""
            fix = "use ReLU-like activations with a matching initializer, normalization, or residual connections"
            if largest == 0:
                fix = "look for an op with a flat slope before the loss, or for weights that all start at zero"
            yield problem(Kind.VANISHING, "likely", line_of(trace, small[0].op), message, fix)


def _terms_summed(loss: Loss) -> int:
    """A loss that is a sum, and no mean, has gradients as many times larger."""
    op = next(filter(None, map(maker, loss.tensors(0))), None)
    return math.prod(op.inputs[0].shape or ()) if op and op.type in ("Sum", "L2Loss") else 1


def exploding(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        limit = EXPLODING * _terms_summed(loss)
        if large := [layer for layer in _layers(trace, loss) if min(layer.sizes) > limit]:
            message = f"the gradients of {_with_others(large)} explode: up to {max(large[0].sizes):.2g}"
            fix = "start from smaller weights, add normalization, or clip the gradients"
            yield problem(Kind.EXPLODING, "likely", line_of(trace, large[0].op), message, fix)
