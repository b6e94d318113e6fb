"""Lays out the user's source files, with the ops of each line."""

from collections.abc import Collection
from dataclasses import dataclass

from eagerdbg.analysis import profile
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace import layout, query
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary

_MAX_BYTES = 1_000_000
#: Beyond its text, about this much of the page goes to a line.
_BYTES_PER_LINE = 160
_MAX_WIDTH = 300
_WHOLE_UP_TO = 400
_AROUND = 4


@dataclass(frozen=True)
class SourceLine:
    number: int
    text: str
    group: profile.Group | None = None
    #: The op that it links to.
    op: int | None = None
    after_gap: bool = False


@dataclass(frozen=True)
class Listing:
    path: str
    lines: list[SourceLine]
    ops: int
    #: How many lines were left out.
    hidden: int


def code_text(line: str) -> str:
    return line.expandtabs(4)[:_MAX_WIDTH] + ("…" if len(line) > _MAX_WIDTH else "")


def excerpt(trace: Trace, file: str | None, line: int | None, around: int = 3) -> list[SourceLine]:
    lines = trace.source(file) if file else ()
    numbers = range(max((line or 0) - around, 1), min((line or 0) + around, len(lines)) + 1) if line else ()
    return [SourceLine(number, code_text(lines[number - 1])) for number in numbers]


def _examples(trace: Trace, finding: Finding, kept: Collection[int]) -> dict[tuple[str | None, int | None], int]:
    """For each line: the finding's origin, else its first op that went wrong, else its first op."""
    flags = query.column(trace, "flags")
    first = [op.index for op in finding.path[:1]]
    found: dict[tuple[str | None, int | None], int] = {}
    for index in [*first, *sorted(kept, key=lambda index: (not flags[index] & layout.TROUBLE, index))]:
        site = query.site_of(trace, index)
        found.setdefault((site.file, site.line), index)
    return found


def files(trace: Trace, finding: Finding, kept: Collection[int], whole: bool) -> list[Listing]:
    """Unless a file is short and wanted `whole`, it has only the lines around those that ran ops."""
    groups = profile.groups(trace, lambda site: (site.file, site.line))
    examples = _examples(trace, finding, kept)
    by_file: dict[str, dict[int, profile.Group]] = {finding.file: {}} if finding.file else {}
    for (file, line), group in groups.items():
        if file and line:
            by_file.setdefault(file, {})[line] = group
    listings = []
    room = _MAX_BYTES
    for file, by_line in by_file.items():
        texts = trace.source(file)
        lines = []
        last = 0
        marked = {*by_line, *([finding.line] if file == finding.file and finding.line else [])}
        near = {number + step for number in marked for step in range(-_AROUND, _AROUND + 1)}
        for number, text in enumerate(texts, 1):
            if room > 0 and ((whole and len(texts) <= _WHOLE_UP_TO) or number in near):
                shown = code_text(text)
                example = examples.get((file, number))
                lines.append(SourceLine(number, shown, by_line.get(number), example, number > last + 1))
                room = room - _BYTES_PER_LINE - len(shown.encode("unicode_escape"))
                last = number
        if texts:
            ops = sum(group.ops for group in by_line.values())
            listings.append(Listing(summary.short_path(file), lines, ops, len(texts) - len(lines)))
    return listings
