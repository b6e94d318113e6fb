"""Keeps the last elements that passed one point of a compiled pipeline, without Python."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import handle_data_util

from eagerdbg._tf.data import Tensors, Variant, bodies, streams
from eagerdbg._tf.data.streams import Specs, Stream
from eagerdbg._tf.types import ConcreteFunction, TfTensor

_HANDLE = tf.TensorSpec([], tf.resource)
#: Taken for a sparse or ragged part, which would have to be decoded to be measured.
_VARIANT_BYTES = 1024


_NO_LIMIT = 2**62


class Limits(NamedTuple):
    """A ring keeps `most` elements, or as many as fill `size` bytes, but at least `least`."""

    least: int
    most: int
    size: int
    #: What a string is taken to have, where that spares measuring each.
    text_size: int | None = None


class Entry(NamedTuple):
    #: How many elements came before it.
    number: int
    tensors: Tensors


def _bytes(tensor: TfTensor, rows: int | None, text_size: int | None) -> TfTensor | int:
    """A plain number where the shape tells, given the `rows` that a batch has at most."""
    if tensor.dtype == tf.string and text_size is None:
        return tf.reduce_sum(tf.cast(tf.strings.length(tensor), tf.int64))
    item = _VARIANT_BYTES if tensor.dtype in (tf.variant, tf.resource) else tensor.dtype.size
    if tensor.dtype == tf.string:
        item = text_size
    sizes: list[Any] = [None] if tensor.shape.rank is None else tensor.shape.as_list()
    if tensor.shape.rank and sizes[0] is None:
        sizes[0] = rows
    return tf.size(tensor, tf.int64) * item if None in sizes else math.prod(sizes) * item


def _slots(tensors: Tensors, limits: Limits, rows: int | None) -> TfTensor:
    """Always a power of two, so that elements of different sizes do not overwrite each other early."""
    powers = [2**power for power in range((limits.least - 1).bit_length(), (limits.most - 1).bit_length() + 1)][::-1]
    boundaries = [limits.size / count for count in powers[1:]]
    sizes = [_bytes(tensor, rows, limits.text_size) for tensor in tensors]
    known = sum(size for size in sizes if isinstance(size, int))
    measured = list(filter(tf.is_tensor, sizes))
    if not measured or not boundaries:
        return tf.constant(powers[sum(known >= boundary for boundary in boundaries)], tf.int64)
    bucket = tf.raw_ops.Bucketize(input=tf.add_n(measured), boundaries=[each - known for each in boundaries])
    return tf.gather(tf.constant(powers, tf.int64), bucket)


@functools.lru_cache(maxsize=256)
def _writer(specs: Specs, passed: int, limits: Limits, rows: int | None) -> ConcreteFunction:
    def write(*tensors: TfTensor) -> Tensors:
        *element, counter, most, table = tensors
        for variable in counter, most:
            handle_data_util.set_handle_data(
                variable, handle_data_util.create_handle_data(tf.TensorShape([]), tf.int64)
            )
        number = tf.raw_ops.ResourceCountUpTo(resource=counter, limit=2**63 - 1, T=tf.int64)
        slot = number % tf.minimum(
            _slots(element, limits, rows), tf.raw_ops.ReadVariableOp(resource=most, dtype=tf.int64)
        )
        tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=slot, values=streams.pack(number, *element))
        return element[:passed]

    return bodies.trace(write, (*specs, _HANDLE, _HANDLE, _HANDLE))


def synchronous_map(stream: Stream, function: ConcreteFunction, extras: Tensors, specs: Specs) -> Stream:
    """A map that runs on the thread that pulls, and that tf.data will not make parallel."""
    variant = tf.raw_ops.MapDataset(
        input_dataset=stream.variant,
        other_arguments=extras,
        f=function,
        **streams.type_attrs(specs),
        use_inter_op_parallelism=False,
        preserve_cardinality=True,
        force_synchronous=True,
    )
    variant._eagerdbg_added = True
    return Stream(variant, specs)


def pass_mark(before: Variant, after: Variant) -> None:
    """tf.data may optimize away the stage between the two."""
    after._eagerdbg_added = getattr(before, "_eagerdbg_added", False)


def unfused(stream: Stream) -> Stream:
    """tf.data fuses a batch with the map before it, and the two then read ahead, and read on after an error."""
    return Stream.zip(stream) if getattr(stream.variant, "_eagerdbg_added", False) else stream


def _new_variable(value: int) -> TfTensor:
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=context.anonymous_name())
    tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant(value, tf.int64))
    return handle


class Ring:
    """Its resources are made by raw ops, so that no strategy, checkpoint or variable creator learns of them."""

    def __init__(self, specs: Specs, limits: Limits, rows: int | None = None) -> None:
        self.specs = specs
        self._limits = limits
        self._rows = rows
        with tf.init_scope(), tf.device("CPU:0"):
            self._table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)
            self._counter = _new_variable(0)
            self._most = _new_variable(_NO_LIMIT)
        self._kept = _NO_LIMIT
        self._count_when_fitted = 0

    @property
    def is_cut(self) -> bool:
        return self._kept != _NO_LIMIT

    def fit(self, cut: bool) -> None:
        """With `cut`, keep from now on twice as many elements as have passed since the last call."""
        count = self.count()
        passed = count - self._count_when_fitted
        self._count_when_fitted = count
        kept = max(2 * passed, self._limits.least) if cut else _NO_LIMIT
        if passed and not 0.75 * self._kept <= kept <= 1.25 * self._kept:
            self._kept = kept
            tf.raw_ops.AssignVariableOp(resource=self._most, value=tf.constant(kept, tf.int64))
            keys = self._export()[0]
            tf.raw_ops.LookupTableRemoveV2(table_handle=self._table, keys=keys[keys >= kept])

    def fed_by(self, stream: Stream, passed: int | None = None) -> Stream:
        """The stream, with each element written here. Only its first `passed` tensors go on."""
        specs = stream.specs[:passed]
        with tf.init_scope():
            write = _writer(self.specs, len(specs), self._limits, self._rows)
        return synchronous_map(stream, write, [self._counter, self._most, self._table], specs)

    def count(self) -> int:
        """How many elements have passed."""
        return int(tf.raw_ops.ReadVariableOp(resource=self._counter, dtype=tf.int64))

    def _export(self) -> tuple[TfTensor, TfTensor]:
        return tf.raw_ops.LookupTableExportV2(table_handle=self._table, Tkeys=tf.int64, Tvalues=tf.variant)

    def _unpacked(self) -> Iterator[Entry]:
        dtypes = (tf.int64, *streams.dtypes_of(self.specs))
        keys, values = self._export()
        for packed in tf.unstack(values) if len(keys) else ():
            number, *tensors = streams.unpack(dtypes, packed)
            yield Entry(int(number), tensors)

    def entries(self) -> list[Entry]:
        """The oldest first."""
        with tf.device("CPU:0"):
            return sorted(self._unpacked(), key=lambda entry: entry.number)

    def clear(self) -> None:
        with tf.device("CPU:0"):
            tf.raw_ops.LookupTableRemoveV2(table_handle=self._table, keys=self._export()[0])
