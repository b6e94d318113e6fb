"""Makes an eager TensorArray in a stage's function act as a traced one."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import list_ops, tensor_array_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.types import TfTensor


def as_tensor(array: tf.TensorArray) -> TfTensor:
    """The list that kernels carry. TensorFlow's own conversion stacks the items, so it needs them all, and alike."""
    if array.flow.dtype == tf.variant:
        return array.flow
    items = array._implementation._tensor_array
    flow = list_ops.tensor_list_reserve(array.element_shape, len(items), array.dtype)
    for index, item in enumerate(items):
        if item is not None:
            flow = list_ops.tensor_list_set_item(flow, index, item)
    return flow


def keep_items_after_reads(patches: Patches, wanted: Callable[[], bool]) -> None:
    """A traced TensorArray ignores `clear_after_read`, and an eager one has it on by default."""

    def initialize(original: Any, array: Any, /, *args: Any, **kwargs: Any) -> None:
        original(array, *args, **kwargs)
        if wanted():
            array._clear_after_read = False

    patches.wrap(tensor_array_ops._EagerTensorArray, "__init__", initialize)
