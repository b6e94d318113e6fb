"""Rules for the stages whose function returns a dataset. A copy of the function builds that dataset with ids."""

import dataclasses
from collections.abc import Callable

from eagerdbg._tf.data import Tensors, bodies, calls
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import maps
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Carrier, Context
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Part, Unknown, Windowed
from eagerdbg.data_mode.compiled.starts import Outer


def _with_inner_ids(
    context: Context, call: Call, given: Carried, function: StageFunction, specs: Specs, enter: Callable[..., Carrier]
) -> Carried:
    """`enter(*tensors)` copies the function, for arguments that have these `specs`."""
    made: list[Carried] = []

    def body(*tensors: TfTensor) -> Tensors:
        made.append(enter(*tensors).carry(bodies.results(function.traced)[0]))
        return [made[0].variant]

    traced = bodies.trace(body, specs, function.traced)
    (inner,) = made
    name, extras = ("f", "other_arguments") if "f" in call.arguments else ("reduce_func", "reduce_func_other_arguments")
    call = call.changed(**{name: traced, extras: [*call[extras], *traced.captured_inputs]})
    id_specs = inner.id_specs if inner.origin.width else ()
    result = context.result(call, [given], id_specs, inner.origin)
    return dataclasses.replace(result, taps=result.taps + inner.taps)


def open_each(context: Context) -> Carried:
    function, (given,), carrier = StageFunction(context.original), context.inputs, context.carrier
    if carrier.taps_all and given.origin.width:
        given = context.tapped(given, function)
    count, width = len(function.parameters), given.origin.width
    is_exact = given.origin.is_exact and function.is_pure and (carrier.outer is None or carrier.outer.is_exact)
    origin = context.inputs[0].origin

    def enter(*tensors: TfTensor) -> Carrier:
        element, ids = list(tensors[:count]), list(tensors[count : count + width])
        inputs = [*element, *tensors[count + width :]]
        inside = carrier.inside(function, inputs, Outer(given.origin, function, is_exact, carrier.depth + 1), ids)
        if isinstance(origin, Windowed):
            columns = [Stream(variant, (spec,)) for variant, spec in zip(ids, origin.id_specs, strict=True)]
            for at, (parameter, window) in enumerate(zip(function.parameters, element, strict=True)):
                stream = Stream.zip(Stream(window, calls.specs_of(parameter)), *columns)
                inside.known[id(parameter)] = Carried(stream, Part(origin.source, at))
        return inside

    own = bodies.specs_of(function.traced.graph.inputs)
    return _with_inner_ids(context, context.call, given, function, (*own[:count], *given.id_specs, *own[count:]), enter)


def group_by_window(context: Context) -> Carried:
    (given,) = context.inputs
    if not given.origin.width:
        return context.passed_on()
    key = StageFunction(context.original, "key_func", "key_func_other_arguments")
    reduce = StageFunction(context.original, "reduce_func", "reduce_func_other_arguments")

    def enter(number: TfTensor, variant: TfTensor, *captured: TfTensor) -> Carrier:
        window = Carried(Stream(variant, given.stream.specs), given.origin)
        outer = Outer(Unknown("which elements of its group"), None, False, context.carrier.depth + 1)
        inside = context.carrier.inside(reduce, [number, window.without_ids("").variant, *captured], outer, [])
        inside.known[id(reduce.parameters[1])] = window
        return inside

    call = maps.taking_ids(context.call, key, given, returned=False, name="key_func")
    return _with_inner_ids(context, call, given, reduce, bodies.specs_of(reduce.traced.graph.inputs), enter)
