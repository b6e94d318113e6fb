"""Leads a finding's path through the loss.

The gradient of a layer's weights takes the layer's input as well, so the shortest way from a NaN to a weight leaves out
the later layers, the loss and most of the backward pass.
"""

import itertools

from eagerdbg.analysis.values import is_bad
from eagerdbg.analysis.why import damage
from eagerdbg.analysis.why.finding import Finding, with_path
from eagerdbg.analysis.why.origins import OriginSearch
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain


def loss_before(trace: Trace, gradient: Op) -> Tensor | None:
    """The non-finite loss that the backward pass of this op began from."""
    earlier = list(itertools.takewhile(lambda loss: loss.op.index < gradient.index, damage.in_targets(trace)))
    if earlier and earlier[-1].op.step == gradient.step:
        return earlier[-1]
    return None


def _earlier_gradient(op: Op) -> Op | None:
    for tensor in op.inputs:
        if tensor.producer and tensor.producer.phase == "backward" and is_bad(tensor):
            return tensor.producer
    return None


def _gradients_up_to(last: Op) -> list[Op]:
    ops = chain(last, _earlier_gradient)[::-1]
    # If the first was given finite values, they have another origin than the path.
    return ops if any(map(is_bad, ops[0].inputs)) else [last]


def rerouted(trace: Trace, finding: Finding) -> Finding:
    """The path stays as it is if the loss is finite, or has its value from elsewhere."""
    path = finding.path
    forward = list(itertools.takewhile(lambda op: op.phase == "forward", path))
    if len(forward) in (0, len(path)):
        return finding
    gradient, *to_weight = path[len(forward) :]
    loss = loss_before(trace, gradient)
    if loss is None or (origin := OriginSearch(trace).origin(loss)) is None:
        return finding
    to_loss = origin.path()
    positions = {op.index: position for position, op in enumerate(to_loss)}
    for count in range(len(forward), 0, -1):
        if (shared := positions.get(forward[count - 1].index)) is not None:
            ops = [*forward[:count], *to_loss[shared + 1 :], *_gradients_up_to(gradient), *to_weight]
            return with_path(finding, ops, loss.op)
    return finding
