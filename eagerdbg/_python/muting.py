"""Silences one thread's prints, logs and debugger stops."""

import bdb
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from eagerdbg._python.patches import Patches, SharedPatches


class _Thread(threading.local):
    muted = False


_thread = _Thread()


class _Stream:
    """Stands in for a text stream, dropping what muted threads write."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if _thread.muted else self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _unless_muted(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return None if _thread.muted else original(*args, **kwargs)


def _around_stops(patches: Patches, around: Callable[..., Any]) -> None:
    patches.wrap(sys, "breakpointhook", around)
    # pdb.set_trace(), pdb++ and ipdb all end in the set_trace of a Bdb subclass.
    debuggers = [bdb.Bdb]
    for debugger in debuggers:
        debuggers.extend(debugger.__subclasses__())
        if "set_trace" in vars(debugger):
            patches.wrap(debugger, "set_trace", around)


def _install(patches: Patches) -> None:
    for name in "stdout", "stderr":
        if (stream := getattr(sys, name)) is not None:  # `print` does nothing where there is none.
            patches.set(sys, name, _Stream(stream))
    patches.wrap(logging.Logger, "handle", _unless_muted)
    _around_stops(patches, _unless_muted)


_patches = SharedPatches(_install)


def _may_stop(tracer: object) -> bool:
    """Whether a trace hook can be a debugger's. Coverage tools keep theirs, and a C profiler's cannot be put back."""
    module = getattr(tracer, "__module__", None) or type(tracer).__module__
    return "pydevd" in module or (isinstance(tracer, FunctionType | MethodType) and not module.startswith("coverage"))


def _ignore_events(patches: Patches) -> None:
    """From Python 3.14, pdb listens to sys.monitoring, which cannot be switched off for one thread."""
    thread = threading.current_thread()

    def dispatch(original: Callable[..., Any], *args: Any) -> Any:
        return None if threading.current_thread() is thread else original(*args)

    for event in "call", "line", "return", "exception", "opcode":
        patches.wrap(bdb.Bdb, f"dispatch_{event}", dispatch)


def _suspend_debugger(patches: Patches) -> None:
    if _may_stop(tracer := sys.gettrace()):
        sys.settrace(None)
        patches.on_undo(sys.settrace, tracer)
    if sys.version_info >= (3, 14) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID) is not None:
        _ignore_events(patches)


def is_muted() -> bool:
    return _thread.muted


@contextlib.contextmanager
def muted() -> Iterator[None]:
    if _thread.muted:
        yield
        return
    with _patches, Patches().set(_thread, "muted", True) as patches:
        _suspend_debugger(patches)
        yield


@contextlib.contextmanager
def stops_skipped(is_helper: Callable[[], bool]) -> Iterator[list[bool]]:
    """Pass over the stops of this thread and of its helpers. The list gets an entry for each one called for in code."""
    thread = threading.current_thread()
    skipped = list[bool]()

    def skip(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is not thread and not is_helper():
            return original(*args, **kwargs)
        if os.environ.get("PYTHONBREAKPOINT") != "0" or args:
            skipped.append(True)
        return None

    with Patches() as patches:
        _around_stops(patches, skip)
        _suspend_debugger(patches)
        yield skipped
