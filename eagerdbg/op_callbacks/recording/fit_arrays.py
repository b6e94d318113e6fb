"""Notes which rows of the arrays given to Keras's `fit` are not finite.

Keras slices arrays inside a compiled dataset of its own, so no op shows where a batch's NaN came from.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import SharedPatches
from eagerdbg._tf.ops import pause
from eagerdbg.op_callbacks import stream
from eagerdbg.trace import events
from eagerdbg.training.events import Model, Subscriber, subscribe

_ROWS_KEPT = 8
_VALUES_AT_ONCE = 1 << 22


def _bad_rows(array: np.ndarray[Any, Any]) -> list[int]:
    if array.dtype.kind not in "fc" or not array.ndim or not array.size:
        return []
    rows: list[int] = []
    count = max(_VALUES_AT_ONCE * len(array) // array.size, 1)
    for start in range(0, len(array), count):
        finite = np.isfinite(array[start : start + count]).all(axis=tuple(range(1, array.ndim)))
        rows += (start + np.flatnonzero(~finite)[:_ROWS_KEPT]).tolist()
        if len(rows) >= _ROWS_KEPT:
            break
    return rows[:_ROWS_KEPT]


@stream.shielded
def _report(given: Mapping[str, Any]) -> None:
    arguments = ("x", "y", "sample_weight", "validation_data")
    # A list of rows flattens into numbers, which leaves it unreported.
    parts = [(name, part) for name in arguments for part in tf.nest.flatten(given.get(name))]
    with pause.paused():
        arrays = [(name, np.asarray(part)) for name, part in parts if hasattr(part, "__array__")]
    if bad := [(name, row) for name, array in arrays for row in _bad_rows(array)]:
        stream.event(events.BadArrayRows(bad))


class _FitArguments(Subscriber):
    def fit_begins(self, model: Model, arguments: dict[str, Any]) -> None:
        _report(arguments)


hooks = SharedPatches(lambda patches: subscribe(_FitArguments(), patches))
