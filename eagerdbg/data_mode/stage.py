"""One stage of a pipeline, as messages name it."""

import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from eagerdbg._python import frames, notices
from eagerdbg.op_callbacks.here import Serving
from eagerdbg.trace import tags


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    return name if isinstance(name, str) else type(function).__name__


class _Running(threading.local):
    #: The stage whose function this thread is in, with the frame that called the function.
    call: "tuple[Stage, FrameType] | None" = None
    #: The user's line that a helper thread works for.
    place: tuple[str, int] | None = None


running = _Running()


@contextlib.contextmanager
def on_behalf_of(place: tuple[str, int]) -> Iterator[None]:
    outer, running.place = running.place, place
    try:
        yield
    finally:
        running.place = outer


def building_line() -> tuple[str, int]:
    """The user's line that is building a stage. Above a stage's function there is only the line that iterates."""
    if running.call is None:
        return running.place or frames.user_line()
    stage, caller = running.call
    inside = list(itertools.takewhile(lambda frame: frame is not caller, frames.stack_from(sys._getframe())))
    position = frames.pick_user(frame.f_code.co_filename for frame in inside)
    return stage.place if position is None else (inside[position].f_code.co_filename, inside[position].f_lineno)


class Stage:
    """Callbacks hold on to this, so it must not refer to a dataset."""

    def __init__(self, kind: str, function: str | None = None) -> None:
        self.kind, self.function = kind, function
        #: The user's line that built it.
        self.place = building_line()
        #: Whether another stage's function built it, for one element.
        self.inner = running.call is not None
        self._outer = running.call[0].outermost if running.call else None
        #: Time spent in its Python function.
        self.seconds = 0.0
        #: The passes over its generators that a search for a sample element has begun.
        self.begun: dict[Any, Iterator[Any]] = {}

    @property
    def outermost(self) -> "Stage":
        """The stage of the main pipeline that this one is, or was built for."""
        return self._outer or self

    @property
    def name(self) -> str:
        return f"{self.kind}({self.function})" if self.function else self.kind

    @functools.cached_property
    def _scope(self) -> str:
        return f"{self.function if self.function and self.function.isidentifier() else self.kind}/"

    def __str__(self) -> str:
        return f"{self.name} at {self.place[0]}:{self.place[1]}"

    def serving(self, index: int | None, tag: bytes) -> Serving:
        return Serving(self.name, self._scope, self.place, index, tag)

    def blame(self, error: BaseException, index: int | None, tag: bytes, *details: str) -> None:
        """Say on an exception which element it came from."""
        position = "an element" if index is None else f"element {index}"
        lines = [f"eagerdbg: {position} failed in {self}", f"  source: {tags.describe(tags.sources(tag))}"]
        error.add_note("\n".join(map(notices.printable, [*lines, *(f"  {line}" for line in details)])))
        vars(error).setdefault("_eagerdbg_blame", Blame(self.name, self.place, index, tag, details))

    def blame_upstream(self, error: BaseException) -> None:
        """For an error that comes straight from one of TensorFlow's kernels, which name no stage or element."""
        where = notices.printable(f"eagerdbg: a TensorFlow kernel failed in or before {self}")
        error.add_note(f"{where}\n  source: unknown")


@dataclass(frozen=True)
class Blame:
    stage: str
    place: tuple[str, int]
    index: int | None
    tag: bytes
    details: tuple[str, ...]


def blame_of(error: BaseException) -> Blame | None:
    return vars(error).get("_eagerdbg_blame")
