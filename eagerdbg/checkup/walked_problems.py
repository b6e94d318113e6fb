"""Tells which of the things that a walk finds in a pipeline are faults of the script that reads it."""

import dataclasses
import itertools
from collections.abc import Iterator

from eagerdbg.analysis.checks.readings import Reading
from eagerdbg.data_mode.check.census import Census
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.trace.check_report import CheckReport, Fault
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Source

#: The kinds of which one stage can have many, each for another element.
OF_ELEMENTS = frozenset(fault.value for fault in (Fault.ERROR, Fault.NON_FINITE, Fault.DECODER_WARNING))
#: The script asks for the first. `diagnose` judges the others, as it knows what the script does with the elements.
_LEFT_OUT = Fault.DROPPED, Fault.DIFFERS, Fault.FROZEN_RANDOMNESS, Fault.PARALLEL_RANDOM, Fault.ZIP_OUT_OF_STEP
_NON_FINITE_ELEMENTS = 1000


def _delivered(recorded: list[Reading]) -> set[Source]:
    return {source for reading in recorded for source in reading.sources}


def _upstream(debug: DebugDataset) -> list[Stage]:
    return stage_of(debug.plain).upstream()


def has_lost_its_data(debug: DebugDataset, report: CheckReport, recorded: list[Reading]) -> bool:
    """Whether the walk fails where the script did not, as when files are gone or a generator is used up."""
    if debug.label.delivered and report.complete and not report.elements:
        return True
    delivered = _delivered(recorded)
    files = {source.file for source in delivered}
    for problem in report.problems:
        if problem.kind == Fault.ERROR.value and len({source.index for source in problem.sources}) == 1:
            source = problem.sources[0]
            if source in delivered or (source.kind == "file" and source.file in files):
                return True
    return False


def has_the_scripts_elements(debug: DebugDataset) -> bool:
    """False where a cache keeps one order of a shuffle for a later stage to choose from. A walk fills no cache."""
    for chooser in _upstream(debug):
        if chooser.needs_fixed_order:
            caches = [stage for stage in chooser.upstream() if stage.replays_first_pass]
            if any(stage.reshuffles for cache in caches for stage in cache.upstream()):
                return False
    return True


def remark(report: CheckReport) -> str:
    dropped = sum(problem.kind == Fault.DROPPED.value for problem in report.problems)
    return f", and ignore_errors dropped {dropped:,}" if dropped else ""


def _is_cached_augmentation(debug: DebugDataset, problem: Problem) -> bool:
    """A random function that changes the form of its elements may be what makes the data in the first place."""
    for stage in debug.walk():
        if stage.label.place == (problem.file, problem.line) and stage.label.name == problem.stage and stage.inputs:
            later = [other for other in _upstream(debug) if stage.stage in other.upstream()]
            given = [(spec.dtype, spec.shape.rank) for spec in stage.inputs[0].specs]
            keeps_form = given == [(spec.dtype, spec.shape.rank) for spec in stage.specs]
            return keeps_form and any(rank for _, rank in given) and any(other.replays_first_pass for other in later)
    return False


def real_ones(debug: DebugDataset, report: CheckReport, census: Census, recorded: list[Reading]) -> Iterator[Problem]:
    """`recorded` is what the script has read of the pipeline."""
    trains = any(reading.trains for reading in recorded)
    generators = {stage.label.place for stage in _upstream(debug) if stage.comes_from_generator}
    elements = itertools.islice(census.not_finite(), _NON_FINITE_ELEMENTS)
    not_finite = {source for element in elements for source in element.sources}
    delivered = _delivered(recorded)
    bad = [problem for problem in report.problems if problem.kind == Fault.NON_FINITE.value]
    is_used_to_it = any(not delivered.isdisjoint(problem.sources) for problem in bad)
    for problem in report.problems:
        fault = Fault(problem.kind)
        likely = dataclasses.replace(problem, certainty="likely")
        if fault is Fault.NON_FINITE:
            # A later stage may fill it in. If the script has been given some, its run shows what comes of them.
            if not is_used_to_it and not not_finite.isdisjoint(problem.sources):
                yield likely
        elif fault is Fault.SAME_EVERY_EPOCH:
            if trains and _is_cached_augmentation(debug, problem):
                yield likely
        elif fault is Fault.FROZEN_SHUFFLE:
            if trains:
                yield problem
        elif fault not in _LEFT_OUT:
            # A generator may not be made to start over.
            yield likely if fault is Fault.ERROR and (problem.file, problem.line) in generators else problem
