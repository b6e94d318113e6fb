"""Keeps a trace up to date on the stages of the pipelines that are being run."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from eagerdbg.trace import events

_PERIOD_SECONDS = 1.0
# A program can build a new pipeline in every step.
_MAX_STAGES = 500


class Counts(NamedTuple):
    #: Elements that its function was called on.
    calls: int
    #: Records and values that its readers and generators gave.
    read: int
    #: Elements that the program took from it.
    delivered: int
    seconds: float


class LoggedStage(Protocol):
    id: int

    def upstream(self) -> Iterator["LoggedStage"]: ...
    def describe(self) -> events.StageBuilt: ...
    def counts(self) -> Counts: ...


class StageLog:
    """Writes a `stage` event for each new stage, and a `counts` event now and then for what it has done since."""

    def __init__(self, write: Callable[[events.Event, int], None]) -> None:
        self._write = write
        self._written: dict[LoggedStage, Counts] = {}
        self._due = 0.0

    def pulling(self, last: LoggedStage) -> None:
        if last not in self._written:
            if len(self._written) > _MAX_STAGES:
                self.flush()
                self._written.clear()
            for stage in last.upstream():
                if stage not in self._written:
                    self._written[stage] = stage.counts()
                    self._write(stage.describe(), stage.id)
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        self._due = time.monotonic() + _PERIOD_SECONDS
        added = []
        for stage, before in self._written.items():
            if (now := stage.counts()) != before:
                change = Counts._make(a - b for a, b in zip(now, before, strict=True))
                added.append((stage.id, *change))
                self._written[stage] = now
        if added:
            self._write(events.StageCounts(added), 0)
