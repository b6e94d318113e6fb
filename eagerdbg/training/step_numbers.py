"""Gives each step its number in the whole training run, also one that was resumed from a checkpoint."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass

from eagerdbg._tf.types import Handle
from eagerdbg.training import variables


@dataclass(frozen=True)
class FitPosition:
    """Where in Keras's `fit` a step is. Both count from 0."""

    epoch: int
    batch: int
    #: None if it is not known.
    batches_per_epoch: int | None = None

    def later(self, batches: int) -> "FitPosition":
        return FitPosition(self.epoch, self.batch + batches, self.batches_per_epoch)


class StepNumbers:
    """An optimizer's own count is read once, as it does not count a step that is skipped."""

    def __init__(self) -> None:
        #: How many steps have been counted here.
        self.total = 0
        #: The number that the last step to end has left for the next.
        self.latest = 0
        #: The optimizer's count that was used or written last, if it still lives.
        self.latest_counter: Callable[[], Handle | None] = lambda: None
        #: By the identity of a counter, or of what stands for a model that has none.
        self._next: dict[int, int] = {}
        self._keys = weakref.WeakValueDictionary[int, object]()
        self._lead: int | None = None
        #: Where a model with no counter begins.
        self._first = 0
        self._followers: dict[int, int] = {}

    def _begin(self, key: object, count: int, place: FitPosition | None) -> None:
        if not count and place is not None:  # At most the weights were loaded, and `initial_epoch` says the rest.
            count = place.epoch * (place.batches_per_epoch or 0) + place.batch
        self._keys[id(key)] = key
        self._next[id(key)] = count

    def by_counter(self, counter: Handle, place: FitPosition | None, count: int | None = None) -> int:
        """`count` is its value before the step, if that has changed it already."""
        self.latest_counter = weakref.ref(counter)
        if id(counter) not in self._keys:
            self._begin(counter, variables.count_in(counter) if count is None else count, place)
        return self._next[id(counter)]

    def by_calls(self, model: object, place: FitPosition | None) -> int:
        if id(model) not in self._keys:
            self._begin(model, self._first, place)
        return self._next[id(model)]

    def written(self, handle: Handle) -> None:
        """By something else than a counted step, such as the restoring of a checkpoint."""
        if variables.is_step_counter(handle):
            self._keys.pop(id(handle), None)
            self.latest_counter = weakref.ref(handle)

    def advance(self, key: object, steps: int) -> None:
        """Of several optimizers that take turns, as in a GAN, the first one sets the pace of the total."""
        if id(key) in self._keys:
            self.latest = self._next[id(key)] = self._next[id(key)] + steps
        if self._lead in (None, id(key)) or id(key) in self._followers:
            self.total += steps + self._followers.get(id(key), 0)
            self._lead = id(key)
            self._followers = {}
        else:
            self._followers[id(key)] = steps

    def advance_again(self, key: object) -> None:
        """By one step, where nothing has been counted or written since the last `advance`, which had this key."""
        if self._lead == id(key):
            self.latest = self._next[id(key)] = self.latest + 1
            self.total += 1
        else:
            self.advance(key, 1)

    def resumed_at(self, step: int) -> None:
        """The counters have been restored, and the steps so far were another run's."""
        self.total = 0
        self.latest = self._first = step
        self._keys.clear()

    def counted_elsewhere(self, steps: int) -> None:
        """An inner guard has taken these, so the counters have gone on unseen."""
        self.total += steps
        self._keys.clear()

    def fit_begins(self) -> None:
        self._lead = None
        self._followers = {}
