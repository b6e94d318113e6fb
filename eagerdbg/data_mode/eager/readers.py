"""Twins of the file readers. Python steps TensorFlow's own reader, so that an error is known by its record."""

import itertools
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import recipes
from eagerdbg._tf.data.recipes import Recipe
from eagerdbg.data_mode.eager import cursors
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.rule import Context, Rule, with_tag
from eagerdbg.data_mode.stages import lines
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags, tfrecord

__tracebackhide__ = True


def _value(argument: Any) -> Any:
    return tf.get_static_value(argument) if tf.is_tensor(argument) else argument


def _text(argument: Any) -> bytes:
    return b"" if argument is None else tf.constant(_value(argument), tf.string).numpy()


class _Position:
    """The record that the reader of one file is about to read."""

    def __init__(self, kind: str, arguments: dict[str, Any], file: bytes) -> None:
        self._kind, self._file = kind, file
        self.index = 0
        self._offset: int | None = None
        self._lines: Iterator[int] = iter(())
        compression = _text(arguments["compression_type"])
        if kind == "TextLineDataset":
            self._lines = lines.of_text(file, compression)
        elif kind == "CsvDataset":
            delimiter, quoted = _text(arguments["field_delim"]), bool(_value(arguments["use_quote_delim"]))
            starts = lines.of_csv(file, compression, delimiter, quoted)
            self._lines = itertools.islice(starts, 1 if _value(arguments["header"]) else 0, None)
        else:
            self._offset = int(_value(arguments.get("header_bytes")) or 0)
        self._line = next(self._lines, None)

    def tag(self) -> bytes:
        if self._line is None:
            return tags.source("record", self.index, self._file, self._offset)
        return tags.source("line", self._line, self._file)

    def advance(self, record: Any = None) -> None:
        self.index += 1
        self._line = next(self._lines, None)
        if self._offset is not None:
            self._offset += len(record.numpy()) + (tfrecord.OVERHEAD if self._kind == "TFRecordDataset" else 0)

    def after_error(self, error: Exception) -> tuple[bytes, bool]:
        """The source of the error, and whether the reader can go on. Only a CSV reader can."""
        if self._kind == "CsvDataset" and messages.is_about_csv_header(error):
            return tags.source("line", 0, self._file), True
        if self._kind == "CsvDataset" and messages.is_about_csv_record(error):
            tag = self.tag()
            self.advance()
            return tag, True
        # Text is inflated a buffer at a time, so damage shows at some line before the one that it is in.
        unopened = tf.errors.NotFoundError | tf.errors.PermissionDeniedError | UnicodeDecodeError
        if self._offset is None or isinstance(error, unopened):
            return tags.source("file", file=self._file), False
        return self.tag(), False


def _read(stage: Stage, recipe: Recipe, file: bytes) -> Iterator[cursors.Item]:
    pull = recipe.build(filenames=file).open()
    position = _Position(stage.kind, recipe.arguments, file)
    goes_on = True
    while goes_on:
        started, index = perf_counter(), position.index
        item: cursors.Item
        try:
            tensors = pull()
        except tf.errors.OutOfRangeError:
            return
        except messages.OP_ERRORS as error:
            tag, goes_on = position.after_error(error)
            stage.blame(error, index, tag)
            item = error
        else:
            stage.outermost.read += 1
            item = [*tensors, tf.constant(position.tag())]
            position.advance(tensors[0])
        finally:
            stage.spent(perf_counter() - started)
        yield item


def _reader(context: Context) -> Node:
    stage, recipe = context.stage, recipes.reader_recipe(context.built)
    files = tf.convert_to_tensor(context.built["filenames"], tf.string)
    if recipe.is_symbolic():
        return context.node(lambda: with_tag(context.plain, tags.unknown("the reader's settings are symbolic")))

    def start(arguments: list[Any]) -> Iterator[cursors.Item]:
        for file in tf.reshape(arguments[0], [-1]).numpy():
            yield from _read(stage, recipe, file)

    return context.node(lambda: cursors.stream_from(stage, start, [files], context.tagged_specs))


RULES: dict[str, Rule] = dict.fromkeys(
    ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CsvDataset"], _reader
)
