"""Notes where in the trace the gradients of a backward pass are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks.origins import Origins, link_of, measures_of
from eagerdbg.trace import backward, events, health
from eagerdbg.trace.records import Array


class GradientLinks:
    def __init__(self, origins: Origins) -> None:
        self._origins = origins
        #: The native core adds to it too.
        self.found: list[tuple[int, int, dict[str, Any]]] = []

    def add(self, serial: int, gradients: Sequence[TfTensor]) -> None:
        """The gradients of one forward op's outputs."""
        # One that no op produced gets its origin only later, from the first op to use it.
        eager = [
            (slot, each) for slot, each in enumerate(gradients) if each is not None and not tensors.is_symbolic(each)
        ]
        self.found += [(serial, slot, vars(gradient)) for slot, gradient in eager]

    def _link(self, tensor: TfTensor) -> tuple[int, int] | None:
        return link_of(self._origins.of(tensor))

    def finish(
        self, op_count: int, targets: Sequence[TfTensor], sources: Sequence[TfTensor], gradients: Sequence[TfTensor]
    ) -> events.Backward:
        found = self.found
        self.found = []
        links = [(serial, slot, link_of(self._origins.in_dict(notes))) for serial, slot, notes in found]
        outputs = [(serial, slot, *link) for serial, slot, link in links if link]
        found_for = list(map(self._source, sources, gradients))
        return events.Backward(op_count, list(map(self._link, targets)), outputs, found_for)

    def _source(self, source: TfTensor, gradient: TfTensor) -> events.GradientSource:
        name = None if source is None else tensors.variable_name(source)
        handle_id = None if name is None else tensors.id_of(source)
        link = self._link(getattr(gradient, "values", gradient))
        sparse = None
        if link and isinstance(gradient, tf.IndexedSlices):
            sparse = self._sparse(source, gradient)
        return events.GradientSource(name, self._link(source), gradient is not None, link, handle_id, sparse)

    def _sparse(self, source: TfTensor, gradient: tf.IndexedSlices) -> events.SparseGradient | None:
        """No op adds up the rows of one index, so the health of their sum has to be measured here."""
        if source is None or gradient.indices is None or (shape := tensors.source_shape(source)) is None:
            return None
        measures = None
        if measures_of(self._origins.of(gradient.values)):
            sums, _ = backward.summed_rows(gradient.values.numpy(), gradient.indices.numpy())
            measures = _among_zeros(sums, math.prod(shape))
        return events.SparseGradient(self._link(gradient.indices), shape, measures)


def _among_zeros(values: Array, size: int) -> health.Measures:
    """The measures of a tensor of this size that holds these values, and otherwise zeros."""
    nan, neg_inf, pos_inf, zeros, negatives, low, high, mean = health.measure(values.reshape(-1))
    not_finite = nan + neg_inf + pos_inf
    if size > values.size:
        zeros += size - values.size
        low = np.fmin(low, 0)
        high = np.fmax(high, 0)
        mean = np.nan_to_num(mean) * (values.size - not_finite) / (size - not_finite)
    # JSON has no NaN, which they are if no value is finite.
    low, high, mean = np.nan_to_num([low, high, mean]).tolist()
    return int(nan), int(neg_inf), int(pos_inf), int(zeros), int(negatives), low, high, mean
