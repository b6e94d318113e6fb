"""Holds what the latest calls of tf.data functions took and gave, until a fault is blamed on one of their elements."""

from collections.abc import Sequence
from typing import NamedTuple

from eagerdbg._tf.ops.tensors import as_array
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import events, kept_arrays, tags
from eagerdbg.trace.formats.held_values import MAX_BYTES
from eagerdbg.trace.records import Array

_MAX_CALLS = 2000
#: So many calls that made a NaN, or led to one, are held to the end.
_MAX_PINNED = 16
#: Of all that may be held, the share that one tensor may take in the trace.
_KEPT_SHARE = 1 / 16


class _Held(NamedTuple):
    given: list[Array]
    results: list[Array]
    size: int


def _arrays(tensors: Sequence[TfTensor]) -> list[Array]:
    return [array for array in map(as_array, tensors) if array is not None]


def _size(array: Array) -> int:
    return sum(map(len, array.flat)) if array.dtype.kind == "O" else array.nbytes


class HeldCalls:
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = min(max_bytes, MAX_BYTES)
        self._size = 0
        self._latest: dict[int, _Held] = {}
        self._pinned: dict[int, _Held] = {}

    def add(self, call: StageCall, inputs: Sequence[TfTensor], outputs: Sequence[TfTensor], went_bad: bool) -> None:
        # What a later function is given has been held as the result of an earlier one.
        given = [] if tags.has_calls(call.tag) else _arrays(inputs)
        results = _arrays(outputs)
        held = self._latest[call.id] = _Held(given, results, sum(map(_size, given + results)))
        self._size += held.size
        for number in [call.id, *tags.all_calls(call.tag)] if went_bad else ():
            if number in self._latest and len(self._pinned) < _MAX_PINNED:
                self._pinned[number] = self._latest[number]
        while self._size > self._max_bytes or len(self._latest) > _MAX_CALLS:
            self._size -= self._latest.pop(next(iter(self._latest))).size

    def take(self, number: int, row: int | None) -> events.ElementValues | None:
        """For a call on a batch, only that row. None if the call is not held, or has been taken."""
        held = self._pinned.pop(number, None)
        if number in self._latest:
            held = self._latest.pop(number)
            self._size -= held.size
        if held is None:
            return None

        def kept(array: Array) -> events.KeptArray:
            if row is not None and array.ndim and row < len(array):
                array = array[row, ...]
            return kept_arrays.pack(array, self._max_bytes * _KEPT_SHARE)

        return events.ElementValues(list(map(kept, held.given)), list(map(kept, held.results)))

    def close(self) -> None:
        self._latest.clear()
        self._pinned.clear()
