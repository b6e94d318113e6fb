"""Reads and writes the saved state of an iterator, which has one entry for each of its stages."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from eagerdbg._tf.data import Variant, options, rings, streams
from eagerdbg._tf.data.streams import NUMBER, Specs, Stream, type_attrs
from eagerdbg._tf.types import ConcreteFunction, Handle, TfTensor

#: What SerializeIterator gives: a vector of variants.
State: TypeAlias = TfTensor
#: A VariantTensorDataProto.
Entry: TypeAlias = Any
_TensorProto = type(tf.make_tensor_proto(0))

IGNORE_EXTERNAL_STATE = tf.data.experimental.ExternalStatePolicy.IGNORE.value
#: An entry's metadata is the path of its stage, then the key of each tensor, with this between them.
_SEPARATOR = b"@@"
#: TensorFlow looks entries up by path, so it passes over those that start with this.
_OURS = b"eagerdbg/"
#: A serialized variant is a length and a message. After this byte, that parses as a TensorProto's `variant_val`.
_VARIANT_FIELD = b"\x7a"
_COUNTER = b"Iterator::Root::DirectedInterleave::Map::Range"


def with_options(stream: Stream, serialized_options: bytes) -> Stream:
    types = type_attrs(stream.specs)
    variant = tf.raw_ops.OptionsDataset(input_dataset=stream.variant, serialized_options=serialized_options, **types)
    return Stream(variant, stream.specs)


@functools.cache
def _as_built() -> bytes:
    as_built = options.as_built()
    as_built.experimental_symbolic_checkpoint = False
    return options.serialized(as_built)


def new_iterator(specs: Specs) -> Handle:
    return tf.raw_ops.AnonymousIteratorV3(**type_attrs(specs))


def open_on(iterator: Handle, variant: Variant) -> None:
    tf.raw_ops.MakeIterator(dataset=variant, iterator=iterator)


def open_as_built(stream: Stream) -> Handle:
    """A new iterator whose state has the stages of the stream and no others."""
    iterator = new_iterator(stream.specs)
    open_on(iterator, with_options(stream, _as_built()).variant)
    return iterator


def close(iterator: Handle, stream: Stream) -> None:
    """End the threads of an iterator over such elements as the stream's, and release its files."""
    open_on(iterator, with_options(stream.take(0), _as_built()).variant)


def get_next(iterator: Handle, specs: Specs) -> list[TfTensor]:
    return tf.raw_ops.IteratorGetNext(iterator=iterator, **type_attrs(specs))


def save(iterator: Handle, policy: int = IGNORE_EXTERNAL_STATE) -> State:
    return tf.raw_ops.SerializeIterator(resource_handle=iterator, external_state_policy=policy)


def restore(iterator: Handle, state: State) -> None:
    tf.raw_ops.DeserializeIterator(resource_handle=iterator, serialized=state)


def entries_of(state: State) -> list[Entry]:
    entries = []
    for variant in tf.unstack(state):
        serialized = _TensorProto.FromString(tf.io.serialize_tensor(variant).numpy())
        entries += _TensorProto.FromString(_VARIANT_FIELD + serialized.tensor_content).variant_val
    return entries


def state_of(entries: Sequence[Entry]) -> State:
    variants = []
    for entry in entries:
        proto = _TensorProto(dtype=tf.variant.as_datatype_enum, variant_val=[entry])
        variants.append(tf.io.parse_tensor(proto.SerializeToString(), tf.variant))
    return tf.stack(variants)


def path_of(entry: Entry) -> bytes:
    return entry.metadata.partition(_SEPARATOR)[0]


def keys_of(entry: Entry) -> list[bytes]:
    """Some stages write their path and a colon before each key, which is left out here."""
    return [key.rpartition(b":")[2] for key in entry.metadata.split(_SEPARATOR)[1:]]


def numbers_of(entry: Entry) -> dict[bytes, int]:
    """The values by key, for an entry that holds only integers."""
    keys = keys_of(entry)
    compressed = tf.io.parse_tensor(entry.tensors[0].SerializeToString(), tf.variant)
    values = tf.raw_ops.UncompressElement(compressed=compressed, **type_attrs((NUMBER,) * len(keys)))
    return dict(zip(keys, map(int, values), strict=True))


def set_numbers(entry: Entry, numbers: dict[bytes, int]) -> None:
    values = [tf.make_tensor_proto(numbers[key], tf.int64) for key in keys_of(entry)]
    del entry.tensors[:]
    entry.tensors.extend(values)


@functools.cache
def _second() -> ConcreteFunction:
    return streams.trace(lambda _, second: [second], (NUMBER, NUMBER))


def counted(stream: Stream) -> Stream:
    """The same elements and errors. The state of an iterator over it tells `pulls_in` how often it was pulled."""
    zeros = rings.synchronous_map(Stream.count(), _second(), [tf.constant(0, tf.int64)], (NUMBER,))
    chosen = zeros.choose_from([stream], True, stream.specs)
    settings = tf.data.Options()
    settings.experimental_symbolic_checkpoint = False
    settings.experimental_optimization.inject_prefetch = False
    return with_options(chosen, options.serialized(settings))


def pulls_in(entries: Sequence[Entry]) -> int | None:
    """How many elements and errors an iterator over a `counted` stream has given. None once it has given its end."""
    for entry in entries:
        if path_of(entry) == _COUNTER:
            return numbers_of(entry)[b"next"]
    return None


def can_resume(entries: Sequence[Entry]) -> bool:
    """Whether a restored iterator would go on as the saved one does.

    That of `sample_from_datasets` forgets how many of its inputs have ended, and then never comes to its own end.
    """
    for entry in entries:
        if path_of(entry).endswith(b"::DirectedInterleave"):
            have_ended = numbers_of(entry).values()
            if any(have_ended) and not all(have_ended):
                return False
    return True


def with_ours(state: State, ours: Sequence[Entry]) -> State:
    """TensorFlow's state with entries added that only `ours_in` reads. The entries are changed."""
    for entry in ours:
        entry.metadata = _OURS + entry.metadata
    return tf.stack([*tf.unstack(state), *tf.unstack(state_of(ours))])


def without_ours(state: State) -> State:
    return state_of([entry for entry in entries_of(state) if not entry.metadata.startswith(_OURS)])


def ours_in(state: State) -> list[Entry]:
    ours = [entry for entry in entries_of(state) if entry.metadata.startswith(_OURS)]
    for entry in ours:
        entry.metadata = entry.metadata.removeprefix(_OURS)
    return ours
