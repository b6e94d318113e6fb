"""Measures how large the values of tensors are, and waits for each device only once."""

import collections
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.trace import dtypes

FLOATS = {dtype.as_datatype_enum for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}
FLOATS |= {tf.complex64.as_datatype_enum, tf.complex128.as_datatype_enum}


def _largest(values: Sequence[TfTensor]) -> TfTensor:
    """The largest and the smallest value need no second tensor of the same size, as absolute values would."""
    sizes = []
    for value in values:
        real = tf.abs(value) if value.dtype.is_complex else value
        ends = tf.cast([tf.reduce_max(real), -tf.reduce_min(real)], tf.float64)
        sizes.append(tf.reduce_max(ends))
    return tf.stack(sizes)


_on_device = tf.function(_largest, autograph=False)


def _on_host(tensor: TfTensor) -> float:
    values = tensors.flat_view(tensor, np.dtype(dtypes.numpy_type(tensors.dtype_number(tensor))))
    if values.dtype not in (np.float32, np.float64):
        values = np.abs(values).astype(np.float64)
    # If one is NaN, so is the other.
    return float(max(np.maximum.reduce(values, initial=0), -np.minimum.reduce(values, initial=0)))


def of(values: Sequence[TfTensor]) -> list[float]:
    """The largest absolute value of each, which is NaN if any is. 0 for one that has no floats."""
    sizes = [0.0] * len(values)
    by_device = collections.defaultdict[str, list[int]](list)
    for at, value in enumerate(values):
        if tensors.dtype_number(value) not in FLOATS:
            continue
        if tensors.is_on_host(value):
            sizes[at] = _on_host(value)
        elif 0 not in tensors.shape_of(value):
            by_device[value.device].append(at)
    for device, positions in by_device.items():
        given = [values[at] for at in positions]
        with pause.paused(), tf.device(device):
            measured = _on_device.get_concrete_function(given)(given).numpy().tolist()
        for at, size in zip(positions, measured, strict=True):
            sizes[at] = size
    return sizes
