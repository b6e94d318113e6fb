"""Deals with asynchronous execution, where an op returns before it has run."""

import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core

from eagerdbg._tf.ops.tensors import shape_of
from eagerdbg._tf.types import TfTensor

__tracebackhide__ = True


@contextlib.contextmanager
def _executor() -> Iterator[Any]:
    """The context's own wrapper waits when it is freed, and prints any error that this brings to light."""
    handle = pywrap_tfe.TFE_ContextGetExecutorForThread(context.context()._handle)
    try:
        yield handle
    finally:
        pywrap_tfe.TFE_DeleteExecutor(handle)


def late_error(outputs: Sequence[TfTensor]) -> tf.errors.OpError | None:
    """Wait for the op that has just returned these, and give its error. The program still gets that in its time."""
    try:
        if outputs:
            shape_of(outputs[0])
        else:
            with _executor() as executor:
                if pywrap_tfe.TFE_ExecutorIsAsync(executor):
                    pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes(executor)
    except core._NotOkStatusException as status:
        return core._status_to_exception(status)
    except tf.errors.OpError as error:
        return error
    return None


def synchronous() -> AbstractContextManager[None]:
    """Inside, an op raises its own error, and so does not fail the ops that follow."""
    with _executor() as executor:
        if not pywrap_tfe.TFE_ExecutorIsAsync(executor):
            return contextlib.nullcontext()
        pywrap_tfe.TFE_ExecutorWaitForAllPendingNodes(executor)
    return context.execution_mode(context.SYNC)
