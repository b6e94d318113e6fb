"""Reads single records of a file again, with their sources."""

import contextlib
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg.data_mode.pipeline.records import RecordFile

_CHUNK = 128
#: A reader may repeat one error for ever, so a pass ends this far after the record that it was opened for.
_REACH = 20_000


@dataclass(frozen=True)
class Record:
    tag: bytes
    #: None if it cannot be read.
    tensors: Tensors | None


class FileCursor:
    """Quickest when asked for records in their order."""

    def __init__(self, reader: Call, specs: Specs, file: RecordFile) -> None:
        """The arguments of `reader` are real values."""
        self._reader = reader.changed(filenames=tf.constant(file.name))
        self._specs = specs
        self._file = file
        self._records: dict[int, Record] = {}
        self._first = self._stop = 0

    def stream(self) -> Stream:
        return Stream(self._reader.run(), self._specs)

    def _open(self, stop: int) -> None:
        self._pull = Stream.zip(self.stream(), Stream.count(stop)).ignore_errors().batch(_CHUNK).open()
        self._first = 0
        self._stop = stop
        self._chunk: Tensors = []
        self._positions = self._sizes = np.zeros(0, np.int64)
        self._offset = self._file.first_offset

    def _seek(self, position: int) -> None:
        """Go to the chunk that has the position, or to the last one."""
        if not self._first <= position < self._stop:
            self._open(2 * position + _REACH)
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while not len(self._positions) or self._positions[-1] < position:
                *self._chunk, positions = self._pull()
                self._first = self._positions[-1] + 1 if len(self._positions) else 0
                self._offset += int(self._sizes.sum())
                self._positions = positions.numpy()
                self._sizes = self._file.sizes(self._chunk[0])

    def record(self, position: int) -> Record:
        if position not in self._records:
            self._seek(position)
            row = int(np.searchsorted(self._positions, position))
            is_there = row < len(self._positions) and self._positions[row] == position
            follows = position == (self._positions[row - 1] + 1 if row else self._first)
            offset = self._offset + int(self._sizes[:row].sum()) if is_there or follows else None
            tag = self._file.tag(position, offset)
            self._records[position] = Record(tag, [column[row] for column in self._chunk] if is_there else None)
        return self._records[position]

    def tag(self, position: int) -> bytes:
        return self.record(position).tag if self._file.has_offsets else self._file.tag(position)

    def first_error(self, start: int, stop: int) -> tuple[int, bytes, Exception] | None:
        """The first record in a range that cannot be read, with the source to blame."""
        numbered = Stream.zip(self.stream(), Stream.count(stop))
        positions = numbered.ignore_errors().pick(slice(-1, None)).all_scalars()
        position = int(np.setdiff1d(np.arange(start, max(start, len(positions), *positions[-1:]) + 2), positions)[0])
        if position >= stop:
            return None
        before = Stream.zip(self.stream(), Stream.count(position + 1))
        good = int(np.searchsorted(positions, position))
        error = _error_after(before, good, position - good)
        if error is None:
            return None
        return position, self._file.failure(error).tag or self.tag(position), error


def _error_after(stream: Stream, good: int, earlier_errors: int) -> Exception | None:
    """The error of a stream's last element, given how many good ones and how many bad ones come before it."""
    pull = stream.batch(_CHUNK if good else 1).open()
    errors: list[Exception] = []
    while len(errors) <= earlier_errors:
        try:
            pull()
        except tf.errors.OutOfRangeError:
            return None
        except messages.OP_ERRORS as error:
            errors.append(error)
    return errors[-1]
