"""Tells whether a line of an edited script is the one that the saved program had somewhere."""

import difflib
import functools
import linecache
from collections.abc import Sequence

from eagerdbg.trace.events import Place
from eagerdbg.training.phases import Phase


@functools.lru_cache(maxsize=256)
def _line_now(old_text: str, line: int, new_file: str) -> int | None:
    """One that has been edited is the most similar of those that are new, and of equals the nearest."""
    old = [text.strip() for text in old_text.splitlines()]
    new = [text.strip() for text in linecache.getlines(new_file)]
    changed: list[int] = []
    near = line
    for kind, old_start, old_stop, start, stop in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if old_start < line <= old_stop:
            near = start + line - old_start
            if kind == "equal":
                return near
        changed += range(start + 1, stop + 1) if kind != "equal" else ()

    def likeness(candidate: int) -> tuple[float, int]:
        return difflib.SequenceMatcher(None, old[line - 1], new[candidate - 1]).ratio(), -abs(candidate - near)

    return max(changed, key=likeness, default=None) if line <= len(old) else None


class SamePlace:
    def __init__(self, sources: Sequence[tuple[str, str]]) -> None:
        self._sources = dict(sources)

    def line(self, old: Place, new: Place) -> bool:
        """Where the source was not saved, it is taken to be unchanged."""
        if old[0] not in self._sources:
            return old[1] == new[1]
        return _line_now(self._sources[old[0]], old[1], new[0]) == new[1]

    def phase(self, old: Phase, new: Phase | None) -> bool:
        return new is not None and old.earlier == new.earlier and all(map(self.line, old.stack, new.stack))
