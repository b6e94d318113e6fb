"""Walks to its end each pipeline that a script has read."""

import collections
import concurrent.futures
import dataclasses
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.data import Dataset, callers
from eagerdbg.analysis.checks import orders, readings, splits
from eagerdbg.analysis.checks.readings import Reading
from eagerdbg.checkup import walked_problems
from eagerdbg.data_mode.check import walk
from eagerdbg.data_mode.check.built_stages import BuiltStages
from eagerdbg.data_mode.check.census import Census
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.eager import builder
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.recording.recorder import Recorder
from eagerdbg.trace import loader
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Element
from eagerdbg.trace.trace import Trace
from eagerdbg.views.summary import count_of, short_place

#: Of the pipelines that the same lines have built, as for each epoch or each fold, only so many are walked.
_ALIKE = 4
#: For a pipeline that may have no end, as a generator's.
_SECONDS_IF_UNSURE = 2.0
#: Of the time that is left, the share of the walks. Their elements are then traced to their sources.
_SHARE_OF_WALKS = 0.8


@dataclass(frozen=True)
class Walked:
    problems: tuple[Problem, ...]
    #: One sentence for each pipeline.
    notes: tuple[str, ...]
    #: Why finding no problem proves nothing; None if all the data was read.
    incomplete: str | None


def _name(debug: DebugDataset) -> str:
    return f"the pipeline at {short_place(*debug.label.place)}"


def _feeds_model(recorded: list[Reading], trace: Trace) -> bool:
    return any(reading.trains or reading.runs_model(trace) for reading in recorded[:2])


def _with_whole_passes(recorded: list[Reading], whole: dict[int, list[Element]]) -> list[Reading]:
    """Each of the script's readings is followed by the walk over the same pipeline."""
    made: dict[tuple[int, bool], Reading] = {}
    found = []
    for reading in recorded:
        found.append(reading)
        key = reading.last.built.id, reading.trains
        if key[0] in whole:
            found.append(made.setdefault(key, dataclasses.replace(reading, elements=whole[key[0]])))
    return found


def _distinct(problems: list[Problem]) -> tuple[Problem, ...]:
    """Pipelines share stages. The faults of single elements count apart."""
    found: dict[object, Problem] = {}
    for problem in sorted(problems, key=lambda problem: problem.certainty != "certain"):
        element = problem.sources or problem.index if problem.kind in walked_problems.OF_ELEMENTS else None
        found.setdefault((problem.kind, problem.file, problem.line, element), problem)
    return tuple(found.values())


class Pipelines:
    def __init__(self, patches: Patches) -> None:
        """Debug mode has to be on, and the script's pipelines are still to be built."""
        self._built: dict[DebugDataset, Dataset] = {}
        self._written_by_user: set[Stage] = set()
        self._trace_folder: Path | None = None
        self._patches = patches
        self._notes: list[str] = []
        self._incomplete: str | None = None
        builder.watchers.append(self._note_built)
        patches.on_undo(builder.watchers.remove, self._note_built)
        patches.wrap(tempfile.TemporaryDirectory, "cleanup", self._clean_up_later)

    def _clean_up_later(self, original: Callable[..., None], folder: Any) -> None:
        """The script's data may be in there."""
        self._patches.on_undo(original, folder)

    def _note_built(self, debug: DebugDataset, dataset: Dataset) -> None:
        is_an_element = debug.stage is None and not debug.inputs
        if is_an_element or debug.label.inner or tf.is_symbolic_tensor(debug.plain):
            return
        self._built[debug] = dataset
        if debug.stage is not None and callers.is_called_by_user(debug.stage.call.site.method):
            self._written_by_user.add(debug.stage)
        for listener in stream.listeners:
            if isinstance(listener, Recorder):
                self._trace_folder = self._trace_folder or listener.folder

    def _chosen(self) -> Iterator[DebugDataset]:
        alike = collections.Counter[object]()
        for debug in self._built:
            if debug.has_been_opened:
                recipe = tuple((earlier.label.name, earlier.label.place) for earlier in debug.walk())
                alike[recipe] += 1
                if alike[recipe] <= _ALIKE:
                    yield debug

    def _stages(self, lasts: list[DebugDataset]) -> BuiltStages:
        """What a walk of the first would have learned while they were built."""
        problems = Problems()
        stages = BuiltStages(problems, NonFinite(problems))
        stages.written_by_user = self._written_by_user
        for debug in itertools.chain.from_iterable(last.walk() for last in lasts):
            if debug.stage is not None and debug in self._built:
                stages.datasets[debug.stage] = self._built[debug]
        for debug in lasts[0].walk():
            if any(function.graph_function is None for function in debug.functions):
                problems.issue(Fault.DEBUG_ONLY, debug.label, "cannot be traced, so it would fail with debug mode off")
        return stages

    def _walk(
        self, debug: DebugDataset, others: list[DebugDataset], recorded: list[Reading], census: Census, seconds: float
    ) -> list[Problem]:
        """`others` may be the other side of a split."""
        last = stage_of(debug.plain)
        has_an_end = last.has_passes or not last.may_be_endless
        has_an_end &= not any(stage.comes_from_generator for stage in last.upstream())
        seconds = seconds if has_an_end else min(seconds, _SECONDS_IF_UNSURE)
        try:
            report = walk.check_built(self._built[debug], self._stages([debug, *others]), census, seconds)
        except Exception as error:  # The other pipelines, and the rest of the check, still have something to say.
            self._gave_up(f"{_name(debug)} could not be walked: {messages.first_line(error)}")
            return []
        if walked_problems.has_lost_its_data(debug, report, recorded):
            text = f"{_name(debug)} cannot be read a second time"
            if has_an_end:
                self._gave_up(text)
            else:
                self._notes.append(text)
            return []
        count = count_of(report.elements, "element")
        if report.complete:
            text = f"{_name(debug)} gave {count}{' in one pass' if report.one_pass else ''}"
            self._notes.append(text + walked_problems.remark(report))
        elif has_an_end:
            self._gave_up(f"{_name(debug)} was not read to its end, but only for {count}; --read-all does that")
        else:
            self._notes.append(f"{_name(debug)} may have no end, and was read for {count}")
        return list(walked_problems.real_ones(debug, report, census, recorded))

    def _gave_up(self, text: str) -> None:
        self._notes.append(text)
        self._incomplete = self._incomplete or text

    def _check(self, deadline: float) -> Walked:
        chosen = list(self._chosen())
        if not chosen or self._trace_folder is None:
            return Walked((), (), None)
        trace = loader.open_trace(self._trace_folder)
        every = readings.readings(trace)
        recorded = {
            debug: [reading for reading in every if reading.last.built.id == debug.label.id] for debug in chosen
        }
        for_model = [debug for debug in chosen if _feeds_model(recorded[debug], trace)]
        # Those that feed the model come last, and get the time that the others leave.
        chosen.sort(key=lambda debug: (debug in for_model, any(reading.trains for reading in recorded[debug])))
        problems = []
        whole: dict[int, list[Element]] = {}
        for done, debug in enumerate(chosen):
            census = Census()
            seconds = (deadline - time.monotonic()) / min(len(chosen) - done, 2)
            others = for_model if debug in for_model else []
            problems += self._walk(debug, others, recorded[debug], census, seconds * _SHARE_OF_WALKS)
            # Sources are dear, and tell something only of a split or a zip.
            is_zipped = any(reading.last.having("zip") for reading in recorded[debug][:1])
            if (is_zipped or len(others) > 1) and walked_problems.has_the_scripts_elements(debug):
                whole[debug.label.id] = self._elements(debug, census, deadline)
        completed = _with_whole_passes(every, whole)
        # Reversed, the problem that rests on more elements is the one that is kept.
        apart = reversed(list(orders.zips_in_readings(trace, completed)))
        problems = [*splits.in_readings(trace, completed), *apart, *problems]
        return Walked(_distinct(problems), tuple(self._notes), self._incomplete)

    def _elements(self, debug: DebugDataset, census: Census, deadline: float) -> list[Element]:
        found = []
        for element in census.elements():
            if time.monotonic() > deadline:
                self._incomplete = self._incomplete or f"time ran out before all sources of {_name(debug)} were known"
                break
            found.append(element)
        return found

    def check(self, seconds: float) -> Walked:
        """To be called once, after the script's recording has stopped, and with debug mode still on.

        The work has a thread of its own, as the script's may be tracing a function, or be inside a tape or a strategy.
        """
        with concurrent.futures.ThreadPoolExecutor(1, "eagerdbg-pipelines") as pool:
            return pool.submit(self._check, time.monotonic() + seconds).result()
