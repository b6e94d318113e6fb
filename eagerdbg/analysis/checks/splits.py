"""Checks that a split keeps training and evaluation apart."""

import collections
from collections.abc import Iterator

from eagerdbg.analysis.checks import readings
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.readings import Stage
from eagerdbg.trace import tags
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

_SOURCES_KEPT = 100


def _cuts(own: Stage, other: Stage) -> list[Stage]:
    """The stages by which one pipeline takes its part of what it shares with another."""
    return [each for each in own.having("take", "skip") if each not in other.upstream and each.inputs[0] in other.upstream]


def _leak(train: Stage, other: Stage, in_both: list[Source], count: int) -> Problem | None:
    train_cuts, other_cuts = _cuts(train, other), _cuts(other, train)
    skips = [each for each in (*other_cuts, *train_cuts) if each.method == "skip"]
    # Two takes are a look at some of the training set. A position is the same source only in the same root.
    if not (train_cuts and other_cuts and skips and train.roots == other.roots):
        return None
    if not _is_one_to_one(skips[0].inputs[0], in_both):
        return None
    message = (
        f"{len(in_both):,} of the {count:,} sources that are read outside training are also trained on, "
        f"such as {tags.describe(in_both[:1])}"
    )
    stage, fix = skips[0], "make the counts of take and skip agree"
    if shuffles := skips[0].inputs[0].having("shuffle"):
        stage, fix = shuffles[-1], "split before the shuffle, or give it reshuffle_each_iteration=False"
    place, sources = stage.built.place, in_both[:_SOURCES_KEPT]
    return problem(Kind.SPLIT_LEAK, "certain", place, message, fix, stage=stage.built.name, sources=sources)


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
        else:
            others[reading.last] |= dict.fromkeys(reading.sources)
    for train, seen in trained.items():
        for other, sources in others.items():
            in_both = [each for each in sources if each in seen]
            if in_both and (found := _leak(train, other, in_both, len(sources))):
                yield found
