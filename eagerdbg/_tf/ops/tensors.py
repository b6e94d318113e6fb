"""Reads eager tensors and variables cheaply, without running ops where that can be avoided."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import gen_resource_variable_ops, resource_variable_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.types import Handle, TfDType, TfTensor, Variable

EagerTensor = ops.EagerTensor
PlainVariable = resource_variable_ops.ResourceVariable
#: Both take an eager tensor. They are unbound C methods, as the recorder calls them for every tensor.
dtype_number = EagerTensor._datatype_enum
shape_of = EagerTensor._shape_tuple
id_of = operator.attrgetter("_id")
_WITHOUT_VALUES = tf.resource.as_datatype_enum, tf.variant.as_datatype_enum


def flat_view(tensor: TfTensor, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A numeric tensor's values in one dimension: a view if it is on a CPU, else a copy."""
    try:
        return np.frombuffer(tensor, dtype)
    except (BufferError, ValueError, TypeError, NotImplementedError):
        return np.asarray(tensor.numpy()).reshape(-1).view(dtype)


def is_host(device: str) -> bool:
    return "CPU" in device


def is_on_host(tensor: TfTensor) -> bool:
    """Python can read such a tensor as it is. For any other it has to wait for the device, and for a copy."""
    return is_host(tensor.backing_device)


def number_in(tensor: TfTensor) -> float:
    """As `float(tensor)`. Where Python can read the memory itself, that is quicker than by way of NumPy."""
    try:
        return float(memoryview(tensor)[()])
    except (BufferError, ValueError, TypeError, NotImplementedError):
        return float(tensor)


def is_variable(value: object) -> bool:
    # isinstance would go through an abstract base class, at ten times the cost.
    return type(value) is PlainVariable


def first_handle(variable: Variable) -> Handle:
    """A distributed variable has one for each replica."""
    return getattr(variable, "values", [variable])[0].handle


def variable_name(handle: Handle) -> str | None:
    """The name of the variable that a resource tensor is the handle of."""
    name = vars(handle).get("_name")
    return name.removesuffix(":0") if isinstance(name, str) else None


def is_trainable(handle: Handle) -> bool:
    parent = vars(handle).get("_parent_trackable")
    return bool(getattr(parent and parent(), "trainable", False))


def is_scalar_variable(handle: Handle) -> bool:
    described = getattr(getattr(handle, "_handle_data", None), "shape_and_type", None)
    return not described or not described[0].shape.dim


def source_shape(source: TfTensor) -> tuple[int, ...] | None:
    """Takes a tensor, or a variable's handle. Gives the shape of its values, if that is fixed."""
    shape = source.shape
    if source.dtype == tf.resource:
        described = resource_variable_ops.get_eager_safe_handle_data(source).shape_and_type
        shape = tf.TensorShape(described[0].shape if described else None)
    return tuple(shape) if shape.is_fully_defined() else None


def owners_dtype(handle: Handle) -> TfDType | None:
    """None unless the handle is that of a `tf.Variable` which is still alive."""
    parent = vars(handle).get("_parent_trackable")
    return getattr(parent and parent(), "dtype", None)


def as_array(tensor: TfTensor) -> np.ndarray[Any, Any] | None:
    """A copy of an eager tensor's values; None for a handle."""
    dtype = dtype_number(tensor)
    if dtype in _WITHOUT_VALUES:
        return None
    return np.array(tensor._numpy(), object if dtype == tf.string.as_datatype_enum else None)


def is_symbolic(value: object) -> bool:
    return isinstance(value, tf.Tensor) and not isinstance(value, EagerTensor)


def place_in_graph(tensor: TfTensor) -> tuple[str, str]:
    """The key of a symbolic tensor's graph, and its name there."""
    return tensor.graph._graph_key, tensor.name


def with_parts(value: object, replace: Callable[[object], object]) -> object:
    """A tensor, or a plain container of tensors, with each replaced. Anything else stays the object that it is."""
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        return tf.nest.map_structure(replace, value, expand_composites=True)
    if type(value) is dict:
        return {key: with_parts(part, replace) for key, part in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(with_parts(part, replace) for part in value)
    return replace(value)


def redirect_reads(patches: Patches, redirect: Callable[[Handle], Handle]) -> None:
    """Have Python code that reads a variable read the one with the handle `redirect(handle)`."""

    def read(original: Callable[..., TfTensor], resource: Handle, *args: Any, **kwargs: Any) -> TfTensor:
        __tracebackhide__ = True
        return original(redirect(resource), *args, **kwargs)

    patches.wrap(gen_resource_variable_ops, "read_variable_op", read)
