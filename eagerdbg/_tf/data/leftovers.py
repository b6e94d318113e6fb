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


class _LastAtExit:
    """`atexit` lets go of the arguments of its handlers once all have run. The program's own may save an iterator."""

    is_registered = False

    def __init__(self, kept: object) -> None:
        self._kept = kept
        self._pid = os.getpid()

    def __del__(self) -> None:
        for each in gc.get_objects() if os.getpid() == self._pid else ():
            # `isinstance` would wake up a lazy module or a proxy.
            if issubclass(type(each), iterator_ops.OwnedIterator):
                with pause.paused(), contextlib.suppress(tf.errors.OpError):
                    _end(each)


def end_all_at_exit(kept: BaseException | None = None) -> None:
    """Until then `kept` stays alive, and so do the iterators in its frames."""
    if kept is not None or not _LastAtExit.is_registered:
        _LastAtExit.is_registered = True
        atexit.register(lambda last: None, _LastAtExit(kept))
