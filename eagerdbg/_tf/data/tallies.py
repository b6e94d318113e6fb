"""Numbers and tables that the functions of a compiled pipeline write, and that Python reads while it runs.

They are made by raw ops, so that no strategy, checkpoint or variable creator learns of them.
"""

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import handle_data_util

from eagerdbg._tf.data import Tensors, streams
from eagerdbg._tf.types import Handle, TfDType, TfTensor


class Tally:
    def __init__(self, dtype: TfDType = tf.int64) -> None:
        self._dtype = dtype
        with tf.init_scope():
            self._handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=[], shared_name=context.anonymous_name())
            tf.raw_ops.AssignVariableOp(resource=self._handle, value=tf.zeros([], dtype))

    def _in_graph(self) -> Handle:
        handle = tf.compat.v1.get_default_graph().capture(self._handle)
        handle_data_util.set_handle_data(handle, handle_data_util.create_handle_data(tf.TensorShape([]), self._dtype))
        return handle

    def count_up(self) -> TfTensor:
        """In a graph: add one, and give the number from before."""
        return tf.raw_ops.ResourceCountUpTo(resource=self._in_graph(), limit=2**63 - 1, T=tf.int64)

    def add(self, amount: TfTensor) -> None:
        """In a graph."""
        tf.raw_ops.AssignAddVariableOp(resource=self._in_graph(), value=tf.cast(amount, self._dtype))

    def value(self) -> float:
        return tf.raw_ops.ReadVariableOp(resource=self._handle, dtype=self._dtype).numpy().item()

    def count(self) -> int:
        return int(self.value())


class Shelf:
    """Holds lists of tensors by number."""

    def __init__(self) -> None:
        self._dtypes: tuple[TfDType, ...] = ()
        with tf.init_scope():
            self._table = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)

    def put(self, number: TfTensor, tensors: Tensors) -> object:
        self._dtypes = streams.dtypes_of(tensors)
        return tf.raw_ops.LookupTableInsertV2(table_handle=self._table, keys=number, values=streams.pack(*tensors))

    def remove(self, number: TfTensor | int) -> None:
        keys = tf.expand_dims(tf.convert_to_tensor(number, tf.int64), 0)
        tf.raw_ops.LookupTableRemoveV2(table_handle=self._table, keys=keys)

    def _export(self) -> tuple[TfTensor, TfTensor]:
        return tf.raw_ops.LookupTableExportV2(table_handle=self._table, Tkeys=tf.int64, Tvalues=tf.variant)

    def numbers(self) -> list[int]:
        return sorted(self._export()[0].numpy().tolist())

    def get(self, number: int) -> Tensors | None:
        nothing = tf.raw_ops.OptionalNone()
        key = tf.constant(number, tf.int64)
        packed = tf.raw_ops.LookupTableFindV2(table_handle=self._table, keys=key, default_value=nothing)
        if not tf.raw_ops.OptionalHasValue(optional=packed):
            return None
        return streams.unpack(self._dtypes, packed)
