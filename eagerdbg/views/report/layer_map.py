"""Lays out each layer's strip of health and its two curves."""

import bisect
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from eagerdbg.analysis import layers
from eagerdbg.trace import layout
from eagerdbg.views import summary

_FINITE = "finite"
_STATES = (layout.FAILED, "raised"), (layout.HAS_NAN, "nan"), (layout.HAS_INF, "inf"), (layers.RAN, _FINITE)
#: The least range of a scale, in powers of ten, so that noise does not look like a trend.
_MIN_DECADES = 1.0


@dataclass(frozen=True)
class Stretch:
    """Columns in a row that are in one state."""

    start: int
    width: int
    state: str
    steps: str


@dataclass(frozen=True)
class Scale:
    """Logarithmic, and shared by the curves of all layers."""

    low: float
    high: float
    is_used: bool

    def depth(self, size: float) -> float:
        """From the top of a curve's box. Zero lies on its lower edge."""
        if not size:
            return 100
        low = math.log10(self.low)
        high = math.log10(self.high)
        return 48 - 80 * (math.log10(size) - (low + high) / 2) / max(high - low, _MIN_DECADES)

    def __str__(self) -> str:
        return f"{summary.number(self.low)} to {summary.number(self.high)}" if self.is_used else ""


@dataclass(frozen=True)
class Curve:
    """In a box that is 100 wide and 100 high."""

    points: str
    #: Where the first value that is not finite is.
    broken_at: float | None
    #: By step, in order.
    texts: dict[int, str]
    #: In the last of those steps.
    size: float


@dataclass(frozen=True)
class Row:
    label: str
    #: The stretches of the forward pass, then those of the backward pass if it has one.
    phases: list[tuple[str, list[Stretch]]]
    activations: Curve | None
    gradients: Curve | None
    #: Whether the gradients are those of variables.
    is_trained: bool
    #: How many layers it stands for.
    namesakes: int
    has_origin: bool
    #: Its state in words.
    verdict: str


@dataclass(frozen=True)
class LayerMap:
    rows: list[Row]
    activations: Scale
    gradients: Scale


def label_of(key: layers.Key) -> str:
    if isinstance(key, str):
        return key
    return summary.short_place(*key) if key[0] else "(no scope)"


def _stretches(flags: list[int], columns: list[tuple[int, int]]) -> list[Stretch]:
    states = [next((state for flag, state in _STATES if phase_flags & flag), None) for phase_flags in flags]
    found = []
    start = 0
    for state, group in itertools.groupby(states):
        width = len(list(group))
        first = columns[start][0]
        last = columns[start + width - 1][1]
        found += [Stretch(start, width, state, f"{first}" if first == last else f"{first}-{last}")] if state else []
        start += width
    return found


def _scale(curves: Iterable[dict[int, float]]) -> Scale:
    sizes = [size for curve in curves for size in curve.values() if 0 < size < math.inf]
    return Scale(min(sizes, default=1.0), max(sizes, default=1.0), bool(sizes))


def _curve(sizes: dict[int, float], columns: list[tuple[int, int]], scale: Scale) -> Curve | None:
    def across(step: int) -> float:
        column = bisect.bisect_right(columns, (step, math.inf)) - 1
        first, last = columns[column]
        return round(100 * (column + (step - first + 0.5) / (last - first + 1)) / len(columns), 1)

    if not sizes:
        return None
    finite = {step: size for step, size in sorted(sizes.items()) if math.isfinite(size)}
    points = [f"{across(step)},{scale.depth(size):.0f}" for step, size in finite.items()]
    broken = min(sizes.keys() - finite.keys(), default=None)
    texts = {step: summary.number(finite[step]) if step in finite else "not finite" for step in sorted(sizes)}
    # A single point shows only as a line of no length.
    points = points * 2 if len(points) == 1 else points
    return Curve(" ".join(points), None if broken is None else across(broken), texts, sizes[max(sizes)])


def layer_map(health: layers.LayerHealth) -> LayerMap:
    found = []
    activations = _scale(layer.activations for layer in health.layers)
    gradients = _scale(layer.gradients for layer in health.layers)
    for layer in health.layers:
        strips = [_stretches(flags.tolist(), health.columns) for flags in layer.flags]
        phases = [(phase, strip) for phase, strip in zip(("forward", "backward"), strips, strict=True) if strip]
        bad = [(s, phase) for phase, strip in phases for s in strip if s.state != _FINITE]
        verdicts = [(s.start, f"{phase}: {s.state} in step {s.steps}") for s, phase in bad]
        _, verdict = min(verdicts, default=(0, _FINITE))
        found.append(
            Row(
                label=label_of(layer.key),
                phases=phases,
                activations=_curve(layer.activations, health.columns, activations),
                gradients=_curve(layer.gradients, health.columns, gradients),
                is_trained=layer.is_trained,
                namesakes=layer.namesakes,
                has_origin=layer.key == health.origin,
                verdict=verdict,
            )
        )
    return LayerMap(found, activations, gradients)
