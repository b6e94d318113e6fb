"""What a trace tells of a tensor's values, whether it kept them or only their health."""

import enum

import numpy as np

from eagerdbg.trace.records import Array, Op, Tensor

HALVES = "float16", "bfloat16"
#: These hand an element of a dataset to the program.
DELIVERIES = frozenset("IteratorGetNext IteratorGetNextSync OptionalGetValue".split())
#: Their output has the values of their first input, or some of them.
_PICKS = frozenset(
    """BroadcastTo CheckNumerics EnsureShape ExpandDims GatherNd GatherV2 Identity MatrixDiagPartV3 Reshape ReverseV2
    Slice SplitV Squeeze StopGradient StridedSlice Tile Transpose Unpack""".split()
)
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
    low, high = lowest(tensor), highest(tensor)
    if np.isnan(low):
        return "of unknown size"
    return number(low) if low == high else f"between {number(low)} and {number(high)}"


def is_given(tensor: Tensor) -> bool:
    """Whether it came from a dataset, or from Python."""
    return not tensor.variable and (tensor.producer is None or tensor.op.type in DELIVERIES)


def variable_of(tensor: Tensor) -> str | None:
    """The variable whose values it has."""
    if tensor.producer and tensor.op.type in ("ReadVariableOp", "ResourceGather") and tensor.op.inputs:
        return tensor.op.inputs[0].variable
    return tensor.variable


def unwrapped(tensor: Tensor) -> Tensor | None:
    """For a tensor that was taken out of an optional, the one that was put in."""
    if tensor.producer is None or tensor.op.type != "OptionalGetValue" or not tensor.op.inputs:
        return None
    wrap = tensor.op.inputs[0].producer
    return (
        wrap.inputs[tensor.slot] if wrap and wrap.type == "OptionalFromValue" and wrap.inputs[tensor.slot :] else None
    )


def source(tensor: Tensor) -> Tensor:
    """The tensor in which its values were computed, before they were moved about or widened."""
    for _ in range(_MAX_PICKS):
        op = tensor.producer
        if op is None or not op.inputs or tensor.variable:
            break
        widens = op.type == "Cast" and is_float(op.inputs[0]) and tensor.dtype in ("float32", "float64")
        if inner := unwrapped(tensor):
            tensor = inner
        elif op.type == "Split":
            tensor = op.inputs[-1]
        elif op.type in _PICKS or (widens and op.inputs[0].dtype != "float64"):
            tensor = op.inputs[0]
        else:
            break
    return tensor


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
