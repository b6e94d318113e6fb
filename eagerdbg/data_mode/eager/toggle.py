"""The switch of debug mode."""

import contextlib
import operator
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python import frames, notices
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf.data import callbacks, construction, distribution, seeds, side_effects
from eagerdbg._tf.ops import functions, pause
from eagerdbg.data_mode.eager import findings, frozen_names, function, ordering, output_specs, pulling, undebugged
from eagerdbg.data_mode.eager.builder import Builder
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.thread_state import this_thread

_enabled = False
_lock = threading.RLock()
_mode, _seeding = Patches(), Patches()


def is_enabled() -> bool:
    return _enabled


def _in_stage() -> bool:
    return this_thread.stage_call is not None


def _debugging() -> bool:
    return _enabled or _in_stage() or pulling.current() is not pulling.COMPILED


def _iterating_plain(dataset: Any) -> None:
    if _enabled and not pause.state.paused:
        undebugged.warn_if_built_earlier(dataset)


def _service_runs_locally() -> None:
    file, line = frames.user_line()
    notices.notice(f"in debug mode, the tf.data service stage at {file}:{line} runs locally, in this process")


def _with_own_exceptions(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A compiled consumer reports a stage's exception as a TensorFlow error; raise the exception itself."""
    __tracebackhide__ = True
    try:
        return run(*args, **kwargs)
    except tf.errors.OpError as error:
        failure = pulling.claim(error)
        if failure is None:
            raise
    pulling.reraise(failure)


def _install(patches: Patches) -> None:
    construction.install(patches, Builder(_debugging))
    construction.watch_plain_iteration(patches, _iterating_plain)
    construction.index_plainly(patches, ordering.warn_of_random_access)
    distribution.keep_strategies_local(patches, _iterating_plain)
    distribution.keep_service_local(patches, _debugging, _service_runs_locally)
    callbacks.survive_interrupts(patches)
    side_effects.inline_py_functions(patches, _in_stage, frozen_names.thawed)
    side_effects.mute_tf_print(patches)
    seeds.supply_op_seeds(patches, function.next_op_seed)
    functions.around_compiled_calls(patches, _with_own_exceptions)
    python_body.hooks.hold(patches)
    patches.on_undo(pulling.helpers.dismiss)


_hooks = SharedPatches(_install)


def _keep_hooks() -> AbstractContextManager[Any] | None:
    return None if _enabled else _hooks


pulling.keep_hooks = _keep_hooks


def seed_everything(seed: int) -> None:
    """Keras takes its default seeds from Python's generator, and its file listings from NumPy's."""
    _seeding.undo()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    _seeding.on_undo(lambda: (random.setstate(python_state), np.random.set_state(numpy_state)))
    random.seed(seed)
    np.random.seed(seed % 2**32)
    seeds.set_global_seed(seed, _seeding)
    _seeding.set(output_specs, "own_seed", seed)


def enable(seed: int | None = None) -> None:
    global _enabled
    if not tf.executing_eagerly():
        raise ValueError("debug mode needs eager execution: enable it outside any tf.function or tf.Graph")
    try:
        seed = None if seed is None else operator.index(seed)
    except TypeError:
        raise UsageError(f"seed must be an integer or None, not {seed!r}") from None
    with _lock:
        if not _enabled:
            _hooks.hold(_mode)
            findings.start_afresh()
            _mode.on_undo(output_specs.inner_specs.clear)
            _enabled = True
        if seed is not None and seed != output_specs.own_seed:
            seed_everything(seed)


def hold_while_on(hooks: SharedPatches) -> None:
    hooks.hold(_mode)


def disable() -> None:
    global _enabled
    with _lock:
        _enabled = False
        _seeding.undo()
        _mode.undo()


@contextlib.contextmanager
def debug_mode(seed: int | None = None) -> Iterator[None]:
    was_enabled, outer_seed = _enabled, output_specs.own_seed
    enable(seed)
    try:
        yield
    finally:
        if not was_enabled:
            disable()
        elif outer_seed is None and seed is not None:
            _seeding.undo()
