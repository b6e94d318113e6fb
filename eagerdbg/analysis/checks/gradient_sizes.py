"""Checks the size of each layer's gradients."""

import collections
import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import baselines, learning, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.checks.step_graph import maker
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.analysis.layers import largest_gradients
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.trace.backward import BackwardPass, Gradients
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

#: Bounds on the largest absolute value in a layer's gradients.
_VANISHING = 1e-7
_EXPLODING = 1e4
#: In a stack of at least so many layers, the first one's gradients vanish if they are this share of the largest.
_DEEP = 4
_SHARE = 1e-4
#: A smaller gap is enough if it widens layer by layer, as that is how depth does it: these times in all, and in each.
_GAP = 1000
_GAP_OF_EACH = 1.5
#: An untrained model's loss is at most so many times that of a constant answer.
_SANE = 3


@dataclass(frozen=True)
class _Layer:
    name: str
    #: The largest of its gradients, in each of the passes that are looked at.
    gradients: list[Tensor]

    @property
    def sizes(self) -> list[float]:
        return list(map(values.magnitude, self.gradients))

    @property
    def op(self) -> Op:
        return self.gradients[0].op

    def may_vanish_by_design(self) -> bool:
        """Attention starts out even, which hides its queries and keys. A later norm cancels the scale of a norm."""
        scope = self.name.partition("#")[0]
        return bool(names.QUERY_OR_KEY.search(scope) or names.NORM_SCOPE.search(scope))


def _layers(trace: Trace, passes: list[BackwardPass]) -> list[_Layer]:
    found = collections.defaultdict(list)
    for backward in passes:
        for name, gradient in largest_gradients(trace, backward).items():
            found[name].append(gradient)
    return [_Layer(name, gradients) for name, gradients in found.items()]


def _layers_of(trace: Trace, loss: Loss) -> list[_Layer]:
    return _layers(trace, [graph.backward for graph in loss.graphs])


def _with_others(layers: list[_Layer]) -> str:
    return layers[0].name + (f" and {len(layers) - 1} more" if layers[1:] else "")


def _climbs(sizes: list[float]) -> bool:
    steps = [later > _GAP_OF_EACH * earlier for earlier, later in itertools.pairwise(sizes)]
    return len(sizes) >= _DEEP and 4 * sum(steps) >= 3 * len(steps) and max(sizes) > _GAP * sizes[0] > 0


def vanishing(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        layers = [layer for layer in _layers_of(trace, loss) if not layer.may_vanish_by_design()]
        # In the first step, weights that start at zero hide those before them. A loss of 0 has nothing to teach.
        if not layers or len(loss.curve) < 2 or not any(loss.curve):
            continue
        largest = max(max(layer.sizes) for layer in layers)
        if largest < _VANISHING and not layers[1:] and len(loss.curve) >= learning.FEWEST_STEPS:
            continue  # It is at an optimum, and `not_learning` tells how good that is.
        climbs = _climbs([max(layer.sizes) for layer in layers])
        bound = max(_VANISHING, largest / _GAP if climbs else largest * _SHARE)
        small = [layer for layer in layers if max(layer.sizes) < bound]
        is_stack = len(layers) >= _DEEP and len(small) > 1 and small[0] is layers[0]
        # A lone layer among sound ones may be a bias that a norm cancels, or an expert that got no input.
        are_most = 2 * sum(max(layer.sizes) < _VANISHING for layer in layers) >= len(layers) > 2
        if (climbs and len(small) > 1) or is_stack or are_most or largest < _VANISHING:
            message = f"the gradients of {_with_others(small)} vanish: {max(small[0].sizes):.2g} at most"
            message += f", where other layers have {largest:.2g}" if len(small) < len(layers) else ""
            fix = "use ReLU-like activations with a matching initializer, normalization, or residual connections"
            if largest == 0:
                fix = "look for an op with a flat slope before the loss, or for weights that all start at zero"
            yield problem(ProblemKind.VANISHING, "likely", line_of(trace, small[0].op), message, fix)


def _terms_summed(loss: Loss) -> int:
    """A loss that is a sum, and no mean, has gradients as many times larger."""
    op = next(filter(None, map(maker, loss.tensors(0))), None)
    return math.prod(op.inputs[0].shape or ()) if op and op.type in ("Sum", "L2Loss") else 1


def exploding(trace: Trace) -> Iterator[Problem]:
    for loss in training.losses(trace):
        limit = _EXPLODING * _terms_summed(loss)
        layers = _layers_of(trace, loss)
        typical = [statistics.median_low(layer.sizes) for layer in layers]
        large = [layer for layer, size in zip(layers, typical, strict=True) if size > limit]
        if not large and _climbs(typical[::-1]) and typical[0] > limit / _GAP:
            large = layers[:1]
        # A model that starts at a sane loss and learns has large gradients only because of the targets' units.
        if large and not (baselines.share(loss.graphs[:1]) < _SANE and baselines.has_learned(loss)):
            message = f"the gradients of {_with_others(large)} explode: up to {max(large[0].sizes):.2g}"
            fix = "start from smaller weights, add normalization, or clip the gradients"
            yield problem(ProblemKind.EXPLODING, "likely", line_of(trace, large[0].op), message, fix)


def _is_scaled_by_hand(trace: Trace, backward: BackwardPass, gradient: Tensor) -> bool:
    """Loss scaling makes gradients large on purpose, and tests them before use. That of Keras has been undone."""
    if Gradients(trace.ops, backward).scale != 1:
        return False
    users = trace.consumers(gradient) if gradient.producer else []
    return any(op.type == "IsFinite" for user in users for op in (user, *trace.consumers(user)))


def notes(trace: Trace, passes: list[BackwardPass]) -> Iterator[Note]:
    """Each layer that is out of bounds in these passes, whatever the other layers and the loss do."""
    for layer in _layers(trace, passes):
        largest = max(layer.sizes)
        last = layer.gradients[-1]
        if largest < _VANISHING and not layer.may_vanish_by_design():
            message = f"gradients of {layer.name} vanish: at most {largest:.2g}"
            yield Note(NoteKind.VANISHING, layer.name, message, last.op.file, last.op.line)
        elif largest > _EXPLODING and not _is_scaled_by_hand(trace, passes[-1], last):
            message = f"gradients of {layer.name} explode: up to {largest:.2g}"
            yield Note(NoteKind.EXPLODING, layer.name, message, last.op.file, last.op.line)
