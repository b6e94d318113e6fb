"""Keeps the ids of the elements that a function of a running pipeline is working on."""

import tensorflow as tf

from eagerdbg._tf.data import Tensors, bodies
from eagerdbg._tf.data.tallies import Shelf, Tally
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.data_mode.compiled.origins import Ids, as_ids


class Gauge:
    """Only for a function that has state already, as tf.data optimizes the others in ways that this would prevent."""

    def __init__(self) -> None:
        self._calls = Tally()
        self._shelf = Shelf()
        #: The calls before this one that are still on the shelf have failed.
        self._first = 0

    def around(self, function: ConcreteFunction, ids: slice) -> ConcreteFunction:
        """A copy that notes its calls. `ids` says which of its parameters those are."""

        def body(*tensors: TfTensor) -> Tensors:
            number = self._calls.count_up()
            with tf.control_dependencies([self._shelf.put(number, [number, *tensors[ids]])]):
                results, ends = bodies.copy_call(function, list(tensors))
            with tf.control_dependencies(ends):
                self._shelf.remove(number)
            return results

        return bodies.trace(body, bodies.specs_of(function.graph.inputs), function)

    def forget_failed(self) -> None:
        """Call it when no call is under way, or none that matters."""
        self._first = self._calls.count()

    def numbers(self) -> list[int]:
        """Of the calls that are under way, or have failed since."""
        return [number for number in self._shelf.numbers() if number >= self._first]

    def ids(self, number: int) -> Ids | None:
        entry = self._shelf.get(number)
        return entry and as_ids(entry[1:])
