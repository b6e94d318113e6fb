"""Sums a tensor up in one number that depends on the order of its values, which its health does not.

The number is the mean of the finite values, each times a weight between -1 and 1 that its position decides. Values
that differ by at most some amount give numbers that differ by at most that amount, so one tolerance serves for both.
"""

import numpy as np

from eagerdbg.trace.records import Array

_STRETCH = 4096


def _weights(first: int, count: int) -> Array:
    """They agree with those of `_native/measure.c`."""
    bits = np.arange(first + 1, first + 1 + count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    return ((bits ^ bits >> 13) >> 8).astype(np.float32) * np.float32(2.0**-23) - np.float32(1)


#: Divided by their count, so that no sum overflows.
_IN_STRETCH = _weights(0, _STRETCH) / np.float32(_STRETCH)


def weighted_mean(flat: Array, is_finite: bool) -> float:
    """Takes a one-dimensional numeric array, and whether all its values are finite."""
    if not flat.size:
        return 0.0
    if flat.dtype.kind == "c":
        return weighted_mean(flat.view(flat.real.dtype), is_finite)
    if flat.dtype not in (np.float32, np.float64):
        flat = flat.astype(np.float32)
    if not is_finite:
        flat = np.where(np.isfinite(flat), flat, 0)
    if flat.size <= _STRETCH:
        return float(flat.dot(_IN_STRETCH[: flat.size])) * (_STRETCH / flat.size)
    whole = flat.size - flat.size % _STRETCH
    sums = np.append(
        flat[:whole].reshape(-1, _STRETCH) @ _IN_STRETCH, flat[whole:].dot(_IN_STRETCH[: flat.size - whole])
    )
    shares = _weights(_STRETCH, len(sums)).astype(np.float64)
    shares[0] = 1
    return float(sums.dot(shares * (_STRETCH / flat.size)))
