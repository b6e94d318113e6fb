"""Shows the result of checking a pipeline."""

from collections.abc import Iterator

from eagerdbg.trace import tags
from eagerdbg.trace.check_report import CheckReport, StageSummary
from eagerdbg.trace.problem import Problem
from eagerdbg.views.output import BAD, GOOD, Line, Output, Styled, table
from eagerdbg.views.summary import count_of, place

HEADINGS = "stage", "built at", ">in", ">out", ">time", "spec"
_ELEMENT_LABELS = {"error": "fails", "dropped": "dropped", "non_finite": "non-finite"}


def stage_row(stage: StageSummary) -> list[Line]:
    given = "" if stage.elements_in is None else f"{stage.elements_in:,}"
    time = "" if stage.seconds is None else f"{stage.seconds * 1000:,.0f} ms"
    return [stage.name, place(stage.file, stage.line), given, f"{stage.elements_out:,}", time, stage.spec]


def problem_lines(problem: Problem) -> Iterator[Line]:
    where = f"{problem.stage} at {place(problem.file, problem.line)}"
    if problem.kind in _ELEMENT_LABELS:
        what = tags.describe(problem.sources) if problem.sources else "an element whose source is unknown"
        yield [Styled(f"{_ELEMENT_LABELS[problem.kind]}: ", BAD), what]
        yield f"    in {where}: {problem.message}"
    else:
        yield [Styled(f"{problem.kind.replace('_', ' ')}: ", BAD), where]
        yield f"    {problem.message}"


def verdict(report: CheckReport) -> Line:
    count = Styled("No problems", GOOD) if report.ok else Styled(count_of(len(report.problems), "problem"), BAD)
    rest = "." if report.complete else " before the walk was stopped; --limit sets how far it goes."
    return [count, f". The pipeline gave {count_of(report.elements, 'element')}{rest}"]


def view(report: CheckReport) -> Output:
    def lines() -> Iterator[Line]:
        yield from table(HEADINGS, list(map(stage_row, report.stages)))
        yield ""
        for problem in report.problems:
            yield from problem_lines(problem)
        if report.problems:
            yield ""
        yield verdict(report)

    return Output(lines, lambda: {"ok": report.ok, **vars(report)}, status=0 if report.ok else 1)
