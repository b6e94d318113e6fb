"""What `eagerdbg run` says when the recorded program has ended."""

import shlex
import sys

from eagerdbg._python import notices
from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import gradient_health
from eagerdbg.analysis.why import root_cause
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.cli import trace_argument
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace import events, query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, summary, terminal

_NOTES_SHOWN = 8


def _notes(trace: Trace, finding: Finding) -> list[str]:
    """Those of `why` and `info`, less what the finding's own view shows."""
    notes = [] if finding.origin else list(finding.notes)
    notes += [note for note in gradient_health.notes(trace) if note not in finding.notes]
    texts = [finding_view.note_text(note) for note in notes]
    if dropped := len(query.events(trace, events.ElementDropped)):
        texts.append(f"ignore_errors dropped {summary.count_of(dropped, 'element')}")
    return texts + [text for text in trace.notices if text not in (finding.cause or "")]


def _next_command(trace: Trace, finding: Finding, has_notes: bool, path: str, program: list[str]) -> list[str]:
    if finding.origin is not None or finding.batch:
        return ["why", path]
    if finding.status == "found" and overview.ending(trace):
        # No op is to blame, so the program's own variables tell more than the trace does.
        return ["run", "--pdb", *program]
    if has_notes or not len(trace.ops):
        return ["info", path]
    return ["lt", path]


def say(folder: str, path: str, op_count: int, program: list[str]) -> None:
    """`path` is the run's `folder` as the user would type it, and `program` the words that started the program."""
    try:
        trace = trace_argument.open_trace(folder)
        finding = root_cause.why(trace, with_notes=False)
    except EagerdbgError as error:
        notices.notice(str(error))
        command = ["info", path]
    else:
        # An exception that no op raised has been shown by its traceback.
        if finding.origin is not None:
            terminal.write(["", *finding_view.view(finding).lines(), ""], sys.stderr)
        elif finding.status == "unknown":
            notices.notice("; ".join(filter(None, [f"unknown: {finding.summary}", finding.cause, finding.fix])))
        notes = _notes(trace, finding)
        for text in notes[:_NOTES_SHOWN]:
            notices.notice(f"note: {text}")
        if notes[_NOTES_SHOWN:]:
            notices.notice(f"and {summary.count_of(len(notes) - _NOTES_SHOWN, 'more note')}")
        command = _next_command(trace, finding, bool(notes), path, program)
    notices.notice(f"recorded {summary.count_of(op_count, 'op')} in {path}")
    notices.notice(f"next: eagerdbg {shlex.join(command)}")
