"""Decides whether two values agree, and words how they do not."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis.differences.flow import Value
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes, records
from eagerdbg.trace.records import Array, Op, Tensor

_COUNTS = "nan_count", "neg_inf_count", "pos_inf_count", "flagged"
#: How many rounding units of its size a value may be off: by the op that makes it, and by all ops of a run.
_OWN_UNITS = 3
_RUN_UNITS = 16


@dataclass(frozen=True)
class Gap:
    message: str
    amount: float | None = None


def _is_exact(x: Array) -> bool:
    return x.dtype.kind in "OSUiub"


def _wide(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def root_mean_square(x: Array) -> float:
    """Of the finite values."""
    sizes = np.abs(x[np.isfinite(x)])
    largest = float(sizes.max(initial=0))
    return largest and largest * math.sqrt(np.mean(np.square(sizes / largest)))


@np.errstate(all="ignore")
def distance(x: Array, y: Array) -> float:
    """The typical difference of two arrays of one size. Infinite unless their NaNs and infinities are the same."""
    x = _wide(x).ravel()
    y = _wide(y).ravel()
    finite = np.isfinite(x) & np.isfinite(y)
    if not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return math.inf
    return root_mean_square(x[finite] - y[finite])


@np.errstate(all="ignore")
def relative_distance(x: Array, y: Array) -> float:
    apart = distance(x, y)
    return apart and apart / (max(root_mean_square(_wide(x)), root_mean_square(_wide(y))) or 1)


@np.errstate(all="ignore")
def gap_between(x: Array, y: Array, apart: Array) -> Gap:
    """`apart` marks the values that differ."""
    gaps = None
    if x.dtype.kind not in "OSU":
        gaps = np.where(apart, np.nan_to_num(np.abs(_wide(x) - _wide(y)), nan=np.inf, posinf=np.inf), -1)
    place = np.unravel_index(np.argmax(apart if gaps is None else gaps), x.shape)
    amount = None if gaps is None else float(gaps[place])
    by = "" if amount is None else f", by up to {amount:.3g}"
    where = f" at {list(map(int, place))}" if place else ""
    example = f"{x[place]!s:.60} against {y[place]!s:.60}{where}"
    return Gap(f"{apart.sum():,} of {x.size:,} values differ{by}: {example}", amount)


@np.errstate(all="ignore")
def _gap_beyond(x: Array, y: Array, rtol: float, atol: float) -> Gap | None:
    y = y.reshape(x.shape)
    if _is_exact(x) and _is_exact(y):
        apart = np.asarray(x != y)
    else:
        apart = np.asarray(~np.isclose(_wide(y), _wide(x), rtol, atol, equal_nan=True))
    return gap_between(x, y, apart) if apart.any() else None


def _places(op: Op) -> list[tuple[str, int | None]]:
    """Where its element came from, which stands for text that was not kept. The data may be in another folder."""
    sources = op.element.sources if op.element else ()
    return [(os.path.basename(source.file or ""), source.index) for source in sources]


class Judge(ABC):
    @abstractmethod
    def gap(self, a: Value, b: Value) -> Gap | None:
        """Takes two values of one size, whatever their shapes."""


class Tolerance(Judge):
    """Each number may be off by `atol + rtol * |a|`. Unless those are given, a coarser dtype may add its rounding."""

    def __init__(self, rtol: float | None, atol: float | None) -> None:
        self._is_given = (rtol, atol) != (None, None)
        self._rtol = 1e-5 if rtol is None else rtol
        self._atol = 1e-8 if atol is None else atol
        if not (self._rtol >= 0 and self._atol >= 0):
            raise UsageError(f"tolerances must be 0 or more, not rtol={self._rtol} and atol={self._atol}")
        self.ways = {"values"}
        #: Whether some statistics were all that a tensor had, and said nothing of the order of its values.
        self.lacks_order = False
        self.has_compared_contents = False

    def gap(self, a: Value, b: Value) -> Gap | None:
        x = a.tensor()
        y = b.tensor()
        self.has_compared_contents |= x.has_value or x.health is not None or x.op.element is not None
        atol = self._atol
        if a.unit != b.unit and not self._is_given:
            # A sum near 0 is only as exact as its terms are.
            terms = [term.tensor() for term in a.maker.inputs if term.unit] if a.maker else []
            sizes = [tensor.health.magnitude or 0 for tensor in (x, *terms) if tensor.health]
            atol += _RUN_UNITS * max(a.unit, b.unit) * max(sizes, default=0)
        if x.has_value and y.has_value:
            return _gap_beyond(x.value(), y.value(), self._rtol, atol)
        if x.dtype == "string" and _places(x.op) != _places(y.op):
            return Gap("the text comes from other sources")
        return self._statistics(x, y, atol)

    def _statistics(self, a: Tensor, b: Tensor, atol: float) -> Gap | None:
        if a.health is None or b.health is None:
            if a.dtype not in dtypes.NO_NUMBERS:
                self.ways.add("shapes")
            return None
        self.ways.add("statistics")
        counts_differ = any(getattr(a.health, name) != getattr(b.health, name) for name in _COUNTS)
        if a.health.is_finite != b.health.is_finite or (a.health.counted and b.health.counted and counts_differ):
            return Gap("the counts of NaN and infinite values differ", math.inf)
        # A mean near 0 is only as exact as the values around it are.
        for_means = atol + self._rtol * (a.health.magnitude or 0)
        gaps = []
        for name in ("min", "max", "mean"):
            x = getattr(a.health, name)
            y = getattr(b.health, name)
            if None not in (x, y) and abs(x - y) > (for_means if name == "mean" else atol + self._rtol * abs(x)):
                gaps.append((abs(x - y), f"{name} differs by {abs(x - y):.3g}: {x:.7g} against {y:.7g}"))
        if gaps:
            return Gap(max(gaps)[1], float(max(gaps)[0]))
        first = records.order_of(a)
        second = records.order_of(b)
        if first is None or second is None:
            self.lacks_order |= math.prod(a.shape or ()) > 1
        elif abs(first - second) > for_means:
            message = "the range and the mean agree, but the values are others, or in another order"
            return Gap(message, abs(first - second))
        return None


class Rounding(Judge):
    """Two values agree if the rounding of their dtypes explains how far they are apart.

    `control(a, b)` gives the `distance` by which one of the two moves when its side runs again with that rounding.
    """

    def __init__(self, control: Callable[[Tensor, Tensor], float]) -> None:
        self._control = control

    def moves_as_far(self, a: Tensor, b: Tensor, besides: float = 0) -> bool:
        """Whether the control comes near the distance of the two. That of a few values varies more."""
        x = a.value()
        return distance(x, b.value()) <= besides + 1.5 * 2 ** (1 / x.size) * self._control(a, b)

    def gap(self, a: Value, b: Value) -> Gap | None:
        first = a.tensor()
        second = b.tensor()
        if not (first.has_value and second.has_value):
            return None
        x = first.value()
        y = second.value().reshape(x.shape)
        if x.dtype.kind in "OSU" or y.dtype.kind in "OSU":
            return _gap_beyond(x, y, 0, 0)
        apart = distance(x, y)
        unit = max(a.unit, b.unit)
        size = root_mean_square(_wide(x))
        if _is_exact(x) and _is_exact(y):
            # Rounding can tip a near tie, and so change a few classes or flags.
            is_rounding = not apart or (unit > 0 and x.size > 1 and self.moves_as_far(first, second))
            return None if is_rounding else _gap_beyond(x, y, 0, 0)
        own = _OWN_UNITS * unit * size
        if apart <= own:
            return None
        # Losing half of the digits is a fault, even if rounding does it. A few values can be near 0 by chance.
        most = 2 * math.sqrt(unit) * size * 30 ** (1 / x.size)
        if apart <= most and self.moves_as_far(first, second, own):
            return None
        return _gap_beyond(x, y, 0, own)
