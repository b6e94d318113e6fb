"""Reads an optimizer's learning rate from the ops that fetched or computed it."""

import numpy as np

from eagerdbg._tf import names
from eagerdbg.analysis import values
from eagerdbg.analysis.checks import places
from eagerdbg.analysis.checks.training import Loss
from eagerdbg.trace import query
from eagerdbg.trace.events import Place
from eagerdbg.trace.records import Array, Op
from eagerdbg.trace.trace import Trace


def _gives_rate(op: Op) -> bool:
    if not op.outputs or not values.is_float(op.outputs[0]):
        return False
    if names.LEARNING_RATE.search(values.variable_of(op.outputs[0]) or ""):
        return True
    return names.LEARNING_RATE_SCHEDULE.is_in(op.stack)


def _ops(trace: Trace) -> Array:
    scalars = (indices for site, indices in query.by_site(trace) if site.outputs and site.outputs[0].shape == ())
    found = [indices for indices in scalars if _gives_rate(trace.ops[indices[0]])]
    return np.sort(np.concatenate([np.empty(0, np.int64), *found]))


def halfway_and_last(trace: Trace, loss: Loss) -> tuple[float, float] | None:
    """None without an optimizer of Keras's, or where several take turns."""
    ops = _ops(trace)
    start, middle, end = (loss.passes[at].last_op or 0 for at in (0, len(loss.passes) // 2, -1))
    before = [ops[(ops > start) & (ops < limit)] for limit in (middle, end)]
    if loss.takes_turns or not len(before[0]):
        return None
    halfway, last = (values.scalar(trace.ops[indices[-1]].outputs[0]) for indices in before)
    return halfway, last


def set_at(trace: Trace, loss: Loss) -> Place | None:
    """The line that last wrote the variable which holds the rate."""
    ops = _ops(trace)
    writes = (trace.ops[index] for index in ops[ops < (loss.passes[-1].last_op or 0)][::-1])
    return next((places.users_line(op) for op in writes if op.type == "AssignVariableOp"), None)


def described(trace: Trace, loss: Loss) -> str:
    """For the end of a message."""
    rates = halfway_and_last(trace, loss)
    return f"; the learning rate is {rates[1]:.3g}" if rates else ""
