"""Tries the elements that went into a tapped stage and did not come out of the pipeline."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, iterators, rings
from eagerdbg._tf.data.rings import Entry
from eagerdbg.data_mode.compiled.carrier import Carrier
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.compiled.origins import Lookup, as_ids, key_of
from eagerdbg.data_mode.compiled.starts import Read
from eagerdbg.data_mode.compiled.taps import Tap
from eagerdbg.data_mode.pipeline import culprits
from eagerdbg.data_mode.pipeline.elements import Element, How, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.experiment import trial
from eagerdbg.experiment.trial import Outcome
from eagerdbg.trace import tags
from eagerdbg.trace.events import Proof, ProofKind

#: How often an element has to fail in a function that draws at random or has state.
_REPEATS = 3
#: How many others are tried beside it.
_CONTROLS = 4


class _Hit(NamedTuple):
    tap: Tap
    #: The entries that it accounts for.
    entries: Sequence[Entry]
    failure: PipelineFailure


def in_file(origin: Read, cursor: FileCursor, span: range, error: Exception) -> PipelineFailure | None:
    first = cursor.first_error(span.start, span.stop)
    if first is None or trial.of_error(first[2], error) is not Outcome.FAULT:
        return None
    return PipelineFailure(origin.label, first[1], first[0], first[2], call=origin.call)


def _first_inputs(tap: Tap) -> Iterator[Element]:
    """Of the stage, from a copy of what is before it."""
    with contextlib.suppress(NotRepeatable, *messages.OP_ERRORS):
        copy = Carrier(is_copy=True).carry(tap.call.inputs[0])
        pull = iterators.open_stream(rings.unfused(copy.stream))
        for _ in range(_CONTROLS + 1):
            tensors = pull()
            yield Element(copy.origin.tag(as_ids(tensors[copy.count :]), Lookup()), tensors[: copy.count])


class Suspects:
    """Those of one run of a pipeline."""

    def __init__(self, error: Exception, taps: Sequence[Tap], lookup: Lookup) -> None:
        """`lookup` has seen the last element that came out."""
        self._error = error
        self._taps = taps
        self._lookup = lookup
        self._entries = functools.cache(lambda tap: tap.entries())

    def _suspects(self, tap: Tap) -> list[Entry]:
        entries = self._entries(tap)
        passed = set(self._lookup.passed.get(tap, ()))
        last = -1
        for at, entry in enumerate(entries):
            if (key := key_of(tap.parts(entry.tensors)[1])) in passed:
                passed.remove(key)
                last = at
        # Several inner datasets feed one tap, and their elements come out in another order than they went in.
        suspects = entries if tap.is_inner or tap.function is None else entries[last + 1 :]
        return [entry for entry in suspects if entry.number > tap.cleared]

    def _logged(self, tap: Tap, entry: Entry) -> Element:
        tensors, ids = tap.parts(entry.tensors)
        return Element(tap.source.tag(ids, Lookup()), tensors, how=How.RESULT if tap.is_computed else How.RECORD)

    def _made(self, tap: Tap, entry: Entry) -> Element:
        """From its records, where that can be done."""
        with contextlib.suppress(NotRepeatable, *messages.OP_ERRORS):
            return tap.source.element(tap.parts(entry.tensors)[1], self._lookup)
        return self._logged(tap, entry)

    def _captured(self, tap: Tap, function: TracedFunction, entry: Entry) -> Tensors:
        if any(map(tf.is_symbolic_tensor, function.captured)):
            return tap.source.element(tap.parts(entry.tensors)[1], self._lookup).value_of(function.captured)
        return function.captured

    def _error_on(self, tap: Tap, function: TracedFunction, entry: Entry) -> Exception | None:
        return trial.error_of(function, tap.parts(entry.tensors)[0], self._captured(tap, function, entry))

    def _passing(self, tap: Tap, function: TracedFunction, entry: Entry) -> Entry | None:
        """The control: the nearest other element on which the function goes well, and if possible an earlier one."""
        others = [other for other in self._entries(tap) if other.number != entry.number]
        others.sort(key=lambda other: (other.number > entry.number, abs(other.number - entry.number)))
        return next((other for other in others[:_CONTROLS] if not self._error_on(tap, function, other)), None)

    def _proof(self, tap: Tap, function: TracedFunction, entry: Entry, passing: Entry | None) -> Proof | None:
        logged = self._logged(tap, entry)
        run = functools.partial(function, captured=self._captured(tap, function, entry))
        healthy = [] if passing is None else [self._logged(tap, passing)]
        tried = len(self._entries(tap)) - 1
        if not healthy and not tap.is_inner:
            first = [given for given in _first_inputs(tap) if given.tag != logged.tag]
            healthy = [given for given in first if not trial.error_of(run, given.tensors)][:1]
            tried = max(tried, len(first))

        def forms() -> Iterator[tuple[Element, list[Element]]]:
            yield logged, healthy
            yield self._made(tap, entry), [] if passing is None else [self._made(tap, passing)]

        if len(set(tags.sources(logged.tag))) > 1 and (proof := culprits.of_error(run, self._error, forms())):
            return proof
        if healthy:
            return Proof(ProofKind.INPUTS if tags.is_one_input(logged.tag) else ProofKind.ROWS, logged.tag.decode())
        return Proof(ProofKind.MANY, logged.tag.decode()) if tried > 1 else None

    def _in_function(self, tap: Tap, function: TracedFunction) -> _Hit | None:
        for entry in self._suspects(tap):
            errors = (self._error_on(tap, function, entry) for _ in range(1 if function.is_pure else _REPEATS))
            faults = list(
                itertools.takewhile(lambda again: trial.of_error(again, self._error) is Outcome.FAULT, errors)
            )
            if len(faults) < (1 if function.is_pure else _REPEATS) or faults[0] is None:
                continue
            captured = self._captured(tap, function, entry)
            logged = self._logged(tap, entry)
            made = self._made(tap, entry)
            passing = self._passing(tap, function, entry)
            proof = self._proof(tap, function, entry, passing)
            if trial.error_of(function, made.tensors, captured) is None:  # A function before this one draws at random.
                made = Element(logged.tag, logged.tensors, how=How.RESULT, inputs=[made])
            making = Element(logged.tag, [], how=How.CALL, inputs=[made], function=function, captured=captured)
            index = None if tap.is_inner else entry.number - tap.count_at_opening
            tag = logged.tag if proof is None else proof.tag.encode()
            controls = [] if passing is None else [self._made(tap, passing)]
            failure = PipelineFailure(tap.label, tag, index, faults[0], proof, making, tap.call, controls)
            return _Hit(tap, [entry], failure)
        return None

    def _in_reader(self, tap: Tap, origin: Read) -> _Hit | None:
        read = collections.defaultdict[FileCursor, dict[int, Entry]](dict)
        for entry in self._suspects(tap):
            ids = as_ids(entry.tensors)
            read[origin.cursor(ids, self._lookup)][origin.position(ids)] = entry
        for cursor, entries in read.items():
            if failure := in_file(origin, cursor, range(min(entries), max(entries) + 1), self._error):
                return _Hit(tap, [entry for position, entry in entries.items() if position == failure.index], failure)
        return None

    def _in_batch(self, tap: Tap) -> _Hit | None:
        """The elements whose shapes differ from the usual ones, of the first batch that has such."""
        if tap.is_inner or not isinstance(self._error, tf.errors.InvalidArgumentError):
            return None
        size = int(tap.call["batch_size"])
        shapes = {entry.number: str([tensor.shape for tensor in entry.tensors]) for entry in self._entries(tap)}
        counts = collections.Counter(shapes.values())
        batches = itertools.groupby(self._suspects(tap), lambda entry: (entry.number - tap.count_at_opening) // size)
        for index, group in batches:
            batch = list(group)
            usual, *others = sorted({shapes[entry.number] for entry in batch}, key=counts.__getitem__, reverse=True)
            if not others:
                continue
            odd = [entry for entry in batch if shapes[entry.number] != usual]
            # Where shapes vary as a rule, it is the batching that is wrong.
            is_rare = sum(counts.values()) > 2 * (sum(counts.values()) - counts[usual])
            tag = tags.join(self._logged(tap, entry).tag for entry in (odd if is_rare else batch))
            proof = Proof(ProofKind.INPUTS if is_rare else ProofKind.TOGETHER, tag.decode())
            making = Element(tag, [], how=How.BATCH, inputs=[self._made(tap, entry) for entry in batch])
            return _Hit(tap, batch, PipelineFailure(tap.label, tag, index, self._error, proof, making, tap.call))
        return None

    def _hit(self, tap: Tap) -> _Hit | None:
        with contextlib.suppress(NotRepeatable):
            if tap.function is not None:
                return self._in_function(tap, tap.function)
            if isinstance(tap.source, Read) and not tap.call.inputs:
                return self._in_reader(tap, tap.source)
            return self._in_batch(tap)
        return None

    def _came_before(self, later: _Hit, earlier: _Hit) -> bool:
        """Whether what fails in a later stage had passed an earlier one before the element that fails there."""
        lookup = Lookup()
        for entry in later.entries:
            later.tap.source.tag(later.tap.parts(entry.tensors)[1], lookup)
        passed = lookup.passed.get(earlier.tap, set())
        first = min((entry.number for entry in earlier.entries), default=0)
        before = {key_of(earlier.tap.parts(e.tensors)[1]) for e in self._entries(earlier.tap) if e.number < first}
        return bool(passed) and passed <= before

    def first_failure(self) -> PipelineFailure | None:
        """It is not found a second time, so each error of one run gets an element of its own."""
        first = None
        for hit in filter(None, map(self._hit, self._taps)):
            if first is None or self._came_before(hit, first):
                first = hit
        if first is None:
            return None
        first.tap.cleared = max([first.tap.cleared, *(entry.number for entry in first.entries)])
        return first.failure
