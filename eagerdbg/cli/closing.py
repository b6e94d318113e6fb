"""What `eagerdbg run` says when the recorded program has ended."""

import shlex

from eagerdbg._python import notices
from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.why import root_cause
from eagerdbg.analysis.why.finding import Finding, gap_of
from eagerdbg.cli import trace_argument
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace import events, query
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace
from eagerdbg.views import diagnosis_view, finding_view, summary, terminal

_NOTES_SHOWN = 8


def _problems(trace: Trace, finding: Finding) -> list[Problem]:
    """Less those that a finding of a NaN has told already."""
    told = (ProblemKind.DIVERGING, ProblemKind.UPDATES_SKIPPED) if finding.origin else ()
    return [problem for problem in diagnosis.diagnose(trace).problems if problem.kind not in told]


def _notes(trace: Trace, finding: Finding, has_problems: bool) -> list[str]:
    """Those of `why` and `info`, less what the finding's own view shows."""
    notes = [] if finding.origin else list(finding.notes)
    if not has_problems:
        notes += [note for note in diagnosis.gradient_notes(trace) if note not in finding.notes]
    texts = [finding_view.note_text(note) for note in notes]
    if dropped := len(query.events(trace, events.ElementDropped)):
        texts.append(f"ignore_errors dropped {summary.count_of(dropped, 'element')}")
    told = gap_of(finding)
    for notice in query.events(trace, events.Notice):
        if told is None or overview.gap_told_by(notice) != told:
            texts.append(notice.text)
    return texts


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
            terminal.tell(["", *finding_view.view(finding).lines(), ""])
        elif finding.status == "unknown":
            notices.notice("; ".join(filter(None, [f"unknown: {finding.summary}", finding.cause, finding.fix])))
        if problems := _problems(trace, finding):
            terminal.tell(["", *diagnosis_view.problem_lines(problems), ""])
        notes = _notes(trace, finding, bool(problems))
        for text in notes[:_NOTES_SHOWN]:
            notices.notice(f"note: {text}")
        if notes[_NOTES_SHOWN:]:
            notices.notice(f"and {summary.count_of(len(notes) - _NOTES_SHOWN, 'more note')}")
        command = _next_command(trace, finding, bool(notes), path, program)
        if problems and command[0] != "why":
            command = ["diagnose", path]
    notices.notice(f"recorded {summary.count_of(op_count, 'op')} in {path}")
    notices.notice(f"next: eagerdbg {shlex.join(command)}")
