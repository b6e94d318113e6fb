"""Rules for the stages that do work on each element, such as map, filter and scan."""

import tensorflow as tf

from eagerdbg._tf.data import Tensors, graphs
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import FLAG, TEXT, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.eager import batches, seeded_draws
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset, Step, untag
from eagerdbg.data_mode.eager.function import StageFunction
from eagerdbg.data_mode.eager.rule import Context
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage
from eagerdbg.trace import tags

__tracebackhide__ = True


def _natively(function: StageFunction, stream: Stream, keep_input: bool, specs: Specs) -> Stream:
    """tf.data's own functions stay traced: they rely on static shapes, and on seeds that only a graph gives."""

    def body(*tensors: TfTensor) -> Tensors:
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

    def test(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        return tag, [*function(index, tag, tensors)[1], *tensors[: len(specs) - 1]]

    step: Step = test if as_predicate else function
    if function.seeded:
        step = seeded_draws.at_new_place(step)
    if not function.captured:
        return chain.then(step, specs, function.seeded)
    alone = Chain(chain.stream(stage), (step,), specs, seeded=function.seeded)
    return Chain(alone.stream(stage, captured=function.captured), specs=specs)


def map_(context: Context) -> DebugDataset:
    function = context.functions[0]

    def make(chain: Chain) -> Chain | Stream:
        mapped = _apply(function, chain)
        if Passage.GATHERS_ROWS not in PASSAGES[context.built.kind]:
            return mapped
        return batches.batched(context, mapped, function.stage, function.outputs.spec, fused=True)

    return context.from_chains(make)


def by_predicate(context: Context) -> DebugDataset:
    def make(chain: Chain) -> Stream:
        verdicts = _apply(context.functions[0], chain, as_predicate=True).stream(context.stage)
        return verdicts.select_by_first(stop=context.built.kind is Kind.take_while)

    return context.from_chains(make)


def scan(context: Context) -> DebugDataset:
    # TensorFlow traces again until the state's shapes are general enough.
    function, state = context.functions[-1], context.built.initial_state()
    held, count = len(state), len(function.inputs.flat_specs)

    def step(tensors: Tensors) -> Tensors:
        index, tag, element = untag(tensors[held:], count - held)
        tag, results = function(index, tags.mixed(tag), [*tensors[:held], *element])
        return [*results, tf.constant(tag)]

    def make(stream: Stream) -> Stream:
        return stream.numbered().scan(state, function.in_graph(step, (*function.outputs.flat_specs, TEXT)))

    return context.from_streams(make, hand_off=function.users is not None)


def parse_example(context: Context) -> DebugDataset | None:
    """Its kernel reads ahead on a thread of its own, so it is given one element at a time."""
    stage, recipe = context.stage, context.built.recipe.without_input()
    spec = context.built.inputs[0].element_spec

    def parse(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        try:
            return tag, recipe.on(Stream.once(tensors), spec).only_element()
        except tf.errors.OpError as error:
            stage.blame(error, index, tag)
            raise

    return None if recipe.is_symbolic() else context.from_chains(lambda chain: chain.then(parse, context.plain.specs))
