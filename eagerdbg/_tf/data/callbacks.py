"""Calls Python from a dataset's function, through `py_function`.

TensorFlow holds a py_function's callback weakly, so the garbage collector can take it from a running pipeline.
Ours all go through one permanent py_function, which finds the real callback by a handle tensor. The handle's
memory belongs to a Python object that holds the callback, so the callback lives exactly as long as any dataset,
iterator or graph has the handle. For that reason a callback must not refer to its own dataset.
"""

import functools
import itertools
import operator
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, record
from tensorflow.python.ops import gen_script_ops, script_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Tensors, streams
from eagerdbg._tf.types import TfDType, TfTensor

__tracebackhide__ = True

Callback = Callable[[Tensors], Tensors]
# A graph copies captured tensors of up to 128 values into constants, which would not keep the callback alive.
_HANDLE_SIZE = 129
_ALIGNMENT = 64
_GONE = (
    "eagerdbg: debug mode is the cause of this error. This dataset was written out while debug mode was on, as part "
    "of an iterator checkpoint or a graph, and the Python function that it calls is gone. Write it with the mode off."
)


class Failed(Exception):
    """Raised by a callback to fail its element with this message. Any other exception gets logged in full."""


class _Holder(np.ndarray[Any, Any]):
    callback: Callback
    dtypes: tuple[Any, ...]


_holders: weakref.WeakValueDictionary[int, _Holder] = weakref.WeakValueDictionary()
# `snapshot` knows a pipeline by its graph, in which a callback is only this number. If another process counted
# from the same start, it would be given the snapshot of other code.
_ids = itertools.count(secrets.randbits(62))


def _new_handle(callback: Callback, dtypes: tuple[Any, ...]) -> Any:
    memory = np.zeros(_HANDLE_SIZE + _ALIGNMENT // 8, np.int64)
    start = -memory.ctypes.data % _ALIGNMENT // 8
    holder = memory[start : start + _HANDLE_SIZE].view(_Holder)
    holder.callback, holder.dtypes = callback, dtypes
    holder[0] = number = next(_ids)
    _holders[number] = holder
    with tf.init_scope():
        return tf.experimental.dlpack.from_dlpack(holder.__dlpack__())


@functools.cache
def _filler(dtype: TfDType) -> Any:
    """Any tensor of this dtype, on the host."""
    with tf.device("CPU:0"):
        if dtype == tf.variant:
            return tf.raw_ops.OptionalNone()
        return tf.raw_ops.DummySeedGenerator() if dtype == tf.resource else tf.zeros([], dtype)


class _Dispatcher(script_ops.EagerFunc):
    def __call__(self, device: str | None, token: Any, arguments: Tensors) -> Tensors:
        holder = _holders.get(memoryview(arguments[-1])[0])
        if holder is None:
            raise RuntimeError(_GONE)
        try:
            return [*holder.callback(arguments[:-1]), _filler(tf.string)]
        except Failed as failure:
            message = str(failure).encode(errors="backslashreplace")
            fillers = [_filler(dtype) for dtype in holder.dtypes]
            with context.device("CPU:0"):
                return [*fillers, tf.constant(message)]


_dispatcher = _Dispatcher(None, None, False)
_TOKEN = script_ops._py_funcs.insert(_dispatcher)


def is_ours(node: Any) -> bool:
    """Whether this NodeDef calls one of our callbacks."""
    return node.op == "EagerPyFunc" and node.attr["token"].s.decode() == _TOKEN


def _call(dtypes: tuple[Any, ...], *tensors: TfTensor) -> Tensors:
    *outputs, failure = gen_script_ops.eager_py_func(list(tensors), token=_TOKEN, Tout=[*dtypes, tf.string])
    failure.set_shape([])
    check = tf.raw_ops.Assert(condition=tf.equal(failure, ""), data=[failure])
    with tf.control_dependencies([check]):
        return [tf.identity(output) for output in outputs]


def iterator_number() -> TfTensor:
    """In a dataset's function, a number that is the same in all calls by one iterator, and in no other's.

    Each iterator makes its own kernels for the function, and a table without a name belongs to its kernel.
    """
    key = tf.constant(0, tf.int64)
    table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
    new = tf.raw_ops.RandomUniformInt(shape=tf.zeros([0], tf.int32), minval=key, maxval=key + 2**62)
    number = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=key, default_value=new)
    tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=key, values=number)
    return number


def _call_with_iterator(dtypes: tuple[Any, ...], *tensors: TfTensor) -> Tensors:
    return _call(dtypes, iterator_number(), *tensors)


def graph_function(
    callback: Callback, outputs: streams.Specs, extras: Sequence[TfTensor] = (), with_iterator: bool = False
) -> streams.GraphFunction:
    """Calls `callback([*element, *extras])`. A StopIteration from it ends a stream that `may_end`.

    `with_iterator` puts the `iterator_number()` before the element.
    """
    dtypes = streams.dtypes_of(outputs)
    body = _call_with_iterator if with_iterator else _call
    return streams.GraphFunction(body, outputs, (dtypes,), (*extras, _new_handle(callback, dtypes)))


def call_in_graph(callback: Callback, outputs: streams.Specs, inputs: Sequence[TfTensor]) -> Tensors:
    dtypes = streams.dtypes_of(outputs)
    results = _call(dtypes, *inputs, _new_handle(callback, dtypes))
    for result, spec in zip(results, outputs, strict=True):
        result.set_shape(spec.shape)
    return results


def survive_interrupts(patches: Patches) -> None:
    """Keep Ctrl-C from aborting the process.

    A py_function's kernel first reads this property, and aborts if that raises. A signal that came while TensorFlow's
    kernels ran is handled in the next Python code to run, so the property must have none.
    """
    patches.set(script_ops.FuncRegistry, "_eagerdbg_contexts", context)
    handle = operator.attrgetter("_eagerdbg_contexts._context._context_handle")
    patches.set(script_ops.FuncRegistry, "_ctx", property(handle))


def scalar(tensor: TfTensor) -> Any:
    """The bytes or the NumPy number in a scalar eager tensor."""
    return tensor._numpy()


def on_host(action: Callable[[], Tensors]) -> Tensors:
    """Run as tf.data runs functions: on the CPU, outside the caller's name scope and gradient tapes."""
    if not pywrap_tfe.TFE_Py_TapeSetIsEmpty() and record.could_possibly_record():
        with record.stop_recording():
            return on_host(action)
    ctx = context.context()
    state = ctx._thread_local_data
    scope, state.scope_name = state.scope_name, ""
    try:
        with ctx.device("CPU:0"):
            return [t if t.backing_device.endswith("CPU:0") else t._copy() for t in action()]
    finally:
        state.scope_name = scope
