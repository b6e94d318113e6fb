"""Lets a thread hear of Ctrl-C and SIGTERM while the main thread is stuck in C, where Python runs no handler."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from eagerdbg._python.patches import Patches

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
_listening: list["SignalListener"] = []
#: The one that has SIGTERM just now, if any.
_holder: list["SignalListener"] = []


def _pythons_handler() -> int | None:
    """The address of its handler in C, which is the same for all signals, and writes their numbers to the listener."""
    if (before := signal.getsignal(signal.SIGURG)) is None:
        return None
    signal.signal(signal.SIGURG, lambda number, frame: None)
    address: int = _get_handler(signal.SIGURG)
    signal.signal(signal.SIGURG, before)
    return address


def _unless_of_signal(original: Callable[[Any], None], unraisable: Any) -> None:
    """A main thread that is not stuck complains of a signal for which it knows no handler."""
    if unraisable.exc_type is not OSError or unraisable.object is not None:
        original(unraisable)


class SignalListener:
    """It hears nothing unless it is made on the main thread, of a program that does not listen in this way itself."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            earlier = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
            if earlier == -1:
                _listening.append(self)
            else:
                signal.set_wakeup_fd(earlier)
        self._pythons = _pythons_handler() if self in _listening else None
        self._patches = Patches()

    def wait(self, seconds: float) -> set[int]:
        """Gives the signals that have come, as soon as there is one or `wake` is called."""
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        return set(self._reader.recv(256)) - {0} if poll.poll(seconds * 1000) else set()

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._writer.send(b"\0")

    @property
    def holds_termination(self) -> bool:
        return self in _holder

    def hold_termination(self) -> None:
        """Where SIGTERM would end the process at once, have it wait for `release_termination`."""
        if self._pythons and not _holder and not _get_handler(signal.SIGTERM):
            _holder.append(self)
            self._patches.wrap(sys, "unraisablehook", _unless_of_signal)
            _set_handler(signal.SIGTERM, self._pythons)

    def release_termination(self, has_come: bool = False) -> None:
        """It may have come just before an earlier release, too."""
        is_default = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        if self.holds_termination:
            _holder.clear()
            if is_default:
                _set_handler(signal.SIGTERM, None)
        if has_come and is_default:
            os.kill(os.getpid(), signal.SIGTERM)
        self._patches.undo()

    def close(self) -> None:
        self.release_termination()
        if self in _listening:
            try:
                if (current := signal.set_wakeup_fd(-1)) != self._writer.fileno():
                    signal.set_wakeup_fd(current)
            except ValueError:  # Only the main thread may, so the sockets have to stay.
                return
            _listening.remove(self)
        self._reader.close()
        self._writer.close()


def _close_in_child() -> None:
    """Its signals are not the parent's."""
    for listener in list(_listening):
        listener.close()


os.register_at_fork(after_in_child=_close_in_child)
