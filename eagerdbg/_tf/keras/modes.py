"""Knows the layers of Keras 3 and tf_keras that have a training mode, and reads from a stack who chose the mode."""

from collections.abc import Sequence
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from eagerdbg._tf import names

_CLASSES = "AlphaDropout", "BatchNormalization", "Dropout", "GaussianDropout"


class LayerCall(NamedTuple):
    layer: Any
    #: As Keras hands it to `call`; None if that does not take it.
    training: object
    #: The position of its outermost frame in the stack.
    depth: int


def classes(keras: ModuleType) -> list[Any]:
    return [getattr(keras.layers, name) for name in _CLASSES]


def is_batch_norm(layer: Any) -> bool:
    return hasattr(layer, "moving_mean")


def has_two_modes(layer: Any) -> bool:
    """A frozen layer is meant to stay as it is."""
    if is_batch_norm(layer):
        return bool(layer.trainable)
    return bool(layer.trainable) and isinstance(layer.rate, float) and layer.rate > 0


def calls_in(stack: Sequence[FrameType], base: type) -> list[LayerCall]:
    """Takes frames, and gives the calls of layers that are under way in them. Both are innermost first."""
    found: list[LayerCall] = []
    for depth, frame in enumerate(stack):
        if frame.f_code.co_name != "__call__" or not names.FRAMEWORK_FILE.search(frame.f_code.co_filename):
            continue
        local = frame.f_locals
        layer = local.get("self")
        if not isinstance(layer, base):
            continue
        if found and found[-1].layer is layer:
            found[-1] = found[-1]._replace(depth=depth)
        else:
            found.append(LayerCall(layer, local.get("kwargs", {}).get("training"), depth))
    return found
