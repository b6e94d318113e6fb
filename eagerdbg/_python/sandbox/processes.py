"""Starts a process that can be ended together with all that it has started."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence


class Unavailable(Exception):
    """This machine cannot keep a program from the user's files. The message says why."""


def end(process: "subprocess.Popen[bytes]") -> None:
    # macOS answers with EPERM where only zombies are left.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def started(command: Sequence[str], stdout: int | None, fds: Sequence[int] = ()) -> Iterator["subprocess.Popen[bytes]"]:
    process = subprocess.Popen(command, stdout=stdout, pass_fds=fds, start_new_session=True)
    try:
        yield process
    finally:
        end(process)
