"""Makes the program's signal handlers wait while the main thread is in the middle of our work.

Python runs a handler between any two bytecodes. One that ran inside the recorder could wait for a thread that needs
the recorder's lock, close a trace that is being written to, or save the weights of half a training step.
"""

import contextlib
import functools
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from eagerdbg._python.patches import Patches, SharedPatches

__tracebackhide__ = True

P = ParamSpec("P")
R = TypeVar("R")
Handler = Callable[[int, FrameType | None], object]
#: Takes the number of a signal and the call of its handler, which it makes now or later.
Gate = Callable[[int, Callable[[], object]], None]
# Every caller of the public functions ends up here, however it has imported them.
_builtin: Any = sys.modules["_signal"]


class _Thread(threading.local):
    def __init__(self) -> None:
        # A lock and not a count, as no KeyboardInterrupt can come between taking it and the `with` that releases it.
        self.busy: Any = threading.RLock()
        self.waiting: dict[int, Handler] = {}


_thread = _Thread()
_gates: list[Gate] = []


def _deliver(number: int, handler: Handler, frame: FrameType | None) -> None:
    if _gates:
        _gates[-1](number, functools.partial(handler, number, frame))
    else:
        handler(number, frame)


class _Patient:
    """Stands in for a handler of the program's."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _thread.busy._is_owned():
            _thread.waiting[number] = self.handler
        else:
            _deliver(number, self.handler, frame)


def _run_waiting() -> None:
    if _thread.waiting and not _thread.busy._is_owned():
        number, handler = _thread.waiting.popitem()
        try:
            _deliver(number, handler, sys._getframe())
        finally:
            _run_waiting()


def undisturbed(function: Callable[P, R], rescue: Callable[[Exception], R] | None = None) -> Callable[P, R]:
    """The handler of a signal that comes during the call runs when the call ends.

    So an exception of the call's, which `rescue` is given, is never a handler's.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with _thread.busy:
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    if rescue is None:
                        raise
                    return rescue(error)
        finally:
            if _thread.waiting:
                _run_waiting()

    return run


def _programs(handler: object) -> object:
    return handler.handler if isinstance(handler, _Patient) else handler


def _patient(handler: object) -> object:
    """Python's own handler of Ctrl-C only raises, which has to work even if we are stuck."""
    needs_no_cover = isinstance(handler, _Patient) or handler is signal.default_int_handler
    return handler if needs_no_cover or not callable(handler) else _Patient(handler)


def _replace_handlers(replace: Callable[[object], object]) -> None:
    with contextlib.suppress(ValueError):  # Only the main thread may.
        for number in _builtin.valid_signals():
            handler = _builtin.getsignal(number)
            if (other := replace(handler)) is not handler:
                _builtin.signal(number, other)


def _install(patches: Patches) -> None:
    patches.on_undo(_replace_handlers, _programs)
    _replace_handlers(_patient)
    patches.wrap(_builtin, "signal", lambda original, number, handler: _programs(original(number, _patient(handler))))
    patches.wrap(_builtin, "getsignal", lambda original, number: _programs(original(number)))


hooks = SharedPatches(_install)


def pass_through(gate: Gate, patches: Patches) -> None:
    """Give each handler that is due to `gate`, until `patches` is undone."""
    hooks.hold(patches)
    _gates.append(gate)
    patches.on_undo(_gates.remove, gate)
