"""Knows rows and batches again by their values. Recordings and the guard both find rows of arrays with this."""

import functools
from collections.abc import Sequence

import google_crc32c
import numpy as np

from eagerdbg.trace.records import Array

_VALUES_AT_ONCE = 1 << 20
_ROWS_SAMPLED, _COLUMNS_SAMPLED = 2000, 64
_VALUES_PER_ROW = 2.5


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
        return rows.astype(np.uint32, copy=False)
    return rows.astype(np.float32, copy=False).view(np.uint32)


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


def of_batch(parts: Sequence[Array]) -> int:
    """One number, never 0, for all values of some numeric arrays. It costs about as much as copying them."""
    checksum = 0
    for part in parts:
        checksum = google_crc32c.extend(checksum, _words(part).tobytes())
    return checksum + 1


def are_distinctive(parts: Sequence[Array], of_each_row: Array) -> bool:
    """Whether each new row brings new fractions, as measurements do. Then two are equal only if one is a copy."""
    rows = np.unique(of_each_row, return_index=True)[1][:_ROWS_SAMPLED]
    floats = [part.reshape(len(part), -1) for part in parts if part.dtype.kind == "f"]
    samples = [part[:, :: max(part.shape[1] // _COLUMNS_SAMPLED, 1)][rows].ravel() for part in floats]
    if not samples:
        return False
    values = np.unique(np.concatenate(samples))
    return int(np.sum(values != np.round(values))) >= _VALUES_PER_ROW * len(rows)


def have_equal_lengths(parts: Sequence[Array]) -> bool:
    return len({len(part) for part in parts}) == 1


class RowIndex:
    """The rows of some numeric arrays of equal length."""

    def __init__(self, parts: Sequence[Array]) -> None:
        #: In the order of the rows.
        self.of_each_row = found = of_rows(parts)
        self._rows = np.argsort(found, kind="stable")
        #: Sorted.
        self.fingerprints = found[self._rows]

    def find(self, batch: Sequence[Array]) -> list[Array] | None:
        """For each row of a batch with the same parts, the numbers of the rows that equal it. None if one has none."""
        wanted = of_rows(batch)
        starts = np.searchsorted(self.fingerprints, wanted)
        ends = np.searchsorted(self.fingerprints, wanted, "right")
        if (starts == ends).any():
            return None
        return [self._rows[start:end] for start, end in zip(starts, ends, strict=True)]
