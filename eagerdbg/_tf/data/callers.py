"""Tells the pipelines and functions of the user from those that TensorFlow and Keras make for themselves."""

import re
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import save_context

from eagerdbg._python import frames, references
from eagerdbg._tf.data import datasets

_TF_DATA = re.compile(r"[/\\]tensorflow[/\\]python[/\\](data|distribute)[/\\]")
_TENSORFLOW = re.compile(r"[/\\]tensorflow[/\\]python[/\\]")
# AutoGraph turns a loop over a dataset into a scan, and Keras turns arrays into a dataset. Neither is the
# user's pipeline.
_MACHINERY = ("dataset_autograph.py", "array_data_adapter.py")
# tf_keras has its adapters for arrays in one file with the others.
_ADAPTERS = ("TensorLikeDataAdapter.", "GenericArrayLikeDataAdapter.", "CompositeTensorDataAdapter.")
_MAKE_HELPER_SOURCES = frozenset({"enumerate", "_sample_from_datasets", "rejection_resample"})


def _callers() -> Iterator[FrameType]:
    """The frames of TensorFlow's that led here, then the one that called into them."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if frames.owner_of(path) is not frames.Owner.EAGERDBG:
            yield frame
            if not _TENSORFLOW.search(path):
                return
        frame = frame.f_back


def is_users_pipeline() -> bool:
    if datasets.is_plain() or save_context.in_save_context() or not tf.compat.v1.executing_eagerly_outside_functions():
        return False
    codes = (frame.f_code for frame in _callers())
    return not any(code.co_filename.endswith(_MACHINERY) or code.co_qualname.startswith(_ADAPTERS) for code in codes)


def building_helper_source() -> bool:
    """Whether tf.data is making a source for its own use, such as the counter of `enumerate`."""
    return any(
        frame.f_code.co_name in _MAKE_HELPER_SOURCES and _TF_DATA.search(frame.f_code.co_filename)
        for frame in _callers()
    )


def is_called_by_user(method: str) -> bool:
    """Whether the program's own call into tf.data, which is running, is to a method of this name."""
    *inside, caller = _callers()
    is_library = frames.owner_of(caller.f_code.co_filename) is frames.Owner.FRAMEWORK
    return bool(inside) and inside[-1].f_code.co_name == method and not is_library


def is_tf_data_function(function: Any) -> bool:
    return isinstance(function, FunctionType) and bool(_TF_DATA.search(function.__code__.co_filename))


def starts_generator(function: Any) -> bool:
    """Whether it is the function of the `flat_map` in which `from_generator` ends."""
    return is_tf_data_function(function) and function.__qualname__ == "_from_generator.<locals>.flat_map_fn"


def is_keras_row_taker(function: Any) -> bool:
    """Whether Keras maps this function to take a batch out of its arrays, given the rows' numbers and the arrays."""
    return getattr(function, "__name__", "") == "grab_batch" and function.__module__.endswith("data_adapter")


def users_function(function: Any) -> Any:
    """The user's callable that a stage's function is or wraps; None if it is tf.data's own throughout."""
    pending = [function]
    for candidate in pending:
        if not is_tf_data_function(candidate):
            return candidate
        inner = [cell.cell_contents for cell in candidate.__closure__ or () if references.is_set(cell)]
        pending += [f for f in inner if callable(f) and not isinstance(f, type) and all(f is not p for p in pending)]
    return None
