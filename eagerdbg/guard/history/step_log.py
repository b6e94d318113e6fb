"""Takes down each step on the thread that trains, in as little time as it can, for another thread to write."""

import collections
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

from eagerdbg._python import frames
from eagerdbg.data_mode.compiled.pipelines import registry
from eagerdbg.guard.history.run_record import RunRecord
from eagerdbg.guard.step import scores
from eagerdbg.trace import history
from eagerdbg.trace.history import Block, History, Mark, MarkKind
from eagerdbg.trace.records import Array

_SECONDS_BETWEEN_MEMORY_READINGS = 0.02
_STEPS_BETWEEN_SIZES = 20
_RECENT = 200
_SLOW_STEP_SECONDS = 0.02


@dataclass(eq=False)
class Series:
    """The steps of one optimizer, or of one model that has none."""

    number: int
    #: By their columns. It is replaced and never changed, so that a row can refer to it.
    settings: Mapping[str, float] = field(default_factory=dict)
    #: Gives the learning rate of some steps, if a schedule computes that inside the step.
    rates: Callable[[Array], Array] | None = None
    #: False if it takes its batch from an iterator itself, where the wait cannot be timed.
    has_wait: bool = True


#: The series and the step; its end; the seconds waited for input so far; the process's memory; the settings.
Stamp = tuple[Series, int, float, float, int, Mapping[str, float]]


class StepLog:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self._process = psutil.Process()
        self._started = time.monotonic()
        #: Each has a stamp, the numbers that the step returned, its own loss, and how many steps it stands for.
        self.rows = collections.deque[tuple[Stamp, Mapping[str, float], float | None, int]]()
        self._others = collections.deque[Block | Mark]()
        self._series_by_id: dict[int, Series] = {}
        self._series_count = 0
        self._lock = threading.RLock()
        self._memory = 0
        self._memory_due = 0.0
        self._sizes_step = -_STEPS_BETWEEN_SIZES
        #: From when a step's time counts, where that is not the end of the one before.
        self._restarts = collections.deque[tuple[float, float]]()
        #: The last since a step has ended. Only that one counts, and a resumed run has one for each step it passes.
        self._restart: tuple[float, float] | None = None
        self._before: tuple[float, float] | None = None
        #: The thread that trains, and each frame of the user's there with its line, at the last look.
        self.thread = threading.get_ident()
        self.callers: list[tuple[Any, int]] = []
        #: The graph of the step that is running, and when the last one ended.
        self.calling: Any = None
        self.last_end: float | None = None
        self.latest: Series | None = None
        self.last_loss: float | None = None
        #: Of the last steps that were written: their seconds, their wait, and the memory after them.
        self.recent = collections.deque[tuple[float, float, int]](maxlen=_RECENT)
        self.count = 0
        #: The bytes of batches that the guard itself holds.
        self.held: Callable[[], int] = int
        #: For a slow step that takes its batch itself: how many elements had come out before it.
        self.delivered = -1

    @property
    def is_slow(self) -> bool:
        """Whether the last step took so long that a look at the pipelines costs nothing beside it."""
        return bool(self.recent) and self.recent[-1][0] > _SLOW_STEP_SECONDS

    def series(self, key: object) -> Series:
        """`key` is what counts its steps."""
        self.thread = threading.get_ident()
        if id(key) not in self._series_by_id:
            self._series_by_id[id(key)] = Series(self._series_count)
            weakref.finalize(key, self._series_by_id.pop, id(key), None)
            self.mark(MarkKind.SERIES, 0, series=self._series_count, place=frames.user_line())
            self._series_count += 1
            stack = frames.stack_from(sys._getframe(1))
            self.callers = [
                (each.f_code, each.f_lineno) for each in stack if frames.is_users_code(each.f_code.co_filename)
            ]
        if self.last_end is None:
            self.restart_clock()
        self.latest = self._series_by_id[id(key)]
        return self.latest

    def restart_clock(self) -> None:
        """What came since the last step, such as validation, is no part of the next."""
        self._restart = time.monotonic(), registry.waited[self.thread]

    def stamp(self, series: Series, step: int) -> Stamp:
        """At the end of a step."""
        now = self.last_end = time.monotonic()
        self.calling = None
        if self._restart is not None:
            self._restarts.append(self._restart)
            self._restart = None
        if now > self._memory_due:
            self._memory = self._process.memory_info().rss
            self._memory_due = now + _SECONDS_BETWEEN_MEMORY_READINGS
        return series, step, now, registry.waited[self.thread], self._memory, series.settings

    def mark(self, kind: MarkKind, step: int, text: str = "", **more: Any) -> None:
        more.setdefault("series", self.latest.number if self.latest else 0)
        self._others.append(Mark(kind, step, text, **more))

    def note_sizes(self, step: int, sizes: Callable[[], Mapping[str, float]]) -> None:
        """Where every step is checked, those of only some are kept."""
        if self.latest is not None and not 0 <= step - self._sizes_step < _STEPS_BETWEEN_SIZES:
            self._sizes_step = step
            row = {history.STEP: step, history.TIME: time.monotonic() - self._started}
            row |= {history.SIZE + name: size for name, size in sizes().items()}
            self._others.append(Block(self.latest.number, {name: np.array([value]) for name, value in row.items()}))

    def _table(
        self, series: Series, names: tuple[str, ...], settings: tuple[str, ...], rows: list[list[float]]
    ) -> Block:
        """`names` are those of the scores, after which a row may have the step's own loss."""
        fixed = history.STEP, history.TIME, history.SECONDS, history.WAIT, history.MEMORY
        has_own_loss = len(rows[0]) > len(fixed) + len(settings) + len(names)
        labels = [history.METRIC + name for name in names]
        if has_own_loss:
            # What Keras calls the loss is its mean over the epoch so far.
            labels = [history.METRIC + ("mean loss" if name == scores.LOSS else name) for name in names] + [
                history.LOSS
            ]
        elif names:
            labels[names.index(scores.LOSS) if scores.LOSS in names else 0] = history.LOSS
        columns = dict(zip((*fixed, *settings, *labels), np.array(rows, float).T, strict=True))
        if history.LOSS in columns:
            self.last_loss = float(columns[history.LOSS][-1])
        if not series.has_wait:
            del columns[history.WAIT]
        if series.rates is not None:
            columns[history.SETTING + "learning_rate"] = series.rates(columns[history.STEP])
        return Block(series.number, columns)

    def _blocks(self) -> list[Block]:
        alike = collections.defaultdict[Any, list[list[float]]](list)
        for _ in range(len(self.rows)):
            (series, step, end, waited, memory, settings), values, loss, steps = self.rows.popleft()
            while self._restarts and self._restarts[0][0] <= end:
                self._before = self._restarts.popleft()
            began, waited_before = self._before or (math.nan, math.nan)
            self._before = end, waited
            seconds = (end - began) / steps
            wait = (waited - waited_before) / steps
            self.recent.append((seconds, wait, memory))
            self.count += steps
            row = [step, end - self._started, seconds, wait, memory, *settings.values(), *values.values()]
            alike[series, tuple(values), tuple(settings), loss is None].append(row if loss is None else [*row, loss])
        return [self._table(series, names, settings, rows) for (series, names, settings, _), rows in alike.items()]

    def write(self) -> None:
        with self._lock:
            others = [self._others.popleft() for _ in range(len(self._others))]
            self.record.append([*self._blocks(), *others])

    def history(self) -> History:
        """Up to now."""
        self.write()
        return self.record.history()
