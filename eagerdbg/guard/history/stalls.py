"""Says what a run waits for, when no step has ended for a while."""

import dataclasses
import dis
import functools
import statistics
import time
from collections.abc import Callable
from types import CodeType, FrameType

from eagerdbg._python import frames
from eagerdbg.data_mode.compiled import workload
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.data_mode.compiled.workload import Busy
from eagerdbg.guard.history.step_log import StepLog
from eagerdbg.trace import tags
from eagerdbg.trace.records import Source
from eagerdbg.trace.status import Waiting
from eagerdbg.views import summary

#: With no limit from the user, a stall is at least so many seconds, and so many times the usual step.
_LEAST_SECONDS, _TIMES_USUAL = 20.0, 20
#: A validation that gets on is told of if it will take this long, and so many times the training before it.
_LONG_VALIDATION, _TIMES_TRAINING = 90.0, 20
_DEBUGGERS = "bdb.py", "pdb.py", "pdbpp.py", "pydevd.py"


@dataclasses.dataclass
class Validation:
    batches: int | None
    #: How long the training before it took.
    training_seconds: float
    began: float = dataclasses.field(default_factory=time.monotonic)
    done: int = 0
    last_end: float = dataclasses.field(default_factory=time.monotonic)


@dataclasses.dataclass(frozen=True)
class Wait:
    what: Waiting
    #: Whether it is longer than a healthy run's.
    is_stall: bool


@functools.lru_cache(maxsize=64)
def _loop_around(code: CodeType, line: int) -> set[int]:
    """The lines of the loops that have this line. Python 3.11's `ast.parse` is not safe beside another thread."""
    found = set()
    for jump in dis.get_instructions(code):
        if jump.opcode in dis.hasjrel and jump.argval < jump.offset:
            lines = {each for start, _, each in code.co_lines() if each and jump.argval <= start <= jump.offset}
            found |= lines if line in lines else set()
    return found


def _python_at_work(thread: int | None, training: int) -> str:
    """The user's line that a pipeline's thread is in."""
    for other, frame in frames.current_frames().items():
        stack = frames.stack_from(frame)
        is_pipelines = other != training and frames.owner_of(stack[-1].f_code.co_filename) is frames.Owner.FRAMEWORK
        if (other == thread if thread else is_pipelines) and (place := frames.user_line(frame))[1]:
            return f", in Python at {summary.place(*place)}"
    return ""


class Stalls:
    def __init__(self, log: StepLog, limit: float | None) -> None:
        #: Whether a function is being traced, or the guard is looking into a fault.
        self.is_busy_elsewhere: Callable[[], bool] = bool
        self._log = log
        self._limit = limit
        self.is_in_fit = False
        self.validation: Validation | None = None
        #: When the program last did something that shows it to be getting on, apart from a step.
        self.last_activity = time.monotonic()
        #: When each call of a pipeline's function was first seen, and the same for the line that the program is in.
        self._seen: dict[object, float] = {}

    @property
    def idle(self) -> float:
        """The seconds since the last step."""
        return time.monotonic() - max(self._log.last_end or 0.0, self.last_activity)

    @property
    def _patience(self) -> float:
        if self._limit is not None:
            return self._limit
        seconds = [each[0] for each in list(self._log.recent)[1:] if each[0] > 0]
        return max(_LEAST_SECONDS, _TIMES_USUAL * statistics.median(seconds)) if seconds else 3 * _LEAST_SECONDS

    def _age(self, key: object, seen: dict[object, float]) -> float:
        seen[key] = self._seen.get(key, time.monotonic())
        return time.monotonic() - seen[key]

    def _in_function(self, busy: list[Busy], seen: dict[object, float]) -> tuple[Waiting, float] | None:
        """The stage with the call that has been under way for longest, and for how long."""
        ages = [
            ({call: self._age((each.label.place, each.label.name, call), seen) for call in each.calls}, each)
            for each in busy
        ]
        if not ages:
            return None
        own, stage = max(ages, key=lambda pair: max(pair[0].values()))
        oldest = max(own.values())
        sources = stage.sources([call for call, age in own.items() if age > oldest - 0.1])
        text = f"{stage.label.name} at {summary.place(*stage.label.place)}"
        text += f", on {tags.describe(sources, 4)}" if sources else ""
        text += _python_at_work(stage.thread, self._log.thread) if stage.calls_python else ""
        return Waiting(stage.label.name, *stage.label.place, sources, text), oldest

    def _in_pipeline(self, pipeline: Pipeline) -> tuple[Waiting, bool]:
        """Also whether a file is known to block."""
        if (found := workload.file_that_blocks(pipeline)) is None:
            label = workload.stages(pipeline)[-1].label
            text = f"the pipeline that ends in {label.name} at {summary.place(*label.place)}"
            return Waiting(label.name, *label.place, (), text), False
        label, file = found[0].label, found[1]
        text = f"{label.name} at {summary.place(*label.place)}, " + (f"on {file}" if file else "or a stage after it")
        return Waiting(label.name, *label.place, (Source("file", file),) if file else (), text), file is not None

    def _for_input(self, frame: FrameType, idle: float, seen: dict[object, float]) -> Wait | None:
        log = self._log
        iterator = registry.pulling.get(log.thread)
        pipelines = workload.running(iterator)
        # Before the first step of a pass, a buffer may be filling. Only one element that takes so long is a stall then.
        if (found := self._in_function(workload.busy(pipelines), seen)) is not None:
            is_stuck = found[1] > min(idle / 2, self._patience / 2)
            is_slow = iterator is not None and self._is_under_way(pipelines)
            return Wait(found[0], idle > self._patience and (is_stuck or is_slow))
        if pipelines and (iterator is not None or idle > self._patience):
            what, is_known = self._in_pipeline(pipelines[0])
            if is_known or iterator is not None:
                return Wait(what, idle > self._patience and (is_known or self._is_under_way(pipelines)))
        if iterator is None:
            return None
        place = frames.user_line(frame)
        what = Waiting("a pipeline", *place, (), f"the pipeline that is read at {summary.place(*place)}")
        return Wait(what, idle > self._patience and log.last_end is not None)

    @staticmethod
    def _is_under_way(pipelines: list[Pipeline]) -> bool:
        return any(each.log is not None and each.log.count() > each.count_at_opening for each in pipelines[:1])

    def _for_validation(self, validation: Validation, frame: FrameType) -> Wait:
        seconds = time.monotonic() - validation.began
        each = seconds / max(validation.done, 1)
        whole = each * validation.batches if validation.batches else seconds
        text = f"validation, which has made {validation.done:,} "
        if validation.batches:
            text += f"of {validation.batches:,} steps, and takes about {summary.duration(whole)} in all"
        else:
            text += "steps, and has no validation_steps to end it"
        is_long = whole > max(_LONG_VALIDATION, _TIMES_TRAINING * validation.training_seconds)
        is_stall = seconds > self._patience and (is_long or self._limit is not None)
        return Wait(Waiting("validation", *frames.user_line(frame), (), text), is_stall)

    def _is_in_training_loop(self, stack: list[FrameType]) -> bool:
        lines = {each.f_code: each.f_lineno for each in stack}
        return self.is_in_fit or any(lines.get(code, 0) in _loop_around(code, line) for code, line in self._log.callers)

    def _wait(self, frame: FrameType, seen: dict[object, float]) -> Wait | None:
        log = self._log
        stack = frames.stack_from(frame)
        if any(each.f_code.co_filename.endswith(_DEBUGGERS) for each in stack[:12]):
            return None
        idle = self.idle
        graph = log.calling
        validation = self.validation
        if validation is not None:
            since_batch = time.monotonic() - validation.last_end
            stuck = self._for_input(frame, since_batch, seen) if since_batch > 1 else None
            return stuck if stuck and stuck.is_stall else self._for_validation(validation, frame)
        is_pulling = log.thread in registry.pulling
        may_pull = is_pulling or (graph is not None and graph.takes_from_iterator)
        is_training = log.last_end is None or graph is not None or self._is_in_training_loop(stack)
        if may_pull and is_training and (found := self._for_input(frame, idle, seen)):
            return found
        place = frames.user_line(frame)
        if graph is not None:
            stage = "another worker" if graph.talks_to_workers else "the step"
            text = f"{stage}, in the call of {graph.name} at {summary.place(*place)}"
            # Its first call has to be compiled.
            return Wait(Waiting(stage, *place, (), text), idle > self._patience and graph.has_run)
        if log.last_end is None or not is_training or self.is_busy_elsewhere():
            return None
        is_blocked = self._age((frame.f_code, frame.f_lineno, place), seen) > idle / 2
        what = Waiting("the program", *place, (), f"the program, at {summary.place(*place)}")
        return Wait(what, idle > self._patience and is_blocked)

    def look(self) -> Wait | None:
        """None if the program is not training, or if nothing can be said. It has to be called again and again."""
        frame = frames.current_frames().get(self._log.thread)
        seen: dict[object, float] = {}
        try:
            return frame and self._wait(frame, seen)
        finally:
            self._seen = seen
