"""The name and the line by which messages and traces know a stage."""

import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from eagerdbg._python import frames, muting, notices
from eagerdbg._tf.data.calls import CallSite
from eagerdbg._tf.messages import first_line, hides_message
from eagerdbg._tf.ops import pause
from eagerdbg.op_callbacks import failed_stages, stream
from eagerdbg.op_callbacks.stage_log import Counts
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import events, tags
from eagerdbg.trace.events import Proof


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    return name if isinstance(name, str) else type(function).__name__


class _Running(threading.local):
    #: The stage whose function this thread is in, with the frame that called the function.
    call: "tuple[StageLabel, FrameType] | None" = None
    #: The user's line that a helper thread works for.
    place: tuple[str, int] | None = None
    #: How many random ops without a seed the function has called.
    unseeded_ops = 0


#: The method of a dataset that was built unseen.
UNSEEN = "dataset"

running = _Running()
_ids = itertools.count()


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
    label, caller = running.call
    inside = list(itertools.takewhile(lambda frame: frame is not caller, frames.stack_from(sys._getframe())))
    position = frames.pick_user(frame.f_code.co_filename for frame in inside)
    return label.place if position is None else (inside[position].f_code.co_filename, inside[position].f_lineno)


class StageLabel:
    """It is apart from the `Stage` because callbacks hold on to it, and must not refer to a dataset."""

    def __init__(self, method: str, function: str | None = None) -> None:
        self.method = method
        self.function = function
        #: The user's line that built it.
        self.place = building_line()
        #: Whether another stage's function built it, for one element.
        self.inner = running.call is not None
        self._outer = running.call[0].outermost if running.call else None
        #: Time spent in its function or reader, and in those of its inner datasets.
        self.seconds = 0.0
        self.calls = self.read = self.delivered = 0
        self.id = next(_ids)
        self._rank = 0
        self._inputs: tuple[StageLabel, ...] = ()
        self._spec = ""
        #: For each tensor of an element, its key if it is in a dict.
        self.keys: list[str | None] = []
        self._size: int | None = None
        #: Whether TensorFlow knows that it never ends. Only a cache is asked.
        self.endless = False
        #: Whether even the stage that TensorFlow built calls into debug mode.
        self.needs_debug_mode = False
        #: Of a `take` or a `skip`.
        self.count: int | None = None
        #: The passes over its generators that a search for a sample element has begun.
        self.begun: dict[Any, Iterator[Any]] = {}

    @property
    def outermost(self) -> "StageLabel":
        """The stage of the main pipeline that this one is, or was built for."""
        return self._outer or self

    @property
    def name(self) -> str:
        return f"{self.method}({self.function})" if self.function else self.method

    @property
    def brief(self) -> str:
        """As a source names it: with its line, but without the folder of its file."""
        if not self.place[1]:
            return self.name
        return f"{self.name} at {os.path.basename(self.place[0])}:{self.place[1]}"

    @functools.cached_property
    def _scope(self) -> str:
        return f"{self.function if self.function and self.function.isidentifier() else self.method}/"

    def __str__(self) -> str:
        return f"{self.name} at {self.place[0]}:{self.place[1]}"

    def place_in_pipeline(self, inputs: Iterable["StageLabel"], spec: str, size: int | None = None) -> None:
        self._inputs = tuple(inputs)
        self._spec = spec
        self._size = size
        self._rank = 1 + max((label._rank for label in self._inputs), default=0)

    def upstream(self) -> Iterator["StageLabel"]:
        """This stage and all that feed it, each once and after its inputs."""
        found = {self}
        pending = [self]
        while pending:
            new = set(pending.pop()._inputs) - found
            found |= new
            pending += new
        return iter(sorted(found, key=lambda label: (label._rank, label.id)))

    def describe(self) -> events.StageBuilt:
        inputs = [label.id for label in self._inputs]
        return events.StageBuilt(
            self.id,
            self.name,
            self.place,
            self._spec,
            self._size,
            inputs,
            self.keys,
            self.endless,
            self.count,
            self.method,
        )

    def counts(self) -> Counts:
        return Counts(self.calls, self.read, self.delivered, self.seconds)

    def spent(self, seconds: float) -> None:
        # What runs inside the outer function's own call is in that call's time already.
        if running.call is None or running.call[0].outermost is not self.outermost:
            self.outermost.seconds += seconds

    def stage_call(self, index: int | None, tag: bytes) -> StageCall:
        return StageCall(self.name, self._scope, self.place, index, tag)

    def blame(
        self, error: BaseException, index: int | None, tag: bytes, *details: str, proof: Proof | None = None
    ) -> None:
        """Say on an exception which element it came from."""
        tag = tag if proof is None else proof.tag.encode()
        position = "an element" if index is None else f"element {index}"
        lines = [f"eagerdbg: {position} failed in {self}", f"  source: {tags.describe(tags.sources(tag))}"]
        if hides_message(error):
            lines.append(f"  TensorFlow's message, which is not UTF-8: {first_line(error).partition(': ')[2]}")
        add_note(error, "\n".join(map(notices.printable, [*lines, *(f"  {line}" for line in details)])))
        failed_stages.add(error, self.name)
        if blame_of(error) is None:
            vars(error)["_eagerdbg_blame"] = Blame(self.name, self.place, index, tag, details)
            if not (muting.is_muted() or pause.state.aside):
                where = self.outermost.id, self.name, self.place
                what = first_line(error), type(error).__name__, bool(self.function)
                stream.event(events.ElementFailed(*where, index, tag.decode(), *what, proof))

    def blame_upstream(self, error: BaseException) -> None:
        """For an error that comes straight from one of TensorFlow's kernels, which name no stage or element."""
        where = notices.printable(f"eagerdbg: a TensorFlow kernel failed in or before {self}")
        error.add_note(f"{where}\n  source: unknown")


def label_of(site: CallSite) -> StageLabel:
    label = StageLabel(site.method, None if site.function is None else name_of(site.function))
    label.place = site.place
    return label


@dataclass(frozen=True)
class Blame:
    stage: str
    place: tuple[str, int]
    index: int | None
    tag: bytes
    details: tuple[str, ...]


def add_note(error: BaseException, note: str) -> None:
    """As `error.add_note`, which a frozen dataclass refuses."""
    vars(error).setdefault("__notes__", []).append(note)


def blame_of(error: BaseException) -> Blame | None:
    return vars(error).get("_eagerdbg_blame")
