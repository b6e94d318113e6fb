"""Reads the attributes that only some of Keras's objects have, so that a renamed one would not raise.

tests/_tf/test_names.py reads each from the real libraries.
"""

from typing import Any


def history_of(model: Any) -> Any:
    """Each `fit` gives the model a new one. None before the first."""
    return getattr(model, "history", None)


def wrapped_variable(variable: Any) -> Any:
    """Takes a variable of Keras 3. Gives TensorFlow's variable inside it."""
    # Inside a layer of mixed precision, `value` is a copy in the other dtype.
    inner = getattr(variable, "_value", None)
    return getattr(variable, "value", None) if inner is None else inner


def replica_copies(variable: Any) -> Any:
    """Takes a tf.Variable. Gives its copy on each replica if it is distributed, and else itself in a list."""
    return getattr(variable, "values", [variable])


def metric_variables(model: Any) -> Any:
    """Keras 3 does not count them among a model's `variables`."""
    return getattr(model, "metrics_variables", [])


def function_of_loss(loss: Any) -> Any:
    """The function that a loss object wraps, or None."""
    return getattr(loss, "fn", None)


def function_of_lambda(layer: Any) -> Any:
    """The function of a Lambda layer; None for another layer."""
    return vars(layer).get("function")


def inner_layers(layer: Any) -> list[Any]:
    """Those of a model. A user's layer can have anything under that name."""
    layers = getattr(layer, "layers", None)
    return layers if isinstance(layers, list) else []


def path_of(layer: Any) -> str:
    """In Keras 3, the scope in which a layer was built, with its own name. Else empty."""
    path = getattr(layer, "path", None)
    return path if isinstance(path, str) else ""


def is_py_dataset(given: object) -> bool:
    """True for a PyDataset of Keras 3, and for a Sequence of tf_keras."""
    return hasattr(given, "on_epoch_end") and hasattr(type(given), "__getitem__")
