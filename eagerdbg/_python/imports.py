"""Runs an action as soon as the program has imported a module."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType

from eagerdbg._python.patches import Patches

#: By the name of a module. wrapt cannot take a hook back, so it gets one for all who wait for that module.
_waiting: dict[str, list[Callable[[], None]]] = {}


def _tell_those_waiting(name: str, module: ModuleType) -> None:
    listeners = _waiting.pop(name)
    while listeners:
        listeners.pop(0)()


def _wait_for(name: str, listener: Callable[[], None], patches: Patches) -> None:
    import wrapt

    is_first = name not in _waiting
    listeners = _waiting.setdefault(name, [])
    listeners.append(listener)

    def leave() -> None:
        if listener in listeners:
            listeners.remove(listener)

    patches.on_undo(leave)
    if is_first:
        wrapt.register_post_import_hook(functools.partial(_tell_those_waiting, name), name)


def when_imported(name: str, action: Callable[[], object], patches: Patches, importers: tuple[str, ...] = ()) -> None:
    """Call `action` now if `name` is imported, else right after its import, unless `patches` is undone first.

    If one of `importers` is what imports it, `action` waits until that one is complete too.
    """
    if name in sys.modules:
        action()
        return
    waiting = [action]
    unfinished = {name, *importers}

    def finished(module_name: str) -> None:
        unfinished.discard(module_name)
        if waiting and name not in unfinished and not any(map(sys.modules.get, unfinished)):
            waiting.pop()()

    for each in (name, *importers):
        _wait_for(each, functools.partial(finished, each), patches)


def when_tensorflow_is_imported(action: Callable[[], object], patches: Patches) -> None:
    """A program may have settings to make before it imports TensorFlow, and some never do."""
    when_imported("tensorflow", action, patches, importers=("keras", "tf_keras"))
