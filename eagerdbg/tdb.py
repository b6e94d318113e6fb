"""Stepping and live plots for notebooks, with the verbs of the TensorDebugger (TDB) project."""

import atexit
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf.ops import functions
from eagerdbg.data_mode.pipeline.label import name_of
from eagerdbg.errors import UsageError
from eagerdbg.stepping import plots, python_ops
from eagerdbg.stepping.eager import THREAD_NAME, EagerSession
from eagerdbg.stepping.graph import GraphSession
from eagerdbg.stepping.outcomes import FINISHED, PAUSED, Outcome
from eagerdbg.stepping.ready_plots import activation_histograms, gradient_sizes, loss_curve, weight_histograms

__all__ = [
    "FINISHED", "PAUSED", "activation_histograms", "c", "debug", "get_exe_queue", "get_value", "gradient_sizes",
    "loss_curve", "plot_op", "python_op", "reset", "s", "weight_histograms",
]  # fmt: skip
__tracebackhide__ = True

Session = EagerSession | GraphSession


def _refuse_from_inside() -> None:
    if threading.current_thread().name == THREAD_NAME:
        raise UsageError("a function that tdb is stepping through cannot itself call debug(), c(), s() or reset()")


class _Current:
    """The one session that the verbs act on."""

    _session: Session | None = None

    def replace(self, new: Session | None = None) -> None:
        _refuse_from_inside()
        old = self._session
        self._session = None
        atexit.unregister(self.replace)
        if old is not None:
            old.close()
        if new is not None:
            self._session = new
            atexit.register(self.replace)

    def session(self, verb: str) -> Session:
        if self._session is None:
            raise UsageError(f"{verb}() needs something to debug; start with tdb.debug(...)")
        return self._session


_current = _Current()


def _advance(verb: str) -> Outcome:
    _refuse_from_inside()
    session = _current.session(verb)
    if session.ended:
        raise UsageError(f"{verb}() has nothing left to run, as {session.ended}; start again with tdb.debug(...)")
    return session.advance(one_op=verb == "s")


def debug(
    evals: Any,
    feed_dict: Mapping[Any, Any] | None = None,
    breakpoints: Any = None,
    break_immediately: bool = False,
    session: Any = None,
    args: Sequence[Any] = (),
) -> Outcome:
    """Run up to the first breakpoint, giving ("PAUSED", None), or to the end, giving ("FINISHED", [results]).

    `evals` is a function to call with `args`, whose `breakpoints` are as for `eagerdbg.break_on` and pause after the
    op. Or it lists tensors and nodes of a graph, whose `breakpoints` are nodes and pause before them.
    """
    evals = list(evals) if isinstance(evals, list | tuple) else [evals]
    if not isinstance(args, list | tuple):
        raise UsageError(f"args must be a tuple of the function's arguments, not {type(args).__name__}")
    if evals and all(map(callable, evals)):
        if feed_dict or session is not None:
            raise UsageError("feed_dict and session are for graphs; a function gets its arguments from args")
        new: Session = EagerSession(evals, args, breakpoints)
    elif any(tf.is_tensor(each) and not tf.is_symbolic_tensor(each) and not hasattr(each, "assign") for each in evals):
        raise UsageError("an eager tensor has been computed already; give debug() a function that computes it")
    elif args:
        raise UsageError("args is for a function; a graph gets its inputs from feed_dict")
    else:
        new = GraphSession(evals, feed_dict or {}, breakpoints, session, paused=break_immediately)
    _current.replace(new)
    return (PAUSED, None) if break_immediately else c()


def c() -> Outcome:
    """Continue to the next breakpoint, or to the end."""
    return _advance("c")


def s() -> Outcome:
    """Run one op, giving ("PAUSED", its value), or ("FINISHED", [results]) at the end."""
    return _advance("s")


def get_value(node: Any) -> Any:
    """The NumPy value of a tensor, or of an op by its name. In a graph, None for a node that has not run."""
    return _current.session("get_value").value(node)


def get_exe_queue() -> list[str]:
    """The names of the ops that are still to run, in order."""
    return list(_current.session("get_exe_queue").queue())


def reset() -> None:
    """Abandon what is being debugged, show each plot's last figure, and give every function a new `ctx`."""
    _current.replace()
    python_ops.forget_contexts()
    plots.all_plots.named.clear()  # New plots may have the files of these.
    plots.all_plots.flush()


def python_op(fn: Callable[..., Any], inputs: Any = None, outputs: Any = None, name: str | None = None) -> Any:
    """Call `fn(ctx, *values)` on the NumPy values of `inputs`: now in eager code, and in a graph when the node runs.

    `outputs` has a dtype, a tf.TensorSpec or a placeholder for each result, and the tensors come back in that
    structure. `ctx` keeps its attributes between the calls of one function, or of one `name`.
    """
    return python_ops.apply(fn, functools.partial(fn, python_ops.context_for(fn, name)), inputs, outputs, name)


def plot_op(fn: Callable[..., Any], inputs: Any = None, name: str | None = None) -> Any:
    """As `python_op`, for a function that draws with matplotlib. Its figure is shown at most once a second.

    `fn` draws with pyplot, returns a figure, or returns a function that draws on the figure that it is given.
    """
    context = python_ops.context_for(fn, name)
    plot = plots.plot_for(context, name or name_of(fn))
    return python_ops.apply(
        fn, lambda *values: plot.update(functools.partial(fn, context, *values)), inputs, None, name
    )


# AutoGraph would rewrite these, and all that they call, when a tf.function uses them.
functions.keep_from_autograph(python_op, plot_op)
