"""Streams whose elements come from Python, which can thus see their errors, pause them and end them."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import FLAG, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.compiled.carried import pick
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.python_streams import Item, stream_from
from eagerdbg.data_mode.pipeline.label import StageLabel

_GATE_STEP = 512
_CHUNK_ELEMENTS = 256
_CHUNK_SECONDS = 0.02
#: Given the values of a feed's arguments, the items of one pass.
Start = Callable[[Tensors], Iterator[Item]]


class SourceGate:
    """Holds all the sources of a pipeline, or ends them."""

    def __init__(self) -> None:
        self.is_stopped = False
        #: What has ended the check on one of the pipeline's threads.
        self.error: BaseException | None = None
        self._released = threading.Event()
        self._released.set()

    def hold(self) -> None:
        self._released.clear()

    def release(self) -> None:
        self._released.set()

    def stop(self) -> None:
        self.is_stopped = True
        self.release()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.stop()

    def over(self, items: Iterator[Item]) -> Iterator[Item]:
        """An exception that is raised, rather than given as an item, must not pass for one element's failure."""
        while self._released.wait() and not self.is_stopped:
            try:
                item = next(items, None)
            except BaseException as error:
                self.fail(error)
                return
            if item is None:
                return
            yield item


def _stacked(elements: list[Tensors]) -> Iterator[Item]:
    if elements:
        yield [tf.raw_ops.Pack(values=list(column)) for column in zip(*elements, strict=True)]


def in_chunks(items: Iterable[Item]) -> Iterator[Item]:
    elements = list[Tensors]()
    due = time.monotonic() + _CHUNK_SECONDS
    for item in items:
        if not isinstance(item, Exception):
            elements.append(item)
        if isinstance(item, Exception) or len(elements) == _CHUNK_ELEMENTS or time.monotonic() > due:
            yield from _stacked(elements)
            if isinstance(item, Exception):
                yield item
            elements = []
            due = time.monotonic() + _CHUNK_SECONDS
    yield from _stacked(elements)


def pulled(pull: Callable[[], Tensors]) -> Iterator[Item]:
    """Each element or error of an iterator."""
    while True:
        try:
            item: Item = pull()
        except tf.errors.OutOfRangeError:
            return
        except Exception as error:
            if dispatch.is_fatal(error):
                raise
            item = error
        yield item


def are_many(passes: int | None) -> bool:
    """Whether a kernel that makes so many would be long at it after its input has been stopped."""
    return passes is not None and bool(passes > _GATE_STEP)


class Stuck:
    """Notices a kernel that gives one error for ever."""

    #: Several elements in a row can fail in the same words.
    _REPEATS = 200

    def __init__(self) -> None:
        self._last: tuple[str, int] | None = None
        self.repeats = 0

    def after(self, item: Item, progress: int = 0) -> bool:
        """An error that comes with other `progress` than the last is another one."""
        seen = (messages.text_of(item), progress) if isinstance(item, Exception) else None
        self.repeats = self.repeats + 1 if seen is not None and seen == self._last else 0
        self._last = seen
        return self.repeats >= self._REPEATS


class Feeds:
    def __init__(self, gate: SourceGate) -> None:
        self._gate = gate
        self._label = StageLabel("check")

    def of_elements(self, start: Start, arguments: Sequence[TfTensor], specs: Specs, reads_ahead: bool) -> Stream:
        if reads_ahead and all(spec.shape.is_fully_defined() and spec.dtype != tf.variant for spec in specs):
            return self.of_chunks(lambda values: in_chunks(start(values)), arguments, specs)

        def items(values: Tensors) -> Iterator[Item]:
            yield from start(values)

        return stream_from(self._label, lambda values: self._gate.over(items(values)), arguments, specs)

    def of_chunks(self, start: Start, arguments: Sequence[TfTensor], specs: Specs) -> Stream:
        """A call into Python costs as much as reading a hundred records, so each item holds many elements."""
        batched = tuple(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in specs)
        return self.of_elements(start, arguments, batched, reads_ahead=False).unbatch(specs)

    def gated(self, stream: Stream) -> Stream:
        """The same elements, which stop while the gate is shut."""
        permits = self.of_chunks(lambda _: itertools.repeat([tf.zeros([_GATE_STEP], tf.bool)]), [], (FLAG,))
        return pick(Stream.zip(permits, stream), range(1, 1 + len(stream.specs)))

    def event(self, action: Callable[[Tensors], None], specs: Specs, arguments: Sequence[TfTensor] = ()) -> Stream:
        """A stream without elements, which calls `action` when it is read."""

        def start(values: Tensors) -> Iterator[Item]:
            action(values)
            yield from ()

        return self.of_elements(start, arguments, specs, reads_ahead=False)

    def repeated(self, stream: Stream, passes: int) -> Stream:
        """Ends with the sources, where TensorFlow's kernel would go through all the passes that are left, empty."""
        return self.gated(Stream.count(passes)).each_giving(stream)

    def then_for_ever(self, stream: Stream, goes_on: Callable[[], bool]) -> Stream:
        """One pass, after which `goes_on` decides whether it is repeated without end."""

        def start(_: Tensors) -> Iterator[Item]:
            if goes_on():
                yield [tf.constant(True)]

        permit = self.of_elements(start, [], (FLAG,), reads_ahead=False)
        return stream.concatenate(permit.each_giving(self.gated(stream.repeat())), stream.specs)
