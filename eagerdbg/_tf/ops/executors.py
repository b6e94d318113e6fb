"""Deals with asynchronous execution, where an op returns before it has run."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core

from eagerdbg._python.patches import Patches

__tracebackhide__ = True


@contextlib.contextmanager
def _executor() -> Iterator[object]:
    # The context's own wrapper waits when it is freed, and prints any error that this brings to light.
    executor = pywrap_tfe.TFE_ContextGetExecutorForThread(context.context()._handle)
    try:
        yield executor
    finally:
        pywrap_tfe.TFE_DeleteExecutor(executor)


def _wait_if_asynchronous() -> bool:
    """Asking for a tensor's shape waits too, but holds the GIL, which a failing op needs to word its error."""
    with _executor() as executor:
        is_asynchronous: bool = pywrap_tfe.TFE_ExecutorIsAsync(executor)
        if is_asynchronous:
            pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes(executor)
        return is_asynchronous


def _as_the_op_had_it(error: tf.errors.OpError) -> tf.errors.OpError:
    """The executor adds words of its own, which the error of the op's output does not have."""
    error._message = error.message.partition("\n\tEncountered when executing an operation")[0]
    return error


def late_error() -> tf.errors.OpError | None:
    """Wait for the op that has just returned, and give its error. The program still gets that in its time."""
    try:
        _wait_if_asynchronous()
    except core._NotOkStatusException as status:
        return _as_the_op_had_it(core._status_to_exception(status))
    except tf.errors.OpError as error:
        return _as_the_op_had_it(error)
    return None


class Asynchrony:
    """Knows whether any op can be asynchronous, as asking TensorFlow after each takes several microseconds."""

    def __init__(self, patches: Patches) -> None:
        self.is_possible = False
        patches.wrap(pywrap_tfe, "TFE_ContextSetExecutorForThread", self._set_executor)

    def _set_executor(self, original: Callable[[object, object], None], handle: object, executor: object) -> None:
        self.is_possible |= pywrap_tfe.TFE_ExecutorIsAsync(executor)
        original(handle, executor)

    def look_at_this_thread(self) -> None:
        """Before its first op, as it may have had its executor for longer than we have watched."""
        context.ensure_initialized()
        with _executor() as executor:
            self.is_possible |= pywrap_tfe.TFE_ExecutorIsAsync(executor)


def synchronous() -> AbstractContextManager[None]:
    """Inside, an op raises its own error, and so does not fail the ops that follow."""
    return context.execution_mode(context.SYNC) if _wait_if_asynchronous() else contextlib.nullcontext()
