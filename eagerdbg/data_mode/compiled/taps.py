"""Writes down what goes into a stage, so that an element that fails there can be found."""

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.rings import Entry, Limits, Ring
from eagerdbg._tf.data.streams import Specs
from eagerdbg.data_mode.compiled.gauges import Gauge
from eagerdbg.data_mode.compiled.origins import Derived, Ids, Lookup, Origin, as_ids, key_of
from eagerdbg.data_mode.pipeline.elements import Element, How, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import label_of

_LIMITS = Limits(least=64, most=4096, size=32 << 20)
_NAME_BYTES = 256


class Tap(Derived):
    def __init__(
        self, source: Origin, specs: Specs, call: Call, function: TracedFunction | None, is_inner: bool
    ) -> None:
        """`specs` are of the stage's input with its ids. A reader's input is its ids alone."""
        super().__init__(source)
        self.call = call
        self.function = function
        self.is_inner = is_inner
        self.label = label_of(call.site)
        takes_names = function is not None and "ReadFile" in bodies.op_types(function.traced)
        self.ring = Ring(specs, _LIMITS._replace(text_size=_NAME_BYTES) if takes_names else _LIMITS, source.rows)
        self.is_exact = source.is_exact
        #: How many elements had passed when the last iterator through here was opened.
        self.count_at_opening = 0
        #: The number of the last entry that has been found to fail. Those before it have been tried.
        self.cleared = -1
        self.gauge: Gauge | None = None

    def entries(self) -> list[Entry]:
        """Those of the last iterator."""
        return [entry for entry in self.ring.entries() if entry.number >= self.count_at_opening]

    def parts(self, tensors: Tensors) -> tuple[Tensors, Ids]:
        count = len(tensors) - self.width
        return tensors[:count], as_ids(tensors[count:])

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        lookup.passed.setdefault(self, set()).add(key_of(ids))
        return self.source.tag(ids, lookup)

    def _by_ids(self) -> dict[object, list[Tensors]]:
        found: dict[object, list[Tensors]] = {}
        for entry in self.ring.entries():
            tensors, ids = self.parts(entry.tensors)
            found.setdefault(key_of(ids), []).append(tensors)
        return found

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        try:
            return self.source.element(ids, lookup)
        except NotRepeatable:
            seen = lookup.once(self, self._by_ids).get(key_of(ids), [])
        # A generator may give something else at the same position in the next epoch.
        if len({np.array([tf.io.serialize_tensor(t).numpy() for t in tensors]).tobytes() for tensors in seen}) != 1:
            raise NotRepeatable
        return Element(self.source.tag(ids, lookup), seen[0], how=How.RESULT if self.is_computed else How.RECORD)

    def row(self) -> Origin | None:
        return self.source.row()
