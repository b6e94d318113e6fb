"""Finds the first place where two runs part."""

import difflib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eagerdbg._python.display import Displayed
from eagerdbg.errors import UsageError
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace

_COUNTS = "nan_count", "neg_inf_count", "pos_inf_count", "flagged"
Pair = tuple[int | None, int | None]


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

    def __bool__(self) -> bool:
        return self.first is not None


def _matched(a: Sequence[int], b: Sequence[int], keys: Sequence[tuple[Any, Any]]) -> Iterator[Pair]:
    """Align by the first pair of key functions, then what is left over by the next."""
    if not (a and b and keys):
        yield from [*((index, None) for index in a), *((None, index) for index in b)]
        return
    left, right = list(map(keys[0][0], a)), list(map(keys[0][1], b))
    same = next((n for n, (x, y) in enumerate(zip(left, right, strict=False)) if x != y), min(len(a), len(b)))
    yield from zip(a[:same], b[:same], strict=True)
    a, b = a[same:], b[same:]
    matcher = difflib.SequenceMatcher(None, left[same:], right[same:], autojunk=len(a) > 5000)
    for action, a0, a1, b0, b1 in matcher.get_opcodes():
        parts = a[a0:a1], b[b0:b1]
        yield from zip(*parts, strict=True) if action == "equal" else _matched(*parts, keys[1:])


def _keys(trace: Trace) -> list[Any]:
    def with_source(index: int) -> Any:
        # The text of the line, which stays the same when lines are added above it.
        site = trace.ops._site(index)
        return site.stem, "".join(trace.source(site.file or "")[(site.line or 1) - 1 :][:1]).strip()

    return [with_source, lambda index: trace.ops._site(index).stem]


def _lanes(trace: Trace) -> dict[tuple[int, str], Any]:
    """The op indices of each step on each worker."""
    lanes = {}
    for part in trace.ops._parts:
        order = np.argsort(part.store.rows["step"], kind="stable")
        steps, starts = np.unique(part.store.rows["step"][order], return_index=True)
        for step, rows in zip(steps.tolist(), np.split(order, starts[1:]), strict=False):
            lanes[step, part.store.run.get("worker") or ""] = part.indices(rows)
    return lanes


class _Comparer:
    def __init__(self, rtol: float, atol: float) -> None:
        self._rtol, self._atol = rtol, atol
        self.ways = {"values"}

    def _values(self, x: Any, y: Any) -> tuple[str, float | None] | None:
        inexact = x.dtype.kind not in "Oiub"
        if inexact:
            x, y = (value.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for value in (x, y))
        with np.errstate(all="ignore"):
            apart = np.asarray(~np.isclose(y, x, self._rtol, self._atol, equal_nan=True) if inexact else x != y)
            if not apart.any():
                return None
            gaps = (
                None
                if x.dtype.kind == "O"
                else np.where(apart, np.nan_to_num(np.abs(x * 1.0 - y), nan=np.inf, posinf=np.inf), -1)
            )
        place = np.unravel_index(np.argmax(apart if gaps is None else gaps), x.shape)
        amount = None if gaps is None else float(gaps[place])
        by = "" if amount is None else f", by up to {amount:.3g}"
        where = f" at {list(map(int, place))}" if place else ""
        return (
            f"{apart.sum():,} of {x.size:,} values differ{by}: {x[place]!s:.60} against {y[place]!s:.60}{where}",
            amount,
        )

    def _statistics(self, a: Tensor, b: Tensor) -> tuple[str, float | None] | None:
        if a.health is None or b.health is None:
            self.ways.update(["shapes"] * (a.dtype not in ("resource", "variant", "string")))
            return None
        self.ways.add("statistics")
        if a.health.is_finite != b.health.is_finite or (
            a.health.counted and b.health.counted and any(getattr(a.health, n) != getattr(b.health, n) for n in _COUNTS)
        ):
            return "the counts of NaN and infinite values differ", math.inf
        # A mean near 0 is only as exact as the values around it are.
        scale = a.health.magnitude or 0
        gaps = [
            (abs(x - y), f"{name} differs by {abs(x - y):.3g}: {x:.7g} against {y:.7g}")
            for name in ("min", "max", "mean")
            if (x := getattr(a.health, name)) is not None and (y := getattr(b.health, name)) is not None
            if abs(x - y) > self._atol + self._rtol * (scale if name == "mean" else abs(x))
        ]
        return (max(gaps)[1], float(max(gaps)[0])) if gaps else None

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
        return None


def diff(a: Trace, b: Trace, rtol: float, atol: float) -> Diff:
    if not (rtol >= 0 and atol >= 0):
        raise UsageError(f"tolerances must be 0 or more, not rtol={rtol} and atol={atol}")
    lanes, keys, compare = (_lanes(a), _lanes(b)), list(zip(_keys(a), _keys(b), strict=True)), _Comparer(rtol, atol)
    first = later = None
    count = 0
    pairs = (
        pair
        for lane in sorted(lanes[0].keys() | lanes[1].keys())
        for pair in _matched(*(list(map(int, each.get(lane, ()))) for each in lanes), keys)  # type: ignore[call-arg, arg-type]
    )
    for left, right in pairs:
        if left is None or right is None:
            in_a, in_b = None if left is None else a.ops[left], None if right is None else b.ops[right]
            kind, side = ("missing", "A") if in_a else ("extra", "B")
            first = first or Difference(kind, in_a, in_b, f"only {side} has this op")
            continue
        count += 1
        if found := compare(a.ops[left], b.ops[right]):
            first, later = first or found, first and found
            break
    return Diff(first, later, count, next(way for way in ("shapes", "statistics", "values") if way in compare.ways))
