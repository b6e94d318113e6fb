"""Reads from a guard's history when the loss began to grow, and which setting changed there."""

from dataclasses import dataclass

import numpy as np

from eagerdbg.trace import history
from eagerdbg.trace.events import SettingChange
from eagerdbg.trace.history import Curve, History, MarkKind
from eagerdbg.trace.records import Array

#: A setting jumps if it changes by this factor from one step to the next.
JUMP = 1.5
_SMOOTHED, _BEFORE, _LATEST = 5, 30, 20
#: A jump is laid beside a rise that is seen at most so many steps later, or within as many as the rise has lasted.
_NEAR = 200


@dataclass(frozen=True)
class Rise:
    """The loss has left its level, and has not come back."""

    series: int
    #: The step of the setting's change if there is one, and else the last before the loss was out of its usual range.
    step: int
    level: float
    #: The loss at the start of the run and at its end, where it may be infinite.
    first: float
    latest: float
    #: How many times its level that is, for a loss that may be negative too.
    factor: float
    change: SettingChange | None


def _ratio(before: Array, after: Array) -> Array:
    small, large = np.minimum(np.abs(before), np.abs(after)), np.maximum(np.abs(before), np.abs(after))
    with np.errstate(all="ignore"):
        return np.where(before == after, 1.0, np.where(before * after <= 0, np.inf, large / small))


def jumps(setting: Curve) -> Array:
    """The rows in which it has a new value. Between rows that were thinned out, nobody knows how it got there."""
    is_next = np.diff(setting.steps) <= max(np.diff(setting.steps[-2:]).sum(), 1)
    return np.flatnonzero(is_next & (_ratio(setting.values[:-1], setting.values[1:]) >= JUMP)) + 1


def _change(whole: History, settings: list[Curve], earliest: int, latest: int) -> tuple[SettingChange, bool] | None:
    """The last jump in these steps, and whether it was to a value that the setting had had before."""
    found = [(curve, at) for curve in settings for at in jumps(curve) if earliest <= curve.steps[at] <= latest]
    # A smaller learning rate makes no loss rise.
    found = [
        (c, at) for c, at in found if not (c.label.endswith("learning_rate") and 0 <= c.values[at] < c.values[at - 1])
    ]
    if not found:
        return None
    curve, at = max(found, key=lambda each: each[0].steps[each[1]])
    earlier = curve.values[:at]
    before, after = curve.values[at - 1 : at + 1].tolist()
    places = [
        mark.place
        for mark in whole.marked(MarkKind.SETTER)
        if mark.text == curve.label and mark.step <= curve.steps[at]
    ]
    change = SettingChange(curve.label, int(curve.steps[at]), before, after, places[-1] if places else None)
    return change, bool(earlier.min() <= after <= 1.01 * earlier.max())


def _rise(whole: History, loss: Curve, settings: list[Curve], factor: float) -> Rise | None:
    values = np.where(np.isfinite(loss.values), loss.values, np.inf)
    finite = values[np.isfinite(values)]
    if len(finite) < 2 * _SMOOTHED:
        return None
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(finite, _SMOOTHED), axis=1)
    latest = float(np.median(finite[-min(_LATEST, len(finite) // 2) :]))
    if not np.isfinite(values[-1]):
        latest = float(smooth[-1])
    # The level is that of the last steps that were nearer to the lowest loss than to the latest.
    lowest = float(smooth.min())
    scale = max(abs(lowest), float(np.median(np.abs(np.diff(finite[:_BEFORE])))) if lowest <= 0 else 0.0, 1e-30)
    calm = int(np.flatnonzero(smooth <= lowest + min(3 * scale, (latest - lowest) / 2 if latest > lowest else 0))[-1])
    before = finite[max(calm + _SMOOTHED - _BEFORE, 0) : calm + _SMOOTHED]
    level = float(np.median(before))
    spread = float(np.median(np.abs(before - level)))
    times = 1 + (latest - level) / max(abs(level), 3 * spread, 1e-30)
    if times < factor:
        return None
    steps = loss.steps[np.isfinite(values)]
    usual = np.flatnonzero(smooth <= level + 3 * spread)
    seen = int(steps[min(usual[-1] + _SMOOTHED // 2, len(steps) - 1)])
    found = _change(whole, settings, seen - max(_NEAR, int(steps[-1]) - seen), seen + _SMOOTHED)
    first = float(smooth[0])
    # A cyclic schedule goes back to a value that has done well before, and the loss comes down again.
    is_cause = found is not None and (not found[1] or latest > 10 * abs(first))
    change = found[0] if found and is_cause else None
    latest = latest if np.isfinite(values[-1]) else np.inf
    return Rise(loss.series, change.step if change else seen, level, first, latest, times, change)


def rises(whole: History, factor: float) -> list[Rise]:
    """For each series whose loss has ended at least `factor` times above its level."""
    curves = list(whole.curves())
    found = []
    for loss in (curve for curve in curves if curve.name == history.LOSS):
        settings = [each for each in curves if each.series == loss.series and each.name.startswith(history.SETTING)]
        found.append(_rise(whole, loss, settings, factor))
    return list(filter(None, found))
