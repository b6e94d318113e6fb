"""Rules for the stages that select, reorder or combine elements without looking into them."""

import itertools
from collections.abc import Iterator

import tensorflow as tf

from eagerdbg._tf.data import Tensors, callbacks, datasets, plain_pipelines, rewrites, shared_seeds
from eagerdbg._tf.data.rewrites import Rewrites, Upstream
from eagerdbg._tf.data.streams import GraphFunction, ShuffleSeeds, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Caveat, Chain, DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.rule import Context
from eagerdbg.trace import tags

_LEAVE_THE_FLAG = frozenset(
    "repeat map filter take take_while skip shard cache scan with_options flat_map batch unbatch".split()
)
_ENDS_EARLY = (
    "with debug mode off it ends early, in silence, if an element fails while a shuffle before it fills its buffer "
    "for a later pass or a second input, or in the last of some windows. Put ignore_errors before that stage."
)


def same_kernel(context: Context) -> DebugDataset:
    if rewrites.does_nothing(context.built.dataset):
        return left_out(context)
    return context.from_streams(context.built.recipe.on)


def shuffle(context: Context) -> DebugDataset:
    built = context.built
    if "count" in built.recipe.arguments:  # shuffle_and_repeat
        return context.from_streams(lambda each: built.recipe.on(each).with_clean_errors(), buffers=True, restarts=True)
    assert built.recipe.seeds is not None
    seeds = shared_seeds.generator_of(context.plain.variant) or ShuffleSeeds(
        built.recipe.seeds, built["reshuffle_each_iteration"]
    )

    def make(stream: Stream) -> Chain:
        def shuffled(count: TfTensor | None = None) -> Stream:
            return stream.shuffle(built["buffer_size"], seeds, count).with_clean_errors()

        return Chain(shuffled(), specs=stream.specs[:-1], repeated=shuffled)

    return context.from_streams(make, buffers=True)


def repeat(context: Context) -> DebugDataset:
    """Even `repeat(1)` shows, if it is not removed: the kernel opens its input once more than it reads it."""
    built, input_stage = context.built, context.inputs[0].stage
    count = -1 if built["count"] is None else built["count"]
    known = tf.get_static_value(count)
    upstream = Upstream.ending_in(built.inputs[0])

    def make(on: Rewrites, chain: Chain) -> Chain | Stream:
        if known == 1 and on.noop_elimination:
            return chain
        # The fused kernel refuses other counts.
        if on.fuses_repeat(upstream) and chain.repeated and (known is None or known > 0 or known == -1):
            return Chain(chain.repeated(count), chain.steps, chain.specs, seeded=chain.seeded)
        return built.recipe.on(chain.stream(input_stage))

    return context.from_chains(make, rewritten=True)


def left_out(context: Context) -> DebugDataset:
    return context.from_chains(lambda chain: chain)


def _join_tags(positions: tuple[int, ...], *tensors: TfTensor) -> Tensors:
    joined = tf.strings.join([tensors[at] for at in positions], separator=",")
    return [*(t for at, t in enumerate(tensors) if at not in positions), tf.strings.join(["[", joined, "]"])]


def zip_(context: Context) -> DebugDataset:
    def make(*inputs: Stream) -> Stream:
        ends = tuple(total - 1 for total in itertools.accumulate(len(each.specs) for each in inputs))
        return Stream.zip(*inputs).map(GraphFunction(_join_tags, context.tagged_specs, (ends,)))

    return with_early_end_caveat(context.from_streams(make))


def _stages_that_can_end_a_zip(debug: DebugDataset, after_an_end: bool = False) -> Iterator[DebugDataset]:
    """Those whose errors come with the end-of-sequence flag set: see `Stream.with_clean_errors`."""
    method = debug.stage.method
    if method == "window" or (method == "shuffle" and after_an_end):
        yield debug
    elif method == "concatenate":
        yield from _stages_that_can_end_a_zip(debug.inputs[0], after_an_end)
        yield from _stages_that_can_end_a_zip(debug.inputs[1], True)
    elif method in _LEAVE_THE_FLAG:
        for each in debug.inputs:
            yield from _stages_that_can_end_a_zip(each, after_an_end or method == "repeat")


def with_early_end_caveat(debug: DebugDataset) -> DebugDataset:
    """For a zip or a window."""
    stages = (found for each in debug.inputs for found in _stages_that_can_end_a_zip(each))
    debug.caveats |= {Caveat(debug.stage, found.failing_stages, _ENDS_EARLY) for found in stages}
    return debug


def concatenate(context: Context) -> DebugDataset:
    return context.from_streams(lambda first, second: first.concatenate(second, context.tagged_specs))


def choose(context: Context) -> DebugDataset:
    stop, specs = context.built["stop_on_empty_dataset"], context.tagged_specs
    return context.from_streams(lambda choices, *rest: choices.pick(slice(-1)).choose_from(rest, stop, specs))


def cache(context: Context) -> DebugDataset:
    name = tf.get_static_value(context.built["filename"])

    def in_memory(stream: Stream) -> Stream:
        cached = context.built.recipe.on(stream)
        plain_pipelines.note_stand_in(context.plain.variant, cached)
        return cached

    if name is not None and name in ("", b""):
        return context.from_streams(in_memory, buffers=True)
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
