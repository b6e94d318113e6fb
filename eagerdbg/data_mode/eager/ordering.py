"""Twins of the stages that select, reorder or combine elements without looking into them."""

from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import callbacks, datasets, recipes
from eagerdbg._tf.data.streams import GraphFunction, Stream
from eagerdbg.data_mode.eager import findings, pulling
from eagerdbg.data_mode.eager.node import Chain, Node
from eagerdbg.data_mode.eager.rule import Context, Rule
from eagerdbg.trace import tags


def _same_kernel(context: Context) -> Node:
    return context.node(context.built.recipe.on, buffers=context.built.kind in ("shuffle", "cache"))


def _give(number: Any, dataset: Any) -> list[Any]:
    return [dataset]


def _repeat(context: Context) -> Node:
    """The kernel opens its input once more than it reads it, which uses up one order of a shuffle.

    With debug mode off, that does not happen where TensorFlow's optimizer removes or fuses the repeat.
    """
    count = tf.get_static_value(context.built["count"]) if context.built["count"] is not None else None
    if count == 1:
        return _left_out(context)
    if count is None or count < 1 or not recipes.ends_in_shuffle(context.built.inputs[0]):
        return _same_kernel(context)

    def make(stream: Stream) -> Stream:
        again = Stream.count(int(count) - 1).flat_map(GraphFunction(_give, (), extras=(stream.variant,)), stream.specs)
        return stream.concatenate(again, stream.specs)

    return context.node(make)


def _left_out(context: Context) -> Node:
    return context.chained(lambda chain: chain)


def _join_tags(positions: tuple[int, ...], *tensors: Any) -> list[Any]:
    joined = tf.strings.join([tensors[at] for at in positions], separator=",")
    return [*(t for at, t in enumerate(tensors) if at not in positions), tf.strings.join(["[", joined, "]"])]


def _zip(context: Context) -> Node:
    def make(*inputs: Stream) -> Stream:
        ends = tuple(sum(len(each.specs) for each in inputs[: count + 1]) - 1 for count in range(len(inputs)))
        return Stream.zip(*inputs).map(GraphFunction(_join_tags, context.tagged_specs, (ends,)))

    return context.node(make)


def _concatenate(context: Context) -> Node:
    return context.node(lambda first, second: first.concatenate(second, context.tagged_specs))


def _choose(context: Context) -> Node:
    stop = context.built["stop_on_empty_dataset"]
    return context.node(lambda choices, *rest: choices.pick(slice(-1)).choose_from(rest, stop, context.tagged_specs))


def _cache(context: Context) -> Node:
    name = tf.get_static_value(context.built["filename"])
    if name is not None and name in ("", b""):
        return _same_kernel(context)
    # The file has to stay readable with debug mode off, so the tags wait in memory.
    stage, known = context.stage, dict[int, bytes]()
    unknown = tags.unknown("read from a cache file that was written earlier")

    def set_aside(index: int, tag: bytes, tensors: list[Any]) -> tuple[bytes, list[Any]]:
        known[index] = tag
        return tag, tensors

    def put_back(tensors: list[Any]) -> list[Any]:
        return [*tensors[1:], tf.constant(known.get(int(callbacks.scalar(tensors[0])), unknown))]

    def make(chain: Chain) -> Stream:
        cached = context.built.recipe.on(chain.then(set_aside, chain.specs).stream(stage, tagged=False))
        return cached.numbered().map(pulling.python(stage, put_back, context.tagged_specs))

    return context.chained(make, buffers=True)


def _auto_shard(context: Context) -> Node | None:
    if tf.get_static_value(context.built["num_workers"]) == 1:
        return _left_out(context)
    if datasets.twin_of(context.built.inputs[0]) is not None:
        why = "TensorFlow shards a dataset across workers by rewriting it. Use distribute_datasets_from_function"
        findings.not_debugged(context.inputs[0].stage, None, why)
    return None


def warn_of_random_access(node: Node) -> None:
    findings.not_debugged(node.stage, None, "its elements are fetched by index, and debug mode only goes in order")


def _global_shuffle(context: Context) -> None:
    warn_of_random_access(context.inputs[0])


RULES: dict[str, Rule] = {
    **dict.fromkeys(["shuffle", "take", "skip", "shard", "assert_cardinality"], _same_kernel),
    "repeat": _repeat,
    "prefetch": _left_out,
    "with_options": _left_out,
    "zip": _zip,
    "concatenate": _concatenate,
    "choose_from_datasets": _choose,
    "cache": _cache,
    "global_shuffle": _global_shuffle,
    "auto_shard": _auto_shard,
}
