"""The stage in which a strategy shards a dataset over its workers, by rewriting all that comes before."""

import dataclasses
from collections.abc import Iterator

from eagerdbg._tf.data import Variant, datasets
from eagerdbg.data_mode.compiled import carrier
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.origins import Unknown
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.stage import Stage, WholeStage, noted_stages, stage_of


class AutoShard(WholeStage):
    methods = ("auto_shard",)
    feeds_replicas = True

    @property
    def input_variants(self) -> list[Variant]:
        # Its input gets ids only if it can be sharded with them.
        return []

    @property
    def feeders(self) -> list[Stage]:
        return [stage_of(self.call.inputs[0])]

    @property
    def is_asynchronous(self) -> bool:
        return stage_of(self.call.inputs[0]).is_asynchronous

    def with_ids(self, context: IdContext) -> Carried:
        (source,) = self.call.inputs
        is_alone = int(context.call["num_workers"]) == 1
        if is_alone or all(stage.shards_alike_with_ids for stage in noted_stages(source)):
            # TensorFlow cannot shard through the stage that keeps a batch's rows.
            builder = context.carrier if is_alone else dataclasses.replace(context.carrier, keeps_rows_on_error=False)
            return super().with_ids(context.with_inputs(builder.carry(source)))
        why = "TensorFlow shards this dataset over workers by rewriting it; use distribute_datasets_from_function"
        carrier.keep_plain(source, why)
        return Carried(context.plain, Unknown(why))

    def follow(self, walk: Walk) -> Iterator[Seen]:
        if self.call.known("num_workers") == 1:
            return walk.follow(self.feeders[0])
        return walk.each(self.feeders[0], lambda seen: seen.at(None).noting("it may go to another worker"))

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        return context.carrier.carry(self.call.inputs[0])

    def in_debug_mode(self, context: DebugContext) -> DebugDataset | None:
        if self.call.known("num_workers") == 1:
            return context.left_out()
        if datasets.debug_side(context.input_datasets[0]) is not None:
            why = "TensorFlow shards a dataset across workers by rewriting it. Use distribute_datasets_from_function"
            findings.not_debugged(context.inputs[0].label, None, why)
        return None
