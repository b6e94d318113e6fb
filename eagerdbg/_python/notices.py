"""Messages to the user, kept out of their program's stdout."""

import re
import sys
import warnings

from eagerdbg._python import frames

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with everything that a terminal would act on written as an escape."""
    return _CONTROL.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def notice(message: str) -> None:
    print(f"eagerdbg: {printable(message)}", file=sys.stderr)


def warn(message: str, category: type[Warning], at: tuple[str, int] | None = None) -> None:
    """Warn at a line of the user's code, by default the one now running."""
    warnings.warn_explicit(printable(message), category, *(at or frames.user_line()))
