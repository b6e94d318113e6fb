"""Checks the size of each layer's gradients."""

import collections
import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.analysis import values
from eagerdbg.analysis.checks import baselines, learning, training
from eagerdbg.analysis.checks.gradient_health import ATTENTION, EXPLODING, VANISHING
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import maker
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.layers import largest_gradients
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

#: In a stack of at least so many layers, the first one's gradients vanish if they are this share of the largest.
_DEEP, _SHARE = 4, 1e-4
#: A smaller gap is enough if it widens layer by layer, as that is how depth does it: these times in all, and in each.
_GAP, _GAP_OF_EACH = 1000, 1.5
#: An untrained model's loss is at most so many times that of a constant answer.
_SANE = 3


@dataclass(frozen=True)
class _Layer:
    name: str
    #: The largest value among its gradients, in each of the steps that are looked at.
    sizes: list[float]
    op: Op


def _layers(trace: Trace, loss: Loss) -> list[_Layer]:
    found = collections.defaultdict(list)
    for graph in loss.graphs:
        for name, gradient in largest_gradients(trace, graph.backward).items():
            found[name].append(gradient)
    return [_Layer(name, list(map(values.magnitude, seen)), seen[0].op) for name, seen in found.items()]


def _with_others(layers: list[_Layer]) -> str:
    return layers[0].name + (f" and {len(layers) - 1} more" if layers[1:] else "")


def _climbs(sizes: list[float]) -> bool:
    steps = [later > _GAP_OF_EACH * earlier for earlier, later in itertools.pairwise(sizes)]
    return len(sizes) >= _DEEP and 4 * sum(steps) >= 3 * len(steps) and max(sizes) > _GAP * sizes[0] > 0


def vanishing(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        layers = [layer for layer in _layers(trace, loss) if not ATTENTION.search(layer.name)]
        # In the first step, weights that start at zero hide those before them. A loss of 0 has nothing to teach.
        if not layers or len(loss.curve) < 2 or not any(loss.curve):
            continue
        largest = max(max(layer.sizes) for layer in layers)
        if largest < VANISHING and not layers[1:] and len(loss.curve) >= learning.FEWEST_STEPS:
            continue  # It is at an optimum, and `not_learning` tells how good that is.
        climbs = _climbs([max(layer.sizes) for layer in layers])
        bound = max(VANISHING, largest / _GAP if climbs else largest * _SHARE)
        small = [layer for layer in layers if max(layer.sizes) < bound]
        is_stack = len(layers) >= _DEEP and len(small) > 1 and small[0] is layers[0]
        # A lone layer among sound ones may be a bias that a norm cancels, or an expert that got no input.
        are_most = 2 * sum(max(layer.sizes) < VANISHING for layer in layers) >= len(layers) > 2
        if climbs or is_stack or are_most or largest < VANISHING:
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
        layers = _layers(trace, loss)
        typical = [statistics.median_low(layer.sizes) for layer in layers]
        large = [layer for layer, size in zip(layers, typical, strict=True) if size > limit]
        if not large and _climbs(typical[::-1]) and typical[0] > limit / _GAP:
            large = layers[:1]
        # A model that starts at a sane loss and learns has large gradients only because of the targets' units.
        if large and not (baselines.share(loss.graphs[:1]) < _SANE and baselines.has_learned(loss)):
            message = f"the gradients of {_with_others(large)} explode: up to {max(large[0].sizes):.2g}"
            fix = "start from smaller weights, add normalization, or clip the gradients"
            yield problem(Kind.EXPLODING, "likely", line_of(trace, large[0].op), message, fix)
