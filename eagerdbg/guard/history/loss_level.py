"""Tells a spike from the recent level of the loss."""

import collections
import math
import statistics
from collections.abc import Sequence

_RECENT_LOSSES = 50
_FEWEST_LOSSES = 5


class LossLevel:
    """The median of the last losses that were no spikes."""

    def __init__(self, factor: float, recent: Sequence[float] = ()) -> None:
        self.factor = factor
        self._recent = collections.deque(recent, _RECENT_LOSSES)

    def copy(self) -> "LossLevel":
        return LossLevel(self.factor, self._recent)

    def exceeded_by(self, loss: float) -> float | None:
        """The level, if this loss is a spike. Any other becomes part of the level."""
        if not math.isfinite(loss):
            return None
        level = statistics.median(self._recent) if len(self._recent) >= _FEWEST_LOSSES else 0.0
        if 0 < level < loss / self.factor:
            return level
        self._recent.append(loss)
        return None
