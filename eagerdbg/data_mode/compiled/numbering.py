"""Rules for the stages that start a pipeline, which give each element its id."""

import dataclasses

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import NUMBER, TEXT, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.origins import Origin
from eagerdbg.data_mode.compiled.starts import Outer, Read, Start

# TensorFlow takes a range that ends here to be endless.
_ENDLESS = 2**63 - 1


def _numbers(outer: Outer | None, outer_ids: Tensors) -> tuple[TfTensor, TfTensor, Tensors]:
    """The id of the first element, the step to the next, and the ids that are the same for all."""
    if outer and outer.radix:
        return outer_ids[0], tf.constant(outer.radix, tf.int64), []
    return tf.constant(0, tf.int64), tf.constant(1, tf.int64), outer_ids if outer else []


def _followed_by(stream: Stream, constants: Tensors) -> Stream:
    return pick(stream, range(len(stream.specs) + len(constants)), constants)


def _ids(outer: Outer | None, outer_ids: Tensors, *more: TfTensor) -> Stream:
    """To be zipped with the elements. An element that fails uses up its id."""
    first, step, constants = _numbers(outer, outer_ids)
    stop = tf.constant(_ENDLESS, tf.int64)
    numbers = tf.raw_ops.RangeDataset(start=first, stop=stop, step=step, output_types=[tf.int64], output_shapes=[[]])
    return _followed_by(Stream(numbers, (NUMBER,)), [*constants, *more])


def by_position(context: Context) -> Carried:
    carrier, size = context.carrier, None
    if context.call.kind in (Kind.range, Kind.from_list) and tf.executing_eagerly():
        size = max(0, int(tf.raw_ops.DatasetCardinality(input_dataset=context.plain.variant)))
    # A random dataset counts its iterators, so a copy needs one of its own.
    elements = Stream(context.call.run(), context.plain.specs) if carrier.is_copy else context.plain
    origin = Start(context.original, context.plain.specs, carrier.outer, False, size)
    return Carried(Stream.zip(elements, _ids(carrier.outer, carrier.outer_ids)), origin)


def from_memory(context: Context) -> Carried:
    """The ids are one more array, which leaves the pipeline in the shape that auto-sharding looks for."""
    call, outer = context.call, context.carrier.outer
    components = [tf.convert_to_tensor(each) for each in call["components"]]
    first, step, constants = _numbers(outer, context.carrier.outer_ids)
    size: int | None = 1
    ids = [first]
    if call.kind is Kind.from_tensor_slices:
        size = components[0].shape[0] if components[0].shape.rank else None
        ids = [tf.range(tf.shape(components[0], tf.int64)[0]) * step + first]
    specs = (*context.plain.specs, NUMBER)
    stream = _followed_by(Stream(call.changed(components=components + ids).giving(specs).run(), specs), constants)
    carries_file = bool(call.arguments.get("is_files")) and outer is not None and not outer.is_exact
    if carries_file:
        stream = pick(stream, [*range(len(stream.specs)), 0])
    return Carried(stream, Start(context.original, context.plain.specs, outer, carries_file, size))


def _one_file(context: Context, elements: Stream, origin: Read, ids: Stream) -> Carried:
    numbered = Carried(ids, origin)
    if context.carrier.taps_all:
        numbered = context.tapped(numbered, None)
    return Carried(Stream.zip(elements, numbered.stream), origin, numbered.taps)


def reader(context: Context) -> Carried:
    """Where a file's name can be worked out again from the outer element's id, it is not carried."""
    carrier, call, specs = context.carrier, context.call, context.plain.specs
    files = tf.convert_to_tensor(call["filenames"], tf.string)
    if files.shape.num_elements() != 1:
        return _file_after_file(context, tf.reshape(files, [-1]))
    if carrier.outer is None or carrier.outer.is_exact:
        origin = Read(context.original, specs, carrier.outer, False)
        return _one_file(context, context.plain, origin, _ids(carrier.outer, carrier.outer_ids))
    ids = _ids(None, [], tf.reshape(files, []))
    return _one_file(context, context.plain, Read(context.original, specs, None, True), ids)


def _file_after_file(context: Context, files: TfTensor) -> Carried:
    outer, specs = None, context.plain.specs
    if context.carrier.outer is None:
        slices = dataclasses.replace(context.original.site, kind=Kind.from_tensor_slices)
        listing = dataclasses.replace(
            context.original, arguments={"components": [files], "is_files": True}, site=slices
        )
        names: Origin = Start(listing, (TEXT,), None, False, len(files))
        outer = Outer(names, None, is_exact=True)
    origin, made = Read(context.original, specs, outer, carries_file=outer is None), []

    def read(file: TfTensor, number: TfTensor) -> Tensors:
        ids = _ids(outer, [number]) if outer else _ids(None, [], file)
        made.append(_one_file(context, Stream(context.call.changed(filenames=file).run(), specs), origin, ids))
        return [made[0].variant]

    function = bodies.trace(read, (TEXT, NUMBER))
    numbered = Stream.zip(Stream.slices(files), Stream.count())
    types = {"output_types": [s.dtype for s in made[0].stream.specs], "output_shapes": [[]] * len(made[0].stream.specs)}
    variant = tf.raw_ops.FlatMapDataset(
        input_dataset=numbered.variant, other_arguments=function.captured_inputs, f=function, **types
    )
    return Carried(Stream(variant, made[0].stream.specs), origin, made[0].taps)
