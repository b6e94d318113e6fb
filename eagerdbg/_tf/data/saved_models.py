"""Keeps calls into debug mode out of SavedModels.

TensorFlow traces a tf.function again when it saves it, and a pipeline that is built then is not debugged. A concrete
function is saved as it was traced, so it needs a plain twin to stand in for it.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import concrete_function, polymorphic_function
from tensorflow.python.saved_model import save, save_context

from eagerdbg._python import muting
from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import callbacks
from eagerdbg._tf.types import ConcreteFunction, TfFunction


class _WithTwin(concrete_function.ConcreteFunction):
    """Is its twin while a model is being saved, also once debug mode is off."""

    def __getattribute__(self, name: str) -> Any:
        if save_context.in_save_context():
            return getattr(super().__getattribute__("_eagerdbg_twin"), name)
        return super().__getattribute__(name)


def _has_callbacks(graph_def: Any) -> bool:
    return any(callbacks.is_ours(node) for function in graph_def.library.function for node in function.node_def)


def _concrete_with_twin(original: Any, function: TfFunction, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
    __tracebackhide__ = True
    concrete = original(function, *args, **kwargs)
    module = getattr(function.python_function, "__module__", None) or ""
    if module.startswith(("tensorflow.", "eagerdbg.")) or save_context.in_save_context():
        return concrete
    if type(concrete) is concrete_function.ConcreteFunction and _has_callbacks(concrete.graph.as_graph_def()):
        # A pipeline that works only in debug mode has no plain trace.
        with contextlib.suppress(Exception), muting.muted(), save_context.save_context(tf.saved_model.SaveOptions()):
            concrete._eagerdbg_twin = original(function._clone(function.python_function), *args, **kwargs)
            concrete.__class__ = _WithTwin
    return concrete


def keep_callbacks_out(patches: Patches, failed: Callable[[], None]) -> None:
    """`failed()` is called if a SavedModel gets one all the same."""

    def build(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if _has_callbacks(result[0].graph_def):
            failed()
        return result

    patches.wrap(polymorphic_function.Function, "get_concrete_function", _concrete_with_twin)
    patches.wrap(save, "_build_meta_graph", build)
