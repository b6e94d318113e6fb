"""Finds the first place where two runs part."""

import difflib
import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from eagerdbg._python.display import Displayed
from eagerdbg.analysis import overview
from eagerdbg.analysis.overview import GapKind
from eagerdbg.errors import UsageError
from eagerdbg.trace import dtypes, query, records
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.trace import Trace

_COUNTS = "nan_count", "neg_inf_count", "pos_inf_count", "flagged"
Pair = tuple[int | None, int | None]
Key = Callable[[Trace, int], Hashable]
#: How two tensors differ, and by how much.
Disagreement = tuple[str, float | None]


@dataclass(frozen=True)
class Difference:
    #: "value", "type" or "error" for an op that both runs have; "missing" from B, or "extra" in B.
    kind: str
    a: Op | None
    b: Op | None
    message: str
    #: The tensor in A and in B.
    tensors: tuple[Tensor, Tensor] | None = field(default=None, repr=False)
    #: The largest absolute difference: between values if both runs kept them, else between statistics.
    amount: float | None = None

    @property
    def op(self) -> Op:
        op = self.b or self.a
        assert op is not None
        return op


@dataclass(frozen=True)
class Diff(Displayed):
    """True if the runs differ."""

    first: Difference | None
    #: If `first` is an extra or a missing op, the first difference after it in an op that both runs have.
    later: Difference | None
    compared_ops: int
    #: The least that any numeric tensor was compared by: "values", "statistics" or "shapes".
    compared_by: str
    #: If no difference was found, what may hide one; None if both runs were compared whole.
    incomplete: str | None = None

    def __bool__(self) -> bool:
        return self.first is not None


def _matched(a: Sequence[int], b: Sequence[int], traces: tuple[Trace, Trace], keys: Sequence[Key]) -> Iterator[Pair]:
    """Align by the first key, then what is left over by the next."""
    if not (a and b and keys):
        yield from [*((index, None) for index in a), *((None, index) for index in b)]
        return
    left = [keys[0](traces[0], index) for index in a]
    right = [keys[0](traces[1], index) for index in b]
    same = next((n for n, (x, y) in enumerate(zip(left, right, strict=False)) if x != y), min(len(a), len(b)))
    yield from zip(a[:same], b[:same], strict=True)
    a = a[same:]
    b = b[same:]
    matcher = difflib.SequenceMatcher(None, left[same:], right[same:], autojunk=len(a) > 5000)
    for action, a0, a1, b0, b1 in matcher.get_opcodes():
        parts = a[a0:a1], b[b0:b1]
        if action == "equal":
            yield from zip(*parts, strict=True)
        else:
            yield from _matched(*parts, traces, keys[1:])


def _stem(trace: Trace, index: int) -> str:
    return query.site_of(trace, index).stem


def _stem_and_code(trace: Trace, index: int) -> tuple[str, str]:
    """The text of the line stays the same when lines are added above it."""
    site = query.site_of(trace, index)
    return site.stem, query.code(trace, site.file, site.line or 1)


def _name(trace: Trace, index: int) -> str:
    return query.site_of(trace, index).name(int(query.column(trace, "number")[index]))


def _lanes(trace: Trace) -> dict[tuple[int, str], Array]:
    """The op indices of each step on each worker."""
    lanes = dict[tuple[int, str], Array]()
    steps = query.column(trace, "step")
    for process in query.processes(trace):
        own = query.select(trace, among=[process])
        lanes |= {(step, process.run.worker or ""): own[at] for step, at in query.positions(steps[own])}
    return lanes


def _pairs(a: Trace, b: Trace) -> Iterator[Pair]:
    lanes = _lanes(a), _lanes(b)
    # Where ops are missing from a step, only its count tells which run of a line an op is.
    keys: Sequence[Key] = [_name] if any(map(overview.has_lost_ops, (a, b))) else [_stem_and_code, _stem]
    for lane in sorted(lanes[0].keys() | lanes[1].keys()):
        left, right = (list(map(int, by_lane.get(lane, ()))) for by_lane in lanes)
        yield from _matched(left, right, (a, b), keys)


def _places(op: Op) -> list[tuple[str, int | None]]:
    """Where its element came from, which stands for text that was not kept. The data may be in another folder."""
    sources = op.element.sources if op.element else ()
    return [(os.path.basename(source.file or ""), source.index) for source in sources]


class _Comparer:
    def __init__(self, rtol: float, atol: float) -> None:
        self._rtol = rtol
        self._atol = atol
        self.ways = {"values"}
        #: Whether some statistics were all that a tensor had, and said nothing of the order of its values.
        self.lacks_order = False
        self.has_compared_contents = False

    def _values(self, x: Array, y: Array) -> Disagreement | None:
        inexact = x.dtype.kind not in "Oiub"
        if inexact:
            x, y = (value.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for value in (x, y))
        with np.errstate(all="ignore"):
            apart = np.asarray(~np.isclose(y, x, self._rtol, self._atol, equal_nan=True) if inexact else x != y)
            if not apart.any():
                return None
            gaps = None
            if x.dtype.kind != "O":
                gaps = np.where(apart, np.nan_to_num(np.abs(x * 1.0 - y), nan=np.inf, posinf=np.inf), -1)
        place = np.unravel_index(np.argmax(apart if gaps is None else gaps), x.shape)
        amount = None if gaps is None else float(gaps[place])
        by = "" if amount is None else f", by up to {amount:.3g}"
        where = f" at {list(map(int, place))}" if place else ""
        example = f"{x[place]!s:.60} against {y[place]!s:.60}{where}"
        return f"{apart.sum():,} of {x.size:,} values differ{by}: {example}", amount

    def _statistics(self, a: Tensor, b: Tensor) -> Disagreement | None:
        if a.health is None or b.health is None:
            if a.dtype not in dtypes.NO_NUMBERS:
                self.ways.add("shapes")
            return None
        self.ways.add("statistics")
        counts_differ = any(getattr(a.health, name) != getattr(b.health, name) for name in _COUNTS)
        if a.health.is_finite != b.health.is_finite or (a.health.counted and b.health.counted and counts_differ):
            return "the counts of NaN and infinite values differ", math.inf
        # A mean near 0 is only as exact as the values around it are.
        scale = a.health.magnitude or 0
        gaps = []
        for name in ("min", "max", "mean"):
            x = getattr(a.health, name)
            y = getattr(b.health, name)
            if None not in (x, y) and abs(x - y) > self._atol + self._rtol * (scale if name == "mean" else abs(x)):
                gaps.append((abs(x - y), f"{name} differs by {abs(x - y):.3g}: {x:.7g} against {y:.7g}"))
        if gaps:
            return max(gaps)[1], float(max(gaps)[0])
        return self._order(a, b, scale)

    def _order(self, a: Tensor, b: Tensor, scale: float) -> Disagreement | None:
        first = records.order_of(a)
        second = records.order_of(b)
        if first is None or second is None:
            self.lacks_order |= math.prod(a.shape or ()) > 1
        elif abs(first - second) > self._atol + self._rtol * scale:
            return "the range and the mean agree, but the values are others, or in another order", abs(first - second)
        return None

    def __call__(self, a: Op, b: Op) -> Difference | None:
        if (a.error and a.error.type) != (b.error and b.error.type):
            return Difference("error", a, b, f"it raised {a.error or 'nothing'} in A, and {b.error or 'nothing'} in B")
        # Inputs that an op produced were compared as its outputs.
        inputs = [(x, y) for x, y in zip(a.inputs, b.inputs, strict=False) if x.slot < 0 and y.slot < 0 and x.op == a]
        for x, y in [*inputs, *zip(a.outputs, b.outputs, strict=False)]:
            known = "unknown" not in (x.dtype, y.dtype) and None not in (x.shape, y.shape)
            if known and (x.dtype, x.shape) != (y.dtype, y.shape):
                return Difference("type", a, b, "the dtype or the shape differs", (x, y))
            found = self._values(x.value(), y.value()) if x.has_value and y.has_value else self._statistics(x, y)
            if found:
                return Difference("value", a, b, found[0], (x, y), found[1])
            if x.dtype == "string" and not (x.has_value and y.has_value) and _places(a) != _places(b):
                return Difference("value", a, b, "the text comes from other sources", (x, y))
            self.has_compared_contents |= x.has_value or x.health is not None or a.element is not None
        return None


def _incomplete(a: Trace, b: Trace, compare: _Comparer) -> str | None:
    for side, trace in ("A", a), ("B", b):
        if gap := overview.unobserved(trace):
            return f"not observed in {side}: {gap}"
    if compare.lacks_order:
        return "the statistics of one trace do not show the order of values; record it again"
    if "shapes" in compare.ways or not compare.has_compared_contents:
        return "some tensors have neither values nor statistics; record with --mode full"
    return None


def _may_lack_ops(trace: Trace) -> bool:
    """Whether its files hold less than the program ran, other than by the user's choice."""
    is_stopped = any(gap.kind in (GapKind.STOPPED, GapKind.DAMAGE, GapKind.GUARD) for gap in overview.gaps(trace))
    return is_stopped or overview.has_lost_ops(trace) or overview.is_cut_off(trace)


def diff(a: Trace, b: Trace, rtol: float, atol: float) -> Diff:
    if not (rtol >= 0 and atol >= 0):
        raise UsageError(f"tolerances must be 0 or more, not rtol={rtol} and atol={atol}")
    compare = _Comparer(rtol, atol)
    count = 0
    first = later = None
    a_is_whole = not _may_lack_ops(a)
    b_is_whole = not _may_lack_ops(b)
    for left, right in _pairs(a, b):
        if left is not None and right is not None:
            count += 1
            if found := compare(a.ops[left], b.ops[right]):
                first, later = (first, found) if first else (found, None)
                break
        elif first is None and left is not None and b_is_whole:
            first = Difference("missing", a.ops[left], None, "only A has this op")
        elif first is None and right is not None and a_is_whole:
            first = Difference("extra", None, b.ops[right], "only B has this op")
    compared_by = next(way for way in ("shapes", "statistics", "values") if way in compare.ways)
    return Diff(first, later, count, compared_by, None if first else _incomplete(a, b, compare))
