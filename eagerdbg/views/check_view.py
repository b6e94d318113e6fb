"""Shows the result of checking a pipeline."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from eagerdbg.trace import tags
from eagerdbg.trace.check_report import CheckReport, StageSummary
from eagerdbg.trace.problem import Problem
from eagerdbg.views import terminal
from eagerdbg.views.output import BAD, GOOD, ExitCode, Line, Output, Styled, table
from eagerdbg.views.summary import count_of, number, place

HEADINGS = "stage", "built at", ">in", ">out", ">time", "spec"
_ELEMENT_LABELS = {
    "error": "fails",
    "dropped": "dropped",
    "non_finite": "non-finite",
    "decoder_warning": "decoder warning",
}
_NOISE_SECONDS = 0.05
#: Their messages end in advice.
_WITH_ADVICE = "frozen_randomness", "same_every_epoch", "parallel_random"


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
        return
    doubt = " (likely)" if problem.certainty == "likely" else ""
    yield [Styled(f"{problem.kind.replace('_', ' ')}{doubt}: ", BAD), where]
    yield f"    {problem.message}"
    if problem.sources:
        yield f"    source: {tags.describe(problem.sources)}"
    if problem.kind not in _WITH_ADVICE:
        yield f"    {problem.fix}"


def range_lines(report: CheckReport) -> Iterator[Line]:
    rows = [[span.component, span.dtype, number(span.min), number(span.max)] for span in report.ranges]
    return table(("component", "dtype", ">min", ">max"), rows) if rows and report.elements else iter(())


def _slowest(report: CheckReport) -> Iterator[Line]:
    timed = [(stage.seconds, stage) for stage in report.stages if stage.seconds]
    if len(timed) > 1 and sum(timing for timing, _ in timed) > _NOISE_SECONDS:
        seconds, stage = max(timed, key=lambda timing: timing[0])
        share = seconds / sum(timing for timing, _ in timed)
        yield f"Slowest when compiled: {stage.name} at {place(stage.file, stage.line)}, with {share:.0%} of the time."
        if stage.calls_python:
            yield "It calls a py_function, so its calls cannot overlap while they hold Python's interpreter lock."


def verdict(report: CheckReport) -> Line:
    given = count_of(report.elements, "element")
    if report.ok and not report.complete:
        return [Styled(f"No problems in the first {given}", GOOD), ", where --limit ended the walk."]
    result = Styled("No problems", GOOD)
    if report.problems:
        result = Styled(count_of(len(report.problems), "problem"), BAD)
    elif report.stopped_early:
        result = Styled("Could not tell", BAD)
    rest = " in one pass over its data, which it repeats for ever." if report.one_pass else "."
    if not report.complete:
        rest = " before the walk was stopped, and the rest were not looked at; --limit sets how far it goes."
    return [result, f". The pipeline gave {given}{rest}"]


@dataclass
class Live:
    """Shows a check while it runs."""

    bar: terminal.ProgressBar
    shown: bool

    def progress(self, done: int, total: int) -> None:
        self.bar(done, total)

    def found(self, problem: Problem) -> None:
        if self.shown:
            self.bar.hide()
            terminal.write(problem_lines(problem))


@contextlib.contextmanager
def live(shown: bool = True) -> Iterator[Live]:
    with terminal.progress("checking", shown) as bar:
        yield Live(bar, shown)


def view(report: CheckReport) -> Output:
    """The lines follow those that `live` has shown."""

    def lines() -> Iterator[Line]:
        if report.problems:
            yield ""
        yield from table(HEADINGS, list(map(stage_row, report.stages)))
        yield from _slowest(report)
        if ranges := list(range_lines(report)):
            yield from ["", *ranges]
        yield ""
        yield verdict(report)

    status = ExitCode.of(bool(report.problems), not report.stopped_early)
    return Output(lines, lambda: {"ok": report.ok, **vars(report)}, status)
