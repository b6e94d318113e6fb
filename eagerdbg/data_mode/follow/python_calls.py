"""Calls the Python code of a stage's function on the wanted element, for the user to step through."""

import bdb
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg._python import frames, notices
from eagerdbg._python.patches import Patches
from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, calls, codec
from eagerdbg._tf.data.calls import CallSite
from eagerdbg._tf.data.codec import Codec
from eagerdbg.data_mode.eager.frozen_names import Frozen
from eagerdbg.data_mode.eager.function import run_for
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.errors import OutputSpecError
from eagerdbg.trace import tags

__tracebackhide__ = True

#: Takes a heading and a function without arguments, and stops at the first line of the user's that this runs.
CallInDebugger = Callable[[str, Callable[[], Any]], Any]
_frozen = weakref.WeakKeyDictionary[CallSite, Frozen]()


def freeze(site: CallSite) -> None:
    """To be called as the stage is built, when the names that its function reads are as its graph has them."""
    if site.function is not None and site not in _frozen:
        _frozen[site] = Frozen(site.function)


def _is_users(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(getattr(function, "python_function", function))
    methods: tuple[Any, ...] = (function, getattr(function, "call", None), type(function).__call__)
    codes = [method.__code__ for method in methods if hasattr(method, "__code__")]
    return any(frames.is_users_code(code.co_filename) for code in codes)


def step_through(debugger: CallInDebugger, stage: Stage, seen: Seen) -> Tensors | None:
    site = stage.call.site
    if seen.structure is None or not _is_users(site.function):
        return None
    label = stage.label
    frozen = _frozen.get(site) or Frozen(site.function)
    call = functools.partial(frozen.call, Codec(seen.structure).arguments(seen.tensors), {})
    stage_call = label.stage_call(None, tags.source("file", file=seen.source.encode(errors="surrogateescape")))
    try:
        with Patches() as patches:
            patches.on_undo(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            result = run_for(label, stage_call, False, debugger, f"{seen.source} in {label.brief}", call)
    except bdb.BdbQuit:
        raise
    except Exception as error:
        notices.notice(f"run as Python, {label.name} raises {messages.first_line(error)}; its graph is run next")
        return None
    if stage.opens_datasets:
        return None
    structure = stage.result_spec or calls.structure_of(stage.variant)
    try:
        return Codec(structure).pack(codec.as_returned(result))
    except OutputSpecError:
        return None
