"""Lists each NaN or infinity at the first stage where it shows."""

from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, codec
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.problems import Problems
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.trace import health, tags
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.records import Source

WITH_VALUES = tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec


def values_of(leaf: object) -> TfTensor | None:
    if isinstance(leaf, tf.RaggedTensor):
        return leaf.flat_values
    if isinstance(leaf, tf.SparseTensor):
        return leaf.values
    return leaf if isinstance(leaf, tf.Tensor) else None


def _is_inexact(value: Spec | TfTensor) -> bool:
    return bool(value.dtype.is_floating or value.dtype.is_complex)


def has_floats(spec: Spec) -> bool:
    return any(isinstance(leaf, WITH_VALUES) and _is_inexact(leaf) for leaf in codec.flatten(spec))


def _floats(element: Any) -> Tensors:
    return [values for values in map(values_of, codec.flatten(element)) if values is not None and _is_inexact(values)]


def _total(values: TfTensor) -> TfTensor:
    if values.dtype.is_complex:
        values = tf.abs(values)
    values = tf.cast(values, tf.float32)
    return values if values.shape.rank == 0 else tf.reduce_sum(values)


def seems_finite(element: Any) -> TfTensor:
    """In one pass over the values, which takes a sum that overflows for an infinity."""
    return tf.math.is_finite(tf.add_n(list(map(_total, _floats(element)))))


def are_finite(tensors: Tensors) -> bool:
    """False also where that cannot be told at once, as of a ragged tensor in its encoded form."""
    tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
    if any(tensor.dtype == tf.variant for tensor in tensors):
        return False
    return not any(map(_is_inexact, tensors)) or bool(seems_finite(tuple(tensors)))


class NonFinite:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        #: For each source, the stages that gave a non-finite element with it, and all the sources of that element.
        self._seen: dict[Source, set[tuple[StageLabel, frozenset[Source]]]] = {}

    def look_at(self, label: StageLabel, index: int, tag: bytes, element: Any) -> None:
        arrays = [np.asarray(values.numpy()) for values in _floats(element)]
        arrays = [array for array in arrays if not np.isfinite(array).all()]
        if not arrays:
            return
        seen = tags.element(label.name, index, tag)
        suspects = [(seen.sources, arrays)]
        dense = all(isinstance(leaf, tf.Tensor) for leaf in codec.flatten(element))
        if seen.rows and dense and all(array.shape[:1] == (len(seen.rows),) for array in arrays):
            suspects = [(sources, [array[row, ...] for array in arrays]) for row, sources in enumerate(seen.rows)]
        for sources, values in suspects:
            healths = [found for array in values if (found := health.health_of(array))]
            nan = sum(summary.nan_count for summary in healths)
            inf = sum(summary.inf_count for summary in healths)
            if (nan or inf) and self._first_shows_in(label, sources):
                self._problems.element(Fault.NON_FINITE, label, f"{nan} NaN, {inf} infinite", index, sources)

    def _first_shows_in(self, label: StageLabel, sources: tuple[Source, ...]) -> bool:
        """False for a value that an earlier stage gave, in a part of this element or in a batch that held it."""
        exact = frozenset(source for source in sources if source.index is not None)
        earlier = (sighting for source in exact for sighting in self._seen.get(source, ()))
        if any(origin is not label and (known <= exact or exact <= known) for origin, known in earlier):
            return False
        for source in exact:
            self._seen.setdefault(source, set()).add((label, exact))
        return True
