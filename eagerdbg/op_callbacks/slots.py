"""Measures one input or output of a site."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.op_callbacks import cores, stream
from eagerdbg.trace import dtypes, layout, tensor_proto
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.health import Measures
from eagerdbg.trace.op_filter import OpFilter, passes
from eagerdbg.trace.sites import TensorType

_UNREADABLE = "tensors are left unmeasured, as TensorFlow does not give their values"
_BYTE = np.dtype(np.uint8)


class Measured(NamedTuple):
    measures: Measures | None
    flags: int
    #: Its block in our field, and its FULL_HEALTH entry in tfdbg's.
    block: bytes
    vector: bytes
    #: The weighted mean that tells one order of its values from another, encoded.
    order: bytes = b""


class Slot:
    __slots__ = "dtype", "health_prefix", "held_as", "kept", "kind", "number", "size", "unmeasured"

    def __init__(self, number: int, kind: TensorType, op_filter: OpFilter, scratch: bool = False) -> None:
        name = dtypes.name_of(kind.dtype)
        dtype = dtypes.numpy_type(kind.dtype)
        self.number = number
        self.kind = kind
        #: The type that later ops see. An updated variable reaches them as its handle.
        self.held_as = kind if kind.variable is None or number < 0 else TensorType(dtypes.RESOURCE, (), kind.variable)
        self.size = math.prod(kind.shape or ())
        self.kept = dtype is not None and passes(op_filter.dtype, name) and op_filter.mode != "ops" and not scratch
        #: The dtype to measure it in; None if it is not measured.
        self.dtype: np.dtype[Any] | None = dtype if self.kept and dtypes.is_numeric(name) else None
        in_tfdbg = op_filter.mode == "health" and number >= 0 and kind.variable is None
        self.unmeasured = Measured(None, 0, b"", encoding.NO_OUTPUT * in_tfdbg)
        self.health_prefix = encoding.health_prefix(kind) if in_tfdbg and self.dtype is not None else None

    def measure(self, tensor: TfTensor) -> Measured:
        if self.dtype is None:
            return self.unmeasured
        try:
            flat = tensors.flat_view(tensor, self.dtype)
        except tf.errors.OpError as error:
            stream.tell_of_loss(_UNREADABLE, error)
            return self.unmeasured
        return self.encode(*cores.current().measure(flat, self.kind.dtype))

    def encode(self, measures: Measures, order: float = math.nan) -> Measured:
        nan, neg_inf, pos_inf, zeros, negatives, low, _, _ = measures
        if nan or neg_inf or pos_inf:
            flags = (layout.HAS_NAN if nan else 0) | (layout.HAS_INF if neg_inf or pos_inf else 0)
        else:
            flags = layout.ALL_ZERO if zeros == self.size else 0
        if type(low) is int:
            block = layout.integer_block(self.number, measures)
        else:
            block = layout.FLOAT_BLOCK.pack(self.number, 0, *measures)
        if self.health_prefix is None:
            return Measured(measures, flags, block, b"", layout.ORDER.pack(order))
        positives = self.size - nan - neg_inf - pos_inf - zeros - negatives
        counts = encoding.HEALTH_COUNTS.pack(neg_inf, pos_inf, nan, negatives, zeros, positives)
        return Measured(measures, flags, block, self.health_prefix + counts, layout.ORDER.pack(order))

    def value(self, tensor: TfTensor) -> list[Any]:
        """The tensor as the pieces of a TensorProto; none if it cannot be read."""
        try:
            return self._pieces(tensor)
        except tf.errors.OpError as error:
            stream.tell_of_loss(_UNREADABLE, error)
            return []

    def _pieces(self, tensor: TfTensor) -> list[Any]:
        if self.dtype is None:
            return [tensor_proto.encode(self.kind.dtype, np.asarray(tensor.numpy(), object))]
        return [self.value_prefix(), tensors.flat_view(tensor, _BYTE)]

    def value_prefix(self) -> bytes:
        """What makes a TensorProto of a numeric tensor's bytes."""
        assert self.dtype is not None
        return tensor_proto.content_prefix(self.kind.dtype, self.kind.shape or (), self.size * self.dtype.itemsize)
