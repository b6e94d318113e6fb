"""Tells the user what debug mode has found out about a function or an element: once, and in one place."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from eagerdbg._python import muting, notices
from eagerdbg._tf.data import Dataset, construction, datasets, options
from eagerdbg._tf.messages import first_line
from eagerdbg.data_mode.eager import races
from eagerdbg.data_mode.pipeline.label import StageLabel, blame_of
from eagerdbg.errors import DivergenceWarning, NotDebuggedWarning, UntraceableWarning
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events, tags
from eagerdbg.trace.check_report import Fault

_DROPS_SHOWN = 20
_BUILT_EARLIER = "This dataset was built before debug mode was on, so it is not being debugged."
_PART_BUILT_EARLIER = "Part of this dataset was built before debug mode was on, and is not being debugged."
_FROZEN_RANDOMNESS = (
    "it draws from {}, which tracing runs only once, so with debug mode off every element gets the same draw. "
    "Use tf.random instead."
)
_SEEDED_OP = (
    "it has random ops with a seed (tf.random.set_seed, or seed=) whose traced draws cannot be repeated in Python. "
    "Stateless random ops give the same values in both."
)
_PYTHON_STATE = (
    "its result depends on Python state that has changed since it was traced (a counter, an attribute, a clock), "
    "or on a shape that tracing does not know."
)
_SAVED_WITH_CALLBACKS = (
    "This SavedModel has a tf.data pipeline that works only in debug mode, so it will fail in another process. "
    "Make its functions traceable."
)


class Collector(Protocol):
    """Takes the findings in place of the user's terminal."""

    def issue(self, fault: Fault, label: StageLabel, message: str) -> None: ...
    def failed(self, fault: Fault, error: BaseException | None, label: StageLabel) -> None: ...
    def built(self, debug: Any, dataset: Dataset) -> None: ...


class Findings:
    def __init__(self) -> None:
        self.collector: Collector | None = None
        self._said: set[tuple[type[Warning], Any]] = set()
        self._diverging: weakref.WeakSet[StageLabel] = weakref.WeakSet()
        self._checkpointed: weakref.WeakSet[StageLabel] = weakref.WeakSet()
        self._drops: weakref.WeakKeyDictionary[StageLabel, int] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def collected_by(self, collector: Collector) -> Iterator[None]:
        outer = self.collector, self._said
        self.collector = collector
        self._said = set()
        try:
            yield
        finally:
            self.collector, self._said = outer

    def start_afresh(self) -> None:
        self._said.clear()

    def _warn(
        self, category: type[Warning], fault: Fault | None, label: StageLabel, function: Any, message: str
    ) -> None:
        # Keyed by code, since an inner pipeline makes a new function object for each outer element.
        key = category, getattr(function, "__code__", None) or (label.name, label.place)
        if key in self._said:
            return
        self._said.add(key)
        if muting.is_muted():
            return
        stream.event(events.Notice(f"{label} {message}"))
        if self.collector is not None and fault is not None:
            self.collector.issue(fault, label, message)
        else:
            notices.warn(f"{label.name} {message}", category, label.place)

    def untraceable(self, label: StageLabel, function: Any, error: BaseException) -> None:
        message = f"cannot be traced, so it would fail with debug mode off: {first_line(error)}"
        self._warn(UntraceableWarning, Fault.DEBUG_ONLY, label, function, message)

    def _differs(self, fault: Fault | None, label: StageLabel, function: Any, cause: str) -> None:
        # The trace of the outer function took in the inner one, and has shown the same cause.
        if label.inner and label.outermost in self._diverging:
            return
        self._diverging.add(label)
        message = f"gives other values in debug mode than with it off: {cause}"
        self._warn(DivergenceWarning, fault, label, function, message)

    def diverges(self, label: StageLabel, function: Any, random_module: str | None) -> None:
        if random_module:
            self._differs(Fault.FROZEN_RANDOMNESS, label, function, _FROZEN_RANDOMNESS.format(random_module))
        else:
            self._differs(Fault.DIFFERS, label, function, _PYTHON_STATE)

    def seeded(self, label: StageLabel, function: Any) -> None:
        # A check reports what is wrong with the pipeline, and a seed is not.
        if self.collector is None:
            self._differs(None, label, function, _SEEDED_OP)

    def not_debugged(self, label: StageLabel, function: Any, why: str) -> None:
        if self.collector is None:
            self._warn(NotDebuggedWarning, None, label, function, f"runs compiled and is not being debugged: {why}")

    def fetched_by_index(self, label: StageLabel) -> None:
        self.not_debugged(label, None, "its elements are fetched by index, and debug mode only goes in order")

    def serialized(self, label: StageLabel) -> None:
        self.not_debugged(label, None, "it is being written out as a graph, and that copy cannot call Python")

    def saved_with_callbacks(self) -> None:
        notices.warn(_SAVED_WITH_CALLBACKS, DivergenceWarning)

    def checkpointed(self, label: StageLabel) -> None:
        if label not in self._checkpointed:
            self._checkpointed.add(label)
            notices.notice(
                f"{label} has a stage that calls into debug mode, so its iterator can be restored only in debug mode"
            )

    def differs_after_error(self, label: StageLabel, cause: str) -> None:
        # A check goes on after every error, and the program may not.
        if self.collector is None:
            self._warn(DivergenceWarning, None, label, None, f"may give other elements after an error: {cause}")

    @stream.shielded
    def note_races(self, dataset: Dataset) -> None:
        """Tell the recordings what the program would leave to chance in a dataset that debug mode runs in order."""
        debug = datasets.debug_side(dataset)
        if debug is not None and stream.listeners and not muting.is_muted():
            for race in races.in_pipeline(debug, options.is_unordered(debug.options)):
                stream.event(race)

    def built_earlier(self, dataset: Dataset, in_part: bool = False) -> None:
        """Warn if debug mode missed its construction; with `in_part`, that of a stage in it that has a function.

        `in_part` is for a dataset that is about to be read in debug mode.
        """
        if in_part:
            self.note_races(dataset)
        earlier = next(construction.unseen_stages(dataset, with_functions=in_part), None)
        if earlier is not None and not vars(earlier).get("_eagerdbg_warned"):
            vars(earlier)["_eagerdbg_warned"] = True
            what = _PART_BUILT_EARLIER if in_part else _BUILT_EARLIER
            notices.warn(f"{what} Call eagerdbg.enable_debug_mode() before building it.", NotDebuggedWarning)

    def dropped(self, label: StageLabel, error: BaseException | None) -> None:
        """`ignore_errors` has dropped an element. There is no exception if one of TensorFlow's kernels failed."""
        if muting.is_muted():
            return
        blame = error and blame_of(error)
        why = first_line(error) if error else "an error in a TensorFlow kernel"
        what = f"{tags.describe(tags.sources(blame.tag))} (failed in {blame.stage})" if blame else "an element"
        stream.event(events.ElementDropped(blame.stage if blame else None, blame.tag.decode() if blame else None, why))
        if self.collector is not None:
            return self.collector.failed(Fault.DROPPED, error, label)
        count = self._drops[label] = self._drops.get(label, 0) + 1
        if count <= _DROPS_SHOWN:
            notices.notice(f"{label} dropped {what}: {why}")
        elif count == _DROPS_SHOWN + 1 or str(count).strip("0") == "1":
            notices.notice(f"{label} has dropped {count} elements so far; `eagerdbg check` lists them all")


findings = Findings()
