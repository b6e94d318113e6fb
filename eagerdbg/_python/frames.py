"""Tells the user's code from library code."""

import enum
import functools
import gc
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable
from types import FrameType, TracebackType

from eagerdbg._tf import names


class Owner(enum.Enum):
    USER = enum.auto()
    PACKAGE = enum.auto()  # installed, but none of the below
    FRAMEWORK = enum.auto()  # TensorFlow and Keras
    PYTHON = enum.auto()
    EAGERDBG = enum.auto()


OURS = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
# For dumps from other machines.
_OTHER_STDLIB = re.compile(r"/lib/python3\.\d+/")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")


@functools.lru_cache(maxsize=4096)
def owner_of(path: str) -> Owner:
    if path.startswith(OURS):
        return Owner.EAGERDBG
    if names.FRAMEWORK_FILE.search(path):
        return Owner.FRAMEWORK
    if _INSTALLED.search(path):
        return Owner.PACKAGE
    if path.startswith((_STDLIB, "<frozen ")) or _OTHER_STDLIB.search(path):
        return Owner.PYTHON
    return Owner.USER


def is_users_code(path: str) -> bool:
    """True also for AutoGraph's rewrite of it, which is what a function defined inside a tf.function runs."""
    return owner_of(path) is Owner.USER or names.AUTOGRAPH_FILE in path


def pick_user(paths: Iterable[str]) -> int | None:
    """Which of these files, innermost first, to show as the user's: their own, else an installed program's."""
    fallback = None
    for position, path in enumerate(paths):
        owner = owner_of(path)
        if owner is Owner.USER:
            return position
        if owner is Owner.PACKAGE and fallback is None:
            fallback = position
    return fallback


def stack_from(frame: FrameType | None) -> list[FrameType]:
    """The frames from `frame` outwards, up to where `eagerdbg run` started the program."""
    frames = []
    while frame is not None and "_eagerdbg_stack_root" not in frame.f_code.co_varnames:
        frames.append(frame)
        frame = frame.f_back
    return frames


def current_frames() -> dict[int, FrameType]:
    """The innermost of each thread."""
    # On Python 3.11, a collection that starts inside _current_frames can deadlock on the lock that it holds.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if collecting:
            gc.enable()


def main_thread_frame() -> FrameType | None:
    return current_frames().get(threading.main_thread().ident or 0)


def user_line(frame: FrameType | None = None) -> tuple[str, int]:
    """The innermost line of the user's code on this thread, or from this frame outwards."""
    frames = stack_from(frame or sys._getframe(1))
    position = pick_user(frame.f_code.co_filename for frame in frames)
    if position is None:
        return "<unknown>", 0
    return frames[position].f_code.co_filename, frames[position].f_lineno


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _chain(entries: list[TracebackType]) -> TracebackType | None:
    head = None
    for entry in reversed(entries):
        head = TracebackType(head, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return head


def _owner(entry: TracebackType) -> Owner:
    return owner_of(entry.tb_frame.f_code.co_filename)


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    return _chain([entry for entry in _entries(traceback) if _owner(entry) is not Owner.EAGERDBG])


def ending_in_caller(traceback: TracebackType | None) -> TracebackType | None:
    """Cut the framework's frames off the end, so that post-mortem lands on the line that called it."""
    entries = _entries(traceback)
    kept = len(entries)
    while kept and _owner(entries[kept - 1]) in (Owner.FRAMEWORK, Owner.EAGERDBG):
        kept -= 1
    return _chain(entries[:kept]) if kept else traceback


def raised_at(error: BaseException) -> tuple[str, int] | None:
    """The innermost line of the user's code that an exception passed through."""
    entries = _entries(error.__traceback__)[::-1]
    position = pick_user(entry.tb_frame.f_code.co_filename for entry in entries)
    return None if position is None else (entries[position].tb_frame.f_code.co_filename, entries[position].tb_lineno)
