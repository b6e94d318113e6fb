"""Checks the order in which pipelines gave their elements."""

import collections
import itertools
from collections.abc import Iterator

from eagerdbg.analysis.checks import readings, training
from eagerdbg.analysis.checks.kinds import Kind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.readings import Reading, Stage
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

#: Fewer sources than this come in the same order too often by chance.
_FEWEST = 8


def _repeats(sources: list[Source]) -> int:
    """How many times they all come round in the same order; 0 if they do not."""
    size = len(set(sources))
    if size < _FEWEST or len(sources) < 2 * size or sources[size:] != sources[:-size]:
        return 0
    return len(sources) // size


def _epochs(trace: Trace) -> Iterator[tuple[Stage, list[Source]]]:
    """For each pipeline, the sources of its whole passes. The order of an evaluation does not matter."""
    by_pipeline: dict[Stage, list[Reading]] = collections.defaultdict(list)
    for reading in readings.readings(trace):
        by_pipeline[reading.last].append(reading)
    for last, passes in by_pipeline.items():
        if passes[0].trains or not (training.losses(trace) or passes[0].runs_model(trace)):
            longest = max(len(each.sources) for each in passes)
            yield last, [source for each in passes if len(each.sources) == longest for source in each.sources]


def frozen_shuffle(trace: Trace) -> Iterator[Problem]:
    for last, sources in _epochs(trace):
        shuffles = last.having("shuffle")
        if not shuffles or not (epochs := _repeats(sources)):
            continue
        shuffle = shuffles[-1]
        after = [each for each in last.upstream if shuffle in each.upstream]
        # Before one of these, a fixed order is what keeps a split apart or a pair together.
        if any(each.method in ("take", "skip", "shard", "zip") for each in after):
            continue
        message = f"{epochs:,} epochs in a row have their {len(set(sources)):,} sources in the same order"
        if cache := next((each for each in after if each.method == "cache"), None):
            message += f": the cache keeps the first order of the shuffle at line {shuffle.built.place[1]}"
            yield problem(
                Kind.FROZEN_SHUFFLE, "certain", cache.built.place, message, "cache before the shuffle", stage="cache"
            )
        else:
            fix = "leave reshuffle_each_iteration on, with a buffer of more than one element"
            yield problem(Kind.FROZEN_SHUFFLE, "likely", shuffle.built.place, message, fix, stage="shuffle")


def _may_be_a_pair(first: Stage, second: Stage) -> bool:
    """False for what cannot be features and their labels, such as two whole datasets that mixup combines."""
    sizes = [[root.built.size for root in each.roots] for each in (first, second)]
    if sizes[0] != sizes[1] or len(sizes[0]) != 1 or sizes[0] == [None]:
        return False
    return first.built.spec != second.built.spec or not (first.roots == second.roots or first.built.keys[1:])


def zip_out_of_step(trace: Trace) -> Iterator[Problem]:
    for reading in readings.readings(trace):
        zips = reading.last.having("zip")
        if len(zips) != 1 or len(zips[0].inputs) != 2 or not zips[0].having("shuffle"):
            continue
        pairs = [row for row in reading.rows if len(row) == 2 and row[0].index is not None]
        apart = [(first, second) for first, second in pairs if first.index != second.index]
        if 2 * len(apart) > len(pairs) and _may_be_a_pair(*zips[0].inputs):
            example = " with ".join(map(str, apart[0]))
            message = f"{len(apart):,} of {len(pairs):,} pairs do not belong together, such as {example}"
            place = zips[0].built.place
            yield problem(
                Kind.ZIP_OUT_OF_STEP, "likely", place, message, "zip first, then shuffle", stage="zip", sources=apart[0]
            )


def _leaves_labels(uses: list[set[str]]) -> bool:
    return len(uses) == 1 or not uses[-1]


def order_changes(trace: Trace) -> Iterator[Problem]:
    for first, second in itertools.pairwise(readings.readings(trace)):
        shuffles = [each for each in first.last.having("shuffle") if each in second.last.upstream]
        if not shuffles or first.sources == second.sources or set(first.sources) != set(second.sources):
            continue
        with_model = [each for each in (first, second) if each.runs_model(trace)]
        if len(with_model) == 1 and _leaves_labels(with_model[0].uses(trace)):
            lines = " and ".join(str(trace.ops[each.ops[0]].line) for each in (first, second))
            message = f"lines {lines} read this dataset in different orders, so predictions and labels do not line up"
            fix = "do not shuffle what you evaluate, or take predictions and labels in one pass"
            yield problem(Kind.ORDER_CHANGES, "likely", shuffles[-1].built.place, message, fix, stage="shuffle")
