"""The places at which a replay can stop."""

import os

from eagerdbg._python import line_breakpoints, notices
from eagerdbg._python.patches import Patches
from eagerdbg.analysis import filters
from eagerdbg.debugger import pdb_hooks, stops
from eagerdbg.trace.records import Op

_FIRST_NAN = "nan", "inf", "first_nan", "first-nan", "error"


class _FirstNonFinite:
    """Or an op that raises. An infinity that was there before, as in a mask, is none of its own."""

    def __init__(self) -> None:
        self.has_matched = False

    def __call__(self, op: Op) -> bool:
        has_nan = filters.predicate("has_nan")
        is_bad = filters.predicate("has_inf_or_nan")
        makes_infinity = (
            any(map(is_bad, op.outputs)) and not any(map(is_bad, op.inputs)) and not op.type.startswith("Read")
        )
        matches = not self.has_matched and (any(map(has_nan, op.outputs)) or makes_infinity or bool(op.error))
        self.has_matched |= matches
        return matches


class _AtLine:
    def __init__(self, file: str | None, line: int) -> None:
        self._file = file
        self._line = line
        self.has_matched = False

    def __call__(self, op: Op) -> bool:
        path = (op.file or "").replace("\\", "/")
        is_in_file = self._file is None or f"/{path}".endswith("/" + os.path.normpath(self._file).lstrip("/"))
        matches = op.line == self._line and is_in_file and op.phase == "forward"
        self.has_matched |= matches
        return matches


def start(what: str, patches: Patches) -> None:
    """Besides what `break_on` takes, `nan`, `error` and `FILE.py:LINE`."""
    test: _FirstNonFinite | _AtLine | None = None
    if what.strip().lower() in _FIRST_NAN:
        test = _FirstNonFinite()
    elif found := line_breakpoints.PLACE.fullmatch(what.strip()):
        test = _AtLine(found[1], int(found[2]))

    def say_if_unmatched(kind: type[BaseException] | None, *rest: object) -> None:
        if kind is None and test is not None and not test.has_matched:
            notices.notice(f"no op matched the breakpoint on {what}")

    patches.push(say_if_unmatched)
    patches.enter_context(pdb_hooks.DebuggedBreakpoint(test or what, stops.stop_at))
