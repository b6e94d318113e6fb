"""Reaches the variables of a model in training that Keras keeps to itself."""

from typing import Any

from eagerdbg._tf import requirements


def build_for_training(model: Any, batch: Any) -> None:
    """Make the variables that the first step would, so that there is a state to go back to."""
    requirements.check(requirements.KERAS_GUARD)
    parts = model, model.optimizer, model._compile_metrics, model._compile_loss
    if not all(getattr(part, "built", True) for part in parts):
        model._symbolic_build(data_batch=batch)


def update_counter(optimizer: Any) -> Any:
    """TensorFlow's variable that counts the calls of `apply`. With accumulation, `iterations` is computed from it."""
    return getattr(optimizer, "inner_optimizer", optimizer)._iterations.value


def learning_rate_variable(optimizer: Any) -> Any:
    """None under a schedule."""
    rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
    return rate if hasattr(rate, "assign") else None
