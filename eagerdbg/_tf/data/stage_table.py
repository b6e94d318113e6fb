"""TensorFlow's names for each kind of stage. What a stage does is said in `data_mode/stages/`."""

from collections.abc import Iterator
from typing import NamedTuple

from eagerdbg._tf import requirements


class Names(NamedTuple):
    #: The dataset ops that the stage ends in, with spaces between them.
    ops: str
    #: The private classes or functions that build it, below tensorflow.python.data, with spaces between them.
    builders: str


#: By the method or class that the user calls.
STAGES = {
    "range": Names("RangeDataset", "ops.range_op._RangeDataset"),
    "random": Names("RandomDataset RandomDatasetV2", "ops.random_op._RandomDataset"),
    "counter": Names("", "ops.counter_op._counter"),
    "from_list": Names("ListDataset", "experimental.ops.from_list._ListDataset"),
    "from_tensors": Names("TensorDataset", "ops.from_tensors_op._TensorDataset"),
    "from_tensor_slices": Names("TensorSliceDataset", "ops.from_tensor_slices_op._TensorSliceDataset"),
    "from_generator": Names("GeneratorDataset", "ops.from_generator_op._from_generator"),
    "TFRecordDataset": Names("TFRecordDataset", "ops.readers._TFRecordDataset"),
    "TextLineDataset": Names("TextLineDataset", "ops.readers._TextLineDataset"),
    "FixedLengthRecordDataset": Names("FixedLengthRecordDatasetV2", "ops.readers._FixedLengthRecordDataset"),
    "CsvDataset": Names("CSVDatasetV2", "experimental.ops.readers.CsvDatasetV2"),
    "map": Names(
        "MapDataset ParallelMapDatasetV2",
        "ops.map_op._MapDataset ops.map_op._ParallelMapDataset experimental.ops.prefetching_ops._MapOnGpuDataset",
    ),
    "map_and_batch": Names("MapAndBatchDataset", "experimental.ops.batching._MapAndBatchDataset"),
    "filter": Names("FilterDataset", "ops.filter_op._FilterDataset"),
    "take_while": Names("TakeWhileDataset", "ops.take_while_op._TakeWhileDataset"),
    "flat_map": Names("FlatMapDataset", "ops.flat_map_op._FlatMapDataset"),
    "interleave": Names(
        "InterleaveDataset ParallelInterleaveDatasetV4 LegacyParallelInterleaveDatasetV2",
        "ops.interleave_op._InterleaveDataset ops.interleave_op._ParallelInterleaveDataset "
        "ops.readers.ParallelInterleaveDataset",
    ),
    "scan": Names("ScanDataset", "ops.scan_op._ScanDataset"),
    "group_by_window": Names("GroupByWindowDataset", "ops.group_by_window_op._GroupByWindowDataset"),
    "batch": Names(
        "BatchDatasetV2 ParallelBatchDataset", "ops.batch_op._BatchDataset ops.batch_op._ParallelBatchDataset"
    ),
    "padded_batch": Names("PaddedBatchDatasetV2", "ops.padded_batch_op._PaddedBatchDataset"),
    "sparse_batch": Names("DenseToSparseBatchDataset", "ops.sparse_batch_op._DenseToSparseBatchDataset"),
    "parse_example": Names("ParseExampleDatasetV2", "experimental.ops.parsing_ops._ParseExampleDataset"),
    "unbatch": Names("UnbatchDataset", "ops.unbatch_op._UnbatchDataset"),
    "rebatch": Names(
        "RebatchDataset RebatchDatasetV2",
        "ops.rebatch_op._RebatchDataset experimental.ops.distribute._LegacyRebatchDataset",
    ),
    "window": Names("WindowDataset", "ops.window_op._WindowDataset"),
    "shuffle": Names(
        "ShuffleDatasetV3 ShuffleAndRepeatDataset",
        "ops.shuffle_op._ShuffleDataset experimental.ops.shuffle_ops._ShuffleAndRepeatDataset",
    ),
    "cache": Names("CacheDatasetV2", "ops.cache_op.CacheDataset"),
    "repeat": Names("RepeatDataset", "ops.repeat_op._RepeatDataset"),
    "take": Names("TakeDataset", "ops.take_op._TakeDataset"),
    "skip": Names("SkipDataset", "ops.skip_op._SkipDataset"),
    "shard": Names("ShardDataset", "ops.shard_op._ShardDataset"),
    "assert_cardinality": Names("AssertCardinalityDataset", "experimental.ops.cardinality._AssertCardinalityDataset"),
    "zip": Names("ZipDataset", "ops.zip_op._ZipDataset"),
    "concatenate": Names("ConcatenateDataset", "ops.concatenate_op._ConcatenateDataset"),
    "choose_from_datasets": Names("DirectedInterleaveDataset", "ops.directed_interleave_op._DirectedInterleaveDataset"),
    "ignore_errors": Names("IgnoreErrorsDataset", "ops.ignore_errors_op._IgnoreErrorsDataset"),
    "prefetch": Names(
        "PrefetchDataset", "ops.prefetch_op._PrefetchDataset experimental.ops.prefetching_ops._CopyToDeviceDataset"
    ),
    "with_options": Names(
        "OptionsDataset RewriteDataset DatasetToGraphV2 DatasetFromGraph",
        "ops.dataset_ops._OptionsDataset ops.dataset_ops.apply_rewrite ops.dataset_ops._apply_rewrite",
    ),
    "global_shuffle": Names("GlobalShuffleDataset", "experimental.ops.global_shuffle_op._GlobalShuffleDataset"),
    "auto_shard": Names("AutoShardDataset", "experimental.ops.distribute._AutoShardDataset"),
}
# One function, which is private in 2.18 and has lost its underscore by 2.22.
_NOT_IN_EVERY_RELEASE = frozenset({"apply_rewrite", "_apply_rewrite"})


def all_builders() -> Iterator[tuple[str, str, bool]]:
    """Each builder's method, its path below `tensorflow.python`, and whether every release has it."""
    for method, names in STAGES.items():
        for path in names.builders.split():
            yield method, f"data.{path}", path.rpartition(".")[2] not in _NOT_IN_EVERY_RELEASE


def methods_by_op() -> dict[str, str]:
    """For each dataset op, the method that ends in it."""
    methods = {}
    for method, names in STAGES.items():
        for op in names.ops.split():
            methods[op] = method
    return methods


REQUIRED = requirements.Feature(
    requirements.DEBUG_MODE.name, " ".join(path for _, path, always in all_builders() if always)
)
