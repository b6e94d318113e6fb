"""Shows one curve of a guard's history."""

from collections.abc import Iterator, Sequence

import numpy as np

from eagerdbg.trace import history
from eagerdbg.trace.history import Curve, Mark
from eagerdbg.trace.records import Array
from eagerdbg.views import summary
from eagerdbg.views.output import BAD, DIM, NAME, Line, Output, Styled, table

_ROWS_SHOWN = 1000
_UNITS = {history.SECONDS: " (s)", history.WAIT: " (s)", history.MEMORY: " (bytes)"}


def peaks(curve: Curve, count: int) -> Array:
    """The rows of the highest and the lowest value in each of so many stretches."""
    values = np.where(np.isfinite(curve.values), curve.values, np.inf)
    parts = np.array_split(np.arange(len(values)), min(count, len(values)))
    return np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])


def _lines(curve: Curve, marks: Sequence[Mark], is_one_of_several: bool) -> Iterator[Line]:
    kind = " (largest |value|)" if curve.name.startswith(history.SIZE) else _UNITS.get(curve.name, "")
    trend = summary.curve(np.where(np.isnan(curve.values), np.inf, np.abs(curve.values)))
    yield [Styled(curve.label, NAME), kind, f" of series {curve.series}" * is_one_of_several, f"  by step: {trend}"]
    notes = {mark.step: mark.kind for mark in marks if mark.series == curve.series}
    shown = np.union1d(peaks(curve, _ROWS_SHOWN // 2), np.flatnonzero(np.isin(curve.steps, list(notes))))
    rows: list[list[Line]] = []
    for step, value in zip(curve.steps[shown].tolist(), curve.values[shown].tolist(), strict=True):
        text = f"{value:,.0f}" if curve.name == history.MEMORY else f"{value:.6g}"
        rows.append([str(step), [text, Styled(f"  {notes[step]}", BAD) if step in notes else ""]])
    yield from table([">step", "value"], rows)
    if len(shown) < len(curve.steps):
        yield Styled(f"these are the extremes of {len(curve.steps):,} rows; --step or --json shows each", DIM)


def view(curves: Sequence[Curve], marks: Sequence[Mark]) -> Output:
    def lines() -> Iterator[Line]:
        for curve in curves:
            yield from _lines(curve, marks, len(curves) > 1)

    def data() -> Iterator[dict[str, object]]:
        for curve in curves:
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                yield {"name": curve.label, "series": curve.series, "step": step, "value": value}

    return Output(lines, data)
