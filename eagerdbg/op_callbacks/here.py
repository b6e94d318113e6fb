"""What the current thread is doing, as far as its ops should know."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any

from eagerdbg.trace import tags
from eagerdbg.trace.records import Element

# Starting from the clock keeps ids apart from those in an iterator checkpoint of an earlier process.
_element_ids = itertools.count(time.time_ns() // 1000)


class Serving:
    """One function call of a pipeline stage, on one element."""

    __slots__ = ("id", "index", "place", "scope", "stage", "tag", "written")

    def __init__(self, stage: str, scope: str, place: tuple[str, int], index: int | None, tag: bytes) -> None:
        self.stage, self.scope, self.place, self.index, self.tag = stage, scope, place, index, tag
        self.id = next(_element_ids)
        #: The recorders that have written this element down.
        self.written: tuple[object, ...] = ()

    def element(self) -> Element:
        return tags.element(self.stage, self.index, self.tag)


class Here:
    __slots__ = (
        "aside", "backward", "delivered", "differentiating", "inlined", "paused", "recorded", "serving", "updates",
    )  # fmt: skip

    def __init__(self) -> None:
        #: While true, ops are ours rather than the program's, and nobody sees them.
        self.paused = False
        #: While true, the user is looking around at a stop, and not even a pipeline's functions end the pause.
        self.aside = False
        self.serving: Serving | None = None
        #: The position and the tag of the element that this thread last took from a pipeline.
        self.delivered: tuple[int | None, bytes] | None = None
        #: The serial number of the last op that a recorder saw, and the count in its name.
        self.recorded = -1, 0
        self.backward = False
        #: The type and attrs of the forward op whose gradient function is running.
        self.differentiating: tuple[str, Any] | None = None
        #: The tf.functions that are running op by op, outermost first.
        self.inlined: list[Any] = []
        #: How many ops that change state this thread has been seen to run.
        self.updates = 0


class _Local(threading.local):
    def __init__(self) -> None:
        self.here = Here()


local = _Local()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    here = local.here
    before, here.paused = here.paused, True
    try:
        yield
    finally:
        here.paused = before


@contextlib.contextmanager
def aside() -> Iterator[None]:
    here = local.here
    before = here.paused, here.aside, here.delivered
    here.paused = here.aside = True
    try:
        yield
    finally:
        here.paused, here.aside, here.delivered = before
