"""Explains an op that was given a value outside its domain."""

import itertools

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import ADDITIONS, MATRIX_PRODUCTS, PRODUCTS, RESHAPES_AND_CASTS, ROOTS
from eagerdbg.analysis.values import HALVES, Value, highest, lowest, magnitude, maker, number, source, span
from eagerdbg.analysis.why.causes import zeros
from eagerdbg.analysis.why.causes.cause import Blame, Cause, CauseKind, Fix
from eagerdbg.analysis.why.causes.zeros import Reason, Zero
from eagerdbg.analysis.why.suspects import Hop
from eagerdbg.trace.records import Op, Tensor

#: Of any sign, whatever their inputs are.
_SIGNED = PRODUCTS | set("BiasAdd Elu FusedBatchNormV3 LeakyRelu Selu Tanh".split())
_PASS_SIGN = frozenset("AddN Cast ConcatV2 Max Mean Min Minimum Mul Pack RealDiv Sum".split())
_SCALINGS = RESHAPES_AND_CASTS | {"Mul", "Neg", "RealDiv"}
#: The share of its terms by which a sum can be off.
_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-5, "float64": 1e-13}
#: These have one fix, whatever op the 0 goes into.
_FOR_ANY = {Zero.HALF_PRECISION: Fix.FLOAT32, Zero.LOST_EPSILON: Fix.LARGER_EPSILON, Zero.COUNTER: Fix.COUNT_FROM_ONE}
_FOR_LOG = {
    **_FOR_ANY,
    Zero.SOFTMAX: Fix.LOG_SOFTMAX,
    Zero.SIGMOID: Fix.LOG_SIGMOID,
    Zero.SUM_OF_EXPS: Fix.LOG_SUM_EXP,
    Zero.UNDERFLOW: Fix.STAY_IN_LOGS,
}
_FOR_DIVISION = {**_FOR_ANY, Zero.SUM_OF_EXPS: Fix.SOFTMAX, Zero.LENGTH: Fix.L2_NORMALIZE}
_MAX_DEPTH = 12


def of_zero(kind: CauseKind, what: str, reason: Reason | None, fix: Fix | None) -> Cause:
    if reason is None:
        return Cause(what, fix, kind=kind)
    by_size = reason.kind in zeros.BY_SIZE
    blame = Blame.ODD_ROWS if by_size or reason.kind in (*_FOR_ANY, Zero.RELU, Zero.VARIABLE) else Blame.ROWS
    if reason.kind is Zero.LENGTH:
        blame = Blame.ZERO_ROWS
    return Cause(f"{what}: {reason.text}", fix, blame, by_size, kind=kind)


def _is_multiplied_by_zero(hop: Hop) -> bool:
    """Whether it is a plain product with the log that turns its infinity into a NaN, as in p * log(p)."""
    for later in itertools.islice(hop.onward(), 1, None):
        if later.op.phase != "forward" or later.op.type not in _SCALINGS:
            return False
        if later.value is Value.NAN:
            return later.op.type == "Mul"
    return False


def log_of_zero(op: Op, hop: Hop) -> Cause:
    if op.type == "Log1p":
        return Cause("log1p of -1, which is the log of 0", None, Blame.ODD_ROWS, kind=CauseKind.LOG_OF_ZERO)
    reason = zeros.why_zero(op.inputs[-1])
    fix = _FOR_LOG.get(reason.kind, Fix.BOUND_LOG) if reason else Fix.BOUND_LOG
    if fix is Fix.STAY_IN_LOGS and reason and "Softplus" in _makers(op.inputs[-1]):
        fix = Fix.BOUND_LOG
    if reason and reason.kind is Zero.GIVEN and _is_multiplied_by_zero(hop):
        return of_zero(CauseKind.LOG_OF_ZERO, "the log of 0, then times 0", reason, Fix.XLOGY)
    return of_zero(CauseKind.LOG_OF_ZERO, "the log of 0", reason, fix)


def _makers(tensor: Tensor) -> set[str]:
    return {maker(tensor), *map(maker, source(tensor).op.inputs)}


def division_by_zero(op: Op, value: Value) -> Cause:
    divisor = op.inputs[-1]
    reason = zeros.why_zero(divisor)
    fix = Fix.EPSILON_UNDER_ROOT if op.type == "Rsqrt" else Fix.SAFE_DIVISION
    if reason and reason.kind in _FOR_DIVISION and (reason.kind in _FOR_ANY or op.type != "Rsqrt"):
        fix = _FOR_DIVISION[reason.kind]
    if divisor.dtype in HALVES and fix in (Fix.EPSILON_UNDER_ROOT, Fix.L2_NORMALIZE):
        fix = Fix.SAFE_DIVISION
    what = "0 divided by 0" if value is Value.NAN else "division by zero"
    return of_zero(CauseKind.DIVISION_BY_ZERO, what, reason, fix)


def _has_weights(op: Op) -> bool:
    return any(values.variable_of(source(tensor)) for tensor in op.inputs)


def _from_sum(tensor: Tensor, depth: int) -> Cause | None:
    op = tensor.op
    pair = values.beside_a_scalar(tensor.op)
    terms = max(map(magnitude, op.inputs))
    if pair and op.type in ADDITIONS and pair[1] >= 0:
        return _why_negative(pair[0], depth)
    if -lowest(tensor) <= terms * _ROUNDING.get(tensor.dtype, 0):
        text = f"rounding in {tensor.dtype} took {op.name} below 0, as its terms of up to {number(terms)} cancel"
        return Cause(text, Fix.BOUND_ROOT, Blame.NO_INPUT)
    if op.type == "Sub" and values.scalar(op.inputs[0]) == 1:
        fix = Fix.KEEP_POSITIVE if maker(op.inputs[1]) in (*_SIGNED, "Relu") else None
        text = f"{op.name} takes up to {number(highest(op.inputs[1]))} from 1, so that is no probability"
        return Cause(text, fix, Blame.ODD_ROWS)
    negative = [term for term in op.inputs if lowest(term) < 0]
    return _why_negative(negative[0], depth) if negative and op.type in ADDITIONS else None


def _why_negative(tensor: Tensor, depth: int = 0) -> Cause | None:
    tensor = source(tensor)
    op = tensor.op
    depth = depth + 1
    if not lowest(tensor) < 0 or depth > _MAX_DEPTH:
        return None
    if variable := values.variable_of(tensor):
        return Cause(f"the variable {variable} is negative", Fix.KEEP_POSITIVE, Blame.NO_INPUT)
    if values.is_given(tensor):
        # Filtering helps only if such values are the exception.
        rare = tensor.op.element and tensor.health and (tensor.health.negative_count or 0) * 4 <= tensor.health.size
        return Cause("the input has negative values", Fix.REPAIR_INPUT if rare else None)
    if op.type in _SIGNED and (_has_weights(op) or len(op.inputs) == 1):
        return Cause(f"it is the output of {op.name}, which can have any sign", Fix.KEEP_POSITIVE, Blame.ODD_ROWS)
    if op.type in (*ADDITIONS, "Sub"):
        return _from_sum(tensor, depth)
    negative = [given for given in op.inputs if values.is_float(given) and lowest(given) < 0]
    return _why_negative(negative[0], depth) if negative and op.type in _PASS_SIGN else None


def negative(op: Op) -> Cause:
    """For a root or a log."""
    tensor = op.inputs[0] if op.type == "Pow" else op.inputs[-1]
    what = {"Pow": "a fractional power", "Sqrt": "the root", "Rsqrt": "the root"}.get(op.type, "the log")
    what += " of a number below -1" if op.type == "Log1p" else " of a negative number"
    if lowest(tensor) < 0:
        what += f" (down to {number(lowest(tensor))})"
    is_log = op.type not in ROOTS
    kind = CauseKind.LOG_OF_NEGATIVE if is_log else CauseKind.ROOT_OF_NEGATIVE
    inner = _why_negative(tensor)
    if inner is None:
        return Cause(what, None, Blame.ODD_ROWS, kind=kind)
    fix = Fix.BOUND_LOG if is_log and inner.fix is Fix.BOUND_ROOT else inner.fix
    return Cause(f"{what}: {inner.text}", fix, inner.blame, kind=kind)


def beyond_one(op: Op) -> Cause:
    """For the inverse of a sine, a cosine or tanh."""
    tensor = op.inputs[0]
    name = op.type.lower()
    kind = CauseKind.OUT_OF_DOMAIN
    if magnitude(tensor) == 1:
        return Cause(f"{name} is infinite at ±1, which its input reaches", Fix.CLIP_INSIDE, Blame.ODD_ROWS, kind=kind)
    text = f"{name} takes values from -1 to 1, and its input is {span(tensor)}"
    if 1 < magnitude(tensor) <= 1 + 100 * _ROUNDING.get(tensor.dtype, 0):
        return Cause(f"{text}, off by no more than rounding", Fix.CLIP_INSIDE, Blame.NO_INPUT, kind=kind)
    return Cause(text, None, Blame.ODD_ROWS, kind=kind)


def from_infinity(op: Op) -> Cause:
    """For a NaN that began with an infinity which the program had put in itself."""
    aside = "; a constant such as -1e9 is -inf in float16" if op.outputs[0].dtype == "float16" else ""
    kind = CauseKind.INFINITE_INPUT
    if "Softmax" in op.type:
        return Cause(
            f"a row of logits is -inf throughout, as it is masked as a whole{aside}", Fix.FINITE_MASK, kind=kind
        )
    is_mask = any(values.count(tensor, Value.NEGATIVE) for tensor in op.inputs)
    if op.type in ("Mul", *MATRIX_PRODUCTS) and any(map(values.has_zeros, op.inputs)):
        return Cause(f"0 times an infinity{aside}", Fix.FINITE_MASK if is_mask else None, Blame.NO_INPUT, kind=kind)
    if op.type == "Sub" and all(map(values.is_bad, op.inputs)):
        return Cause(f"an infinity minus an infinity{aside}", Fix.FINITE_MASK if is_mask else None, kind=kind)
    return Cause(f"{op.type} was given an infinity{aside}", kind=kind)
