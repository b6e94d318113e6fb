"""Checks that a split keeps training and evaluation apart."""

import collections
from collections.abc import Iterator

from eagerdbg.analysis.checks import readings
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.readings import Stage
from eagerdbg.trace import tags
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

_SOURCES_KEPT = 100


def _cuts(own: Stage, other: Stage) -> list[Stage]:
    """The stages by which one pipeline takes its part of what it shares with another."""
    return [
        each for each in own.having("take", "skip") if each not in other.upstream and each.inputs[0] in other.upstream
    ]


def _leak(train: Stage, other: Stage, in_both: list[Source], count: int) -> Problem | None:
    cuts = {each.method: each for each in (*_cuts(train, other), *_cuts(other, train))}
    # A position is the same source only in the same root. Training on both sides of a cut is cross-validation.
    if len(cuts) != 2 or len(_cuts(train, other)) != 1 or len(_cuts(other, train)) != 1 or train.roots != other.roots:
        return None
    take, skip = cuts["take"], cuts["skip"]
    is_split = take.inputs == skip.inputs and take.built.count == skip.built.count
    is_peek = take in other.upstream and take.built.count == 1
    if (is_peek and not is_split) or not _is_one_to_one(skip.inputs[0], in_both):
        return None
    message = (
        f"{len(in_both):,} of the {count:,} sources that the model is evaluated on are also trained on, "
        f"such as {tags.describe(in_both[:1])}"
    )
    stage, fix = skip, "make the counts of take and skip agree"
    if shuffles := skip.inputs[0].having("shuffle"):
        stage, fix = shuffles[-1], "split before the shuffle, or give it reshuffle_each_iteration=False"
    certainty: Certainty = "certain" if is_split else "likely"
    place, sources = stage.built.place, in_both[:_SOURCES_KEPT]
    return problem(Kind.SPLIT_LEAK, certainty, place, message, fix, stage=stage.built.name, sources=sources)


def _is_one_to_one(shared: Stage, sources: list[Source]) -> bool:
    """False if one source may be in several elements, which a sound split can then part."""
    if shared.having("concatenate", "choose_from_datasets", "unbatch", "window"):
        return False
    return not shared.having("flat_map", "interleave") or all(each.kind in ("record", "line") for each in sources)


def split_leak(trace: Trace) -> Iterator[Problem]:
    trained: dict[Stage, set[Source]] = collections.defaultdict(set)
    others: dict[Stage, dict[Source, None]] = collections.defaultdict(dict)
    for reading in readings.readings(trace):
        if reading.trains:
            trained[reading.last].update(reading.sources)
        elif reading.last in others or reading.runs_model(trace):
            others[reading.last] |= dict.fromkeys(reading.sources)
    for train, seen in trained.items():
        for other, sources in others.items():
            in_both = [each for each in sources if each in seen]
            if in_both and (found := _leak(train, other, in_both, len(sources))):
                yield found
