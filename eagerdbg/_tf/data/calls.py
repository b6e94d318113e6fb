"""The call of a dataset op that made a variant tensor, from which the stage can be built again."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Variant
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.streams import Specs

_INPUTS = "selector_input_dataset", "input_dataset", "another_dataset", "input_datasets", "data_input_datasets"
#: The place of a stage that was built unseen.
NO_PLACE = "<unknown>", 0
#: The ops that are noted, with the kind of stage that each is.
KINDS: dict[str, Kind] = {
    op: kind
    for kind, ops in {
        Kind.range: "RangeDataset",
        Kind.random: "RandomDataset RandomDatasetV2",
        Kind.from_list: "ListDataset",
        Kind.from_tensors: "TensorDataset",
        Kind.from_tensor_slices: "TensorSliceDataset",
        Kind.from_generator: "GeneratorDataset",
        Kind.TFRecordDataset: "TFRecordDataset",
        Kind.TextLineDataset: "TextLineDataset",
        Kind.FixedLengthRecordDataset: "FixedLengthRecordDatasetV2",
        Kind.CsvDataset: "CSVDatasetV2",
        Kind.map: "MapDataset ParallelMapDatasetV2",
        Kind.map_and_batch: "MapAndBatchDataset",
        Kind.filter: "FilterDataset",
        Kind.take_while: "TakeWhileDataset",
        Kind.flat_map: "FlatMapDataset",
        Kind.interleave: "InterleaveDataset ParallelInterleaveDatasetV4 LegacyParallelInterleaveDatasetV2",
        Kind.scan: "ScanDataset",
        Kind.group_by_window: "GroupByWindowDataset",
        Kind.batch: "BatchDatasetV2 ParallelBatchDataset",
        Kind.padded_batch: "PaddedBatchDatasetV2",
        Kind.sparse_batch: "DenseToSparseBatchDataset",
        Kind.parse_example: "ParseExampleDatasetV2",
        Kind.unbatch: "UnbatchDataset",
        Kind.rebatch: "RebatchDataset RebatchDatasetV2",
        Kind.window: "WindowDataset",
        Kind.shuffle: "ShuffleDatasetV3 ShuffleAndRepeatDataset",
        Kind.cache: "CacheDatasetV2",
        Kind.repeat: "RepeatDataset",
        Kind.take: "TakeDataset",
        Kind.skip: "SkipDataset",
        Kind.shard: "ShardDataset",
        Kind.assert_cardinality: "AssertCardinalityDataset",
        Kind.zip: "ZipDataset",
        Kind.concatenate: "ConcatenateDataset",
        Kind.choose_from_datasets: "DirectedInterleaveDataset",
        Kind.ignore_errors: "IgnoreErrorsDataset",
        Kind.prefetch: "PrefetchDataset",
        Kind.with_options: "OptionsDataset RewriteDataset DatasetToGraphV2 DatasetFromGraph",
        Kind.global_shuffle: "GlobalShuffleDataset",
        Kind.auto_shard: "AutoShardDataset",
    }.items()
    for op in ops.split()
}


@dataclass(eq=False)
class Site:
    """What the program said when it built a stage."""

    kind: Kind
    place: tuple[str, int]
    #: The user's callable, if the stage was given one.
    function: Any = None
    #: Whether tf.data made it for its own use, as it makes the counter of `enumerate`.
    is_helper: bool = False


@dataclass(eq=False)
class Call:
    """It does not refer to the variant that it made, which holds on to it."""

    op: str
    arguments: dict[str, Any]
    site: Site
    #: Whatever a user of the call wants to keep with it.
    notes: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, argument: str) -> Any:
        return self.arguments[argument]

    @property
    def kind(self) -> Kind:
        return self.site.kind

    @property
    def inputs(self) -> list[Variant]:
        names = ("graph_def",) if self.op == "DatasetFromGraph" else _INPUTS
        return tf.nest.flatten([self.arguments[name] for name in names if name in self.arguments])

    def changed(self, **changes: Any) -> "Call":
        return dataclasses.replace(self, arguments={**self.arguments, **changes})

    def on(self, inputs: list[Variant]) -> "Call":
        names = [name for name in (*_INPUTS, "graph_def") if name in self.arguments]
        packed = tf.nest.pack_sequence_as([self.arguments[name] for name in names], inputs)
        return self.changed(**dict(zip(names, packed, strict=True)))

    def giving(self, specs: Specs) -> "Call":
        types = {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape for spec in specs]}
        return self.changed(**{name: value for name, value in types.items() if name in self.arguments})

    def keeping_remainder(self) -> "Call":
        return self.changed(drop_remainder=False) if "drop_remainder" in self.arguments else self

    def run(self) -> Variant:
        return getattr(tf.raw_ops, self.op)(**self.arguments)


def call_of(variant: Variant) -> Call | None:
    return getattr(variant, "_eagerdbg_call", None)


def set_call(variant: Variant, call: Call | None) -> None:
    variant._eagerdbg_call = call


def name_of(variant: Variant) -> str | None:
    """For a stage of the user's whose call is not noted, the method that made it."""
    return getattr(variant, "_eagerdbg_name", None)


def set_name(variant: Variant, name: str) -> None:
    variant._eagerdbg_name = name


def specs_of(variant: Variant) -> Specs:
    """Those of the flat tensors of an element."""
    return getattr(variant, "_eagerdbg_specs", ())


def set_specs(variant: Variant, specs: Specs) -> None:
    variant._eagerdbg_specs = specs


def stand_in(variant: Variant, original: Variant) -> None:
    """Say that `variant` gives the elements of another."""
    if variant is not original:
        variant._eagerdbg_original = original


def original_of(variant: Variant) -> Variant:
    return getattr(variant, "_eagerdbg_original", variant)


def upstream(variant: Variant) -> Iterator[Variant]:
    """This dataset and all that feed it, each once, leaving out those inside functions."""
    pending, seen = [variant], {id(variant)}
    for each in pending:
        yield each
        call = call_of(each)
        for source in call.inputs if call else ():
            if id(source) not in seen:
                seen.add(id(source))
                pending.append(source)
