"""Chooses the moment at which a signal's handler runs, if the signal comes while the guard is at work.

A handler of SIGTERM saves a checkpoint. That is worth most once the faulty step has been undone, so the handler waits
for that, but only for a small part of the 30 seconds that a preempted job has.
"""

import time
from collections.abc import Callable

from eagerdbg._tf.ops import pause

__tracebackhide__ = True

LONGEST_WAIT_SECONDS = 5.0


class HandlerRaised(BaseException):
    """Carries a handler's exception through the guard's code, which would take it for a failure of its own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class HeldSignals:
    def __init__(self) -> None:
        self._waiting: dict[int, Callable[[], object]] = {}
        self._deadline = 0.0
        self._is_holding = True

    def arrived(self, number: int, handler: Callable[[], object]) -> None:
        if not self._waiting:
            self._deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        self._waiting[number] = handler
        if not self._is_holding:
            self.let_in()

    def _run_waiting(self) -> None:
        if self._waiting:
            handler = self._waiting.pop(next(iter(self._waiting)))
            try:
                handler()
            finally:
                self._run_waiting()

    def let_in(self) -> None:
        """Run the handlers that wait, and from now on each as it comes. The work goes on when they return."""
        self._is_holding = False
        try:
            with pause.paused():
                self._run_waiting()
        except Exception as error:
            raise HandlerRaised(error) from None

    def let_in_if_overdue(self) -> None:
        if self._waiting and time.monotonic() >= self._deadline:
            self.let_in()

    def work_ended(self) -> None:
        self._is_holding = True
        if self._waiting:
            self._run_waiting()
