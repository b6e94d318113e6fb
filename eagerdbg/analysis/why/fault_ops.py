"""Tells a recorder which of its ops a fault is told by, so that it keeps those and their values."""

from eagerdbg.analysis import batches
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.why import blamed_input, root_cause
from eagerdbg.trace import query
from eagerdbg.trace.formats.held_values import Telling
from eagerdbg.trace.trace import Trace


def _of_finding(trace: Trace) -> Telling:
    finding = root_cause.why(trace, with_notes=False)
    if finding.origin is None:
        return Telling()
    ops = [finding.origin, *finding.path]
    if delivery := batches.delivery_behind(trace, finding.origin):
        ops.insert(1, delivery)
    return Telling(list(dict.fromkeys(op.index for op in ops)), blamed_input.calls(trace, finding))


def _of_spike(trace: Trace) -> Telling:
    for problem in diagnosis.problems_of(trace, ProblemKind.LOSS_SPIKE):
        return Telling(query.select(trace, steps=problem.step)[:1].tolist())
    return Telling()


FINDERS = _of_finding, _of_spike
