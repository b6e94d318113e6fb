"""Reads from models and optimizers what Keras 3 and tf_keras keep in different places, or to themselves."""

from typing import Any

import tensorflow as tf

from eagerdbg._tf.keras import attributes
from eagerdbg._tf.ops import pause


def update_counter(optimizer: Any) -> Any:
    """TensorFlow's variable that counts the calls of `apply`. With accumulation, `iterations` is computed from it."""
    counter = getattr(optimizer, "inner_optimizer", optimizer)._iterations
    return counter if callable(counter.value) else counter.value


def steps_per_execution(model: Any) -> int:
    """tf_keras keeps it in a variable."""
    steps = getattr(model, "steps_per_execution", None)
    if steps is None or isinstance(steps, int):
        return steps or 1
    with pause.paused():
        return int(steps.numpy())


def batches_per_epoch(callbacks: Any) -> int | None:
    """Keras 3 has the parameters of a `fit` on the list of callbacks, and tf_keras on each."""
    holders = (callbacks, *callbacks.callbacks)
    return next((holder.params.get("steps") for holder in holders if getattr(holder, "params", None)), None)


def validation_batches(model: Any) -> int | None:
    """For a model that is in the validation of a `fit`. None if it is not known."""
    in_keras_3 = getattr(getattr(model, "_eval_epoch_iterator", None), "num_batches", None)
    return in_keras_3 or getattr(getattr(model, "_eval_data_handler", None), "inferred_steps", None)


def layers_of(model: Any) -> list[Any]:
    """The model itself, and the layers in it at any depth."""
    return list(model._flatten_layers())


def handles_of(weights: Any) -> list[Any]:
    """Inside a layer's call, the `value` of a variable of Keras 3 may run a cast. A lookup table is a weight too."""
    inner = (weight if isinstance(weight, tf.Variable) else getattr(weight, "_value", None) for weight in weights)
    variables = (variable for variable in inner if isinstance(variable, tf.Variable))
    return [copy.handle for variable in variables for copy in attributes.replica_copies(variable)]


def input_structure(model: Any) -> Any:
    """The symbolic inputs of a functional or sequential model, nested as a call takes them."""
    return (getattr(model, "_functional", None) or model).input


def is_called_on(layer: Any, tensor: Any) -> bool:
    """Whether a functional model gives the layer this symbolic tensor."""
    return any(given is tensor for node in layer._inbound_nodes for given in tf.nest.flatten(node.input_tensors))


def tf_keras_optimizers() -> list[type]:
    """The classes whose `apply_gradients` a program calls."""
    from tf_keras.src.mixed_precision import loss_scale_optimizer as scaling
    from tf_keras.src.optimizers import optimizer
    from tf_keras.src.optimizers.legacy import optimizer_v2

    return [optimizer.Optimizer, optimizer_v2.OptimizerV2, scaling.LossScaleOptimizer, scaling.LossScaleOptimizerV3]


def schedule_of(optimizer: Any) -> Any:
    """What computes its learning rate from the count of its updates; None if that is a variable."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    rate = getattr(optimizer, "_hyper", {}).get("learning_rate", getattr(optimizer, "_learning_rate", None))
    is_schedule = any(kind.__name__ == "LearningRateSchedule" for kind in type(rate).__mro__)
    return rate if is_schedule and not getattr(optimizer, "gradient_accumulation_steps", None) else None
