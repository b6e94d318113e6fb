"""Checks that an image and its mask are augmented alike."""

from collections.abc import Iterator

from eagerdbg.analysis.checks import needs
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.trace import query
from eagerdbg.trace.events import AugmentedApart
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace


def evidence(trace: Trace) -> str | None:
    return None if query.run(trace).tries_pairs else needs.RECORD_AGAIN


def augmented_apart(trace: Trace) -> Iterator[Problem]:
    """That the two are an image and its mask is a guess from their form."""
    for apart in query.events(trace, AugmentedApart):
        message = (
            f"one pattern was given as the image and as its mask, and in {apart.times} of {apart.trials} trials "
            "the two no longer lay on top of each other"
        )
        fix = "draw once and move both by that draw, or give stateless ops one seed for both"
        yield problem(ProblemKind.AUGMENTED_APART, "likely", apart.place, message, fix, stage=apart.stage)
