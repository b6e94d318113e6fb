"""Notes inside a compiled pipeline what goes into a function, and which of it does not come out clean.

An error carries no id. So an element is put on a shelf before the call and taken off after it: what stays has failed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, bodies
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import NUMBER, Specs
from eagerdbg._tf.data.tallies import Shelf, Tally
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.data_mode.check import non_finite
from eagerdbg.data_mode.compiled.origins import Ids, Origin, as_ids
from eagerdbg.trace.sites import DECODERS

#: How many of a function's first inputs are kept, besides the last: single elements, and batches.
_SAMPLES, _SAMPLE_BATCHES = 16, 3


def decodes_images(function: ConcreteFunction) -> bool:
    return not DECODERS.isdisjoint(bodies.op_types(function))


@dataclass(frozen=True)
class Entry:
    #: The element's position among those that the stage was given.
    index: int
    tensors: Tensors
    ids: Ids
    #: What the function had captured from the one that built its dataset.
    captured: Tensors


class ElementStore:
    """Holds the elements that a stage has set aside."""

    def __init__(self, width: int, captured: int = 0) -> None:
        self.shelf = Shelf()
        self.width = width
        self._captured = captured

    def put(self, number: TfTensor, index: TfTensor, with_ids: Tensors, captured: Tensors) -> object:
        return self.shelf.put(number, [index, *with_ids, *captured[: self._captured]])

    def put_unless(self, is_fine: TfTensor, number: TfTensor, *entry: Any) -> None:
        """Always writing to some place is much cheaper than a branch."""
        self.put(tf.where(is_fine, tf.constant(-1, tf.int64), number), *entry)

    def numbers(self) -> list[int]:
        return [number for number in self.shelf.numbers() if number >= 0]

    def get(self, number: int) -> Entry | None:
        if (tensors := self.shelf.get(number)) is None:
            return None
        end = len(tensors) - self._captured
        ids = end - self.width
        return Entry(int(tensors[0]), tensors[1:ids], as_ids(tensors[ids:end]), tensors[end:])

    def take(self, numbers: list[int]) -> Iterator[Entry]:
        for number in numbers:
            if (entry := self.get(number)) is not None:
                yield entry
            self.shelf.remove(number)


class FiniteCheck:
    """Sets aside the elements that may have a NaN or an infinity."""

    def __init__(self, spec: Spec, width: int) -> None:
        self.codec = Codec(spec)
        self.store = ElementStore(width)

    def check(self, number: TfTensor, index: TfTensor, with_ids: Tensors) -> None:
        element = self.codec.unpack(with_ids[: len(self.codec.flat_specs)])
        self.store.put_unless(non_finite.seems_finite(element), number, index, with_ids, [])


class Ledger:
    def __init__(self, given: Origin, captured: int, stderr: str | None) -> None:
        """It keeps the first `captured` tensors that the function captures. `stderr` is the file that that goes to."""
        width = given.width
        self._samples = _SAMPLE_BATCHES if given.rows else _SAMPLES
        self.calls = Tally()
        self.seconds = Tally(tf.float64)
        self.passed = Tally()
        #: The calls that have failed or are under way, by their number.
        self.unfinished = ElementStore(width, captured)
        self.samples = ElementStore(width, captured)
        #: The calls during which something was written to stderr.
        self.noisy = ElementStore(width, captured)
        self._stderr = stderr

    def _stderr_size(self, number: TfTensor) -> TfTensor:
        # Grappler would fold the read of a name that it can work out.
        name = tf.strings.substr(self._stderr, tf.minimum(number, 0), tf.constant(2**20, tf.int64))
        return tf.strings.length(tf.io.read_file(name))

    def around(
        self, function: ConcreteFunction, count: int, finite: FiniteCheck | None, is_predicate: bool = False
    ) -> ConcreteFunction:
        """A copy that notes its calls. It takes the element's position after its first `count` parameters."""

        def body(*tensors: TfTensor) -> Tensors:
            given = list(tensors[:count])
            index = tensors[count]
            captured = list(tensors[count + 1 :])
            number = self.calls.count_up()
            self.samples.put(tf.minimum(number, self._samples), index, given, captured)
            before = [self._stderr_size(number)] if self._stderr else []
            with tf.control_dependencies([self.unfinished.put(number, index, given, captured), *before]):
                started = tf.timestamp()
            with tf.control_dependencies([started]):
                results, ends = bodies.copy_call(function, [*given, *captured])
            with tf.control_dependencies(ends):
                self.unfinished.shelf.remove(number)
                self.seconds.add(tf.timestamp() - started)
                self.passed.add(results[0] if is_predicate else tf.constant(1, tf.int64))
                for size in before:
                    self.noisy.put_unless(tf.equal(self._stderr_size(number), size), number, index, given, captured)
            if finite is not None:
                finite.check(number, index, results[-len(finite.codec.flat_specs) - finite.store.width :])
            return results

        own: Specs = bodies.specs_of(function.graph.inputs)
        return bodies.trace(body, (*own[:count], NUMBER, *own[count:]), function)
