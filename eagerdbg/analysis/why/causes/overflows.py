"""Explains a result that is too large for its dtype."""

import dataclasses

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import ADDITIONS, DIVISIONS, EXPONENTIALS, RESHAPES_AND_CASTS
from eagerdbg.analysis.values import highest, lowest, magnitude, number, source
from eagerdbg.analysis.why.causes.cause import Blame, Cause, CauseKind, Fix
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import chain, walk

_LARGEST = {"float16": 65504.0, "bfloat16": 3.39e38, "float32": 3.403e38, "float64": 1.797e308}
#: Inputs beyond this have not been scaled.
UNSCALED = 100.0
_MANY_OPS = 20
_MAX_OPS_BACK = 2000
_MASKS = -1e4


def _users(trace: Trace, op: Op) -> list[Op]:
    """Those of the forward pass, looking through ops that change only the shape or the dtype."""

    def beyond(user: Op) -> list[Op]:
        return trace.consumers(user) if user.type in RESHAPES_AND_CASTS else []

    reached = walk(trace.consumers(op), beyond, depth_first=True)
    return [user for user in reached if user.phase == "forward" and user.type not in RESHAPES_AND_CASTS]


def _formula(trace: Trace, op: Op) -> tuple[str, Fix] | None:
    """What an exponential is part of, by the ops that follow it."""
    for user in _users(trace, op):
        then = {later.type for later in _users(trace, user)}
        pair = values.beside_a_scalar(user)
        plus_one = user.type in ADDITIONS and pair is not None and pair[1] == 1
        of_exps = user.type in (*ADDITIONS, "Sub") and all(values.maker(term) == "Exp" for term in user.inputs)
        if user.type == "Sum" and "Log" in then:
            return "before a sum and a log", Fix.LOG_SUM_EXP
        # The formula may take the same exponential twice.
        divisor = source(user.inputs[-1]).op if user.type in DIVISIONS else user
        below = divisor.type if divisor is not user and "Exp" in map(values.maker, divisor.inputs) else None
        if (user.type == "Sum" and then & DIVISIONS) or below == "Sum":
            return "before a division by its sum", Fix.SOFTMAX
        if user.type == "Log1p" or (plus_one and "Log" in then):
            return "in log(1 + exp(x))", Fix.SOFTPLUS
        if ((plus_one or of_exps) and then & DIVISIONS) or below in ADDITIONS:
            return "before a division", Fix.SIGMOID
    return None


def _largest_input(op: Op) -> Tensor | None:
    return max(filter(values.is_float, op.inputs), key=magnitude, default=None)


def _grown_from(tensor: Tensor) -> Tensor | None:
    """The largest input of its op. None if the values were given, or were made large at a stroke."""
    if values.is_given(tensor) or values.variable_of(tensor):
        return None
    earlier = _largest_input(tensor.op)
    if earlier is None:
        return None
    if tensor.op.type in EXPONENTIALS | DIVISIONS and magnitude(earlier) * UNSCALED < magnitude(tensor):
        return None
    return source(earlier)


def _start_of_growth(tensor: Tensor) -> tuple[Tensor, int]:
    """Gives the tensor in which these values began to grow, and the number of ops since."""
    tensors = chain(source(tensor), _grown_from, _MAX_OPS_BACK + 1)
    return tensors[-1], len(tensors) - 1


def _with_reason(text: str, tensor: Tensor, fix: Fix | None) -> Cause:
    start, count = _start_of_growth(tensor)
    cause = Cause(text, fix, Blame.ODD_ROWS, by_size=True, kind=CauseKind.OVERFLOW)
    size = number(magnitude(start))
    if magnitude(start) < UNSCALED and count >= _MANY_OPS:
        return dataclasses.replace(cause, aside=f"they grew from {size} over the {count} ops before it")
    if magnitude(start) < UNSCALED:
        return cause
    if variable := values.variable_of(start):
        return dataclasses.replace(cause, aside=f"the variable {variable} holds values up to {size}")
    if values.is_given(start):
        if start.shape == () and not start.op.element:
            return cause
        if fix in (None, Fix.BOUND_EXPONENT) or (fix is Fix.FLOAT32 and magnitude(start) > _LARGEST["float16"]):
            fix = Fix.SCALE_INPUTS
        return dataclasses.replace(cause, aside=f"the input holds values up to {size}", fix=fix)
    if start.op.type in DIVISIONS:
        return dataclasses.replace(cause, aside=f"{start.op.name} gave {size}, dividing by almost 0")
    if start.op.type in EXPONENTIALS:
        return dataclasses.replace(cause, aside=f"{start.op.name} gave {size}", fix=fix or Fix.BOUND_EXPONENT)
    return cause


def exponential(trace: Trace, op: Op) -> Cause:
    exponent = op.inputs[0]
    dtype = op.outputs[0].dtype
    where, fix = _formula(trace, op) or ("", Fix.BOUND_EXPONENT)
    text = f"{op.type.lower()} overflowed {dtype} {where}".rstrip()
    reached = highest(exponent) if op.type.startswith("Exp") else magnitude(exponent)
    if reached > 0 and dtype in _LARGEST:
        text += f": its input reaches {number(reached)}, and the limit is {np.log(_LARGEST[dtype]):.1f}"
    return _with_reason(text, exponent, fix)


def cast(op: Op) -> Cause:
    given = op.inputs[0]
    dtype = op.outputs[0].dtype
    extreme = lowest(given) if -lowest(given) > highest(given) else highest(given)
    what = "the value" if np.isnan(extreme) else number(extreme)
    text = f"{what} does not fit {dtype}" + (", whose largest value is 65504" if dtype == "float16" else "")
    if extreme < _MASKS and _start_of_growth(given)[0].shape == ():
        return Cause(text, Fix.FINITE_MASK, Blame.NO_INPUT, kind=CauseKind.OVERFLOW)
    return _with_reason(text, given, Fix.FLOAT32 if dtype == "float16" else None)


def arithmetic(op: Op, result: Tensor) -> Cause | None:
    """None if the inputs are too small for that."""
    largest = _largest_input(op)
    if largest is None or result.dtype not in _LARGEST:
        return None
    fix = Fix.FLOAT32 if result.dtype == "float16" else None
    if op.type in DIVISIONS:
        return _with_reason(f"{op.type} overflowed {result.dtype}, as it divides by almost 0", largest, fix)
    # No sum of products gets there from less. A sum in float16 can, by the number of its terms.
    least = 1.0 if op.type in ("Prod", "Cumprod", "Pow") else _LARGEST[result.dtype] ** 0.25
    if magnitude(largest) < least and not (fix and op.type in ("Sum", "Mean", "Cumsum")):
        return None
    text = f"{op.type} overflowed {result.dtype}, with inputs up to {number(magnitude(largest))}"
    return _with_reason(text, largest, fix)
