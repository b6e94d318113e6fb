"""Guards the step function of a custom training loop."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._python.patches import Patches
from eagerdbg.errors import UsageError
from eagerdbg.guard.entry.session import Session
from eagerdbg.guard.entry.watch import State, Watch
from eagerdbg.guard.options import Options
from eagerdbg.guard.step import scores
from eagerdbg.guard.step.scores import Scores
from eagerdbg.op_callbacks.functions import python_body
from eagerdbg.trace.settings import Functions
from eagerdbg.training import variables

__tracebackhide__ = True


def _is_compiled(step: object) -> bool:
    runs_its_body = tf.config.functions_run_eagerly() or python_body.wanted_functions() is Functions.OP_BY_OP
    return isinstance(step, tf.types.experimental.Callable) and not runs_its_body


def _values_in(arguments: Any) -> list[Any]:
    parts = tf.nest.flatten(arguments, expand_composites=True)
    return [part for part in parts if isinstance(part, tf.Tensor | np.ndarray | np.generic | int | float)]


def _end(session: Session) -> None:
    session.end(getattr(sys, "last_value", None))


class _GuardedStep:
    """A loop has no last step that we could know of, so each call is checked in full, and nothing stays patched."""

    def __init__(self, step: Callable[..., Any], state: Any, options: Options) -> None:
        self._step = step
        self._watch = Watch(options)
        self._watch.session.checks_each_step = True
        weakref.finalize(self, _end, self._watch.session)
        if state is not None:
            list(variables.handles_of(state))
            self._watch.session.extra_state = lambda: list(variables.handles_of(state))
        #: Whether it is Python around a compiled step, whose other ops are not worth holding.
        self._wraps_compiled_step = False
        self._last_scores: list[Any] = []

    def _stand_in(self, result: Any) -> Any:
        """For the single numbers that a dropped step gives, those of the step before."""
        earlier = iter(self._last_scores)

        def replaced(part: Any) -> Any:
            zero = tf.zeros_like(part) if tf.is_tensor(part) and scores.is_score(part) else 0.0
            return next(earlier, zero) if scores.is_score(part) else part

        return tf.nest.map_structure(replaced, result)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            raise UsageError("call a guarded step from Python: put guard around the tf.function, not inside it")
        watch = self._watch
        calls = self._watch.compiled_calls
        watch.session.monitor.after_step()
        with Patches() as patches:
            watch.take_over(patches)
            if _is_compiled(self._step):
                watch.state = State.EXPECTING_STEP
            elif not self._wraps_compiled_step:
                eager = watch.eager.start()
                eager.wants_functions = True
                eager.about_to_write(watch.session.extra_state())
            result = self._step(*args, **kwargs)
            self._wraps_compiled_step = watch.compiled_calls > calls and not _is_compiled(self._step)
            if self._wraps_compiled_step:  # Its Python may have written to the variables since.
                watch.work(watch.compiled.check)
            if watch.eager.step is not None:
                loss = Scores.of(result).likely_loss()
                given = _values_in((args, kwargs))
                if watch.work(watch.eager.judge, watch.eager.step, loss, given):
                    return self._stand_in(result)
                self._last_scores = list(filter(scores.is_score, tf.nest.flatten(result)))
        return result


def guarded(step: Callable[..., Any], state: Any, options: Options) -> Callable[..., Any]:
    if not callable(step):
        raise UsageError(f"guard takes the step function, not {step!r}")
    call = _GuardedStep(step, state, options)

    def guarded_step(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    return functools.update_wrapper(guarded_step, step, updated=())
