"""Spots a batch with far larger values than any yet, which can ruin the weights steps before anything overflows."""

import math
from collections.abc import Sequence

from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks.origins import Origins, measures_of

_FACTOR = 10.0
#: What stands for the batches before the first.
_AT_FIRST = 100.0


class BatchSizes:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        #: By the number of tensors in a batch and the position of one: its largest value so far.
        self._largest: dict[tuple[int, int], float] = {}

    def is_odd(self, batch: Sequence[TfTensor]) -> bool:
        """For the outputs of an op that has just been measured."""
        found = False
        for position, tensor in enumerate(batch):
            measures = measures_of(self._origins.of(tensor))
            if measures and isinstance(measures[5], float) and not math.isnan(measures[5]):
                size = max(-measures[5], measures[6], 1.0)
                key = (len(batch), position)
                found |= size > _FACTOR * self._largest.get(key, _AT_FIRST)
                self._largest[key] = max(size, self._largest.get(key, 0))
        return found
