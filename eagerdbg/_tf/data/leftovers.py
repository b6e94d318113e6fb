"""Ends the pipelines that a program leaves in the middle, because we have stopped it.

Python holds its interpreter lock while it frees an iterator. That waits for the calls under way, and a `py_function`
among them waits for the lock, so the process would never exit. An op frees a pipeline without the lock.
"""

import atexit
import contextlib
import gc
import os
import weakref

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops

from eagerdbg._tf.data import Variant
from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import Handle

_opened: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


def note_opened(iterator: Handle, dataset: Variant) -> None:
    """The guard may hold a handle for longer than the program holds its iterator."""
    if isinstance(iterator, tensors.EagerTensor):
        iterator._eagerdbg_dataset = dataset
        _opened[id(iterator)] = iterator


def _end_all() -> None:
    for each in gc.get_objects():
        # `isinstance` would wake up a lazy module or a proxy.
        if issubclass(type(each), iterator_ops.OwnedIterator) and {"_dataset", "_iterator_resource"} <= set(vars(each)):
            note_opened(each._iterator_resource, each._dataset._variant_tensor)
    for iterator in list(_opened.values()):
        with pause.paused(), tf.device(iterator.device), contextlib.suppress(tf.errors.OpError):
            # The kernel takes the types from its input.
            nothing = tf.raw_ops.TakeDataset(
                input_dataset=iterator._eagerdbg_dataset, count=0, output_types=[tf.bool], output_shapes=[None]
            )
            tf.raw_ops.MakeIterator(dataset=nothing, iterator=iterator)


class _LastAtExit:
    """`atexit` lets go of the arguments of its handlers once all have run. The program's own may save an iterator."""

    is_registered = False

    def __init__(self, kept: object) -> None:
        self._kept = kept
        self._pid = os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self._pid:
            _end_all()


def end_all_at_exit(kept: BaseException | None = None) -> None:
    """Until then `kept` stays alive, and so do the iterators in its frames."""
    if kept is not None or not _LastAtExit.is_registered:
        _LastAtExit.is_registered = True
        atexit.register(lambda last: None, _LastAtExit(kept))
