"""Finds the element behind an error that came out of a compiled pipeline.

An error carries no id. Its suspects are the elements that went into a stage and did not come out of the pipeline, and
each is tried again. Slow stages always have a tap. For the others, a copy of the pipeline is run with taps everywhere.
"""

import collections
import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, call_notes, iterators, rings
from eagerdbg._tf.data.rings import Entry, Limits, Ring
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.compiled import replay
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import Carrier
from eagerdbg.data_mode.compiled.elements import Element, NotRepeatable
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.compiled.functions import TracedFunction
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, as_ids, key_of
from eagerdbg.data_mode.compiled.pipelines import Pipeline, unseen
from eagerdbg.data_mode.compiled.starts import Read
from eagerdbg.data_mode.compiled.taps import Tap
from eagerdbg.data_mode.pipeline import positions
from eagerdbg.data_mode.pipeline.label import StageLabel, label_of
from eagerdbg.data_mode.pipeline.stage import noted_stages
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events, tags

SEARCH_SECONDS = 60.0
#: How far past the last record that came out a reader is taken to be.
_READ_AHEAD = 200_000


@dataclass(frozen=True)
class PipelineFailure:
    stage: StageLabel
    #: The sources of the element that failed. It says so if they are not known.
    tag: bytes
    #: The element's position among those that the stage was given, if known.
    index: int | None
    error: Exception
    #: The function that raised, with the element and what it had captured.
    call: tuple[TracedFunction, Element, Tensors] | None = None

    @property
    def place(self) -> tuple[str, int]:
        return self.stage.place

    def replay(self) -> None:
        """Show a recording the op that raised, if one did, and the failure of the element."""
        if self.call is not None:
            with unseen(), contextlib.suppress(*messages.OP_ERRORS):
                replay.show(*self.call, self.index)
        where = self.stage.id, self.stage.name, self.place
        what = messages.first_line(self.error), type(self.error).__name__, bool(self.stage.function)
        stream.event(events.ElementFailed(*where, self.index, self.tag.decode(), *what))


def is_same(again: Exception, error: Exception) -> bool:
    """Whether a suspect that was tried `again` has failed as the pipeline did. Each suspect is judged here."""
    # A parallel batch takes its shape from whichever element is ready first.
    if messages.is_about_batch_shapes(again) and messages.is_about_batch_shapes(error):
        return True
    return type(again) is type(error) and messages.gist(again) in messages.text_of(error)


def _error_of(function: TracedFunction, tensors: Tensors, captured: Tensors) -> Exception | None:
    try:
        function(tensors, captured)
    except messages.OP_ERRORS as error:
        return error
    return None


def _failing_rows(function: TracedFunction, given: Element, captured: Tensors, error: Exception) -> bytes:
    """For a function that takes batches of any size, the sources of the rows that fail alone as the batch does."""
    rows = tags.element("", None, given.tag).rows
    any_size = all(parameter.shape.rank and parameter.shape[0] is None for parameter in function.parameters)
    if not rows or not (any_size or function.keeps_rows) or any(t.shape[:1] != [len(rows)] for t in given.tensors):
        return given.tag
    gist = messages.gist_without_row(error)
    failing = []
    for row, tag in enumerate(tags.split(given.tag, len(rows))):
        alone = [tf.gather(tensor, [row] * (1 if any_size else len(rows))) for tensor in given.tensors]
        if (again := _error_of(function, alone, captured)) and messages.gist_without_row(again) == gist:
            failing.append(tag)
    return tags.join(failing) if 0 < len(failing) < len(rows) else given.tag


class Trial:
    """Tries the suspects of one run of a pipeline."""

    def __init__(self, error: Exception, taps: Sequence[Tap], lookup: Lookup) -> None:
        """`lookup` has seen the last element that came out."""
        self._error = error
        self._taps = taps
        self._lookup = lookup
        #: Whether no tap has lost a suspect to later ones.
        self.is_complete = True

    def _suspects(self, tap: Tap) -> list[Entry]:
        entries = [entry for entry in tap.ring.entries() if entry.number >= tap.count_at_opening]
        passed = set(self._lookup.passed.get(tap, ()))
        last = -1
        for at, entry in enumerate(entries):
            if (key := key_of(tap.parts(entry.tensors)[1])) in passed:
                passed.remove(key)
                last = at
        if last < 0 and entries and entries[0].number > tap.count_at_opening and not isinstance(tap.source, Read):
            self.is_complete = False
        # Several inner datasets feed one tap, and their elements come out in another order than they went in.
        return entries if tap.is_inner or tap.function is None else entries[last + 1 :]

    def _in_function(self, tap: Tap, function: TracedFunction, only_first: bool) -> Iterator[PipelineFailure]:
        seen = set()
        for entry in self._suspects(tap):
            tensors, ids = tap.parts(entry.tensors)
            captured = function.captured
            if any(map(tf.is_symbolic_tensor, captured)):
                captured = tap.source.element(ids, self._lookup).value_of(captured)
            again = _error_of(function, tensors, captured)
            if again and is_same(again, self._error) and key_of(ids) not in seen:
                seen.add(key_of(ids))
                given = Element(tap.source.tag(ids, self._lookup), tensors)
                tag = _failing_rows(function, given, captured, again)
                index = entry.number - tap.count_at_opening
                call = function, given, captured
                yield PipelineFailure(tap.label, tag, None if tap.is_inner else index, again, call)
                if only_first:
                    return

    def _in_reader(self, tap: Tap, origin: Read) -> Iterator[PipelineFailure]:
        spans: dict[FileCursor, list[int]] = {}
        for entry in self._suspects(tap):
            ids: Ids = as_ids(entry.tensors)
            spans.setdefault(origin.cursor(ids, self._lookup), []).append(origin.position(ids))
        for cursor, read in spans.items():
            yield from in_file(origin, cursor, range(min(read), max(read) + 1), self._error)

    def _in_batch(self, tap: Tap) -> Iterator[PipelineFailure]:
        """The elements whose shapes differ from the usual ones of the first batch that has such."""
        size = None if tap.is_inner else int(tap.call["batch_size"])
        if size is None or not messages.is_about_batch_shapes(self._error):
            return
        entries = self._suspects(tap)
        shapes = {entry.number: str([tensor.shape for tensor in entry.tensors]) for entry in entries}
        counts = collections.Counter(shapes.values())
        for index, group in itertools.groupby(entries, lambda entry: (entry.number - tap.count_at_opening) // size):
            batch = list(group)
            usual, *others = sorted({shapes[entry.number] for entry in batch}, key=counts.__getitem__, reverse=True)
            if others:
                odd = [entry for entry in batch if shapes[entry.number] != usual or counts[others[0]] == counts[usual]]
                tag = tags.join(tap.source.tag(tap.parts(entry.tensors)[1], self._lookup) for entry in odd)
                yield PipelineFailure(tap.label, tag, index, self._error)
                return

    def failures(self, in_order: bool) -> list[PipelineFailure]:
        """With `in_order`, the first element of a stage to fail is the one whose error comes out first."""
        found: list[PipelineFailure] = []
        for tap in self._taps:
            with contextlib.suppress(NotRepeatable):
                if tap.function is not None:
                    found += self._in_function(tap, tap.function, in_order and not tap.is_inner)
                elif isinstance(tap.source, Read) and not tap.call.inputs:
                    found += self._in_reader(tap, tap.source)
                else:
                    found += self._in_batch(tap)
        return found


def in_file(origin: Read, cursor: FileCursor, span: range, error: Exception) -> Iterator[PipelineFailure]:
    first = cursor.first_error(span.start, span.stop)
    if first is not None and is_same(first[2], error):
        yield PipelineFailure(origin.label, first[1], first[0], first[2])


def one_of(found: Sequence[PipelineFailure], error: Exception) -> PipelineFailure:
    sources = [source for failure in found for source in tags.sources(failure.tag)]
    why = f"which element it was; the same error comes from {tags.describe(sources)}"
    return PipelineFailure(found[0].stage, tags.unknown(why), None, error)


def _in_generator(error: Exception, pipeline: Pipeline) -> PipelineFailure | None:
    raised = []
    for failure in list(call_notes.generator_failures):
        if failure.moment > pipeline.opened_at and failure.error.strip() in messages.text_of(error):
            raised.append(failure)
    if not raised:
        return None
    label = label_of(raised[0].site)
    failures = []
    for failure in raised:
        failures.append(PipelineFailure(label, positions.tag(label, failure.position), failure.position, error))
    return failures[0] if pipeline.errors <= 1 or len(failures) == 1 else one_of(failures, error)


def _is_deterministic(pipeline: Pipeline) -> bool:
    settings = [call.arguments.get("deterministic", "true") for call in pipeline.calls]
    return "false" not in settings and not ("default" in settings and pipeline.options.deterministic is False)


def _last_out(log: Ring, since: int, carried: Carried, lookup: Lookup) -> tuple[int, bytes | None]:
    """How many elements have come out, and the tag of the last."""
    entries = [entry for entry in log.entries() if entry.number >= since]
    if not entries:
        return 0, None
    ids = as_ids(entries[-1].tensors[-carried.origin.width :])
    return entries[-1].number + 1 - since, carried.origin.tag(ids, lookup)


def _run_to_error(logged: Stream, log: Ring, error: Exception, count: int, deadline: float) -> bool:
    """Whether a new iterator raises the same error, at the latest after `count` elements."""
    since = log.count()
    pull = iterators.open_stream(rings.unfused(logged).batch(64))
    while time.monotonic() < deadline and log.count() - since <= count + 1024:
        try:
            pull()
        except tf.errors.OutOfRangeError:
            return False
        except messages.OP_ERRORS as again:
            if is_same(again, error) and (log.count() - since >= count or not count):
                return True
    return False


def _in_copy(error: Exception, pipeline: Pipeline, last: tuple[int, bytes | None]) -> PipelineFailure | None:
    """The copy's shuffles have the same seeds, so one of its first few iterators goes through the same order."""
    copy = Carrier(is_copy=True, taps_all=True).carry(pipeline.plain)
    ids = pick(copy.stream, range(copy.count, len(copy.stream.specs)))
    log = Ring(ids.specs, Limits(1, 1, 0))
    logged = pick(log.fed_by(ids), [len(ids.specs)], [tf.constant(0)])
    shuffles = [stage.call for stage in noted_stages(pipeline.plain) if stage.draws_in_each_pass]
    rounds = max((call.notes.get("openings", 1) for call in shuffles), default=1)
    deadline = time.monotonic() + SEARCH_SECONDS
    alike = list[PipelineFailure]()
    fitting: list[PipelineFailure] = []
    for _ in range(rounds):
        since = log.count()
        lookup = Lookup()
        for tap in copy.taps:
            tap.count_at_opening = tap.ring.count()
        if not _run_to_error(logged, log, error, last[0] if pipeline.errors > 1 else 0, deadline):
            continue
        is_same_run = _last_out(log, since, copy, lookup) == last
        trial = Trial(error, copy.taps, lookup)
        found = trial.failures(in_order=_is_deterministic(pipeline) and pipeline.errors <= 1)
        if is_same_run and trial.is_complete and len(found) == 1:
            if last[0]:
                return found[0]
            # With no element out, any order in which none comes out may have been the one.
            fitting += found
        alike += found
    if len({failure.tag for failure in fitting}) == 1:
        return fitting[0]
    return one_of(alike, error) if alike else None


def in_pipeline(error: Exception, pipeline: Pipeline) -> PipelineFailure | None:
    assert pipeline.log is not None
    if failure := _in_generator(error, pipeline):
        return failure
    lookup = Lookup()
    carried = pipeline.carried
    last = _last_out(pipeline.log, pipeline.count_at_opening, carried, lookup)
    is_alone = all(tap.opened_at == pipeline.opened_at for tap in carried.taps)
    trial = Trial(error, carried.taps, lookup)
    found = trial.failures(in_order=is_alone and pipeline.errors <= 1 and _is_deterministic(pipeline))
    if found:
        return found[0] if trial.is_complete and len(found) == 1 else one_of(found, error)
    if isinstance(error, tf.errors.DataLossError):
        # The message has the offset of the damage, so it fits no other record of the files that were being read.
        for (origin, cursor), position in lookup.read.items():
            found += in_file(origin, cursor, range(position, position + _READ_AHEAD), error)
        if len(found) == 1:
            return found[0]
    try:
        return _in_copy(error, pipeline, last)
    except NotRepeatable:
        return None
