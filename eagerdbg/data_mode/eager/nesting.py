"""Twins of the stages whose function returns a dataset: flat_map, interleave and group_by_window."""

from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import callbacks, codec, datasets, recipes, streams
from eagerdbg._tf.data.streams import HANDLE, NUMBER, GraphFunction, Stream
from eagerdbg.data_mode.eager import batching, pulling, undebugged
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.node import Node
from eagerdbg.data_mode.eager.rule import Context, Rule, dataset_from, node_of
from eagerdbg.errors import OutputSpecError
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags

__tracebackhide__ = True


def _tagged_variant(function: StageFunction, stage_call: StageCall, inner: Any) -> Any:
    spec = function.outputs.spec.element_spec
    if not isinstance(inner, datasets.Dataset):
        raise function.misfit(OutputSpecError(f"the function must return a Dataset, not {inner!r}"), stage_call)
    undebugged.warn_of_earlier_functions(inner)
    node, wanted = node_of(inner), codec.Codec(spec)
    chain = node.chain
    if streams.dtypes_of(node.specs) != streams.dtypes_of(wanted.flat_specs):
        # Built from Python numbers rather than from traced tensors, it can have other dtypes.
        given = codec.Codec(inner.element_spec)

        def convert(index: int, tag: bytes, tensors: list[Any]) -> tuple[bytes, list[Any]]:
            try:
                return tag, wanted.pack(given.unpack(tensors))
            except OutputSpecError as error:
                raise function.misfit(error, function.stage.stage_call(index, tag)) from None

        chain = chain.then(convert, wanted.flat_specs)
    return chain.stream(node.stage).variant


def _with_window_sources(function: StageFunction, tag: bytes, tensors: list[Any]) -> tuple[Any, ...] | None:
    """The arguments of a function that is given a window, with each of its elements tagged."""
    rows = tags.window_rows(tag)
    if rows is None:
        return None
    row_tags = Stream.slices(tf.constant(rows, tf.string))

    def tagged(window: Any) -> Any:
        return dataset_from(function.stage, Stream.zip(datasets.stream_of(window), row_tags), window.element_spec)

    return codec.map_structure(tagged, function.inputs.arguments(tensors[: len(function.inputs.flat_specs)]))


def _opener(function: StageFunction) -> GraphFunction:
    count = len(function.inputs.flat_specs)

    def open_inner(tensors: list[Any]) -> list[Any]:
        stage_call = function.stage.stage_call(int(callbacks.scalar(tensors[0])), callbacks.scalar(tensors[count + 1]))
        given = [*tensors[1 : count + 1], *tensors[count + 2 :]]
        inner = function.result(stage_call, given, _with_window_sources(function, stage_call.tag, given))
        return [_tagged_variant(function, stage_call, inner)]

    return pulling.python(function.stage, open_inner, (HANDLE,), function.captured)


def _flat_map(context: Context) -> Node:
    function = context.functions[0]
    return context.node(
        lambda stream: stream.numbered().flat_map(_opener(function), context.tagged_specs),
        hand_off=function.users is not None,
    )


def _interleave(context: Context) -> Node:
    function, arguments = context.functions[0], context.built.recipe.arguments
    cycle, calls = arguments["cycle_length"], arguments.get("num_parallel_calls")
    if calls is not None and tf.get_static_value(cycle) == tf.data.AUTOTUNE:
        cycle = recipes.parallel_cycle_length(int(tf.get_static_value(calls) or tf.data.AUTOTUNE))
    block, specs = arguments["block_length"], context.tagged_specs
    return context.node(
        lambda stream: stream.numbered().interleave(_opener(function), cycle, block, specs),
        hand_off=function.users is not None,
    )


def _group_by_window(context: Context) -> Node:
    key, reduce, size = context.functions
    count, window_spec = len(key.inputs.flat_specs), key.inputs.spec
    window_specs = (NUMBER, *key.inputs.flat_specs, streams.TEXT)

    def find_key(tensors: list[Any]) -> list[Any]:
        index, tag = int(callbacks.scalar(tensors[0])), callbacks.scalar(tensors[count + 1])
        return key(index, tag, [*tensors[1 : count + 1], *tensors[count + 2 :]])[1]

    def reduce_window(tensors: list[Any]) -> list[Any]:
        window = Stream(tensors[1], window_specs).pick(slice(1, None))
        stage_call = reduce.stage.stage_call(None, batching.window_tag(window.pick(slice(-1, None))))
        dataset = dataset_from(reduce.stage, window, window_spec)
        given = [tensors[0], datasets.stream_of(dataset).variant, *tensors[2:]]
        return [_tagged_variant(reduce, stage_call, reduce.result(stage_call, given, (tensors[0], dataset)))]

    calls = (
        pulling.python(key.stage, find_key, (NUMBER,), key.captured),
        pulling.python(reduce.stage, reduce_window, (HANDLE,), reduce.captured),
        pulling.python(size.stage, lambda tensors: size(None, tags.NONE, tensors)[1], (NUMBER,), size.captured),
    )
    return context.node(lambda stream: stream.numbered().group_by_window(*calls, context.tagged_specs), hand_off=True)


RULES: dict[str, Rule] = {
    "flat_map": _flat_map,
    "interleave": _interleave,
    "group_by_window": _group_by_window,
}
