"""Takes the elements from a checked pipeline on a thread of its own, so that Ctrl-C never waits for a kernel."""

import threading

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, bodies, streams
from eagerdbg._tf.data.streams import NUMBER, Stream
from eagerdbg._tf.data.tallies import Tally
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.census import Census
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.ranges import Ranges
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault

_ELEMENTS_PER_PULL = 64
_BATCHES_PER_PULL = 8


class Puller(threading.Thread):
    def __init__(
        self, check: Instruments, last: Stage, carried: Carried, spec: Spec, limit: int | None, census: Census | None
    ) -> None:
        """An element that fails counts toward the `limit`."""
        super().__init__(name="eagerdbg-check", daemon=True)
        self._check = check
        self._label = last.label
        self.elements = Tally()
        self.ranges = Ranges(spec)
        self.has_reached_limit = False
        self.has_ended = threading.Event()
        self._census = census
        if census is not None:
            carried = census.watch(carried, spec)
        stream = carried.stream if limit is None else self._limited(carried.stream, limit)
        function = bodies.trace(self._measure, stream.specs)
        stream = streams.mapped_by(stream, function, function.captured_inputs, bodies.specs_of(function.outputs))
        if not last.has_unwatched_errors:
            stream = stream.ignore_errors()
            stream = stream.batch(_BATCHES_PER_PULL if carried.origin.rows else _ELEMENTS_PER_PULL)
        self._stream = stream

    def _limited(self, stream: Stream, limit: int) -> Stream:
        def reached(_: Tensors) -> None:
            self.has_reached_limit = True

        # A take would not count errors, and a zip would pull one element too many.
        turns = pick(Stream.count(limit), [1], [tf.constant(0, tf.int64)])
        turns = turns.concatenate(self._check.feeds.event(reached, (NUMBER,)), (NUMBER,))
        return turns.choose_from([stream], True, stream.specs)

    def _measure(self, *tensors: TfTensor) -> Tensors:
        noted = self._census.measure(list(tensors)) if self._census else []
        return [tf.identity(self.elements.count_up()), *self.ranges.measure(list(tensors)), *noted]

    def _pull_all(self) -> None:
        items = self._check.gate.over(feeds.pulled(self._stream.open_in_parallel()))
        for _, *measured in self._check.strays.elements(items, Fault.ERROR, self._label):
            self.ranges.add(self._census.take_from(measured) if self._census else measured)

    def run(self) -> None:
        try:
            with pause.paused(), tf.device("CPU:0"):
                self._pull_all()
        except BaseException as error:
            self._check.gate.fail(error)
        finally:
            self.has_ended.set()
