"""Runs jobs on threads that stay for a moment, in case another job follows."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable

_IDLE_SECONDS = 1.0

_Inbox = queue.SimpleQueue[tuple[Callable[[], None], threading.Event] | None]


class SpareThreads:
    """Unlike an executor's, these do not keep the program from exiting while a job is stuck."""

    def __init__(self, name: str) -> None:
        self._name = name
        #: Whoever takes a thread out of here owes it a message.
        self._idle: dict[_Inbox, threading.Thread] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._idle.clear)

    def _work(self, inbox: _Inbox) -> None:
        message = inbox.get()
        while message is not None:
            job, done = message
            job()
            del message, job  # An idle thread must keep nothing of the program's alive.
            self._idle[inbox] = threading.current_thread()
            done.set()
            try:
                message = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                message = None if self._idle.pop(inbox, None) else inbox.get()

    def start(self, job: Callable[[], None]) -> threading.Event:
        """The event is set when `job`, which must not raise, is done."""
        try:
            inbox, _ = self._idle.popitem()
        except KeyError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._work, args=(inbox,), name=self._name, daemon=True).start()
        inbox.put((job, done := threading.Event()))
        return done

    def dismiss(self) -> None:
        """End the idle threads now."""
        with contextlib.suppress(KeyError):
            while True:
                inbox, thread = self._idle.popitem()
                inbox.put(None)
                thread.join()
