"""Twins of the file readers. Python steps TensorFlow's own reader, so that an error is known by its record."""

import contextlib
import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import tensorflow as tf

from eagerdbg._tf.recipes import Recipe
from eagerdbg.data_mode import cursors
from eagerdbg.data_mode.node import Node
from eagerdbg.data_mode.rule import Context, Rule, with_tag
from eagerdbg.data_mode.stage import Stage
from eagerdbg.trace import tags, tfrecord

__tracebackhide__ = True

_CHUNK = 1 << 16
_BAD_HEADER = "Can't read header of file"


def _value(argument: Any) -> Any:
    value = tf.get_static_value(argument) if tf.is_tensor(argument) else argument
    return tf.compat.as_str(value) if isinstance(value, bytes) else value


class _Bytes(io.RawIOBase):
    """A file on any of TensorFlow's file systems, inflated if it is zlib data."""

    def __init__(self, file: Any, inflate: bool) -> None:
        self._file, self._inflater = file, zlib.decompressobj() if inflate else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._inflater is None:
            data = self._file.read(len(buffer))
        else:
            data = b""
            while not data and (raw := self._inflater.unconsumed_tail or self._file.read(_CHUNK)):
                data = self._inflater.decompress(raw, len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _csv_lines(file: bytes, arguments: dict[str, Any]) -> Iterator[int]:
    """The line on which each record starts. It ends early where a malformed quote leaves that in doubt."""
    compression = _value(arguments["compression_type"])
    quoting: Any = csv.QUOTE_MINIMAL if _value(arguments["use_quote_delim"]) else csv.QUOTE_NONE
    problems = csv.Error, OSError, EOFError, zlib.error, tf.errors.OpError
    with contextlib.suppress(*problems), tf.io.gfile.GFile(file, "rb") as raw:
        data: Any = io.BufferedReader(_Bytes(raw, compression == "ZLIB"), _CHUNK)
        text = io.TextIOWrapper(gzip.open(data) if compression == "GZIP" else data, "latin-1", newline="")  # noqa: SIM115
        reader = csv.reader(text, delimiter=_value(arguments["field_delim"]), quoting=quoting, strict=True)
        if _value(arguments["header"]):
            next(reader, None)
        yield reader.line_num
        for _ in reader:
            yield reader.line_num


def _read(stage: Stage, recipe: Recipe, file: bytes) -> Iterator[cursors.Item]:
    kind, arguments = stage.kind, recipe.arguments
    lines: Iterator[int] = _csv_lines(file, arguments) if kind == "CsvDataset" else itertools.count()
    is_text = kind in ("CsvDataset", "TextLineDataset")
    offset = int(_value(arguments.get("header_bytes")) or 0)
    pull = recipe.build(filenames=file).open()
    for index in itertools.count():
        line = next(lines, None) if is_text else None
        tag = (
            tags.source("record", index, file, None if is_text else offset)
            if line is None
            else tags.source("line", line, file)
        )
        started = perf_counter()
        try:
            tensors = pull()
        except tf.errors.OutOfRangeError:
            return
        except tf.errors.OpError as error:
            if isinstance(error, tf.errors.NotFoundError | tf.errors.PermissionDeniedError):
                tag = tags.source("file", file=file)
            elif _BAD_HEADER in error.message:
                # The record that was asked for is still to come.
                tag, lines = tags.source("line", 0, file), itertools.chain([] if line is None else [line], lines)
            stage.blame(error, index, tag)
            yield error
            # Only a CSV reader can go on to the next record.
            if kind == "CsvDataset" and isinstance(error, tf.errors.InvalidArgumentError):
                continue
            return
        finally:
            stage.spent(perf_counter() - started)
        stage.outermost.read += 1
        if not is_text:
            offset += len(tensors[0].numpy()) + (tfrecord.OVERHEAD if kind == "TFRecordDataset" else 0)
        yield [*tensors, tf.constant(tag)]


def _reader(context: Context) -> Node:
    stage, recipe = context.stage, context.built.recipe
    files = tf.convert_to_tensor(recipe.arguments["filenames"], tf.string)
    recipe = Recipe(recipe.builder, {**recipe.arguments, "filenames": None})
    if recipe.is_symbolic():
        return context.node(lambda: with_tag(context.plain, tags.unknown("the reader's settings are symbolic")))

    def start(arguments: list[Any]) -> Iterator[cursors.Item]:
        for file in tf.reshape(arguments[0], [-1]).numpy():
            yield from _read(stage, recipe, file)

    return context.node(lambda: cursors.stream_from(stage, start, [files], context.tagged_specs))


RULES: dict[str, Rule] = dict.fromkeys(
    ["TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset", "CsvDataset"], _reader
)
