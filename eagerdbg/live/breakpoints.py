"""Calls an action after each op that a breakpoint matches."""

import contextlib
import difflib
import threading
from collections.abc import Callable, Container
from typing import Self

from eagerdbg._python import notices
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg.analysis import filters
from eagerdbg.errors import UsageError
from eagerdbg.live import matching
from eagerdbg.op_callbacks import here
from eagerdbg.op_callbacks.live_ops import LiveOps
from eagerdbg.trace.records import Op

__tracebackhide__ = True

_MAX_WORDS = 2000

#: The breakpoints that are on, oldest first.
active: tuple["Breakpoint", ...] = ()
_lock = threading.Lock()


class _Dispatcher(LiveOps):
    def wants(self, step: int) -> bool:
        return any(each.covers(step) for each in active)

    def deliver(self, op: Op) -> None:
        with here.aside():
            for each in active:
                each.consider(op)


def _install(patches: Patches) -> None:
    dispatcher = _Dispatcher()
    patches.on_undo(dispatcher.release_marks)
    dispatcher.attach(patches)


_hooks = SharedPatches(_install)


class Breakpoint(contextlib.ContextDecorator):
    """A context manager, a decorator, or an object to `start()` and `stop()`. Made by `eagerdbg.break_on`."""

    def __init__(
        self,
        what: matching.What,
        action: Callable[[Op], object],
        step: Container[int] | int | None = None,
        element: Container[int] | int | str | None = None,
        along: SharedPatches | None = None,
    ) -> None:
        """`along` is held for as long as the breakpoint is on."""
        if not callable(action):
            raise UsageError(f"action must be a function of the op, not {action!r}")
        self._what, self._test, self.action, self._along = what, matching.test_for(what), action, along
        self._steps = None if step is None else matching.numbers_in(step, "step")
        self._element = None if element is None else matching.element_test(element)
        self._patches = Patches()
        self._depth = 0
        #: Until a name or a type has matched: the op types and scopes seen, among which to look for a misspelling.
        self._words: set[str] | None = None
        self.enabled = True
        #: How many ops have matched.
        self.hits = 0

    def covers(self, step: int) -> bool:
        return self.enabled and (self._steps is None or step in self._steps)

    def consider(self, op: Op) -> None:
        if not self.covers(op.step) or not (self._element is None or self._element(op)):
            return
        if self._test(op):
            self.hits += 1
            self._words = None
            self.action(op)
        elif (words := self._words) is not None and len(words) < _MAX_WORDS:
            words.update((op.type, op.name, *op.name.split("/")[:-1]))

    def start(self) -> Self:
        global active
        if self not in active:
            self._words = set() if isinstance(self._what, str) and not filters.is_filter(self._what) else None
            self.enabled = True
            _hooks.hold(self._patches)
            if self._along is not None:
                self._along.hold(self._patches)
            with _lock:
                active = (*active, self)
        return self

    def stop(self) -> None:
        global active
        with _lock:
            active = tuple(each for each in active if each is not self)
        self._patches.undo()
        words, self._words = self._words, None
        if words is not None:
            near = difflib.get_close_matches(str(self._what), sorted(words), n=3)
            hint = f"; ops that did run include {', '.join(near)}" if near else ""
            limited = " within its limits" * (self._steps is not None or self._element is not None)
            notices.notice(f"no op matched the breakpoint on {self._what}{limited}{hint}")

    def __enter__(self) -> Self:
        self._depth += 1
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._depth -= 1
        if not self._depth:
            # A program that was cut short may not have got to the op.
            self._words = self._words if kind is None else None
            self.stop()
