"""Shows one element after each stage: as text, as JSON, and as the rows of a table with pictures."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerdbg.trace.journey import Component, Fate, Journey, StageResult
from eagerdbg.views import html, pictures, summary
from eagerdbg.views.output import BAD, DIM, GOOD, HEADING, NAME, ExitCode, Line, Output, Styled, pieces, table
from eagerdbg.views.pictures import Picture

_MAX_TEXT = 500
_MAX_LISTED = 16
_PICTURE_SIZE = 256
#: By the number of its stage and its own, the file that has a component's picture.
Files = Mapping[tuple[int, int], str]


def _readable(data: bytes) -> str | None:
    """None for what is no text, such as an encoded image."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return None if re.search(r"[\x00-\x08\x0e-\x1a]", text) else text


def _quoted(data: bytes) -> str:
    text = _readable(data)
    if text is None:
        return summary.count_of(len(data), "byte")
    if len(text) > _MAX_TEXT:
        return f"{text[:_MAX_TEXT]!r}... ({len(text):,} characters)"
    return repr(text)


def _values(component: Component) -> list[str | Styled]:
    value = component.value
    if value is not None and value.dtype.kind == "O":
        texts = [_quoted(item) for item in value.flat[: 4 * _MAX_LISTED]]
        return [" ".join(texts) + (" ..." if value.size > len(texts) else "")]
    if value is not None and value.dtype.kind == "b" and value.size <= _MAX_LISTED:
        return [str(value.tolist())]
    words = summary.health_text(component.health)
    if value is not None and 1 < value.size <= _MAX_LISTED and value.dtype.kind != "c":
        numbers = value.reshape(-1).tolist()
        words += ["  ", f"[{' '.join(map(summary.number, numbers))}]"]
    return words


def _component_line(component: Component) -> Line:
    name = [Styled(f"{component.name}: ", DIM)] if component.name else []
    shape = "[?]" if component.shape is None else list(component.shape)
    return [*name, f"{component.dtype}{shape}  ", *_values(component)]


def _is_same(a: Component, b: Component) -> bool:
    if a.value is None or b.value is None or (a.name, a.dtype, a.shape) != (b.name, b.dtype, b.shape):
        return False
    if a.value.dtype.kind == "O":
        return bool(np.array_equal(a.value, b.value))
    return a.value.tobytes() == b.value.tobytes()


def _is_unchanged(before: StageResult | None, stage: StageResult) -> bool:
    if before is None or before.is_partner != stage.is_partner or len(before.components) != len(stage.components):
        return False
    return bool(stage.components) and all(map(_is_same, before.components, stage.components))


def picture_of(component: Component, limit: int | None) -> Picture | None:
    """None unless it is an image or a mask. `limit` bounds its sides."""
    if component.value is None or component.value.ndim != len(component.shape or ()):
        return None
    return pictures.image(component.value, limit)


@dataclass(frozen=True)
class Row:
    """One stage, as both the terminal and a page show it."""

    stage: str
    place: str
    lines: list[Line]
    #: The components whose pictures are worth showing, as they have changed.
    drawn: list[Component]


def _rows(journey: Journey, files: Files) -> Iterator[Row]:
    before = None
    for number, stage in enumerate(journey.stages):
        is_last = number == len(journey.stages) - 1
        lines: list[Line] = []
        drawn = []
        if stage.error is not None:
            lines.append(Styled(f"raises {stage.error}", BAD))
        elif is_last and journey.fate is Fate.DROPPED:
            lines.append(Styled("drops it", BAD))
        elif is_last and journey.fate is Fate.UNKNOWN:
            lines.append(Styled("cannot be followed here", BAD))
        elif _is_unchanged(before, stage):
            lines.append(Styled("unchanged", DIM))
        else:
            drawn = list(stage.components)
            for at, component in enumerate(stage.components):
                file = [Styled(f"  {files[number, at]}", DIM)] if (number, at) in files else []
                lines.append([*pieces(_component_line(component)), *file])
        lines += [Styled(note, DIM) for note in stage.notes]
        name = f"+ {stage.stage}" if stage.is_partner else stage.stage
        yield Row(name, summary.short_place(stage.file, stage.line), lines or [""], drawn)
        before = stage


def _title(journey: Journey) -> Line:
    last = journey.stages[-1]
    where = last.stage if last.file is None else f"{last.stage} at {summary.place(last.file, last.line)}"
    verdicts = {
        Fate.DELIVERED: Styled(f"passes {summary.count_of(len(journey.stages), 'stage')}", GOOD),
        Fate.DROPPED: Styled(f"is dropped by {where}", BAD),
        Fate.FAILED: Styled(f"fails in {where}", BAD),
        Fate.UNKNOWN: Styled(f"could not be followed through {where}", BAD),
    }
    return [Styled(journey.source, HEADING), " ", verdicts[journey.fate]]


def _notes(journey: Journey) -> list[str]:
    has_partner = any(stage.is_partner for stage in journey.stages)
    return [*(["a stage with + makes what is paired with it"] if has_partner else []), *journey.notes]


def _lines(journey: Journey, files: Files) -> Iterator[Line]:
    yield _title(journey)
    cells: list[list[Line]] = []
    for row in _rows(journey, files):
        cells.append([Styled(row.stage, NAME), row.place, row.lines[0]])
        cells += [["", "", line] for line in row.lines[1:]]
    yield from table(["stage", "line", "after it"], cells)
    yield from (Styled(f"note: {note}", DIM) for note in _notes(journey))


def _component_data(component: Component, picture: str | None) -> dict[str, Any]:
    health = summary.health_data(component.health) or {}
    value = component.value
    text = None
    if value is not None and value.dtype.kind == "O" and value.size == 1 and len(value.flat[0]) <= 4 * _MAX_TEXT:
        text = _readable(value.flat[0])
    is_short = value is not None and value.size <= 4 * _MAX_LISTED
    if value is not None and is_short and value.dtype.kind == "O":
        is_short = all(len(item) <= 4 * _MAX_TEXT and _readable(item) is not None for item in value.flat)
    return {
        "name": component.name,
        "dtype": component.dtype,
        "shape": component.shape,
        **{key: health.get(key) for key in ("min", "max", "mean", "nan_count", "inf_count")},
        "text": text,
        "value": value if is_short else None,
        "picture": picture,
    }


def _data(journey: Journey, files: Files) -> dict[str, Any]:
    stages = []
    for number, stage in enumerate(journey.stages):
        components = [_component_data(part, files.get((number, at))) for at, part in enumerate(stage.components)]
        facts = {key: getattr(stage, key) for key in ("stage", "file", "line", "notes", "error", "is_partner")}
        stages.append({**facts, "components": components})
    facts = {key: getattr(journey, key) for key in ("source", "fate", "dropped_by", "complete", "notes")}
    return {**facts, "stages": stages}


def view(journey: Journey, files: Files | None = None) -> Output:
    status = ExitCode.of(journey.fate is Fate.FAILED, journey.complete and journey.fate is not Fate.UNKNOWN)
    return Output(lambda: _lines(journey, files or {}), lambda: _data(journey, files or {}), status)


def picture_files(journey: Journey) -> Iterator[tuple[tuple[int, int], str, bytes]]:
    """For each image and mask after each stage: its key in `Files`, a name for its file, and the file at full size."""
    passed = journey.stages if journey.fate is Fate.DELIVERED else journey.stages[:-1]
    for number, stage in enumerate(passed):
        for at, component in enumerate(stage.components):
            if picture := picture_of(component, None):
                words = re.findall(r"[A-Za-z0-9_]+", f"{stage.stage[:60]} {component.name[:40]}")
                suffix = [str(at)] if component.name and not component.name.isdecimal() else []
                yield (number, at), "-".join([f"{number + 1:02}", *words, *suffix]) + ".png", picture.png


def as_html(journey: Journey, in_report: bool = False) -> str:
    """It has its own styles, so that a notebook and a report can both hold it."""
    rows = []
    for row in _rows(journey, {}):
        drawn = [(part.name, picture_of(part, _PICTURE_SIZE)) for part in row.drawn]
        rows.append((row, [(name, picture) for name, picture in drawn if picture]))
    return html.render("journey.html", in_report=in_report, title=_title(journey), rows=rows, notes=_notes(journey))
