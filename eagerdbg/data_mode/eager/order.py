"""Rules for the stages that select, reorder or combine elements without looking into them."""

import itertools

import tensorflow as tf

from eagerdbg._tf.data import Tensors, callbacks, datasets, recipes
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import GraphFunction, Stream, picked
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.rule import Context
from eagerdbg.trace import tags


def same_kernel(context: Context) -> DebugDataset:
    return context.from_streams(context.built.recipe.on, buffers=context.built.kind in (Kind.shuffle, Kind.cache))


def repeat(context: Context) -> DebugDataset:
    """The kernel opens its input once more than it reads it, which uses up one order of a shuffle.

    With debug mode off, that does not happen where TensorFlow's optimizer removes or fuses the repeat.
    """
    count = tf.get_static_value(context.built["count"]) if context.built["count"] is not None else None
    if count == 1:
        return left_out(context)
    if count is None or count < 1 or not recipes.ends_in_shuffle(context.built.inputs[0]):
        return same_kernel(context)

    def make(stream: Stream) -> Stream:
        same_input = GraphFunction(picked, (), ((-1,),), extras=(stream.variant,))
        again = Stream.count(int(count) - 1).flat_map(same_input, stream.specs)
        return stream.concatenate(again, stream.specs)

    return context.from_streams(make)


def left_out(context: Context) -> DebugDataset:
    return context.from_chains(lambda chain: chain)


def _join_tags(positions: tuple[int, ...], *tensors: TfTensor) -> Tensors:
    joined = tf.strings.join([tensors[at] for at in positions], separator=",")
    return [*(t for at, t in enumerate(tensors) if at not in positions), tf.strings.join(["[", joined, "]"])]


def zip_(context: Context) -> DebugDataset:
    def make(*inputs: Stream) -> Stream:
        ends = tuple(total - 1 for total in itertools.accumulate(len(each.specs) for each in inputs))
        return Stream.zip(*inputs).map(GraphFunction(_join_tags, context.tagged_specs, (ends,)))

    return context.from_streams(make)


def concatenate(context: Context) -> DebugDataset:
    return context.from_streams(lambda first, second: first.concatenate(second, context.tagged_specs))


def choose(context: Context) -> DebugDataset:
    stop, specs = context.built["stop_on_empty_dataset"], context.tagged_specs
    return context.from_streams(lambda choices, *rest: choices.pick(slice(-1)).choose_from(rest, stop, specs))


def cache(context: Context) -> DebugDataset:
    name = tf.get_static_value(context.built["filename"])
    if name is not None and name in ("", b""):
        return same_kernel(context)
    # The file has to stay readable with debug mode off, so the tags wait in memory.
    stage, known = context.stage, dict[int, bytes]()
    unknown = tags.unknown("read from a cache file that was written earlier")

    def set_aside(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        known[index] = tag
        return tag, tensors

    def put_back(tensors: Tensors) -> Tensors:
        return [*tensors[1:], tf.constant(known.get(int(callbacks.scalar(tensors[0])), unknown))]

    def make(chain: Chain) -> Stream:
        cached = context.built.recipe.on(chain.then(set_aside, chain.specs).stream(stage, tagged=False))
        return cached.numbered().map(dispatch.python(stage, put_back, context.tagged_specs))

    return context.from_chains(make, buffers=True)


def auto_shard(context: Context) -> DebugDataset | None:
    if tf.get_static_value(context.built["num_workers"]) == 1:
        return left_out(context)
    if datasets.debug_side(context.built.inputs[0]) is not None:
        why = "TensorFlow shards a dataset across workers by rewriting it. Use distribute_datasets_from_function"
        findings.not_debugged(context.inputs[0].stage, None, why)
    return None


def global_shuffle(context: Context) -> None:
    findings.fetched_by_index(context.inputs[0].stage)
