"""Makes `py_function`, `numpy_function` and `tf.print` act in a stage's eager function as they do in its trace."""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_logging_ops, script_ops

from eagerdbg._python import muting
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Tensors

__tracebackhide__ = True


#: Takes the type, the inputs and the outputs of the op that a call stands for, and the time at which it started.
Ran = Callable[[str, Tensors, Tensors, float], None]


def _dense(values: list[Any]) -> Tensors:
    return [value for value in values if isinstance(value, tf.Tensor)]


def _run_directly(function: Any, inputs: Any, kinds: Any, as_numpy: bool, ran: Ran) -> Any:
    inputs = [v if isinstance(v, tf.__internal__.CompositeTensor) and not isinstance(v, tf.Variable)
              else tf.convert_to_tensor(v) for v in inputs]  # fmt: skip
    started = perf_counter()
    result = function(*([tensor.numpy() for tensor in inputs] if as_numpy else inputs))
    several = isinstance(kinds, list | tuple)
    kinds = kinds if several else [kinds]
    values = result if isinstance(result, list | tuple) else [] if result is None else [result]
    if len(values) < len(kinds) or (as_numpy and len(values) > len(kinds)):
        raise tf.errors.InvalidArgumentError(
            None, None, f"{function} returns {len(values)} values, but Tout names {len(kinds)}"
        )
    outputs = []
    for value, kind in zip(values, kinds, strict=False):
        if isinstance(kind, tf.TypeSpec) and not isinstance(kind, tf.TensorSpec):
            outputs.append(value)
            continue
        if isinstance(value, tf.Variable) and not as_numpy:
            raise tf.errors.UnknownError(
                None, None, f"{function} returns a variable, which py_function refuses. Return its .read_value()"
            )
        dtype = kind.dtype if isinstance(kind, tf.TensorSpec) else tf.as_dtype(kind)
        output = tf.convert_to_tensor(script_ops.FuncRegistry._convert(value)) if as_numpy else value
        if as_numpy and output.dtype != dtype:
            raise tf.errors.InvalidArgumentError(
                None, None, f"{function} returns {output.dtype.name}, but Tout names {dtype.name}"
            )
        outputs.append(tf.convert_to_tensor(output, dtype))
    # A py_function that computes with tensors has ops of its own to show.
    if as_numpy or not any(map(tf.is_tensor, values)):
        ran("PyFunc" if as_numpy else "EagerPyFunc", _dense(inputs), _dense(outputs), started)
    return outputs if several else outputs[0]


def mute_tf_print(patches: Patches) -> None:
    """`tf.print` writes from C++, past Python's streams. A trace keeps its op, which prints only when it is run."""

    def around(original: Any, *args: Any, **kwargs: Any) -> Any:
        return None if muting.is_muted() and tf.executing_eagerly() else original(*args, **kwargs)

    patches.wrap(gen_logging_ops, "print_v2", around)


def inline_py_functions(patches: Patches, wanted: Callable[[], bool], prepare: Callable[[Any], Any], ran: Ran) -> None:
    """While `wanted()`, make the user's py_function and numpy_function plain calls that convert as a graph does.

    Eager numpy_function passes strings as arrays instead of bytes and ignores Tout; eager py_function loses the
    type and frames of an exception. What gets called is `prepare(func)`.
    """

    def around(as_numpy: bool, original: Any, func: Any, inp: Any, Tout: Any, *args: Any, **kwargs: Any) -> Any:
        if wanted() and tf.executing_eagerly() and not kwargs.get("is_grad_func"):
            return _run_directly(prepare(func), inp, Tout, as_numpy, ran)
        return original(func, inp, Tout, *args, **kwargs)

    patches.wrap(script_ops, "py_func_common", functools.partial(around, True))
    patches.wrap(script_ops, "_internal_py_func", functools.partial(around, False))
