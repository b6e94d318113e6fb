"""The contents of a report without values, built from a list of the fields that hold no data.

Those are names in the code, files and lines, counts and positions, and members of enums. Each object is made anew from
such fields, so a field that is added later is left out. No message is passed on, whether whole, cut or cleaned.
"""

import os
import re
from collections.abc import Sequence

from eagerdbg.analysis import overview, pipelines, values
from eagerdbg.analysis.notes import Note
from eagerdbg.analysis.why import failures
from eagerdbg.analysis.why import finding as findings
from eagerdbg.analysis.why.causes.cause import Fix
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace import events, query
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Op, Source
from eagerdbg.trace.trace import Trace
from eagerdbg.views import finding_view, run_view, summary
from eagerdbg.views.report import fixed_words
from eagerdbg.views.report.contents import Contents

_LEFT_OUT = "[left out]"
_SECTIONS = "layer", "element", "cause", "fix", "note"
_FACTS = "trace", "mode", "TensorFlow", "ops", "steps", "most run", "workers", "threads", "devices", "raised", "dropped"
#: The labels of rows that come from no stage: the arguments of `fit`, and the batch that the guard saves.
_ARRAYS = "x", "y", "x and y", "batch.npz"
_STAGE = re.compile(r"\w+ at (?P<file>.+):\d+")
#: A path that ends in a file's type, here or in a bucket.
_FILE_NAME = re.compile(r"((gs|s3|hdfs|file|ram)://)?[\w./\\=+-]+\.[A-Za-z]\w{0,8}")


def _is_file_name(text: str) -> bool:
    """A column counts as one of file names if its first rows are. Its other rows can be any text."""
    return bool(_FILE_NAME.fullmatch(text)) or os.path.isfile(text) or os.path.isdir(os.path.dirname(text))


class _Sources:
    """A label can hold a DataFrame's index or a column's name, so only one that names a stage of the code stays."""

    def __init__(self, trace: Trace) -> None:
        files = query.stored_files(trace) + [stage.place[0] for stage in query.events(trace, events.StageBuilt)]
        self._code_files = set(map(os.path.basename, files))

    def _is_allowed(self, label: str) -> bool:
        stage = _STAGE.fullmatch(label)
        return label in _ARRAYS or (stage is not None and stage["file"] in self._code_files)

    def _source(self, source: Source) -> Source:
        label = source.label
        if label and not self._is_allowed(label):
            label = _LEFT_OUT
        file = source.file
        if file and source.kind not in ("file", "line", "record") and not _is_file_name(file):
            file = None
        return Source(source.kind, file, source.index, source.offset, label)

    def allowed(self, sources: Sequence[Source]) -> tuple[Source, ...]:
        return tuple(map(self._source, sources))

    def failure(self, failure: pipelines.Failure) -> pipelines.Failure:
        error_type = failure.error_type or _LEFT_OUT
        return pipelines.Failure(failure.stage, self.allowed(failure.sources), error_type, failure.dropped)


def _what_the_origin_did(finding: Finding, origin: Op) -> str:
    when = f"in step {origin.step}"
    if origin.error:
        return f"{origin.name} raised {origin.error.type} {when}"
    if findings.origin_only_saw_it(finding):
        return f"a NaN or an infinity was first seen at {origin.name} {when}"
    made = [value for output in origin.outputs for value in values.values_in(output)]
    if not made:
        return f"the fault is at {origin.name} {when}"
    text = f"{origin.name} made {' and '.join(dict.fromkeys(made))} {when}"
    if origin.forward:
        text += f", in the gradient of {origin.forward.name}"
    if findings.has_diverged(finding):
        text = f"the weights diverged, until {text}"
    return text


def _summary(trace: Trace, finding: Finding) -> str:
    if finding.status == "clean":
        text = "no NaN or infinity was found that did harm"
        if finding.problems:
            text += f", but the run has {summary.count_of(len(finding.problems), 'problem')}"
        return text
    origin = finding.origin
    is_finite = origin is None or not any(map(values.is_bad, origin.outputs))
    for fault in query.events(trace, events.GuardFault):
        if fault.spike and is_finite:
            return f"the loss spiked in step {origin.step if origin else fault.number}"
    if origin:
        return _what_the_origin_did(finding, origin)
    if finding.status != "found":
        return "the trace does not tell whether or where the run went wrong"
    error = overview.ending(trace)
    if error is None:
        return "the run went wrong outside the recorded ops"
    if failed := failures.failed_element(trace, error):
        return f"an element raised {error.type} in {failed.stage}"
    return f"the run ended on {error.type}"


def _problem(problem: Problem, sources: _Sources) -> Problem:
    meaning, fix = fixed_words.PROBLEMS.get(problem.kind, ("", ""))
    return Problem(
        kind=problem.kind,
        stage=problem.stage,
        file=problem.file,
        line=problem.line,
        message=meaning,
        index=problem.index,
        sources=sources.allowed(problem.sources),
        certainty=problem.certainty,
        fix=fix,
        step=problem.step,
    )


def _note(note: Note) -> Note:
    message = fixed_words.NOTES.get(note.kind, "a note is left out; `eagerdbg why` shows it")
    return Note(note.kind, "", message, note.file, note.line)


def _finding(trace: Trace, finding: Finding, sources: _Sources) -> Finding:
    return findings.placed_as(
        finding,
        summary=_summary(trace, finding),
        cause=findings.cause_kind(finding),
        fix=next((fix for fix in Fix if fix == finding.fix), None),
        batch=sources.allowed(finding.batch),
        sources=sources.allowed(finding.sources),
        suspects=sources.allowed(finding.suspects),
        notes=tuple(dict.fromkeys(map(_note, finding.notes))),
        problems=tuple(_problem(problem, sources) for problem in finding.problems),
    )


def _facts(trace: Trace, about: overview.Overview) -> dict[str, str]:
    known = run_view.facts(trace, about)
    facts = {}
    for script in query.run(trace).argv[:1]:
        facts["program"] = os.path.basename(str(script))
    if state := overview.state(trace):
        error = overview.ending(trace)
        facts["state"] = f"{state}: {error.type}" if error else state
    return facts | {label: known[label] for label in _FACTS if label in known}


def contents(trace: Trace, finding: Finding, about: overview.Overview) -> Contents:
    sources = _Sources(trace)
    allowed = _finding(trace, finding, sources)
    sections = finding_view.sections(allowed)
    gap_kinds = dict.fromkeys(gap.kind for gap in overview.gaps(trace))
    return Contents(
        finding=allowed,
        sections={label: sections[label] for label in _SECTIONS if label in sections},
        facts=_facts(trace, about),
        gaps=[overview.Gap(kind, fixed_words.GAPS.get(kind, "part of the run")) for kind in gap_kinds],
        notices=[],
        sources=sources.allowed,
        failure=sources.failure,
    )
