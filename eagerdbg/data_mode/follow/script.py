"""Watches a script build its pipelines, and follows the wanted element as soon as they are all there."""

import contextlib
import dataclasses
import dis
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import tensorflow as tf

from eagerdbg._python import frames, imports
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Dataset, Variant, call_notes, calls, iterators
from eagerdbg._tf.ops import pause
from eagerdbg.data_mode.follow import journeys, python_calls
from eagerdbg.data_mode.follow.journeys import Candidate, NoMatch
from eagerdbg.data_mode.follow.python_calls import CallInDebugger
from eagerdbg.data_mode.pipeline import stage
from eagerdbg.data_mode.pipeline.stage import stage_of
from eagerdbg.trace.journey import Fate, Journey
from eagerdbg.trace.wanted import Wanted

__tracebackhide__ = True

#: How long a script may read its pipelines, and how long if it seems to need what it reads to build more stages.
_READING_SECONDS = 1.0
_PREPARING_SECONDS = 60.0
_TICK_SECONDS = 0.05
End = Callable[[Journey | BaseException], NoReturn]


class _Plain:
    """Leaves a dataset as TensorFlow has built it."""

    def __init__(self, dataset: Dataset) -> None:
        self._variant = call_notes.plain_variant(dataset)

    def variant(self, logged: bool) -> Variant:
        return self._variant

    def stays_plain(self) -> None:
        pass


def _builds_stages_later(stack: list[FrameType]) -> bool:
    """Whether the code that is reading a pipeline goes on to call a method such as `map` or `batch`."""
    methods = {name for name, (cls, *_) in stage.classes.items() if cls.takes_function or cls.gathers_rows}
    for frame in stack:
        if frame.f_code.co_name == "adapt":
            return True
        if frames.is_users_code(frame.f_code.co_filename):
            later = [step for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti]
            if any(step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in methods for step in later):
                return True
    return False


class ScriptWatch:
    """The answer comes when the script begins to train, has read a pipeline for a while, or ends."""

    def __init__(self, wanted: Wanted, debugger: CallInDebugger | None, end: End, patches: Patches) -> None:
        """`end` is given the answer, and has to end the process."""
        self._wanted = wanted
        self._step_through = debugger and functools.partial(python_calls.step_through, debugger)
        self._end = end
        #: The datasets in the order of their making, and those that were read, by the `id` of their variants.
        self._built: dict[int, Dataset] = {}
        self._read: dict[int, Dataset] = {}
        #: Held while the answer is sought. The script waits for it at its next element.
        self._answering = threading.Lock()
        self._pulls_begun = self._pulls_ended = 0
        self._reading_seconds = 0.0
        self._reading_at = calls.NO_PLACE
        self._is_preparing = False
        self._is_in_keras = False
        call_notes.install(patches, self._note_built)
        iterators.watch_reading(patches, self._note_read, self._pulling)
        patches.wrap(tf.GradientTape, "gradient", self._gradient)
        for library in "keras", "tf_keras":
            imports.when_imported(library, functools.partial(self._watch_keras, library, patches), patches)
        threading.Thread(target=self._watch_reading, name="eagerdbg-follow-clock", daemon=True).start()

    def _note_built(self, dataset: Dataset) -> _Plain:
        variant = call_notes.plain_variant(dataset)
        if not self._is_in_keras:
            self._built[id(variant)] = dataset
        if self._step_through is not None and (call := calls.call_of(variant)):
            python_calls.freeze(call.site)
        return _Plain(dataset)

    def _note_read(self, dataset: Dataset) -> None:
        variant = call_notes.plain_variant(dataset)
        if pause.state.paused or tf.is_symbolic_tensor(variant) or self._is_in_keras:
            return
        if calls.call_of(variant) is not None or calls.name_of(variant):
            self._read.pop(id(variant), None)
            self._read[id(variant)] = dataset
        is_preparing = _builds_stages_later(frames.stack_from(sys._getframe()))
        if is_preparing != self._is_preparing:
            self._reading_seconds = 0.0
        self._is_preparing = is_preparing
        self._reading_at = frames.user_line()

    @contextlib.contextmanager
    def _pulling(self) -> Iterator[None]:
        if pause.state.paused or self._is_in_keras:
            yield
            return
        with self._answering:
            self._pulls_begun += 1
        try:
            yield
        finally:
            self._pulls_ended += 1

    def _candidates(self, fed: list[Dataset]) -> list[Candidate]:
        """Those that are fed come first, then the others in the order of their making."""
        fed_by_id = {id(call_notes.plain_variant(dataset)): dataset for dataset in fed}
        datasets = {**fed_by_id, **self._built, **self._read}
        lasts = {key: stage_of(call_notes.plain_variant(dataset)) for key, dataset in datasets.items()}
        built_on = {feeder for last in lasts.values() for feeder in last.feeders}
        built_on |= {feeder for last in lasts.values() if last not in built_on for feeder in last.upstream()[:-1]}
        found = []
        for key, last in lasts.items():
            is_final = last not in built_on
            # A strategy reads copies of its own, on the devices.
            is_distributed = is_final and any(stage.feeds_replicas for stage in last.upstream())
            found.append(Candidate(last, key in fed_by_id or is_distributed, is_final, key in self._read))
        return [candidate for candidate in found if candidate.is_fed or candidate.is_final or candidate.is_read]

    def _seek(self, fed: list[Dataset], remark: str | None, is_early: bool, may_go_on: bool) -> None:
        try:
            if not (candidates := self._candidates(fed)):
                raise NoMatch("the script has built no tf.data pipeline")
            journey = journeys.through(candidates, self._wanted, self._step_through)
        except NoMatch as error:
            if not may_go_on:
                self._end(NoMatch(f"{error}; {remark}") if remark else error)
            return
        except BaseException as error:
            self._end(error)
        if remark and journey.fate is Fate.DELIVERED:
            notes = (*journey.notes, f"{remark}, so any stage that it adds later is missing")
            journey = dataclasses.replace(journey, notes=notes, complete=journey.complete and not is_early)
        self._end(journey)

    def _answer(self, fed: list[Dataset], remark: str | None, is_early: bool = False, may_go_on: bool = False) -> None:
        """Returns only if it `may_go_on` and no pipeline has the element.

        The work has a thread of its own, as the script's may be tracing a function, or be inside a tape or a strategy.
        """
        with self._answering:
            work = functools.partial(self._seek, fed, remark, is_early, may_go_on)
            thread = threading.Thread(target=work, name="eagerdbg-follow")
            thread.start()
            thread.join()

    def _watch_reading(self) -> None:
        counted = 0
        tried = None
        while True:
            time.sleep(_TICK_SECONDS)
            if self._pulls_begun > counted:
                self._reading_seconds += _TICK_SECONDS
            counted = self._pulls_ended
            limit = _PREPARING_SECONDS if self._is_preparing else _READING_SECONDS
            state = len(self._built), len(self._read)
            if self._reading_seconds > limit and state != tried:
                tried = state
                file, line = self._reading_at
                remark = f"the script was stopped while it read a pipeline at {file.rpartition('/')[2]}:{line}"
                self._answer([], remark, is_early=self._is_preparing, may_go_on=True)
                self._reading_seconds = 0.0

    def _gradient(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._built and not (self._is_in_keras or pause.state.paused):
            self._answer(list(self._read.values())[-1:], None)
        return original(*args, **kwargs)

    def _watch_keras(self, library: str, patches: Patches) -> None:
        model = sys.modules[library].Model
        for method in "fit", "evaluate", "predict":
            patches.wrap(model, method, functools.partial(self._run_model, method))

    def _run_model(self, method: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """If no pipeline has the element yet, one step is run, so that the script gets to those built later."""
        fed = [given for given in (*args, *kwargs.values()) if isinstance(given, tf.data.Dataset)]
        if self._is_in_keras or pause.state.paused or not (fed or method == "fit"):
            return original(*args, **kwargs)
        self._answer(fed, None, may_go_on=True)
        given = call_notes.arguments_of(original, args, kwargs)
        given.pop("kwargs", None)
        if method == "fit":
            given |= {"epochs": given["initial_epoch"] + 1, "steps_per_epoch": 1, "validation_steps": 1}
        elif method == "evaluate":
            given["steps"] = 1
        with Patches().set(self, "_is_in_keras", True):
            return original(given.pop("self"), **given)

    def script_ended(self, failure: str | None) -> NoReturn:
        """`failure` says what has ended it before its time."""
        self._answer([], failure, is_early=failure is not None and not self._read)
        raise AssertionError("the answer has not ended the process")
