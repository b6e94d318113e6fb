"""What the stages share that call a function on each element. The ids go through a copy of it, untouched."""

import os

from eagerdbg._tf.data import Tensors, bodies, graphs
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import FLAG, TEXT, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager import seeded_draws
from eagerdbg.data_mode.eager.debug_dataset import Chain, Step
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.pipeline.functions import TracedFunction

__tracebackhide__ = True

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def taking_ids(call: Call, function: TracedFunction, given: Carried, returned: bool, name: str = "f") -> Call:
    """The call with a function that has the ids after its parameters, and if they are `returned`, after its results."""
    traced = function.traced
    count = len(function.parameters)
    width = given.origin.width
    if not width:
        return call

    def body(*tensors: TfTensor) -> Tensors:
        copies = bodies.copy_body(traced, [*tensors[:count], *tensors[count + width :]])
        results = [copies[id(result)] for result in bodies.results(traced)]
        return [*results, *tensors[count : count + width]] if returned else results

    own = bodies.specs_of(traced.graph.inputs)
    return call.changed(**{name: bodies.trace(body, (*own[:count], *given.id_specs, *own[count:]), traced)})


def watched_input(context: IdContext, function: TracedFunction) -> Carried:
    """A function's input, with a tap where that is wanted or costs next to nothing."""
    (given,) = context.inputs
    is_worth_it = function.is_slow or context.stage.inputs[0].comes_from_generator
    if context.carrier.taps_all or (context.carrier.parent is None and is_worth_it):
        return context.tapped(given, function)
    return given


def with_positions(given: Carried) -> Carried:
    """For a function with a ledger, which takes each element's position after its ids."""
    return given.with_stream(Stream.zip(given.stream, Stream.count()))


def _natively(function: PythonFunction, stream: Stream, keep_input: bool, specs: Specs) -> Stream:
    """tf.data's own functions stay traced: they rely on static shapes, and on seeds that only a graph gives."""

    def body(*tensors: TfTensor) -> Tensors:
        results = graphs.call(function.graph_function, list(tensors[:-1]))
        return [*results, *(tensors if keep_input else tensors[-1:])]

    inputs = Stream(stream.variant, (*function.inputs.flat_specs, TEXT))
    return inputs.map(GraphFunction(body, (*specs, TEXT), shared=False))


def applied(function: PythonFunction, chain: Chain, as_predicate: bool = False) -> Chain:
    """In debug mode, a function's results. For a predicate, its verdict followed by the element."""
    label = function.label
    specs = (FLAG, *chain.specs) if as_predicate else function.outputs.flat_specs
    if function.users is None:
        return Chain(_natively(function, chain.stream(label), as_predicate, specs), specs=specs)

    def test(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
        return tag, [*function(index, tag, tensors)[1], *tensors[: len(specs) - 1]]

    step: Step = test if as_predicate else function
    if function.seeded:
        step = seeded_draws.at_new_place(step)
    if not function.captured:
        return chain.then(step, specs, function.seeded)
    alone = Chain(chain.stream(label), (step,), specs, seeded=function.seeded)
    return Chain(alone.stream(label, captured=function.captured), specs=specs)
