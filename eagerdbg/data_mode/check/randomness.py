"""Finds random augmentation that is the same in every epoch, or that no seed can repeat."""

from eagerdbg._tf.data import Dataset, datasets
from eagerdbg.data_mode.check.built_stages import BuiltStages
from eagerdbg.data_mode.eager import divergence, races
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.graphs.contents import Facts
from eagerdbg.trace.check_report import Fault

#: Two elements clear most pipelines.
_SAMPLE_SIZES = 2, 64


def _same_each_epoch(dataset: Dataset, size: int, repeated: bool) -> bool:
    """`repeated` says that epochs come from `repeat` rather than from new iterators, which restart a seeded op."""
    with datasets.plain():
        sample = dataset.take(size).ignore_errors()
        elements = list(sample.repeat(2)) if repeated else [*sample, *sample]
    half = len(elements) // 2
    if not half or len(elements) % 2:
        return False
    return all(map(divergence.same_values, elements[:half], elements[half:]))


def _may_repeat(stage: Stage, facts: Facts, pipeline: dict[Stage, DebugDataset]) -> bool:
    """To find out would mean filling a shuffle's buffer twice, and its order changes from epoch to epoch anyway."""
    earlier = [other for other in pipeline if other.label in pipeline[stage].labels]
    is_seeded = facts.seeded_op is not None or facts.is_stateless
    return stage.may_augment and is_seeded and not any(other.reshuffles for other in earlier)


def _why_repeated(
    stage: Stage, facts: Facts, pipeline: dict[Stage, DebugDataset], dataset: Dataset | None
) -> str | None:
    """There is no `dataset` if the stage must not be run."""
    later = [other for other, debug in pipeline.items() if other is not stage and stage.label in debug.labels]
    if any(other.replays_first_pass for other in later):
        return "a cache comes after it and keeps the first epoch's results. Cache before the random stage"
    if dataset is None or not _may_repeat(stage, facts, pipeline):
        return None
    is_repeated = any(other.repeats for other in later)
    if not all(_same_each_epoch(dataset, size, is_repeated) for size in _SAMPLE_SIZES):
        return None
    if facts.is_stateless:
        return f"{facts.random_op} gets the same seeds again. Make the seed depend on the epoch"
    return f"each new iterator restarts the seeded sequence of {facts.random_op}. Use a tf.random.Generator"


def _random_function(debug: DebugDataset) -> Facts | None:
    for function in debug.functions:
        if function.users is not None and function.facts and function.facts.random_op:
            return function.facts
    return None


def check(built: BuiltStages, pipeline: dict[Stage, DebugDataset], can_run: bool) -> None:
    """`can_run` says that the pipeline as TensorFlow built it will not hang."""
    problems = built.problems
    for stage, debug in pipeline.items():
        if race := races.random_race(debug):
            message = f"{race.describe()}. Use stateless random ops with a seed per element."
            problems.issue(Fault.PARALLEL_RANDOM, stage.label, message)
        facts = _random_function(debug)
        if facts is None:
            continue
        if why := _why_repeated(stage, facts, pipeline, built.datasets[stage] if can_run else None):
            message = f"gives the same random augmentation in every epoch: {why}."
            problems.issue(Fault.SAME_EVERY_EPOCH, stage.label, message)
