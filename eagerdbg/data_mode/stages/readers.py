"""`TFRecordDataset`, `TextLineDataset` and the other readers of files. A source is a file with a record or a line."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import NUMBER, TEXT, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.readers import ChunkReader
from eagerdbg.data_mode.compiled import edited, numbering, present, selection
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.files import FileCursor
from eagerdbg.data_mode.compiled.present import Now, State
from eagerdbg.data_mode.compiled.starts import Outer, Read
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.python_streams import Item, stream_from
from eagerdbg.data_mode.eager.rule import DebugContext, with_tag
from eagerdbg.data_mode.follow.seen import Place, Seen
from eagerdbg.data_mode.follow.walk import Walk, length_of, pulled
from eagerdbg.data_mode.pipeline import lines
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.records import BinaryFile, OpenFile, ReadFailure, RecordFile, TextFile
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.in_memory import AtPosition, ListFiles
from eagerdbg.errors import UsageError
from eagerdbg.trace import tags, tfrecord

__tracebackhide__ = True


def _read(label: StageLabel, records: Stream, file: RecordFile) -> Iterator[Item]:
    """Python steps TensorFlow's own reader, so that an error is known by its record."""
    pull = records.open()
    index = 0
    offset = file.first_offset
    goes_on = True
    while goes_on:
        started = perf_counter()
        item: Item
        try:
            tensors = pull()
        except tf.errors.OutOfRangeError:
            return
        except messages.OP_ERRORS as error:
            blamed, goes_on = file.failure(error)
            label.blame(error, index, blamed or file.tag(index, offset))
            if blamed is None:
                index += 1
            item = error
        else:
            label.outermost.read += 1
            item = [*tensors, tf.constant(file.tag(index, offset))]
            index += 1
            offset += file.size(tensors[0])
        finally:
            label.spent(perf_counter() - started)
        yield item


class Reader(Stage):
    """Each format says how to name the records of one file."""

    reads_files = True
    #: Whether `open_file` gives files that have offsets.
    has_offsets = False

    @staticmethod
    def open_file(call: Call, name: bytes) -> RecordFile:
        """The arguments of `call` are real values."""
        raise NotImplementedError

    def with_ids(self, context: IdContext) -> Carried:
        """Where a file's name can be worked out again from the outer element's id, it is not carried."""
        outer = context.carrier.outer
        files = tf.convert_to_tensor(context.call["filenames"], tf.string)
        if files.shape.num_elements() != 1:
            return self._file_after_file(context, tf.reshape(files, [-1]))
        if outer is None or outer.is_exact:
            origin = self._origin(context, outer, carries_file=False)
            ids = numbering.id_stream(outer, context.carrier.outer_ids)
        else:
            origin = self._origin(context, None, carries_file=True)
            ids = numbering.id_stream(None, [], tf.reshape(files, []))
        return self._one_file(context, context.plain, Carried(ids, origin))

    def _origin(self, context: IdContext, outer: Outer | None, carries_file: bool) -> Read:
        return Read(self.call, context.plain.specs, outer, carries_file, self.open_file)

    def _one_file(self, context: IdContext, records: Stream, ids: Carried) -> Carried:
        origin = ids.origin
        if context.carrier.taps_all:
            ids = context.tapped(ids, None)
        return Carried(Stream.zip(records, ids.stream), origin, ids.taps)

    def _file_after_file(self, context: IdContext, files: TfTensor) -> Carried:
        outer = None
        if context.carrier.outer is None:
            site = dataclasses.replace(self.call.site, method=ListFiles.methods[0])
            listing = ListFiles(Call("", {"components": [files]}, site))
            outer = Outer(AtPosition(listing, (TEXT,), None, False, len(files)), None, is_exact=True)
        origin = self._origin(context, outer, carries_file=outer is None)
        made: list[Carried] = []

        def read(file: TfTensor, number: TfTensor) -> Tensors:
            ids = numbering.id_stream(outer, [number]) if outer else numbering.id_stream(None, [], file)
            records = Stream(context.call.changed(filenames=file).run(), context.plain.specs)
            made.append(self._one_file(context, records, Carried(ids, origin)))
            return [made[0].variant]

        function = bodies.trace(read, (TEXT, NUMBER))
        specs = made[0].stream.specs
        variant = tf.raw_ops.FlatMapDataset(
            input_dataset=Stream.zip(Stream.slices(files), Stream.count()).variant,
            other_arguments=function.captured_inputs,
            f=function,
            output_types=[spec.dtype for spec in specs],
            output_shapes=[[]] * len(specs),
        )
        return Carried(Stream(variant, specs), origin, made[0].taps)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        call = self.call.detached("filenames")
        if call is None:
            unknown = tags.unknown("the reader's settings are symbolic")
            return context.from_streams(lambda: with_tag(context.plain, unknown))
        label = self.label
        specs = context.plain.specs
        open_file: OpenFile = self.open_file
        files = tf.convert_to_tensor(self.call["filenames"], tf.string)

        def start(arguments: Tensors) -> Iterator[Item]:
            for name in tf.reshape(arguments[0], [-1]).numpy():
                records = call.changed(filenames=tf.constant(name)).over([], specs)
                yield from _read(label, records, open_file(call, name))

        return context.from_streams(lambda: stream_from(label, start, [files], context.tagged_specs))

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        use = check.uses[self]

        def failed(error: Exception, index: int, tag: bytes) -> None:
            check.problems.element(use.fault, self.label, messages.first_line(error), index, tags.sources(tag))

        specs = context.plain.specs
        reader = ChunkReader(context.call, specs, self.open_file, self.has_offsets, use.reads_ahead, failed)
        check.counts[self] = lambda: reader.count
        check.clocks[self] = lambda: reader.seconds
        return reader.carried(check.feeds)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        edited.check_record(self, saved)
        return rerun.start(saved, functools.partial(self._now, rerun, saved, scope))

    def _now(self, rerun: Rerun, saved: Element, scope: Scope) -> Now:
        file = tags.sources(saved.tag)[0].file
        if file is None or file in rerun.unchanged_files or saved.position is None:
            return Now(saved, State.IN_PLACE, is_from_file=True)

        def read() -> dict[Element, Now]:
            own = [record for record in rerun.records if record.position and record.position.kind in self.methods]
            own = [record for record in own if tags.sources(record.tag)[0].file == file]
            reader = scope.outer.real(self.call.changed(filenames=tf.constant(os.fsencode(file))))
            return present.in_file(own, Stream(reader.run(), self.specs))

        return rerun.lookup.once((self, file), read)[saved]

    def selection(self) -> list[str]:
        return [f"{self.call.site.method}({name}={text})" for name, text in selection.settings(self.call).items()]

    def listed_files(self) -> list[Any]:
        return [self.call["filenames"]]

    def _files(self, walk: Walk) -> list[bytes]:
        return tf.reshape(walk.real(self)["filenames"], [-1]).numpy().tolist()

    def _cursor(self, walk: Walk, name: bytes) -> FileCursor:
        call = walk.real(self)
        return walk.lookup.once((self, name), lambda: FileCursor(call, self.specs, self.open_file(call, name)))

    def _wanted_record(self, walk: Walk, name: bytes) -> tuple[Seen, int] | None:
        """With its position in its file."""
        file = self.open_file(walk.real(self), name)
        number = walk.names.wanted.number
        shown = os.fsdecode(name)
        if number is None:
            raise UsageError(f"{shown} is read {file.unit} by {file.unit}; give one of them, as in {shown}:1")
        position = file.position_of(number)
        cursor = self._cursor(walk, name)
        source = f"{shown}, {file.unit} {number}"
        if position is not None and (tensors := cursor.record(position).tensors) is not None:
            return Seen(tensors, None, source=source), position
        if position is not None and (failure := cursor.first_error(position, position + 1)):
            return Seen([], None, source=source).failed(messages.first_line(failure[2])), position
        count = length_of(cursor.stream())
        walk.names.misses[f"{self.label.brief} reads {count:,} {file.unit}s of {shown}, {file.counting}"] = None
        return None

    def follow(self, walk: Walk) -> Iterator[Seen]:
        files = self._files(walk)
        outer = walk.outer
        found = walk.names.positions_in(files)
        if not found and outer is not None and outer.source and not outer.awaits_reader:
            yield from walk.numbered(pulled(walk.copy(self)), outer)
        for at in found:
            if (record := self._wanted_record(walk, files[at])) is None:
                continue

            def find(limit: int, earlier: list[bytes] = files[:at], position: int = record[1]) -> int:
                return position + sum(length_of(self._cursor(walk, name).stream()) for name in earlier)

            yield dataclasses.replace(record[0], place=Place(functools.cache(find)), stops=outer.stops if outer else ())


def _text(call: Call, argument: str) -> bytes:
    return tf.constant(call.known(argument), tf.string).numpy()


class TFRecordDataset(Reader):
    methods = ("TFRecordDataset",)
    has_offsets = True

    @staticmethod
    def open_file(call: Call, name: bytes) -> RecordFile:
        return BinaryFile(name, first_offset=0, overhead=tfrecord.OVERHEAD)


class FixedLengthRecordDataset(Reader):
    methods = ("FixedLengthRecordDataset",)
    has_offsets = True

    @staticmethod
    def open_file(call: Call, name: bytes) -> RecordFile:
        return BinaryFile(name, first_offset=int(call["header_bytes"]), overhead=0)


class TextLineDataset(Reader):
    methods = ("TextLineDataset",)

    @staticmethod
    def open_file(call: Call, name: bytes) -> RecordFile:
        return TextFile(name, lines.text_lines(name, _text(call, "compression_type")))


class _CsvFile(TextFile):
    def failure(self, error: Exception) -> ReadFailure:
        if messages.is_about_csv_header(error):
            return ReadFailure(tags.source("line", 0, self.name), goes_on=True)
        if messages.is_about_csv_record(error):
            return ReadFailure(None, goes_on=True)
        return super().failure(error)


class CsvDataset(Reader):
    methods = ("CsvDataset",)
    shards_alike_with_ids = False

    def reads_on_after(self, error: Exception) -> bool:
        return messages.is_about_csv_record(error)

    @staticmethod
    def open_file(call: Call, name: bytes) -> RecordFile:
        is_quoted = bool(call.known("use_quote_delim"))
        starts = lines.csv_lines(name, _text(call, "compression_type"), _text(call, "field_delim"), is_quoted)
        if call.known("header"):
            starts = itertools.islice(starts, 1, None)
        return _CsvFile(name, starts)
