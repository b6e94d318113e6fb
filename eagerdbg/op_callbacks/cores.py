"""The work that is done for every op: in C where the extension was built, and in Python elsewhere."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import cast

from eagerdbg._python import frames
from eagerdbg.errors import UsageError
from eagerdbg.trace import health, layout, order
from eagerdbg.trace.formats.writer import Queue
from eagerdbg.trace.health import Measures
from eagerdbg.trace.records import Array

VARIABLE = "EAGERDBG_CORE"
Callback = Callable[..., object]


class Core:
    """The Python core. It follows no plans, so each op takes the way through the stream and `Recorder.record`."""

    description = "Python core"
    #: Whether `walk` ever takes a node.
    walks = False

    def stack_digest(self, innermost: FrameType) -> int:
        """One number for the code and the instruction of a frame and of all its callers."""
        parts: list[int] = []
        frame: FrameType | None = innermost
        while frame is not None:
            parts += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        return hash(tuple(parts))

    def measure(self, flat: Array, dtype: int) -> tuple[Measures, float]:
        """Takes a one-dimensional array and TensorFlow's number for its dtype. Gives its health and its order."""
        measures = health.measure(flat)
        return measures, order.weighted_mean(flat, is_finite=not any(measures[:3]))

    def bind_tensorflow(self, eager_tensor: type, addresses: Callable[[], bytes | None]) -> bool:
        """Let it read tensors by itself, as it must to follow a plan. False if it needs to and cannot."""
        return True

    def can_plan(self, dtype: int) -> bool:
        return False

    def site_digest(self, repeater: object, op: object) -> int | None:
        """The key under which `repeat` looks for the plan of this op's site. None if it takes no such op."""
        return None

    def repeat(self, repeater: object, op: object) -> bool:
        """Record an op by the plan of its site. False, having changed nothing, if it takes more than that."""
        return False

    def op_callback(self, shortcut: object, hook: object, callback: Callback) -> Callback:
        """An op callback that may repeat an op past the stream, and hands all others to `callback`."""
        return callback

    def link_gradients(self, shortcut: object, forward: object, gradients: object) -> bool:
        """Note the gradients of a forward op's outputs past the stream. False if it takes more than that."""
        return False

    def around_gradient_function(self, shortcut: object, in_python: Callback) -> Callback:
        """What does the same as `in_python`, and may link gradients past the stream."""
        return in_python

    def around_fast_path(self, path: object, in_python: Callback) -> Callback:
        """What does the same as `in_python`, with the parts in `path`."""
        return in_python

    def walk(self, walk: object, position: int) -> int:
        """Run a traced function's nodes from this position on. Gives that of the first one left to the caller."""
        return position

    def queue(self, file: int, path: Path, capacity: int) -> Queue:
        return Queue()


class NativeCore(Core):
    def __init__(self, best_instructions: bool = True) -> None:
        """Raises ImportError if the extension was not built."""
        from eagerdbg._native import core

        self._core = core
        # These two are called for every op, so they go to C with no Python in between.
        self.repeat, self.site_digest = core.repeat, core.site_digest  # type: ignore[method-assign, assignment]
        self.description = f"native core, {core.choose_instructions(best_instructions)}"

    def stack_digest(self, innermost: FrameType) -> int:
        return self._core.stack_digest(frames.OURS, innermost)

    def measure(self, flat: Array, dtype: int) -> tuple[Measures, float]:
        measured = self._core.measure(flat, dtype)
        if measured is None:
            return super().measure(flat, dtype)
        block, weighted_mean = measured
        return layout.measures_of(block), weighted_mean

    def bind_tensorflow(self, eager_tensor: type, addresses: Callable[[], bytes | None]) -> bool:
        if found := addresses():
            self._core.bind_tensorflow(eager_tensor, found)
            self.walks = True
        return found is not None

    def can_plan(self, dtype: int) -> bool:
        return self._core.can_measure(dtype)

    def op_callback(self, shortcut: object, hook: object, callback: Callback) -> Callback:
        return functools.partial(self._core.op_callback, shortcut, hook, callback)

    def link_gradients(self, shortcut: object, forward: object, gradients: object) -> bool:
        return self._core.link_gradients(shortcut, forward, gradients)

    def around_gradient_function(self, shortcut: object, in_python: Callback) -> Callback:
        return functools.partial(self._core.differentiate, shortcut, in_python)

    def around_fast_path(self, path: object, in_python: Callback) -> Callback:
        return functools.partial(self._core.run_fast, path)

    def walk(self, walk: object, position: int) -> int:
        __tracebackhide__ = True
        return self._core.walk(walk, position)

    def queue(self, file: int, path: Path, capacity: int) -> Queue:
        return cast(Queue, self._core.Queue(file, path, capacity))


@functools.cache
def current() -> Core:
    wanted = os.environ.get(VARIABLE, "").strip().lower()
    if wanted not in ("", "native", "python"):
        raise UsageError(f"{VARIABLE} has to be native or python, not {wanted!r}")
    try:
        return Core() if wanted == "python" else NativeCore()
    except ImportError as error:
        if wanted:
            raise UsageError(
                f"{VARIABLE} asks for the native core, which was not built. Install again with a C compiler at hand"
            ) from error
        return Core()
