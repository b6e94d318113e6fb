"""Streams whose elements a Python iterator gives."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._python import muting
from eagerdbg._tf.data import Tensors, callbacks
from eagerdbg._tf.data.streams import HANDLE, Specs, Stream
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.pipeline.label import StageLabel

__tracebackhide__ = True

#: An element's tensors followed by its tag, or the exception that takes its place.
Item = Tensors | Exception


class _Cursor:
    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start = start
        self._items: Iterator[Item] | None = None
        self._position = 0

    def __call__(self, tensors: Tensors) -> Tensors:
        if self._items is None:
            self._items = self._start()
        wanted = int(callbacks.scalar(tensors[0]))
        if self._position < wanted:
            # The iterator was restored from a checkpoint, which holds the position alone.
            with muting.muted():
                for _ in range(wanted - self._position):
                    next(self._items, None)
        self._position = wanted + 1
        item = next(self._items, None)
        if item is None:
            raise dispatch.End
        if isinstance(item, Exception):
            raise item
        return item


def stream_from(
    label: StageLabel, start: Callable[[Tensors], Iterator[Item]], arguments: Sequence[Any], specs: Specs
) -> Stream:
    """Each pass reads a new `start(arguments)`, which is called, like each `next`, on the iterating thread."""

    def begin_pass(tensors: Tensors) -> Tensors:
        cursor = _Cursor(lambda: start(tensors[1:]))
        return [Stream.count().map(dispatch.python(label, cursor, specs, may_end=True), may_end=True).variant]

    return Stream.once([tf.constant(0), *arguments]).flat_map(dispatch.python(label, begin_pass, (HANDLE,)), specs)
