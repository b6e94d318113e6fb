"""Reads the files of a record reader in chunks, and names the records that cannot be read."""

import bisect
import threading
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import NUMBER, Specs, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.feeds import Feeds
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, Origin
from eagerdbg.data_mode.eager.sources import Item
from eagerdbg.data_mode.stages.records import RecordPosition
from eagerdbg.trace import tags, tfrecord

_POSITION_BITS = 36
_CHUNK_RECORDS, _CHUNK_BYTES = 2048, 1 << 20
_OPEN_TEXT_FILES = 64
#: Takes an error, with the position and the tag of its record.
Failed = Callable[[Exception, int, bytes], None]


class _Lines:
    """The lines of the records of one text file, which is read a second time only as far as is asked for."""

    def __init__(self, call: Call, file: bytes) -> None:
        self._file, self._position = file, RecordPosition(call.kind, call.arguments, file)
        #: The records from which on a line's number is another distance from its record's, with that distance.
        self._starts: list[int] = []
        self._distances: list[int | None] = []

    def tag(self, index: int) -> bytes:
        position = self._position
        while position.index <= index:
            distance = None if position.line is None else position.line - position.index
            if self._distances[-1:] != [distance]:
                self._starts.append(position.index)
                self._distances.append(distance)
            position.advance()
        distance = self._distances[bisect.bisect(self._starts, index) - 1]
        if distance is None:
            return tags.source("record", index, self._file)
        return tags.source("line", index + distance, self._file)


class Reader(Origin):
    """A record's first id holds the number of its file and its position. A binary one's second is its offset."""

    def __init__(self, call: Call, specs: Specs, reads_ahead: bool, failed: Failed) -> None:
        self._call, self._specs, self._failed = call, specs, failed
        self._is_text = call.kind in (Kind.TextLineDataset, Kind.CsvDataset)
        self.width = 1 if self._is_text else 2
        self.count, self.seconds = 0, 0.0
        #: Found from the first record.
        self._chunk_size = None if reads_ahead else 1
        self._files: list[tuple[bytes, Call]] = []
        self._numbers: dict[bytes, int] = {}
        self._lines: dict[int, _Lines] = {}
        self._lock = threading.Lock()

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        number, index = divmod(int(ids[0]), 1 << _POSITION_BITS)
        file, call = self._files[number]
        if not self._is_text:
            return tags.source("record", index, file, int(ids[1]))
        with self._lock:
            self._lines[number] = lines = self._lines.pop(number, None) or _Lines(call, file)
            if len(self._lines) > _OPEN_TEXT_FILES:
                del self._lines[next(iter(self._lines))]
            return lines.tag(index)

    def _first_id(self, file: bytes, call: Call) -> int:
        with self._lock:
            if file not in self._numbers:
                self._numbers[file] = len(self._files)
                self._files.append((file, call))
            return self._numbers[file] << _POSITION_BITS

    def _chunks(self, call: Call) -> Iterator[Item]:
        """An error costs the chunk that it falls in. From that chunk on, the file is read record by record."""
        records, done = Stream(call.run(), self._specs), 0
        try:
            if self._chunk_size is None:
                size = sum(len(part.numpy()) for part in records.open()() if part.dtype == tf.string)
                self._chunk_size = int(np.clip(_CHUNK_BYTES // (size + 1), 1, _CHUNK_RECORDS))
            pull = records.batch(self._chunk_size).open()
            while True:
                started = perf_counter()
                chunk = pull()
                self.seconds += perf_counter() - started
                done += len(chunk[0])
                yield chunk
        except tf.errors.OutOfRangeError:
            return
        except messages.OP_ERRORS:
            pass
        yield from feeds.in_chunks(feeds.pulled(records.skip(done).open()))

    def _read(self, file: bytes, call: Call) -> Iterator[Item]:
        first, index, offset = self._first_id(file, call), 0, int(call.arguments.get("header_bytes", 0))
        overhead = tfrecord.OVERHEAD if call.kind is Kind.TFRecordDataset else 0
        position = None
        for item in self._chunks(call):
            if isinstance(item, Exception):
                position = position or RecordPosition(call.kind, call.arguments, file)
                position.go_to(index, offset)
                tag, goes_on = position.after_error(item)
                self._failed(item, index, tag)
                yield item
                if not goes_on:
                    return
                index = position.index
                continue
            count = len(item[0])
            ids = [np.arange(first + index, first + index + count, dtype=np.int64)]
            if not self._is_text:
                sizes = tf.raw_ops.StringLength(input=item[0]).numpy().astype(np.int64) + overhead
                ids.append(offset + np.cumsum(sizes) - sizes)
                offset += int(sizes.sum())
            index += count
            with self._lock:
                self.count += count
            yield [*item, *map(tf.constant, ids)]

    def carried(self, source: Feeds) -> Carried:
        flat = tf.nest.flatten(self._call.arguments)
        symbolic = [at for at, value in enumerate(flat) if tf.is_symbolic_tensor(value)]

        def start(values: Tensors) -> Iterator[Item]:
            given = dict(zip(symbolic, values, strict=True))
            real = [given.get(at, value) for at, value in enumerate(flat)]
            call = self._call.changed(**tf.nest.pack_sequence_as(self._call.arguments, real))
            for file in tf.reshape(tf.convert_to_tensor(call["filenames"], tf.string), [-1]).numpy():
                yield from self._read(file, call.changed(filenames=tf.constant(file)))

        specs = (*self._specs, *(NUMBER,) * self.width)
        return Carried(source.of_chunks(start, [flat[at] for at in symbolic], specs), self)
