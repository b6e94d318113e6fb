"""What a command gives back: lines for people, data for programs."""

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eagerdbg._python.notices import printable
from eagerdbg.errors import EagerdbgError

BAD = "bold red"
GOOD = "green"
DIM = "dim"
HEADING = "bold"
NAME = "cyan"


class ExitCode(enum.IntEnum):
    NOTHING_WRONG = 0
    FOUND = 1
    BAD_USAGE = 2
    COULD_NOT_TELL = 3

    @classmethod
    def of(cls, has_found: bool, is_complete: bool) -> "ExitCode":
        if has_found:
            return cls.FOUND
        return cls.NOTHING_WRONG if is_complete else cls.COULD_NOT_TELL


class Styled(NamedTuple):
    text: str
    style: str


#: Text in a line is never markup, and is made printable on its way to the terminal.
Line = str | Styled | list[str | Styled]


@dataclass(frozen=True)
class Output:
    #: Both are lazy, as only one is wanted and either can be long. An iterator in `data` is a JSON array.
    lines: Callable[[], Iterable[Line]]
    data: Callable[[], Any]
    status: int = 0
    #: Raised after the lines are shown, by a command that could do only part of its work.
    error: EagerdbgError | None = None


def pieces(line: Line) -> list[Styled]:
    parts = line if isinstance(line, list) else [line]
    return [Styled(part, "") if isinstance(part, str) else part for part in parts]


def labelled(label: str, lines: Iterable[Line]) -> Iterator[Line]:
    """A section of lines, with its label in the margin."""
    for number, line in enumerate(lines):
        yield [Styled(f"  {'' if number else label:<8}", HEADING), *pieces(line)]


def width_of(cell: Line) -> int:
    return sum(len(printable(piece.text)) for piece in pieces(cell))


def row(cells: Sequence[Line], widths: Sequence[int]) -> list[str | Styled]:
    """Cells in columns. A negative width aligns to the right, and the last cell is not padded."""
    line: list[str | Styled] = []
    for position, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        padding = " " * (abs(width) - width_of(cell))
        last = position == len(cells) - 1
        line += [padding, *pieces(cell)] if width < 0 else [*pieces(cell), "" if last else padding]
        line += [] if last else ["  "]
    return line


def table(headings: Sequence[str], rows: Iterable[Sequence[Line]], measured: int | None = None) -> Iterator[Line]:
    """A heading that starts with `>` is over a column aligned to the right. Columns fit the first `measured` rows."""
    rest = iter(rows)
    first = [[Styled(heading.lstrip(">"), HEADING) for heading in headings], *itertools.islice(rest, measured)]
    widths = [max(map(width_of, column)) for column in zip(*first, strict=True)]
    widths = [-width if heading.startswith(">") else width for width, heading in zip(widths, headings, strict=True)]
    return (row(cells, widths) for cells in itertools.chain(first, rest))
