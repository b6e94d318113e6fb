"""Turns the position of a record in a file into its source, for debug mode, the guard and `check` alike."""

import bisect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.types import TfTensor
from eagerdbg.trace import tags

_UNOPENED = tf.errors.NotFoundError, tf.errors.PermissionDeniedError, UnicodeDecodeError


class ReadFailure(NamedTuple):
    #: The source to blame, or None for the record that was being read.
    tag: bytes | None
    #: Whether the reader can go on. If the record is to blame, it goes on with the next.
    goes_on: bool


class RecordFile:
    """One file of a reader."""

    #: Whether a record's source has its offset, which takes the sizes of all records before it to find.
    has_offsets = False
    first_offset = 0
    #: How a user counts what it has.
    unit = "record"
    counting = "counted from 0"

    def __init__(self, name: bytes) -> None:
        self.name = name

    def tag(self, index: int, offset: int | None = None) -> bytes:
        """The source of the record at a position."""
        return tags.source("record", index, self.name, offset)

    def position_of(self, number: int) -> int | None:
        """That of the record which a user knows by this number, unless there can be none."""
        return number

    def sizes(self, records: TfTensor) -> np.ndarray[Any, Any]:
        """How far each of a vector of records moves the offset."""
        return np.zeros(len(records), np.int64)

    def size(self, record: TfTensor) -> int:
        """How far one record moves the offset."""
        return 0

    def failure(self, error: Exception) -> ReadFailure:
        """What an error of the reader is about."""
        return ReadFailure(tags.source("file", file=self.name), goes_on=False)


class BinaryFile(RecordFile):
    has_offsets = True

    def __init__(self, name: bytes, first_offset: int, overhead: int) -> None:
        """`overhead` is what each record takes besides its own bytes."""
        super().__init__(name)
        self.first_offset = first_offset
        self._overhead = overhead

    def sizes(self, records: TfTensor) -> np.ndarray[Any, Any]:
        return tf.raw_ops.StringLength(input=records).numpy().astype(np.int64) + self._overhead

    def size(self, record: TfTensor) -> int:
        return len(record.numpy()) + self._overhead

    def failure(self, error: Exception) -> ReadFailure:
        if isinstance(error, _UNOPENED):
            return super().failure(error)
        return ReadFailure(None, goes_on=False)


class TextFile(RecordFile):
    """Text is inflated a buffer at a time, so damage shows before the line that it is in, and the file is blamed."""

    unit = "line"
    counting = "counted from 1 with any header"

    def __init__(self, name: bytes, lines: Iterator[int]) -> None:
        """`lines` gives the line on which each record starts. It is read only as far as is asked for."""
        super().__init__(name)
        self._lines = lines
        self._records_read = 0
        #: The records from which on a line's number is at another distance from its record's, with that distance.
        self._starts: list[int] = []
        self._distances: list[int | None] = []

    def _read_up_to(self, index: int) -> None:
        while self._records_read <= index:
            line = next(self._lines, None)
            distance = None if line is None else line - self._records_read
            if self._distances[-1:] != [distance]:
                self._starts.append(self._records_read)
                self._distances.append(distance)
            self._records_read += 1

    def tag(self, index: int, offset: int | None = None) -> bytes:
        self._read_up_to(index)
        distance = self._distances[bisect.bisect(self._starts, index) - 1]
        if distance is None:
            return super().tag(index)
        return tags.source("line", index + distance, self.name)

    def position_of(self, number: int) -> int | None:
        def line_of(index: int) -> float:
            (source,) = tags.sources(self.tag(index))
            return source.index + 1 if source.kind == "line" and source.index is not None else math.inf

        # A record starts on its own line or a later one. The bound grows by steps, as the file may end far earlier.
        bound = 1
        while bound < number and line_of(bound) < number:
            bound *= 2
        position = bisect.bisect_left(range(bound + 1), float(number), key=line_of)
        return position if line_of(position) == number else None


#: Takes a reader's call, whose arguments are real values, and the name of one of its files.
OpenFile = Callable[[Call, bytes], RecordFile]
