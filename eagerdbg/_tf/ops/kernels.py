"""Runs single kernels straight on TensorFlow's runtime, past op callbacks and tapes."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python import _pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework import kernels as registry

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.ops.attrs import by_name
from eagerdbg._tf.types import Attrs, Handle, TfTensor

__tracebackhide__ = True

_RESOURCE = tf.resource.as_datatype_enum
_INT64 = tf.int64.as_datatype_enum
_PHILOX = 1
_FEW = 4


def run(op_type: str, inputs: Sequence[TfTensor], attrs: Attrs, output_count: int, device: str = "") -> list[TfTensor]:
    ctx = context.context()
    try:
        return _pywrap_tfe.TFE_Py_Execute(ctx._handle, device or ctx.device_name, op_type, inputs, attrs, output_count)
    except core._NotOkStatusException as status:
        raise core._status_to_exception(status) from None


def call_function(name: str, inputs: Sequence[TfTensor], output_count: int, device: str = "") -> list[TfTensor]:
    attrs = tuple(itertools.chain(*context.context().function_call_options.as_attrs().items()))
    return run(name, list(inputs), attrs, output_count, device)


def exists_here(op_type: str) -> bool:
    """Whether one of this process's devices has a kernel for the op."""
    present = {device.device_type for device in tf.config.list_logical_devices()}
    return any(kernel.device_type in present for kernel in registry.get_registered_kernels_for_op(op_type).kernel)


def release_with(owner: object, release: Callable[..., object], *arguments: object) -> None:
    """Free something in the runtime when its owner goes. At exit that is left out, as the runtime may be gone."""

    def quietly() -> None:
        with contextlib.suppress(Exception):  # A strategy may have replaced the runtime's context since.
            release(*arguments)

    weakref.finalize(owner, quietly).atexit = False


def constant(proto: object) -> TfTensor:
    with pause.paused():
        return tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(proto.dtype))  # type: ignore[attr-defined]


def is_handle(tensor: TfTensor) -> bool:
    return tensors.dtype_number(tensor) == _RESOURCE


def new_object(tensor: TfTensor) -> TfTensor:
    """The same memory under another identity, by which a tape tells tensors apart."""
    return run("Identity", [tensor], ("T", tensors.dtype_number(tensor)), 1, tensor.device)[0]


def alias(tensor: TfTensor) -> TfTensor:
    """As `new_object`, for a tensor of numbers. It takes no kernel."""
    try:
        return tensor._copy_to_device(tensor.backing_device)
    except RuntimeError:  # In a cluster, a tensor in the host's memory names a device that does not exist.
        return new_object(tensor)


def variable_dtype(handle: Handle) -> int | None:
    """None for a handle that does not say, such as a table's."""
    described = getattr(getattr(handle, "_handle_data", None), "shape_and_type", None)
    return described[0].dtype if described else None


def read(handle: Handle, dtype: int) -> TfTensor | None:
    """A variable's value, which is copied only when the variable is next written to. None if it has none."""
    try:
        return run("ReadVariableOp", [handle], ("dtype", dtype), 1, handle.device)[0]
    except tf.errors.OpError:
        return None


def read_all(variables: Sequence[tuple[Handle, int]]) -> list[TfTensor | None]:
    """As `read` for each handle and dtype, in one kernel if they are on one device and all have a value."""
    if len(variables) >= _FEW and len({handle.device for handle, _ in variables}) == 1:
        handles, dtypes = zip(*variables, strict=True)
        with contextlib.suppress(tf.errors.OpError):
            attrs = "N", len(handles), "dtypes", list(dtypes)
            return run("_ReadVariablesOp", list(handles), attrs, len(handles), handles[0].device)
    return [read(handle, dtype) for handle, dtype in variables]


def with_values(variables: Sequence[tuple[Handle, int]]) -> list[tuple[Handle, TfTensor]]:
    """Each of the variables that has a value, with that value."""
    pairs = zip(variables, read_all(variables), strict=True)
    return [(handle, value) for (handle, _), value in pairs if value is not None]


def share_on_read(handle: Handle) -> None:
    """A variable whose rows are looked up or updated is otherwise copied by each read, until its next such op."""
    run("DisableCopyOnRead", [handle], (), 0, handle.device)


def to_host(tensor: TfTensor) -> TfTensor:
    if tensors.is_on_host(tensor):
        return tensor
    host = tensor.device.rpartition("/device:")[0] + "/device:CPU:0"
    return run("Identity", [tensor], ("T", tensors.dtype_number(tensor)), 1, host)[0]


def has_value(handle: Handle) -> bool:
    """Reading a variable that has none makes TensorFlow log a warning."""
    return variable_dtype(handle) is not None and bool(run("VarIsInitializedOp", [handle], (), 1, handle.device)[0])


def assign(handle: Handle, value: TfTensor) -> None:
    run("AssignVariableOp", [handle, value], ("dtype", tensors.dtype_number(value)), 0, handle.device)


def new_variable(beside: Handle, dtype: int, value: TfTensor | None) -> Handle:
    """It is freed with its handle."""
    shape = None if value is None else list(tensors.shape_of(value))
    attrs = "dtype", dtype, "shape", shape, "shared_name", context.anonymous_name()
    (handle,) = run("VarHandleOp", [], attrs, 1, beside.device)
    if value is not None:
        assign(handle, value)
    return handle


def new_iterator(dataset: TfTensor, spec: Attrs) -> Handle:
    """`spec` has the attrs `output_types` and `output_shapes`."""
    (iterator,) = run("AnonymousIteratorV3", [], spec, 1, dataset.device)
    run("MakeIterator", [dataset, iterator], (), 0, dataset.device)
    return iterator


def iterator_over(elements: Sequence[Sequence[TfTensor]], spec: Attrs, device: str) -> Handle:
    attrs = by_name(spec)
    own = "Toutput_types", attrs["output_types"], "output_shapes", attrs["output_shapes"]
    parts = [run("TensorDataset", list(element), own, 1, device)[0] for element in elements]
    while len(parts) > 1:
        pairs = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        parts = [run("ConcatenateDataset", pair, spec, 1, device)[0] if pair[1:] else pair[0] for pair in pairs]
    return new_iterator(parts[0], spec)


def philox_inputs(seed: int, seed2: int, drawn: int) -> list[TfTensor]:
    """The key, counter and algorithm with which a stateless op goes on where a seeded kernel has drawn so much."""
    # The kernel sets aside 256 counts for each value.
    state = np.array([seed, 256 * drawn, seed2], np.int64).view(np.uint64)
    with pause.paused():
        return [tf.constant(state[:1]), tf.constant(state[1:]), tf.constant(_PHILOX)]


def seeding() -> object:
    """A new object after each `tf.random.set_seed`, which starts all random kernels afresh."""
    return getattr(context.context(), "_rng", None)
