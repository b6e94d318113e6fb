"""Attribute replacements that can be undone."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Self

_ABSENT = object()


@dataclass
class _Link:
    original: Any
    #: What the owner itself held, as opposed to inherited.
    previous: Any
    around: Callable[..., Any] | None


_links: weakref.WeakKeyDictionary[Any, _Link] = weakref.WeakKeyDictionary()


def _put_back(owner: Any, name: str, ours: Any, previous: Any) -> None:
    # Whoever has replaced our value in the meantime keeps theirs.
    if vars(owner).get(name) is not ours:
        return
    if previous is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, previous)


def unwrapped(function: Any) -> Any:
    """What is underneath all the wrappers that `Patches.wrap` has put around a function."""
    while isinstance(function, FunctionType) and function in _links:
        function = _links[function].original
    return function


class Patches(contextlib.ExitStack):
    """A group of changes to other people's objects, undone together in reverse order."""

    on_undo = contextlib.ExitStack.callback
    undo = contextlib.ExitStack.close

    def set(self, owner: Any, name: str, value: Any) -> Self:
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_undo(_put_back, owner, name, value, previous)
        return self

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Route calls of a function or method to `around(original, *args, **kwargs)`.

        Several groups may wrap one function, and be undone in any order.
        """
        link = _Link(getattr(owner, name), vars(owner).get(name, _ABSENT), around)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if link.around is None:
                return link.original(*args, **kwargs)
            return link.around(link.original, *args, **kwargs)

        def undo() -> None:
            link.around = None
            outer = _links.get(vars(owner).get(name, wrapper))
            while outer is not None and outer.original is not wrapper:
                outer = _links.get(outer.original) if isinstance(outer.original, FunctionType) else None
            if outer is not None:
                outer.original, outer.previous = link.original, link.previous
            _put_back(owner, name, wrapper, link.previous)

        functools.update_wrapper(wrapper, link.original, updated=())
        # Without this mark, AutoGraph would rewrite the wrapper, and `around` after it.
        wrapper.autograph_info__ = None  # type: ignore[attr-defined]
        _links[wrapper] = link
        setattr(owner, name, wrapper)
        self.on_undo(undo)


class SharedPatches:
    """Patches that stay in place for as long as anyone holds them."""

    def __init__(self, install: Callable[[Patches], None]) -> None:
        self._install = install
        self._patches = Patches()
        self._holders = 0
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                try:
                    self._install(self._patches)
                except BaseException:
                    self._patches.undo()
                    raise
            self._holders += 1

    def __exit__(self, *exc_info: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._patches.undo()

    def hold(self, holder: Patches) -> None:
        """Keep these patches until `holder` is undone."""
        holder.enter_context(self)
