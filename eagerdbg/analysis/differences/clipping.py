"""Tells whether a quantized model differs because a value has left the range that it was calibrated for."""

import numpy as np

from eagerdbg.analysis.differences import judges
from eagerdbg.analysis.differences.models import ModelRun
from eagerdbg.analysis.differences.pairing import Pairing
from eagerdbg.analysis.differences.result import Difference
from eagerdbg.trace import sites
from eagerdbg.trace.records import Array, Op, Tensor

#: A range that ends at one of these does the work of a fused activation, which the other model may lack.
_ACTIVATION_BOUNDS = -1.0, 0.0, 1.0, 6.0


def _is_clipped(free: Array, quantized: Array, span: tuple[float, float]) -> bool:
    """Whether clipping accounts for most of their distance."""
    step = (span[1] - span[0]) / 255
    is_activation = [any(abs(end - bound) < step / 2 for bound in _ACTIVATION_BOUNDS) for end in span]
    low = -np.inf if is_activation[0] else span[0]
    high = np.inf if is_activation[1] else span[1]
    clipped = np.clip(free, low, high)
    is_beyond_rounding = bool(np.abs(free - clipped).max(initial=0) > 2 * step)
    return is_beyond_rounding and judges.distance(clipped, quantized) < judges.distance(free, quantized) / 2


def account(pairing: Pairing, run: ModelRun, letter: str, found: Difference) -> str | None:
    """A sentence on where this side clips: at the op of the difference, or at the last values that still agree."""
    side = "AB".index(letter)
    op: Op | None = (found.a, found.b)[side]
    starts = [node for node in run.nodes if op and node.index == op.index]
    others: dict[tuple[int, int], Tensor] = {}
    if found.tensors:
        own = found.tensors[side]
        others[own.op.index, own.slot] = found.tensors[1 - side]
    values = [value for node in starts for value in (*node.inputs, *node.outputs)]
    for value in values:
        key = value.index, value.slot
        twin = pairing.twins.get(value)
        other = others.get(key) or (twin.tensor() if twin else None)
        if key not in run.spans or other is None or other.health is None or other.health.size != value.size:
            continue
        low, high = run.spans[key]
        if other.has_value and _is_clipped(other.value().ravel(), value.tensor().value().ravel(), (low, high)):
            where = sites.layer_of(other.op.name) or other.op.name
            reach = f"{other.health.min:.3g} to {other.health.max:.3g}"
            return f"{letter} is calibrated for {low:.3g} to {high:.3g} in {where}, and clips values from {reach}"
    return None
