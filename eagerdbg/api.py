"""The public functions. TensorFlow is imported by the first one that needs it."""

import contextlib
import os
from collections.abc import Callable, Container, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from eagerdbg.analysis.checks import diagnosis
from eagerdbg.analysis.differences import runs
from eagerdbg.analysis.differences.result import Diff
from eagerdbg.analysis.why import root_cause
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.replay import saving
from eagerdbg.trace import folders, loader, settings
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.op_filter import OpFilter
from eagerdbg.trace.records import Element, Op, Tensor
from eagerdbg.trace.trace import Trace

if TYPE_CHECKING:
    from eagerdbg.debugger.breakpoints import Breakpoint
    from eagerdbg.debugger.matchers import What
    from eagerdbg.op_callbacks.recording.run import Recording
    from eagerdbg.trace.check_report import CheckReport
    from eagerdbg.trace.journey import Journey

F = TypeVar("F", bound=Callable[..., Any])


def enable_debug_mode(seed: int | None = None) -> None:
    """Make the tf.data pipelines built from now on sequential, with their functions run eagerly.

    `seed` seeds TensorFlow, NumPy and `random` until the mode is switched off. Raises ValueError in graph mode.
    """
    from eagerdbg.data_mode.eager import toggle
    from eagerdbg.debugger import pdb_hooks

    was_enabled = toggle.is_enabled()
    toggle.enable(seed)
    if not was_enabled:
        toggle.hold_while_on(pdb_hooks.hooks)


def disable_debug_mode() -> None:
    """Build pipelines as usual again. Those built in debug mode stay debugged."""
    from eagerdbg.data_mode.eager import toggle

    toggle.disable()


def is_debug_mode_enabled() -> bool:
    from eagerdbg.data_mode.eager import toggle

    return toggle.is_enabled()


@contextlib.contextmanager
def debug_mode(seed: int | None = None) -> Iterator[None]:
    """Debug mode for one `with` block."""
    from eagerdbg.data_mode.eager import toggle
    from eagerdbg.debugger import pdb_hooks

    with toggle.debug_mode(seed), pdb_hooks.hooks:
        yield


def current_element() -> Element | None:
    """Inside a tf.data function in debug mode, the element that it is working on; anywhere else, None."""
    from eagerdbg.op_callbacks.thread_state import this_thread

    stage_call = this_thread.stage_call
    return None if stage_call is None else stage_call.element()


def output_spec(spec: Any) -> Callable[[F], F]:
    """State what a tf.data function returns, for when it cannot be traced. That saves the call on a sample."""
    from eagerdbg.data_mode.eager import output_specs

    return output_specs.spec_decorator(spec)


def check_dataset(build: Callable[[], Any], limit: int | None = None, quiet: bool = False) -> "CheckReport":
    """Walk the dataset that `build()` returns, and report every element and stage that is wrong.

    `limit` bounds the elements taken. `quiet` turns off the progress bar and the printed report.
    """
    from eagerdbg.data_mode.check import walk
    from eagerdbg.views import check_view, terminal

    with debug_mode(), check_view.live(shown=not quiet) as listener:
        report = walk.check(build, limit, listener)
    if not quiet:
        terminal.show(check_view.view(report))
    return report


def follow(dataset: Any, what: "str | os.PathLike[str]") -> "Journey":
    """Show one element after each stage of a dataset. The result prints as a table, and has pictures in a notebook.

    `what` is a file's name or its end, "FILE:N" for a line (from 1) or a record (from 0), or "row:N".
    """
    from eagerdbg.data_mode.follow import journeys

    return journeys.of_dataset(dataset, what)


def record(
    dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR,
    mode: str = "health",
    *,
    op_type: str | None = None,
    name: str | None = None,
    dtype: str | None = None,
    steps: Container[int] | int | None = None,
    watch_fn: settings.WatchFn | None = None,
    functions: str = "traced",
    max_bytes: int | None = settings.DEFAULT_MAX_BYTES,
) -> "Recording":
    """Record eager ops in a new folder under `dump_dir`, as a context manager, a decorator, or with `.start()`.

    Args:
        mode: "ops" keeps what ran, "health" adds statistics of each tensor, "full" adds the values.
        op_type, name, dtype: regular expressions that an op has to match from the start to be recorded.
        steps: the steps to record, such as `range(100, 110)`, or a number N for every Nth.
        watch_fn: given a step, returns None to skip it, a mode, or a dict of mode and filters.
        functions: how to see inside a tf.function. "traced" runs the graph that TensorFlow traced op by op,
            "op_by_op" runs its Python body eagerly, and "opaque" keeps it compiled.
        max_bytes: at this size the trace drops its oldest ops. It keeps its end, and the ops around a fault.
    """
    from eagerdbg.debugger import pdb_hooks

    if callable(dump_dir):  # Written as `@eagerdbg.record`, without parentheses.
        return record()(dump_dir)
    chosen = settings.Settings(OpFilter(mode, op_type, name, dtype), steps, watch_fn, functions, max_bytes)
    return pdb_hooks.DebuggedRecording(os.fspath(dump_dir), chosen)


def load(path: folders.PathLike = folders.DEFAULT_DUMP_DIR) -> Trace:
    """Open a run's folder, or the newest run in a dump directory."""
    return loader.open_trace(path)


def _as_trace(trace: Trace | folders.PathLike) -> Trace:
    return trace if isinstance(trace, Trace) else load(trace)


def why(trace: Trace | folders.PathLike = folders.DEFAULT_DUMP_DIR, tensor: Tensor | str | None = None) -> Finding:
    """Find the op that made the NaN or infinity that mattered, or that raised the error that ended the run.

    With `tensor`, start from that tensor; a name stands for its first occurrence that is not finite.
    """
    return root_cause.why(_as_trace(trace), tensor)


def diagnose(trace: Trace | folders.PathLike = folders.DEFAULT_DUMP_DIR) -> diagnosis.Diagnosis:
    """List the faults of a run that raise nothing and make no NaN, with what could not be checked."""
    return diagnosis.diagnose(_as_trace(trace))


def diff(
    a: Trace | folders.PathLike, b: Trace | folders.PathLike, rtol: float | None = None, atol: float | None = None
) -> Diff:
    """Find the first place where two runs part. Numbers within `atol + rtol * |a|` count as equal.

    The tolerances default to 1e-5 and 1e-8, with the rounding of a dtype that only one run has on top.
    """
    return runs.diff(_as_trace(a), _as_trace(b), rtol, atol)


def compare(a: Any, b: Any, *inputs: Any, rtol: float | None = None, atol: float | None = None) -> Diff:
    """Run two models on the same inputs, and find the first layer at which they part.

    Each is a callable, or the path of a .keras file, a SavedModel or a .tflite file. Without `inputs`, both get a
    seeded one. Without a tolerance, values agree if the rounding of their dtypes explains how far they are apart.
    """
    from eagerdbg.comparison import trials

    return trials.compare(a, b, inputs, rtol, atol)


def break_on(
    what: "What",
    action: Callable[[Op], object] | None = None,
    *,
    step: Container[int] | int | None = None,
    element: Container[int] | int | str | None = None,
) -> "Breakpoint":
    """Stop after each op that matches, as a context manager, a decorator, or with `.start()`.

    Args:
        what: an op type, a pattern for names and layers, a tensor filter, a function of the op, or a list of these.
        action: called with the op, in place of opening the debugger.
        step: only in this step, or in these. In the others, tf.functions stay compiled.
        element: only for the dataset element at this position, or from a source whose description has this text.
    """
    from eagerdbg.debugger import pdb_hooks, stops

    return pdb_hooks.DebuggedBreakpoint(what, stops.stop_at if action is None else action, step, element)


def guard(
    step: F,
    state: Any = None,
    dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR,
    on_fault: str = "raise",
    spike: float | None = None,
) -> F:
    """Wrap a training step so that it raises NonFiniteError, with the cause, when it goes non-finite.

    The step's own variables are guarded; `state` may add models, optimizers, metrics, variables and random generators.
    For `on_fault` and `spike`, see `enable_guard`.
    """
    from eagerdbg.guard import options
    from eagerdbg.guard.entry import step_function

    return cast(F, step_function.guarded(step, state, options.Options.of(saving, dump_dir, on_fault, spike)))


def enable_guard(
    dump_dir: folders.PathLike = folders.DEFAULT_DUMP_DIR, on_fault: str = "raise", spike: float | None = None
) -> None:
    """Guard all training from here on, as `eagerdbg run --guard` does. Call it before the datasets are built.

    Args:
        on_fault: "raise" ends training with NonFiniteError; "skip" drops the faulty batch and trains on.
        spike: a loss above this many times its recent level is a fault too.
    """
    from eagerdbg.guard import options
    from eagerdbg.guard.entry import program

    program.guard.enable(options.Options.of(saving, dump_dir, on_fault, spike))


def disable_guard() -> None:
    """Check the last steps, say how many were guarded, and undo `enable_guard`."""
    from eagerdbg.guard.entry import program

    program.guard.disable()


def replay(path: folders.PathLike = folders.DEFAULT_DUMP_DIR, *, trust: bool = False) -> Finding:
    """Run the step that a guard has saved, op by op, from its folder alone. Its trace becomes the newest run here.

    Unless `trust`, raises TraceError for a graph with an op that is not known to be harmless.
    """
    from eagerdbg.replay import archive, reader, rerun

    saved = reader.load(archive.find(path), trust)
    return rerun.replay(saved, DumpDir.of(folders.DEFAULT_DUMP_DIR)).finding
