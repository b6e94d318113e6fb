"""Runs a checked pipeline as TensorFlow built it, to find the faults that only show with debug mode off."""

from collections.abc import Callable, Sequence
from typing import Any

from eagerdbg._tf import messages
from eagerdbg._tf.data import datasets
from eagerdbg._tf.data.recipes import Built
from eagerdbg.data_mode.eager import divergence
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace.check_report import Problem

_ELEMENTS = 64
Report = Callable[[str, Stage, str], None]


def _same_each_epoch(dataset: Any, repeated: bool) -> bool:
    """`repeated` says that epochs come from `repeat` rather than from new iterators, which restart a seeded op."""
    sample = dataset.take(_ELEMENTS).ignore_errors()
    elements = list(sample.repeat(2)) if repeated else [*sample, *sample]
    half = len(elements) // 2
    if not half or len(elements) % 2:
        return False
    return all(map(divergence.same_values, elements[:half], elements[half:]))


def _check_randomness(node: Node, built: Built, random_op: str, later: Sequence[Built], report: Report) -> None:
    function_is_stateful = "Stateless" not in random_op
    kinds = {each.kind for each in later}
    if "cache" in kinds:
        why = "a cache comes after it and keeps the first epoch's results. Cache before the random stage"
    elif built.kind in ("map", "map_and_batch", "filter") and _same_each_epoch(built.dataset, "repeat" in kinds):
        why = (
            f"each new iterator restarts the seeded sequence of {random_op}. Use a tf.random.Generator"
            if function_is_stateful
            else f"{random_op} gets the same seeds again. Make the seed depend on the epoch"
        )
    else:
        return
    report("same_every_epoch", node.stage, f"gives the same random augmentation in every epoch: {why}.")


def compare_with_mode_off(
    stages: Sequence[tuple[Node, Built, list[StageFunction]]], dataset: Any, report: Report, found: Sequence[Problem]
) -> None:
    """`found` is what the walk in debug mode met. If that is nothing, an error now is a difference."""
    # TensorFlow's readers try a file that they cannot read again and again, so `ignore_errors` would never return.
    stuck = any(source.kind == "file" and source.index is None for problem in found for source in problem.sources)
    with datasets.plain():
        for node, built, functions in stages:
            facts = [function.facts for function in functions if function.users is not None and function.facts]
            random = next((each for each in facts if each.random_op), None)
            if random is None or random.random_op is None:
                continue
            if built.recipe.arguments.get("num_parallel_calls") not in (None, 1) and not random.repeatable:
                report(
                    "parallel_random",
                    node.stage,
                    f"draws random numbers from shared state ({random.random_op}) in parallel calls, so which element "
                    "gets which number changes from run to run, even with a seed. Use stateless random ops with "
                    "a seed per element.",
                )
            later = [other for each, other, _ in stages if each is not node and node.stage in each.stages]
            if not stuck:
                _check_randomness(node, built, random.random_op, later, report)
        try:
            for _ in dataset.take(0 if found else _ELEMENTS):
                pass
        except messages.OP_ERRORS as error:
            report("debug_only", stages[-1][0].stage, f"fails with debug mode off: {messages.first_line(error)}")
