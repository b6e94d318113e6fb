"""Reads a tfdbg v2 file set's source files and stack frames."""

from collections.abc import Iterable
from pathlib import Path

from eagerdbg.trace.records import Frame
from eagerdbg.trace.tfrecord import Scanner


class CodeFiles:
    def __init__(self, prefix: Path) -> None:
        # Frames come first: in a run still being written, their files are then sure to be there.
        in_frames, in_files = Scanner(Path(f"{prefix}.stack_frames")), Scanner(Path(f"{prefix}.source_files"))
        frames = [event.stack_frame_with_id for _, event in in_frames.events()]
        files = list(in_files.events())
        self.damage = in_frames.damage + in_files.damage
        self.sources = {e.source_file.file_path: tuple(e.source_file.lines) for _, e in files}
        # Frames name their file by position, which says nothing once a record before it is lost.
        first_lost = min((damage.offset for damage in in_files.damage), default=float("inf"))
        paths = dict(enumerate(e.source_file.file_path for offset, e in files if offset < first_lost))
        self._frames: dict[str, Frame] = {}
        for frame in frames:
            place = frame.file_line_col
            self._frames[frame.id] = Frame(paths.get(place.file_index, "<lost>"), place.line, place.func)

    def stack(self, frame_ids: Iterable[str]) -> tuple[Frame, ...]:
        return tuple(self._frames[frame_id] for frame_id in frame_ids if frame_id in self._frames)
