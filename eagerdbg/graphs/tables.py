"""Keeps, inside the runtime, the values that one node of a compiled function has given."""

import uuid
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import kernels, pause
from eagerdbg._tf.types import Handle, Operation, TfTensor
from eagerdbg.graphs.edits import FunctionEdit

_INT64 = tf.int64.as_datatype_enum
_VARIANT = tf.variant.as_datatype_enum
_HOST = "/device:CPU:0"
_NO_LIMIT = 2**63 - 1
#: The tensors of one entry; None for the end of an iterator.
Entry = list[TfTensor] | None


def _int64(value: object) -> TfTensor:
    with pause.paused(), tf.device(_HOST):
        return tf.constant(value, tf.int64)


class _Resource:
    """It has a name, by which nodes at any depth of a function find it without being passed a handle."""

    def __init__(self, op_type: str, *attrs: object) -> None:
        self.name = f"eagerdbg_{uuid.uuid4().hex}"
        self.handle: Handle = kernels.run(op_type, [], (*attrs, "shared_name", self.name), 1, _HOST)[0]
        self.device: str = self.handle.device
        destroy = "DestroyResourceOp", [self.handle], ("ignore_lookup_error", True), 0, self.device
        kernels.release_with(self, kernels.run, *destroy)

    def _run(self, op_type: str, inputs: Sequence[TfTensor], attrs: Sequence[object], count: int) -> list[TfTensor]:
        return kernels.run(op_type, [self.handle, *inputs], tuple(attrs), count, self.device)


class Counter(_Resource):
    def __init__(self) -> None:
        super().__init__("VarHandleOp", "dtype", _INT64, "shape", [])
        self.set(0)

    def get(self) -> int:
        return int(self._run("ReadVariableOp", [], ("dtype", _INT64), 1)[0])

    def set(self, value: int) -> None:
        kernels.assign(self.handle, _int64(value))

    def add_count(self, edit: FunctionEdit, after: Sequence[str] = ()) -> list[str]:
        """A node that counts up, and gives the count before."""
        scalar = tf.TensorShape([])
        handle = edit.add("VarHandleOp", [], self.device, dtype=tf.int64, shape=scalar, shared_name=self.name)[0]
        return edit.add("ResourceCountUpTo", [handle, *after], self.device, limit=_NO_LIMIT, T=tf.int64)


class Table(_Resource):
    """Its entries are Optionals, under the keys 0, 1, 2 and so on."""

    def __init__(self, dtypes: Sequence[tf.DType], capacity: int) -> None:
        """Past `capacity`, each entry overwrites the one before."""
        super().__init__("MutableHashTableV2", "key_dtype", _INT64, "value_dtype", _VARIANT)
        self.dtypes = list(dtypes)
        self.capacity = capacity
        #: The key that a replay reads next.
        self.cursor = Counter()

    def _add_handle(self, edit: FunctionEdit) -> str:
        attrs = {"key_dtype": tf.int64, "value_dtype": tf.variant, "shared_name": self.name}
        return edit.add("MutableHashTableV2", [], self.device, **attrs)[0]

    def add_write(self, edit: FunctionEdit, optional: str) -> str:
        """Gives the input that waits for the write."""
        table = self._add_handle(edit)
        size = edit.add("LookupTableSizeV2", [table, f"^{optional.partition(':')[0]}"], self.device)[0]
        key = edit.add("Minimum", [size, edit.constant(self.capacity, tf.int64, self.device)], self.device, T=tf.int64)
        (written,) = edit.add(
            "LookupTableInsertV2", [table, key[0], optional], self.device, Tin=tf.int64, Tout=tf.variant
        )
        edit.must_run(written)
        return written

    def add_read(self, edit: FunctionEdit, after: Sequence[str]) -> str:
        """Gives the next Optional, which is empty past the last."""
        key, counted = self.cursor.add_count(edit, after)
        edit.must_run(counted)
        inputs = [self._add_handle(edit), key, edit.add("OptionalNone", [], self.device)[0]]
        return edit.add("LookupTableFindV2", inputs, self.device, Tin=tf.int64, Tout=tf.variant)[0]

    def __len__(self) -> int:
        return int(self._run("LookupTableSizeV2", [], (), 1)[0])

    @property
    def has_overflowed(self) -> bool:
        return len(self) > self.capacity

    def _nothing(self) -> TfTensor:
        return kernels.run("OptionalNone", [], (), 1, self.device)[0]

    def get(self, key: int) -> Entry:
        found = self._run("LookupTableFindV2", [_int64(key), self._nothing()], ("Tin", _INT64, "Tout", _VARIANT), 1)
        if key >= self.capacity or not kernels.run("OptionalHasValue", found, (), 1, self.device)[0].numpy():
            return None
        numbers = [dtype.as_datatype_enum for dtype in self.dtypes]
        attrs = "output_types", numbers, "output_shapes", [None] * len(numbers)
        return kernels.run("OptionalGetValue", found, attrs, len(numbers), self.device)

    def next(self) -> Entry:
        key = self.cursor.get()
        self.cursor.set(key + 1)
        return self.get(key)

    def append(self, entry: Entry) -> None:
        optional = self._nothing()
        if entry is not None:
            attrs = "Toutput_types", [dtype.as_datatype_enum for dtype in self.dtypes]
            (optional,) = kernels.run("OptionalFromValue", entry, attrs, 1, self.device)
        self._run("LookupTableInsertV2", [_int64(len(self)), optional], ("Tin", _INT64, "Tout", _VARIANT), 0)

    def ops_that_fill(self, entries: Sequence[Entry]) -> list[Operation]:
        """In the default graph, for a process in which it does not exist yet."""
        table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.variant, shared_name=self.name)
        cursor = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=self.cursor.name)
        ops = [tf.raw_ops.AssignVariableOp(resource=cursor, value=tf.constant(0, tf.int64))]
        for key, entry in enumerate(entries):
            optional = tf.raw_ops.OptionalFromValue(components=entry) if entry else tf.raw_ops.OptionalNone()
            ops.append(tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=np.int64(key), values=optional))
        return ops

    def clear(self) -> None:
        self._run("LookupTableRemoveV2", [_int64(range(len(self)))], ("Tin", _INT64), 0)
