"""Notices when a SavedModel gets a call into debug mode."""

from collections.abc import Callable
from typing import Any

from tensorflow.python.saved_model import save

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import callbacks


def watch_for_callbacks(patches: Patches, found: Callable[[], None]) -> None:
    """A tf.function that was traced before the saving began is saved as it was traced."""

    def build(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        functions = result[0].graph_def.library.function
        if any(callbacks.is_ours(node) for function in functions for node in function.node_def):
            found()
        return result

    patches.wrap(save, "_build_meta_graph", build)
