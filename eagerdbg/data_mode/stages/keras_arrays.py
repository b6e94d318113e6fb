"""The map in which Keras takes a batch out of the arrays that `fit` was given. The rows' numbers are the ids."""

import functools

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, callers
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import edited, present
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Batched, Ids, Lookup, Origin
from eagerdbg.data_mode.compiled.present import Now, State
from eagerdbg.data_mode.pipeline import elements, positions
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.stage import stage_of
from eagerdbg.data_mode.stages.map import Map
from eagerdbg.trace import tags


class _ArrayRow(Origin):
    width = 1

    def __init__(self, call: Call, specs: Specs) -> None:
        self._call = call
        self._specs = specs
        self._label = StageLabel("the arrays given to Keras")
        self._label.place = call.site.place

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return positions.tag(self._label, int(ids[0]), kind="row")

    def take(self, numbers: list[int] | None, lookup: Lookup) -> Tensors:
        """As a batch has them; all of them for None."""
        function = TracedFunction.of(self._call)
        if not function.is_pure or any(spec.dtype == tf.variant for spec in self._specs):
            raise NotRepeatable
        zipped = stage_of(self._call.inputs[0])
        arrays = lookup.once(self, Stream(zipped.call.inputs[1], zipped.specs[1:]).open())
        picked = tf.range(len(arrays[0]), dtype=tf.int64) if numbers is None else tf.constant(numbers, tf.int64)
        return function([picked, *arrays], function.captured)

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        return Element(self.tag(ids, lookup), [tensor[0] for tensor in self.take([ids[0]], lookup)])


class KerasArrays(Map):
    methods = ("map",)

    @classmethod
    def matches(cls, call: Call) -> bool:
        return callers.is_keras_row_taker(call.site.function)

    def with_ids(self, context: IdContext) -> Carried:
        traced = self.call["f"]

        def body(*tensors: TfTensor) -> Tensors:
            copies = bodies.copy_body(traced, list(tensors))
            return [*(copies[id(result)] for result in bodies.results(traced)), tensors[0]]

        own = bodies.specs_of(traced.graph.inputs)
        call = context.call.changed(f=bodies.trace(body, own, traced))
        origin = Batched(_ArrayRow(self.call, context.plain.specs), None)
        return context.result(call, [context.inputs[0].without_ids("")], own[:1], origin)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        def now(row: Element) -> Now:
            try:
                columns = rerun.lookup.once(self, lambda: _ArrayRow(self.call, self.specs).take(None, rerun.lookup))
            except NotRepeatable:
                return Now(row, State.UNKNOWN)
            return present.in_arrays(row, tags.sources(row.tag)[0].index or 0, columns)

        rows = []
        for row in edited.saved_rows(self, saved):
            rows += rerun.start(row, functools.partial(now, row))
        return [elements.batched(rows)] if rows else []
