"""Explains a gradient that is not finite where its forward op did no harm."""

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DIVISIONS, ELEMENTWISE, ROOTS, UNIT_DOMAIN
from eagerdbg.analysis.stacks import is_users_where
from eagerdbg.analysis.values import Value
from eagerdbg.analysis.why.causes import domains, zeros
from eagerdbg.analysis.why.causes.cause import Blame, Cause, CauseKind, Fix
from eagerdbg.analysis.why.causes.zeros import Zero
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_MAX_OPS_TO_WHERE = 24
_FRAMES_OF_A_CALL = 10


def _discarding_where(trace: Trace, op: Op) -> Op | None:
    """The tf.where that drops an op's non-finite values. Only one of the user's own, as Keras has many."""

    def later(earlier: Op) -> list[Op]:
        return [user for user in trace.consumers(earlier) if user.phase == "forward" and user.type in ELEMENTWISE]

    for user in walk(later(op), later, limit=_MAX_OPS_TO_WHERE):
        if is_users_where(user):
            return None if any(map(values.is_bad, user.outputs)) else user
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
        if names.HIDDEN_ROOT.has(frame):
            what = f"the root inside {frame.function}"
    return domains.of_zero(CauseKind.INFINITE_SLOPE, f"the slope of {what} is infinite at 0", reason, fix)


def cause_of(trace: Trace, op: Op, forward: Op) -> Cause | None:
    if not forward.inputs:
        return None
    first = forward.inputs[0]
    last = forward.inputs[-1]
    if forward.type in ROOTS and any(values.count(output, Value.NAN) for output in forward.outputs):
        return behind_where(trace, forward, domains.negative(forward))
    if forward.type in ROOTS and values.has_zeros(first):
        return behind_where(trace, forward, _root_of_zero(forward))
    if forward.type in ("Log", *DIVISIONS) and values.has_zeros(last):
        fix = Fix.BOUND_LOG if forward.type == "Log" else Fix.SAFE_DIVISION
        text = f"the gradient of {forward.type} divides by 0"
        cause = domains.of_zero(CauseKind.INFINITE_SLOPE, text, zeros.why_zero(last), fix)
        return behind_where(trace, forward, cause)
    if forward.type in UNIT_DOMAIN and values.magnitude(first) >= 1:
        text = f"the slope of {forward.type.lower()} is infinite at ±1, and its input is {values.span(first)}"
        return behind_where(trace, forward, Cause(text, Fix.CLIP_INSIDE, kind=CauseKind.INFINITE_SLOPE))
    if forward.type == "Log" and op.type in DIVISIONS:
        text = f"the gradient of Log overflowed {last.dtype}, as it divides by {values.number(values.lowest(last))}"
        fix = Fix.FLOAT32 if last.dtype == "float16" else Fix.BOUND_LOG
        return Cause(text, fix, Blame.ODD_ROWS, by_size=True, kind=CauseKind.OVERFLOW)
    return None
