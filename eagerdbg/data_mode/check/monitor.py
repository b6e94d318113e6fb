"""Turns what the instruments of a running pipeline have set aside into problems."""

import math
import time
from collections.abc import Iterator

from eagerdbg.data_mode.check.decoder_warnings import DecoderWarnings
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.non_finite import NonFinite
from eagerdbg.data_mode.check.suspects import Trials
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.eager import dispatch

#: With more suspects than this the sources wait, or the suspects could fill the memory.
_BACKLOG = 256
#: A decoder's warning is looked into after this many seconds. The sources have to wait for that too.
_WARNING_DELAY = 3.0


class Monitor:
    def __init__(self, check: Instruments, non_finite: NonFinite, warnings: DecoderWarnings | None) -> None:
        self._check = check
        self._non_finite = non_finite
        self._warnings = warnings
        errors_come_out = any(stage.has_unwatched_errors for stage in check.uses)
        self._trials = Trials(check.problems, non_finite, check.strays if errors_come_out else None)
        self._functions = [*check.watched.values(), *check.gathering]
        self._warnings_due = math.inf
        self._activity: list[int] = []

    def _raise_fatal_errors(self) -> None:
        """Such as quitting the debugger in a function that tracing has left to Python."""
        failed = dispatch.COMPILED.failed
        errors = dispatch.failures.take([failed.popleft() for _ in range(len(failed))])
        if error := self._check.gate.error or next(filter(dispatch.is_fatal, errors), None):
            raise error

    def _is_at_rest(self) -> bool:
        """Whether no call has begun or ended since the last look."""
        tallies = [tally for watched in self._functions for tally in (watched.ledger.calls, watched.ledger.passed)]
        before = self._activity
        self._activity = [tally.count() for tally in tallies]
        return before == self._activity

    def _waits_for_warnings(self, is_over: bool) -> bool:
        if self._warnings is None:
            return False
        self._warnings.listen()
        suspects = sum(len(watched.ledger.noisy.numbers()) for watched in self._functions)
        if suspects:
            self._warnings_due = min(self._warnings_due, time.monotonic() + _WARNING_DELAY)
        if not is_over and suspects <= _BACKLOG and time.monotonic() < self._warnings_due:
            return False
        if not is_over and not self._is_at_rest():
            return True
        self._warnings.settle(self._functions)
        self._warnings_due = math.inf
        self._activity = []
        return False

    def look(self, is_over: bool = False, has_ended: bool = False) -> Iterator[None]:
        """Yields after each suspect. A walk that `is_over` has not ended if it was stopped, with calls under way."""
        check = self._check
        self._raise_fatal_errors()
        # What a later stage has set aside by now, an earlier one has too.
        non_finite = [(inspection, inspection.check.store.numbers()) for inspection in reversed(check.inspections)][
            ::-1
        ]
        failed = [(watched, watched.due(is_over)) for watched in self._functions]
        if sum(len(numbers) for _, numbers in (*non_finite, *failed)) > _BACKLOG:
            check.gate.hold()
        for inspection, numbers in non_finite:
            lookup = Lookup()
            for entry in inspection.check.store.take(numbers):
                tag = inspection.origin.tag(entry.ids, lookup)
                element = inspection.check.codec.unpack(entry.tensors)
                self._non_finite.look_at(inspection.label, entry.index, tag, element)
                yield
        for watched, numbers in failed:
            yield from self._trials.settle(watched, numbers, has_ended)
        if self._waits_for_warnings(is_over):
            check.gate.hold()
        elif not is_over:
            check.gate.release()
