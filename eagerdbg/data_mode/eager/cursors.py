"""Streams whose elements come from a Python iterator, a new one for each pass over the stream."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._python import muting
from eagerdbg._tf.data import callbacks
from eagerdbg._tf.data.streams import HANDLE, Specs, Stream
from eagerdbg.data_mode.eager import pulling
from eagerdbg.data_mode.stages.stage import Stage

__tracebackhide__ = True

#: An element's tensors followed by its tag, or the exception that takes its place.
Item = list[Any] | Exception


class _Cursor:
    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start = start
        self._items: Iterator[Item] | None = None
        self._position = 0

    def __call__(self, tensors: list[Any]) -> list[Any]:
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
            raise pulling.End
        if isinstance(item, Exception):
            raise item
        return item


def stream_from(
    stage: Stage, start: Callable[[list[Any]], Iterator[Item]], arguments: Sequence[Any], specs: Specs
) -> Stream:
    """`start(arguments)` is called, like each `next`, on the iterating thread."""

    def begin_pass(tensors: list[Any]) -> list[Any]:
        cursor = _Cursor(lambda: start(tensors[1:]))
        return [Stream.count().map(pulling.python(stage, cursor, specs, may_end=True), may_end=True).variant]

    return Stream.once([tf.constant(0), *arguments]).flat_map(pulling.python(stage, begin_pass, (HANDLE,)), specs)
