"""Runs a checked pipeline as TensorFlow built it, to find the faults that only show with debug mode off."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.recipes import Built
from eagerdbg.data_mode.eager import divergence
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import Fault
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace.problem import Problem

_ELEMENTS = 64
_AUGMENTING = Kind.map, Kind.map_and_batch, Kind.filter
Report = Callable[[Fault, Stage, str], None]


@dataclass
class Watched:
    debug: DebugDataset
    built: Built
    functions: list[StageFunction]
    count: int = 0


def _same_each_epoch(dataset: Dataset, repeated: bool) -> bool:
    """`repeated` says that epochs come from `repeat` rather than from new iterators, which restart a seeded op."""
    sample = dataset.take(_ELEMENTS).ignore_errors()
    elements = list(sample.repeat(2)) if repeated else [*sample, *sample]
    half = len(elements) // 2
    if not half or len(elements) % 2:
        return False
    return all(map(divergence.same_values, elements[:half], elements[half:]))


def _check_randomness(watched: Watched, random_op: str, pipeline: Sequence[Watched], report: Report) -> None:
    built, stage = watched.built, watched.debug.stage
    function_is_stateful = "Stateless" not in random_op
    kinds = {later.built.kind for later in pipeline if later is not watched and stage in later.debug.stages}
    if Kind.cache in kinds:
        why = "a cache comes after it and keeps the first epoch's results. Cache before the random stage"
    elif built.kind in _AUGMENTING and _same_each_epoch(built.dataset, Kind.repeat in kinds):
        why = (
            f"each new iterator restarts the seeded sequence of {random_op}. Use a tf.random.Generator"
            if function_is_stateful
            else f"{random_op} gets the same seeds again. Make the seed depend on the epoch"
        )
    else:
        return
    report(Fault.SAME_EVERY_EPOCH, stage, f"gives the same random augmentation in every epoch: {why}.")


def compare_with_mode_off(stages: list[Watched], dataset: Dataset, report: Report, found: Sequence[Problem]) -> None:
    """`found` is what the walk in debug mode met. If that is nothing, an error now is a difference."""
    # TensorFlow's readers try a file that they cannot read again and again, so `ignore_errors` would never return.
    stuck = any(source.kind == "file" and source.index is None for problem in found for source in problem.sources)
    with datasets.plain():
        for watched in stages:
            facts = [each.facts for each in watched.functions if each.users is not None and each.facts]
            random = next((each for each in facts if each.random_op), None)
            if random is None or random.random_op is None:
                continue
            if watched.built.recipe.arguments.get("num_parallel_calls") not in (None, 1) and not random.repeatable:
                report(
                    Fault.PARALLEL_RANDOM,
                    watched.debug.stage,
                    f"draws random numbers from shared state ({random.random_op}) in parallel calls, so which element "
                    "gets which number changes from run to run, even with a seed. Use stateless random ops with "
                    "a seed per element.",
                )
            if not stuck:
                _check_randomness(watched, random.random_op, stages, report)
        try:
            for _ in dataset.take(0 if found else _ELEMENTS):
                pass
        except messages.OP_ERRORS as error:
            report(Fault.DEBUG_ONLY, stages[-1].debug.stage, f"fails with debug mode off: {messages.first_line(error)}")
