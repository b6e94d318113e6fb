"""How the check runs the stages that gather a batch, or take one apart."""

import dataclasses

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, bodies, streams
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import function_rules, plan
from eagerdbg.data_mode.check.built_stages import BuiltStage
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.ledgers import Ledger
from eagerdbg.data_mode.check.shape import Node
from eagerdbg.data_mode.check.suspects import Watched
from eagerdbg.data_mode.compiled.carried import Carried, mapped
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.origins import Batched
from eagerdbg.data_mode.compiled.rules import RULES
from eagerdbg.data_mode.eager.batches import Gatherer, check_rows
from eagerdbg.trace import tags

_UNEVEN = "cannot split into the same rows"


def _of_any_size(specs: Specs) -> Specs:
    return tuple(tf.TensorSpec([None, *spec.shape[1:]] if spec.shape.rank else None, spec.dtype) for spec in specs)


def _filled(batches: Carried, size: TfTensor) -> Carried:
    """An endless pipeline has no short batch. The one that ends our single pass gets its own rows again."""

    def fill(*tensors: TfTensor) -> Tensors:
        count = tf.shape(tensors[0], tf.int64)[0]

        def repeated() -> Tensors:
            return [tf.gather(tensor, tf.range(size) % count) for tensor in tensors]

        return tf.nest.flatten(tf.cond(count < size, repeated, lambda: list(tensors)))

    function, specs = bodies.trace(fill, _of_any_size(batches.stream.specs)), batches.stream.specs
    return Carried(streams.mapped_by(batches.stream, function, function.captured_inputs, specs), batches.origin)


def _gathered(kit: Instruments, node: Node, context: Context, built: BuiltStage, spec: Spec) -> Carried:
    """The kernel runs inside a function with a ledger, so that a batch that fails is still there to be looked at."""
    call, (given,), pads = context.call, context.inputs, node.kind in (Kind.padded_batch, Kind.sparse_batch)
    specs, count = _of_any_size(context.plain.specs), given.count

    def gather(packed: TfTensor, *ids: TfTensor) -> Tensors:
        rows = Stream.slices(packed).map(GraphFunction(streams.unpack, given.specs, (streams.dtypes_of(given.specs),)))
        if pads:
            batches = Stream(call.on([rows.variant]).keeping_remainder().giving(specs).run(), specs)
        else:
            batches = rows.batch(call["batch_size"])
        return [*batches.single_element(), *ids]

    gatherer = Gatherer(built.stage, built.built.batch_recipe(), spec, pads)

    def name_odd_rows(index: int, tag: bytes, tensors: Tensors) -> Tensors:
        return gatherer([tf.constant(index), tensors[0], tf.constant(tags.split(tag, len(tensors[0])))])

    packed = mapped(given.stream, lambda *tensors: [streams.pack(*tensors[:count]), *tensors[count:]])
    batches = packed.batch(call["batch_size"], call.arguments.get("drop_remainder", False))
    origin = Batched(given.origin, int(call["batch_size"]))
    ledger = Ledger(origin, 0, None)
    kit.gathering.append(Watched(built.stage, kit.uses[node], ledger, origin, None, name_odd_rows))
    gathering = bodies.trace(gather, batches.specs)
    function = ledger.around(gathering, len(batches.specs), None)
    captured = [*gathering.captured_inputs, *function.captured_inputs]
    numbered, results = Stream.zip(batches, Stream.count()), (*context.plain.specs, *batches.specs[1:])
    return Carried(streams.mapped_by(numbered, function, captured, results), origin)


def _without_map(call: Call) -> Call:
    names = "input_dataset", "batch_size", "drop_remainder", "output_types", "output_shapes"
    site = dataclasses.replace(call.site, kind=Kind.batch)
    return Call("BatchDatasetV2", {name: call[name] for name in names}, site)


def batch(kit: Instruments, node: Node, context: Context) -> Carried:
    call, (given,), use, built = context.call, context.inputs, kit.uses[node], kit.built(node)
    spec = built and built.built.inputs[0].element_spec
    if node.kind is Kind.map_and_batch:
        spec = built and built.functions[0].outputs.spec
        given = function_rules.watched_map(kit, node, call, context.original, given, spec)
        call = _without_map(call)
    if not all(each.shape.is_fully_defined() and each.dtype != tf.variant for each in given.id_specs):
        given = given.packed()
    if not use.counted and not plan.has_unwatched_errors(node.inputs[0]):
        # An error would take the elements before it along, which later stages would then never see.
        given = dataclasses.replace(given, stream=given.stream.ignore_errors())
    fills = use.once and node.kind is not Kind.sparse_batch
    context = dataclasses.replace(context, call=call.keeping_remainder() if fills else call, inputs=[given])
    if built and plan.batch_may_fail(node):
        batches = _gathered(kit, node, context, built, spec)
    else:
        batches = RULES[call.kind](context)
    return _filled(batches, tf.convert_to_tensor(call["batch_size"], tf.int64)) if fills else batches


def unbatch(kit: Instruments, node: Node, context: Context) -> Carried:
    """Where components can differ in their rows, a function with a ledger fails on that before the kernel does."""
    (given,), stage = context.inputs, kit.stage(node)
    if not plan.unbatch_may_fail(node):
        return RULES[context.call.kind](context)

    def same_rows(*tensors: TfTensor) -> Tensors:
        first, *others = (tf.concat([tf.shape(each), [-1]], 0)[0] for each in tensors[: given.count])
        fits = tf.reduce_all([first >= 0, *(tf.equal(each, first) for each in others)])
        with tf.control_dependencies([tf.debugging.Assert(fits, [_UNEVEN])]):
            return list(map(tf.identity, tensors))

    def name_shapes(index: int, tag: bytes, tensors: Tensors) -> None:
        check_rows(stage, index, tag, tensors)

    ledger = Ledger(given.origin, 0, None)
    kit.gathering.append(Watched(stage, kit.uses[node], ledger, given.origin, None, name_shapes))
    kit.strays.named(tf.errors.InvalidArgumentError(None, None, f"assertion failed: [{_UNEVEN}]"))
    specs = given.stream.specs
    function = ledger.around(bodies.trace(same_rows, specs), len(specs), None)
    tested = streams.mapped_by(Stream.zip(given.stream, Stream.count()), function, function.captured_inputs, specs)
    if not kit.uses[node].counted and not plan.has_unwatched_errors(node.inputs[0]):
        tested = tested.ignore_errors()
    return RULES[context.call.kind](dataclasses.replace(context, inputs=[dataclasses.replace(given, stream=tested)]))
