"""Follows the size of each weight over a whole run, in a few numbers, to say when one began to diverge."""

import collections
import itertools

#: A size gets an entry of its own when it differs from the last by this factor.
_CHANGE = 1.25
_MOST_ENTRIES = 200
#: A weight has diverged at this many times its first size, or 1 if that is more.
_FACTOR = 20.0
#: Growth began where a change takes this many times more steps than the later ones did.
_SLOWER = 4


class SizeHistory:
    def __init__(self, first: float) -> None:
        self.first = self.latest = first
        #: The last step before which the weight had about this size, and that size.
        self._entries = collections.deque[tuple[int, float]](maxlen=_MOST_ENTRIES)

    def add(self, step: int, size: float) -> None:
        """A replay goes over steps again, and looks at each."""
        self.latest = size
        entries = self._entries
        while entries and entries[-1][0] >= step:
            entries.pop()
        if entries and entries[-1][1] / _CHANGE <= size <= entries[-1][1] * _CHANGE:
            size = entries.pop()[1]
        entries.append((step, size))

    def divergence(self, step: int) -> tuple[int, int, float] | None:
        """If it had diverged before this step: the first and last step that can have begun it, and its size then."""
        ordinary = _FACTOR * max(self.first, 1)
        entries = [entry for entry in reversed(self._entries) if entry[0] <= step]
        if not entries or entries[0][1] < ordinary:
            return None
        onset = (entries[0][0], entries[0][0], entries[0][1])
        slowest = 1
        for later, earlier in itertools.pairwise(entries):
            steps = later[0] - earlier[0]
            if later[1] < ordinary and (earlier[1] >= later[1] or steps > _SLOWER * slowest):
                break
            onset = (earlier[0], later[0] - 1, earlier[1])
            slowest = max(slowest, steps)
        return onset
