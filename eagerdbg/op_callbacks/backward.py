"""Remembers forward ops for as long as a gradient tape may come back to them."""

import sys
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_MIN_ENTRIES = 1024


class ForwardOps(Generic[T]):
    """Keyed by an op's attrs tuple, which the tape holds on to and hands to the gradient function."""

    def __init__(self) -> None:
        # Holding the tuple keeps its address from being reused while the entry exists.
        self._entries: dict[int, tuple[Any, T]] = {}
        self._limit = _MIN_ENTRIES

    def remember(self, attrs: Any, op: T) -> None:
        if not attrs:  # All empty tuples are one object.
            return
        self._entries[id(attrs)] = attrs, op
        if len(self._entries) > self._limit:
            # Two references are the entry's and the call's; with no other, the tape is done with that op.
            self._entries = {k: entry for k, entry in self._entries.items() if sys.getrefcount(entry[0]) > 2}
            self._limit = max(_MIN_ENTRIES, 2 * len(self._entries))

    def find(self, attrs: Any) -> T | None:
        entry = self._entries.get(id(attrs))
        return entry and entry[1]
