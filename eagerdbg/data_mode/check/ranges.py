"""Finds the least and the greatest finite value of each numeric component of a pipeline's elements."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, codec
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.non_finite import WITH_VALUES, values_of
from eagerdbg.trace.check_report import ValueRange


def _components(structure: Any, name: str = "element") -> Iterator[tuple[str, Any]]:
    if isinstance(structure, dict):
        for key in sorted(structure):
            yield from _components(structure[key], f"{name}[{key!r}]")
    elif isinstance(structure, tuple):
        for at, part in enumerate(structure):
            yield from _components(part, f"{name}[{at}]")
    else:
        yield name, structure


def _extremes(columns: Tensors) -> Tensors:
    return [reduce(values) for values in columns for reduce in (tf.reduce_min, tf.reduce_max)]


def _finite(values: TfTensor) -> TfTensor:
    if not values.dtype.is_floating:
        return values
    flat = tf.reshape(values, [-1])
    return tf.boolean_mask(flat, tf.math.is_finite(flat))


class Ranges:
    def __init__(self, spec: Spec) -> None:
        self._codec = codec.Codec(spec)
        self._dtypes = {
            name: leaf.dtype
            for name, leaf in _components(spec)
            if isinstance(leaf, WITH_VALUES) and (leaf.dtype.is_floating or leaf.dtype.is_integer)
        }
        self._found: dict[str, tuple[float, float]] = {}

    def measure(self, tensors: Tensors) -> Tensors:
        """In a graph: the two ends of each component of one element."""
        element = self._codec.unpack(tensors[: len(self._codec.flat_specs)])
        columns = [values_of(leaf) for name, leaf in _components(element) if name in self._dtypes]
        quick = _extremes(columns)
        floats = [tf.cast(end, tf.float64) for end in quick if end.dtype.is_floating]
        if not floats:
            return quick
        is_finite = tf.math.is_finite(functools.reduce(tf.add, floats))
        return tf.cond(is_finite, lambda: quick, lambda: _extremes(list(map(_finite, columns))))

    def add(self, measured: Tensors) -> None:
        """Takes what `measure` gave, for one element or stacked for several."""
        for name, lows, highs in zip(self._dtypes, measured[::2], measured[1::2], strict=True):
            low = np.min(lows.numpy()).item()
            high = np.max(highs.numpy()).item()
            # An empty tensor has its ends the wrong way round.
            if low <= high:
                before = self._found.get(name, (low, high))
                self._found[name] = min(low, before[0]), max(high, before[1])

    def result(self) -> tuple[ValueRange, ...]:
        return tuple(
            ValueRange(name, dtype.name, *self._found.get(name, (None, None))) for name, dtype in self._dtypes.items()
        )
