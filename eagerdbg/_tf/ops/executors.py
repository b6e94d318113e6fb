"""Deals with asynchronous execution, where an op returns before it has run."""

import contextlib
from contextlib import AbstractContextManager

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core

__tracebackhide__ = True


def _wait_if_asynchronous() -> bool:
    """Asking for a tensor's shape waits too, but holds the GIL, which a failing op needs to word its error."""
    # The context's own wrapper waits when it is freed, and prints any error that this brings to light.
    executor = pywrap_tfe.TFE_ContextGetExecutorForThread(context.context()._handle)
    try:
        is_asynchronous: bool = pywrap_tfe.TFE_ExecutorIsAsync(executor)
        if is_asynchronous:
            pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes(executor)
        return is_asynchronous
    finally:
        pywrap_tfe.TFE_DeleteExecutor(executor)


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


def synchronous() -> AbstractContextManager[None]:
    """Inside, an op raises its own error, and so does not fail the ops that follow."""
    return context.execution_mode(context.SYNC) if _wait_if_asynchronous() else contextlib.nullcontext()
