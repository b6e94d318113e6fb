"""`batch`, `padded_batch` and the other stages that gather elements into rows. The ids are gathered with them."""

import collections
import dataclasses
import functools
import itertools
import math
from typing import Any

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import (
    Spec,
    Tensors,
    bodies,
    callbacks,
    calls,
    codec,
    datasets,
    rings,
    streams,
)
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.rewrites import DEFAULT, Rewrites, Upstream
from eagerdbg._tf.data.streams import HANDLE, TEXT, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried, mapped
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import (
    Batched,
    Mapped,
)
from eagerdbg.data_mode.eager import dispatch, fused_batches
from eagerdbg.data_mode.eager.debug_dataset import Caveat, Chain, DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk, stream_of
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.functions import applied, taking_ids, watched_input
from eagerdbg.data_mode.stages.map import Map, map_in_check
from eagerdbg.trace import tags

__tracebackhide__ = True

_ODD_ONES_SHOWN = 8
#: The most values in a batch that `follow` fills with copies of one element.
_MAX_COPIED = 2**26


def join_row_tags(*tensors: TfTensor) -> Tensors:
    """Turns the vector of tags at the end of a batch into the batch's tag."""
    rows = tf.strings.reduce_join(tensors[-1], axis=0, separator=",")
    return [*tensors[:-1], tf.strings.join([tags.ROWS_OPEN, rows, tags.ROWS_CLOSE])]


def _pack(count: int, *tensors: TfTensor) -> Tensors:
    """Makes one scalar of an element's first `count` tensors, so that it can be batched whatever their shapes."""
    return [streams.pack(*tensors[:count]), *tensors[count:]]


def _filled(batches: Carried, size: TfTensor) -> Carried:
    """An endless pipeline has no short batch. The one that ends a check's single pass gets its own rows again."""

    def fill(*tensors: TfTensor) -> Tensors:
        count = tf.shape(tensors[0], tf.int64)[0]

        def repeated() -> Tensors:
            return [tf.gather(tensor, tf.range(size) % count) for tensor in tensors]

        return tf.nest.flatten(tf.cond(count < size, repeated, lambda: list(tensors)))

    specs = batches.stream.specs
    of_any_size = [tf.TensorSpec([None, *spec.shape[1:]] if spec.shape.rank else None, spec.dtype) for spec in specs]
    function = bodies.trace(fill, tuple(of_any_size))
    return Carried(streams.mapped_by(batches.stream, function, function.captured_inputs, specs), batches.origin)


def _spared(context: IdContext, given: Carried) -> Carried:
    """An error makes a batch throw away the rows that it has. So it is given no row until all of them are there."""
    if not context.carrier.keeps_rows_on_error or context.carrier.parent is not None:
        return given
    return given.with_stream(given.stream.in_runs(context.call["batch_size"]))


class _Gatherer:
    """Runs the real kernel on one batch's elements, inside Python, where a failure can be laid to one of them."""

    def __init__(self, label: StageLabel, call: Call, spec: Spec, pads: bool) -> None:
        self._label = label
        self._call = call
        self._codec = Codec(spec)
        self._pads = pads

    def _gather(self, packed: TfTensor) -> Tensors:
        return self._call.over_packed(packed, self._codec.flat_specs).only_element()

    def _fails(self, packed: TfTensor) -> bool:
        try:
            self._gather(packed)
        except tf.errors.OpError:
            return True
        return False

    def _shapes(self, packed_row: TfTensor) -> str:
        row = self._codec.unpack(streams.unpack(streams.dtypes_of(self._codec.flat_specs), packed_row))
        return ", ".join(str(part.shape.as_list()) for part in codec.flatten(row) if isinstance(part, tf.Tensor))

    def _odd_ones(self, packed: TfTensor) -> tuple[dict[int, str], str]:
        """The rows to blame with their shapes, and what to say of the others."""
        shapes = [self._shapes(row) for row in tf.unstack(packed)]
        if self._pads:
            odd = {row: shape for row, shape in enumerate(shapes) if self._fails(packed[row : row + 1])}
            return odd, "which does not fit the padded shape"
        (usual, count), *others = collections.Counter(shapes).most_common()
        if others and others[0][1] == count:
            return dict(enumerate(shapes)), "and no shape is the usual one in this batch"
        odd = {row: shape for row, shape in enumerate(shapes) if shape != usual}
        return odd, f"while {count} other elements of the batch have shape {usual}"

    def gather(self, index: int, packed: TfTensor, row_tags: list[bytes]) -> Tensors:
        """The batch. If there can be none, the error names the rows that do not fit."""
        try:
            return self._gather(packed)
        except tf.errors.OpError as error:
            odd, contrast = self._odd_ones(packed)
            details = []
            for row, shape in list(odd.items())[:_ODD_ONES_SHOWN]:
                details.append(f"{tags.describe(tags.sources(row_tags[row]))} has shape {shape}, {contrast}")
            blamed = [row_tags[row] for row in odd] or row_tags
            self._label.blame(error, index, tags.join(blamed), *details)
            raise

    def in_pipeline(self, tensors: Tensors) -> Tensors:
        """Takes a position, packed elements and their tags, and gives the tagged batch."""
        row_tags = tensors[2].numpy().tolist()
        batch = self.gather(int(callbacks.scalar(tensors[0])), tensors[1], row_tags)
        return [*batch, tf.constant(tags.rows(row_tags))]


class Gathering(Stage):
    gathers_rows = True
    #: Whether it lays out rows of different shapes, rather than stacking them.
    pads = False
    #: Whether a short batch can be filled by taking its rows again.
    can_be_filled = True

    @property
    def batch_size(self) -> int | None:
        size = self.call.known("batch_size")
        return None if size is None else int(size)

    @property
    def shapes_may_clash(self) -> bool:
        """Whether its kernel can refuse the shapes of its elements."""
        return True

    def kernel(self, call: Call) -> Call:
        """The part of its call that gathers a batch, on the calling thread."""
        if self.pads:
            return call
        names = "input_dataset", "batch_size", "drop_remainder", "output_types", "output_shapes"
        return Call("BatchDatasetV2", {name: call[name] for name in names}, call.site)

    def _batched_ids(self, context: IdContext, given: Carried) -> Specs:
        rows = self.batch_size if context.call.known("drop_remainder") else None
        return tuple(tf.TensorSpec([rows, *spec.shape], spec.dtype) for spec in given.id_specs)

    def gather_ids(self, context: IdContext, given: Carried) -> Carried:
        """The batches of an input whose ids can be stacked."""
        origin = Batched(given.origin, self.batch_size)
        return context.result(context.call, [given], self._batched_ids(context, given), origin)

    def pass_ids(self, context: IdContext) -> Carried:
        return self.gather_ids(context, _spared(context, context.inputs[0].with_stackable_ids()))

    def gather_tags(self, context: DebugContext, chain: Chain, label: StageLabel, spec: Spec, fused: bool) -> Stream:
        """The batches of a chain that ends in the stage with this `label` and `spec`.

        `fused` says that TensorFlow runs this batch and the map before it as one kernel.
        """
        size = self.call.arguments["batch_size"]
        drop_remainder = self.call.arguments.get("drop_remainder", False)
        if fused:
            chain = fused_batches.sparing(chain, size)
        stream = chain.stream(label)

        def in_batches(given: Stream) -> Stream:
            if fused:
                return fused_batches.batch(self.label, given, size, drop_remainder)
            return given.batch(size, drop_remainder)

        cannot_fail = not self.pads and all(part.shape.is_fully_defined() for part in Codec(spec).flat_specs)
        kernel = None if cannot_fail else self.kernel(self.call).detached()
        if kernel is None:
            return in_batches(stream).map(GraphFunction(join_row_tags, context.tagged_specs))
        gatherer = _Gatherer(self.label, kernel, spec, self.pads)
        packed = in_batches(stream.map(GraphFunction(_pack, (HANDLE, TEXT), (len(stream.specs) - 1,))))
        return packed.numbered().map(dispatch.python(self.label, gatherer.in_pipeline, context.tagged_specs))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset | None:
        if self.call.detached() is None:
            return None
        label = context.inputs[0].label
        spec = context.input_datasets[0].element_spec
        return context.from_chains(lambda chain: self.gather_tags(context, chain, label, spec, fused=False))

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, wanted=use.wanted * (self.batch_size or 1))

    def size_of_pass(self, size_of_input: int) -> int | None:
        return math.ceil(size_of_input / self.batch_size) if self.batch_size else None

    @property
    def has_unwatched_errors(self) -> bool:
        return (self.is_inner and self.shapes_may_clash) or super().has_unwatched_errors

    def _gather_with_ledger(self, check: Instruments, context: IdContext, spec: Spec) -> Carried:
        """The kernel runs inside a function, so that a batch that fails is still there to be looked at."""
        (given,) = context.inputs
        kernel = self.kernel(context.call)
        gatherer = _Gatherer(self.label, kernel, spec, self.pads)

        def gather(packed: TfTensor, *ids: TfTensor) -> Tensors:
            return [*kernel.over_packed(packed, given.specs).single_element(), *ids]

        def name_odd_rows(index: int, tag: bytes, tensors: Tensors) -> Tensors:
            return gatherer.gather(index, tensors[0], tags.split(tag, len(tensors[0])))

        packed = mapped(given.stream, functools.partial(_pack, given.count))
        batches = packed.batch(kernel["batch_size"], kernel.arguments.get("drop_remainder", False))
        origin = Batched(given.origin, self.batch_size)
        gathering = bodies.trace(gather, batches.specs)
        function = check.watch_kernel(self, origin, name_odd_rows).around(gathering, len(batches.specs), None)
        captured = [*gathering.captured_inputs, *function.captured_inputs]
        results = (*context.plain.specs, *batches.specs[1:])
        return Carried(streams.mapped_by(Stream.zip(batches, Stream.count()), function, captured, results), origin)

    def gather_in_check(self, check: Instruments, context: IdContext, spec: Spec) -> Carried:
        """`spec` is that of the elements. There is none inside a function."""
        given = context.inputs[0].with_stackable_ids()
        if check.may_drop_errors_before(self):
            # An error would take the elements before it along, which later stages would then never see.
            given = given.with_stream(given.stream.ignore_errors())
        size = tf.convert_to_tensor(context.call["batch_size"], tf.int64)
        fills = check.uses[self].once and self.can_be_filled
        context = context.with_inputs(given)
        if fills:
            context = dataclasses.replace(context, call=context.call.keeping_remainder())
        if spec is not None and self.shapes_may_clash:
            batches = self._gather_with_ledger(check, context, spec)
        elif context.has_ids:
            batches = self.gather_ids(context, given)
        else:
            batches = context.passed_on()
        return _filled(batches, size) if fills else batches

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        dataset = check.built.datasets.get(self)
        spec = None if dataset is None else datasets.inputs_of(dataset)[0].element_spec
        return self.gather_in_check(check, context, spec)

    def rows_again(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        """What its input makes of the rows of a saved batch."""
        rows = []
        for row in edited.saved_rows(self, saved):
            rows += rerun.run(self.call.inputs[0], row, scope)
        return rows

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        rows = self.rows_again(rerun, saved, scope)
        real = scope.outer.real(self.call)
        gatherer = real.keeping_remainder() if self.pads else None
        are_full = bool(real.arguments.get("drop_remainder", False))
        batches = edited.in_batches(rows, [int(real["batch_size"])], are_full)
        return [elements.batched(batch, gatherer) for batch in batches]

    def _members(self, walk: Walk, seen: Seen, size: int) -> tuple[list[Tensors], int, str | None]:
        """The elements of the wanted one's batch, its row among them, and what to say of the others."""
        before = self.inputs[0]
        if walk.is_alone or not (self.pads or walk.is_mixed_later(self)):
            # No later stage looks at the other rows, so they need not be computed.
            values = sum(tensor.shape.num_elements() for tensor in seen.tensors)
            return [seen.tensors] * (size if size * values <= _MAX_COPIED else 1), 0, None
        place = seen.place
        is_paired = any(stage.pairs_inputs for stage in walk.later_than(self))
        if place is None or not (is_paired or (place.is_cheap and not place.varies)):
            others = list(itertools.islice(walk.any_elements(before), size - 1))
            return [seen.tensors, *others], 0, "the other rows are the first elements, and not those of a real pass"
        row = place.position() % size
        start = place.position() - row
        return walk.around(before, seen, range(start, start + size)), row, None

    def gathered(self, walk: Walk, members: list[Tensors]) -> Tensors:
        given = stream_of(members, self.inputs[0].specs)
        specs = tuple(tf.TensorSpec(None, spec.dtype) for spec in self.specs)
        return self.kernel(walk.real(self)).keeping_remainder().over([given], specs).only_element()

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        call = walk.real(self)
        size = int(call["batch_size"])
        place = seen.place
        if call.arguments.get("drop_remainder", False) and place is not None and not place.varies:
            if not place.is_cheap:
                seen = seen.noting("it drops a last, short batch; whether this element is in that was not looked at")
            elif (place.position() // size + 1) * size > walk.count(self.inputs[0]):
                return seen.dropped("it is in the last batch, which is not full, and drop_remainder is on")
        members, row, remark = self._members(walk, seen, size)
        try:
            tensors = self.gathered(walk, members)
        except messages.OP_ERRORS as error:
            return seen.failed(messages.first_line(error))
        later = place and place.moved(lambda limit: place.position(limit * size) // size)
        made = dataclasses.replace(seen, tensors=tensors, rows=(row, *seen.rows), place=later, unbatched=place)
        made = made.noting(f"its own row, in a batch of {size:,}")
        return made if remark is None else made.noting(remark)

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        call = walk.real(self)
        size = int(call["batch_size"])
        members = walk.around(self.inputs[0], None, range(position * size, (position + 1) * size))
        if not members or (len(members) < size and call.arguments.get("drop_remainder", False)):
            return None
        return Seen(self.gathered(walk, members), None)

    def count_in(self, walk: Walk) -> int:
        call = walk.real(self)
        full, rest = divmod(walk.count(self.inputs[0]), int(call["batch_size"]))
        return full + bool(rest and not call.arguments.get("drop_remainder", False))


class Batch(Gathering):
    methods = ("batch",)
    passes_end_flag = True

    @property
    def _is_parallel(self) -> bool:
        return "num_parallel_calls" in self.call.arguments

    @property
    def is_asynchronous(self) -> bool:
        # tf.data fuses it with a map before it.
        return self._is_parallel or isinstance(self.inputs[0], Map)

    @property
    def would_fuse_with_added_map(self) -> bool:
        before = self.inputs[0]
        return not isinstance(before, Map) or before.may_be_optimized_away

    @property
    def shapes_may_clash(self) -> bool:
        return not all(spec.shape.is_fully_defined() for spec in calls.specs_of(self.call.inputs[0]))

    def pass_ids(self, context: IdContext) -> Carried:
        given = context.inputs[0].with_stackable_ids()
        if context.carrier.taps_all and not all(spec.shape.is_fully_defined() for spec in given.specs):
            given = context.tapped(given, None)
        return self.gather_ids(context, _spared(context, given))

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        if not fills_batches:
            return self.with_ids(context)
        # The first elements come again to fill the last batch, which might otherwise be dropped.
        (given,) = context.inputs
        stream = given.stream
        filled = stream.concatenate(stream.repeat().take(context.call["batch_size"] - 1), stream.specs)
        return self.with_ids(context.with_arguments(drop_remainder=True).with_inputs(given.with_stream(filled)))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        label = context.inputs[0].label
        spec = context.input_datasets[0].element_spec
        upstream = Upstream.ending_in(context.input_datasets[0])
        is_huge = not self._is_parallel and fused_batches.is_huge(self.call["batch_size"])

        def make(on: Rewrites, chain: Chain) -> Stream:
            fused = not self._is_parallel and not is_huge and on.fuses_batch(upstream)
            return self.gather_tags(context, chain, label, spec, fused)

        debug = context.from_chains(make, rewritten=True)
        if is_huge and DEFAULT.fuses_batch(upstream):
            debug.caveats |= {Caveat(debug.label, debug.failing_stages, fused_batches.NOT_FUSED)}
        return debug


class PaddedBatch(Gathering):
    methods = ("padded_batch",)
    pads = True
    may_add_non_finite = True
    saved_arguments = ("padded_shapes", "padding_values")

    @property
    def shapes_may_clash(self) -> bool:
        for given, batch in zip(calls.specs_of(self.call.inputs[0]), self.specs, strict=True):
            if given.shape.rank is None:
                return True
            if any(padded not in (None, size) for size, padded in zip(given.shape, batch.shape[1:], strict=True)):
                return True
        return False

    def gather_ids(self, context: IdContext, given: Carried) -> Carried:
        call = context.call
        shapes = [tf.constant(spec.shape.as_list(), tf.int64) for spec in given.id_specs]
        values = [tf.zeros([], spec.dtype) for spec in given.id_specs]
        call = call.changed(
            padded_shapes=call["padded_shapes"] + shapes, padding_values=call["padding_values"] + values
        )
        origin = Batched(given.origin, self.batch_size, self.call)
        return context.result(call, [given], self._batched_ids(context, given), origin)

    @classmethod
    def restored(cls, op: str, arguments: dict[str, Any]) -> Call:
        return super().restored(op, {"drop_remainder": False, **arguments})


class SparseBatch(Gathering):
    methods = ("sparse_batch",)
    pads = True
    can_be_filled = False
    shards_alike_with_ids = False
    saved_arguments = ("row_shape",)

    def gather_ids(self, context: IdContext, given: Carried) -> Carried:
        """TensorFlow's kernel takes nothing beside the element, so it is run on each batch of packed elements."""

        def gather(packed: TfTensor, *ids: TfTensor) -> Tensors:
            return [*context.call.over_packed(packed, given.specs).only_element(), *ids]

        packed = mapped(given.stream, functools.partial(_pack, given.count))
        batches = rings.unfused(packed).batch(context.call["batch_size"])
        stream = Stream(mapped(batches, gather).variant, (*context.plain.specs, *batches.specs[1:]))
        return Carried(stream, Batched(given.origin, self.batch_size, self.call), given.taps)

    @classmethod
    def restored(cls, op: str, arguments: dict[str, Any]) -> Call:
        return super().restored(op, {"output_types": [tf.variant], **arguments})


class MapAndBatch(Gathering):
    methods = ("map_and_batch",)
    takes_function = True
    is_asynchronous = True
    may_augment = True

    def pass_ids(self, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call)
        given = watched_input(context.with_inputs(context.inputs[0].with_stackable_ids()), function)
        call = taking_ids(context.call, function, given, returned=True)
        origin = Batched(Mapped(given.origin, function), self.batch_size)
        return context.result(call, [given], self._batched_ids(context, given), origin)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        function = context.functions[0]

        def make(chain: Chain) -> Stream:
            results = applied(function, chain)
            return self.gather_tags(context, results, function.label, function.outputs.spec, fused=True)

        return context.from_chains(make)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        debug = check.debug_of(self)
        spec = None if debug is None else debug.functions[0].outputs.spec
        results = map_in_check(check, context, TracedFunction.of(self.call), spec)
        context = dataclasses.replace(context, call=self.kernel(context.call), inputs=[results])
        return self.gather_in_check(check, context, spec)

    def rows_again(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        function = rerun.function(self.call)
        return [rerun.call(function, row, scope) for row in super().rows_again(rerun, saved, scope)]

    def gathered(self, walk: Walk, members: list[Tensors]) -> Tensors:
        given = stream_of(members, self.inputs[0].specs)
        specs = tuple(tf.TensorSpec(None, spec.dtype) for spec in self.specs)
        return walk.real(self).keeping_remainder().over([given], specs).only_element()
