"""Keeps a Ctrl-C from crashing the process while an eager tensor is made.

The tensor's constructor, in C, reads the property `Context._handle`, and goes on with a null pointer if that raises. A
signal is handled in the next Python code to run, so reading the handle must run none.
"""

import functools
from collections.abc import Callable
from typing import Any

from tensorflow.python.eager import context

from eagerdbg._python.patches import Patches, SharedPatches


def _forget(owner: Any) -> None:
    if owner is not None:
        vars(owner).pop("_handle", None)


def _uninitialize(original: Callable[[Any], None], owner: Any) -> None:
    original(owner)
    _forget(owner)


def _install(patches: Patches) -> None:
    remembered = functools.cached_property(context.Context._handle.fget)
    remembered.__set_name__(context.Context, "_handle")
    patches.on_undo(lambda: _forget(context.context_safe()))
    patches.set(context.Context, "_handle", remembered)
    patches.wrap(context.Context, "ensure_uninitialized", _uninitialize)


hooks = SharedPatches(_install)
