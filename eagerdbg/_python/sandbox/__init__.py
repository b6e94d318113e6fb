"""Runs a program so that it changes none of the user's files."""

import contextlib
import multiprocessing.util
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from eagerdbg._python.patches import Patches
from eagerdbg._python.sandbox import macos
from eagerdbg._python.sandbox.overlay import Stopped
from eagerdbg._python.sandbox.processes import Unavailable

__all__ = ["Sandbox", "Stopped", "Unavailable", "opened", "redirects_writes", "settle_in"]
_ENDINGS = "SIGTERM", "SIGHUP", "SIGQUIT"


def redirects_writes() -> bool:
    """If not, a write fails with a permission error."""
    return sys.platform == "linux"


class Sandbox:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        #: The one folder that the program really writes to.
        self.shared = scratch / "shared"
        self.shared.mkdir()

    def run(self, command: Sequence[str], stdout: int | None = None) -> int:
        """Gives the exit status as `subprocess` does. Raises Unavailable before it starts, or Stopped on its way."""
        if sys.platform == "linux":
            from eagerdbg._python.sandbox import linux

            return linux.run(command, self._scratch, self.shared, stdout)
        if sys.platform == "darwin":
            return macos.run(command, self._scratch, self.shared, stdout)
        raise Unavailable(f"that takes Linux or macOS, and this is {sys.platform}")


def _exit(number: int, frame: object) -> NoReturn:
    raise SystemExit(128 + number)


@contextlib.contextmanager
def opened() -> Iterator[Sandbox]:
    """A sandbox in a private temporary folder, which is removed also if this process is told to end."""
    with Patches() as patches:
        for number in signal.Signals:
            if number.name in _ENDINGS and signal.getsignal(number) is signal.SIG_DFL:
                patches.on_undo(signal.signal, number, signal.signal(number, _exit))
        with tempfile.TemporaryDirectory(prefix="eagerdbg-") as scratch:
            yield Sandbox(Path(scratch).resolve())


def _change_folder(chdir: Callable[[Any], None], path: Any) -> None:
    if isinstance(path, int):
        return chdir(path)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return chdir(fd)
    finally:
        os.close(fd)


def settle_in(shared: Path, patches: Patches) -> None:
    """For Python inside a sandbox: does without the two calls that a supervisor cannot make for another process.

    It changes into a folder by a descriptor, and has the sockets of `multiprocessing` in the shared folder.
    """
    patches.wrap(os, "chdir", _change_folder)
    with Patches().set(tempfile, "tempdir", str(shared)):
        multiprocessing.util.get_temp_dir()
