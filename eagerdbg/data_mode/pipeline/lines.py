"""Finds the line on which each record of a text file starts, counted from 0 as in an editor.

TensorFlow's readers tell no lines, so text is read a second time. Each iterator ends where the lines are in doubt.
"""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages

_CHUNK = 1 << 16
_UNREADABLE = OSError, EOFError, zlib.error, *messages.OP_ERRORS
_WIDE_MARKS = codecs.BOM_UTF16_LE.decode("latin-1"), codecs.BOM_UTF16_BE.decode("latin-1")


class _Bytes(io.RawIOBase):
    """A file on any of TensorFlow's file systems, inflated if it is zlib data."""

    def __init__(self, file: Any, inflate: bool) -> None:
        self._file = file
        self._inflater = zlib.decompressobj() if inflate else None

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


def text_lines(file: bytes, compression: bytes) -> Iterator[int]:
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


def csv_lines(file: bytes, compression: bytes, delimiter: bytes, quoted: bool) -> Iterator[int]:
    """A header counts as a record."""
    if delimiter in b"\r\n":
        return
    whole = _whole_record(delimiter.decode("latin-1"))
    in_quotes = False
    for number, line in enumerate(_lines(file, compression)):
        if not in_quotes:
            yield number
        if quoted and '"' in line:
            in_quotes = not whole.fullmatch(('"' if in_quotes else "") + line.rstrip("\r\n"))
