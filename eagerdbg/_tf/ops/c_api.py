"""Finds the functions of TensorFlow's C API that the native core calls, and gives it kernels in the form they take."""

import ctypes
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python import _pywrap_tfe
from tensorflow.python.eager import context

from eagerdbg._tf.ops import function_defs

# In the order of _native/c_api.h. The first three are C++ functions of pywrap_tensor.h, under their mangled names.
_FUNCTIONS = """
    _Z18EagerTensor_HandlePK7_object _Z16PyEagerTensor_IDPK7_object _Z21EagerTensorFromHandleP16TFE_TensorHandleb
    TFE_TensorHandleDataType TFE_TensorHandleNumDims TFE_TensorHandleDim TFE_TensorHandleDeviceName
    TFE_TensorHandleBackingDeviceName TFE_TensorHandleDevicePointer TFE_TensorHandleCopySharingTensor
    TFE_DeleteTensorHandle TFE_NewOp TFE_OpSetDevice TFE_OpAddInput TFE_OpSetAttrValueProto TFE_Execute TFE_DeleteOp
    TF_NewStatus TF_GetCode TF_SetStatus TF_DeleteStatus
""".split()


def addresses() -> bytes | None:
    """None if this build of TensorFlow does not export them all."""
    library = ctypes.CDLL(_pywrap_tfe.__file__)
    if not all(hasattr(library, name) for name in _FUNCTIONS):
        return None
    return b"".join(bytes(getattr(library, name)) for name in _FUNCTIONS)


def runtime() -> object:
    """A capsule of the TFE_Context."""
    return context.context()._handle


class Kernel(NamedTuple):
    type: bytes
    #: Names and serialized AttrValues in turn.
    attrs: tuple[bytes, ...]
    output_count: int


def kernel_of(node: function_defs.Node) -> Kernel:
    attrs: list[bytes] = []
    for name in node.named_attrs:
        attrs += name.encode(), function_defs.attr_proto(node.definition, name).SerializeToString()
    return Kernel(node.type.encode(), tuple(attrs), len(node.outputs))


def typed_kernel(op_type: str, attr: str, dtype: int) -> Kernel:
    """For an op with one output, whose one attr is a dtype."""
    return Kernel(op_type.encode(), (attr.encode(), tf.compat.v1.AttrValue(type=dtype).SerializeToString()), 1)
