"""The private classes and functions in which every tf.data method ends."""

import enum
from collections.abc import Iterator

from eagerdbg._tf import requirements


class Kind(enum.Enum):
    """A kind of stage, as the user spells it. Its value lists its builders, below tensorflow.python.data."""

    range = "ops.range_op._RangeDataset"
    random = "ops.random_op._RandomDataset"
    counter = "ops.counter_op._counter"
    from_list = "experimental.ops.from_list._ListDataset"
    from_tensors = "ops.from_tensors_op._TensorDataset"
    from_tensor_slices = "ops.from_tensor_slices_op._TensorSliceDataset"
    from_generator = "ops.from_generator_op._from_generator"
    TFRecordDataset = "ops.readers._TFRecordDataset"
    TextLineDataset = "ops.readers._TextLineDataset"
    FixedLengthRecordDataset = "ops.readers._FixedLengthRecordDataset"
    CsvDataset = "experimental.ops.readers.CsvDatasetV2"
    map = "ops.map_op._MapDataset ops.map_op._ParallelMapDataset experimental.ops.prefetching_ops._MapOnGpuDataset"
    map_and_batch = "experimental.ops.batching._MapAndBatchDataset"
    filter = "ops.filter_op._FilterDataset"
    take_while = "ops.take_while_op._TakeWhileDataset"
    flat_map = "ops.flat_map_op._FlatMapDataset"
    interleave = (
        "ops.interleave_op._InterleaveDataset ops.interleave_op._ParallelInterleaveDataset "
        "ops.readers.ParallelInterleaveDataset"
    )
    scan = "ops.scan_op._ScanDataset"
    group_by_window = "ops.group_by_window_op._GroupByWindowDataset"
    batch = "ops.batch_op._BatchDataset ops.batch_op._ParallelBatchDataset"
    padded_batch = "ops.padded_batch_op._PaddedBatchDataset"
    sparse_batch = "ops.sparse_batch_op._DenseToSparseBatchDataset"
    parse_example = "experimental.ops.parsing_ops._ParseExampleDataset"
    unbatch = "ops.unbatch_op._UnbatchDataset"
    rebatch = "ops.rebatch_op._RebatchDataset experimental.ops.distribute._LegacyRebatchDataset"
    window = "ops.window_op._WindowDataset"
    shuffle = "ops.shuffle_op._ShuffleDataset experimental.ops.shuffle_ops._ShuffleAndRepeatDataset"
    cache = "ops.cache_op.CacheDataset"
    repeat = "ops.repeat_op._RepeatDataset"
    take = "ops.take_op._TakeDataset"
    skip = "ops.skip_op._SkipDataset"
    shard = "ops.shard_op._ShardDataset"
    assert_cardinality = "experimental.ops.cardinality._AssertCardinalityDataset"
    zip = "ops.zip_op._ZipDataset"
    concatenate = "ops.concatenate_op._ConcatenateDataset"
    choose_from_datasets = "ops.directed_interleave_op._DirectedInterleaveDataset"
    ignore_errors = "ops.ignore_errors_op._IgnoreErrorsDataset"
    prefetch = "ops.prefetch_op._PrefetchDataset experimental.ops.prefetching_ops._CopyToDeviceDataset"
    with_options = "ops.dataset_ops._OptionsDataset ops.dataset_ops.apply_rewrite ops.dataset_ops._apply_rewrite"
    global_shuffle = "experimental.ops.global_shuffle_op._GlobalShuffleDataset"
    auto_shard = "experimental.ops.distribute._AutoShardDataset"


# One function, which is private in 2.18 and has lost its underscore by 2.22.
_NOT_IN_EVERY_RELEASE = frozenset({"apply_rewrite", "_apply_rewrite"})


def all_builders() -> Iterator[tuple[Kind, str, bool]]:
    """Each one's kind of stage, its path below `tensorflow.python`, and whether every release has it."""
    for kind in Kind:
        for path in kind.value.split():
            yield kind, f"data.{path}", path.rpartition(".")[2] not in _NOT_IN_EVERY_RELEASE


REQUIRED = requirements.Feature(
    requirements.DEBUG_MODE.name, " ".join(path for _, path, always in all_builders() if always)
)
