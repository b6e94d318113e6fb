"""Keeps a Ctrl-C from crashing the process, or getting lost, inside TensorFlow's C code."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data.streams import as_list

__tracebackhide__ = True


@functools.cache
def _ops_with_shapes(module: ModuleType) -> list[str]:
    functions = inspect.getmembers(module, inspect.isfunction)
    ops = [(name, function) for name, function in functions if name.islower() and not name.endswith("_fallback")]
    return [name for name, function in ops if "output_shapes" in inspect.unwrap(function).__code__.co_varnames]


def _with_lists(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if "output_shapes" in kwargs:
        kwargs["output_shapes"] = [as_list(shape) for shape in kwargs["output_shapes"]]
    return original(*args, **kwargs)


def pass_shapes_as_lists(patches: Patches) -> None:
    """In debug mode, tf.data's constructors run eagerly for each inner dataset. See `as_list` for the danger."""
    for module in (gen_dataset_ops, gen_experimental_dataset_ops):
        for name in _ops_with_shapes(module):
            patches.wrap(module, name, _with_lists)
