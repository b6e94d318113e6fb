"""Runs an action as soon as the program has imported a module."""

import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eagerdbg._python.patches import Patches


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, importers: tuple[str, ...], action: Callable[[], object]) -> None:
        self._name, self._watched, self._action = name, (name, *importers), action
        self._searching = False
        self._depth = 0

    def _execute(self, patches: Patches, original: Callable[[ModuleType], None], module: ModuleType) -> None:
        patches.undo()
        self._depth += 1
        try:
            original(module)
        finally:
            self._depth -= 1
        if not self._depth and self._name in sys.modules and self.remove():
            self._action()

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in self._watched or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            patches = Patches()
            patches.wrap(spec.loader, "exec_module", functools.partial(self._execute, patches))
        return spec

    def remove(self) -> bool:
        present = self in sys.meta_path
        if present:
            sys.meta_path.remove(self)
        return present


def when_imported(name: str, action: Callable[[], object], patches: Patches, importers: tuple[str, ...] = ()) -> None:
    """Call `action` now if `name` is imported, else right after its import, unless `patches` is undone first.

    If one of `importers` is what imports it, `action` waits until that one is complete too.
    """
    if name in sys.modules:
        action()
        return
    finder = _Finder(name, importers, action)
    sys.meta_path.insert(0, finder)
    patches.on_undo(finder.remove)


def when_tensorflow_is_imported(action: Callable[[], object], patches: Patches) -> None:
    """A program may have settings to make before it imports TensorFlow, and some never do."""
    when_imported("tensorflow", action, patches, importers=("keras", "tf_keras"))
