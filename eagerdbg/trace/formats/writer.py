"""Appends records to one tfdbg v2 file set."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from eagerdbg.trace import folders, layout, protos, queued, tfrecord
from eagerdbg.trace.records import Frame

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
# The most that every system takes in one call.
_MAX_PIECES = 1024
_COPY_BYTES = 1 << 20


def _utf8(text: str) -> str:
    """File names can hold bytes that are not UTF-8, which protobuf refuses."""
    return text.encode(errors="backslashreplace").decode()


class Queue:
    """A quicker way to append than by `write`. This one takes nothing; the native core has one that does.

    The OSError of a record may come with a later call.
    """

    def append(self, record: bytes, /) -> bool:
        """Takes one framed record. False if the caller has to write it, for which the file is then ready."""
        return False

    def flush(self) -> None:
        """Wait until the file has all. The caller may then change it."""

    def close(self) -> None:
        """What the file does not take stays in the queue, where readers find it."""


class FileSetWriter:
    """Every record goes to the operating system at once, so a killed process loses nothing.

    Not thread-safe. Methods raise OSError when the disk refuses.
    """

    def __init__(self, prefix: Path, tensorflow_version: str, run: dict[str, Any] | None) -> None:
        self.host = socket.gethostname()
        self.prefix = prefix
        self.folder = prefix.parent
        self.size = 0
        #: Of the file of ops.
        self.queue = Queue()
        self._files: dict[str, int] = {}
        self._source_ids: dict[str, int] = {}
        self._frame_ids: dict[Frame, str] = {}
        self._device_ids: dict[str, int] = {}
        try:
            # The metadata comes last: a reader that finds it finds all six files.
            for suffix in layout.SUFFIXES:
                self._files[suffix] = os.open(f"{prefix}.{suffix}", _FLAGS, 0o666)
            metadata = {
                "tensorflow_version": tensorflow_version,
                "file_version": "debug.Event:1",
                "tfdbg_run_id": _utf8(prefix.parent.name),
            }
            # Without `run` the files pass for TensorFlow's own, and hold none of our fields.
            body = "" if run is None else json.dumps({"format": layout.FORMAT_VERSION, **run})
            self._message("metadata", debug_metadata=metadata, event_kind="run", event_body=body)
        except OSError:
            self.close()
            raise

    def queue_ops(self, new_queue: Callable[[int, Path, int], Queue], capacity: int) -> None:
        """One who appends to the queue by itself has to add to `size`."""
        path = queued.queue_of(Path(f"{self.prefix}.execution").absolute())
        self.queue = new_queue(self._files["execution"], path, capacity)

    def append(self, suffix: str, data: bytes) -> None:
        """Append a framed record to one of the files."""
        if suffix == "execution" and self.queue.append(data):
            self.size += len(data)
        else:
            self._write(suffix, data)

    def _write(self, suffix: str, data: bytes) -> None:
        file = self._files[suffix]
        written = os.write(file, data)
        while written < len(data):
            written += os.write(file, memoryview(data)[written:])
        self.size += written

    def append_pieces(self, suffix: str, pieces: list[bytes]) -> None:
        """Append one record that is in pieces."""
        self.queue.flush()
        written = 0
        if hasattr(os, "writev") and len(pieces) <= _MAX_PIECES:
            written = os.writev(self._files[suffix], pieces)
            self.size += written
        if written < sum(map(len, pieces)):
            self._write(suffix, b"".join(pieces)[written:])

    def _message(self, suffix: str, **fields: Any) -> None:
        event = protos.DebugEvent(wall_time=time.time(), **fields)
        self.append(suffix, tfrecord.frame(event.SerializeToString()))

    def event(self, kind: str, body: Any, event_id: int = 0) -> None:
        self._message("graphs", event_kind=kind, event_id=event_id, event_body=json.dumps(body, default=vars))

    def values(self, serial: int, fields: bytes) -> None:
        """Add encoded values to an op that has been written."""
        event = protos.DebugEvent(wall_time=time.time(), event_kind=layout.VALUES_EVENT, event_id=serial)
        self.append("graphs", tfrecord.frame(event.SerializeToString() + fields))

    def keep_only(self, suffix: str, stretches: Iterable[tuple[int, int]]) -> None:
        """Replace a file by these stretches of it, each given by its start and its end. Its descriptor stays."""
        path = Path(f"{self.prefix}.{suffix}")
        self.queue.flush()
        old_size = path.stat().st_size
        try:
            with folders.replacing(path) as partial, path.open("rb") as old, partial.open("wb") as new:
                for start, end in stretches:
                    old.seek(start)
                    for offset in range(start, end, _COPY_BYTES):
                        new.write(old.read(min(_COPY_BYTES, end - offset)))
        finally:
            with path.open("a+b") as reopened:
                os.dup2(reopened.fileno(), self._files[suffix], inheritable=False)
            self.size += path.stat().st_size - old_size

    def knows_source(self, path: str) -> bool:
        return path in self._source_ids

    def add_source(self, path: str, lines: Iterable[str]) -> None:
        source = {"file_path": _utf8(path), "host_name": self.host, "lines": map(_utf8, lines)}
        self._message("source_files", source_file=source)
        self._source_ids[path] = len(self._source_ids)

    def frame_ids(self, frames: Sequence[Frame]) -> list[str]:
        """The ids of frames whose files have been added."""
        for frame in frames:
            if frame not in self._frame_ids:
                frame_id = f"{len(self._frame_ids):x}"
                file_index = self._source_ids[frame.file]
                place = {"file_index": file_index, "line": frame.line, "func": _utf8(frame.function)}
                self._message("stack_frames", stack_frame_with_id={"id": frame_id, "file_line_col": place})
                self._frame_ids[frame] = frame_id
        return [self._frame_ids[frame] for frame in frames]

    def device_id(self, name: str) -> int:
        if name not in self._device_ids:
            device_id = len(self._device_ids) + 1
            self._message("graphs", debugged_device={"device_name": name, "device_id": device_id})
            self._device_ids[name] = device_id
        return self._device_ids[name]

    def close(self) -> None:
        self.queue.close()
        while self._files:
            os.close(self._files.popitem()[1])
