"""Explains a gradient that is not finite where its forward op did no harm."""

from eagerdbg.analysis import values
from eagerdbg.analysis.values import Value
from eagerdbg.analysis.why.causes import domains, overflows, zeros
from eagerdbg.analysis.why.causes.cause import Blame, Cause, CauseKind, Fix
from eagerdbg.analysis.why.causes.zeros import Zero
from eagerdbg.analysis.why.suspects import ELEMENTWISE, SELECTS
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_MAX_OPS_TO_WHERE, _FRAMES_OF_A_CALL = 12, 10


def _discarding_where(trace: Trace, op: Op) -> Op | None:
    """The tf.where that drops an op's non-finite values. Only one of the user's own, as Keras has many."""
    pending = [op]
    for each in pending:
        for user in trace.consumers(each):
            if user.phase != "forward" or user.type not in ELEMENTWISE:
                continue
            if user.type in SELECTS and ("where" in user.code or not user.code):
                return None if any(map(values.is_bad, user.outputs)) else user
            if len(pending) < _MAX_OPS_TO_WHERE:
                pending.append(user)
    return None


def behind_where(trace: Trace, op: Op, cause: Cause) -> Cause:
    """For the cause of a value that went from this forward op into the backward pass."""
    if (where := _discarding_where(trace, op)) is None:
        return cause
    place = f" in line {where.line}" if where.line else ""
    text = f"{cause.text}; the tf.where{place} discards that value, but the gradient still goes through it"
    fix = cause.fix if cause.fix in (Fix.SOFTPLUS, Fix.SIGMOID) else Fix.SAFE_BRANCH
    return Cause(text, fix, Blame.NO_INPUT, kind=CauseKind.BEHIND_WHERE)


def _root_of_zero(forward: Op) -> Cause:
    base = forward.inputs[0]
    reason = zeros.why_zero(base)
    fix = Fix.ROOT_IN_FLOAT32 if base.dtype == "float16" else Fix.EPSILON_UNDER_ROOT
    if reason and reason.kind is Zero.LOST_EPSILON:
        fix = Fix.LARGER_EPSILON
    what = "a power below 1" if forward.type == "Pow" else "the root"
    for frame in forward.stack[-_FRAMES_OF_A_CALL:]:
        if frame.function in ("norm", "reduce_std"):
            what = f"the root inside {frame.function}"
    return domains.of_zero(CauseKind.INFINITE_SLOPE, f"the slope of {what} is infinite at 0", reason, fix)


def cause_of(trace: Trace, op: Op, forward: Op) -> Cause | None:
    if not forward.inputs:
        return None
    first, last = forward.inputs[0], forward.inputs[-1]
    if forward.type in ("Sqrt", "Rsqrt", "Pow") and any(values.count(each, Value.NAN) for each in forward.outputs):
        return behind_where(trace, forward, domains.negative(forward))
    if forward.type in ("Sqrt", "Rsqrt", "Pow") and values.has_zeros(first):
        return behind_where(trace, forward, _root_of_zero(forward))
    if forward.type in ("Log", *overflows.DIVISIONS) and values.has_zeros(last):
        fix = Fix.BOUND_LOG if forward.type == "Log" else Fix.SAFE_DIVISION
        text = f"the gradient of {forward.type} divides by 0"
        cause = domains.of_zero(CauseKind.INFINITE_SLOPE, text, zeros.why_zero(last), fix)
        return behind_where(trace, forward, cause)
    if forward.type in ("Acos", "Asin", "Atanh") and values.magnitude(first) >= 1:
        text = f"the slope of {forward.type.lower()} is infinite at ±1, and its input is {values.span(first)}"
        return behind_where(trace, forward, Cause(text, Fix.CLIP_INSIDE, kind=CauseKind.INFINITE_SLOPE))
    if forward.type == "Log" and op.type in overflows.DIVISIONS:
        text = f"the gradient of Log overflowed {last.dtype}, as it divides by {values.number(values.lowest(last))}"
        fix = Fix.FLOAT32 if last.dtype == "float16" else Fix.BOUND_LOG
        return Cause(text, fix, Blame.ODD_ROWS, by_size=True, kind=CauseKind.OVERFLOW)
    return None
