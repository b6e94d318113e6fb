"""Rules for the stages that gather elements into batches or windows, or take batches apart."""

import collections
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, callbacks, codec, recipes, streams
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.recipes import Recipe
from eagerdbg._tf.data.rewrites import DEFAULT, Rewrites, Upstream
from eagerdbg._tf.data.streams import HANDLE, TEXT, GraphFunction, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch, fused_batches, order
from eagerdbg.data_mode.eager.debug_dataset import Caveat, Chain, DebugDataset, untag
from eagerdbg.data_mode.eager.rule import Context, debug_dataset_of
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags

__tracebackhide__ = True

_ODD_ONES_SHOWN = 8


def _join_rows(*tensors: TfTensor) -> Tensors:
    rows = tf.strings.reduce_join(tensors[-1], axis=0, separator=",")
    return [*tensors[:-1], tf.strings.join([tags.ROWS_OPEN, rows, tags.ROWS_CLOSE])]


def _pack(*tensors: TfTensor) -> Tensors:
    return [streams.pack(*tensors[:-1]), tensors[-1]]


class Gatherer:
    """Runs the real kernel on one batch's elements, inside Python, where a failure can be laid to one of them."""

    def __init__(self, stage: Stage, recipe: Recipe, spec: Spec, pads: bool) -> None:
        self._stage, self._recipe, self._codec = stage, recipe, codec.Codec(spec)
        self._pads = pads

    def _gather(self, packed: TfTensor, **changes: Any) -> Tensors:
        specs = self._codec.flat_specs
        elements = Stream.slices(packed).map(GraphFunction(streams.unpack, specs, (streams.dtypes_of(specs),)))
        return self._recipe.on(elements, self._codec.spec, **changes).only_element()

    def _fails_alone(self, packed: TfTensor) -> bool:
        try:
            self._gather(packed, batch_size=1)
        except tf.errors.OpError:
            return True
        return False

    def _odd_ones(self, packed: TfTensor) -> tuple[dict[int, str], str]:
        """The rows to blame with their shapes, and the shapes of the others."""
        dtypes = streams.dtypes_of(self._codec.flat_specs)
        rows = [self._codec.unpack(streams.unpack(dtypes, row)) for row in tf.unstack(packed)]
        dense = [[part for part in codec.flatten(row) if isinstance(part, tf.Tensor)] for row in rows]
        shapes = [", ".join(str(part.shape.as_list()) for part in row) for row in dense]
        if self._pads:
            odd = {row: shape for row, shape in enumerate(shapes) if self._fails_alone(packed[row : row + 1])}
            return odd, "which does not fit the padded shape"
        (usual, count), *others = collections.Counter(shapes).most_common()
        if others and others[0][1] == count:
            return dict(enumerate(shapes)), "and no shape is the usual one in this batch"
        odd = {row: shape for row, shape in enumerate(shapes) if shape != usual}
        return odd, f"while {count} other elements of the batch have shape {usual}"

    def __call__(self, tensors: Tensors) -> Tensors:
        index, packed, row_tags = int(callbacks.scalar(tensors[0])), tensors[1], tensors[2].numpy().tolist()
        try:
            return [*self._gather(packed), tf.constant(tags.rows(row_tags))]
        except tf.errors.OpError as error:
            odd, contrast = self._odd_ones(packed)
            details = [
                f"{tags.describe(tags.sources(row_tags[row]))} has shape {shape}, {contrast}"
                for row, shape in list(odd.items())[:_ODD_ONES_SHOWN]
            ]
            self._stage.blame(error, index, tags.join(row_tags[row] for row in odd or range(len(row_tags))), *details)
            raise


def batched(context: Context, chain: Chain, input_stage: Stage, spec: Spec, fused: bool) -> Stream:
    """`fused` says that TensorFlow runs this batch and the map before it as one kernel."""
    recipe = context.built.batch_recipe()
    size, drop_remainder = recipe.arguments["batch_size"], recipe.arguments.get("drop_remainder", False)
    stream = (fused_batches.sparing(chain, size) if fused else chain).stream(input_stage)

    def in_batches(elements: Stream) -> Stream:
        if fused:
            return fused_batches.batch(context.stage, elements, size, drop_remainder)
        return elements.batch(size, drop_remainder)

    cannot_fail = all(each.shape.is_fully_defined() for each in codec.Codec(spec).flat_specs)
    pads = context.built.kind in (Kind.padded_batch, Kind.sparse_batch)
    if not pads and (cannot_fail or recipe.is_symbolic()):
        return in_batches(stream).map(GraphFunction(_join_rows, context.tagged_specs))
    gather = Gatherer(context.stage, recipe, spec, pads)
    packed = in_batches(stream.map(GraphFunction(_pack, (HANDLE, TEXT))))
    return packed.numbered().map(dispatch.python(context.stage, gather, context.tagged_specs))


def batch(context: Context) -> DebugDataset | None:
    built = context.built
    if built.kind is not Kind.batch and built.recipe.without_input().is_symbolic():
        return None
    fusable = built.kind is Kind.batch and not built.gathers_in_parallel()
    upstream, spec = Upstream.ending_in(built.inputs[0]), built.inputs[0].element_spec

    is_huge = fusable and fused_batches.is_huge(built["batch_size"])

    def make(on: Rewrites, chain: Chain) -> Stream:
        fused = fusable and not is_huge and on.fuses_batch(upstream)
        return batched(context, chain, context.inputs[0].stage, spec, fused)

    debug = context.from_chains(make, rewritten=True)
    if is_huge and DEFAULT.fuses_batch(upstream):
        debug.caveats |= {Caveat(debug.stage, debug.failing_stages, fused_batches.NOT_FUSED)}
    return debug


def check_rows(stage: Stage, index: int, tag: bytes, element: Tensors) -> None:
    """Raises where `unbatch` would, with the element's source."""
    counts = [part.shape[0] if part.shape.rank else None for part in element]
    if None in counts or len(set(counts)) > 1:
        shapes = ", ".join(str(part.shape.as_list()) for part in element)
        error = tf.errors.InvalidArgumentError(None, None, f"cannot split shapes {shapes} into the same rows")
        stage.blame(error, index, tag)
        raise error


def split_rows(context: Context) -> DebugDataset:
    """TensorFlow's kernel gets each element with a vector of tags, one per row."""
    stage, built = context.stage, context.built
    regathers = Passage.GATHERS_ROWS in PASSAGES[built.kind]
    if regathers:
        context.inputs[0] = debug_dataset_of(recipes.with_batched_encoding(built.inputs[0]))
    spec = built.inputs[0].element_spec
    # The kernel tells its cardinality from the static size of a batch.
    sizes = [part.shape[0] for part in codec.Codec(spec).flat_specs if part.shape.rank and part.shape[0] is not None]
    specs = (*codec.row_by_row_specs(spec), tf.TensorSpec(sizes[:1] or [None], tf.string))

    def split(tensors: Tensors) -> Tensors:
        index, tag, element = untag(tensors, len(tensors) - 2)
        check_rows(stage, index, tag, element)
        return [*element, tf.constant(tags.split(tag, len(element[0])), tf.string)]

    def make(chain: Chain) -> Stream:
        rows = built.recipe.on(chain.stream(stage).numbered().map(dispatch.python(stage, split, specs)))
        return rows.map(GraphFunction(_join_rows, context.tagged_specs)) if regathers else rows

    return context.from_chains(make)


def window(context: Context) -> DebugDataset:
    def read_tags(tensors: Tensors) -> Tensors:
        return [*tensors[:-1], tf.constant(window_tag(Stream(tensors[-1], (TEXT,))))]

    merge = dispatch.python(context.stage, read_tags, context.tagged_specs)

    def make(stream: Stream) -> Stream:
        return context.built.recipe.on(stream).map(merge).with_clean_last_error()

    return order.with_early_end_caveat(context.from_streams(make))


def window_tag(row_tags: Stream) -> bytes:
    return tags.rows(row_tags.all_scalars(), tags.WINDOW_OPEN)
