"""Catches what C libraries write to file descriptor 2."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable

from eagerdbg._python.patches import Patches


def _is_on_descriptor_2() -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return sys.stderr.fileno() == 2
    return False


def written_by(action: Callable[[], object]) -> list[bytes]:
    """The lines that are written during a short action, by any thread. They do not reach the real stderr."""
    with tempfile.TemporaryFile(buffering=0) as file, Patches() as patches:
        real = os.dup(2)
        patches.on_undo(os.close, real)
        patches.on_undo(os.dup2, real, 2)
        os.dup2(file.fileno(), 2)
        action()
        patches.undo()
        file.seek(0)
        return file.read().splitlines(keepends=True)


class NativeStderr:
    """Until `patches` are undone, it goes to the file at `path`. Python's own `sys.stderr` goes where it did."""

    def __init__(self, patches: Patches) -> None:
        self.path = os.path.join(patches.enter_context(tempfile.TemporaryDirectory(prefix="eagerdbg-")), "stderr")
        self._writer = patches.enter_context(open(self.path, "ab", buffering=0))  # noqa: SIM115
        self._reader = patches.enter_context(open(self.path, "rb", buffering=0))  # noqa: SIM115
        self._real = os.dup(2)
        patches.on_undo(os.close, self._real)
        if _is_on_descriptor_2():
            sys.stderr.flush()
            own = open(self._real, "w", 1, sys.stderr.encoding, "backslashreplace", closefd=False)  # noqa: SIM115
            patches.set(sys, "stderr", patches.enter_context(own))
        os.dup2(self._writer.fileno(), 2)
        patches.on_undo(os.dup2, self._real, 2)

    def new_lines(self) -> list[bytes]:
        return self._reader.read().splitlines(keepends=True)

    def pass_on(self, line: bytes) -> None:
        os.write(self._real, line)

    def empty(self) -> None:
        self._writer.truncate(0)
        self._reader.seek(0)
