"""Rules for the stages whose function returns a dataset: flat_map, interleave and group_by_window."""

from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Dataset, Tensors, Variant, codec, datasets, recipes, streams
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import HANDLE, NUMBER, GraphFunction, Stream
from eagerdbg.data_mode.eager import batches, dispatch
from eagerdbg.data_mode.eager.debug_dataset import Caveat, DebugDataset, untag
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.rule import Context, dataset_from, debug_dataset_of
from eagerdbg.errors import OutputSpecError
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags

__tracebackhide__ = True

_TURN_USED_UP = (
    "in a parallel interleave a failure uses up a turn, and in debug mode's sequential one it does not. "
    "The same elements come out, in another order."
)


def _tagged_variant(function: StageFunction, stage_call: StageCall, inner: Any) -> Variant:
    spec = function.outputs.spec.element_spec
    if not isinstance(inner, datasets.DatasetV2):
        raise function.misfit(OutputSpecError(f"the function must return a Dataset, not {inner!r}"), stage_call)
    findings.built_earlier(inner, in_part=True)
    debug, wanted = debug_dataset_of(inner), codec.Codec(spec)
    chain = debug.chain_under(dispatch.current().rewrites)
    if streams.dtypes_of(debug.specs) != streams.dtypes_of(wanted.flat_specs):
        # Built from Python numbers rather than from traced tensors, it can have other dtypes.
        given = codec.Codec(inner.element_spec)

        def convert(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            try:
                return tag, wanted.pack(given.unpack(tensors))
            except OutputSpecError as error:
                raise function.misfit(error, function.stage.stage_call(index, tag)) from None

        chain = chain.then(convert, wanted.flat_specs)
    return chain.stream(debug.stage).variant


def _with_window_sources(function: StageFunction, tag: bytes, tensors: Tensors) -> tuple[Any, ...] | None:
    """The arguments of a function that is given a window, with each of its elements tagged."""
    rows = tags.window_rows(tag)
    if rows is None:
        return None
    row_tags = Stream.slices(tf.constant(rows, tf.string))

    def tagged(window: Dataset) -> Dataset:
        return dataset_from(function.stage, Stream.zip(datasets.stream_of(window), row_tags), window.element_spec)

    return codec.map_structure(tagged, function.inputs.arguments(tensors[: len(function.inputs.flat_specs)]))


def _opener(function: StageFunction) -> GraphFunction:
    def open_inner(tensors: Tensors) -> Tensors:
        index, tag, given = untag(tensors, len(function.inputs.flat_specs))
        stage_call = function.stage.stage_call(index, tag)
        inner = function.result(stage_call, given, _with_window_sources(function, tag, given))
        return [_tagged_variant(function, stage_call, inner)]

    return function.in_graph(open_inner, (HANDLE,))


def open_each(context: Context) -> DebugDataset:
    function, arguments = context.functions[0], context.built.recipe.arguments
    cycle, calls = arguments.get("cycle_length"), arguments.get("num_parallel_calls")
    if calls is not None and tf.get_static_value(cycle) == tf.data.AUTOTUNE:
        cycle = recipes.parallel_cycle_length(int(tf.get_static_value(calls) or tf.data.AUTOTUNE))
    block, specs = arguments.get("block_length"), context.tagged_specs

    def make(stream: Stream) -> Stream:
        if context.built.kind is Kind.interleave:
            return stream.numbered().interleave(_opener(function), cycle, block, specs)
        return stream.numbered().flat_map(_opener(function), specs)

    debug = context.from_streams(make, hand_off=function.users is not None)
    parallel = calls is not None or "sloppy" in arguments
    ordered = arguments.get("deterministic") is not False and not arguments.get("sloppy")
    if parallel and ordered and tf.get_static_value(cycle) != 1:
        debug.caveats |= {Caveat(context.stage, debug.failing_stages, _TURN_USED_UP)}
    return debug


def group_by_window(context: Context) -> DebugDataset:
    key, reduce, size = context.functions
    count, window_spec = len(key.inputs.flat_specs), key.inputs.spec
    window_specs = (NUMBER, *key.inputs.flat_specs, streams.TEXT)

    def reduce_window(tensors: Tensors) -> Tensors:
        window = Stream(tensors[1], window_specs).pick(slice(1, None))
        stage_call = reduce.stage.stage_call(None, batches.window_tag(window.pick(slice(-1, None))))
        dataset = dataset_from(reduce.stage, window, window_spec)
        given = [tensors[0], datasets.stream_of(dataset).variant, *tensors[2:]]
        return [_tagged_variant(reduce, stage_call, reduce.result(stage_call, given, (tensors[0], dataset)))]

    specs = context.tagged_specs

    def make(stream: Stream) -> Stream:
        key_call = key.in_graph(lambda tensors: key(*untag(tensors, count))[1], (NUMBER,))
        reduce_call = reduce.in_graph(reduce_window, (HANDLE,))
        size_call = size.in_graph(lambda tensors: size(None, tags.NONE, tensors)[1], (NUMBER,))
        return stream.numbered().group_by_window(key_call, reduce_call, size_call, specs)

    return context.from_streams(make, hand_off=True)
