"""Decides what a trace keeps beyond the ordinary, by asking the analyses what they find in it so far."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from eagerdbg.errors import EagerdbgError
from eagerdbg.op_callbacks.recording.held_calls import HeldCalls
from eagerdbg.trace import events, loader, query
from eagerdbg.trace.formats import trimming
from eagerdbg.trace.formats.held_values import HeldValues, Telling
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.records import Array
from eagerdbg.trace.trace import Trace

FaultFinder = Callable[[Trace], Telling]


def _rows(trace: Trace) -> Array:
    return query.processes(trace)[0].store.rows


class Keeper:
    """Its methods raise OSError when the disk refuses."""

    def __init__(self, writer: FileSetWriter, finders: Sequence[FaultFinder], max_bytes: float) -> None:
        self._writer = writer
        self._finders = finders
        self._held = HeldValues(writer.prefix, max_bytes / 8)
        self.calls = HeldCalls(max_bytes / 8)
        self._has_evidence = self._has_news = False
        self._alarms = 0
        self.dropped_ops = 0

    def _faults(self) -> Iterator[tuple[Trace, Telling]]:
        for finder in self._finders:
            # Opened anew, as a trace remembers the values that were read from it.
            trace = loader.open_own(self._writer.prefix)
            self._held.looked_at.clear()
            told = Telling()
            with contextlib.suppress(EagerdbgError):  # The command that asks the same will say what is wrong.
                told = finder(trace)
            if told.ops:
                yield trace, told

    def hold(self, serial: int, values: bytes | None) -> None:
        """For an op that may be evidence of a fault. It has no values to hold if they are written anyway."""
        if values is not None:
            self._held.add(serial, values)
        self._has_evidence = self._has_news = True

    def take_explaining_values(self) -> tuple[dict[int, bytes], dict[int, events.ElementValues]]:
        """Those of the held values that explain a fault: by their ops' serial numbers, and by their calls' ids."""
        explaining = set[int]()
        of_calls = {}
        for trace, told in self._faults() if self._has_evidence else ():
            explaining |= self._held.looked_at
            explaining.update(_rows(trace)["serial"][list(told.ops)].tolist())
            for number, row in told.calls.items():
                if values := self.calls.take(number, row):
                    of_calls[number] = values
        self._has_news = False
        return {serial: self._held.take(serial) for serial in sorted(explaining & self._held.fields.keys())}, of_calls

    def is_worth_a_look(self) -> bool:
        """After a variable has gone non-finite. Only the 1st, 2nd, 4th... such alarm with new values is."""
        self._alarms += self._has_news
        return self._has_news and not self._alarms & (self._alarms - 1)

    def trim(self) -> None:
        trace, fault = next(self._faults(), (None, Telling()))
        trace = trace or loader.open_own(self._writer.prefix)
        self.dropped_ops += trimming.trim(self._writer, _rows(trace), fault.ops)

    def close(self) -> None:
        self._held.close()
        self.calls.close()
