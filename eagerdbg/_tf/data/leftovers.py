"""Ends the pipelines that a program leaves in the middle, because we have stopped it.

Python holds its interpreter lock while it frees an iterator. That waits for the calls under way, and a `py_function`
among them waits for the lock, so the process would never exit. An op frees a pipeline without the lock.
"""

import atexit
import contextlib
import gc
import os

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops

from eagerdbg._tf.ops import pause, tensors


def _end(iterator: iterator_ops.OwnedIterator) -> None:
    dataset = vars(iterator).get("_dataset")
    handle = vars(iterator).get("_iterator_resource")
    if dataset is not None and isinstance(handle, tensors.EagerTensor):
        types = {"output_types": iterator._flat_output_types, "output_shapes": iterator._flat_output_shapes}
        with tf.device(handle.device):
            nothing = tf.raw_ops.TakeDataset(input_dataset=dataset._variant_tensor, count=0, **types)
            tf.raw_ops.MakeIterator(dataset=nothing, iterator=handle)


def end_all() -> None:
    """No iterator that exists has an element left after this."""
    for each in gc.get_objects():
        # `isinstance` would wake up a lazy module or a proxy.
        if issubclass(type(each), iterator_ops.OwnedIterator):
            with pause.paused(), contextlib.suppress(tf.errors.OpError):
                _end(each)


def _end_all_of(pid: int) -> None:
    if os.getpid() == pid:
        end_all()


def end_all_at_exit() -> None:
    atexit.unregister(_end_all_of)
    atexit.register(_end_all_of, os.getpid())
