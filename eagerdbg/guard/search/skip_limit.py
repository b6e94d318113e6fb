"""Ends skipping when faults keep coming."""

import collections

#: At so many in a row, or when more than half of the recent ones have gone wrong.
_MOST_IN_A_ROW, _RECENT = 10, 100


class SkipLimit:
    def __init__(self, what: str) -> None:
        """`what` is counted: steps, or elements."""
        self._what = what
        self._faults: collections.deque[int] = collections.deque(maxlen=_RECENT)

    def reached_at(self, number: int) -> str | None:
        """Counts one more fault. If that is too many, says how many went wrong."""
        self._faults.append(number)
        last = list(self._faults)[-_MOST_IN_A_ROW:]
        if len(last) == _MOST_IN_A_ROW and last == sorted(last) and number - last[0] < _MOST_IN_A_ROW:
            return f"{_MOST_IN_A_ROW} {self._what} in a row"
        count = sum(0 <= number - fault < _RECENT for fault in self._faults)
        return f"{count} of the last {_RECENT} {self._what}" if 2 * count > _RECENT else None
