"""Finds the records that a fault needs, by making the batch again with healthy ones in their places.

It goes down the making of the batch level by level: first its rows, then what the guilty rows were made of, such as
the elements of a window or the two files of a pair.
"""

import collections
import enum
import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.experiment import bisection, trial
from eagerdbg.experiment.bisection import Answer, Picks
from eagerdbg.experiment.trial import Outcome
from eagerdbg.trace import tags
from eagerdbg.trace.events import Proof, ProofKind

#: Is given the flat tensors of each element under trial.
Run = Callable[[list[Tensors]], Outcome]
#: Where in the making of a batch something stands. What stands in one slot can be exchanged.
Slot = tuple[object, ...]

#: Behind a function that draws at random, records are to blame if they fail in so many of so many new draws.
_FAULTS_NEEDED, _DRAWS = 3, 12
_SECONDS_OF_DRAWS = 5.0
_STORED = How.RECORD, How.RESULT


class Found(enum.Enum):
    RECORDS = enum.auto()
    TOGETHER = enum.auto()
    #: The same records do not give the fault again.
    CHANCE = enum.auto()
    #: Records that are known to be healthy give it too.
    NO_RECORD = enum.auto()
    #: Every part of the batch gives it, and there are no others to try.
    EVERY_RECORD = enum.auto()
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class Culprits:
    found: Found
    #: Of the records, or of the rows that have them.
    tags: Sequence[bytes] = ()
    is_complete: bool = True


@dataclass(frozen=True)
class _Unit:
    element: Element
    slot: Slot


def _files_apart(record: Element) -> list[Element]:
    """Each tensor of a record that names several files, with the file that it names as its source."""
    parts = []
    for tensor in record.tensors:
        is_name = tensor.dtype == tf.string and not tensor.shape.rank
        own = tags.of_file(record.tag, os.fsdecode(tensor.numpy())) if is_name else None
        parts.append(Element(own or record.tag, [tensor]))
    return parts


def _draws(element: Element) -> bool:
    if element.how in _STORED:
        return False
    return (element.function is not None and not element.function.is_pure) or any(map(_draws, element.inputs))


def _computed(element: Element, inputs: list[Tensors]) -> Tensors:
    """What the step that made an element gives for other inputs."""
    given = [Element(tags.NONE, tensors) for tensors in inputs]
    if element.function is not None:
        return elements.called(element.function, given[0], list(element.captured), element.number).tensors
    match element.how:
        case How.BATCH:
            return elements.batched(given, element.gatherer).tensors
        case How.ROW:
            return [tensor[element.number] for tensor in inputs[0]]
        case How.PART:
            return [inputs[0][element.number]]
    return [tensor for tensors in inputs for tensor in tensors]


class _Search:
    def __init__(self, made: Sequence[Element], healthy: Sequence[Element], run: Run) -> None:
        self._made = made
        self._run = run
        self._opened = functools.cache(self._open)
        self._spares = collections.defaultdict[Slot, list[Element]](list)
        for unit in map(self._top, healthy):
            self._add_spares(unit)

    @staticmethod
    def _top(element: Element) -> _Unit:
        return _Unit(element, tuple(tensor.dtype for tensor in element.tensors))

    @staticmethod
    def _open(element: Element) -> Element:
        """A batch whose making is not known still has rows, and a record may have several files."""
        if element.how not in _STORED:
            return element
        row_tags = tags.element("", None, element.tag).rows
        if row_tags and all(tensor.shape[:1] == [len(row_tags)] for tensor in element.tensors):
            rows = [Element(row.tag, row.tensors) for row in elements.rows_of(element)]
            return Element(element.tag, element.tensors, how=How.BATCH, inputs=rows)
        if len({source.file for source in tags.sources(element.tag) if source.file}) > 1 and element.tensors[1:]:
            return Element(element.tag, element.tensors, how=How.ZIP, inputs=_files_apart(element))
        return element

    def _below(self, unit: _Unit) -> list[_Unit]:
        """The nearest things in its making that can be exchanged one by one."""
        element = self._opened(unit.element)
        if element.how in _STORED:
            return []
        if element.how is How.BATCH:
            return [_Unit(row, (*unit.slot, How.BATCH)) for row in element.inputs]
        if element.how is How.ZIP:
            parts = [_Unit(part, (*unit.slot, at)) for at, part in enumerate(element.inputs)]
            return [lower for part in parts for lower in self._below(part) or [part]]
        slot = (*unit.slot, element.how, element.number) if element.how is How.CHOICE else unit.slot
        return self._below(_Unit(element.inputs[0], slot))

    def _all_below(self, units: Sequence[_Unit]) -> list[_Unit]:
        return list({lower.element: lower for unit in units for lower in self._below(unit)}.values())

    def _add_spares(self, healthy: _Unit) -> None:
        units = [healthy]
        while units := self._all_below(units):
            for unit in units:
                self._spares[unit.slot].append(unit.element)

    def _outcome(self, changes: Mapping[Element, Tensors], anew: Sequence[Element] = ()) -> Outcome:
        """The functions behind `anew` draw new numbers. The others run only where their input has changed."""

        @functools.cache
        def again(element: Element, is_anew: bool) -> Tensors:
            if element in changes:
                return changes[element]
            opened = self._opened(element)
            if opened.how in _STORED:
                return element.tensors
            is_anew = is_anew or element in anew
            inputs = [again(given, is_anew) for given in opened.inputs]
            draws = is_anew and opened.function is not None and not opened.function.is_pure
            is_same = all(new is given.tensors for new, given in zip(inputs, opened.inputs, strict=True))
            return element.tensors if is_same and not draws else _computed(opened, inputs)

        try:
            made = [again(element, False) for element in self._made]
        except (ValueError, *messages.OP_ERRORS):
            return Outcome.COULD_NOT_RUN
        return self._run(made)

    def _changes(self, units: Sequence[_Unit], picks: Picks) -> dict[Element, Tensors]:
        peers = collections.defaultdict[Slot, list[Element]](list)
        ranks = []
        for unit in units:
            ranks.append(len(peers[unit.slot]))
            peers[unit.slot].append(unit.element)
        changes = {}
        for place, (unit, pick) in enumerate(zip(units, picks, strict=True)):
            if pick >= len(units):
                others = self._spares[unit.slot]
                changes[unit.element] = others[(pick - len(units)) % len(others)].tensors
            elif pick != place:  # A member of another slot stands for the one of its rank in this one.
                others = peers[unit.slot]
                changes[unit.element] = others[ranks[pick] % len(others)].tensors
        return changes

    def _blame(self, units: Sequence[_Unit]) -> tuple[bisection.Verdict, bool]:
        """Also says whether there were spares."""
        fewest_spares = min(len(self._spares[unit.slot]) for unit in units)
        spare_sets = min(fewest_spares, 1 + (fewest_spares > len(units)))
        verdict = bisection.blame(len(units), spare_sets, lambda picks: self._outcome(self._changes(units, picks)))
        return verdict, spare_sets > 0

    def _fails_on_new_draws(self, guilty: Sequence[Element]) -> bool:
        deadline = time.monotonic() + _SECONDS_OF_DRAWS
        faults = 0
        for draw in range(1, _DRAWS + 1):
            faults += self._outcome({}, guilty) is Outcome.FAULT
            if faults == _FAULTS_NEEDED or (draw >= _FAULTS_NEEDED and time.monotonic() > deadline):
                break
        return faults == _FAULTS_NEEDED

    def culprits(self) -> Culprits:
        guilty = list(map(self._top, self._made))
        is_narrowed = False
        is_complete = True
        as_it_is = self._outcome({})
        if as_it_is is Outcome.NO_FAULT:
            # Records that often fail are left to the rows of the real batch.
            often_fails = any(map(_draws, self._made)) and self._fails_on_new_draws(self._made)
            return Culprits(Found.UNDECIDED if often_fails else Found.CHANCE)
        while as_it_is is Outcome.FAULT and is_complete and (units := self._all_below(guilty)):
            verdict, had_spares = self._blame(units)
            if verdict.answer is Answer.ANYTHING_FAILS and not is_narrowed:
                return Culprits(Found.NO_RECORD if had_spares else Found.EVERY_RECORD)
            members = [units[member] for member in verdict.members]
            if verdict.answer is Answer.TOGETHER and not is_narrowed:
                return Culprits(Found.TOGETHER, [unit.element.tag for unit in members])
            if verdict.answer is not Answer.EACH:
                break
            is_complete = verdict.is_complete
            for place, unit in enumerate(units):
                if is_complete and place not in verdict.members:
                    self._add_spares(unit)
            guilty = members + [unit for unit in guilty if not self._below(unit)]
            is_narrowed = True
        found = [unit.element for unit in guilty]
        if as_it_is is Outcome.FAULT and any(map(_draws, self._made)) and not self._fails_on_new_draws(found):
            return Culprits(Found.CHANCE)
        if not is_narrowed:
            return Culprits(Found.UNDECIDED)
        return Culprits(Found.RECORDS, [element.tag for element in found], is_complete)


def find(made: Sequence[Element], healthy: Sequence[Element], run: Run) -> Culprits:
    """`healthy` are other elements of the same pipelines, which have done no harm."""
    return _Search(made, healthy, run).culprits()


def of_error(
    run: Callable[[Tensors], object], error: Exception, forms: Iterable[tuple[Element, Sequence[Element]]]
) -> Proof | None:
    """Which rows or files of an element make `run` raise. Each form is the element, with some that are healthy.

    The forms may know more and more of its making. None if the trials single nothing out.
    """
    proof = None
    for given, healthy in forms:
        found = find([given], healthy, lambda made: trial.of_error(trial.error_of(run, made[0]), error))
        tag = tags.of(source for tag in found.tags for source in tags.sources(tag)).decode()
        if found.found is Found.RECORDS:
            how = ProofKind.INPUTS if all(map(tags.is_one_input, found.tags)) else ProofKind.ROWS
            proof = Proof(how, tag, is_complete=found.is_complete)
            if all(len(set(tags.sources(tag))) == 1 for tag in found.tags) and how is ProofKind.INPUTS:
                break
        elif found.found is Found.TOGETHER:
            proof = proof or Proof(ProofKind.TOGETHER, tag)
        elif found.found is Found.EVERY_RECORD and tags.is_batch(given.tag):
            proof = proof or Proof(ProofKind.MANY, given.tag.decode())
    return proof
