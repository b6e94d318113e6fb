"""`cache`. In memory it keeps the ids too. A file has to stay as TensorFlow writes it, so its ids wait in memory."""

import dataclasses
import math
from collections.abc import Callable

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies, callbacks, plain_pipelines
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import NUMBER, Specs, Stream
from eagerdbg._tf.types import Handle, TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried, NoIds
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.origins import Derived, Ids, Lookup, Packed
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk, pulled
from eagerdbg.data_mode.pipeline.elements import Element, NotRepeatable
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault

__tracebackhide__ = True

#: The ids of later elements are not kept.
_MAX_KEPT = 2**21
_WRITTEN_EARLIER = tags.unknown("read from a cache file that was written earlier")


class _Cached(Derived):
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
        return _WRITTEN_EARLIER

    def element(self, ids: Ids, lookup: Lookup) -> Element:
        if earlier := self._earlier_ids(ids):
            return self.source.element([earlier], lookup)
        raise NotRepeatable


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


class Cache(Stage):
    methods = ("cache",)
    has_state = True
    replays_first_pass = True
    passes_end_flag = True

    @property
    def elements_held(self) -> float:
        return math.inf

    def with_ids(self, context: IdContext) -> Carried:
        if context.carrier.is_copy:
            return context.inputs[0]
        return super().with_ids(context)

    def tagged(self, context: DebugContext) -> DebugDataset:
        def make(stream: Stream) -> Stream:
            cached = context.run_kernel(stream)
            plain_pipelines.note_stand_in(context.plain.variant, cached)
            return cached

        return context.from_streams(make, buffers=True)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        if not (self.is_inner or self.label.inner):
            self.label.endless = self.is_endless
        return self.tagged(context)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        # A check fills no cache that it will not read.
        if check.uses[self].repeated and not self.is_endless:
            return self.with_ids(context)
        return context.inputs[0]

    def count_follows(self, use: Use) -> bool:
        return use.reads_ahead and not use.repeated

    def check_order(self, check: Instruments, last: Stage) -> None:
        if self.is_endless:
            message = "its input never ends, so it grows until memory or the disk is full, and is never read."
            check.problems.issue(Fault.ENDLESS_CACHE, self.label, message)

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        return seen

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        return walk.element_at(self.inputs[0], position)

    def count_in(self, walk: Walk) -> int:
        return walk.count(self.inputs[0])

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0]


class CacheFile(Cache):
    methods = ("cache",)
    elements_held = 0
    shards_alike_with_ids = False

    @classmethod
    def matches(cls, call: Call) -> bool:
        return call.known("filename") not in ("", b"")

    @property
    def _file_exists(self) -> bool:
        name = self.call.known("filename")
        return name is not None and bool(tf.io.gfile.exists(tf.compat.as_bytes(name) + b".index"))

    def pass_ids(self, context: IdContext) -> Carried:
        (given,) = context.inputs
        if context.carrier.parent or any(spec.dtype == tf.variant for spec in given.id_specs):
            raise NoIds("read from a cache file")
        table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.string)
        count = given.count

        def set_aside(position: TfTensor, *tensors: TfTensor) -> Tensors:
            key = tf.minimum(position, _MAX_KEPT)
            tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=key, values=Packed.pack(tensors[count:]))
            return [position + 1, *tensors[:count]]

        def number(position: TfTensor, *tensors: TfTensor) -> Tensors:
            return [position + 1, *tensors, position]

        specs = context.plain.specs
        cached = context.call.over([_counting(given.stream, given.specs, set_aside)], specs)
        origin = _Cached(Packed(given.origin, given.id_specs), table)
        return Carried(_counting(cached, (*specs, NUMBER), number), origin, given.taps)

    def tagged(self, context: DebugContext) -> DebugDataset:
        known: dict[int, bytes] = {}

        def set_aside(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            known[index] = tag
            return tag, tensors

        def put_back(tensors: Tensors) -> Tensors:
            return [*tensors[1:], tf.constant(known.get(int(callbacks.scalar(tensors[0])), _WRITTEN_EARLIER))]

        def make(chain: Chain) -> Stream:
            untagged = chain.then(set_aside, chain.specs).stream(self.label, tagged=False)
            cached = self.call.over([untagged], context.plain.specs)
            return cached.numbered().map(dispatch.python(self.label, put_back, context.tagged_specs))

        return context.from_chains(make, buffers=True)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        # A check reads a cache file that exists, and writes none.
        if self._file_exists:
            return self.with_ids(context)
        return context.inputs[0]

    def count_follows(self, use: Use) -> bool:
        return not self._file_exists and super().count_follows(use)

    @property
    def has_unwatched_errors(self) -> bool:
        return self._file_exists or super().has_unwatched_errors

    @property
    def may_add_non_finite(self) -> bool:
        return self._file_exists

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        if not self._file_exists:
            return seen
        stale = "its file was written earlier, and the program reads that in place of the stages before"
        if seen.fixed_place is None or seen.rows:
            return seen.noting(f"{stale}; what the file has for this element may differ")
        cached = next(pulled(Stream(self.variant, self.specs).skip(seen.fixed_place.position())), None)
        if cached is None:
            return seen.dropped(f"{stale}; the file ends before this element")
        return dataclasses.replace(seen, tensors=cached).noting(f"{stale}; this is what it has at this position")
