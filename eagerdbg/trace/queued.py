"""Reads a file together with its queue, which has what a running or killed process has not yet written to it.

`_native/queue.c` writes the queue: a head with the offset at which the file will end, and then a ring of bytes.
"""

import contextlib
import io
from pathlib import Path
from typing import Any, BinaryIO

_HEAD = 4096
_END_BYTES = 8


def queue_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.queue")


def _offsets_in(queue: BinaryIO) -> range:
    """Those that the ring has room for. It holds the ones that the file lacks."""
    end = int.from_bytes(queue.read(_END_BYTES), "little", signed=True)
    capacity = queue.seek(0, io.SEEK_END) - _HEAD
    return range(end - capacity, end)


def size_of(path: Path) -> int:
    offsets = range(0)
    with contextlib.suppress(FileNotFoundError), open(queue_of(path), "rb", buffering=0) as queue:
        offsets = _offsets_in(queue)
    size = path.stat().st_size
    return offsets.stop if size in offsets else size


def _queued_bytes(path: Path, offset: int, most: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(queue_of(path), "rb", buffering=0) as queue:
        offsets = _offsets_in(queue)
        if offset in offsets:
            queue.seek(_HEAD + offset % len(offsets))
            return queue.read(min(most, offsets.stop - offset))
    return b""


class _WithQueue(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        if count := super().readinto(buffer):
            return count
        queued = _queued_bytes(Path(str(self.name)), self.tell(), len(buffer))
        # A place in the ring is used again only once its bytes are in the file.
        if count := super().readinto(buffer):
            return count
        buffer[: len(queued)] = queued
        self.seek(len(queued), io.SEEK_CUR)
        return len(queued)


def open_whole(path: Path, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> BinaryIO:
    """For `seek` from the start, and `read` with a size."""
    return io.BufferedReader(_WithQueue(path), buffer_size)
