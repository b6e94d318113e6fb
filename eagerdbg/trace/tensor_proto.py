"""Converts between NumPy arrays and TensorProto messages."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerdbg.trace import dtypes, protos
from eagerdbg.trace.records import Array

_CONTENT_FIELD = 4
_LIST_FIELDS = {
    "float32": "float_val", "float64": "double_val", "int64": "int64_val", "bool": "bool_val",
    "uint32": "uint32_val", "uint64": "uint64_val", "string": "string_val", "float16": "half_val",
    "bfloat16": "half_val", "complex64": "scomplex_val", "complex128": "dcomplex_val",
}  # fmt: skip
# A list shorter than the shape repeats its last value, so a few bytes can claim any size.
_MAX_REPEATED = 1 << 26


def _empty(dtype: int, shape: Sequence[int]) -> protos.Message:
    return protos.TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in shape]})


@functools.lru_cache(maxsize=4096)
def content_prefix(dtype: int, shape: tuple[int, ...], byte_count: int) -> bytes:
    """What turns the raw bytes of a numeric array into an encoded TensorProto."""
    return _empty(dtype, shape).SerializeToString() + protos.field_start(_CONTENT_FIELD, byte_count)


def encode(dtype: int, array: Array) -> bytes:
    if dtype != dtypes.STRING:
        return content_prefix(dtype, array.shape, array.nbytes) + array.tobytes()
    proto = _empty(dtype, array.shape)
    proto.string_val.extend(array.flat)
    return proto.SerializeToString()


def shape_of(proto: protos.Message) -> tuple[int, ...]:
    return tuple(dim.size for dim in proto.tensor_shape.dim)


def has_value(proto: protos.Message) -> bool:
    return dtypes.numpy_type(proto.dtype) is not None


def _listed(proto: protos.Message, dtype: np.dtype[Any]) -> Array:
    name = dtypes.name_of(proto.dtype)
    if name.startswith("float8"):
        return np.frombuffer(proto.float8_val, dtype)
    field = _LIST_FIELDS.get(name, "int_val")
    values = list(getattr(proto, field))
    if field == "half_val":
        return np.array(values, np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    return np.array(values, dtype)


def decode(proto: protos.Message) -> Array:
    """The array that a TensorProto holds; raises ValueError if its parts do not fit together."""
    dtype = dtypes.numpy_type(proto.dtype)
    shape = shape_of(proto)
    if dtype is None or min(shape, default=0) < 0:
        raise ValueError(f"a {dtypes.name_of(proto.dtype)} tensor of shape {shape} has no value")
    if content := proto.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape).copy()
    values = _listed(proto, dtype)
    size = math.prod(shape)
    if values.size < size:
        if size > _MAX_REPEATED:
            raise ValueError(f"{values.size} values cannot fill the shape {shape}")
        filler = values[-1:] if values.size else np.array([b"" if dtype.kind == "O" else 0], dtype)
        values = np.concatenate([values, filler.repeat(size - values.size)])
    return values.reshape(shape)


def portable(array: Array) -> Array:
    """The array in a dtype that a .npy file can hold without pickle."""
    if array.dtype.kind == "O":
        return array.astype(bytes)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
