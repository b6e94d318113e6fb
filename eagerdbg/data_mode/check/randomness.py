"""Finds random augmentation that is the same in every epoch, or that no seed can repeat."""

from collections.abc import Sequence

from eagerdbg._tf.data import Dataset, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.graphs import Facts
from eagerdbg.data_mode.check.built_stages import BuiltStage
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.eager import divergence
from eagerdbg.data_mode.eager.findings import Fault

#: Two elements clear most pipelines.
_SAMPLE_SIZES = 2, 64
_AUGMENTING = Kind.map, Kind.map_and_batch, Kind.filter


def _same_each_epoch(dataset: Dataset, size: int, repeated: bool) -> bool:
    """`repeated` says that epochs come from `repeat` rather than from new iterators, which restart a seeded op."""
    with datasets.plain():
        sample = dataset.take(size).ignore_errors()
        elements = list(sample.repeat(2)) if repeated else [*sample, *sample]
    half = len(elements) // 2
    if not half or len(elements) % 2:
        return False
    return all(map(divergence.same_values, elements[:half], elements[half:]))


def _may_repeat(stage: BuiltStage, facts: Facts, pipeline: Sequence[BuiltStage]) -> bool:
    """To find out would mean filling a shuffle's buffer twice, and its order changes from epoch to epoch anyway."""
    before = [each.built for each in pipeline if each.stage in stage.debug.stages]
    shuffled = any(each.kind is Kind.shuffle and each["reshuffle_each_iteration"] is not False for each in before)
    is_seeded = facts.seeded_op is not None or "Stateless" in (facts.random_op or "")
    return stage.built.kind in _AUGMENTING and is_seeded and not shuffled


def _why_repeated(stage: BuiltStage, facts: Facts, pipeline: Sequence[BuiltStage], can_run: bool) -> str | None:
    kinds = {later.built.kind for later in pipeline if later is not stage and stage.stage in later.debug.stages}
    if Kind.cache in kinds:
        return "a cache comes after it and keeps the first epoch's results. Cache before the random stage"
    if not can_run or not _may_repeat(stage, facts, pipeline):
        return None
    if not all(_same_each_epoch(stage.built.dataset, size, Kind.repeat in kinds) for size in _SAMPLE_SIZES):
        return None
    if "Stateless" in (facts.random_op or ""):
        return f"{facts.random_op} gets the same seeds again. Make the seed depend on the epoch"
    return f"each new iterator restarts the seeded sequence of {facts.random_op}. Use a tf.random.Generator"


def check(pipeline: Sequence[BuiltStage], problems: Problems, can_run: bool) -> None:
    """`can_run` says that the pipeline as TensorFlow built it will not hang."""
    for stage in pipeline:
        found = (each.facts for each in stage.functions if each.users is not None)
        facts = next((each for each in found if each and each.random_op), None)
        if facts is None:
            continue
        if stage.built.recipe.arguments.get("num_parallel_calls") not in (None, 1) and not facts.repeatable:
            problems.issue(
                Fault.PARALLEL_RANDOM,
                stage.stage,
                f"draws random numbers from shared state ({facts.random_op}) in parallel calls, so which element "
                "gets which number changes from run to run, even with a seed. Use stateless random ops with "
                "a seed per element.",
            )
        if why := _why_repeated(stage, facts, pipeline, can_run):
            message = f"gives the same random augmentation in every epoch: {why}."
            problems.issue(Fault.SAME_EVERY_EPOCH, stage.stage, message)
