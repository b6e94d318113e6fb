"""Checks the order in which pipelines gave their elements."""

import collections
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator

from eagerdbg.analysis.checks import readings, training
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.analysis.checks.readings import Reading, StageNode
from eagerdbg.trace import zips
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace

#: Fewer sources than this come in the same order too often by chance.
_FEWEST = 8
_ODDS = 10_000
_DROPPING = "filter", "ignore_errors", "skip", "shard"
#: After these, an input may be meant to run ahead, as the targets of a forecast do.
_REGROUPING = "window", "scan", "group_by_window"


def _repeats(sources: list[Source]) -> int:
    """How many times they all come round in the same order; 0 if they do not."""
    size = len(set(sources))
    if size < _FEWEST or len(sources) < 2 * size or sources[size:] != sources[:-size]:
        return 0
    return len(sources) // size


def _epochs(trace: Trace) -> Iterator[list[Reading]]:
    """For each pipeline, its whole passes. The order of an evaluation does not matter."""
    losses = training.losses(trace)
    by_pipeline: dict[object, list[Reading]] = collections.defaultdict(list)
    for reading in readings.readings(trace):
        # One that is built again feeds the same training, unless there are several to compare.
        by_pipeline[reading.last.recipe if reading.trains and len(losses) == 1 else reading.last].append(reading)
    for passes in by_pipeline.values():
        if passes[0].trains or not (losses or passes[0].runs_model(trace)):
            longest = max(len(epoch.sources) for epoch in passes)
            yield [epoch for epoch in passes if len(epoch.sources) == longest]


def _may_be_chance(shuffle: StageNode, passes: list[Reading], epochs: int) -> bool:
    """A shuffle of a few batches has few orders to choose from."""
    batches = sum(len(epoch.elements) for epoch in passes) // epochs
    return bool(shuffle.having("batch", "padded_batch")) and math.lgamma(batches + 1) * (epochs - 1) < math.log(_ODDS)


def frozen_shuffle(trace: Trace) -> Iterator[Problem]:
    for passes in _epochs(trace):
        last = passes[0].last
        sources = [source for epoch in passes for source in epoch.sources]
        shuffles = last.having("shuffle")
        if not shuffles or not (epochs := _repeats(sources)):
            continue
        shuffle = shuffles[-1]
        after = [stage for stage in last.upstream if shuffle in stage.upstream]
        # Before one of these, a fixed order is what keeps a split apart or a pair together.
        if any(stage.method in ("take", "skip", "shard", "zip") for stage in after):
            continue
        message = f"{epochs:,} epochs in a row have their {len(set(sources)):,} sources in the same order"
        cache = next((stage for stage in after if stage.method == "cache"), None)
        if cache and passes[-1].last is last:
            message += f": the cache keeps the first order of the shuffle at line {shuffle.built.place[1]}"
            yield problem(
                ProblemKind.FROZEN_SHUFFLE,
                "certain",
                cache.built.place,
                message,
                "cache before the shuffle",
                stage="cache",
            )
        elif not _may_be_chance(shuffle, passes, epochs):
            fix = "leave reshuffle_each_iteration on, with a buffer of more than one element"
            if passes[-1].last is not last:
                fix = "build the pipeline once, or give the shuffle another seed in each epoch"
            yield problem(ProblemKind.FROZEN_SHUFFLE, "likely", shuffle.built.place, message, fix, stage="shuffle")


def _as_input(stage: StageNode) -> zips.Input:
    is_endless = any(root.built.endless for root in stage.roots)
    sizes: dict[Hashable, int | None] = {root: root.built.size for root in stage.roots}
    return zips.Input(sizes, is_endless, stage.built.spec, len(stage.built.keys) > 1)


def _own(stage: StageNode, other: StageNode, *methods: str) -> list[StageNode]:
    return [earlier for earlier in stage.having(*methods) if earlier not in other.upstream]


def _holds_its_labels(whole: StageNode, other: StageNode) -> bool:
    """Whether one input has what the other has, and more, as labelled examples beside unlabelled ones do."""
    spec = other.built.spec
    return whole.built.spec.startswith(f"({spec}, ") and not whole.built.spec.endswith(f" {spec})")


def _fix(first: StageNode, second: StageNode, pairs: list[tuple[Source, Source]]) -> str | None:
    """For two inputs whose elements do not stay in pairs. None if the program may mean that."""
    if _holds_its_labels(first, second) or _holds_its_labels(second, first):
        return None
    shifts = [(one.index or 0) - (other.index or 0) for one, other in pairs]
    if (first.having("shuffle") or second.having("shuffle")) and 2 * sum(map(bool, shifts)) > len(pairs):
        return "zip first, then shuffle; give list_files shuffle=False"
    is_batched_alike = bool(first.having("batch")) == bool(second.having("batch"))
    if first.having(*_REGROUPING) or second.having(*_REGROUPING) or not is_batched_alike:
        return None
    dropping = _own(first, second, *_DROPPING) + _own(second, first, *_DROPPING)
    # A series is zipped with its own future.
    if first.roots == second.roots:
        dropping = [stage for stage in dropping if stage.method != "skip"]
    # One of two files may have a header.
    is_one_size = first.roots[0].built.size is not None and pairs[0][0].kind not in ("line", "record")
    if dropping and (is_one_size or len(set(shifts)) > 1):
        stage = dropping[-1]
        return f"zip first, then {stage.method}: the one at line {stage.built.place[1]} drops from one input alone"
    return None


def _apart(reading: Reading, stage: StageNode) -> Iterator[Problem]:
    # Equal sources in a row are listed once, which leaves its order unknown.
    rows = [row for row in reading.rows if len(row) == len(stage.inputs) and row[0].index is not None]
    for (at, first), (other, second) in itertools.combinations(enumerate(stage.inputs), 2):
        pairs = [(row[at], row[other]) for row in rows if row[other].index is not None]
        apart = [pair for pair in pairs if pair[0].index != pair[1].index]
        if apart and zips.may_be_a_pair(_as_input(first), _as_input(second)) and (fix := _fix(first, second, pairs)):
            example = " with ".join(map(str, apart[0]))
            message = f"{len(apart):,} of {len(rows):,} pairs do not belong together, such as {example}"
            place = stage.built.place
            yield problem(ProblemKind.ZIP_OUT_OF_STEP, "likely", place, message, fix, stage="zip", sources=apart[0])


def zip_out_of_step(trace: Trace) -> Iterator[Problem]:
    return zips_in_readings(trace, readings.readings(trace))


def zips_in_readings(trace: Trace, every: Iterable[Reading]) -> Iterator[Problem]:
    losses = training.losses(trace)
    has_adversaries = bool(losses) and all(loss.takes_turns for loss in losses)
    for reading in every:
        found = reading.last.having("zip")
        if len(found) != 1 or any(len(side.roots) != 1 for side in found[0].inputs):
            continue
        # Adversaries learn from two domains that have no pairs.
        are_alike = len({side.built.spec for side in found[0].inputs}) == 1
        if not (are_alike and has_adversaries):
            yield from _apart(reading, found[0])


def order_changes(trace: Trace) -> Iterator[Problem]:
    for first, second in itertools.pairwise(readings.readings(trace)):
        shuffles = [stage for stage in first.last.having("shuffle") if stage in second.last.upstream]
        if not shuffles or first.sources == second.sources or set(first.sources) != set(second.sources):
            continue
        # Training makes no predictions that are held against labels later.
        if first.updates or second.updates:
            continue
        with_model = [reading for reading in (first, second) if reading.runs_model(trace)]
        if len(with_model) == 1 and not with_model[0].uses_labels(trace):
            lines = " and ".join(str(trace.ops[reading.ops[0]].line) for reading in (first, second))
            message = f"lines {lines} read this dataset in different orders, so predictions and labels do not line up"
            fix = "do not shuffle what you evaluate, or take predictions and labels in one pass"
            yield problem(ProblemKind.ORDER_CHANGES, "likely", shuffles[-1].built.place, message, fix, stage="shuffle")
