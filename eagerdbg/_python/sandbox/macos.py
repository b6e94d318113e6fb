"""Runs a command on macOS, whose sandbox can refuse a write but cannot redirect it."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from eagerdbg._python.sandbox import processes
from eagerdbg._python.sandbox.processes import Unavailable

_PROFILE = """
(version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath (param "SHARED")))
(allow file-write-data (literal "/dev/null") (regex #"^/dev/(fd/|tty|dtracehelper)"))
(deny network-outbound)
(allow network-outbound (subpath (param "SHARED")))
"""


def run(command: Sequence[str], scratch: Path, shared: Path, stdout: int | None) -> int:
    program = shutil.which("sandbox-exec")
    if program is None:
        raise Unavailable("there is no sandbox-exec")
    confined = [program, "-D", f"SHARED={shared}", "-p", _PROFILE]
    # Apple calls the program deprecated, so it has to show that it still works.
    allowed = shared / "allowed"
    forbidden = scratch / "forbidden"
    probe = f"exec 2>/dev/null; touch {shlex.quote(str(allowed))} {shlex.quote(str(forbidden))}"
    with processes.started([*confined, "/bin/sh", "-c", probe], stdout) as process:
        process.wait()
    if forbidden.exists() or not allowed.exists():
        raise Unavailable("sandbox-exec does not confine a program as asked")
    os.unlink(allowed)
    with processes.started([*confined, "/usr/bin/env", f"TMPDIR={shared}", *command], stdout) as process:
        return process.wait()
