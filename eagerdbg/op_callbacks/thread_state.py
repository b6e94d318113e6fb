"""What the current thread is doing, as far as its ops should know."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfFunction
from eagerdbg.trace import tags
from eagerdbg.trace.records import Element

if TYPE_CHECKING:
    from eagerdbg.op_callbacks.executed_op import Tracked

# Starting from the clock keeps ids apart from those in an iterator checkpoint of an earlier process.
_call_ids = itertools.count(time.time_ns() // 1000)


@dataclass(eq=False, slots=True)
class StageCall:
    """One function call of a pipeline stage, on one element."""

    stage: str
    scope: str
    place: tuple[str, int]
    index: int | None
    tag: bytes
    id: int = field(default_factory=_call_ids.__next__)
    #: The recorders that have written this element down.
    written: tuple[object, ...] = ()
    #: For an element that is leaving its pipeline, the id of the last stage.
    pipeline: int | None = None

    def element(self) -> Element:
        return tags.element(self.stage, self.index, self.tag)


class ThreadState(threading.local):
    stage_call: StageCall | None = None
    #: The position and the tag of the element that this thread last took from a pipeline.
    delivered: tuple[int | None, bytes] | None = None
    backward = False
    #: The forward op whose gradient function is running.
    differentiating: "Tracked | None" = None
    #: The tf.functions whose Python bodies are running, outermost first.
    inlined: tuple[TfFunction, ...] = ()
    #: While a node of a traced function is shown: gives the globals and the variables of the code that made it.
    graph_names: Callable[[], tuple[dict[str, Any], dict[str, Any]]] | None = None
    #: How many ops that change state this thread has been seen to run.
    updates = 0


this_thread = ThreadState()


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Around what the user runs at a stop."""
    before = pause.state.paused, pause.state.aside, this_thread.delivered
    pause.state.paused = pause.state.aside = True
    try:
        yield
    finally:
        pause.state.paused, pause.state.aside, this_thread.delivered = before
