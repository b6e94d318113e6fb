"""The state of debug mode."""

import threading
from typing import Any

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.data import Spec


class Mode:
    def __init__(self) -> None:
        self.enabled = False
        #: Whether it is on for a program that has not asked for it, and must fail wherever that fails without.
        self.strict = False
        self.lock = threading.RLock()
        self.patches = Patches()
        self.seeding = Patches()
        #: The global seed that debug mode itself has set. The program has no seed to diverge under.
        self.own_seed: int | None = None
        #: Specs found by sampling for the functions of inner datasets, which are built again for each outer element.
        self.inner_specs: dict[Any, Spec] = {}
        self.guessed_specs = 0
        self._hooks: SharedPatches | None = None

    def switch_on(self, hooks: SharedPatches) -> None:
        hooks.hold(self.patches)
        self.patches.on_undo(self.inner_specs.clear)
        self._hooks = hooks
        self.enabled = True

    def missing_hooks(self) -> SharedPatches | None:
        """To be held while a dataset runs, since it outlives the mode that it was built in."""
        return None if self.enabled else self._hooks


mode = Mode()
