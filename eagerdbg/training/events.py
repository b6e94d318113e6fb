"""What the adapters tell of training, in words that belong to no one framework."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from eagerdbg._python.patches import Patches

#: Of any version of Keras.
Model: TypeAlias = Any


class Subscriber:
    """Does nothing with whatever a subclass does not handle."""

    #: Finding the updates in a compiled function takes time, so it is done only on demand.
    wants_updates = False

    def fit_begins(self, model: Model, arguments: dict[str, Any]) -> None:
        """`arguments` are those of `fit`, by name. A subscriber may replace its "callbacks"."""

    def fit_raised(self, model: Model, error: BaseException) -> None:
        """Told from inside `fit`, so also for one that began before the adapter was there."""

    def fit_ends(self) -> None:
        """`fit` has returned or raised."""

    def epoch_begins(self, epoch: int, batches: int | None) -> None:
        """`batches` is how many it will have, if that is known."""

    def training_pauses(self, logs: Mapping[str, Any]) -> None:
        """Validation begins, a model is about to be saved, or an epoch or the `fit` ends. Told before any callback."""

    def epoch_ends(self, logs: dict[str, Any]) -> None:
        """The callbacks get these logs next."""

    def test_begins(self, batches: int | None) -> None:
        """Validation, or an `evaluate`."""

    def optimizer_traced(self, optimizer: Any) -> None:
        """Its update has become part of a compiled function."""

    def batch_begins(self, batch: int, alone: bool) -> None:
        """`batch` is its number in the epoch. Unless it is `alone`, several run before the next `batch_ends`."""

    def batch_ends(self, batch: int) -> None:
        """Told before any callback is."""

    def test_batch_ends(self, batch: int, alone: bool) -> None:
        """In the validation of a `fit`, or in an `evaluate`."""

    def test_ends(self) -> None:
        """Told before any callback is."""

    def updated(self, optimizer: int, times: int) -> None:
        """The optimizer with this identity has applied gradients."""

    def settle(self) -> None:
        """The code that made the latest updates has returned."""


subscribers: list[Subscriber] = []


def subscribe(subscriber: Subscriber, patches: Patches) -> None:
    subscribers.append(subscriber)
    patches.on_undo(subscribers.remove, subscriber)
