"""Reads an op's attrs, which come as names and values in turn."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from eagerdbg._tf.types import Attrs

_MAX_TEXT = 200


def by_name(attrs: Attrs) -> dict[str, Any]:
    return dict(zip(attrs[::2], attrs[1::2], strict=False)) if attrs else {}


def flat_attrs(named: Mapping[str, Any]) -> Attrs:
    return tuple(itertools.chain.from_iterable(named.items()))


@functools.lru_cache(maxsize=4096)
def _kinds(op_type: str) -> dict[str, str]:
    definition = op_def_registry.get(op_type)
    return {attr.name: attr.type for attr in definition.attr} if definition else {}


def _plain(value: Any, kind: str) -> Any:
    if value is None:
        return None
    if kind.startswith("list("):
        return [_plain(item, kind[5:-1]) for item in value]
    if kind == "type":
        return tf.as_dtype(value).name
    if kind == "shape":
        shape = tf.TensorShape(value)
        return None if shape.rank is None else shape.as_list()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, tf.compat.v1.Dimension):
        return value.value
    value = getattr(value, "name", value)
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))[:_MAX_TEXT]


def plain_attrs(op_type: str, attrs: Attrs) -> dict[str, Any]:
    """A callback's attrs as a dict that JSON can hold."""
    kinds = _kinds(op_type)
    plain = {}
    for name, value in by_name(attrs).items():
        try:
            plain[name] = _plain(value, kinds.get(name, ""))
        except (TypeError, ValueError):  # The attrs of an op that raised can be anything.
            plain[name] = _plain(repr(value), "")
    return plain
