"""Runs an action as soon as the program has imported a module."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType

from eagerdbg._python.patches import Patches


def when_imported(name: str, action: Callable[[], object], patches: Patches, importers: tuple[str, ...] = ()) -> None:
    """Call `action` now if `name` is imported, else right after its import, unless `patches` is undone first.

    If one of `importers` is what imports it, `action` waits until that one is complete too.
    """
    if name in sys.modules:
        action()
        return
    import wrapt

    # wrapt cannot take a hook back, so undoing leaves it nothing to call.
    waiting = [action]
    patches.on_undo(waiting.clear)
    unfinished = {name, *importers}

    def finished(module_name: str, module: ModuleType) -> None:
        unfinished.discard(module_name)
        if waiting and name not in unfinished and not any(map(sys.modules.get, unfinished)):
            waiting.pop()()

    for each in (name, *importers):
        wrapt.register_post_import_hook(functools.partial(finished, each), each)


def when_tensorflow_is_imported(action: Callable[[], object], patches: Patches) -> None:
    """A program may have settings to make before it imports TensorFlow, and some never do."""
    when_imported("tensorflow", action, patches, importers=("keras", "tf_keras"))
