"""Shows the problems of a run."""

import collections
from collections.abc import Iterable, Iterator

from eagerdbg.analysis.checks.diagnosis import Diagnosis
from eagerdbg.trace.problem import Problem
from eagerdbg.views.output import BAD, DIM, GOOD, ExitCode, Line, Output, Styled
from eagerdbg.views.summary import count_of, place


def where(problem: Problem) -> str:
    return ("" if problem.stage is None else f"{problem.stage} at ") + place(problem.file, problem.line)


def problem_lines(problems: Iterable[Problem]) -> Iterator[Line]:
    for problem in problems:
        yield [Styled(problem.kind, BAD), f" ({problem.certainty}): {where(problem)}"]
        yield f"    {problem.message}"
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


def view(diagnosis: Diagnosis) -> Output:
    def lines() -> Iterator[Line]:
        for problem in diagnosis.problems:
            yield from problem_lines([problem])
            yield ""
        yield verdict(diagnosis)
        yield from (Styled(f"  not checked: {text}", DIM) for text in not_checked(diagnosis))

    return Output(lines, lambda: diagnosis, status=ExitCode.of(bool(diagnosis.problems), not diagnosis.incomplete))
