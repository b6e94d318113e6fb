"""Shows a command's output at a prompt, through a pager if it is longer than the screen."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
from typing import Any

from eagerdbg.views import terminal
from eagerdbg.views.output import Output


class _Screen(io.StringIO):
    """Collects output until it is longer than the terminal, and from then on feeds a pager."""

    def __init__(self) -> None:
        super().__init__()
        self._room = shutil.get_terminal_size().lines - 1
        self._command = os.environ.get("PAGER") or next(filter(None, map(shutil.which, ("less", "more"))), None)
        self._pager: Any = None

    def write(self, text: str) -> int:
        if self._pager is not None:
            return self._pager.stdin.write(text)
        self._room -= text.count("\n")
        super().write(text)
        if self._room < 0 and self._command:
            environment = {"LESS": "-RSX", **os.environ}
            self._pager = subprocess.Popen(self._command, shell=True, stdin=subprocess.PIPE, text=True, env=environment)
            self._pager.stdin.write(self.getvalue())
        return len(text)

    def finish(self) -> None:
        if self._pager is None:
            sys.stdout.write(self.getvalue())
            return
        with contextlib.suppress(BrokenPipeError):
            self._pager.stdin.close()
        self._pager.wait()


def show(output: Output, as_json: bool = False) -> None:
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        return terminal.show(output, as_json)
    screen = _Screen()
    try:
        with contextlib.suppress(BrokenPipeError):
            terminal.show(output, as_json, screen, terminal.wants_colour(sys.stdout))
    finally:
        screen.finish()
