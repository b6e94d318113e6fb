"""How sources pass each kind of stage, whichever way the pipeline is run."""

import enum

from eagerdbg._tf.data.builders import Kind


class Passage(enum.Flag):
    """What a stage does with sources. Where it has several, they apply in this order."""

    #: Each element is a new source, known by its position: see starts.py.
    STARTS_POSITIONS = enum.auto()
    #: Each element is a new source, known by its file and its line or offset: see records.py.
    READS_RECORDS = enum.auto()
    #: Each element keeps its sources, though it may be dropped, moved or repeated.
    PASSES_ON = enum.auto()
    #: The element keeps its sources, and its rows keep theirs only if rows.py can tell from the traced function.
    MAY_REARRANGE_ROWS = enum.auto()
    #: The element keeps its sources, and its rows lose theirs.
    MIXES_ROWS = enum.auto()
    #: Each row becomes an element, with that row's sources.
    SPLITS_ROWS = enum.auto()
    #: Each element becomes a row of a batch or of a window.
    GATHERS_ROWS = enum.auto()
    #: An element has the sources of one element from each input.
    JOINS_INPUTS = enum.auto()
    #: The elements come from datasets that a function builds, and have their sources.
    OPENS_INNER_DATASETS = enum.auto()


PASSAGES = {
    **dict.fromkeys([Kind.range, Kind.random, Kind.counter, Kind.from_generator], Passage.STARTS_POSITIONS),
    **dict.fromkeys([Kind.from_list, Kind.from_tensors, Kind.from_tensor_slices], Passage.STARTS_POSITIONS),
    **dict.fromkeys([Kind.TFRecordDataset, Kind.FixedLengthRecordDataset], Passage.READS_RECORDS),
    **dict.fromkeys([Kind.TextLineDataset, Kind.CsvDataset], Passage.READS_RECORDS),
    **dict.fromkeys([Kind.filter, Kind.take_while, Kind.take, Kind.skip, Kind.shard], Passage.PASSES_ON),
    **dict.fromkeys([Kind.shuffle, Kind.global_shuffle, Kind.cache, Kind.repeat, Kind.prefetch], Passage.PASSES_ON),
    **dict.fromkeys([Kind.concatenate, Kind.choose_from_datasets, Kind.auto_shard], Passage.PASSES_ON),
    **dict.fromkeys([Kind.parse_example, Kind.ignore_errors, Kind.assert_cardinality], Passage.PASSES_ON),
    Kind.with_options: Passage.PASSES_ON,
    Kind.map: Passage.MAY_REARRANGE_ROWS,
    Kind.map_and_batch: Passage.MAY_REARRANGE_ROWS | Passage.GATHERS_ROWS,
    Kind.scan: Passage.MIXES_ROWS,
    Kind.unbatch: Passage.SPLITS_ROWS,
    Kind.rebatch: Passage.SPLITS_ROWS | Passage.GATHERS_ROWS,
    **dict.fromkeys([Kind.batch, Kind.padded_batch, Kind.sparse_batch, Kind.window], Passage.GATHERS_ROWS),
    Kind.group_by_window: Passage.GATHERS_ROWS | Passage.OPENS_INNER_DATASETS,
    Kind.zip: Passage.JOINS_INPUTS,
    **dict.fromkeys([Kind.flat_map, Kind.interleave], Passage.OPENS_INNER_DATASETS),
}
WITH_PREDICATE = frozenset({Kind.filter, Kind.take_while})
_BY_FUNCTION = Passage.MAY_REARRANGE_ROWS | Passage.MIXES_ROWS | Passage.OPENS_INNER_DATASETS
#: The stages that are given a function. Others may trace functions too, but only tf.data's own.
WITH_FUNCTION = WITH_PREDICATE | {kind for kind, passage in PASSAGES.items() if passage & _BY_FUNCTION}
