"""Tells us when Keras trains."""

from collections.abc import Callable
from typing import Any

from eagerdbg._python import imports
from eagerdbg._python.patches import Patches
from eagerdbg._tf import requirements


def watch_training(
    patches: Patches,
    around_fit: Callable[..., Any],
    around_update: Callable[..., Any],
    batch_begins: Callable[[Any, int], None],
    batch_ends: Callable[[Any, int], None],
) -> None:
    """Hook Keras once the program has imported it.

    The `around` functions are given the original method, then its arguments. The others are given the model
    and the number of the batch within its epoch.
    """

    def begin(original: Any, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> None:
        original(callbacks, batch, *args, **kwargs)
        batch_begins(callbacks.model, batch)

    def end(original: Any, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> None:
        batch_ends(callbacks.model, batch)
        original(callbacks, batch, *args, **kwargs)

    def install() -> None:
        import keras

        requirements.check(requirements.KERAS_STEPS)
        patches.wrap(keras.Model, "fit", around_fit)
        patches.wrap(keras.optimizers.Optimizer, "apply", around_update)
        patches.wrap(keras.optimizers.LossScaleOptimizer, "apply", around_update)
        patches.wrap(keras.callbacks.CallbackList, "on_train_batch_begin", begin)
        patches.wrap(keras.callbacks.CallbackList, "on_train_batch_end", end)

    imports.when_imported("keras", install, patches)


def build_for_training(model: Any, batch: Any) -> None:
    """Make the variables that the first step would, so that there is a state to go back to."""
    requirements.check(requirements.KERAS_GUARD)
    parts = model, model.optimizer, model._compile_metrics, model._compile_loss
    if not all(getattr(part, "built", True) for part in parts):
        model._symbolic_build(data_batch=batch)


def learning_rate_variable(optimizer: Any) -> Any:
    """None under a schedule."""
    rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
    return rate if hasattr(rate, "assign") else None
