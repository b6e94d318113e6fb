"""What a trace tells of a tensor's values, whether it kept them or only their health."""

import enum

import numpy as np

from eagerdbg.analysis.op_types import DELIVERIES, PICKS, VARIABLE_READS
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.walk import chain

HALVES = "float16", "bfloat16"
_MAX_PICKS = 100


class Value(enum.StrEnum):
    NAN = "NaN"
    POSITIVE = "+inf"
    NEGATIVE = "-inf"

    def places_in(self, array: Array) -> Array:
        if self is Value.NAN:
            return np.asarray(np.isnan(array))
        return np.asarray(np.isinf(array) & ((array.real < 0) == (self is Value.NEGATIVE)))


def is_bad(tensor: Tensor) -> bool:
    return tensor.health is not None and not tensor.health.is_finite


def count(tensor: Tensor, value: Value) -> int:
    health = tensor.health
    if health is None:
        return 0
    if value == Value.NAN:
        return int(health.nan_count or health.flagged)
    return health.pos_inf_count if value == Value.POSITIVE else health.neg_inf_count


def values_in(tensor: Tensor) -> list[Value]:
    return [value for value in Value if count(tensor, value)]


def is_float(tensor: Tensor) -> bool:
    return "float" in tensor.dtype


def is_empty(tensor: Tensor) -> bool:
    return 0 in (tensor.shape or ())


def has_zeros(tensor: Tensor) -> bool:
    return bool(tensor.health and tensor.health.zero_count)


def lowest(tensor: Tensor) -> float:
    """Of the finite values. NaN if it is not known, so that every comparison fails."""
    return np.nan if tensor.health is None or tensor.health.min is None else tensor.health.min


def highest(tensor: Tensor) -> float:
    return np.nan if tensor.health is None or tensor.health.max is None else tensor.health.max


def mean(tensor: Tensor) -> float:
    return np.nan if tensor.health is None or tensor.health.mean is None else tensor.health.mean


def magnitude(tensor: Tensor) -> float:
    return (tensor.health and tensor.health.magnitude) or 0.0


def scalar(tensor: Tensor) -> float:
    """The value of a tensor that has only one; else NaN."""
    return lowest(tensor) if tensor.health and tensor.health.size == 1 else np.nan


def known(tensor: Tensor) -> Array | None:
    """Its values, if they were kept or are all the same."""
    if tensor.has_value:
        return tensor.value()
    if tensor.shape is not None and not is_bad(tensor) and lowest(tensor) == highest(tensor):
        return np.broadcast_to(lowest(tensor), tensor.shape)
    return None


def number(value: float) -> str:
    """With more digits where four would hide that it is not exactly 1."""
    short = f"{value:.4g}"
    return f"{value:.8g}" if short in ("1", "-1") else short


def span(tensor: Tensor) -> str:
    low = lowest(tensor)
    high = highest(tensor)
    if np.isnan(low):
        return "of unknown size"
    return number(low) if low == high else f"between {number(low)} and {number(high)}"


def is_given(tensor: Tensor) -> bool:
    """Whether it came from a dataset, or from Python."""
    return not tensor.variable and (tensor.producer is None or tensor.op.type in DELIVERIES)


def variable_of(tensor: Tensor) -> str | None:
    """The variable whose values it has."""
    if tensor.producer and tensor.op.type in VARIABLE_READS and tensor.op.inputs:
        return tensor.op.inputs[0].variable
    return tensor.variable


def unwrapped(tensor: Tensor) -> Tensor | None:
    """For a tensor that was taken out of an optional, the one that was put in."""
    if tensor.producer is None or tensor.op.type != "OptionalGetValue" or not tensor.op.inputs:
        return None
    wrap = tensor.op.inputs[0].producer
    if wrap is None or wrap.type != "OptionalFromValue" or tensor.slot >= len(wrap.inputs):
        return None
    return wrap.inputs[tensor.slot]


def picked_from(tensor: Tensor) -> Tensor | None:
    """The input of its op whose values it has, if the op only moved them about or widened them."""
    op = tensor.producer
    if op is None or not op.inputs or tensor.variable:
        return None
    first = op.inputs[0]
    if op.type == "Split":
        return op.inputs[-1]
    if op.type == "Cast":
        widens = is_float(first) and first.dtype != "float64" and tensor.dtype in ("float32", "float64")
        return first if widens else None
    return first if op.type in PICKS else unwrapped(tensor)


def source(tensor: Tensor) -> Tensor:
    """The tensor in which its values were computed, before they were moved about or widened."""
    return chain(tensor, picked_from, _MAX_PICKS)[-1]


def maker(tensor: Tensor) -> str:
    """The type of the op that computed its values; empty if none did."""
    tensor = source(tensor)
    return tensor.op.type if tensor.producer and not tensor.variable else ""


def beside_a_scalar(op: Op) -> tuple[Tensor, float] | None:
    """For an op on a tensor and a constant, such as `x + 1e-7`: the two."""
    if len(op.inputs) == 2:
        for tensor, other in (op.inputs, op.inputs[::-1]):
            if other.shape == () and is_given(source(other)) and not np.isnan(scalar(other)):
                return tensor, scalar(other)
    return None
