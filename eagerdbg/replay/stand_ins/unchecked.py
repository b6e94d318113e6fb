"""Does with a label or an id out of range what a GPU's kernel does, where the CPU's raises."""

import math
from collections.abc import Sequence

import tensorflow as tf

from eagerdbg._tf.ops import function_defs
from eagerdbg._tf.ops.function_defs import Node
from eagerdbg._tf.types import TfTensor
from eagerdbg.graphs import indexing
from eagerdbg.graphs.indexing import Indexing

Tensors = Sequence[TfTensor]


def _table_shape(node: Node, inputs: Tensors) -> TfTensor:
    if node.type == "ScatterNd":
        return tf.cast(inputs[2], tf.int64)
    if inputs[0].dtype == tf.resource:
        return tf.raw_ops.VariableShape(input=inputs[0], out_type=tf.int64)
    return tf.shape(inputs[0], tf.int64)


def _within(indices: TfTensor, limits: TfTensor) -> TfTensor:
    return (indices >= 0) & (tf.cast(indices, tf.int64) < limits)


def _run_with(node: Node, inputs: Tensors, indices: TfTensor) -> list[TfTensor]:
    given = list(inputs)
    given[indexing.position(node.type)] = indices
    return function_defs.add_to_graph(node.definition, given)


def _zeroed(found: TfTensor, is_kept: TfTensor, first_axes: TfTensor) -> list[TfTensor]:
    """`first_axes` is the shape in which `is_kept` lines up with the start of `found`."""
    ones = tf.ones([tf.rank(found) - tf.size(first_axes)], tf.int32)
    return [tf.where(tf.reshape(is_kept, tf.concat([first_axes, ones], 0)), found, tf.zeros_like(found))]


def _labels(node: Node, inputs: Tensors) -> list[TfTensor]:
    """The row's loss and its gradient are NaN."""
    logits, labels = inputs
    is_inside = _within(labels, tf.shape(logits, tf.int64)[1])
    losses, gradients = _run_with(node, inputs, tf.where(is_inside, labels, tf.zeros_like(labels)))
    nan = tf.constant(math.nan, logits.dtype)
    return [tf.where(is_inside, losses, nan), tf.where(is_inside[:, None], gradients, nan)]


def _gather(node: Node, inputs: Tensors) -> list[TfTensor]:
    """It gives zeros."""
    indices = inputs[1]
    shape = _table_shape(node, inputs)
    batch_dims = node.number("batch_dims")
    shared = batch_dims if batch_dims >= 0 else batch_dims + tf.rank(indices)
    axis = shared
    if node.type == "GatherV2":
        axis = tf.maximum(tf.cast(inputs[2], tf.int32) % tf.size(shape), shared)
    is_inside = _within(indices, shape[axis])
    (found,) = _run_with(node, inputs, tf.where(is_inside, indices, tf.zeros_like(indices)))
    own = tf.shape(indices)
    return _zeroed(found, is_inside, tf.concat([own[:shared], tf.ones([axis - shared], tf.int32), own[shared:]], 0))


def _gather_nd(node: Node, inputs: Tensors) -> list[TfTensor]:
    indices = inputs[1]
    is_inside = _within(indices, _table_shape(node, inputs)[: tf.shape(indices)[-1]])
    (found,) = _run_with(node, inputs, tf.where(is_inside, indices, tf.zeros_like(indices)))
    return _zeroed(found, tf.reduce_all(is_inside, -1), tf.shape(indices)[:-1])


def _segments(node: Node, inputs: Tensors) -> list[TfTensor]:
    """The values are left out, as those of a negative id are."""
    _, ids, count = inputs
    return _run_with(node, inputs, tf.where(_within(ids, tf.cast(count, tf.int64)), ids, -tf.ones_like(ids)))


def _scatter(node: Node, inputs: Tensors) -> list[TfTensor]:
    """The update is left out. The updates come after the indices."""
    at = indexing.position(node.type)
    indices = inputs[at]
    updates = inputs[at + 1]
    shape = _table_shape(node, inputs)
    is_nd = indexing.of(node.type) is Indexing.SCATTER_ND
    if is_nd:
        depth = tf.where(tf.rank(indices) > 1, tf.shape(indices)[-1], 1)
    else:
        depth = 1
        updates = tf.broadcast_to(updates, tf.concat([tf.shape(indices, tf.int64), shape[1:]], 0))
    places = tf.reshape(indices, [-1, depth])
    is_inside = tf.reduce_all(_within(places, shape[:depth]), 1)
    kept = tf.where(is_inside)[:, 0]
    one_for_each = tf.concat([tf.shape(places, tf.int64)[:1], shape[depth:]], 0)
    given = list(inputs)
    given[at + 1] = tf.gather(tf.reshape(updates, one_for_each), kept)
    return _run_with(node, given, tf.gather(places if is_nd else places[:, 0], kept))


_BY_INDEXING = {
    Indexing.LABELS: _labels,
    Indexing.GATHER: _gather,
    Indexing.GATHER_ND: _gather_nd,
    Indexing.SEGMENTS: _segments,
    Indexing.SCATTER: _scatter,
    Indexing.SCATTER_ND: _scatter,
}


def outputs(node: Node, inputs: Tensors) -> list[TfTensor]:
    kind = indexing.of(node.type)
    assert kind is not None
    return _BY_INDEXING[kind](node, inputs)
