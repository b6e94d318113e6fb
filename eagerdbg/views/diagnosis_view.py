"""Shows the problems of a run."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from eagerdbg.analysis.checks.diagnosis import Diagnosis
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.problem import Problem
from eagerdbg.views.output import BAD, DIM, GOOD, ExitCode, Line, Output, Styled
from eagerdbg.views.summary import count_of, place

#: A walk's messages leave it to the view to name the element.
_OF_ELEMENTS = Fault.ERROR.value, Fault.DROPPED.value, Fault.NON_FINITE.value


def where(problem: Problem) -> str:
    return ("" if problem.stage is None else f"{problem.stage} at ") + place(problem.file, problem.line)


def problem_lines(problems: Iterable[Problem]) -> Iterator[Line]:
    for problem in problems:
        yield [Styled(problem.kind, BAD), f" ({problem.certainty}): {where(problem)}"]
        yield f"    {problem.message}"
        if problem.kind in _OF_ELEMENTS and problem.sources:
            yield f"    source: {tags.describe(problem.sources)}"
        yield f"    fix: {problem.fix}"


def verdict(diagnosis: Diagnosis) -> Line:
    kinds = f"{len(diagnosis.checked)} of {len(diagnosis.checked) + len(diagnosis.not_checked)} kinds"
    if diagnosis.problems:
        return [Styled(count_of(len(diagnosis.problems), "problem"), BAD), f". Checked for {kinds}."]
    if diagnosis.incomplete:
        return [Styled("Could not tell", BAD), f": {diagnosis.incomplete}. Checked for {kinds}, and found none."]
    return [Styled("No problem found", GOOD), f". Checked for {kinds}."]


def not_checked(diagnosis: Diagnosis) -> list[str]:
    by_reason = collections.defaultdict(list)
    for skipped in diagnosis.not_checked:
        by_reason[skipped.reason].append(skipped.kind)
    return [f"{', '.join(kinds)}: {reason}" for reason, kinds in by_reason.items()]


def of_script(diagnosis: Diagnosis, ignored: Sequence[Problem], notes: Sequence[str]) -> Output:
    """`notes` say how much of the script and of its data was seen."""
    plain = view(diagnosis)

    def lines() -> Iterator[Line]:
        yield ""
        yield from plain.lines()
        yield from (Styled(f"  ignored: {problem.kind} at {where(problem)}", DIM) for problem in ignored)
        yield from (Styled(f"  {note}", DIM) for note in notes)

    return Output(lines, lambda: {**vars(diagnosis), "ignored": ignored, "notes": notes}, plain.status)


def view(diagnosis: Diagnosis) -> Output:
    def lines() -> Iterator[Line]:
        for problem in diagnosis.problems:
            yield from problem_lines([problem])
            yield ""
        yield verdict(diagnosis)
        yield from (Styled(f"  not checked: {text}", DIM) for text in not_checked(diagnosis))

    return Output(lines, lambda: diagnosis, status=ExitCode.of(bool(diagnosis.problems), not diagnosis.incomplete))
