"""Keeps the ids of all elements that a checked pipeline gives, to be turned into sources afterwards."""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, codec
from eagerdbg.data_mode.check import non_finite
from eagerdbg.data_mode.compiled.carried import Carried, NoIds
from eagerdbg.data_mode.compiled.origins import Lookup, Origin, Unknown
from eagerdbg.trace import tags
from eagerdbg.trace.records import Element

_MAX_ELEMENTS = 200_000


class Census:
    def __init__(self) -> None:
        self._origin: Origin = Unknown("its elements have no ids")
        self._spec: Spec = None
        self._ids: list[object] = []
        self._ids_not_finite: list[object] = []

    def watch(self, carried: Carried, spec: Spec) -> Carried:
        """The pipeline, with ids that can be gathered for several elements."""
        self._spec = spec
        if carried.origin.width:
            with contextlib.suppress(NoIds):
                carried = carried.with_scalar_ids() if carried.origin.width == 1 else carried.packed()
                self._origin = carried.origin
        return carried

    def measure(self, tensors: Tensors) -> Tensors:
        """In a graph: the id of one element, and whether it is finite."""
        is_finite = tf.constant(True)
        if non_finite.has_floats(self._spec):
            element_codec = codec.Codec(self._spec)
            is_finite = non_finite.seems_finite(element_codec.unpack(tensors[: len(element_codec.flat_specs)]))
        return [tensors[-1] if self._origin.width else tf.constant(0), is_finite]

    def take_from(self, measured: Tensors) -> Tensors:
        """Takes what `measure` gave off the end, for one element or stacked for several, and gives the rest."""
        ids, are_finite = (np.atleast_1d(tf.reshape(tensor, [-1]).numpy()) for tensor in measured[-2:])
        if len(self._ids) < _MAX_ELEMENTS:
            self._ids.extend(ids)
        self._ids_not_finite.extend(ids[~are_finite])
        return measured[:-2]

    def _elements(self, ids: list[object]) -> Iterator[Element]:
        lookup = Lookup()
        for one in ids:
            yield tags.element(tags.OUTPUT, None, self._origin.tag([one], lookup))

    def elements(self) -> Iterator[Element]:
        return self._elements(self._ids)

    def not_finite(self) -> Iterator[Element]:
        return self._elements(self._ids_not_finite)
