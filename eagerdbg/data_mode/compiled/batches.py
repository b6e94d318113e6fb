"""Rules for the stages that gather elements into batches or windows, or take batches apart."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import Tensors, rings, streams
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import HANDLE, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled import maps
from eagerdbg.data_mode.compiled.carried import Carried, mapped
from eagerdbg.data_mode.compiled.carrier import Context
from eagerdbg.data_mode.compiled.functions import StageFunction
from eagerdbg.data_mode.compiled.origins import Batched, Mapped, Split, Windowed


def _known(argument: Any) -> Any:
    return tf.get_static_value(argument) if tf.is_tensor(argument) else argument


def _most(argument: Any) -> int | None:
    sizes = _known(argument)
    return None if sizes is None else int(np.max(sizes))


def _stackable(given: Carried) -> Carried:
    """Ids must never be the reason that a batch fails."""
    fit = all(spec.shape.is_fully_defined() and spec.dtype != tf.variant for spec in given.id_specs)
    return given if fit else given.packed()


def _batched_specs(context: Context, given: Carried) -> Specs:
    size = _most(context.call["batch_size"]) if _known(context.call["drop_remainder"]) else None
    return tuple(tf.TensorSpec([size, *spec.shape], spec.dtype) for spec in given.id_specs)


def batch(context: Context) -> Carried:
    if not context.inputs[0].origin.width:
        return context.passed_on()
    call, given = context.call, _stackable(context.inputs[0])
    pads = call.kind is Kind.padded_batch
    if context.carrier.taps_all and not pads and not all(spec.shape.is_fully_defined() for spec in given.specs):
        given = context.tapped(given, None)
    if pads:
        shapes = [tf.constant(spec.shape.as_list(), tf.int64) for spec in given.id_specs]
        values = [tf.zeros([], spec.dtype) for spec in given.id_specs]
        call = call.changed(
            padded_shapes=call["padded_shapes"] + shapes, padding_values=call["padding_values"] + values
        )
    origin = Batched(given.origin, _most(call["batch_size"]), context.original if pads else None)
    return context.result(call, [given], _batched_specs(context, given), origin)


def sparse_batch(context: Context) -> Carried:
    """TensorFlow's kernel takes nothing beside the element, so it is run on each batch of packed elements."""
    if not context.inputs[0].origin.width:
        return context.passed_on()
    call, given = context.call, _stackable(context.inputs[0])
    (spec,) = given.specs

    def pack(value: TfTensor, *ids: TfTensor) -> Tensors:
        return [streams.pack(value), *ids]

    def gather(packed: TfTensor, *ids: TfTensor) -> Tensors:
        rows = Stream.slices(packed).map(GraphFunction(streams.unpack, (spec,), ((spec.dtype,),)))
        return [*Stream(call.on([rows.variant]).run(), context.plain.specs).only_element(), *ids]

    batches = rings.unfused(mapped(given.stream, pack)).batch(call["batch_size"])
    stream = Stream(mapped(batches, gather).variant, (*context.plain.specs, *batches.specs[1:]))
    return Carried(stream, Batched(given.origin, _most(call["batch_size"]), context.original), given.taps)


def map_and_batch(context: Context) -> Carried:
    if not context.inputs[0].origin.width:
        return context.passed_on()
    function = StageFunction(context.original)
    given = maps.watched(dataclasses.replace(context, inputs=[_stackable(context.inputs[0])]), function)
    call = maps.taking_ids(context.call, function, given, returned=True)
    origin = Batched(Mapped(given.origin, function), _most(call["batch_size"]))
    return context.result(call, [given], _batched_specs(context, given), origin)


def _row_numbers(element: Tensors) -> TfTensor:
    """None for a scalar, which is for TensorFlow's kernel to refuse."""
    return tf.range(tf.concat([tf.shape(element[0], tf.int64), [0]], 0)[0])


def _with_ids_per_row(given: Carried) -> Carried:
    """The ids get exactly as many rows as the element has; the origin is that of one row."""
    row = given.origin.row()
    if row is not None and isinstance(given.origin, Batched):
        return dataclasses.replace(given, origin=row)

    def in_place(element: Tensors, ids: Tensors) -> Tensors:
        # A function may have broadcast a batch of one row.
        rows = _row_numbers(element)
        return [tf.gather(each, tf.minimum(rows, tf.shape(each, tf.int64)[0] - 1)) for each in ids]

    def repeated(element: Tensors, ids: Tensors) -> Tensors:
        rows = _row_numbers(element)
        shape = tf.shape(rows, tf.int64)
        return [*(tf.fill(shape, each) for each in ids), rows, tf.fill(shape, shape[0])]

    if row is not None:
        return given.with_ids(in_place, row)
    given = given.with_scalar_ids()
    return given.with_ids(repeated, Split(given.origin))


def unbatch(context: Context) -> Carried:
    if not context.inputs[0].origin.width:
        return context.passed_on()
    given = _with_ids_per_row(context.inputs[0])
    specs = tuple(tf.TensorSpec(spec.shape[1:], spec.dtype) for spec in given.id_specs)
    return context.result(context.call, [given], specs, given.origin)


def rebatch(context: Context) -> Carried:
    if not context.inputs[0].origin.width:
        return context.passed_on()
    given = _with_ids_per_row(context.inputs[0])
    specs = tuple(tf.TensorSpec([None, *spec.shape[1:]], spec.dtype) for spec in given.id_specs)
    rows = _most(context.call.arguments.get("batch_sizes")) or context.inputs[0].origin.rows
    return context.result(context.call, [given], specs, Batched(given.origin, rows))


def window(context: Context) -> Carried:
    (given,) = context.inputs
    if not given.origin.width:
        return context.passed_on()
    return context.result(context.call, [given], (HANDLE,) * given.origin.width, Windowed(given.origin, given.id_specs))
