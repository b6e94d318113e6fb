"""The TFRecord framing: length, its checksum, data, its checksum."""

import enum
import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google_crc32c import extend

from eagerdbg.errors import TraceError
from eagerdbg.trace import protos, queued

_LENGTH = struct.Struct("<Q")
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
OVERHEAD = _HEADER.size + _CHECKSUM.size
_SEARCH_BLOCK = 1 << 20


def footer(*pieces: Any) -> bytes:
    """The masked checksum of bytes objects or byte arrays, taken together."""
    crc = 0
    for piece in pieces:
        crc = extend(crc, piece)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=4096)
def header(length: int) -> bytes:
    encoded = _LENGTH.pack(length)
    return encoded + footer(encoded)


def frame(data: bytes) -> bytes:
    return header(len(data)) + data + footer(data)


class DamageKind(enum.StrEnum):
    CUT = enum.auto()
    CHECKSUM = enum.auto()
    MALFORMED = enum.auto()


@dataclass(frozen=True)
class Damage:
    """A stretch of a file that could not be read."""

    file: str
    offset: int
    kind: DamageKind = DamageKind.MALFORMED

    def __str__(self) -> str:
        if self.kind is DamageKind.CUT:
            return f"{self.file} is cut short in the record at offset {self.offset}; all before it was read"
        problem = "a bad checksum" if self.kind is DamageKind.CHECKSUM else "a malformed record"
        return f"{self.file} has {problem} at offset {self.offset}; that record was skipped"


def _next_header(file: BinaryIO, start: int, size: int) -> int:
    """The offset of the first valid header from `start` on, or `size`."""
    while start + OVERHEAD <= size:
        file.seek(start)
        block = file.read(_SEARCH_BLOCK + _HEADER.size - 1)
        if len(block) < _HEADER.size:
            break
        lengths = np.ndarray((len(block) - _HEADER.size + 1,), "<u8", block, strides=(1,))
        for at in np.flatnonzero((lengths > 0) & (lengths <= size - start)).tolist():
            if block[at : at + _HEADER.size] == header(int(lengths[at])):
                return start + at
        start += _SEARCH_BLOCK
    return size


class Scanner:
    """Reads a file's intact records from `offset` on, noting the damage that it steps over."""

    def __init__(self, path: Path, offset: int = 0, damage: list[Damage] | None = None) -> None:
        self.path = path
        #: Where a later scan of the same, grown file should start.
        self.offset = offset
        self.damage = [] if damage is None else damage

    def note(self, offset: int, kind: DamageKind = DamageKind.MALFORMED) -> None:
        self.damage.append(Damage(self.path.name, offset, kind))

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with queued.open_whole(self.path, 1 << 18) as file:
            size = queued.size_of(self.path)
            file.seek(self.offset)
            while (start := self.offset) < size:
                head = file.read(_HEADER.size)
                if len(head) < _HEADER.size:
                    return self.note(start, DamageKind.CUT)
                length = _HEADER.unpack(head)[0]
                if head != header(length):
                    self.note(start, DamageKind.CHECKSUM)
                    self.offset = file.seek(_next_header(file, start + 1, size))
                    continue
                if start + length + OVERHEAD > size:
                    return self.note(start, DamageKind.CUT)
                data = file.read(length)
                self.offset = start + length + OVERHEAD
                if file.read(_CHECKSUM.size) == footer(data):
                    yield start, data
                else:
                    self.note(start, DamageKind.CHECKSUM)

    def events(self) -> Iterator[tuple[int, protos.Message]]:
        """The offset and the DebugEvent of each readable record."""
        for offset, data in self:
            try:
                yield offset, protos.DebugEvent.FromString(data)
            except protos.MALFORMED:
                self.note(offset)


def event_at(path: Path, offset: int) -> protos.Message:
    """The DebugEvent at an offset that a scan gave."""
    try:
        with queued.open_whole(path) as file:
            file.seek(offset)
            head = file.read(_HEADER.size)
            length = int.from_bytes(head[: _LENGTH.size], "little")
            if head == header(length) and offset + length + OVERHEAD <= queued.size_of(path):
                data = file.read(length)
                if file.read(_CHECKSUM.size) == footer(data):
                    return protos.DebugEvent.FromString(data)
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from error
    raise TraceError(f"{path} has a bad checksum at offset {offset}: it changed after it was opened")


def mapped(path: Path) -> list[Any]:
    """All records of a file, as byte arrays that are not copied. Raises ValueError on any damage."""
    rest: Any = np.asarray(np.memmap(path, np.uint8, "r"))
    records = []
    while len(rest):
        head = rest[: _HEADER.size].tobytes()
        length = int.from_bytes(head[: _LENGTH.size], "little")
        data = rest[_HEADER.size :][:length]
        rest = rest[_HEADER.size :][length:]
        if head != header(length) or rest[: _CHECKSUM.size].tobytes() != footer(data):
            raise ValueError(f"{path} is damaged")
        records.append(data)
        rest = rest[_CHECKSUM.size :]
    return records
