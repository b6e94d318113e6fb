"""Says what the running pipelines are busy with and what they hold, without taking an element of theirs."""

import collections
import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import call_notes, iterators
from eagerdbg._tf.types import Handle
from eagerdbg.data_mode.compiled.origins import Lookup, as_ids
from eagerdbg.data_mode.compiled.pipelines import Pipeline, registry
from eagerdbg.data_mode.compiled.taps import Tap
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.label import StageLabel, label_of
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.graphs import contents, taps
from eagerdbg.trace import tags
from eagerdbg.trace.records import Source

_CALLS_NAMED = 4
_SECONDS_FOR_FILES = 1.0


@dataclass(frozen=True)
class Busy:
    """A stage that has calls under way."""

    label: StageLabel
    #: They are the same for as long as no call ends or begins.
    calls: tuple[int, ...]
    calls_python: bool = True
    is_parallel: bool = False
    tap: Tap | None = None
    #: Of a generator.
    thread: int | None = None

    def sources(self, calls: Sequence[int]) -> tuple[Source, ...]:
        if self.tap is None or self.tap.gauge is None:
            return tags.sources(positions.tag(self.label, self.calls[0])) if self.label.function else ()
        found = filter(None, map(self.tap.gauge.ids, calls[:_CALLS_NAMED]))
        return tags.sources(tags.join(self.tap.source.tag(ids, Lookup()) for ids in found))


def running(iterator: Handle | None = None) -> list[Pipeline]:
    """The pipeline of this iterator if that is known, and else all that have one, the latest first."""
    if iterator is not None and (opening := iterators.note_of(iterator)) is not None:
        return [opening.pipeline]
    return sorted((each for each in list(registry.logged) if each.iterators), key=lambda each: -each.opened_at)


def delivered() -> int:
    """A number that grows with each element that comes out of a pipeline."""
    return sum(pipeline.log.count() for pipeline in running() if pipeline.log)


def busy(pipelines: Sequence[Pipeline]) -> list[Busy]:
    found = [
        Busy(label_of(site), (at,), thread=thread) for thread, (site, at) in dict(call_notes.running_generators).items()
    ]
    for tap in (tap for pipeline in pipelines for tap in pipeline.carried.taps):
        if tap.gauge is not None and tap.function is not None and (calls := tap.gauge.numbers()):
            is_parallel = tap.call.known("num_parallel_calls") not in (None, 1)
            found.append(Busy(tap.label, tuple(calls), contents.calls_python(tap.function.traced), is_parallel, tap))
    return found


def stages(pipeline: Pipeline) -> list[Stage]:
    return stage_of(pipeline.plain).upstream()


def is_filling_a_cache(pipeline: Pipeline) -> bool:
    """Its first pass is slower than the later ones, and takes memory."""
    caches = [stage for stage in stages(pipeline) if stage.replays_first_pass]
    return any(stage.call.notes.get("openings", 1) <= 1 for stage in caches)


def file_that_blocks(pipeline: Pipeline) -> tuple[Stage, str | None] | None:
    """A reader, with a file of its that is a pipe or whose file system does not answer. None if it has no reader."""
    reader = next((stage for stage in stages(pipeline) if stage.reads_files), None)
    if reader is None:
        return None
    listed = (part for stage in stages(pipeline) for part in stage.listed_files() if not tf.is_symbolic_tensor(part))
    columns = [column for column in map(tf.convert_to_tensor, listed) if column.dtype == tf.string]
    names = [os.fsdecode(name) for column in columns for name in tf.reshape(column, [-1]).numpy()]
    suspect: list[str] = []

    def look() -> None:
        for name in names:
            suspect[:] = [name]
            if os.path.exists(name) and not os.path.isfile(name):
                return
        suspect.clear()

    looking = threading.Thread(target=look, daemon=True)
    looking.start()
    looking.join(_SECONDS_FOR_FILES)
    last = list(suspect)
    looking.join(_SECONDS_FOR_FILES)
    return reader, last[0] if last and last == suspect else None


def has_failed_on_a_pipe(pipeline: Pipeline) -> bool:
    """To try such an element again would be to wait for ever."""
    failed = (source for each in busy([pipeline]) if each.tap for source in each.sources(each.calls))
    return any(source.file and Path(source.file).is_fifo() for source in failed)


def _calls_in(element: Element) -> Iterator[Element]:
    if element.function is not None and element.function.is_users:
        yield element
    for given in element.inputs:
        yield from _calls_in(given)


def slowest_function(pipeline: Pipeline) -> StageLabel | None:
    """Times its functions on the last element that it gave. That is done only if they have no effects."""
    origin = pipeline.carried.origin
    entries = pipeline.log.entries() if pipeline.log and origin.is_exact else []
    seconds = collections.defaultdict[tuple[str, tuple[str, int]], float](float)
    labels = {}
    with contextlib.suppress(NotRepeatable, *messages.OP_ERRORS):
        for entry in entries[-1:]:
            for call in _calls_in(origin.element(as_ids(entry.tensors[pipeline.carried.count :]), Lookup())):
                assert call.function is not None
                label = labels[call.function.label.name, call.function.label.place] = call.function.label
                started = time.perf_counter()
                call.function(call.inputs[0].tensors, call.captured)
                seconds[label.name, label.place] += time.perf_counter() - started
    return labels[max(seconds, key=seconds.__getitem__)] if seconds else None


def _element_bytes(stage: Stage, pipeline: Pipeline) -> float | None:
    """From its spec, or else from a tap that has just these elements."""
    specs = stage.specs
    if all(spec.shape.is_fully_defined() and spec.dtype.is_numeric for spec in specs):
        return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
    onward = [each for each in stages(pipeline) if stage in each.upstream() and each is not stage]
    for tap in (tap for tap in pipeline.carried.taps if onward and tap.call is onward[0].call):
        return next((taps.bytes_of(tap.parts(entry.tensors)[0]) for entry in tap.ring.entries()), None)
    if pipeline.log is None or any(each.call.functions for each in onward):
        return None
    rows = pipeline.carried.origin.rows if any(each.gathers_rows for each in onward) else 1
    return next((taps.bytes_of(entry.tensors) / rows for entry in pipeline.log.entries() if rows), None)


def buffers(pipeline: Pipeline) -> Iterator[tuple[Stage, int, float]]:
    """Each stage that holds a known number of elements when it is full, with that number and their bytes."""
    for stage in stages(pipeline):
        if not stage.is_inner and stage.elements_held:
            count = min(stage.elements_held, stage.inputs[0].size or math.inf)
            if count < math.inf and (size := _element_bytes(stage, pipeline)):
                yield stage, int(count), count * size
