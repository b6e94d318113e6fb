"""The map in which Keras takes a batch out of the arrays that `fit` was given. The rows' numbers are the ids."""

import functools

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, callers
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import edited, elements
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.elements import Element, NotRepeatable
from eagerdbg.data_mode.compiled.functions import TracedFunction
from eagerdbg.data_mode.compiled.origins import Batched, Ids, Lookup, Origin
from eagerdbg.data_mode.pipeline import positions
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

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        function = TracedFunction.of(self._call)
        if not function.is_pure or any(spec.dtype == tf.variant for spec in self._specs):
            raise NotRepeatable
        zipped = stage_of(self._call.inputs[0])
        arrays = lookup.once(self, Stream(zipped.call.inputs[1], zipped.specs[1:]).open())
        batch = function([tf.constant([ids[0]], tf.int64), *arrays], function.captured)
        return Element(self.tag(ids, lookup), [tensor[0] for tensor in batch])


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
        rows = edited.saved_rows(self, saved)
        arrays = _ArrayRow(self.call, bodies.specs_of(rows[0].tensors))

        def own(row: Element) -> Tensors:
            return arrays.element([tags.sources(row.tag)[0].index], rerun.lookup).tensors

        if not all(edited.is_still_there(row, functools.partial(own, row)) for row in rows):
            rerun.has_stale_records = True
        return [elements.batched(rows)]
