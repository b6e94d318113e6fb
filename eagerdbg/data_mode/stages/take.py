"""`take`, `skip` and `shard`, which choose elements by their positions."""

import dataclasses
import functools
import itertools

from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import selection
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.findings import Fault
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.pipeline.stage import Stage, noted_stages
from eagerdbg.data_mode.stages.shuffle import gives_new_orders, shuffles_up_to


class ByPosition(Stage):
    """A stage that passes some of its input's elements on, chosen by their positions."""

    passes_end_flag = True
    may_be_optimized_away = True
    needs_fixed_order = True

    def in_search(self, context: IdContext, fills_batches: bool) -> Carried:
        # After a shuffle or a repeat, any element may be among those that are chosen.
        if any(stage.reorders for stage in noted_stages(self.call.inputs[0])):
            return context.inputs[0]
        return self.with_ids(context)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        # What an endless pipeline leaves out of its first pass, it gives in the next.
        if check.uses[self].once:
            return context.inputs[0]
        return self.with_ids(context)

    def selection(self) -> list[str]:
        return [f"{self.call.site.method}({', '.join(selection.settings(self.call).values())})"]


class Shard(ByPosition):
    methods = ("shard",)


class ByCount(ByPosition):
    """One side of a split."""

    @property
    def count(self) -> int:
        """0 if it is computed for each inner dataset."""
        return int(self.call.known("count") or 0)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        if not self.is_inner:
            self.label.count = self.count
        return context.same_kernel()

    def check_order(self, check: Instruments, last: Stage) -> None:
        sides = [stage for stage in check.built.datasets if isinstance(stage, ByCount) and stage.inputs == self.inputs]
        for take, skip in itertools.product(sides, sides):
            if isinstance(take, Take) and isinstance(skip, Skip) and self in (take, skip):
                _check_split(check, take, skip)


class Take(ByCount):
    methods = ("take",)

    @functools.cached_property
    def is_endless(self) -> bool:
        return self.count < 0 and self.inputs[0].is_endless

    @functools.cached_property
    def may_be_endless(self) -> bool:
        return self.is_endless

    def use_of_feeders(self, use: Use) -> Use:
        if self.count <= 0:
            return use
        return dataclasses.replace(use, wanted=min(use.wanted, self.count))


class Skip(ByCount):
    methods = ("skip",)

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, wanted=use.wanted + self.count)


def _check_split(check: Instruments, take: Take, skip: Skip) -> None:
    (whole,) = take.inputs
    if whole.is_endless or not 0 < take.count <= skip.count:
        return
    for shuffle in shuffles_up_to(whole):
        if gives_new_orders(shuffle, whole):
            message = (
                f"gives another order in each pass, so the take at line {take.label.place[1]} and the skip at "
                f"line {skip.label.place[1]} draw from the same elements."
            )
            check.problems.issue(Fault.SPLIT_LEAK, shuffle.label, message)
