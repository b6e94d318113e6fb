"""`prefetch`, `with_options` and `assert_cardinality`, which change how elements are delivered, but not which."""

import dataclasses

import tensorflow as tf

from eagerdbg._tf.data import calls, datasets
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.stage import Stage

_PREFETCHED_IN_CHECK = 2


class Prefetch(Stage):
    methods = ("prefetch",)
    keeps_count = True
    is_asynchronous = True
    may_be_optimized_away = True

    @property
    def elements_held(self) -> float:
        return max(int(self.call.known("buffer_size") or 0), 0)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        if calls.call_of(self.variant) is None:
            # A copy to another device.
            calls.stand_in(self.variant, context.inputs[0].plain)
        return context.left_out()

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        (given,) = context.inputs
        # Only batches are worth another thread.
        if not check.uses[self].reads_ahead or not given.origin.rows:
            return given
        size = tf.constant(_PREFETCHED_IN_CHECK, tf.int64)
        return self.with_ids(context.with_arguments(buffer_size=size, slack_period=0))

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0]


class WithOptions(Stage):
    methods = ("with_options",)
    keeps_count = True
    passes_end_flag = True

    @property
    def is_asynchronous(self) -> bool:
        return self.inputs[0].is_asynchronous

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        debug = context.left_out()
        debug.take_options(datasets.options_of(context.dataset))
        return debug

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        return context.inputs[0]

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0]


class AssertCardinality(Stage):
    methods = ("assert_cardinality",)
    keeps_count = True
    kernel_may_fail = True

    @property
    def is_asynchronous(self) -> bool:
        return self.inputs[0].is_asynchronous

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        return context.inputs[0]

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        if check.uses[self].once:
            return context.inputs[0]
        return self.with_ids(context)

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, counted=True)

    def copy(self, walk: Walk, inputs: list[Stream]) -> Stream:
        return inputs[0]
