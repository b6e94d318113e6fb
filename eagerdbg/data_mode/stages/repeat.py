"""`repeat`."""

import dataclasses

from eagerdbg._tf.data.rewrites import Rewrites, Upstream
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.in_memory import FromTensors


class Repeat(Stage):
    methods = ("repeat",)
    reorders = True
    repeats = True
    passes_end_flag = True
    may_be_optimized_away = True

    @property
    def repeats_for_ever(self) -> bool:
        return bool((self.call.known("count") or 0) < 0)

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        # A single element is repeated in order to be zipped with others.
        if isinstance(self.inputs[0], FromTensors):
            return self.with_ids(context)
        return context.inputs[0]

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        """Even `repeat(1)` shows, if it is not removed: the kernel opens its input once more than it reads it."""
        count = self.call.known("count")
        upstream = Upstream.ending_in(context.input_datasets[0])
        # The fused kernel refuses other counts.
        can_fuse = count is None or count > 0 or count == -1

        def make(on: Rewrites, chain: Chain) -> Chain | Stream:
            if count == 1 and on.noop_elimination:
                return chain
            if can_fuse and on.fuses_repeat(upstream) and chain.repeated:
                return dataclasses.replace(chain, base=chain.repeated(self.call["count"]), repeated=None)
            return context.run_kernel(chain.stream(context.inputs[0].label))

        return context.from_chains(make, rewritten=True)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        (given,) = context.inputs
        if check.uses[self].once:
            return given
        if feeds.are_many(count := self.call.known("count")):
            return given.with_stream(check.feeds.repeated(given.stream, count))
        if not self.repeats_for_ever:
            return self.with_ids(context)

        def goes_on() -> bool:
            check.repeating.add(self)
            return True

        return given.with_stream(check.feeds.then_for_ever(given.stream, goes_on))

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, repeated=use.repeated or not use.once)

    def count_follows(self, use: Use) -> bool:
        return use.once and use.reads_ahead

    def size_of_pass(self, size_of_input: int) -> int | None:
        return size_of_input

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        """The element keeps its position of the first pass."""
        return seen if int(walk.real(self)["count"]) else seen.dropped("it makes no pass")

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        if (first := walk.element_at(self.inputs[0], position)) is not None:
            return first
        size = walk.count(self.inputs[0])
        return walk.element_at(self.inputs[0], position % size) if size and position < walk.count(self) else None

    def count_in(self, walk: Walk) -> int:
        return walk.count(self.inputs[0]) * int(walk.real(self)["count"])

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        is_zipped_constant = isinstance(self.inputs[0], FromTensors)
        return inputs[0] if walk.takes_any_order and not is_zipped_constant else super().copy(walk, inputs)
