"""Calls an action after each op that a breakpoint matches."""

import contextlib
from collections.abc import Callable, Container
from typing import Self

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg.debugger import matchers
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import thread_state
from eagerdbg.op_callbacks.live_listener import LiveListener
from eagerdbg.trace.records import Op

__tracebackhide__ = True

#: The breakpoints that are on, oldest first.
active: list["Breakpoint"] = []


class _Dispatcher(LiveListener):
    def wants(self, step: int) -> bool:
        return any(each.covers(step) for each in active.copy())

    def deliver(self, op: Op) -> None:
        with thread_state.aside():
            for each in active.copy():
                if each.matches(op):
                    each.action(op)


def _install(patches: Patches) -> None:
    dispatcher = _Dispatcher()
    patches.on_undo(dispatcher.release_origins)
    dispatcher.attach(patches)


_hooks = SharedPatches(_install)


class Breakpoint(contextlib.ContextDecorator):
    """A context manager, a decorator, or an object to `start()` and `stop()`. Made by `eagerdbg.break_on`."""

    def __init__(
        self,
        what: matchers.What,
        action: Callable[[Op], object],
        step: Container[int] | int | None = None,
        element: Container[int] | int | str | None = None,
    ) -> None:
        if not callable(action):
            raise UsageError(f"action must be a function of the op, not {action!r}")
        self._what = what
        self.action = action
        self._matcher = matchers.Matcher(what)
        self._steps = None if step is None else matchers.numbers_in(step, "step")
        self._element = None if element is None else matchers.element_test(element)
        self.patches = Patches()
        self._depth = 0
        self.enabled = True

    def covers(self, step: int) -> bool:
        return self.enabled and (self._steps is None or step in self._steps)

    def matches(self, op: Op) -> bool:
        return self.covers(op.step) and bool(self._element is None or self._element(op.element)) and self._matcher(op)

    def _install(self) -> None:
        _hooks.hold(self.patches)
        active.append(self)
        self.patches.on_undo(active.remove, self)

    def start(self) -> Self:
        if self not in active:
            self._matcher = matchers.Matcher(self._what)
            self.enabled = True
            try:
                self._install()
            except BaseException:
                self.patches.undo()
                raise
        return self

    def cancel(self) -> None:
        """Stop, with no word of a name that has not matched: the program may not have got to the op."""
        self.patches.undo()

    def stop(self) -> None:
        if self in active:
            self.cancel()
            if self.enabled:
                self._matcher.say_if_unmatched(limited=self._steps is not None or self._element is not None)

    def __enter__(self) -> Self:
        self._depth += 1
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._depth -= 1
        if not self._depth:
            (self.stop if kind is None else self.cancel)()
