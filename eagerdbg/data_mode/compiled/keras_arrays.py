"""The rule for the stage in which Keras takes a batch out of the arrays that `fit` was given."""

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, calls
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.elements import Element, NotRepeatable
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Batched, Ids, Lookup, Origin
from eagerdbg.data_mode.stages import starts
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags


def takes_rows(call: Call) -> bool:
    """Such a stage is given the numbers of the rows, and then the arrays."""
    function = call.site.function
    return getattr(function, "__name__", "") == "grab_batch" and function.__module__.endswith("data_adapter")


class ArrayRow(Origin):
    width = 1

    def __init__(self, call: Call, specs: Specs) -> None:
        self._call, self._specs = call, specs
        self._stage = Stage("the arrays given to Keras")
        self._stage.place = call.site.place

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        return tags.source("row", int(ids[0]), label=starts.label(self._stage))

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        function, (source,) = StageFunction(self._call), self._call.inputs
        if not function.is_pure or any(spec.dtype == tf.variant for spec in self._specs):
            raise NotRepeatable
        zipped = calls.call_of(source)
        assert zipped is not None
        arrays = lookup.once(self, Stream(zipped.inputs[1], calls.specs_of(source)[1:]).open())
        batch = function([tf.constant([ids[0]], tf.int64), *arrays], function.captured)
        return Element(self.tag(ids, lookup), [tensor[0] for tensor in batch])


def rows_as_ids(context: Context) -> Carried:
    traced = context.original["f"]

    def body(*tensors: TfTensor) -> Tensors:
        copies = bodies.copy_body(traced, list(tensors))
        return [*(copies[id(result)] for result in bodies.results(traced)), tensors[0]]

    own = bodies.specs_of(traced.graph.inputs)
    call = context.call.changed(f=bodies.trace(body, own, traced))
    origin = Batched(ArrayRow(context.original, context.plain.specs), None)
    return context.result(call, [context.inputs[0].without_ids("")], own[:1], origin)
