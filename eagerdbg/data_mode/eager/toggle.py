"""The switch of debug mode."""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from eagerdbg._python import frames, notices
from eagerdbg._python.patches import Patches, SharedPatches
from eagerdbg._tf import context_handle
from eagerdbg._tf.data import (
    Dataset,
    Tensors,
    callbacks,
    construction,
    datasets,
    distribution,
    interrupts,
    plain_pipelines,
    saved_models,
    seeds,
    side_effects,
    tensor_arrays,
)
from eagerdbg._tf.data.function_requests import leave_tracing_to
from eagerdbg._tf.ops import functions, pause
from eagerdbg.data_mode.eager import dispatch, frozen_names, function, graph_pulls, seeded_draws
from eagerdbg.data_mode.eager.builder import Builder
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.mode import mode
from eagerdbg.errors import UsageError
from eagerdbg.op_callbacks import stream
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.op_callbacks.recording import layer_lines
from eagerdbg.op_callbacks.thread_state import this_thread


def is_enabled() -> bool:
    return mode.enabled


def _in_stage() -> bool:
    return this_thread.stage_call is not None


def _debugging() -> bool:
    return mode.enabled or _in_stage() or dispatch.current() is not dispatch.COMPILED


def _iterating_plain(dataset: Dataset) -> None:
    if mode.enabled and not pause.state.paused:
        findings.built_earlier(dataset)


def _service_runs_locally() -> None:
    file, line = frames.user_line()
    notices.notice(f"in debug mode, the tf.data service stage at {file}:{line} runs locally, in this process")


def _with_own_exceptions(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A compiled consumer reports a stage's exception as a TensorFlow error; raise the exception itself."""
    __tracebackhide__ = True
    try:
        return run(*args, **kwargs)
    except tf.errors.OpError as error:
        failure = dispatch.failures.claim(error)
        dispatch.failures.take(tuple(dispatch.COMPILED.failed))
        dispatch.COMPILED.failed.clear()
        if failure is None:
            raise
    dispatch.reraise(failure)


def _as_py_function(body: Callable[..., Any]) -> Callable[..., Any]:
    return seeded_draws.outside_plan(frozen_names.thawed(body))


def _show_python_op(op_type: str, inputs: Tensors, outputs: Tensors, started: float) -> None:
    if stream.listeners:
        stream.observe(op_type, inputs, (), outputs, started=started)


def _install(patches: Patches) -> None:
    builder = Builder(_debugging)
    plain_pipelines.hooks.hold(patches)
    construction.install(patches, builder)
    datasets.build_unique_on_both_sides(patches)
    leave_tracing_to(patches, builder.prepare_function, builder.wants_functions)
    datasets.watch_plain_iteration(patches, _iterating_plain)
    datasets.index_plainly(patches, lambda debug: findings.fetched_by_index(debug.label))
    distribution.keep_strategies_local(patches, _iterating_plain)
    distribution.keep_service_local(patches, _debugging, _service_runs_locally)
    callbacks.survive_interrupts(patches)
    context_handle.hooks.hold(patches)
    interrupts.pass_shapes_as_lists(patches)
    saved_models.keep_callbacks_out(patches, findings.saved_with_callbacks)
    tensor_arrays.keep_items_after_reads(patches, _in_stage)
    side_effects.inline_py_functions(patches, _in_stage, _as_py_function, _show_python_op)
    side_effects.mute_tf_print(patches)
    seeds.supply_op_seeds(patches, function.next_op_seed)
    seeded_draws.install(patches)
    functions.around_compiled_calls(patches, _with_own_exceptions)
    python_body.hooks.hold(patches)
    # A model is often built in debug mode before its recording begins.
    layer_lines.hooks.hold(patches)
    graph_pulls.install(patches)
    patches.on_undo(dispatch.hand_offs.helpers.dismiss)


_hooks = SharedPatches(_install)


def seed_everything(seed: int) -> None:
    mode.seeding.undo()
    seeds.seed_everything(seed, mode.seeding)
    mode.seeding.set(mode, "own_seed", seed)


def enable(seed: int | None = None, strict: bool = False) -> None:
    if not tf.executing_eagerly():
        raise ValueError("debug mode needs eager execution: enable it outside any tf.function or tf.Graph")
    try:
        seed = None if seed is None else operator.index(seed)
    except TypeError:
        raise UsageError(f"seed must be an integer or None, not {seed!r}") from None
    with mode.lock:
        if not mode.enabled:
            mode.switch_on(_hooks)
            findings.start_afresh()
        mode.strict = strict
        if seed is not None and seed != mode.own_seed:
            seed_everything(seed)


def hold_while_on(hooks: SharedPatches) -> None:
    hooks.hold(mode.patches)


def disable() -> None:
    with mode.lock:
        mode.enabled = False
        mode.strict = False
        mode.seeding.undo()
        mode.patches.undo()


@contextlib.contextmanager
def debug_mode(seed: int | None = None, strict: bool = False) -> Iterator[None]:
    """With `strict`, a function that cannot be traced raises, and errors have the types that they have without."""
    was_enabled = mode.enabled
    outer_seed = mode.own_seed
    was_strict = mode.strict
    enable(seed, strict)
    try:
        yield
    finally:
        mode.strict = was_strict
        if not was_enabled:
            disable()
        elif outer_seed is None and seed is not None:
            mode.seeding.undo()
