"""`unbatch` and `rebatch`, which take batches apart. TensorFlow's kernel gets each batch with an id for each row."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, bodies, calls, codec, datasets, streams
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import GraphFunction, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Batched, Split
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset, untag
from eagerdbg.data_mode.eager.rule import DebugContext, debug_dataset_of
from eagerdbg.data_mode.follow.seen import CannotTell, Seen
from eagerdbg.data_mode.follow.walk import Walk, pulled
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.data_mode.pipeline.label import StageLabel
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.batch import Batch, PaddedBatch, join_row_tags
from eagerdbg.trace import tags

__tracebackhide__ = True

_UNEVEN = "cannot split into the same rows"


def _check_rows(label: StageLabel, index: int, tag: bytes, element: Tensors) -> None:
    """Raises where the kernel would, with the element's source."""
    counts = [part.shape[0] if part.shape.rank else None for part in element]
    if None in counts or len(set(counts)) > 1:
        shapes = ", ".join(str(part.shape.as_list()) for part in element)
        error = tf.errors.InvalidArgumentError(None, None, f"cannot split shapes {shapes} into the same rows")
        label.blame(error, index, tag)
        raise error


def _row_numbers(element: Tensors) -> TfTensor:
    """None for a scalar, which is for TensorFlow's kernel to refuse."""
    return tf.range(tf.concat([tf.shape(element[0], tf.int64), [0]], 0)[0])


def _with_ids_per_row(given: Carried) -> Carried:
    """The ids get exactly as many rows as the element has. The origin is that of one row."""
    row = given.origin.row()
    if row is not None and isinstance(given.origin, Batched):
        return dataclasses.replace(given, origin=row)

    def in_place(element: Tensors, ids: Tensors) -> Tensors:
        # A function may have broadcast a batch of one row.
        rows = _row_numbers(element)
        return [tf.gather(column, tf.minimum(rows, tf.shape(column, tf.int64)[0] - 1)) for column in ids]

    def repeated(element: Tensors, ids: Tensors) -> Tensors:
        rows = _row_numbers(element)
        shape = tf.shape(rows, tf.int64)
        return [*(tf.fill(shape, value) for value in ids), rows, tf.fill(shape, shape[0])]

    if row is not None:
        return given.with_ids(in_place, row)
    given = given.with_scalar_ids()
    return given.with_ids(repeated, Split(given.origin))


def _with_tags_per_row(context: DebugContext, chain: Chain) -> Stream:
    label = context.label
    spec = context.input_datasets[0].element_spec
    # The kernel tells its cardinality from the static size of a batch.
    sizes = [part.shape[0] for part in Codec(spec).flat_specs if part.shape.rank and part.shape[0] is not None]
    specs = (*codec.row_by_row_specs(spec), tf.TensorSpec(sizes[:1] or [None], tf.string))

    def split(tensors: Tensors) -> Tensors:
        index, tag, element = untag(tensors, len(tensors) - 2)
        _check_rows(label, index, tag, element)
        return [*element, tf.constant(tags.split(tag, len(element[0])), tf.string)]

    return chain.stream(label).numbered().map(dispatch.python(label, split, specs))


def _row_again(stage: Stage, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
    """A saved row, out of what a stage's input makes of the batch that it was in."""
    if saved.how is How.ROW:
        whole = saved.inputs[0]
        number = saved.number
    else:
        whole = edited.outline([saved])
        number = 0
    batches = rerun.lookup.once((stage, whole), lambda: rerun.run(stage.call.inputs[0], whole, scope))
    rows = [row for batch in batches for row in elements.rows_of(batch)]
    return rows[number : number + 1]


def _follow_rows(stage: Stage, walk: Walk, seen: Seen) -> Iterator[Seen]:
    """The wanted element's own row. If it is the whole batch, each row."""
    if seen.is_mixed and not seen.rows:
        raise CannotTell("a function has rearranged its batch, so no row is known to be its own")
    specs = tuple(tf.TensorSpec(None, tensor.dtype) for tensor in seen.tensors)
    rows = Stream.once(seen.tensors).unbatch(specs)
    if not seen.rows:
        for number, row in enumerate(walk.numbered(pulled(rows), seen)):
            yield row.at(walk.place_by_running(stage, seen, number))
        return
    between = itertools.takewhile(lambda stop: not stop.stage.gathers_rows, reversed(seen.stops))
    place = seen.unbatched if all(stop.stage.keeps_count for stop in between) else None
    tensors = next(pulled(rows.skip(seen.rows[0])))
    yield dataclasses.replace(seen, tensors=tensors, rows=seen.rows[1:], place=place, unbatched=None)


class Unbatch(Stage):
    methods = ("unbatch",)
    passes_end_flag = True
    kernel_may_fail = True

    def pass_ids(self, context: IdContext) -> Carried:
        given = _with_ids_per_row(context.inputs[0])
        specs = tuple(tf.TensorSpec(spec.shape[1:], spec.dtype) for spec in given.id_specs)
        return context.result(context.call, [given], specs, given.origin)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        return context.from_chains(lambda chain: context.run_kernel(_with_tags_per_row(context, chain)))

    def _rows_may_differ(self) -> bool:
        """Whether the components of its input can have different numbers of rows."""
        if self.is_inner or isinstance(self.inputs[0], Batch | PaddedBatch):
            return False
        specs = calls.specs_of(self.call.inputs[0])
        if len(specs) == 1:
            return not specs[0].shape.rank
        sizes = {spec.shape[0] if spec.shape.rank else None for spec in specs}
        return len(sizes) != 1 or None in sizes

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        """Where components can differ in their rows, a function with a ledger fails on that before the kernel does."""
        if not self._rows_may_differ():
            return self.with_ids(context)
        (given,) = context.inputs

        def same_rows(*tensors: TfTensor) -> Tensors:
            first, *others = (tf.concat([tf.shape(part), [-1]], 0)[0] for part in tensors[: given.count])
            fits = tf.reduce_all([first >= 0, *(tf.equal(other, first) for other in others)])
            with tf.control_dependencies([tf.debugging.Assert(fits, [_UNEVEN])]):
                return list(map(tf.identity, tensors))

        ledger = check.watch_kernel(self, given.origin, functools.partial(_check_rows, self.label))
        check.strays.named(messages.failed_assertion(_UNEVEN))
        specs = given.stream.specs
        function = ledger.around(bodies.trace(same_rows, specs), len(specs), None)
        tested = streams.mapped_by(Stream.zip(given.stream, Stream.count()), function, function.captured_inputs, specs)
        if check.may_drop_errors_before(self):
            tested = tested.ignore_errors()
        return self.with_ids(context.with_inputs(given.with_stream(tested)))

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        return _row_again(self, rerun, saved, scope)

    def pass_on(self, walk: Walk, seen: Seen) -> Iterator[Seen]:
        return _follow_rows(self, walk, seen)


class Rebatch(Stage):
    methods = ("rebatch",)
    rebatches = True
    kernel_may_fail = True

    def pass_ids(self, context: IdContext) -> Carried:
        given = _with_ids_per_row(context.inputs[0])
        specs = tuple(tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in given.id_specs)
        sizes = context.call.known("batch_sizes")
        rows = None if sizes is None else int(np.max(sizes))
        return context.result(
            context.call, [given], specs, Batched(given.origin, rows or context.inputs[0].origin.rows)
        )

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        context.inputs[0] = debug_dataset_of(datasets.with_batched_encoding(context.input_datasets[0]))
        specs = (*context.plain.specs, tf.TensorSpec([None], tf.string))

        def make(chain: Chain) -> Stream:
            batches = self.call.over([_with_tags_per_row(context, chain)], specs)
            return batches.map(GraphFunction(join_row_tags, context.tagged_specs))

        return context.from_chains(make)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        rows = []
        if any(row.how is How.ROW for row in edited.saved_rows(self, saved)):
            for row in saved.inputs:
                rows += _row_again(self, rerun, row, scope)
        else:
            for batch in rerun.run(self.call.inputs[0], saved, scope):
                rows += elements.rows_of(batch)
        real = scope.outer.real(self.call).arguments
        if "batch_sizes" in real:
            sizes = tf.reshape(real["batch_sizes"], [-1]).numpy().tolist()
        else:
            sizes = [math.ceil(len(rows) / int(real["num_replicas"]))]
        return list(map(elements.batched, edited.in_batches(rows, sizes, bool(real.get("drop_remainder", False)))))

    def pass_on(self, walk: Walk, seen: Seen) -> Iterator[Seen]:
        for row in _follow_rows(self, walk, seen):
            tensors = [tensor[None] for tensor in row.tensors]
            batch = dataclasses.replace(row, tensors=tensors, rows=(0, *row.rows), place=None)
            yield batch.noting("its own row; later functions get a batch of this row alone")
