"""The rule for `cache`. A cache file has to stay as TensorFlow writes it, so its ids wait in memory."""

from collections.abc import Callable

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import NUMBER, Specs, Stream
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.compiled.carried import Carried, NoIds
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.elements import Element, NotRepeatable
from eagerdbg.data_mode.compiled.origins import Derived, Ids, Lookup, Origin, Packed
from eagerdbg.trace import tags

#: The ids of later elements are not kept.
_MAX_KEPT = 2**21


class Cached(Derived):
    """The id is the position in the file."""

    def __init__(self, source: Packed, table: Handle) -> None:
        super().__init__(source)
        self._table = table

    def _earlier_ids(self, ids: Ids) -> bytes:
        if ids[0] >= _MAX_KEPT:
            return b""
        position = tf.constant(ids[0], tf.int64)
        return tf.raw_ops.LookupTableFindV2(table_handle=self._table, keys=position, default_value=b"").numpy()

    def tag(self, ids: Ids, lookup: Lookup) -> bytes:
        if earlier := self._earlier_ids(ids):
            return self.source.tag([earlier], lookup)
        if ids[0] >= _MAX_KEPT:
            return tags.unknown(f"element {ids[0]} of a cache file, for which only {_MAX_KEPT} sources are kept")
        return tags.unknown("read from a cache file that was written earlier")

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        if earlier := self._earlier_ids(ids):
            return self.source.element([earlier], lookup)
        raise NotRepeatable


def is_file_cache(call: Call) -> bool:
    return call.kind is Kind.cache and tf.get_static_value(call["filename"]) != b""


def _counting(stream: Stream, specs: Specs, body: Callable[..., Tensors]) -> Stream:
    """Unlike a zip with a range, a scan does not count the elements that fail, which the file lacks."""
    function = bodies.trace(body, (NUMBER, *stream.specs))
    variant = tf.raw_ops.ScanDataset(
        input_dataset=stream.variant,
        initial_state=[tf.constant(0, tf.int64)],
        other_arguments=function.captured_inputs,
        f=function,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
        preserve_cardinality=True,
    )
    return Stream(variant, specs)


def cache(context: Context) -> Carried:
    (given,) = context.inputs
    if context.carrier.is_copy:
        return given
    if not given.origin.width:
        return context.passed_on()
    if not is_file_cache(context.call):
        return context.result(context.call, [given], given.id_specs, given.origin)
    if context.carrier.parent or any(spec.dtype == tf.variant for spec in given.id_specs):
        raise NoIds("read from a cache file")
    table, count = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.string), given.count

    def set_aside(position: TfTensor, *tensors: TfTensor) -> Tensors:
        key = tf.minimum(position, _MAX_KEPT)
        tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=key, values=Packed.pack(tensors[count:]))
        return [position + 1, *tensors[:count]]

    def number(position: TfTensor, *tensors: TfTensor) -> Tensors:
        return [position + 1, *tensors, position]

    specs = context.plain.specs
    cached = Stream(context.call.on([_counting(given.stream, given.specs, set_aside).variant]).run(), specs)
    origin: Origin = Cached(Packed(given.origin, given.id_specs), table)
    return Carried(_counting(cached, (*specs, NUMBER), number), origin, given.taps)
