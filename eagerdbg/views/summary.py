"""How ops and tensors are written, wherever they are shown."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg._python import frames, notebook, notices
from eagerdbg.errors import TraceError
from eagerdbg.trace import dump_dirs, tags
from eagerdbg.trace.health import health_of
from eagerdbg.trace.records import Array, Element, Health, Op, Tensor, as_reals
from eagerdbg.views.output import BAD, DIM, NAME, Line, Styled

_BARS = "▁▂▃▄▅▆▇█"
_BINS = 8
_CURVE_WIDTH = 40
_MAX_SAMPLE = 100_000
_MAX_VALUES = 1000
_MAX_STRING = 200
_MAX_LISTED = 6


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(texts: Sequence[str]) -> str:
    return "; ".join(texts[:_MAX_LISTED]) + (f"; and {len(texts) - _MAX_LISTED} more" if texts[_MAX_LISTED:] else "")


def duration(seconds: float) -> str:
    for limit, size, unit in (1, 0.001, "ms"), (120, 1, "s"), (7200, 60, "min"):
        if seconds < limit:
            return f"{seconds / size:.{2 if seconds < 10 * size else 3}g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def run_place(folder: Path) -> str:
    """A run's folder or URL, as the user would type it."""
    return short_path(dump_dirs.location(folder))


def short_path(path: str) -> str:
    with notices.showing("the name of a cell"):
        if cell := notebook.cell_name(path):
            return cell
    try:
        return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
    except OSError:
        return path


def place(file: str | None, line: int | None) -> str:
    return "-" if file is None else f"{short_path(file)}:{line}"


def short_place(file: str | None, line: int | None) -> str:
    return os.path.basename(place(file, line))


def where_raised(error: BaseException, worded: Callable[[str, int], str] = place) -> str:
    """Follows the error in a sentence. Empty if it has passed through no line of the user's."""
    line = frames.raised_at(error)
    return f" at {worded(*line)}" if line else ""


def position(element: Element) -> str:
    stage = "the pipeline's output" if element.stage == tags.OUTPUT else element.stage
    return f"{'an element' if element.index is None else f'element {element.index}'} of {stage}"


def element_in_brief(element: Element) -> str:
    return f"{position(element)}: {tags.describe(element.sources, 3)}"


def type_text(dtype: str, shape: tuple[int, ...] | None) -> str:
    return f"{dtype}{'[?]' if shape is None else list(shape)}"


def histogram(value: Array) -> str:
    """The finite values' distribution in eight characters; empty where there is none to speak of."""
    if value.dtype.kind in "OSUb" or value.size < 3:
        return ""
    sample = value.reshape(-1)[:: value.size // _MAX_SAMPLE + 1]
    with np.errstate(all="ignore"):
        halves = as_reals(sample) / 2
        halves = halves[np.isfinite(halves)]
        if not halves.size or not (span := halves.max() - halves.min()):
            return ""
        counts = np.histogram((halves - halves.min()) / span, _BINS, (0, 1))[0]
    return "".join(_BARS[(count * len(_BARS) - 1) // counts.max()] if count else " " for count in counts)


def _bar(height: float) -> str:
    if np.isfinite(height):
        return _BARS[int(height * (len(_BARS) - 1))]
    return "!" if height > 0 else " "


def curve(values: Array) -> str:
    """Non-negative values in order, with `!` where one is infinite."""
    peaks = np.array([np.fmax.reduce(part) for part in np.array_split(values, min(len(values), _CURVE_WIDTH))])
    top = peaks[np.isfinite(peaks)].max(initial=0) or 1
    return "".join(_bar(peak / top) for peak in peaks)


def health_text(health: Health | None, value: Array | None = None) -> list[str | Styled]:
    if health is None:
        if value is None or value.dtype.kind != "O" or not value.size:
            return []
        return [repr(value.flat[0])[:60] + (", ..." if value.size > 1 else "")]
    words: list[str | Styled] = []
    if not health.counted:
        words.append(Styled("NaN or inf", BAD) if health.flagged else "finite")
    elif health.size == 0:
        words.append(Styled("empty", DIM))
    elif health.min is not None and health.min == health.max:
        which = "all" if health.is_finite else "finite values all"
        words.append(number(health.min) if health.size == 1 else f"{which} {number(health.min)}")
    elif health.min is not None:
        words.append(f"min {number(health.min)}  max {number(health.max)}  mean {number(health.mean)}")
    elif health.is_finite:
        words.append("finite")
    if value is not None and (bars := histogram(value)):
        words.append(f"|{bars}|")
    for label, count in (("NaN", health.nan_count), ("-inf", health.neg_inf_count), ("+inf", health.pos_inf_count)):
        if count:
            words.append(Styled(label if health.size == 1 else f"{count} {label}", BAD))
    return [part for word in words for part in ("  ", word)][1:]


def array_line(dtype: str, value: Array) -> list[str | Styled]:
    return [type_text(dtype, value.shape), "  ", *health_text(health_of(value), value)]


def value_lines(value: Array, print_all: bool = False) -> Iterator[Line]:
    def string(item: Any) -> str:
        return repr(item) if print_all or len(item) <= _MAX_STRING else f"{item[:_MAX_STRING]!r}..."

    if value.dtype.kind != "O" and value.dtype.isbuiltin != 1:
        value = value.astype(np.float32)
    threshold = sys.maxsize if print_all else _MAX_VALUES
    for line in np.array2string(value, 100, threshold=threshold, formatter={"object": string}).splitlines():
        parts = re.split(r"(nan|-?inf)", line) if value.dtype.kind in "fc" else [line]
        yield [Styled(part, BAD) if position % 2 else part for position, part in enumerate(parts)]
    if value.size > threshold:
        yield Styled("-a prints every value", DIM)


def kept_value(tensor: Tensor) -> Array | None:
    try:
        return tensor.value() if tensor.has_value else None
    except TraceError:
        return None


def statistics(tensor: Tensor) -> list[str | Styled]:
    words = health_text(tensor.health, kept_value(tensor))
    return [*words, Styled(f"{'  ' if words else ''}(variable {tensor.variable})", DIM)] if tensor.variable else words


def one_line(tensor: Tensor) -> list[str | Styled]:
    return [type_text(tensor.dtype, tensor.shape), "  ", *statistics(tensor)]


def named_line(tensor: Tensor) -> list[str | Styled]:
    return [Styled(tensor.name, NAME), "  ", *one_line(tensor)]


def code_line(op: Op) -> str:
    return f"{place(op.file, op.line)}  {op.code}" if op.file else ""


def op_data(op: Op) -> dict[str, Any]:
    fields = "index name type step phase file line thread worker".split()
    return {field: getattr(op, field) for field in fields}


def health_data(health: Health | None) -> dict[str, Any] | None:
    if health is None:
        return None
    fields = "size nan_count inf_count neg_inf_count pos_inf_count zero_count negative_count min max mean".split()
    return {"is_finite": health.is_finite, **{f: getattr(health, f) if health.counted else None for f in fields}}


def tensor_data(tensor: Tensor) -> dict[str, Any]:
    op = tensor.op
    health = tensor.health
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "shape": tensor.shape,
        "health": health_data(health),
        "variable": tensor.variable,
        "has_value": tensor.has_value,
        "op_index": op.index,
        "op_name": op.name,
        "op_type": op.type,
        **{field: getattr(op, field) for field in ("step", "phase", "file", "line", "thread", "worker")},
    }
