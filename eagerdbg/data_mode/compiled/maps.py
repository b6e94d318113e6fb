"""Rules for the stages that call a function on each element. The ids go through a copy of it, untouched."""

import dataclasses

from eagerdbg._tf.data import Tensors, bodies, calls, parsing
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import keras_arrays
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Mapped, Scanned


def taking_ids(call: Call, function: StageFunction, given: Carried, returned: bool, name: str = "f") -> Call:
    """The call with a function that has the ids after its parameters, and perhaps after its results."""
    traced, count, width = function.traced, len(function.parameters), given.origin.width
    if not width:
        return call

    def body(*tensors: TfTensor) -> Tensors:
        copies = bodies.copy_body(traced, [*tensors[:count], *tensors[count + width :]])
        results = [copies[id(result)] for result in bodies.results(traced)]
        return [*results, *tensors[count : count + width]] if returned else results

    own = bodies.specs_of(traced.graph.inputs)
    return call.changed(**{name: bodies.trace(body, (*own[:count], *given.id_specs, *own[count:]), traced)})


def _follows_generator(call: Call) -> bool:
    """Whether this is the first function to see what a generator gave, which cannot be had a second time."""
    before = calls.call_of(call.inputs[0])
    if before is None or before.kind is Kind.from_generator:
        return before is not None
    return len(before.inputs) == 1 and before.kind is not Kind.map and _follows_generator(before)


def watched(context: Context, function: StageFunction) -> Carried:
    """A function's input, with a tap where that is wanted or costs next to nothing."""
    given, carrier = context.inputs[0], context.carrier
    is_free = carrier.parent is None and (function.is_dear or _follows_generator(context.original))
    return context.tapped(given, function) if carrier.taps_all or is_free else given


def map_(context: Context) -> Carried:
    if keras_arrays.takes_rows(context.original):
        return keras_arrays.rows_as_ids(context)
    function = StageFunction(context.original)
    if not context.inputs[0].origin.width:
        return context.passed_on()
    given = watched(context, function)
    call = taking_ids(context.call, function, given, returned=True)
    return context.result(call, [given], given.id_specs, Mapped(given.origin, function))


def parse_example(context: Context) -> Carried:
    """TensorFlow's kernel takes nothing beside the records, so the map that it stands for runs in its place."""
    if not context.inputs[0].origin.width:
        return context.passed_on()
    call = parsing.as_map(context.call)
    return map_(dataclasses.replace(context, call=call, original=call.on(context.original.inputs)))


def by_predicate(context: Context) -> Carried:
    function = StageFunction(context.original, "predicate")
    if not context.inputs[0].origin.width:
        return context.passed_on()
    given = watched(context, function)
    call = taking_ids(context.call, function, given, returned=False, name="predicate")
    return context.result(call, [given], given.id_specs, given.origin)


def scan(context: Context) -> Carried:
    (given,) = context.inputs
    if not given.origin.width:
        return context.passed_on()
    call = taking_ids(context.call, StageFunction(context.original), given, returned=True)
    return context.result(call, [given], given.id_specs, Scanned(given.origin))
