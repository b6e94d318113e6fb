"""Writes to a terminal or a pipe."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from eagerdbg._python.notices import printable
from eagerdbg.views import strict_json
from eagerdbg.views.output import Line, Output, pieces

_PROGRESS_DELAY = 0.5
_PROGRESS_PERIOD = 0.1


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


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


@contextlib.contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the work done and the work in all (0 if unknown). Quick work shows no bar."""
    due = time.monotonic() + _PROGRESS_DELAY
    bar: Any = None

    def update(done: int, total: int) -> None:
        nonlocal bar, due
        if not shown or time.monotonic() < due or not sys.stderr.isatty():
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            # No thread of its own and no redirection: a breakpoint in the work has to own the terminal.
            options = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False, "transient": True}
            bar = Progress(console=Console(stderr=True), **options)  # type: ignore[arg-type]
            bar.add_task(label)
            bar.start()
        description = label if total else f"{label} ({done:,})"
        bar.update(bar.task_ids[0], description=description, completed=done, total=total or None, refresh=True)
        due = time.monotonic() + _PROGRESS_PERIOD

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()
