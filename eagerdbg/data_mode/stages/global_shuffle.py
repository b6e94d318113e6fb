"""`global_shuffle`, which fetches the elements of its input by index."""

from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.stage import WholeStage


class GlobalShuffle(WholeStage):
    methods = ("global_shuffle",)
    has_state = True
    draws_in_each_pass = True
    reorders = True

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        return context.inputs[0]

    def in_debug_mode(self, context: DebugContext) -> None:
        findings.fetched_by_index(context.inputs[0].label)

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        return seen.at(None)

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0]
