"""Lays out each layer's strip of health and its two curves."""

import bisect
import itertools
import math
from dataclasses import dataclass

from eagerdbg.analysis import layers
from eagerdbg.trace import layout
from eagerdbg.views import summary

_FINITE = "finite"
_STATES = (layout.FAILED, "raised"), (layout.HAS_NAN, "nan"), (layout.HAS_INF, "inf"), (layers.RAN, _FINITE)
#: The least range of a curve, in powers of ten, so that noise does not look like a trend.
_MIN_DECADES = 1.0


@dataclass(frozen=True)
class Stretch:
    """Columns in a row that are in one state."""

    start: int
    width: int
    state: str
    steps: str


@dataclass(frozen=True)
class Curve:
    """In a box that is 100 wide and 100 high."""

    points: str
    #: Where the first value that is not finite is.
    broken_at: float | None
    first: str
    last: str


@dataclass(frozen=True)
class Row:
    label: str
    #: The stretches of the forward pass, then those of the backward pass if it has one.
    phases: list[tuple[str, list[Stretch]]]
    activations: Curve | None
    gradients: Curve | None
    has_origin: bool
    #: Its state in words.
    verdict: str


def label_of(key: layers.Key) -> str:
    if isinstance(key, str):
        return key
    return summary.short_place(*key) if key[0] else "(no scope)"


def _stretches(flags: list[int], columns: list[tuple[int, int]]) -> list[Stretch]:
    states = [next((state for flag, state in _STATES if each & flag), None) for each in flags]
    found, start = [], 0
    for state, group in itertools.groupby(states):
        width = len(list(group))
        first, last = columns[start][0], columns[start + width - 1][1]
        found += [Stretch(start, width, state, f"{first}" if first == last else f"{first}-{last}")] if state else []
        start += width
    return found


def _curve(sizes: dict[int, float], columns: list[tuple[int, int]]) -> Curve | None:
    def across(step: int) -> float:
        column = bisect.bisect_right(columns, (step, math.inf)) - 1
        first, last = columns[column]
        return round(100 * (column + (step - first + 0.5) / (last - first + 1)) / len(columns), 2)

    if not sizes:
        return None
    finite = {step: size for step, size in sorted(sizes.items()) if math.isfinite(size)}
    floor = min((size for size in finite.values() if size), default=1.0) / 10 or math.ulp(0.0)
    logs = {step: math.log10(size or floor) for step, size in finite.items()}
    low, high = min(logs.values(), default=0), max(logs.values(), default=0)
    span = max(high - low, _MIN_DECADES)
    points = [f"{across(step)},{50 - 84 * (log - (low + high) / 2) / span:.1f}" for step, log in logs.items()]
    broken = min(sizes.keys() - finite.keys(), default=None)
    first, last = (summary.number(sizes[s]) if s in finite else "not finite" for s in (min(sizes), max(sizes)))
    # A single point shows only as a line of no length.
    points = points * 2 if len(points) == 1 else points
    return Curve(" ".join(points), None if broken is None else across(broken), first, last)


def rows(health: layers.LayerHealth) -> list[Row]:
    found = []
    for layer in health.layers:
        strips = [_stretches(flags.tolist(), health.columns) for flags in layer.flags]
        phases = [(phase, strip) for phase, strip in zip(("forward", "backward"), strips, strict=True) if strip]
        bad = [(s, phase) for phase, strip in phases for s in strip if s.state != _FINITE]
        verdicts = [(s.start, f"{phase}: {s.state} in step {s.steps}") for s, phase in bad]
        _, verdict = min(verdicts, default=(0, _FINITE))
        curves = _curve(layer.activations, health.columns), _curve(layer.gradients, health.columns)
        found.append(Row(label_of(layer.key), phases, *curves, layer.key == health.origin, verdict))
    return found
