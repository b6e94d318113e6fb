"""Finds out whether anyone can answer a prompt, so that an unattended program never waits for ever."""

import contextlib
import functools
import os
import select
import sys
from dataclasses import dataclass
from typing import Any

from eagerdbg._python import notebook

#: How long a pipe may stay silent before its first line. One that has sent a line has someone behind it.
_PATIENCE_SECONDS = 2.0


@dataclass
class _Script:
    """Standard input, where it is a pipe or a file of commands."""

    stream: Any
    heard: bool = False
    ended: bool = False
    line: str = ""

    def _is_ready(self, seconds: float) -> bool:
        try:
            return bool(select.select([self.stream], [], [], seconds)[0])
        except (OSError, ValueError, TypeError):  # Text in memory is always ready. On Windows, pipes cannot be polled.
            return not hasattr(self.stream, "buffer") or self.stream.seekable()

    def read_ahead(self, wait: bool) -> None:
        if self.line or self.ended:
            return
        try:
            if (wait and self.heard) or self._is_ready(_PATIENCE_SECONDS if wait else 0):
                self.line = self.stream.readline()
            elif not wait:
                return
        except (OSError, ValueError, AttributeError):  # Closed, absent, or captured by a test runner.
            pass
        self.heard, self.ended = True, not self.line


#: What has been read ahead lasts until the program replaces its standard input.
_script_for = functools.lru_cache(maxsize=1)(_Script)


def _current_script() -> _Script:
    if notebook.shell() is not None or _is_terminal():
        return _Script(None, ended=True)
    return _script_for(sys.stdin)


def _is_terminal() -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return sys.stdin.isatty()
    return False


def is_interactive() -> bool:
    """Whether `input()` asks a person."""
    if (shell := notebook.shell()) is not None:
        return bool(getattr(shell.kernel, "_allow_stdin", False))
    if not _is_terminal():
        return "PYCHARM_HOSTED" in os.environ  # Its console is a pipe.
    # A background job that reads its terminal gets suspended.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return True


def is_attended(wait: bool = True) -> bool:
    """Whether a person or a script may answer. Without `wait`, a pipe that is silent so far counts as one."""
    if is_interactive():
        return True
    script = _current_script()
    script.read_ahead(wait and not script.heard)
    return not script.ended


def scripted_line() -> str | None:
    """The next line where no person is typing; None if none is coming."""
    script = _current_script()
    script.read_ahead(wait=True)
    line, script.line = script.line, ""
    return line or None
