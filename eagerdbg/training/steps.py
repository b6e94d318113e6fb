"""Counts training steps: by hand, by Keras's `fit`, or by the updates of Keras optimizers."""

from collections.abc import Callable
from typing import Any

from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg.trace.sites import BETWEEN_STEPS as BETWEEN_STEPS
from eagerdbg.training import events, function_adapter, keras_adapter


class StepCounter(events.Subscriber):
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.step = 0
        self._on_change = on_change
        self._manual = False
        #: Updates seen that have not been counted yet.
        self._pending = 0
        #: In a `fit`, the step and the number of the batch that is being trained on.
        self._batch: tuple[int, int] | None = None
        self._holding = False
        self._lead: int | None = None
        self._followers: set[int] = set()

    @property
    def wants_updates(self) -> bool:  # type: ignore[override]
        """Inside a batch of `fit` that is one step, there is nothing to find out."""
        return not (self._manual or self._holding)

    def _advance(self, count: int) -> None:
        self._pending = 0
        if count > 0:
            self.step += count
            self._on_change()

    def next_step(self) -> None:
        """From the first call on, only such calls count."""
        # An optimizer may have counted this very step a moment ago.
        counted = not self._manual and self._lead is not None and not self._pending
        self._manual = True
        self._advance(0 if counted else 1)

    def updated(self, optimizer: int, times: int) -> None:
        """Of several optimizers that take turns, as in a GAN, the first one sets the pace."""
        if self._lead in (None, optimizer) or optimizer in self._followers:
            self._lead = optimizer
            self._followers.clear()
            self._pending += times
        else:
            self._followers.add(optimizer)

    def settle(self) -> None:
        if self.wants_updates:
            self._advance(self._pending)

    def batch_begins(self, batch: int, alone: bool) -> None:
        self._batch = (self.step, batch)
        self._holding = alone

    def batch_ends(self, batch: int) -> None:
        if self._batch is not None and not self._manual:
            step, first = self._batch
            # With steps_per_execution, the last batch number can overshoot; the optimizer knows better.
            if self._holding or self.step == step:
                self._advance(batch - first + 1)
        self.fit_ends()

    def fit_ends(self) -> None:
        self._batch = None
        self._holding = False


class _Scope(events.Subscriber):
    def __init__(self) -> None:
        self.name = ""
        #: The name to go back to, for each `fit` that is under way.
        self._outside_fits: list[str] = []

    def fit_begins(self, model: events.Model, arguments: dict[str, Any]) -> None:
        self._outside_fits.append(self.name)
        self.name = BETWEEN_STEPS

    def fit_ends(self) -> None:
        self.name = self._outside_fits.pop() if self._outside_fits else ""

    def batch_begins(self, batch: int, alone: bool) -> None:
        self.name = ""

    def batch_ends(self, batch: int) -> None:
        self.name = BETWEEN_STEPS

    def leave(self) -> None:
        self.name = ""
        self._outside_fits.clear()


scope = _Scope()


def current_scope() -> str:
    """What goes before the names of the ops that run now."""
    return scope.name


def enter_fit(patches: Patches) -> None:
    """For a recording that starts inside `fit`, and so saw neither its call nor will see it return."""
    scope.name = BETWEEN_STEPS
    patches.on_undo(scope.leave)


def _install(patches: Patches) -> None:
    keras_adapter.hooks.hold(patches)
    function_adapter.hooks.hold(patches)
    events.subscribe(scope, patches)
    patches.on_undo(scope.leave)


_hooks = SharedPatches(_install)


def count_steps(counter: StepCounter, patches: Patches) -> None:
    """Keep `counter` up to date until `patches` is undone."""
    _hooks.hold(patches)
    events.subscribe(counter, patches)
