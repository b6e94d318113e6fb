"""Twins of the stages that gather elements into batches or windows, or take batches apart."""

import collections
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import callbacks, codec, recipes, streams
from eagerdbg._tf.data.recipes import Recipe
from eagerdbg._tf.data.streams import HANDLE, TEXT, GraphFunction, Specs, Stream
from eagerdbg.data_mode.eager import pulling
from eagerdbg.data_mode.eager.node import Chain, Node
from eagerdbg.data_mode.eager.rule import Context, Rule, node_of
from eagerdbg.data_mode.stages.stage import Stage
from eagerdbg.trace import tags

__tracebackhide__ = True

_TAGS = tf.TensorSpec([None], tf.string)
_ODD_ONES_SHOWN = 8


def _join_rows(*tensors: Any) -> list[Any]:
    rows = tf.strings.reduce_join(tensors[-1], axis=0, separator=",")
    return [*tensors[:-1], tf.strings.join([tags.ROWS_OPEN, rows, tags.ROWS_CLOSE])]


def _pack(*tensors: Any) -> list[Any]:
    return [streams.pack(*tensors[:-1]), tensors[-1]]


class _Gatherer:
    """Runs the real kernel on one batch's elements, inside Python, where a failure can be laid to one of them."""

    def __init__(self, stage: Stage, recipe: Recipe, spec: Any) -> None:
        self._stage, self._recipe, self._codec = stage, recipe, codec.Codec(spec)

    def _gather(self, packed: Any, **changes: Any) -> list[Any]:
        specs = self._codec.flat_specs
        elements = Stream.slices(packed).map(GraphFunction(streams.unpack, specs, (streams.dtypes_of(specs),)))
        recipe = Recipe(self._recipe.builder, {**self._recipe.arguments, **changes})
        return recipe.on(elements, self._codec.spec).only_element()

    def _fails_alone(self, packed: Any) -> bool:
        try:
            self._gather(packed, batch_size=1)
        except tf.errors.OpError:
            return True
        return False

    def _odd_ones(self, packed: Any) -> tuple[dict[int, str], str]:
        """The rows to blame with their shapes, and the shapes of the others."""
        dtypes = streams.dtypes_of(self._codec.flat_specs)
        rows = [self._codec.unpack(streams.unpack(dtypes, row)) for row in tf.unstack(packed)]
        dense = [[part for part in codec.flatten(row) if isinstance(part, tf.Tensor)] for row in rows]
        shapes = [", ".join(str(part.shape.as_list()) for part in row) for row in dense]
        if self._stage.kind in ("padded_batch", "sparse_batch"):
            odd = {row: shape for row, shape in enumerate(shapes) if self._fails_alone(packed[row : row + 1])}
            return odd, "which does not fit the padded shape"
        (usual, count), *others = collections.Counter(shapes).most_common()
        if others and others[0][1] == count:
            return dict(enumerate(shapes)), "and no shape is the usual one in this batch"
        odd = {row: shape for row, shape in enumerate(shapes) if shape != usual}
        return odd, f"while {count} other elements of the batch have shape {usual}"

    def __call__(self, index: int, row_tags: list[bytes], packed: Any) -> list[Any]:
        try:
            return self._gather(packed)
        except tf.errors.OpError as error:
            odd, contrast = self._odd_ones(packed)
            details = [
                f"{tags.describe(tags.sources(row_tags[row]))} has shape {shape}, {contrast}"
                for row, shape in list(odd.items())[:_ODD_ONES_SHOWN]
            ]
            self._stage.blame(error, index, tags.join(row_tags[row] for row in odd or range(len(row_tags))), *details)
            raise


def batched(context: Context, recipe: Recipe, stream: Stream, spec: Any) -> Stream:
    size, drop_remainder = recipe.arguments["batch_size"], recipe.arguments.get("drop_remainder", False)
    cannot_fail = all(each.shape.is_fully_defined() for each in codec.Codec(spec).flat_specs)
    if context.built.kind in ("batch", "map_and_batch") and (cannot_fail or recipe.is_symbolic()):
        return stream.batch(size, drop_remainder).map(GraphFunction(_join_rows, context.tagged_specs))
    gather = _Gatherer(context.stage, recipe, spec)

    def run(tensors: list[Any]) -> list[Any]:
        row_tags = tensors[2].numpy().tolist()
        return [*gather(int(callbacks.scalar(tensors[0])), row_tags, tensors[1]), tf.constant(tags.rows(row_tags))]

    packed = stream.map(GraphFunction(_pack, (HANDLE, TEXT))).batch(size, drop_remainder)
    return packed.numbered().map(pulling.python(context.stage, run, context.tagged_specs))


def _batch(context: Context) -> Node | None:
    built = context.built
    recipe = built.recipe.without_input()
    if built.kind == "batch":
        recipe = recipes.batch_recipe(built["batch_size"], built["drop_remainder"])
    elif recipe.is_symbolic():
        return None
    return context.node(lambda stream: batched(context, recipe, stream, built.inputs[0].element_spec))


def _parse_example(context: Context) -> Node | None:
    """Its kernel reads ahead on a thread of its own, so it is given one element at a time."""
    stage, recipe = context.stage, context.built.recipe.without_input()
    spec = context.built.inputs[0].element_spec

    def parse(index: int, tag: bytes, tensors: list[Any]) -> tuple[bytes, list[Any]]:
        try:
            return tag, recipe.on(Stream.once(tensors), spec).only_element()
        except tf.errors.OpError as error:
            stage.blame(error, index, tag)
            raise

    return None if recipe.is_symbolic() else context.chained(lambda chain: chain.then(parse, context.plain.specs))


def _split(stage: Stage, chain: Chain, specs: Specs) -> Stream:
    """Each element with a vector of tags, one per row."""

    def split(tensors: list[Any]) -> list[Any]:
        index, *element, given = tensors
        tag = callbacks.scalar(given)
        counts = [part.shape[0] if part.shape.rank else None for part in element]
        if None in counts or len(set(counts)) > 1:
            shapes = ", ".join(str(part.shape.as_list()) for part in element)
            error = tf.errors.InvalidArgumentError(None, None, f"cannot split shapes {shapes} into the same rows")
            stage.blame(error, int(index), tag)
            raise error
        return [*element, tf.constant(tags.split(tag, len(element[0])), tf.string)]

    return chain.stream(stage).numbered().map(pulling.python(stage, split, (*specs, _TAGS)))


def _unbatch(context: Context) -> Node:
    specs = codec.row_by_row_specs(context.built.inputs[0].element_spec)
    return context.chained(lambda chain: context.built.recipe.on(_split(context.stage, chain, specs)))


def _rebatch(context: Context) -> Node:
    stage, spec = context.stage, context.built.inputs[0].element_spec
    context.inputs[0] = node_of(recipes.with_batched_encoding(context.built.inputs[0]))
    specs, join = codec.row_by_row_specs(spec), GraphFunction(_join_rows, context.tagged_specs)
    return context.chained(lambda chain: context.built.recipe.on(_split(stage, chain, specs)).map(join))


def _window(context: Context) -> Node:
    def read_tags(tensors: list[Any]) -> list[Any]:
        return [*tensors[:-1], tf.constant(window_tag(Stream(tensors[-1], (TEXT,))))]

    merge = pulling.python(context.stage, read_tags, context.tagged_specs)
    return context.node(lambda stream: context.built.recipe.on(stream).map(merge))


def window_tag(row_tags: Stream) -> bytes:
    return tags.rows(row_tags.all_scalars(), tags.WINDOW_OPEN)


RULES: dict[str, Rule] = {
    "batch": _batch,
    "padded_batch": _batch,
    "sparse_batch": _batch,
    "parse_example": _parse_example,
    "unbatch": _unbatch,
    "rebatch": _rebatch,
    "window": _window,
}
