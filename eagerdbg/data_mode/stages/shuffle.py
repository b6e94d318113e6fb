"""`shuffle` and `shuffle_and_repeat`, and the faults that come from where a shuffle stands."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf.data import shared_seeds
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import ShuffleSeeds, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk, numbers_of
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace.check_report import Fault


def shuffles_up_to(last: Stage) -> list[Stage]:
    """Those of the main pipeline, in or before a stage, that have an order to change."""
    found: list[Stage] = []
    for stage in last.upstream():
        if not isinstance(stage, Shuffle) or stage.is_inner:
            continue
        if stage.call.known("buffer_size") != 1 and stage.size not in (0, 1):
            found.append(stage)
    return found


def _stages_after(first: Stage, last: Stage) -> list[Stage]:
    return [stage for stage in last.upstream() if stage is not first and first in stage.upstream()]


def gives_new_orders(shuffle: Stage, last: Stage) -> bool:
    """Whether a shuffle still has another order in each pass where it reaches a later stage."""
    is_cached = any(stage.replays_first_pass and not stage.is_endless for stage in _stages_after(shuffle, last))
    return shuffle.reshuffles and not is_cached


class Shuffle(Stage):
    methods = ("shuffle",)
    keeps_count = True
    has_state = True
    draws_in_each_pass = True
    reorders = True

    @property
    def elements_held(self) -> float:
        size = int(self.call.known("buffer_size") or 0)
        return size if size >= 0 else math.inf

    @property
    def reshuffles(self) -> bool:
        return self.call.known("reshuffle_each_iteration") is not False

    def with_ids(self, context: IdContext) -> Carried:
        # A shuffle without a seed has a random one from us, so that a copy can go through the same order.
        if (seeds := shared_seeds.generator_of(self.variant)) is not None:
            context = context.with_arguments(seed=seeds.pair[0], seed2=seeds.pair[1])
        return super().with_ids(context)

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        return context.inputs[0]

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        call = self.call
        pair = call["seed"], call["seed2"]
        seeds = shared_seeds.generator_of(self.variant) or ShuffleSeeds(pair, call["reshuffle_each_iteration"])

        def make(stream: Stream) -> Chain:
            def shuffled(count: TfTensor | None = None) -> Stream:
                return stream.shuffle(call["buffer_size"], seeds, count).with_clean_errors()

            return Chain(shuffled(), specs=stream.specs[:-1], repeated=shuffled)

        return context.from_streams(make, buffers=True)

    def errors_that_end_a_zip(self, debug: DebugDataset, after_an_end: bool) -> list[DebugDataset]:
        return [debug] if after_an_end else []

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        shuffled = self.with_ids(context)
        return shuffled.with_stream(shuffled.stream.with_clean_errors())

    def use_of_feeders(self, use: Use) -> Use:
        size = int(self.call.known("buffer_size") or -1)
        return dataclasses.replace(use, wanted=use.wanted + size if size > 0 else math.inf)

    def check_order(self, check: Instruments, last: Stage) -> None:
        shuffles = shuffles_up_to(last)
        if self not in shuffles or self not in check.built.written_by_user:
            return
        after = _stages_after(self, last)
        if any(gives_new_orders(other, last) for other in shuffles) or any(stage.needs_fixed_order for stage in after):
            return
        caches = [stage for stage in after if stage.replays_first_pass]
        if caches:
            message = f"keeps the first order of the shuffle at line {self.label.place[1]}, so every epoch has it."
            check.problems.issue(Fault.FROZEN_SHUFFLE, caches[0].label, message)
        else:
            message = "has reshuffle_each_iteration=False, so every epoch has the same order."
            check.problems.issue(Fault.FROZEN_SHUFFLE, self.label, message, "likely")

    @property
    def is_plumbing(self) -> bool:
        """`list_files` shuffles all of its names, anew for each pass."""
        files = self.inputs[0]
        if self.is_inner or not files.lists_files or files.label.place != self.label.place:
            return False
        return bool(self.reshuffles and self.call.known("buffer_size") == files.size)

    def _order(self, walk: Walk) -> np.ndarray[Any, Any]:
        """The positions in its input of the elements of its first pass. Only their number matters to the kernel."""
        return walk.lookup.once(
            (self, "order"), lambda: numbers_of(self._shuffled(walk, Stream.count(walk.count(self.inputs[0]))))
        )

    def _shuffled(self, walk: Walk, stream: Stream) -> Stream:
        call = walk.real(self)
        pair = tf.convert_to_tensor(call["seed"], tf.int64), tf.convert_to_tensor(call["seed2"], tf.int64)
        return stream.shuffle(call["buffer_size"], ShuffleSeeds(pair, self.reshuffles))

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        call = walk.real(self)
        place = seen.place
        if int(call["buffer_size"]) == 1 or self.size == 1:
            return seen
        if place is None or self.inputs[0].is_endless:
            return seen.at(None)

        def find(limit: int) -> int:
            return int(np.flatnonzero(self._order(walk) == place.position())[0])

        is_seeded = bool(int(call["seed"]) or int(call["seed2"]))
        return seen.at(place.moved(find, varies=self.reshuffles or not is_seeded))

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        if self.is_endless:
            return walk.fetched(self, position)
        order = self._order(walk)
        return walk.element_at(self.inputs[0], int(order[position])) if position < len(order) else None

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0] if walk.takes_any_order else self._shuffled(walk, inputs[0])


class ShuffleAndRepeat(Shuffle):
    methods = ("shuffle",)

    @classmethod
    def matches(cls, call: Call) -> bool:
        return "count" in call.arguments

    @property
    def repeats_for_ever(self) -> bool:
        return bool((self.call.known("count") or 0) < 0)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        def make(stream: Stream) -> Stream:
            return context.run_kernel(stream).with_clean_errors()

        return context.from_streams(make, buffers=True, restarts=True)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        count = self.call.known("count")
        if not check.uses[self].once and not feeds.are_many(count):
            return super().in_check(check, context)
        one_pass = super().in_check(check, context.with_arguments(count=tf.constant(1, tf.int64)))
        if check.uses[self].once:
            return one_pass
        return one_pass.with_stream(check.feeds.repeated(one_pass.stream, count))

    def count_follows(self, use: Use) -> bool:
        return use.once and use.reads_ahead

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        return seen.at(None)
