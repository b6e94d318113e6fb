"""Finds what an edited script now gives for a saved record, which may have been repaired since."""

import contextlib
import dataclasses
import enum
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.compiled import matching
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.unseen import unseen

Arrays = Sequence[np.ndarray]

_VALUES_PROBED = 16
_CHUNK = 1024
#: A generator is read for so long, and so far past the last saved record.
_SECONDS, _ELEMENTS_PAST = 10.0, 1000


class State(enum.Enum):
    IN_PLACE = enum.auto()
    MOVED = enum.auto()
    #: It is nowhere. Another record is in its place, unless the data end before that.
    REPLACED = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Now:
    saved: Element
    state: State
    other: Tensors | None = None
    #: Whether it is read from a file, so that no run of the script can have drawn it.
    is_from_file: bool = False
    #: False if it is replaced, and no other record can vouch for it.
    may_be_repair: bool = True

    def records(self) -> list[Element]:
        if self.state is not State.REPLACED:
            return [self.saved]
        return [] if self.other is None else [dataclasses.replace(self.saved, tensors=self.other)]


def _arrays(tensors: Tensors) -> Arrays:
    return list(map(matching.array_of, tensors))


def _are_same(first: Arrays, second: Arrays) -> bool:
    return len(first) == len(second) and all(map(matching.same, first, second))


def _equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Value by value, with one NaN like another."""
    return np.asarray((first == second) | ((first != first) & (second != second)))


def _are_close(first: Arrays, second: Arrays) -> bool:
    """Whether most values are nearly the same, as they are when a table is scaled again after a repair."""
    if [array.shape for array in first] != [array.shape for array in second]:
        return False
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a.size]
    return all((np.isclose(a, b, rtol=0.05) if a.dtype.kind == "f" else a == b).mean() >= 0.75 for a, b in pairs)


def _can_be_compared(saved: Element) -> bool:
    return all(map(matching.has_value, saved.tensors))


def at_position(saved: Element, read: Callable[[], Tensors]) -> Now:
    """For a stage in which a record cannot be looked for."""
    with contextlib.suppress(NotRepeatable, ValueError, IndexError, *messages.OP_ERRORS):
        if _can_be_compared(saved):
            other = read()
            if _are_same(_arrays(other), _arrays(saved.tensors)):
                return Now(saved, State.IN_PLACE)
            return Now(saved, State.REPLACED, other, may_be_repair=_are_close(_arrays(saved.tensors), _arrays(other)))
    return Now(saved, State.UNKNOWN)


def _has_row(columns: Arrays, record: Arrays) -> bool:
    candidates = np.arange(len(columns[0]))
    for column, value in zip(columns, record, strict=True):
        for at in np.unique(np.linspace(0, value.size - 1, min(value.size, _VALUES_PROBED)).astype(int)):
            place = np.unravel_index(at, value.shape)
            candidates = candidates[_equal(column[(candidates, *place)], value[place])]
    return any(_are_same([np.asarray(column[row], column.dtype) for column in columns], record) for row in candidates)


def in_arrays(saved: Element, position: int, columns: Tensors) -> Now:
    if not _can_be_compared(saved) or [c.shape[1:] for c in columns] != [tensor.shape for tensor in saved.tensors]:
        return Now(saved, State.UNKNOWN)
    other = [column[position] for column in columns] if position < len(columns[0]) else None
    if other and _are_same(_arrays(other), _arrays(saved.tensors)):
        return Now(saved, State.IN_PLACE)
    return Now(saved, State.MOVED if _has_row(_arrays(columns), _arrays(saved.tensors)) else State.REPLACED, other)


def in_file(records: Sequence[Element], file: Stream) -> dict[Element, Now]:
    """All the saved records of one file, in one pass. Each has a position, and is a few single values."""

    def key(values: Sequence[object]) -> tuple[object, ...]:
        return tuple(value if isinstance(value, bytes) else repr(value) for value in values)

    keys = {record: key([array.item() for array in _arrays(record.tensors)]) for record in records}
    missing = set(keys.values())
    in_place: dict[int, Tensors | None] = {record.position.index: None for record in records if record.position}
    pull = Stream.zip(file, Stream.count()).batch(_CHUNK).open()
    try:
        while True:
            *columns, positions = pull()
            missing -= set(map(key, zip(*(array.tolist() for array in _arrays(columns)), strict=True)))
            for row in np.flatnonzero(np.isin(positions, list(in_place))):
                in_place[int(positions[row])] = [column[row] for column in columns]
    except tf.errors.OutOfRangeError:
        states = {record: State.REPLACED if keys[record] in missing else State.MOVED for record in records}
    except messages.OP_ERRORS:
        states = dict.fromkeys(records, State.UNKNOWN)
    found = {}
    for record, state in states.items():
        other = in_place[record.position.index] if record.position else None
        is_in_place = other is not None and _are_same(_arrays(other), _arrays(record.tensors))
        found[record] = Now(record, State.IN_PLACE if is_in_place else state, other, is_from_file=True)
    return found


def _share_alike(first: Arrays, second: Arrays) -> float:
    """Of the values, in the part in which the fewest are equal."""
    if [array.shape for array in first] != [array.shape for array in second]:
        return 0.0
    return min(float(_equal(a, b).mean()) if a.size else 1.0 for a, b in zip(first, second, strict=True))


def _generated(generator: Stream, count: int) -> Iterator[Tensors]:
    """It is read on another thread, as it may wait for ever for what the script's own iterator has taken."""
    made = queue.Queue[Tensors | None](maxsize=1)

    def read() -> None:
        with unseen(), contextlib.suppress(queue.Full):
            with contextlib.suppress(*messages.OP_ERRORS):
                pull = generator.take(count).open()
                while True:
                    made.put(pull(), timeout=_SECONDS)
            made.put(None, timeout=_SECONDS)

    deadline = time.monotonic() + _SECONDS
    threading.Thread(target=read, daemon=True).start()
    with contextlib.suppress(queue.Empty):
        while (left := deadline - time.monotonic()) > 0 and (tensors := made.get(timeout=left)) is not None:
            yield tensors


def _closest(records: Sequence[Element], generator: Stream, count: int) -> dict[Element, tuple[float, Tensors]]:
    saved = {record: _arrays(record.tensors) for record in records}
    best: dict[Element, tuple[float, Tensors]] = dict.fromkeys(records, (0.0, []))
    for tensors in _generated(generator, count):
        arrays = _arrays(tensors)
        for record in [record for record in records if best[record][0] < 1]:
            if (share := _share_alike(saved[record], arrays)) > best[record][0]:
                best[record] = share, tensors
        if all(share == 1 for share, _ in best.values()):
            break
    return best


def in_generator(records: Sequence[Element], generator: Stream, last_position: int) -> dict[Element, Now]:
    """It may give them in another order. A record is taken for a saved one if it is much like it, and comes again."""
    if not all(map(_can_be_compared, records)):
        return {record: Now(record, State.UNKNOWN) for record in records}
    first = _closest(records, generator, last_position + _ELEMENTS_PAST)
    changed = [record for record, (share, _) in first.items() if 0.5 <= share < 1]
    second = _closest(changed, generator, last_position + _ELEMENTS_PAST) if changed else {}
    found = {}
    for record, (share, tensors) in first.items():
        if record in second and _are_same(_arrays(tensors), _arrays(second[record][1])):
            found[record] = Now(record, State.REPLACED, tensors)
        else:
            found[record] = Now(record, State.IN_PLACE if share == 1 else State.UNKNOWN)
    return found


def _agree_tellingly(replaced: Sequence[Now]) -> bool:
    """Whether some part, such as the labels, is mostly as it was in too many records for that to be chance."""
    pairs = [(_arrays(now.saved.tensors), _arrays(now.other)) for now in replaced if now.other is not None]
    if len(pairs) < len(replaced):
        return False
    for at in range(len(pairs[0][0])):
        if all(len(new) == len(old) and old[at].shape == new[at].shape for old, new in pairs):
            old, new = (np.concatenate([np.ravel(pair[side][at]) for pair in pairs]) for side in (0, 1))
            equal = _equal(old, new)
            if equal.size and equal.mean() >= 0.5 and matching.are_telling([tf.constant(old[equal])]):
                return True
    return False


def are_repairs(found: Sequence[Now]) -> bool:
    """Whether those that are replaced are still the same inputs. The control is that the others have not changed."""
    replaced = [now for now in found if now.state is State.REPLACED]
    kept = [now for now in found if now.state in (State.IN_PLACE, State.MOVED)]
    if not replaced or len(replaced) + len(kept) < len(found) or not all(now.may_be_repair for now in replaced):
        return False
    return len(replaced) <= len(kept) or (len(found) == 1 and found[0].is_from_file) or _agree_tellingly(replaced)


def may_be_chance(found: Sequence[Now]) -> bool:
    """Whether a random split or order of the same data could have left those records out."""
    in_memory = [now.state for now in found if not now.is_from_file]
    return State.REPLACED in in_memory and (State.MOVED in in_memory or State.IN_PLACE not in in_memory)
