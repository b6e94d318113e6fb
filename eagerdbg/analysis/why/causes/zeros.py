"""Goes back from a tensor that holds a 0 to the reason for it."""

import enum
from dataclasses import dataclass

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import ADDITIONS, BOUNDS
from eagerdbg.analysis.values import HALVES, has_zeros, highest, lowest, maker, number, source, span
from eagerdbg.trace.records import Op, Tensor

#: A 0 in their output is there because one is in an input.
_PASS_ZERO = frozenset("Abs AddN ConcatV2 Max Min Minimum Neg Pack Pow RealDiv Sqrt".split())
_MAX_DEPTH = 12
_MAX_EPSILON = 1e-3
#: A logit below this, among ordinary ones, was put there to mask.
_MASKING = -1e4
_ORDINARY = 1e3


class Zero(enum.Enum):
    SOFTMAX = enum.auto()
    SIGMOID = enum.auto()
    TANH = enum.auto()
    #: Of an exponential or a product.
    UNDERFLOW = enum.auto()
    SUM_OF_EXPS = enum.auto()
    HALF_PRECISION = enum.auto()
    LOST_EPSILON = enum.auto()
    RELU = enum.auto()
    MASKED = enum.auto()
    EQUAL = enum.auto()
    LENGTH = enum.auto()
    EMPTY_SUM = enum.auto()
    VARIABLE = enum.auto()
    COUNTER = enum.auto()
    GIVEN = enum.auto()


#: These come of values that are very large or very small.
BY_SIZE = Zero.SOFTMAX, Zero.SIGMOID, Zero.TANH, Zero.UNDERFLOW, Zero.SUM_OF_EXPS


@dataclass(frozen=True)
class Reason:
    kind: Zero
    text: str


def _lost_epsilon(tensor: Tensor) -> Reason | None:
    """For a tensor that is 1 somewhere, though the program meant to keep it from that."""
    op = source(tensor).op
    if maker(tensor) not in (*ADDITIONS, *BOUNDS, "Sub") or not (pair := values.beside_a_scalar(op)):
        return None
    inner, constant = pair
    if op.type not in BOUNDS:
        if small := [size for size in (abs(constant), abs(values.scalar(inner))) if 0 < size <= _MAX_EPSILON]:
            return Reason(Zero.LOST_EPSILON, f"the epsilon {number(small[0])} is lost beside 1 in {tensor.dtype}")
        return None
    other = values.beside_a_scalar(source(inner).op) if maker(inner) in BOUNDS else None
    low, high = sorted((constant, other[1])) if other else (0, 0)
    if high == 1 and 0 < low <= _MAX_EPSILON:
        return Reason(Zero.LOST_EPSILON, f"the upper bound 1 - {number(low)} rounds to 1 in {tensor.dtype}")
    return None


def _why_one(tensor: Tensor) -> Reason | None:
    op = source(tensor).op
    kinds = {"Sigmoid": Zero.SIGMOID, "Softmax": Zero.SOFTMAX, "Tanh": Zero.TANH}
    if kind := kinds.get(maker(tensor)):
        text = f"{op.name} rounded to 1 in {op.outputs[0].dtype}, with inputs {span(op.inputs[0])}"
        return Reason(Zero.TANH if kind is Zero.SOFTMAX else kind, text)
    if maker(tensor) in ("Square", "Pow", "Mul"):
        return _why_one(op.inputs[0])
    return _lost_epsilon(tensor)


def _difference(op: Op) -> Reason:
    first, second = op.inputs
    if values.scalar(first) == 1 and (reason := _lost_epsilon(first) or _why_one(second)):
        return reason
    if "Mean" in (maker(first), maker(second)) or maker(second) == "Min":
        return Reason(Zero.EQUAL, "the values are all the same, so they have no spread")
    return Reason(Zero.EQUAL, f"{op.name} subtracts equal values, as in the distance from a point to itself")


def _softmax(op: Op) -> Reason:
    logits = op.inputs[0]
    if values.is_bad(logits) or (lowest(logits) <= _MASKING and highest(logits) < _ORDINARY):
        return Reason(Zero.MASKED, f"{op.name} is 0 where its logits are masked")
    return Reason(Zero.SOFTMAX, f"the softmax {op.name} underflowed to 0, with logits {span(logits)}")


def _squared(tensor: Tensor) -> Tensor | None:
    op = source(tensor).op
    kind = maker(tensor)
    if kind == "Square" or (kind == "Pow" and values.scalar(op.inputs[1]) == 2):
        return op.inputs[0]
    return op.inputs[0] if kind == "Mul" and source(op.inputs[0]) == source(op.inputs[1]) else None


def _sum(op: Op, depth: int) -> Reason | None:
    terms = op.inputs[0]
    if values.is_empty(terms):
        return Reason(Zero.EMPTY_SUM, f"{op.name} has no values to add up")
    if not has_zeros(terms) or lowest(terms) < 0:
        return None
    inner = why_zero(terms, depth)
    if inner and inner.kind in (Zero.EQUAL, Zero.SOFTMAX, Zero.SIGMOID, Zero.HALF_PRECISION):
        return inner
    if _squared(terms):
        return Reason(Zero.LENGTH, "a vector is all zeros, so its length is 0")
    if inner and maker(terms) == "Exp":
        return Reason(Zero.SUM_OF_EXPS, inner.text)
    if inner and inner.kind is Zero.UNDERFLOW:
        return inner
    if maker(terms) == "Cast" and source(terms).op.inputs[0].dtype == "bool":
        return Reason(Zero.EMPTY_SUM, f"{op.name} counts a mask that selects nothing")
    return Reason(Zero.EMPTY_SUM, f"{op.name} adds up nothing but zeros")


def _bounded(op: Op, depth: int) -> Reason | None:
    """For `x + epsilon` and `maximum(x, epsilon)`."""
    if (pair := values.beside_a_scalar(op)) is None:
        return _from_inputs(op, depth) if all(lowest(term) >= 0 for term in op.inputs) else None
    tensor, constant = pair
    if constant != 0:
        return None
    if tensor.dtype == "float16" and lowest(tensor) >= 0:
        return Reason(Zero.LOST_EPSILON, f"the constant of {op.name} is 0 in float16, as is any epsilon below 3e-8")
    if op.type == "Maximum" and lowest(tensor) < 0:
        return Reason(Zero.RELU, f"{op.name} turns negative values into 0")
    return why_zero(tensor, depth)


def _from_inputs(op: Op, depth: int) -> Reason | None:
    """A 0 that was computed tells more than one that was given, such as that of a one-hot label."""
    holders = [tensor for tensor in op.inputs if values.is_float(tensor) and has_zeros(tensor)][:2]
    reasons = [reason for holder in holders if (reason := why_zero(holder, depth))]
    return min(reasons, key=lambda reason: reason.kind is Zero.GIVEN, default=None)


def _product(op: Op, depth: int) -> Reason | None:
    factors = [tensor for tensor in op.inputs if values.is_float(tensor)]
    if any(map(has_zeros, factors)):
        return _from_inputs(op, depth)
    dtype = op.outputs[0].dtype
    return Reason(Zero.HALF_PRECISION if dtype in HALVES else Zero.UNDERFLOW, f"{op.name} underflowed to 0 in {dtype}")


def _cast(op: Op, depth: int) -> Reason | None:
    if has_zeros(op.inputs[0]):
        return why_zero(op.inputs[0], depth)
    return Reason(Zero.HALF_PRECISION, f"{op.name} rounded a small value to 0 in {op.outputs[0].dtype}")


def _is_constant_zero(tensor: Tensor) -> bool:
    is_constant = maker(tensor) in ("", "Fill", "ZerosLike") and not source(tensor).variable
    return is_constant and lowest(tensor) == highest(tensor) == 0


def _selected(op: Op, depth: int) -> Reason | None:
    """tf.norm, too, is a where(squares == 0, 0, sqrt(squares))."""
    computed = [branch for branch in op.inputs[1:] if not _is_constant_zero(branch)]
    if len(computed) != 1:
        return _from_inputs(op, depth)
    if has_zeros(computed[0]):
        return why_zero(computed[0], depth)
    condition, if_true = op.inputs[:2]
    compared = values.beside_a_scalar(source(condition).op) if maker(condition) == "Equal" else None
    if compared and compared[1] == 0 and _is_constant_zero(if_true):
        return why_zero(compared[0], depth)
    return Reason(Zero.MASKED, f"{op.name} selects the constant 0")


def why_zero(tensor: Tensor, depth: int = 0) -> Reason | None:
    tensor = source(tensor)
    op = tensor.op
    depth = depth + 1
    if not has_zeros(tensor) or depth > _MAX_DEPTH:
        return None
    if variable := values.variable_of(tensor):
        if not values.is_float(tensor) and tensor.shape == ():
            return Reason(Zero.COUNTER, f"the counter {variable} is at 0")
        return Reason(Zero.VARIABLE, f"the variable {variable} holds a 0")
    if values.is_given(tensor):
        return Reason(Zero.GIVEN, "the 0 is in the input")
    match op.type:
        case "Softmax":
            return _softmax(op)
        case "Sigmoid":
            return Reason(Zero.SIGMOID, f"the sigmoid {op.name} underflowed to 0, with logits {span(op.inputs[0])}")
        case "Exp" | "Softplus":
            return Reason(Zero.UNDERFLOW, f"{op.name} underflowed to 0, with inputs {span(op.inputs[0])}")
        case "Relu" | "Relu6":
            return Reason(Zero.RELU, f"{op.name} turns negative values into 0")
        case "Sub" | "SquaredDifference":
            return _difference(op)
        case "Sum" | "Mean":
            return _sum(op, depth)
        case "Add" | "AddV2" | "Maximum":
            return _bounded(op, depth)
        case "Mul" | "Prod" | "Cumprod" | "Square":
            return _product(op, depth)
        case "Select" | "SelectV2":
            return _selected(op, depth)
        case "Cast":
            return _cast(op, depth)
    return _from_inputs(op, depth) if op.type in _PASS_ZERO else None
