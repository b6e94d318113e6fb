"""Twins of the stages that call a function once per element: map, filter, take_while and scan."""

from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import callbacks, graphs, recipes
from eagerdbg._tf.data.streams import FLAG, TEXT, GraphFunction, Specs, Stream
from eagerdbg.data_mode.eager import batching, pulling
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.node import Chain, Node, Step
from eagerdbg.data_mode.eager.rule import Context, Rule
from eagerdbg.trace import tags

__tracebackhide__ = True


def _natively(function: StageFunction, stream: Stream, keep_input: bool, specs: Specs) -> Stream:
    """tf.data's own functions stay traced: they rely on static shapes, and on seeds that only a graph gives."""

    def body(*tensors: Any) -> list[Any]:
        results = graphs.call(function.graph_function, list(tensors[:-1]))
        return [*results, *(tensors if keep_input else tensors[-1:])]

    inputs = Stream(stream.variant, (*function.inputs.flat_specs, TEXT))
    return inputs.map(GraphFunction(body, (*specs, TEXT), shared=False))


def _apply(function: StageFunction, chain: Chain, as_predicate: bool = False) -> Chain:
    """The function's results; for a predicate, its verdict followed by the element."""
    stage = function.stage
    specs = (FLAG, *chain.specs) if as_predicate else function.outputs.flat_specs
    if function.users is None:
        return Chain(_natively(function, chain.stream(stage), as_predicate, specs), specs=specs)

    def test(index: int, tag: bytes, tensors: list[Any]) -> tuple[bytes, list[Any]]:
        return tag, [*function(index, tag, tensors)[1], *tensors[: len(specs) - 1]]

    step: Step = test if as_predicate else function
    if not function.captured:
        return chain.then(step, specs)
    count = len(chain.specs)

    def with_captured(tensors: list[Any]) -> list[Any]:
        index, tag = int(callbacks.scalar(tensors[0])), callbacks.scalar(tensors[count + 1])
        tag, results = step(index, tag, [*tensors[1 : count + 1], *tensors[count + 2 :]])
        return [*results, tf.constant(tag)]

    call = pulling.python(stage, with_captured, (*specs, TEXT), function.captured)
    return Chain(chain.stream(stage).numbered().map(call), specs=specs)


def _map(context: Context) -> Node:
    return context.chained(lambda chain: _apply(context.functions[0], chain))


def _map_and_batch(context: Context) -> Node:
    function, built = context.functions[0], context.built
    recipe = recipes.batch_recipe(built["batch_size"], built["drop_remainder"])

    def make(chain: Chain) -> Stream:
        mapped = _apply(function, chain).stream(function.stage)
        return batching.batched(context, recipe, mapped, function.outputs.spec)

    return context.chained(make)


def _verdicts(context: Context, chain: Chain) -> Stream:
    return _apply(context.functions[0], chain, as_predicate=True).stream(context.stage)


def _scan(context: Context) -> Node:
    # TensorFlow traces again until the state's shapes are general enough.
    function, state = context.functions[-1], recipes.initial_state(context.built)
    held, count = len(state), len(function.inputs.flat_specs)

    def step(tensors: list[Any]) -> list[Any]:
        index, tag = int(callbacks.scalar(tensors[held])), callbacks.scalar(tensors[count + 1])
        tag, results = function(
            index, tags.mixed(tag), [*tensors[:held], *tensors[held + 1 : count + 1], *tensors[count + 2 :]]
        )
        return [*results, tf.constant(tag)]

    call = pulling.python(function.stage, step, (*function.outputs.flat_specs, TEXT), function.captured)
    return context.node(lambda stream: stream.numbered().scan(state, call), hand_off=function.users is not None)


RULES: dict[str, Rule] = {
    "map": _map,
    "map_and_batch": _map_and_batch,
    "filter": lambda context: context.chained(lambda chain: _verdicts(context, chain).filter_by_first()),
    "take_while": lambda context: context.chained(lambda chain: _verdicts(context, chain).take_while_first()),
    "scan": _scan,
}
