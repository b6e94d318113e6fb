"""Checks the history of a guarded run."""

from collections.abc import Iterator

from eagerdbg.analysis import trends
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.values import number
from eagerdbg.trace.history import History, MarkKind
from eagerdbg.trace.problem import Problem

#: These are found while the run goes on, as they take more than its history has.
MARKED = ProblemKind.INPUT_BOUND, ProblemKind.RETRACING, ProblemKind.MEMORY_GROWTH, ProblemKind.LARGE_BUFFER
KINDS = ProblemKind.SETTING_CHANGED, ProblemKind.DIVERGING, *MARKED
#: How many times its level the loss has to be after a setting has jumped; and without that, times its first value.
RISE, _GROWTH = 5.0, 100.0


def of_curves(whole: History, factor: float = RISE) -> Iterator[Problem]:
    places = {mark.series: mark.place for mark in whole.marked(MarkKind.SERIES)}
    for rise in trends.rises(whole, factor):
        place = places.get(rise.series) or ("<unknown>", 0)
        course = f"from {number(rise.level)} to {number(rise.latest)}"
        if (change := rise.change) is not None:
            message = f"{change}, and the loss has risen since, {course}"
            fix = "check the schedule or the code that sets it"
            yield problem(ProblemKind.SETTING_CHANGED, "likely", change.place or place, message, fix, step=change.step)
        elif rise.latest > _GROWTH * max(abs(rise.first), 0.1):
            message = f"the loss began to grow about step {rise.step}, {course}, and no setting had jumped"
            fix = "lower the learning rate, or clip the gradients"
            yield problem(ProblemKind.DIVERGING, "likely", place, message, fix, step=rise.step)


def marked(whole: History) -> list[Problem]:
    """Of those of one kind at one line, the last has the latest figures."""
    found = (mark.problem for mark in whole.marked(MarkKind.PROBLEM) if mark.problem)
    return list({(each.kind, each.file, each.line): each for each in found}.values())


def problems(whole: History) -> list[Problem]:
    return [*of_curves(whole), *marked(whole)]
