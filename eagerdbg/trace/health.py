"""Measures the health of an array, in as few passes over it as NumPy allows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerdbg.trace.records import Array, Health

#: Counts of NaN, -inf, +inf, zero and negative values; then min, max and mean of the finite ones.
Measures = tuple[int, int, int, int, int, Any, Any, float]

_NAN = math.nan
# A block stays in the CPU's cache from the first pass over it to the last.
_BLOCK = 1 << 17
_ONES = {char: np.ones(_BLOCK, char) for char in "fd"}
# A block of values smaller than this cannot overflow its sum.
_SUMMABLE = {char: float(np.finfo(char).max) / _BLOCK for char in "fd"}
_NATIVE_FLOATS = {np.dtype(char): char for char in "fd"}
_FEW = 96
_PLAIN = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64")))
_ZERO = {char: np.zeros((), char) for char in "fd"}
# The function behind NumPy's dispatching wrapper, which costs more than counting a small array.
_count: Any = getattr(np.count_nonzero, "__wrapped__", np.count_nonzero)


def _numbers(values: Sequence[Any]) -> Measures | None:
    """Measure a few Python numbers, which is quicker than setting NumPy going. None unless all are finite."""
    total = sum(values)
    if total - total:
        return None
    if len(values) == 1:
        return 0, 0, 0, total == 0, total < 0, total, total, total
    ordered = sorted(values)
    negatives = bisect_left(ordered, 0)
    return 0, 0, 0, bisect_right(ordered, 0) - negatives, negatives, ordered[0], ordered[-1], total / len(ordered)


def _integers(flat: Array) -> Measures:
    low = int(flat[flat.argmin()])
    high = int(flat[flat.argmax()])
    zeros = flat.size - _count(flat) if low <= 0 <= high else 0
    negatives = _count(flat < 0) if low < 0 else 0
    return 0, 0, 0, zeros, negatives, low, high, float(np.add.reduce(flat, dtype=np.float64)) / flat.size


def _extreme_floats(flat: Array) -> Measures:
    finite = flat[np.isfinite(flat)].astype(np.float64)
    bad = _count(np.isnan(flat)), _count(flat == -np.inf), _count(flat == np.inf)
    if not finite.size:
        return (*bad, 0, 0, _NAN, _NAN, _NAN)
    low = float(finite.min())
    high = float(finite.max())
    with np.errstate(all="ignore"):
        mean = min(max(float((finite / finite.size).sum()), low), high)
    return (*bad, _count(finite == 0), _count(finite < 0), low, high, mean)


def _float_block(flat: Array, char: str) -> Measures:
    # argmin has none of the set-up cost of min, and like it stops at a NaN.
    low, high = flat.item(flat.argmin()), flat.item(flat.argmax())
    limit = _SUMMABLE[char]
    if not (-limit < low and high < limit):
        return _extreme_floats(flat)
    size = flat.size
    if low == high:
        return 0, 0, 0, size * (low == 0), size * (low < 0), low, high, low
    mean = float(flat.dot(_ONES[char][:size])) / size
    if low > 0:
        return 0, 0, 0, 0, 0, low, high, mean
    if high < 0:
        return 0, 0, 0, 0, size, low, high, mean
    zero = _ZERO[char]
    return 0, 0, 0, _count(flat == zero), _count(flat < zero) if low < 0 else 0, low, high, mean


def _floats(flat: Array, char: str) -> Measures:
    nan = neg_inf = pos_inf = zeros = negatives = 0
    low = math.inf
    high = -math.inf
    mean = 0.0
    for start in range(0, flat.size, _BLOCK):
        part = flat[start : start + _BLOCK]
        block = _float_block(part, char)
        nan = nan + block[0]
        neg_inf = neg_inf + block[1]
        pos_inf = pos_inf + block[2]
        zeros = zeros + block[3]
        negatives = negatives + block[4]
        if finite := part.size - block[0] - block[1] - block[2]:
            low = min(low, block[5])
            high = max(high, block[6])
            mean = mean + block[7] * (finite / flat.size)
    finite = flat.size - nan - neg_inf - pos_inf
    statistics = (low, high, min(max(mean * (flat.size / finite), low), high)) if finite else (_NAN,) * 3
    return nan, neg_inf, pos_inf, zeros, negatives, *statistics


def _magnitudes(flat: Array) -> Array:
    with np.errstate(all="ignore"):
        magnitudes = np.minimum(np.abs(flat.astype(np.complex128)), np.finfo(np.float64).max)
    magnitudes[np.isinf(flat)] = np.inf
    magnitudes[np.isnan(flat)] = np.nan
    return magnitudes


def measure(flat: Array) -> Measures:
    """Measure a one-dimensional numeric array. Complex values count by their magnitude."""
    dtype = flat.dtype
    if 0 < flat.size <= _FEW and dtype in _PLAIN and (measures := _numbers(flat.tolist())):
        return measures
    if flat.size and (char := _NATIVE_FLOATS.get(dtype)):
        return _float_block(flat, char) if flat.size <= _BLOCK else _floats(flat, char)
    if dtype.kind in "iub" or "int" in dtype.name:
        if not flat.size:
            return 0, 0, 0, 0, 0, 0, 0, _NAN
        return _integers(flat if dtype.kind in "iub" else flat.astype(np.int8))
    if not flat.size:
        return 0, 0, 0, 0, 0, _NAN, _NAN, _NAN
    if dtype.kind == "c":
        return measure(_magnitudes(flat))
    with np.errstate(invalid="ignore"):
        return measure(flat.astype(np.float32))


def as_health(size: int, measures: Measures) -> Health:
    nan, neg_inf, pos_inf, zeros, negatives = map(int, measures[:5])
    statistics = measures[5:] if size > nan + neg_inf + pos_inf else (None, None, None)
    return Health(size, nan, neg_inf, pos_inf, zeros, negatives, *statistics)


def health_of(array: Array) -> Health | None:
    """The health of an array, or None if it does not hold numbers."""
    if array.dtype.kind in "OSU":
        return None
    return as_health(array.size, measure(array.reshape(-1)))
