"""Gives each row of some arrays one number, by which it is known again in a batch."""

import functools
from collections.abc import Sequence

import numpy as np

from eagerdbg.trace.records import Array

_VALUES_AT_ONCE = 1 << 20


def is_numeric(array: Array) -> bool:
    """A DataFrame with columns of several types gives an array of objects."""
    if not array.ndim or not array.size:
        return False
    if array.dtype.kind == "O":
        return all(isinstance(cell, int | float | np.number | np.bool_) for cell in array[:1].flat)
    return array.dtype.kind in "fiub"


@functools.lru_cache(maxsize=64)
def _factors(part: int, width: int) -> Array:
    return np.random.default_rng(part).integers(1 << 64, size=width, dtype=np.uint64) | np.uint64(1)


@np.errstate(all="ignore")
def _words(rows: Array) -> Array:
    """The same before and after Keras has cast the rows to float32."""
    if rows.dtype.kind in "iub":
        return rows.astype(np.uint32)
    return rows.astype(np.float32).view(np.uint32)


def of_rows(parts: Sequence[Array]) -> Array:
    """The parts are numeric, and have equally many rows."""
    found = np.zeros(len(parts[0]), np.uint64)
    for number, part in enumerate(parts):
        width = part.size // len(part)
        count = max(_VALUES_AT_ONCE // width, 1)
        for start in range(0, len(part), count):
            words = _words(part[start : start + count].reshape(-1, width))
            found[start : start + count] += words.astype(np.uint64) @ _factors(number, width)
    return found
