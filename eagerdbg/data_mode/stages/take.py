"""`take`, `skip` and `shard`, which choose elements by their positions."""

import dataclasses
import functools
import itertools

from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import ENDLESS
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import selection
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.stage import Stage, noted_stages
from eagerdbg.data_mode.stages.shuffle import gives_new_orders, shuffles_up_to
from eagerdbg.trace.check_report import Fault


class ByPosition(Stage):
    """A stage that passes some of its input's elements on, chosen by their positions."""

    passes_end_flag = True
    may_be_optimized_away = True
    needs_fixed_order = True
    chooses_by_position = True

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

    def chosen(self, call: Call) -> range:
        """The positions that it keeps. The arguments of `call` are real values."""
        raise NotImplementedError

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        chosen = self.chosen(walk.real(self))
        place = seen.place
        if chosen == range(ENDLESS):
            return seen
        if not chosen:
            return seen.dropped("it keeps nothing")

        def find(limit: int) -> int:
            assert place is not None
            return (place.position(chosen.start + limit * chosen.step) - chosen.start) // chosen.step

        if place is None or place.varies:
            by_chance = seen.noting("whether it keeps this element depends on an order that changes")
            return dataclasses.replace(by_chance, place=None, is_by_chance=True)
        # Beyond its bound, the exact position does not matter, and may be dear to find.
        bound = ENDLESS if chosen.step > 1 else chosen.start or chosen.stop
        position = place.position(bound)
        if position in chosen:
            return seen.at(place.moved(find))
        if chosen.stop == ENDLESS and any(stage.repeats for stage in self.inputs[0].upstream()):
            return seen.at(None).noting("it leaves the element out in the first pass, and may keep it in a later one")
        if position >= chosen.stop:
            return seen.dropped(f"it keeps the first {chosen.stop:,}, and this one comes later")
        return seen.dropped(f"this is its element {position:,}, counted from 0")

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        chosen = self.chosen(walk.real(self))[position : position + 1]
        return walk.element_at(self.inputs[0], chosen[0]) if chosen else None

    def count_in(self, walk: Walk) -> int:
        chosen = self.chosen(walk.real(self))
        return len(range(chosen.start, min(chosen.stop, walk.count(self.inputs[0])), chosen.step))


class Shard(ByPosition):
    methods = ("shard",)

    def chosen(self, call: Call) -> range:
        return range(int(call["index"]), ENDLESS, int(call["num_shards"]))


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

    def chosen(self, call: Call) -> range:
        count = int(call["count"])
        return range(ENDLESS if count < 0 else count)


class Skip(ByCount):
    methods = ("skip",)

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, wanted=use.wanted + self.count)

    def chosen(self, call: Call) -> range:
        count = int(call["count"])
        return range(ENDLESS if count < 0 else count, ENDLESS)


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
