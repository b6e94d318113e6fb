"""Explains the exception that ended a run."""

import dataclasses

from eagerdbg._tf import error_text
from eagerdbg.analysis import overview
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.overview import GapKind
from eagerdbg.analysis.values import is_bad
from eagerdbg.analysis.why import blame, explanation, proofs
from eagerdbg.analysis.why.finding import Finding, Place
from eagerdbg.analysis.why.origins import OriginSearch
from eagerdbg.trace import layout, query
from eagerdbg.trace.events import ElementFailed, RunError
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

ASSERTIONS = "AssertionError", "Failed", "SystemExit"
_HIDE_AN_OP = GapKind.FILTER, GapKind.STEPS, GapKind.STOPPED, GapKind.DAMAGE, GapKind.BACKEND, GapKind.GUARD


def _ended_the_run(op: Op, is_last: bool, error: RunError | None) -> bool:
    """TensorFlow, Keras and tests catch some errors and go on. Others are raised again in new words."""
    if error is None or op.error is None:
        return is_last
    messages = [error.message, *(error.earlier or ())]
    if any(error_text.repeats(message, op.error.message) for message in messages):
        return is_last or error.type == op.error.type
    # Not every trace says which exceptions the last one was raised from.
    return is_last and error.earlier is None and error.type not in ASSERTIONS


def _of_op(trace: Trace, search: OriginSearch, op: Op, error_type: str) -> Finding:
    for tensor in filter(is_bad, op.inputs):
        if origin := search.origin(tensor, op):
            return explanation.explain(trace, origin, tensor)
    finding = Finding("found", f"{op.name} raised {error_type} in step {op.step}", op, op.file, op.line, (op,))
    return explanation.of_error(trace, finding, op)


def failed_element(trace: Trace, error: RunError) -> ElementFailed | None:
    """The element whose error ended the run, if one did."""
    for failed in query.events(trace, ElementFailed)[-1:]:
        if failed.stage in error.stages:
            return failed
    return None


def what_ended(trace: Trace, error: RunError) -> str:
    """In a few words, for an error that no op raised."""
    failed = failed_element(trace, error)
    if failed is None:
        return f"the run ended on {error.type}"
    position = "an element" if failed.index is None else f"element {failed.index}"
    return f"{position} raised {error.type} in {failed.stage}"


def _of_element(failed: ElementFailed, error: RunError, summary: str, message: str) -> Finding:
    # A reader's error has no frame of its own, and is raised at the line that iterates.
    file, line = (error.place or (None, None)) if failed.has_function else failed.place
    # The record has the error's first line, which for a Keras layer says only that there was an error.
    cause = "\n".join([failed.error, *message.splitlines()[1:]])
    finding = Finding("found", summary, None, file, line, cause=cause)
    return blame.with_element(finding, failed)


def _with_stage(trace: Trace, finding: Finding, failed: ElementFailed | None) -> Finding:
    if failed is None:
        return finding
    if failed.place[1]:
        code = query.code(trace, *failed.place)
        finding = dataclasses.replace(finding, stage=failed.stage, stage_at=Place(*failed.place), _stage_code=code)
    if failed.proof is None:
        return finding
    return dataclasses.replace(proofs.applied(finding, failed.proof), rows=finding.rows)


def finding_for(trace: Trace, search: OriginSearch) -> Finding | None:
    """None if the run did not fail."""
    error = overview.ending(trace)
    failed_ops = query.select(trace, flags=layout.FAILED)
    if error is not None and error.type in (*overview.INTERRUPTS, "SystemExit"):
        return None
    gap = next((gap for gap in overview.gaps(trace) if gap.kind in _HIDE_AN_OP), None)
    op = trace.ops[failed_ops[-1]] if len(failed_ops) else None
    # Past a gap, the last recorded op need not be the program's last.
    ran_on = gap is not None and overview.state(trace) is overview.State.FINISHED
    if op and op.error and _ended_the_run(op, op.index == len(trace.ops) - 1 and not ran_on, error):
        failed = failed_element(trace, error) if error else None
        return _with_stage(trace, _of_op(trace, search, op, op.error.type), failed)
    if error is None:
        return None
    message = error_text.without_bold(error.message)
    summary = what_ended(trace, error)
    if failed := failed_element(trace, error):
        return _with_stage(trace, _of_element(failed, error, summary, message), failed)
    file, line = error.place or (None, None)
    finding = Finding("found", summary, None, file, line, cause=" ".join([message, *error.notes]))
    if gap is None:
        return dataclasses.replace(finding, summary=f"{summary}, raised outside any op")
    note = Note(NoteKind.NOT_OBSERVED, gap.kind, f"an op that was not recorded may have raised it: {gap}")
    return dataclasses.replace(finding, notes=(note,))
