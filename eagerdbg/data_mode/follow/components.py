"""Takes an element apart into the arrays that are shown."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data.codec import Codec
from eagerdbg.data_mode.follow.seen import Stop
from eagerdbg.trace import health
from eagerdbg.trace.journey import Component


def _named(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | tuple):
        keys = value if isinstance(value, dict) else getattr(value, "_fields", range(len(value)))
        for key, part in zip(keys, value.values() if isinstance(value, dict) else value, strict=True):
            yield from _named(part, (*path, str(key)))
    elif value is not None:
        yield "/".join(path), value


def _row(value: Any, row: int) -> Any:
    if isinstance(value, tf.data.Dataset):
        return value.skip(row).take(1).get_single_element()
    if isinstance(value, tf.SparseTensor):
        is_own = value.indices[:, 0] == row
        return tf.SparseTensor(value.indices[is_own][:, 1:], value.values[is_own], value.dense_shape[1:])
    return tf.nest.map_structure(lambda part: part[row], value)


def _component(name: str, value: Any) -> Component:
    if isinstance(value, tf.RaggedTensor):
        kind, flat = "ragged ", value.flat_values
    elif isinstance(value, tf.SparseTensor):
        kind, flat = "sparse ", value.values
    elif isinstance(value, tf.Tensor) and value.dtype not in (tf.variant, tf.resource):
        kind, flat = "", value
    else:
        return Component(name, "dataset" if isinstance(value, tf.data.Dataset) else "variant", None, None, None)
    array = np.asarray(flat.numpy(), object if flat.dtype == tf.string else None)
    return Component(name, kind + flat.dtype.name, tuple(value.shape), health.health_of(array), array)


def of(stop: Stop) -> tuple[Component, ...]:
    if stop.structure is not None:
        element = Codec(stop.structure).unpack(stop.tensors)
    else:
        element = stop.tensors[0] if len(stop.tensors) == 1 else tuple(stop.tensors)
    found = []
    for name, value in _named(element):
        for row in stop.rows:
            value = _row(value, row)
        found += [_component(inner, part) for inner, part in _named(value, (name,) if name else ())]
    return tuple(found)
