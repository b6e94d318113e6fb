"""Walks a whole pipeline at its own pace, and collects everything that is wrong with it."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf

from eagerdbg._python.native_stderr import NativeStderr
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Dataset, calls, codec, datasets
from eagerdbg._tf.data.streams import Stream
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.check import feeds, ledgers, plan, randomness, suspects
from eagerdbg.data_mode.check.built_stages import BuiltStages
from eagerdbg.data_mode.check.census import Census
from eagerdbg.data_mode.check.decoder_warnings import DecoderWarnings
from eagerdbg.data_mode.check.instrumented import instrumented
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.monitor import Monitor
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.check.puller import Puller
from eagerdbg.data_mode.check.starvation import Starvation
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.errors import UsageError
from eagerdbg.graphs import contents
from eagerdbg.trace.check_report import CheckReport, StageSummary
from eagerdbg.trace.problem import Problem

#: The default limit for a dataset that is endless and has no passes, and for one that may be endless.
ENDLESS_LIMIT, UNSURE_LIMIT = 1_000, 100_000
_POLL_SECONDS = 0.05
#: Problems are passed on this often, so that those found close together come in the order of their sources.
_NEWS_SECONDS = 1.0
#: After Ctrl-C, how long the suspects at hand are still tried, and how long the pipeline has to come to rest.
_GRACE_SECONDS = 2.0


class Listener(Protocol):
    def progress(self, done: int, total: int) -> None:
        """`total` is 0 if it is unknown."""

    def found(self, problem: Problem) -> None: ...


def _built_by(build: Callable[[], Any]) -> Dataset:
    dataset = build()
    if not isinstance(dataset, datasets.DatasetV2):
        raise UsageError(f"the function must return a tf.data.Dataset, not {type(dataset).__name__}")
    if datasets.debug_side(dataset) is None:
        raise UsageError("the function returned a dataset that was built earlier; it has to build one itself")
    return dataset


def _planned(last: Stage, limit: int | None) -> tuple[dict[Stage, plan.Use], int | None]:
    """How to run each stage, and after how many elements to stop."""
    if limit is None and last.has_passes:
        limit_of_pass = UNSURE_LIMIT if any(stage.comes_from_generator for stage in last.upstream()) else None
        if uses := plan.plan(last, limit_of_pass, once=True):
            return uses, limit_of_pass
    if limit is None and last.may_be_endless:
        limit = ENDLESS_LIMIT if last.is_endless else UNSURE_LIMIT
    uses = plan.plan(last, limit, once=False)
    assert uses is not None
    return uses, limit


class _Walk:
    def __init__(
        self,
        dataset: Dataset,
        stages: BuiltStages,
        limit: int | None,
        patches: Patches,
        listener: Listener,
        census: Census | None = None,
    ) -> None:
        if not calls.specs_of(plain := datasets.debug_side(dataset).plain):
            calls.set_specs(plain, codec.Codec(dataset.element_spec).flat_specs)
        self._stages = stages
        self._problems = stages.problems
        self._listener = listener
        self._pipeline = stages.pipeline(datasets.debug_side(dataset))
        self._last = last = stage_of(datasets.debug_side(dataset).plain)
        uses, self._limit = _planned(last, limit)
        self._has_own_limit = limit is None
        self._is_one_pass = uses[last].once
        warnings = None
        functions = [function for stage in uses for function in stage.call.functions]
        if any(map(ledgers.decodes_images, functions)):
            warnings = DecoderWarnings(NativeStderr(patches), self._problems)
        self._check = check = Instruments(
            uses, stages, datasets.debug_side(dataset), warnings.path if warnings else None
        )
        self._puller = Puller(check, last, instrumented(check, last), dataset.element_spec, self._limit, census)
        self._monitor = Monitor(check, stages.non_finite, warnings)
        self._starvation = Starvation(check)
        self._was_stopped = False
        self._news_due = 0.0

    def _total(self) -> int:
        size = self._check.size_of_pass(self._last) if self._is_one_pass else self._last.size
        limit = None if self._limit == UNSURE_LIMIT else self._limit
        return min((count for count in (size, limit) if count is not None), default=0)

    def _tell(self) -> None:
        for problem in self._problems.fresh():
            self._listener.found(problem)
        self._news_due = time.monotonic() + _NEWS_SECONDS

    def _work_off(self, work: Iterator[None], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        for _ in itertools.chain(work, [None]):
            if time.monotonic() > self._news_due:
                self._tell()
            if time.monotonic() > deadline:
                return

    def has_met_all(self) -> bool:
        """Whether all its data goes through a stage that repeats, and that has made two passes."""
        roots = {stage for stage in self._check.uses if not stage.feeders}
        for stage in self._last.upstream():
            if stage.repeats and not stage.is_inner and roots.issubset(stage.upstream()):
                size = stage.inputs[0].size
                if size and self._check.count(stage) >= 2 * size + self._held_after(stage):
                    return True
        return False

    def _held_after(self, first: Stage) -> float:
        return sum(stage.elements_held for stage in self._last.upstream() if first in stage.upstream())

    def _follow(self, is_enough: Callable[[], bool]) -> None:
        total = self._total()
        self._puller.start()
        while not self._puller.has_ended.wait(_POLL_SECONDS):
            self._work_off(self._monitor.look())
            self._listener.progress(self._puller.elements.count(), total)
            if self._starvation.has_struck() or is_enough():
                self._was_stopped = True
                return
        self._work_off(self._monitor.look(is_over=True, has_ended=not self._check.is_stuck))

    def _table(self) -> tuple[StageSummary, ...]:
        counts: dict[DebugDataset, int] = {}
        rows = []
        for stage, debug in self._pipeline.items():
            # Another stage for one that only copies to a device.
            compiled = stage_of(debug.plain)
            if compiled in self._check.uses:
                counts[debug] = self._check.count(compiled)
            else:
                counts[debug] = self._stages.counts[stage]
            is_compiled = compiled in self._check.uses and compiled.variant is debug.plain
            seconds = self._check.seconds(compiled) if is_compiled else debug.label.seconds
            inputs = [counts[source] for source in debug.inputs if source in counts]
            taken = sum(inputs) if inputs else None
            spec = codec.describe(debug.element_spec)
            is_python = is_compiled and any(map(contents.calls_python, compiled.call.functions))
            name = debug.label.name
            rows.append(StageSummary(name, *debug.label.place, spec, taken, counts[debug], seconds or None, is_python))
        return tuple(rows)

    def _is_complete(self) -> bool:
        is_cut_short = self._puller.has_reached_limit and self._limit != self._last.size
        return not (self._was_stopped or self._check.is_stuck or is_cut_short)

    def _try_silent_stages(self) -> None:
        """A function that TensorFlow cannot even start leaves no note, and the check drops its errors."""
        check = self._check
        for stage, watched in check.watched.items():
            if not stage.is_inner and not watched.ledger.calls.count() and check.count(stage.inputs[0]):
                first = next(feeds.pulled(Stream(stage.variant, stage.specs).open()), None)
                if isinstance(first, Exception):
                    self._problems.failed(watched.fault, first, watched.label)

    def _check_functions(self, elements: int) -> None:
        if self._is_complete():
            self._starvation.at_the_end(is_empty=not elements)
        can_run = not self._was_stopped and not self._problems.may_hang
        if can_run:
            self._try_silent_stages()
        for stage, watched in self._check.watched.items():
            suspects.run_samples(watched, stage.opens_datasets)
        randomness.check(self._stages, self._pipeline, can_run)

    def run(self, is_enough: Callable[[], bool] = lambda: False) -> CheckReport:
        for stage in self._last.upstream():
            stage.check_order(self._check, self._last)
        self._tell()
        is_interrupted = False
        try:
            try:
                self._follow(is_enough)
            except KeyboardInterrupt:
                is_interrupted = self._was_stopped = True
            # Once the sources end, the buffers would empty into short batches that the program never sees.
            self._check.gate.hold()
            table = self._table()
            elements = self._puller.elements.count()
            if self._was_stopped:
                with contextlib.suppress(KeyboardInterrupt):
                    self._work_off(self._monitor.look(is_over=True), _GRACE_SECONDS)
            self._check.strays.settle(self._problems)
        finally:
            self._check.gate.stop()
            self._puller.has_ended.wait(_GRACE_SECONDS)
        if not is_interrupted:
            try:
                self._check_functions(elements)
            except KeyboardInterrupt:
                is_interrupted = True
        self._tell()
        problems = self._problems.in_order()
        ranges = self._puller.ranges.result()
        is_as_asked = self._is_complete() or (self._puller.has_reached_limit and not self._has_own_limit)
        stopped_early = is_interrupted or not is_as_asked
        return CheckReport(table, problems, elements, self._is_complete(), ranges, self._is_one_pass, stopped_early)


class _Silent:
    def progress(self, done: int, total: int) -> None:
        pass

    def found(self, problem: Problem) -> None:
        pass


def check_built(dataset: Dataset, stages: BuiltStages, census: Census, seconds: float) -> CheckReport:
    """For a pipeline that a program has built in debug mode. One pass over its data is complete."""
    deadline = time.monotonic() + seconds
    with findings.collected_by(stages), Patches() as patches, pause.paused(), tf.device("CPU:0"):
        walk = _Walk(dataset, stages, None, patches, _Silent(), census)
        report = walk.run(lambda: time.monotonic() > deadline or walk.has_met_all())
        if report.complete or not walk.has_met_all():
            return report
        return dataclasses.replace(report, complete=True, one_pass=True, stopped_early=False)


def check(build: Callable[[], Any], limit: int | None, listener: Listener) -> CheckReport:
    """Debug mode has to be on."""
    if isinstance(build, datasets.DatasetV2) or not callable(build):
        raise UsageError("check_dataset takes a function that builds the dataset, such as `lambda: make_dataset()`")
    if limit is not None and limit < 1:
        raise UsageError(f"the limit must be at least 1, not {limit}")
    problems = Problems()
    stages = BuiltStages(problems, NonFinite(problems))
    with findings.collected_by(stages), Patches() as patches:
        dataset = _built_by(build)
        stages.counts.clear()
        with pause.paused(), tf.device("CPU:0"):
            return _Walk(dataset, stages, limit, patches, listener).run()
