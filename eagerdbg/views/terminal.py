"""Writes to a terminal or a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from eagerdbg._python import notices
from eagerdbg._python.notices import printable
from eagerdbg.views import strict_json
from eagerdbg.views.output import Line, Output, pieces

_PROGRESS_DELAY = 0.5
_PROGRESS_PERIOD = 0.1


def _is_terminal(stream: TextIO) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be None, closed, or a program's stand-in.
        return stream.isatty()
    return False


def wants_colour(stream: TextIO) -> bool:
    return _is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def render(line: Line, colour: bool) -> str:
    if not colour:
        return "".join(printable(text) for text, _ in pieces(line)).rstrip()
    from rich.style import Style

    return "".join(Style.parse(style).render(printable(text)) for text, style in pieces(line)).rstrip()


def write(lines: Iterable[Line], stream: TextIO | None = None, colour: bool | None = None) -> None:
    stream = stream or sys.stdout
    colour = wants_colour(stream) if colour is None else colour
    encoding = getattr(stream, "encoding", None) or "utf-8"
    for line in lines:
        stream.write(render(line, colour).encode(encoding, "replace").decode(encoding) + "\n")
    stream.flush()


def tell(lines: Iterable[Line]) -> None:
    """Write to the stderr of a running program, which goes on whether or not that works."""
    colour = wants_colour(sys.stderr)
    for line in lines:
        notices.to_stderr(render(line, colour) + "\n")


def show(output: Output, as_json: bool = False, stream: TextIO | None = None, colour: bool | None = None) -> None:
    stream = stream or sys.stdout
    if as_json:
        stream.writelines(strict_json.chunks(output.data()))
        stream.write("\n")
        stream.flush()
    else:
        write(output.lines(), stream, colour)
    if output.error is not None:
        raise output.error


class ProgressBar:
    """Quick work shows no bar."""

    def __init__(self, label: str, shown: bool) -> None:
        self._label = label
        self._shown = shown
        self._due = time.monotonic() + _PROGRESS_DELAY
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        """`total` is 0 if it is unknown."""
        if not self._shown or time.monotonic() < self._due or not _is_terminal(sys.stderr):
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            # No thread of its own and no redirection: a breakpoint in the work has to own the terminal.
            options = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False, "transient": True}
            self._bar = Progress(console=Console(stderr=True), **options)  # type: ignore[arg-type]
            self._bar.add_task(self._label)
            self._bar.start()
        description = self._label if total else f"{self._label} ({done:,})"
        task = self._bar.task_ids[0]
        self._bar.update(task, description=description, completed=done, total=total or None, refresh=True)
        self._due = time.monotonic() + _PROGRESS_PERIOD

    def hide(self) -> None:
        """Until the next call."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


@contextlib.contextmanager
def progress(label: str, shown: bool = True) -> Iterator[ProgressBar]:
    bar = ProgressBar(label, shown)
    try:
        yield bar
    finally:
        bar.hide()
