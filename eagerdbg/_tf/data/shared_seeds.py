"""Gives each stage that draws a seed for every epoch one generator, which all the pipelines built for it share.

Whether TensorFlow's pipeline or one of ours is iterated, the stage then goes through one sequence of orders.
"""

import functools
import secrets
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Variant, iterator_states
from eagerdbg._tf.data.streams import NUMBER, ShuffleSeeds, Stream
from eagerdbg._tf.ops import pause
from eagerdbg._tf.types import Handle

_COUNT = b"epoch_num_random_samples"
_DRAWS_PER_EPOCH = 2


class SeedGenerator(ShuffleSeeds):
    """Its count of draws decides the order of the next epoch."""

    def __init__(self, pair: tuple[Any, Any], reshuffle: bool | None) -> None:
        super().__init__(pair, reshuffle)
        #: The iterators that may have to be run again, and so have to know what others have drawn.
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.cached_property
    def _reader(self) -> Handle:
        """The count shows only in the state of an iterator, and opening one draws from the generator."""
        variant = tf.raw_ops.RandomDatasetV2(
            seed=self.pair[0],
            seed2=self.pair[1],
            seed_generator=self.generator,
            rerandomize_each_iteration=True,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
        with tf.device(self.generator.device):
            reader = iterator_states.open_as_built(Stream(variant, (NUMBER,)))
        _set_count(reader, _count(reader) - _DRAWS_PER_EPOCH)
        return reader

    def count(self) -> int:
        return _count(self._reader)

    def set_count(self, count: int) -> None:
        _set_count(self._reader, count)


def _count(reader: Handle) -> int:
    (entry,) = iterator_states.entries_of(iterator_states.save(reader))
    return iterator_states.numbers_of(entry)[_COUNT]


def _set_count(reader: Handle, count: int) -> None:
    (entry,) = iterator_states.entries_of(iterator_states.save(reader))
    iterator_states.set_numbers(entry, {**iterator_states.numbers_of(entry), _COUNT: count})
    iterator_states.restore(reader, iterator_states.state_of([entry]))


def generator_of(variant: Variant) -> SeedGenerator | None:
    """That of the stage that made the variant, if the stage has one and was built eagerly under `install`."""
    return getattr(variant, "_eagerdbg_seeds", None)


def arguments_of(variant: Variant) -> dict[str, Handle]:
    """The arguments with which another call of the stage's op shares its generator."""
    seeds = generator_of(variant)
    return {} if seeds is None else {"seed_generator": seeds.generator}


def _build(flag: str, original: Any, /, *args: Any, **kwargs: Any) -> Variant:
    if not tf.executing_eagerly() or "seed_generator" not in kwargs:
        return original(*args, **kwargs)
    with pause.paused():
        pair = kwargs["seed"], kwargs["seed2"]
        if not (pair[0] or pair[1]):
            # TensorFlow would pick random seeds too. Knowing them lets a copy go through the same order.
            pair = tf.constant(secrets.randbits(62) + 1, tf.int64), tf.constant(secrets.randbits(62), tf.int64)
        with tf.device(kwargs["seed_generator"].device):
            seeds = SeedGenerator(pair, kwargs[flag])
    variant = original(*args, **{**kwargs, "seed_generator": seeds.generator})
    variant._eagerdbg_seeds = seeds
    return variant


def install(patches: Patches) -> None:
    reshuffling = functools.partial(_build, "reshuffle_each_iteration")
    rerandomizing = functools.partial(_build, "rerandomize_each_iteration")
    patches.wrap(gen_dataset_ops, "shuffle_dataset_v3", reshuffling)
    patches.wrap(gen_experimental_dataset_ops, "global_shuffle_dataset", reshuffling)
    patches.wrap(gen_experimental_dataset_ops, "random_dataset_v2", rerandomizing)
