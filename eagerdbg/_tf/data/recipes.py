"""What can be read from a stage that TensorFlow has built, in order to build it again."""

import functools
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import batch_op, dataset_ops
from tensorflow.python.data.util import random_seed

from eagerdbg._python.patches import Patches
from eagerdbg._tf.data import Dataset, Spec, Tensors, datasets
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.codec import Codec
from eagerdbg._tf.data.streams import Stream


@dataclass(frozen=True)
class Recipe:
    """The class and the arguments that a stage was built with."""

    builder: Any
    arguments: dict[str, Any]
    seeds: tuple[Any, Any] | None = None

    def build(self, /, **changes: Any) -> Stream:
        """The same stage again, with other arguments."""
        patches = Patches()
        if self.seeds is not None:
            # Drawing seeds a second time would change the order, and shift those of every later random op.
            patches.wrap(random_seed, "get_seed", lambda get, seed: self.seeds if datasets.is_plain() else get(seed))
        try:
            with datasets.plain():
                return datasets.stream_of(self.builder(**{**self.arguments, **changes}))
        finally:
            patches.undo()

    def on(self, stream: Stream, spec: Spec = None, **changes: Any) -> Stream:
        """The same stage on another input, whose elements are flat tuples unless `spec` says otherwise."""
        dataset = datasets.from_variant(stream.variant, stream.specs if spec is None else spec)
        return self.build(**{next(iter(self.arguments)): dataset}, **changes)

    def without_input(self) -> "Recipe":
        return Recipe(self.builder, {**self.arguments, next(iter(self.arguments)): None}, self.seeds)

    def is_symbolic(self) -> bool:
        return any(map(tf.is_symbolic_tensor, tf.nest.flatten(self.arguments)))


@dataclass(frozen=True)
class Built:
    """A stage that TensorFlow has just built."""

    kind: Kind
    dataset: Dataset
    recipe: Recipe
    inputs: list[Dataset]

    def __getitem__(self, argument: str) -> Any:
        return self.recipe.arguments[argument]

    def initial_state(self) -> Tensors:
        return Codec(self.dataset._state_structure).pack_symbolic(self.dataset._initial_state)

    def gathers_in_parallel(self) -> bool:
        return type(self.dataset).__name__ == "_ParallelBatchDataset"

    def sliced_tensors(self) -> Tensors:
        return list(self.dataset._tensors)

    def reader_recipe(self) -> Recipe:
        """A file reader without its files, to be built again whenever a file is opened."""
        arguments = {**self.recipe.arguments, "filenames": None}
        if self.kind is Kind.CsvDataset:
            # By then the program may have changed its lists. In a graph, the dataset's own copies are symbolic.
            for name in ("record_defaults", "select_cols", "exclude_cols"):
                given = arguments[name]
                copy = list(given) if isinstance(given, list) else given
                arguments[name] = getattr(self.dataset, f"_{name}") if tf.executing_eagerly() else copy
        return Recipe(self.recipe.builder, arguments)

    def batch_recipe(self) -> Recipe:
        """The part of a stage that gathers a batch, on the calling thread."""
        if self.kind not in (Kind.batch, Kind.map_and_batch):
            return self.recipe.without_input()
        arguments = {name: self[name] for name in ("batch_size", "drop_remainder")}
        return Recipe(batch_op._BatchDataset, {"input_dataset": None, **arguments})


def with_batched_encoding(dataset: Dataset) -> Dataset:
    """The dataset with its sparse and ragged parts encoded row by row, as kernels that split batches need."""
    dense = all(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(dataset.element_spec))
    return dataset if dense else dataset_ops.normalize_to_dense(dataset)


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
