"""Intercepts the construction of datasets and the tracing of their functions.

Every tf.data method, old or experimental ones too, ends in one of a few dozen private classes. Hooks on those
reach all of the API.
"""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.data.ops import batch_op, dataset_ops, structured_function
from tensorflow.python.data.util import random_seed
from tensorflow.python.ops import gen_experimental_dataset_ops
from tensorflow.python.saved_model import save_context

from eagerdbg._python import frames, reach
from eagerdbg._python.patches import Patches
from eagerdbg._tf import datasets, graphs
from eagerdbg._tf.codec import Codec
from eagerdbg._tf.streams import Stream

# Our name for each kind of stage, with the classes or functions that build it, below tensorflow.python.data.
_BUILDERS = {
    "range": "ops.range_op._RangeDataset",
    "random": "ops.random_op._RandomDataset",
    "counter": "ops.counter_op._counter",
    "from_list": "experimental.ops.from_list._ListDataset",
    "from_tensors": "ops.from_tensors_op._TensorDataset",
    "from_tensor_slices": "ops.from_tensor_slices_op._TensorSliceDataset",
    "from_generator": "ops.from_generator_op._from_generator",
    "TFRecordDataset": "ops.readers._TFRecordDataset",
    "TextLineDataset": "ops.readers._TextLineDataset",
    "FixedLengthRecordDataset": "ops.readers._FixedLengthRecordDataset",
    "CsvDataset": "experimental.ops.readers.CsvDatasetV2",
    "map": "ops.map_op._MapDataset ops.map_op._ParallelMapDataset experimental.ops.prefetching_ops._MapOnGpuDataset",
    "map_and_batch": "experimental.ops.batching._MapAndBatchDataset",
    "filter": "ops.filter_op._FilterDataset",
    "take_while": "ops.take_while_op._TakeWhileDataset",
    "flat_map": "ops.flat_map_op._FlatMapDataset",
    "interleave": "ops.interleave_op._InterleaveDataset ops.interleave_op._ParallelInterleaveDataset "
    "ops.readers.ParallelInterleaveDataset",
    "scan": "ops.scan_op._ScanDataset",
    "group_by_window": "ops.group_by_window_op._GroupByWindowDataset",
    "batch": "ops.batch_op._BatchDataset ops.batch_op._ParallelBatchDataset",
    "padded_batch": "ops.padded_batch_op._PaddedBatchDataset",
    "sparse_batch": "ops.sparse_batch_op._DenseToSparseBatchDataset",
    "parse_example": "experimental.ops.parsing_ops._ParseExampleDataset",
    "unbatch": "ops.unbatch_op._UnbatchDataset",
    "rebatch": "ops.rebatch_op._RebatchDataset experimental.ops.distribute._LegacyRebatchDataset",
    "window": "ops.window_op._WindowDataset",
    "shuffle": "ops.shuffle_op._ShuffleDataset experimental.ops.shuffle_ops._ShuffleAndRepeatDataset",
    "cache": "ops.cache_op.CacheDataset",
    "repeat": "ops.repeat_op._RepeatDataset",
    "take": "ops.take_op._TakeDataset",
    "skip": "ops.skip_op._SkipDataset",
    "shard": "ops.shard_op._ShardDataset",
    "assert_cardinality": "experimental.ops.cardinality._AssertCardinalityDataset",
    "zip": "ops.zip_op._ZipDataset",
    "concatenate": "ops.concatenate_op._ConcatenateDataset",
    "choose_from_datasets": "ops.directed_interleave_op._DirectedInterleaveDataset",
    "ignore_errors": "ops.ignore_errors_op._IgnoreErrorsDataset",
    "prefetch": "ops.prefetch_op._PrefetchDataset experimental.ops.prefetching_ops._CopyToDeviceDataset",
    "with_options": "ops.dataset_ops._OptionsDataset ops.dataset_ops.apply_rewrite",
    "global_shuffle": "experimental.ops.global_shuffle_op._GlobalShuffleDataset",
    "auto_shard": "experimental.ops.distribute._AutoShardDataset",
}
_NOT_IN_EVERY_RELEASE = frozenset({"apply_rewrite"})
_IDLE_VALUES = {
    "_SkipDataset": ("_count", 0),
    "_TakeDataset": ("_count", -1),
    "_RepeatDataset": ("_count", 1),
    "_ShardDataset": ("_num_shards", 1),
    "_PrefetchDataset": ("_buffer_size", 0),
}
_TF_DATA = re.compile(r"[/\\]tensorflow[/\\]python[/\\](data|distribute)[/\\]")
_TENSORFLOW = re.compile(r"[/\\]tensorflow[/\\]python[/\\]")
# AutoGraph turns a loop over a dataset into a scan, and Keras turns arrays into a dataset. Neither is the
# user's pipeline.
_MACHINERY = ("dataset_autograph.py", "array_data_adapter.py")
_MAKE_HELPER_SOURCES = frozenset({"enumerate", "_sample_from_datasets", "rejection_resample"})


def _callers() -> Iterator[FrameType]:
    """The frames of TensorFlow's that led here, then the one that called into them."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        path = frame.f_code.co_filename
        if frames.owner_of(path) is not frames.Owner.EAGERDBG:
            yield frame
            if not _TENSORFLOW.search(path):
                return
        frame = frame.f_back


def _is_users_pipeline() -> bool:
    if datasets.is_plain() or save_context.in_save_context() or not tf.compat.v1.executing_eagerly_outside_functions():
        return False
    return not any(frame.f_code.co_filename.endswith(_MACHINERY) for frame in _callers())


def building_helper_source() -> bool:
    """Whether tf.data is making a source for its own use, such as the counter of `enumerate`."""
    return any(
        frame.f_code.co_name in _MAKE_HELPER_SOURCES and _TF_DATA.search(frame.f_code.co_filename)
        for frame in _callers()
    )


def is_tf_data_function(function: Any) -> bool:
    return isinstance(function, FunctionType) and bool(_TF_DATA.search(function.__code__.co_filename))


def users_function(function: Any) -> Any:
    """The user's callable that a stage's function is or wraps; None if it is tf.data's own throughout."""
    pending = [function]
    for each in pending:
        if not is_tf_data_function(each):
            return each
        inner = [cell.cell_contents for cell in each.__closure__ or () if reach.is_set(cell)]
        pending += [f for f in inner if callable(f) and not isinstance(f, type) and all(f is not p for p in pending)]
    return None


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

    def on(self, stream: Stream, spec: Any = None) -> Stream:
        """The same stage on another input, whose elements are flat tuples unless `spec` says otherwise."""
        dataset = datasets.from_variant(stream.variant, stream.specs if spec is None else spec)
        return self.build(**{next(iter(self.arguments)): dataset})

    def without_input(self) -> "Recipe":
        return Recipe(self.builder, {**self.arguments, next(iter(self.arguments)): None}, self.seeds)

    def is_symbolic(self) -> bool:
        return any(map(tf.is_symbolic_tensor, tf.nest.flatten(self.arguments)))


@dataclass(frozen=True)
class Built:
    """A stage that TensorFlow has just built."""

    kind: str
    dataset: Any
    recipe: Recipe
    inputs: list[Any]

    def __getitem__(self, argument: str) -> Any:
        return self.recipe.arguments[argument]


@dataclass(frozen=True)
class Traced:
    input_spec: Any
    output_spec: Any
    graph_function: Any


@dataclass(frozen=True)
class FunctionRequest:
    """tf.data wants a function traced."""

    function: Any
    #: Such as "map" or "reduce".
    method: str
    input_spec: Any
    #: Traces any function as the answer to this request.
    trace: Callable[[Any], Traced]


class Listener(Protocol):
    def debugging(self) -> bool: ...

    def build(self, kind: str, arguments: dict[str, Any], construct: Callable[[], Built]) -> Any:
        """Call `construct` and give back its dataset."""

    def built_other(self, dataset: Any, variant: Any) -> None:
        """A dataset of a class that we do not know has been built, on the debug side of its inputs."""

    def function_requested(self, request: FunctionRequest) -> None: ...

    def wants_functions(self) -> bool:
        """Whether a `construct` is under way, outside any function that it is tracing."""


@functools.cache
def _signature(function: Any) -> inspect.Signature:
    return inspect.signature(function)


def _construct(listener: Listener, kind: str, cls: type | None, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (listener.debugging() and _is_users_pipeline()):
        return original(*args, **kwargs)
    bound = _signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = {name: value for name, value in bound.arguments.items() if name != "self"}

    def construct() -> Built:
        with datasets.plain():
            result = original(*args, **kwargs)
        dataset = args[0] if cls else result
        seeds = (dataset._seed, dataset._seed2) if kind == "shuffle" else None
        given = [value for value in arguments.values() if isinstance(value, datasets.Dataset)]
        inputs = datasets.inputs_of(dataset) if kind in ("zip", "choose_from_datasets") else given
        return Built(kind, dataset, Recipe(cls or original, arguments, seeds), inputs)

    dataset = listener.build(kind, arguments, construct)
    return None if cls else dataset


def _initialize(listener: Listener, original: Any, dataset: Any, variant_tensor: Any) -> None:
    original(dataset, variant_tensor)
    if listener.debugging():
        dataset._eagerdbg_seen = True
        if _is_users_pipeline():
            listener.built_other(dataset, variant_tensor)


def built_while_debugging(dataset: Any) -> bool:
    return "_eagerdbg_seen" in vars(dataset)


def _wrap_function(listener: Listener, original: Any, wrapper: Any, func: Any, /, *args: Any, **kwargs: Any) -> None:
    given = _signature(original).bind(wrapper, func, *args, **kwargs).arguments
    spec = given["dataset"].element_spec if given.get("dataset") is not None else given.get("input_structure")
    if spec is None or not (listener.wants_functions() or (listener.debugging() and _is_users_pipeline())):
        return original(wrapper, func, *args, **kwargs)

    def trace(function: Any) -> Traced:
        with datasets.plain():
            original(wrapper, function, *args, **kwargs)
        return Traced(spec, wrapper.output_structure, None if given.get("use_legacy_function") else wrapper.function)

    method = given["transformation_name"].removesuffix("()").rpartition(".")[2]
    listener.function_requested(FunctionRequest(func, method, spec, trace))


def install(patches: Patches, listener: Listener) -> None:
    for kind, paths in _BUILDERS.items():
        for path in paths.split():
            module_name, _, name = path.rpartition(".")
            module = importlib.import_module(f"tensorflow.python.data.{module_name}")
            if name in _NOT_IN_EVERY_RELEASE and not hasattr(module, name):
                continue
            cls = builder if isinstance(builder := getattr(module, name), type) else None
            around = functools.partial(_construct, listener, kind, cls)
            patches.wrap(cls or module, "__init__" if cls else name, around)
    patches.wrap(datasets.Dataset, "__init__", functools.partial(_initialize, listener))
    patches.wrap(structured_function.StructuredFunctionWrapper, "__init__", functools.partial(_wrap_function, listener))


def watch_plain_iteration(patches: Patches, iterating: Callable[[Any], None]) -> None:
    """Call `iterating(dataset)` when a dataset that has no twin is iterated."""

    def iterate(original: Any, dataset: Any) -> Any:
        if not datasets.is_plain():
            iterating(dataset)
        return original(dataset)

    patches.wrap(datasets.Dataset, "__iter__", iterate)


def index_plainly(patches: Patches, indexing: Callable[[Any], None]) -> None:
    """Give `tf.data.experimental.at` the plain side of a dataset, and call `indexing(twin)`."""

    def at(original: Any, variant: Any, *args: Any, **kwargs: Any) -> Any:
        if (twin := datasets.twin_behind(variant)) is not None:
            indexing(twin)
            variant = twin.plain
        return original(variant, *args, **kwargs)

    patches.wrap(gen_experimental_dataset_ops, "get_element_at_index", at)


def with_batched_encoding(dataset: Any) -> Any:
    """The dataset with its sparse and ragged parts encoded row by row, as kernels that split batches need."""
    dense = all(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(dataset.element_spec))
    return dataset if dense else dataset_ops.normalize_to_dense(dataset)


def initial_state(built: Built) -> list[Any]:
    return Codec(built.dataset._state_structure).pack_symbolic(built.dataset._initial_state)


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


def sliced_tensors(built: Built) -> list[Any]:
    return list(built.dataset._tensors)


def batch_recipe(size: Any, drop_remainder: Any) -> Recipe:
    return Recipe(batch_op._BatchDataset, {"input_dataset": None, "batch_size": size, "drop_remainder": drop_remainder})


def _does_nothing(dataset: Any) -> bool:
    """Whether TensorFlow's optimizer removes this stage."""
    kind = type(dataset).__name__
    if kind in ("_MapDataset", "_ParallelMapDataset"):
        return graphs.is_identity(dataset._map_func.function)
    attribute, idle = _IDLE_VALUES.get(kind, (None, None))
    return attribute is not None and tf.get_static_value(getattr(dataset, attribute)) == idle


def ends_in_shuffle(dataset: Any) -> bool:
    while _does_nothing(dataset):
        (dataset,) = dataset._inputs()
    return type(dataset).__name__ == "_ShuffleDataset"
