"""Shows traces, ops, tensors and results in a notebook."""

import functools
from typing import Any

from eagerdbg.analysis import overview
from eagerdbg.analysis.checks.diagnosis import Diagnosis, diagnose
from eagerdbg.analysis.differences.result import Diff
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace.check_report import CheckReport
from eagerdbg.trace.journey import Journey
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.views import (
    check_view,
    diagnosis_view,
    diff_view,
    finding_view,
    html,
    journey_view,
    pictures,
    run_view,
    summary,
    terminal,
)
from eagerdbg.views.heading import Heading, heading
from eagerdbg.views.output import BAD, GOOD, NAME, Line, Styled

_MAX_LINES = 12
_MAX_LISTED = 24


def _card(title: Line, sections: dict[str, list[Any]], picture: Any = None, table: Any = None) -> str:
    shown = {label: lines for label, body in sections.items() if (lines := [line for line in body if line])}
    for lines in shown.values():
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more"]
    return html.render("card.html", title=title, sections=shown, picture=picture, table=table)


@functools.singledispatch
def html_of(value: Any) -> str:
    raise TypeError(f"{type(value).__name__} has no HTML form")


@html_of.register
def _trace(trace: Trace) -> str:
    facts = run_view.facts(trace, overview.Overview(trace))
    rows: dict[str, list[Any]] = {
        label: [text] for label, text in facts.items() if label not in ("trace", "program", "threads", "devices")
    }
    rows["problems"] = list(diagnosis_view.problem_lines(diagnose(trace).problems))
    rows["not observed"] = list(map(str, overview.gaps(trace)))
    return _card(["trace ", Styled(facts["trace"], NAME)], rows)


@html_of.register
def _op(op: Op) -> str:
    sections: dict[str, list[Any]] = {
        "line": [summary.code_line(op)],
        "forward": [op.forward and op.forward.name],
        "input": [op.element and summary.element_in_brief(op.element)],
        "inputs": list(map(summary.named_line, op.inputs[: _MAX_LINES + 1])),
        "outputs": list(map(summary.named_line, op.outputs[: _MAX_LINES + 1])),
        "raised": [op.error and Styled(str(op.error)[:400], BAD)],
    }
    return _card([Styled(op.name, NAME), f"  {op.type}, {op.phase}, step {op.step}"], sections)


@html_of.register
def _tensor(tensor: Tensor) -> str:
    value = summary.kept_value(tensor)
    listed = list(summary.value_lines(value)) if value is not None and 1 < value.size <= _MAX_LISTED else []
    sections: dict[str, list[Any]] = {
        f"step {tensor.op.step}": [summary.code_line(tensor.op) or tensor.op.name],
        "values": listed,
    }
    picture = None if value is None or listed else pictures.picture(value)
    return _card(summary.named_line(tensor), sections, picture=picture)


@html_of.register
def _finding(finding: Finding) -> str:
    word = heading(finding)
    title: Line = [Styled(f"{word}: ", GOOD if word is Heading.CLEAN else BAD), finding.summary]
    return _card(title, finding_view.sections(finding))


@html_of.register
def _diagnosis(diagnosis: Diagnosis) -> str:
    problems = {
        f"{n + 1}": list(diagnosis_view.problem_lines([problem])) for n, problem in enumerate(diagnosis.problems)
    }
    return _card(diagnosis_view.verdict(diagnosis), {**problems, "not checked": diagnosis_view.not_checked(diagnosis)})


@html_of.register
def _diff(diff: Diff) -> str:
    title, *rest = diff_view.view(diff).lines()
    return _card(title, {"": rest})


@html_of.register
def _check(report: CheckReport) -> str:
    problems = [line for problem in report.problems for line in check_view.problem_lines(problem)]
    table = [column.lstrip(">") for column in check_view.HEADINGS], list(map(check_view.stage_row, report.stages))
    return _card(
        check_view.verdict(report), {"": problems, "values": list(check_view.range_lines(report))}, table=table
    )


@html_of.register
def _journey(journey: Journey) -> str:
    return journey_view.as_html(journey)


@functools.singledispatch
def text_of(value: Any) -> str:
    raise TypeError(f"{type(value).__name__} has no text form")


@text_of.register
def _journey_text(journey: Journey) -> str:
    return "\n".join(terminal.render(line, colour=False) for line in journey_view.view(journey).lines())
