"""Finds the forward op that a gradient tape is differentiating."""

import sys

from eagerdbg._tf.types import Attrs
from eagerdbg.op_callbacks.executed_op import Tracked

_MIN_ENTRIES = 1024


class TapedOps:
    """Keyed by an op's attrs tuple, which the tape holds on to and hands to the gradient function."""

    def __init__(self) -> None:
        # Holding the tuple keeps its address from being reused while the entry exists.
        self.entries: dict[int, tuple[Attrs, Tracked]] = {}
        self.limit = _MIN_ENTRIES

    def remember(self, attrs: Attrs, op: Tracked) -> None:
        """`attrs` must not be empty, as all empty tuples are one object."""
        self.entries[id(attrs)] = attrs, op
        if len(self.entries) > self.limit:
            # Two references are the entry's and the call's; with no other, the tape is done with that op.
            self.entries = {key: entry for key, entry in self.entries.copy().items() if sys.getrefcount(entry[0]) > 2}
            self.limit = max(_MIN_ENTRIES, 2 * len(self.entries))

    def find(self, attrs: Attrs) -> Tracked:
        entry = self.entries.get(id(attrs))
        return entry[1] if entry else {}

    def clear(self) -> None:
        self.entries.clear()
        self.limit = _MIN_ENTRIES
