"""Registers Python functions as kernels of the CPU, ahead of TensorFlow's own. No kernel can be taken back."""

import ctypes
import itertools
import traceback
from ctypes import CFUNCTYPE, byref, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_ubyte, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry


class _StringView(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t)]


_Create = CFUNCTYPE(c_void_p, c_void_p)
_Compute = CFUNCTYPE(None, c_void_p, c_void_p)
_Copy = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
#: For each function of tensorflow/c/kernels.h that is used: its result, then its arguments.
_PROTOTYPES = {
    "AllocateOutput": (c_void_p, c_void_p, c_int, c_int, c_void_p, c_int, c_size_t, c_void_p),
    "DeleteStatus": (None, c_void_p),
    "DeleteTensor": (None, c_void_p),
    "Dim": (c_int64, c_void_p, c_int),
    "ExpectedOutputDataType": (c_int, c_void_p, c_int),
    "GetCode": (c_int, c_void_p),
    "GetInput": (None, c_void_p, c_int, c_void_p, c_void_p),
    "GetInputTensorFromVariable": (None, c_void_p, c_int, c_bool, c_bool, c_bool, _Copy, c_void_p, c_void_p),
    "KernelBuilder_Priority": (None, c_void_p, c_int32),
    "KernelBuilder_TypeConstraint": (None, c_void_p, c_char_p, c_int, c_void_p),
    "Message": (c_char_p, c_void_p),
    "NewKernelBuilder": (c_void_p, c_char_p, c_char_p, _Create, _Compute, c_void_p),
    "NewStatus": (c_void_p,),
    "NumDims": (c_int, c_void_p),
    "OpKernelConstruction_GetAttrBool": (None, c_void_p, c_char_p, c_void_p, c_void_p),
    "OpKernelConstruction_GetAttrInt64": (None, c_void_p, c_char_p, c_void_p, c_void_p),
    "OpKernelConstruction_GetAttrString": (None, c_void_p, c_char_p, c_void_p, c_size_t, c_void_p),
    "OpKernelConstruction_GetName": (_StringView, c_void_p),
    "OpKernelContext_Failure": (None, c_void_p, c_void_p),
    "RegisterKernelBuilder": (None, c_char_p, c_void_p, c_void_p),
    "SetStatus": (None, c_void_p, c_int, c_char_p),
    "TensorByteSize": (c_size_t, c_void_p),
    "TensorData": (c_void_p, c_void_p),
    "TensorType": (c_int, c_void_p),
}
_MAX_TEXT = 256

(_path,) = Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*2*")
# A thread that gave up the interpreter's lock for each of these short calls would spend its time waiting for it.
_library = ctypes.PyDLL(str(_path))
_waiting_library = ctypes.CDLL(str(_path))
_functions = {}
for _name, (_result, *_arguments) in _PROTOTYPES.items():
    _takes_a_lock = _name == "GetInputTensorFromVariable"
    _functions[_name] = getattr(_waiting_library if _takes_a_lock else _library, f"TF_{_name}")
    _functions[_name].restype = _result
    _functions[_name].argtypes = _arguments

#: TensorFlow holds only their addresses.
_callbacks = []
#: What each kernel that TensorFlow has built knows of its node.
_nodes = {}
_numbers = itertools.count(1)


def _call(name, *arguments):
    return _functions[name](*arguments)


def _call_checked(name, *arguments):
    """For a function whose last argument is a status."""
    status = _call("NewStatus")
    try:
        result = _call(name, *arguments, status)
        if _call("GetCode", status):
            raise RuntimeError(_call("Message", status).decode())
        return result
    finally:
        _call("DeleteStatus", status)


def _view(tensor):
    dtype = tf.as_dtype(_call("TensorType", tensor)).as_numpy_dtype
    shape = [_call("Dim", tensor, axis) for axis in range(_call("NumDims", tensor))]
    size = _call("TensorByteSize", tensor)
    if not size:
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * size).from_address(_call("TensorData", tensor))
    return np.frombuffer(memory, dtype).reshape(shape)


@_Copy
def _copy_variable(context, source, target):
    _view(target)[...] = _view(source)


def _attribute(construction, attr):
    name = attr.name.encode()
    if attr.type == "string":
        text = ctypes.create_string_buffer(_MAX_TEXT)
        _call_checked("OpKernelConstruction_GetAttrString", construction, name, text, _MAX_TEXT - 1)
        return text.value.decode()
    value = c_ubyte() if attr.type == "bool" else c_int64()
    getter = "OpKernelConstruction_GetAttrBool" if attr.type == "bool" else "OpKernelConstruction_GetAttrInt64"
    _call_checked(getter, construction, name, byref(value))
    return value.value


def _input(context, position, argument):
    tensor = c_void_p()
    if argument.type == tf.resource.as_datatype_enum:
        # Sparse access gives the variable memory that no reader shares, so a kernel may write to it.
        _call_checked(
            "GetInputTensorFromVariable", context, position, False, False, True, _copy_variable, byref(tensor)
        )
    else:
        _call_checked("GetInput", context, position, byref(tensor))
    return tensor


def _set_output(context, position, value):
    dtype = _call("ExpectedOutputDataType", context, position)
    value = np.asarray(value).astype(tf.as_dtype(dtype).as_numpy_dtype)
    shape = (c_int64 * value.ndim)(*value.shape)
    tensor = _call_checked("AllocateOutput", context, position, dtype, shape, value.ndim, value.nbytes)
    _view(tensor)[...] = value
    _call("DeleteTensor", tensor)


def _fail(context, code, message):
    status = _call("NewStatus")
    _call("SetStatus", status, code, message.encode())
    _call("OpKernelContext_Failure", context, status)
    _call("DeleteStatus", status)


def register(op_type, compute, type_attr="T", dtypes=(tf.float16, tf.float32, tf.float64)):
    """`compute` takes a dict with the node's name and plain attrs, then an array for each input, and gives a list."""
    signature = op_def_registry.get(op_type)

    def create(construction):
        plain = [attr for attr in signature.attr if attr.type in ("int", "bool", "string")]
        node = {attr.name: _attribute(construction, attr) for attr in plain}
        name = _call("OpKernelConstruction_GetName", construction)
        node["name"] = ctypes.string_at(name.data, name.length).decode()
        number = next(_numbers)
        _nodes[number] = node
        return number

    def run(number, context):
        tensors = []
        try:
            for position, argument in enumerate(signature.input_arg):
                tensors.append(_input(context, position, argument))
            with np.errstate(all="ignore"):
                for position, value in enumerate(compute(_nodes[number], *map(_view, tensors))):
                    _set_output(context, position, value)
        except Exception as error:
            is_out_of_memory = "OOM when allocating" in str(error)
            code = tf.errors.RESOURCE_EXHAUSTED if is_out_of_memory else tf.errors.INVALID_ARGUMENT
            _fail(context, code, f"{error}\n{traceback.format_exc()}")
        finally:
            for tensor in tensors:
                _call("DeleteTensor", tensor)

    callbacks = _Create(create), _Compute(run)
    _callbacks.append(callbacks)
    for dtype in dtypes:
        builder = _call("NewKernelBuilder", op_type.encode(), b"CPU", *callbacks, None)
        _call_checked("KernelBuilder_TypeConstraint", builder, type_attr.encode(), dtype.as_datatype_enum)
        _call("KernelBuilder_Priority", builder, 1)
        _call_checked("RegisterKernelBuilder", f"Simulated{op_type}".encode(), builder)
