"""Finds where each record of a file reader starts: its offset, or its line, counted from 0 as in an editor.

TensorFlow's readers tell no lines, so text is read a second time. Each iterator ends where the lines are in doubt.
"""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.types import TfTensor
from eagerdbg.trace import tags, tfrecord

_CHUNK = 1 << 16
_UNREADABLE = OSError, EOFError, zlib.error, *messages.OP_ERRORS
_WIDE_MARKS = codecs.BOM_UTF16_LE.decode("latin-1"), codecs.BOM_UTF16_BE.decode("latin-1")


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


def _lines(file: bytes, compression: bytes) -> Iterator[str]:
    """Each line with its LF, CRLF or CR, one character to a byte."""
    with contextlib.suppress(*_UNREADABLE), tf.io.gfile.GFile(file, "rb") as raw:
        data: Any = io.BufferedReader(_Bytes(raw, compression == b"ZLIB"), _CHUNK)
        text = io.TextIOWrapper(gzip.open(data) if compression == b"GZIP" else data, "latin-1", newline="")  # noqa: SIM115
        first = text.readline()
        # The readers cut UTF-16 and UTF-32 in the middle of characters, so their records are not lines.
        if first and not first.startswith(_WIDE_MARKS) and "\0" not in first:
            yield first
            yield from text


def _text_lines(file: bytes, compression: bytes) -> Iterator[int]:
    """TextLineDataset ends a record at LF alone and leaves out every CR, so a record can span lines."""
    begun = False
    for number, line in enumerate(_lines(file, compression)):
        if not begun and line != "\r":
            begun = True
            yield number
        if line.endswith("\n"):
            begun = False


def _whole_record(delimiter: str) -> re.Pattern[str]:
    """Matches a line that does not end inside quotes.

    CsvDataset fails a record that has a stray quote, but reads on to its end: a quote opens a field only as its
    first character, and closes it only before a delimiter or a line break. Python's csv module parts from that.
    """
    between = re.escape(delimiter)
    field = rf'(?:"[^"]*(?:"[^{between}][^"]*)*"|(?!")[^{between}]*)'
    return re.compile(f"{field}(?:{between}{field})*")


def _csv_lines(file: bytes, compression: bytes, delimiter: bytes, quoted: bool) -> Iterator[int]:
    """A header counts as a record."""
    if delimiter in b"\r\n":
        return
    whole, in_quotes = _whole_record(delimiter.decode("latin-1")), False
    for number, line in enumerate(_lines(file, compression)):
        if not in_quotes:
            yield number
        if quoted and '"' in line:
            in_quotes = not whole.fullmatch(('"' if in_quotes else "") + line.rstrip("\r\n"))


def _value(argument: Any) -> Any:
    return tf.get_static_value(argument) if tf.is_tensor(argument) else argument


def _text(argument: Any) -> bytes:
    return b"" if argument is None else tf.constant(_value(argument), tf.string).numpy()


class RecordPosition:
    """The record that the reader of one file is about to read."""

    def __init__(self, kind: Kind, arguments: dict[str, Any], file: bytes) -> None:
        self._kind, self._file = kind, file
        self.index = 0
        self._offset: int | None = None
        self._lines: Iterator[int] = iter(())
        compression = _text(arguments["compression_type"])
        if kind is Kind.TextLineDataset:
            self._lines = _text_lines(file, compression)
        elif kind is Kind.CsvDataset:
            delimiter, quoted = _text(arguments["field_delim"]), bool(_value(arguments["use_quote_delim"]))
            starts = _csv_lines(file, compression, delimiter, quoted)
            self._lines = itertools.islice(starts, 1 if _value(arguments["header"]) else 0, None)
        else:
            self._offset = int(_value(arguments.get("header_bytes")) or 0)
        self.line = next(self._lines, None)

    def tag(self) -> bytes:
        if self.line is None:
            return tags.source("record", self.index, self._file, self._offset)
        return tags.source("line", self.line, self._file)

    def advance(self, record: TfTensor = None) -> None:
        self.index += 1
        self.line = next(self._lines, None)
        if self._offset is not None:
            self._offset += len(record.numpy()) + (tfrecord.OVERHEAD if self._kind is Kind.TFRecordDataset else 0)

    def go_to(self, index: int, offset: int) -> None:
        """Skip ahead. The `offset` counts only in a binary file."""
        if self._offset is not None:
            self.index, self._offset = index, offset
        while self.index < index:
            self.advance()

    def after_error(self, error: Exception) -> tuple[bytes, bool]:
        """The source of the error, and whether the reader can go on. Only a CSV reader can."""
        if self._kind is Kind.CsvDataset and messages.is_about_csv_header(error):
            return tags.source("line", 0, self._file), True
        if self._kind is Kind.CsvDataset and messages.is_about_csv_record(error):
            tag = self.tag()
            self.advance()
            return tag, True
        # Text is inflated a buffer at a time, so damage shows at some line before the one that it is in.
        unopened = tf.errors.NotFoundError | tf.errors.PermissionDeniedError | UnicodeDecodeError
        if self._offset is None or isinstance(error, unopened):
            return tags.source("file", file=self._file), False
        return self.tag(), False
