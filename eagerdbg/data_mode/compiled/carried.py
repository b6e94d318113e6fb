"""A stream whose elements are followed by their ids."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import Tensors, Variant, bodies, rings, streams
from eagerdbg._tf.data.streams import TEXT, Specs, Stream
from eagerdbg._tf.types import ConcreteFunction, TfTensor
from eagerdbg.data_mode.compiled.origins import Origin, Packed, Unknown
from eagerdbg.data_mode.compiled.taps import Tap


class NoIds(Exception):
    """Ids cannot pass a stage. The message says why."""


@functools.lru_cache(maxsize=256)
def _picker(dtypes: tuple[tf.DType, ...], positions: tuple[int, ...]) -> ConcreteFunction:
    with tf.init_scope():
        specs = tuple(tf.TensorSpec(None, dtype) for dtype in dtypes)
        return bodies.trace(functools.partial(streams.picked, positions), specs)


def pick(stream: Stream, positions: Sequence[int], extras: Sequence[TfTensor] = ()) -> Stream:
    """Some of each element's tensors and of the `extras` after them. tf.data does this without calling a function."""
    specs = (*stream.specs, *bodies.specs_of(extras))
    if not extras and list(positions) == list(range(len(specs))):
        return stream
    function = _picker(streams.dtypes_of(specs), tuple(positions))
    return rings.synchronous_map(stream, function, list(extras), tuple(specs[at] for at in positions))


def mapped(stream: Stream, body: Callable[..., Tensors]) -> Stream:
    function = bodies.trace(body, stream.specs)
    return rings.synchronous_map(stream, function, function.captured_inputs, bodies.specs_of(function.outputs))


@dataclass(frozen=True)
class Carried:
    """A dataset whose elements are followed by their ids, with what turns those into sources."""

    stream: Stream
    origin: Origin
    #: Those of its stages whose errors come out of it.
    taps: tuple[Tap, ...] = ()

    @property
    def variant(self) -> Variant:
        return self.stream.variant

    @property
    def count(self) -> int:
        """How many of the tensors are the element's own."""
        return len(self.stream.specs) - self.origin.width

    @property
    def specs(self) -> Specs:
        return self.stream.specs[: self.count]

    @property
    def id_specs(self) -> Specs:
        return self.stream.specs[self.count :]

    def with_stream(self, stream: Stream) -> "Carried":
        """Other elements, whose ids mean the same."""
        return dataclasses.replace(self, stream=stream)

    def without_ids(self, why: str) -> "Carried":
        if not self.origin.width:
            return self
        return Carried(pick(self.stream, range(self.count)), Unknown(why), self.taps)

    def with_ids(self, make: Callable[[Tensors, Tensors], Tensors], origin: Origin) -> "Carried":
        """With the ids that `make(element, ids)` gives."""
        count = self.count

        def body(*tensors: TfTensor) -> Tensors:
            return [*tensors[:count], *make(list(tensors[:count]), list(tensors[count:]))]

        return dataclasses.replace(self, stream=mapped(self.stream, body), origin=origin)

    def packed(self) -> "Carried":
        if any(spec.dtype == tf.variant for spec in self.id_specs):
            raise NoIds("windows were gathered or mixed with other elements")
        packed = self.with_ids(lambda _, ids: [Packed.pack(ids)], Packed(self.origin, self.id_specs))
        return dataclasses.replace(packed, stream=Stream(packed.variant, (*self.specs, TEXT)))

    def with_stackable_ids(self) -> "Carried":
        """Ids must never be the reason that a batch fails."""
        fit = all(spec.shape.is_fully_defined() and spec.dtype != tf.variant for spec in self.id_specs)
        return self if fit else self.packed()

    def with_scalar_ids(self) -> "Carried":
        are_scalars = all(spec.shape.rank == 0 and spec.dtype != tf.variant for spec in self.id_specs)
        return self if are_scalars else self.packed()


def taps_of(inputs: Sequence[Carried]) -> tuple[Tap, ...]:
    """Those of all inputs, each once."""
    return tuple(dict.fromkeys(tap for given in inputs for tap in given.taps))
