"""The rule by which ids pass each kind of stage."""

from eagerdbg._tf.data.builders import Kind
from eagerdbg.data_mode.compiled import batches, cache_files, inner_datasets, maps, numbering, order
from eagerdbg.data_mode.compiled.carrier import Rule
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage

_BY_PASSAGE: dict[Passage, Rule] = {
    Passage.STARTS_POSITIONS: numbering.by_position,
    Passage.READS_RECORDS: numbering.reader,
    Passage.PASSES_ON: order.same_kernel,
    Passage.MAY_REARRANGE_ROWS: maps.map_,
    Passage.MAY_REARRANGE_ROWS | Passage.GATHERS_ROWS: batches.map_and_batch,
    Passage.MIXES_ROWS: maps.scan,
    Passage.SPLITS_ROWS: batches.unbatch,
    Passage.SPLITS_ROWS | Passage.GATHERS_ROWS: batches.rebatch,
    Passage.GATHERS_ROWS: batches.batch,
    Passage.GATHERS_ROWS | Passage.OPENS_INNER_DATASETS: inner_datasets.group_by_window,
    Passage.JOINS_INPUTS: order.zip_,
    Passage.OPENS_INNER_DATASETS: inner_datasets.open_each,
}
RULES: dict[Kind, Rule] = {
    **{kind: _BY_PASSAGE[passage] for kind, passage in PASSAGES.items()},
    Kind.from_tensors: numbering.from_memory,
    Kind.from_tensor_slices: numbering.from_memory,
    Kind.filter: maps.by_predicate,
    Kind.take_while: maps.by_predicate,
    Kind.parse_example: maps.parse_example,
    Kind.sparse_batch: batches.sparse_batch,
    Kind.window: batches.window,
    Kind.shuffle: order.shuffle,
    Kind.cache: cache_files.cache,
    Kind.ignore_errors: order.ignore_errors,
    Kind.concatenate: order.concatenate,
    Kind.choose_from_datasets: order.choose,
    Kind.auto_shard: order.auto_shard,
}
