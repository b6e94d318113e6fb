"""Decides what a trace keeps beyond the ordinary, by asking the analyses what they find in it so far."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from eagerdbg.errors import EagerdbgError
from eagerdbg.trace import loader, query
from eagerdbg.trace.formats import trimming
from eagerdbg.trace.formats.held_values import HeldValues
from eagerdbg.trace.formats.writer import FileSetWriter
from eagerdbg.trace.records import Array
from eagerdbg.trace.trace import Trace

#: Gives the indices of the ops that a fault is told by, its origin first; none if the trace has no such fault.
FaultFinder = Callable[[Trace], Sequence[int]]


def _rows(trace: Trace) -> Array:
    return query.processes(trace)[0].store.rows


class Keeper:
    """Its methods raise OSError when the disk refuses."""

    def __init__(self, writer: FileSetWriter, finders: Sequence[FaultFinder], max_bytes: float) -> None:
        self._writer = writer
        self._finders = finders
        self._held = HeldValues(writer.prefix, max_bytes / 8)
        self._has_news = False
        self._alarms = 0
        self.dropped_ops = 0

    def _faults(self) -> Iterator[tuple[Trace, Sequence[int]]]:
        for finder in self._finders:
            # Opened anew, as a trace remembers the values that were read from it.
            trace = loader.open_own(self._writer.prefix)
            self._held.looked_at.clear()
            ops: Sequence[int] = ()
            with contextlib.suppress(EagerdbgError):  # The command that asks the same will say what is wrong.
                ops = finder(trace)
            if ops:
                yield trace, ops

    def hold(self, serial: int, values: bytes) -> None:
        self._held.add(serial, values)
        self._has_news = True

    def take_explaining_values(self) -> dict[int, bytes]:
        """Those of the held values that explain a fault, by their ops' serial numbers."""
        explaining = set[int]()
        for trace, ops in self._faults() if self._held.fields else ():
            explaining |= self._held.looked_at
            explaining.update(_rows(trace)["serial"][list(ops)].tolist())
        self._has_news = False
        return {serial: self._held.take(serial) for serial in sorted(explaining & self._held.fields.keys())}

    def is_worth_a_look(self) -> bool:
        """After a variable has gone non-finite. Only the 1st, 2nd, 4th... such alarm with new values is."""
        self._alarms += self._has_news
        return self._has_news and not self._alarms & (self._alarms - 1)

    def trim(self) -> None:
        trace, fault = next(self._faults(), (None, ()))
        trace = trace or loader.open_own(self._writer.prefix)
        self.dropped_ops += trimming.trim(self._writer, _rows(trace), fault)

    def close(self) -> None:
        self._held.close()
