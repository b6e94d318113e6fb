"""Reads a tfdbg v2 file set's source files and stack frames."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from eagerdbg.trace import protos
from eagerdbg.trace.records import Frame
from eagerdbg.trace.tfrecord import Damage, Scanner


def read_events(path: Path, damage: list[Damage]) -> Iterator[tuple[int, Any]]:
    """The offset and DebugEvent of each readable record; the others are added to `damage`."""
    scanner = Scanner(path)
    for offset, data in scanner:
        try:
            event = protos.DebugEvent.FromString(data)
        except protos.MALFORMED:
            scanner.note(offset, "malformed")
        else:
            yield offset, event
    damage.extend(scanner.damage)


class CodeFiles:
    def __init__(self, prefix: Path) -> None:
        self.damage: list[Damage] = []
        # Frames come first: in a run still being written, their files are then sure to be there.
        frames = [e.stack_frame_with_id for _, e in read_events(Path(f"{prefix}.stack_frames"), self.damage)]
        lost: list[Damage] = []
        files = list(read_events(Path(f"{prefix}.source_files"), lost))
        self.damage += lost
        self.sources = {e.source_file.file_path: tuple(e.source_file.lines) for _, e in files}
        # Frames name their file by position, which says nothing once a record before it is lost.
        first_lost = min((damage.offset for damage in lost), default=float("inf"))
        paths = dict(enumerate(e.source_file.file_path for offset, e in files if offset < first_lost))
        self._frames = {
            frame.id: Frame(paths.get(place.file_index, "<lost>"), place.line, place.func)
            for frame in frames
            for place in [frame.file_line_col]
        }

    def stack(self, frame_ids: Iterable[str]) -> tuple[Frame, ...]:
        return tuple(self._frames[frame_id] for frame_id in frame_ids if frame_id in self._frames)
