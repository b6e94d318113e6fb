"""Tells whether the weights behind an op had grown out of all proportion, and since when."""

from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.values import magnitude
from eagerdbg.trace import query
from eagerdbg.trace.events import GuardFault
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain, walk

#: How many times their first size, or 1 if that is more, weights have to reach.
FACTOR = 20.0
#: The size that counts where the trace does not go back to an ordinary one.
_ALREADY = 1e3
_MAX_OPS_BACK = 5000
_MAX_UPDATES = 5000
_PASSES_READ = 20
#: Growth began where the time that the weights took to double becomes this many times longer.
_SLOWER = 4


@dataclass(frozen=True)
class Growth:
    variable: str
    first: float
    last: float
    #: The update with which it began, and its number among the recorded ones; None if that was before the first.
    onset: tuple[Op, int] | None
    #: The steps in one of which it began, where a guard has watched what came before the trace.
    since: range | None = None


def trained(trace: Trace) -> set[str]:
    """The variables for which a tape has found gradients."""
    passes = query.backward_passes(trace, last=_PASSES_READ)
    passes += query.first_backward_passes(trace, _PASSES_READ)
    return {source.variable for backward in passes for source in backward.sources if source.variable}


def _float_makers(op: Op) -> list[Op]:
    """The ops that computed its float inputs. The read of a variable is not one."""
    floats = filter(values.is_float, op.inputs)
    return [tensor.op for tensor in floats if tensor.producer and not values.variable_of(tensor)]


def weights_behind(trace: Trace, op: Op) -> list[Tensor]:
    """The values of the weights from which the op's inputs were computed. With no tape, any variable is one."""
    weights = trained(trace)
    found = []
    for earlier in walk([op], _float_makers, limit=_MAX_OPS_BACK):
        for tensor in filter(values.is_float, earlier.inputs):
            variable = values.variable_of(tensor)
            if variable and (variable in weights or not weights):
                found.append(tensor)
    return found


def _updates(weight: Tensor) -> list[Tensor]:
    """The variable after each recorded update that led to this value, in order of execution."""
    name = values.variable_of(weight)

    def before_update(held: Tensor) -> Tensor | None:
        if held.producer is None:
            return None
        return next((given for given in held.op.inputs if given.variable == name), None)

    last = weight if weight.variable else weight.op.inputs[0]
    return [held for held in reversed(chain(last, before_update, _MAX_UPDATES)) if held.producer]


def _size_before(trace: Trace, weight: Tensor, update: Op) -> float | None:
    """As the last op before its first update read it."""
    name = values.variable_of(weight)
    reads = query.select(trace, lambda site: site.type != update.type and any(k.variable == name for k in site.inputs))
    for index in reads[reads < update.index][::-1][:_PASSES_READ]:
        op = trace.ops[index]
        for tensor in (*op.inputs, *op.outputs):
            if values.variable_of(tensor) == name and tensor.health and tensor.shape == weight.shape:
                return magnitude(tensor)
    return None


def _onset(sizes: list[float]) -> int:
    """The position of the first size in the last spurt of growth."""
    peaks = np.maximum.accumulate(sizes)
    at = int(peaks.argmax())
    slowest = None
    while (half := int(np.searchsorted(peaks, peaks[at] / 2, "right")) - 1) >= 0 and half < at:
        if slowest is not None and at - half > _SLOWER * slowest:
            break
        slowest = max(at - half, slowest or 1)
        at = half
    return min(at + 1, len(sizes) - 1)


def growth(trace: Trace, weights: list[Tensor]) -> Growth | None:
    """Of the largest among them."""
    weight = max(weights, key=magnitude, default=None)
    if weight is None or (last := magnitude(weight)) < FACTOR:
        return None
    name = values.variable_of(weight) or ""
    for known in (divergence for fault in query.events(trace, GuardFault) for divergence in fault.diverged):
        if known.variable == name:
            return Growth(name, known.first, last, None, range(known.earliest, known.latest + 1))
    updates = _updates(weight)
    before = _size_before(trace, weight, updates[0].op) if updates else last
    sizes = [*([] if before is None else [before]), *map(magnitude, updates)]
    if sizes[0] >= _ALREADY and name in trained(trace):
        return Growth(name, sizes[0], last, None)
    if last < FACTOR * max(sizes[0], 1):
        return None
    position = _onset(sizes)
    number = position - (before is not None)
    return Growth(name, sizes[position - 1], last, (updates[number].op, position))
