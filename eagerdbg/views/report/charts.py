"""Lays out the curves of a guard's history, with its faults, skips and changes of settings."""

from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis import trends
from eagerdbg.trace import history
from eagerdbg.trace.history import Curve, History, MarkKind
from eagerdbg.views import history_view, summary

WIDTH, HEIGHT = 1000, 100
_MOST_CHARTS, _WEIGHTS_DRAWN, _MOST_EVENTS = 24, 3, 1000
#: Each change of a setting is marked if it has at most so many, and else each jump.
_FEW_CHANGES = 50
_WORDS = {
    MarkKind.FAULT: "fault",
    MarkKind.SKIP: "skipped step",
    MarkKind.ELEMENT: "skipped element",
    MarkKind.STALL: "stall",
    MarkKind.RESUMED: "resumed",
}
_TITLES = {
    history.SECONDS: "seconds per step",
    history.WAIT: "seconds of waiting for input",
    history.MEMORY: "memory in MB",
}


@dataclass(frozen=True)
class Event:
    kind: str
    word: str
    step: int
    text: str


@dataclass(frozen=True)
class Chart:
    title: str
    #: Those of an SVG polyline.
    points: str
    lowest: str
    highest: str


@dataclass(frozen=True)
class Charts:
    first: int
    last: int
    charts: list[Chart]
    events: list[Event]
    events_left_out: int

    def x(self, step: float) -> float:
        return round((step - self.first) / max(self.last - self.first, 1) * WIDTH, 1)


def _changes(setting: Curve, with_values: bool) -> list[Event]:
    rows = np.flatnonzero(np.diff(setting.values)) + 1
    found = []
    for at in rows if len(rows) <= _FEW_CHANGES else trends.jumps(setting):
        values = f" went from {setting.values[at - 1]:.4g} to {setting.values[at]:.4g}" * with_values
        found.append(Event("setting", "setting changed", int(setting.steps[at]), setting.label + values))
    return found


def _chart(curve: Curve, frame: Charts, has_several_series: bool) -> Chart | None:
    rows = history_view.peaks(curve, WIDTH // 2)
    rows = rows[np.isfinite(curve.values[rows])]
    if not len(rows):
        return None
    values = curve.values[rows] / (1e6 if curve.name == history.MEMORY else 1)
    is_log = values.min() > 0 and values.max() > 100 * values.min()
    heights = np.log(values) if is_log else values
    shares = (heights - heights.min()) / np.ptp(heights) if np.ptp(heights) else np.full(len(rows), 0.5)
    pairs = zip(curve.steps[rows].tolist(), shares.tolist(), strict=True)
    points = " ".join(f"{frame.x(step)},{HEIGHT - 4 - share * (HEIGHT - 8):.1f}" for step, share in pairs)
    title = _TITLES.get(curve.name, curve.label)
    title += ", largest value" * curve.name.startswith(history.SIZE) + ", log scale" * bool(is_log)
    title += f", series {curve.series}" * has_several_series
    return Chart(title, points, summary.number(float(values.min())), summary.number(float(values.max())))


def _growth(size: Curve) -> float:
    return float(size.values.max() / max(size.values[0], 1.0))


def charts(whole: History, with_values: bool) -> Charts | None:
    """Without values, only time and memory are drawn, and the marks have no texts."""
    curves = list(whole.curves())
    if not curves:
        return None
    events = [Event(m.kind, _WORDS[m.kind], m.step, m.text if with_values else "") for m in whole.marked(*_WORDS)]
    for setting in (curve for curve in curves if curve.name.startswith(history.SETTING)):
        events += _changes(setting, with_values)
    kept = sorted(events[:_MOST_EVENTS], key=lambda event: event.step)
    steps = [*(int(pick(curve.steps)) for curve in curves for pick in (np.min, np.max)), *(each.step for each in kept)]
    frame = Charts(min(steps), max(steps), [], kept, len(events) - len(kept))
    sizes = sorted((curve for curve in curves if curve.name.startswith(history.SIZE)), key=_growth, reverse=True)
    drawn = [curve for curve in curves if curve.name == history.LOSS]
    drawn += [curve for kind in (history.SETTING, history.METRIC) for curve in curves if curve.name.startswith(kind)]
    drawn = [*drawn[:_MOST_CHARTS], *sizes[:_WEIGHTS_DRAWN]] if with_values else []
    drawn += [curve for curve in curves if curve.name in _TITLES][:_MOST_CHARTS]
    has_several = len({curve.series for curve in curves}) > 1
    frame.charts.extend(filter(None, (_chart(curve, frame, has_several) for curve in drawn)))
    return frame
