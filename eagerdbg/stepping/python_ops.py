"""Calls a Python function on the values of tensors, from eager code or from a graph."""

import functools
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import thread_state

__tracebackhide__ = True

_MAX_CONTEXTS = 256
_STANDS_FOR = "_eagerdbg_stands_for"


class Context(SimpleNamespace):
    """The `ctx` of a function: its attributes last from one call to the next."""

    _plot: Any


@functools.lru_cache(maxsize=_MAX_CONTEXTS)
def _context(key: Hashable) -> Context:
    return Context()


forget_contexts = _context.cache_clear


def _key(function: Any) -> Hashable:
    """A lambda or a partial that is written in a loop is a new object each time round."""
    if isinstance(function, functools.partial):
        return _key(function.func), repr(function.args), repr(function.keywords)
    if getattr(function, "__name__", None) == "<lambda>":
        return id(function.__code__), function.__code__
    return function if isinstance(function, Hashable) else id(function)


def context_for(function: Any, name: str | None) -> Context:
    if not callable(function):
        raise UsageError(f"fn must be a function of (ctx, *values), not {function!r}")
    if name is None and not (tf.executing_eagerly() or tf.inside_function()):
        return Context()  # A node of a v1 graph is made once, and run many times.
    return _context(_key(function) if name is None else name)


def resolve(tensor: TfTensor) -> TfTensor:
    """For a placeholder that was given as an output of a `python_op`, the real output."""
    return getattr(tensor.op, _STANDS_FOR, tensor) if tensor.op.type == "Placeholder" else tensor


def _spec(output: Any) -> Any:
    try:
        if isinstance(output, tf.Tensor | tf.TensorSpec):
            return tf.TensorSpec(output.shape, output.dtype)
        return tf.TensorSpec(None, tf.as_dtype(output))
    except TypeError:
        raise UsageError(f"outputs takes dtypes, tf.TensorSpecs or placeholders, not {output!r}") from None


def _dense(value: Any) -> TfTensor:
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        whole = ".to_tensor()" if isinstance(value, tf.RaggedTensor) else "tf.sparse.to_dense of it"
        raise UsageError(f"a {type(value).__name__} has no NumPy array; give its .values, or {whole}")
    return tf.convert_to_tensor(value)


def _arrays(function: Any, result: Any, specs: list[Any]) -> list[Any]:
    if not specs:
        return []
    # With one output, a list is that output's values, unless it is a list of one array.
    wrapped = isinstance(result, tuple) or (isinstance(result, list) and len(result) == 1 and np.ndim(result[0]))
    values = list(result) if isinstance(result, list | tuple) and (len(specs) > 1 or wrapped) else [result]
    if len(values) != len(specs) or result is None:
        given = 0 if result is None else len(values)
        raise UsageError(f"{getattr(function, '__name__', function)} returned {given} values for {len(specs)} outputs")
    arrays = [np.asarray(value, spec.dtype.as_numpy_dtype) for value, spec in zip(values, specs, strict=True)]
    for array, spec in zip(arrays, specs, strict=True):
        if not spec.shape.is_compatible_with(array.shape):
            raise UsageError(f"an output of shape {spec.shape} cannot take a result of shape {array.shape}")
    return arrays


def apply(function: Callable[..., Any], call: Callable[..., Any], inputs: Any, outputs: Any, name: str | None) -> Any:
    """`call(*values)` does the work of `function`, which is what messages name."""
    inputs = [] if inputs is None else inputs
    inputs = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    wanted = [] if outputs is None else tf.nest.flatten(outputs)
    specs = list(map(_spec, wanted))
    leaves = tf.nest.flatten(inputs)
    with pause.paused():
        # A variable that got no gradient has None.
        given = [_dense(leaf) for leaf in leaves if leaf is not None]
    present = [leaf is not None for leaf in leaves]

    def run(*arrays: Any) -> list[Any]:
        # In a graph, the arrays share memory with tensors that will be used again.
        copies = (array.copy() if isinstance(array, np.ndarray) else array for array in arrays)
        values = tf.nest.pack_sequence_as(inputs, [next(copies) if is_given else None for is_given in present])
        with thread_state.aside():
            return _arrays(function, call(*values), specs)

    if tf.executing_eagerly():
        arrays = run(*(tensor.numpy() for tensor in given))
        results = [tf.constant(array, spec.dtype) for array, spec in zip(arrays, specs, strict=True)]
    else:
        node = tf.numpy_function(run, given, [spec.dtype for spec in specs], name=name or "python_op")
        if not specs:
            return node if isinstance(node, tf.Operation) else None
        results = tf.nest.flatten(node)
        for result, output, spec in zip(results, wanted, specs, strict=True):
            result.set_shape(spec.shape)
            if tensors.is_symbolic(output) and output.op.type == "Placeholder":
                setattr(output.op, _STANDS_FOR, result)
    return tf.nest.pack_sequence_as(outputs, results) if specs else None
