"""Notices a run that waits for its input, grows with every step, or holds much of its memory in one buffer."""

import collections
import statistics
import time
from collections.abc import Iterator

import numpy as np
import psutil

from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import problem
from eagerdbg.data_mode.compiled import workload
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.data_mode.compiled.workload import Busy
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.trace.problem import Problem
from eagerdbg.views import summary

#: A run is input-bound if its steps wait for this share of the time, for so long each, over so many steps and seconds.
_SHARE, _WAIT, _STEPS, _SECONDS = 0.6, 0.02, 4, 1.2
#: The process grows if it has gained this much, and some of that in each of these parts of its steps.
_GROWTH, _PARTS, _MOST_READINGS = 120e6, 4, 400
#: The allocator's own heap takes a while to settle. So at less than this for each step, it has to have gained more.
_FAST_GROWTH, _SLOW_GROWTH = 2e6, 500e6
#: A buffer is large from this size, if it is also this share of the process; or at a share of the whole machine.
_BUFFER, _OF_PROCESS, _OF_MACHINE = 400e6, 0.3, 0.1


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.2g} MB" if size >= 1e5 else f"{size / 1e3:.2g} kB"


class InputWaits:
    """Looks now and then whether the step is waiting, and which stages are at work meanwhile."""

    def __init__(self, log: StepLog) -> None:
        self._log = log
        self._told: set[object] = set()
        self._begin(None)

    def _begin(self, pipeline: Pipeline | None) -> None:
        self._pipeline = pipeline
        self._looks = self._waits = 0
        self._busy = collections.Counter[object]()
        self._stages: dict[object, Busy] = {}
        self._start: tuple[int, float, float] | None = None

    def _is_waiting(self) -> bool:
        log = self._log
        if log.thread in registry.pulling:
            return True
        graph = log.calling
        # A step that takes its batch itself has not got it while no element has come out since the last one.
        takes_batch = graph is not None and graph.takes_from_iterator and graph.has_run
        return takes_batch and workload.delivered() == log.delivered

    def look(self) -> Problem | None:
        log = self._log
        if not log.recent or statistics.median_low(each[0] for each in list(log.recent)[-5:]) < _WAIT:
            self._begin(None)
            return None
        pipelines = workload.running(registry.pulling.get(log.thread))
        if not pipelines or workload.is_filling_a_cache(pipelines[0]):
            return None
        pipeline = pipelines[0]
        if pipeline is not self._pipeline or self._looks > 1000:
            self._begin(pipeline)
        # The first element of a pass has to wait for the buffers to fill.
        if pipeline.log is None or pipeline.log.count() == pipeline.count_at_opening:
            return None
        self._start = self._start or (log.count, time.monotonic(), time.process_time())
        self._looks += 1
        if self._is_waiting():
            self._waits += 1
            for stage in workload.busy([pipeline]):
                self._stages[stage.label.name, stage.label.place] = stage
                self._busy[stage.label.name, stage.label.place] += 1
        return self._verdict(pipeline, *self._start)

    def _verdict(self, pipeline: Pipeline, count: int, began: float, cpu: float) -> Problem | None:
        steps = self._log.count - count
        seconds = time.monotonic() - began
        share = self._waits / self._looks
        if steps < _STEPS or seconds < _SECONDS or self._looks < 10 or share < _SHARE or id(pipeline) in self._told:
            return None
        waits = [each[1] for each in list(self._log.recent)[-steps:]]
        if self._log.latest and self._log.latest.has_wait and statistics.median_low(waits) < _WAIT:
            return None
        self._told.add(id(pipeline))
        key, times = next(iter(self._busy.most_common(1)), (None, 0))
        stage = self._stages[key] if 2 * times >= self._waits else None
        label = stage.label if stage else workload.slowest_function(pipeline) or workload.stages(pipeline)[-1].label
        message = (
            f"the steps wait for input about {share:.0%} of the time, and take {summary.duration(seconds / steps)} each"
        )
        fix = "give that stage num_parallel_calls, end the pipeline with prefetch, or cache what it computes"
        cores = (time.process_time() - cpu) / seconds
        if stage and stage.calls_python:
            what = "a generator" if stage.tap is None else "a py_function"
            if 0.7 < cores < 1.4:
                message += f". It is {what} that holds Python's interpreter lock, so its calls cannot overlap"
                fix = "write it with TensorFlow's ops, or do that work once beforehand or in other processes"
            elif not stage.is_parallel:
                message += f". It is {what} that is called for one element at a time, so its calls do not overlap"
        return problem(ProblemKind.INPUT_BOUND, "likely", label.place, message, fix, stage=label.name)


class MemoryUse:
    def __init__(self, log: StepLog) -> None:
        self._log = log
        #: A count of steps, and the memory then without the batches that the guard and the pipeline's log hold.
        self._readings: list[tuple[int, float]] = []
        self._told: set[object] = set()
        self._last_growth = 0.0

    def note(self) -> None:
        log = self._log
        if any(map(workload.is_filling_a_cache, workload.running())):
            self._readings.clear()
        elif log.recent and log.count > (self._readings[-1][0] if self._readings else 1):
            self._readings.append((log.count, log.recent[-1][2] - 2 * log.held()))
            if len(self._readings) > _MOST_READINGS:
                del self._readings[1:-1:2]

    def growth(self) -> Problem | None:
        """Again each time that it has doubled."""
        if len(self._readings) < 3 * _PARTS:
            return None
        steps, sizes = np.array(self._readings[len(self._readings) // 8 :], float).T
        parts = np.array_split(np.arange(len(steps)), _PARTS + 1)
        # What is freed again does not count, so each part is known by its least.
        least = np.array([sizes[part].min() for part in parts])
        rates = np.diff(least) / np.diff([steps[part[0]] for part in parts])
        gained = sizes[-1] - sizes[0]
        if gained < max(_GROWTH, 2 * self._last_growth) or rates.min() < 0.4 * rates.mean() or rates.mean() <= 0:
            return None
        rate = float(rates.mean())
        if rate < _FAST_GROWTH and gained < _SLOW_GROWTH:
            return None
        self._last_growth = gained
        left = float(f"{psutil.virtual_memory().available / rate:.2g}")
        message = (
            f"the process grows by {_megabytes(rate)} per step, and has gained {_megabytes(gained)} in "
            f"{steps[-1] - steps[0]:,.0f} steps. The machine's memory lasts for about {left:,.0f} more"
        )
        code, line = self._log.callers[0] if self._log.callers else (None, 0)
        fix = "look for what is kept from each step, such as tensors in a list, or for a function that is traced again"
        return problem(
            ProblemKind.MEMORY_GROWTH, "likely", (code.co_filename if code else "<unknown>", line), message, fix
        )

    def buffers(self) -> Iterator[Problem]:
        memory = self._log.recent[-1][2] if self._log.recent else 0
        least = min(max(_BUFFER, _OF_PROCESS * memory), _OF_MACHINE * psutil.virtual_memory().total)
        for pipeline in workload.running() if memory > least else ():
            for stage, count, size in workload.buffers(pipeline):
                label = stage.label
                if size > least and (label.name, label.place) not in self._told:
                    self._told.add((label.name, label.place))
                    message = f"its {count:,} elements take {_megabytes(size)}; the process has {_megabytes(memory)}"
                    fix = "make it smaller, or put it where the elements are small, as before they are decoded"
                    yield problem(ProblemKind.LARGE_BUFFER, "likely", label.place, message, fix, stage=label.name)
