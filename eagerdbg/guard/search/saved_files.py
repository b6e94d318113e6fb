"""Writes the files that lie beside a fault's trace, and says what has become of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from eagerdbg._tf import messages
from eagerdbg.errors import EagerdbgError
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.views import summary


def _reason(error: Exception) -> str:
    if isinstance(error, EagerdbgError):
        return str(error)
    return getattr(error, "strerror", None) or messages.first_line(error)


@dataclass(frozen=True)
class SavedFiles:
    #: None if not even the trace could be written.
    path: Path | None
    #: What to tell the user.
    lines: list[str]
    brief: list[str]
    #: The command that goes on from there.
    command: str = "why"

    def keep_with(self, error: BaseException) -> None:
        vars(error)["_eagerdbg_files"] = self

    @staticmethod
    def kept_with(error: BaseException | None) -> "SavedFiles | None":
        return getattr(error, "_eagerdbg_files", None)

    @classmethod
    def written(
        cls,
        path: Path | None,
        writers: Mapping[str, Callable[[Path], str | None]],
        dump_dir: DumpDir,
        what: str,
        aside: str = "",
    ) -> "SavedFiles":
        """`what` begins the sentence that says where they all are. A writer may give the command."""
        if path is None:
            return cls(None, ["Nothing was saved"], ["nothing was saved"])
        lost = []
        command = "why"
        for name, write in writers.items():
            try:
                command = write(path / name) or command
            except Exception as error:  # The finding matters more than any of these.
                lost.append(f"{name} was not saved: {_reason(error)}")
        place = summary.short_path(dump_dir.publish(path))
        if lost:
            lines = [f"The trace is in {place}", *lost]
            return cls(path, lines, lines, command)
        return cls(path, [f"{what} in {place}{aside}"], [f"saved in {place}"], command)
