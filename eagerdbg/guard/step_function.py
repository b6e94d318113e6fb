"""Guards the step function of a custom training loop."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from eagerdbg.errors import UsageError
from eagerdbg.guard.window import Step, Window, loss_is_finite
from eagerdbg.trace import folders
from eagerdbg.training.steps import StepCounter
from eagerdbg.training.variables import Snapshot, State

__tracebackhide__ = True

_ITERATORS = tf.data.Iterator, tf.distribute.DistributedIterator


def guarded(step: Callable[..., Any], owners: Any, dump_dir: folders.PathLike) -> Callable[..., Any]:
    """A loop has no last step that we could know of, so each step is a window of its own."""
    if not callable(step):
        raise UsageError(f"guard takes the step function, not {step!r}")
    state, counter = State(owners), StepCounter()

    def guarded_step(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            raise UsageError("call a guarded step from Python: put guard around the tf.function, not inside it")
        if any(isinstance(argument, _ITERATORS) for argument in (*args, *kwargs.values())):
            raise UsageError("a guarded step must be given its batch: one taken from an iterator cannot be replayed")
        state.refresh(exempt_new=True)
        window = Window(state, counter.step)
        counter.next_step()
        window.steps.append(Step((args, kwargs), functools.partial(step, *args, **kwargs)))
        result = step(*args, **kwargs)
        made = state.refresh()
        if loss_is_finite(result) and state.is_finite():
            return result
        # What this very step made had no earlier value. For an optimizer's slots and counters, zero was it.
        slots = [variable for variable in made if variable.name.startswith(_optimizer_scopes(owners))]
        window.start = Snapshot([*window.start.variables, *slots], [*window.start.values, *map(tf.zeros_like, slots)])
        raise window.explain(dump_dir, search=False)

    return functools.update_wrapper(guarded_step, step, updated=())


def _optimizer_scopes(owners: Any) -> tuple[str, ...]:
    optimizers = [owner for owner in tf.nest.flatten(owners) if hasattr(owner, "apply_gradients")]
    return tuple(f"{each.name}/" for owner in optimizers for each in (owner, getattr(owner, "inner_optimizer", owner)))
