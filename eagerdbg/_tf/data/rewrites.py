"""Says where TensorFlow's optimizer rewrites a pipeline in a way that shows in its elements."""

import functools
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.data import Dataset, datasets, graphs

_MAPS = ("_MapDataset", "_ParallelMapDataset")
_IDLE_VALUES = {
    "_SkipDataset": ("_count", 0),
    "_RepeatDataset": ("_count", 1),
    "_ShardDataset": ("_num_shards", 1),
}


def does_nothing(dataset: Dataset) -> bool:
    """Whether the optimizer takes this stage for one that can be removed."""
    kind = type(dataset).__name__
    if kind in _MAPS:
        return graphs.is_identity(dataset._map_func.function)
    if kind == "_TakeDataset":
        count = tf.get_static_value(dataset._count)
        return count is not None and count < 0
    attribute, idle = _IDLE_VALUES.get(kind, (None, None))
    return attribute is not None and tf.get_static_value(getattr(dataset, attribute)) == idle


def _unwrapped(dataset: Dataset) -> Dataset:
    """Some of tf.data's classes add no op to the dataset that they hold."""
    for held in vars(dataset).values():
        if isinstance(held, datasets.DatasetV2) and held._variant_tensor_attr is dataset._variant_tensor_attr:
            return _unwrapped(held)
    return dataset


@dataclass(frozen=True)
class Upstream:
    """What the optimizer finds directly before a stage."""

    kind: str
    kind_without_idle_stages: str

    @staticmethod
    def ending_in(dataset: Dataset) -> "Upstream":
        first = last = _unwrapped(dataset)
        while does_nothing(last):
            last = _unwrapped(datasets.inputs_of(last)[0])
        return Upstream(type(first).__name__, type(last).__name__)


@dataclass(frozen=True)
class Rewrites:
    """Those that are switched on. The options of the dataset that is iterated decide, for all of its stages."""

    noop_elimination: bool = True
    shuffle_and_repeat_fusion: bool = True
    map_and_batch_fusion: bool = True

    @staticmethod
    def asked_by(options: tf.data.Options) -> "Rewrites":
        asked = options.experimental_optimization
        default = asked.apply_default_optimizations is not False
        stated = asked.noop_elimination, asked.shuffle_and_repeat_fusion, asked.map_and_batch_fusion
        return Rewrites(*(default if switch is None else switch for switch in stated))

    def _kind(self, upstream: Upstream) -> str:
        return upstream.kind_without_idle_stages if self.noop_elimination else upstream.kind

    def fuses_repeat(self, upstream: Upstream) -> bool:
        """Fused, a shuffle fills its buffer across passes, and goes on after an empty one."""
        return self.shuffle_and_repeat_fusion and self._kind(upstream) == "_ShuffleDataset"

    def fuses_batch(self, upstream: Upstream) -> bool:
        """Fused, a failing element takes its whole batch with it. Otherwise the next batch starts right after it."""
        return self.map_and_batch_fusion and self._kind(upstream) in _MAPS


DEFAULT = Rewrites()


@functools.cache
def parallel_cycle_length(parallel_calls: int) -> int:
    """The cycle length that a parallel interleave picks by itself, which is not the sequential one's."""
    with tf.init_scope(), datasets.plain():
        sample = tf.data.Dataset.range(4096).interleave(
            lambda i: tf.data.Dataset.from_tensors(i).repeat(2),
            num_parallel_calls=parallel_calls,
            deterministic=True,
        )
        return next(position for position, value in enumerate(sample) if position and value == 0)
