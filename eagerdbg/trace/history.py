"""The history of a guarded run: a file of JSON lines, each a block of steps or one mark. See docs/history-format.md."""

import collections
import contextlib
import dataclasses
import enum
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eagerdbg.errors import TraceError
from eagerdbg.trace import protos, schema
from eagerdbg.trace.problem import Problem
from eagerdbg.trace.records import Array

FORMAT_VERSION = 1
FILE = "history.jsonl"
#: Each folder of one guard has the same text in this file, and one of them has the history.
ID_FILE = "guard.id"
STEP, TIME, LOSS, SECONDS, WAIT, MEMORY = "step", "time", "loss", "seconds", "wait", "memory"
#: The other columns have one of these in front of their names.
METRIC, SETTING, SIZE = "metric:", "setting:", "size:"


class MarkKind(enum.StrEnum):
    FAULT = enum.auto()
    SKIP = enum.auto()
    #: An element of a pipeline was skipped.
    ELEMENT = enum.auto()
    STALL = enum.auto()
    RESUMED = enum.auto()
    #: An epoch of `fit` has ended.
    EPOCH = enum.auto()
    PROBLEM = enum.auto()
    #: A series begins.
    SERIES = enum.auto()
    #: The user's line that assigns to a setting.
    SETTER = enum.auto()


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    step: int
    text: str = ""
    series: int = 0
    place: tuple[str, int] | None = None
    #: Of an epoch: how many calls of a step came before its end, and its logs.
    calls: int = 0
    logs: dict[str, Any] = field(default_factory=dict)
    problem: Problem | None = None


@dataclass(frozen=True)
class Block:
    """Rows of one series, which is the steps of one optimizer or model."""

    series: int
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.columns[STEP])

    def rows(self, picked: Array | slice) -> "Block":
        return Block(self.series, {name: values[picked] for name, values in self.columns.items()})


@dataclass(frozen=True)
class Curve:
    name: str
    series: int
    steps: Array
    values: Array

    @property
    def label(self) -> str:
        """Without what says which kind of column it is."""
        return self.name.partition(":")[2] or self.name


def _written(name: str, values: Array) -> list[float] | float:
    """Most numbers were float32, and get no more digits than that has. A column that never changes is one number."""
    if name in (STEP, MEMORY):
        numbers = values.astype(np.int64).tolist()
    elif name in (TIME, SECONDS, WAIT):
        numbers = values.round(5).tolist()
    else:
        numbers = [float(f"{value:.8g}") for value in values.tolist()]
    return numbers[0] if name != STEP and (values == values[0]).all() else numbers


def line_of(entry: Block | Mark | None) -> str:
    """None gives the first line of a file."""
    body: dict[str, Any] = {"format": FORMAT_VERSION}
    if isinstance(entry, Block):
        body = {"series": entry.series, "columns": {name: _written(name, each) for name, each in entry.columns.items()}}
    elif isinstance(entry, Mark):
        body = {"mark": {name: value for name, value in dataclasses.asdict(entry).items() if value or name == "step"}}
    return json.dumps(body, separators=(",", ":")) + "\n"


def _block(body: dict[str, Any]) -> Block:
    count = len(body["columns"][STEP])
    columns = {name: np.broadcast_to(np.array(each, float), count) for name, each in body["columns"].items()}
    return Block(int(body["series"]), columns)


@dataclass
class History:
    blocks: list[Block] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    #: How many lines could not be read, not counting a last one that was cut.
    damaged: int = 0

    @classmethod
    def read(cls, file: Path) -> "History":
        history = cls()
        try:
            with file.open("rb") as lines:
                for line in lines:
                    history._add(line, file)
        except OSError as error:
            raise TraceError(f"cannot read {file}: {error.strerror}") from error
        return history

    def _add(self, line: bytes, file: Path) -> None:
        try:
            body = json.loads(line)
            if body.get("format", 0) > FORMAT_VERSION:
                raise TraceError(f"{file} is in history format {body['format']}; upgrade eagerdbg to open it")
            if "columns" in body:
                self.blocks.append(_block(body))
            elif "mark" in body and body["mark"]["kind"] in list(MarkKind):
                self.marks.append(schema.reader(Mark)(body["mark"]))
        except protos.MALFORMED:
            self.damaged += line.endswith(b"\n")

    def tables(self) -> list[Block]:
        """The blocks of one series that have the same columns, joined."""
        alike = collections.defaultdict(list)
        for block in self.blocks:
            alike[block.series, tuple(block.columns)].append(block.columns)
        return [
            Block(series, {name: np.concatenate([part[name] for part in parts]) for name in names})
            for (series, names), parts in alike.items()
        ]

    def curves(self) -> Iterator[Curve]:
        """Each column of each series, in the order of time."""
        parts = collections.defaultdict(list)
        for table in self.tables():
            for name in table.columns:
                if name not in (STEP, TIME):
                    parts[table.series, name].append((table.columns[TIME], table.columns[STEP], table.columns[name]))
        for (series, name), own in parts.items():
            times, steps, values = map(np.concatenate, zip(*own, strict=True))
            order = np.argsort(times, kind="stable")
            yield Curve(name, series, steps[order].astype(np.int64), values[order])

    def marked(self, *kinds: MarkKind) -> Sequence[Mark]:
        return [mark for mark in self.marks if mark.kind in kinds]


def folder_of(run: Path) -> Path | None:
    """The folder that has the history of the guard that wrote this one, if there is any."""
    if (run / FILE).exists():
        return run
    with contextlib.suppress(OSError):
        own = (run / ID_FILE).read_bytes()
        for other in run.absolute().parent.glob(f"*/{FILE}"):
            if other.with_name(ID_FILE).read_bytes() == own:
                return other.parent
    return None


def of_run(run: Path) -> History | None:
    folder = folder_of(run)
    return None if folder is None else History.read(folder / FILE)
