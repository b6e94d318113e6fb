"""Messages to the user, which stay out of their program's stdout and never end the program."""

import bdb
import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from eagerdbg._python import frames
from eagerdbg._python.patches import Patches

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
#: What could not be shown. A plot may fail in every step, and is told of once.
_failures_told: set[str] = set()


def printable(text: str) -> str:
    """`text` on one line, with everything that a terminal would act on written as an escape."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def _drop_unwritten() -> None:
    """Empty the buffer of a stderr that takes no more. Python would exit with 120 on failing to flush it."""
    stream: Any = sys.stderr
    with Patches().set(stream.buffer.raw, "write", len):
        stream.flush()


def to_stderr(text: str) -> None:
    """Write `text` as it is. It is lost if stderr is missing, closed, full or a broken pipe."""
    with contextlib.suppress(Exception):
        encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        try:
            sys.stderr.write(text.encode(encoding, "backslashreplace").decode(encoding))
            sys.stderr.flush()
        except OSError:
            _drop_unwritten()


def notice(message: str) -> None:
    to_stderr(f"eagerdbg: {printable(message)}\n")


def warn(message: str, category: type[Warning], at: tuple[str, int] | None = None) -> None:
    """Warn at a line of the user's code, by default the one now running."""
    with contextlib.suppress(OSError, ValueError):  # `warnings` lets the error of a closed stderr through.
        warnings.warn_explicit(printable(message), category, *(at or frames.user_line()))
    to_stderr("")  # It leaves in the buffer what a broken one has refused.


@contextlib.contextmanager
def showing(what: str) -> Iterator[None]:
    """For a block that only describes or displays `what`. An error ends the block with a notice, and is not raised."""
    try:
        yield
    except bdb.BdbQuit:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        failure = f"could not show {what}: {type(error).__name__}"
        if failure not in _failures_told:
            _failures_told.add(failure)
            notice(f"{failure}: {first_line}")
