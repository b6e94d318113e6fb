"""Checks that the seed of a program decides what its pipelines draw."""

from collections.abc import Iterator

from eagerdbg.analysis.checks import needs
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.trace import query
from eagerdbg.trace.events import RaceKind, RaceRemoved
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.trace import Trace


def evidence(trace: Trace) -> str | None:
    return None if query.run(trace).notes_races else needs.RECORD_AGAIN


def parallel_random(trace: Trace) -> Iterator[Problem]:
    """A program without a seed, or one that gives up the order of its elements, does not mean its runs to repeat."""
    for race in query.events(trace, RaceRemoved):
        if race.how is RaceKind.RANDOM and race.is_seeded:
            message = f"{race.stage} {race.describe()}"
            fix = "use stateless random ops with a seed per element"
            yield problem(ProblemKind.PARALLEL_RANDOM, "certain", race.place, message, fix, stage=race.stage)
