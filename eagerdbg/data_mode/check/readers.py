"""Reads the files of a record reader in chunks, and names the records that cannot be read."""

import threading
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import NUMBER, Specs, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.feeds import Feeds
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.origins import Ids, Lookup, Origin
from eagerdbg.data_mode.eager.python_streams import Item
from eagerdbg.data_mode.pipeline.records import OpenFile, RecordFile

_POSITION_BITS = 36
_CHUNK_RECORDS = 2048
_CHUNK_BYTES = 1 << 20
_OPEN_FILES = 64
#: Takes an error, with the position and the tag of its record.
Failed = Callable[[Exception, int, bytes], None]


class ChunkReader(Origin):
    """A record's first id holds the number of its file and its position. Its second, if it has one, is its offset."""

    def __init__(
        self, call: Call, specs: Specs, open_file: OpenFile, has_offsets: bool, reads_ahead: bool, failed: Failed
    ) -> None:
        self._call = call
        self._specs = specs
        self._open_file = open_file
        self._failed = failed
        self._has_offsets = has_offsets
        self.width = 2 if has_offsets else 1
        self.count = 0
        self.seconds = 0.0
        #: Found from the first record.
        self._chunk_size = None if reads_ahead else 1
        self._files: list[tuple[bytes, Call]] = []
        self._numbers: dict[bytes, int] = {}
        #: The files whose records were named last, by their number.
        self._open: dict[int, RecordFile] = {}
        self._lock = threading.Lock()

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        number, index = divmod(int(ids[0]), 1 << _POSITION_BITS)
        name, call = self._files[number]
        with self._lock:
            self._open[number] = file = self._open.pop(number, None) or self._open_file(call, name)
            if len(self._open) > _OPEN_FILES:
                del self._open[next(iter(self._open))]
            return file.tag(index, int(ids[1]) if self._has_offsets else None)

    def _first_id(self, name: bytes, call: Call) -> int:
        with self._lock:
            if name not in self._numbers:
                self._numbers[name] = len(self._files)
                self._files.append((name, call))
            return self._numbers[name] << _POSITION_BITS

    def _chunks(self, call: Call) -> Iterator[Item]:
        """An error costs the chunk that it falls in. From that chunk on, the file is read record by record."""
        records = Stream(call.run(), self._specs)
        done = 0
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

    def _read(self, name: bytes, call: Call) -> Iterator[Item]:
        first = self._first_id(name, call)
        file = self._open_file(call, name)
        index = 0
        offset = file.first_offset
        for item in self._chunks(call):
            if isinstance(item, Exception):
                failure = file.failure(item)
                self._failed(item, index, failure.tag or file.tag(index, offset))
                yield item
                if not failure.goes_on:
                    return
                if failure.tag is None:
                    index += 1
                continue
            count = len(item[0])
            ids = [np.arange(first + index, first + index + count, dtype=np.int64)]
            if self._has_offsets:
                sizes = file.sizes(item[0])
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
