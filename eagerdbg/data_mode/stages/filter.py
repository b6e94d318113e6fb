"""`filter` and `take_while`, which ask a predicate about each element."""

import dataclasses

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import FLAG, Stream
from eagerdbg.data_mode.check import feeds
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Lookup, as_ids
from eagerdbg.data_mode.eager.debug_dataset import Chain, DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.functions import applied, taking_ids, watched_input, with_positions
from eagerdbg.trace import tags
from eagerdbg.trace.check_report import Fault
from eagerdbg.trace.journey import Fate


class ByPredicate(Stage):
    takes_function = True
    result_spec = FLAG
    passes_end_flag = True
    #: Whether the first element that is refused ends the dataset.
    stops = False

    def pass_ids(self, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call, "predicate")
        given = watched_input(context, function)
        call = taking_ids(context.call, function, given, returned=False, name="predicate")
        return context.result(call, [given], given.id_specs, given.origin)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        def make(chain: Chain) -> Stream:
            verdicts = applied(context.functions[0], chain, as_predicate=True).stream(self.label)
            return verdicts.select_by_first(stop=self.stops)

        return context.from_chains(make)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call, "predicate")
        (given,) = context.inputs
        count = len(given.stream.specs)
        ledger = check.watch(self, function, given).ledger
        check.counts[self] = ledger.passed.count
        call = taking_ids(context.call, function, given, returned=False, name="predicate")
        call = call.calling("predicate", ledger.around(call["predicate"], count, None, is_predicate=True))
        numbered = with_positions(given).stream
        return Carried(pick(call.over([numbered], numbered.specs), range(count)), given.origin)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        predicate = rerun.function(self.call, "predicate")
        kept = []
        for element in rerun.run(self.call.inputs[0], saved, scope):
            if rerun.call(predicate, element, scope).tensors[0]:
                kept.append(element)
        return kept

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        asked = walk.called(self, TracedFunction.of(self.call, "predicate"), seen)
        if asked.error is not None:
            return asked
        same = dataclasses.replace(asked, tensors=seen.tensors)
        return same.at(walk.place_by_running(self, seen)) if asked.tensors[0] else same.dropped()


class Filter(ByPredicate):
    methods = ("filter",)
    may_starve = True
    may_augment = True

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        """The counts of an inner filter are sums over all its datasets, so each is asked for a first element."""
        kept = super().in_check(check, context)
        outer = context.carrier.outer
        if outer is None or not check.uses[self].once:
            return kept
        specs = kept.stream.specs

        def look(values: Tensors) -> None:
            items = feeds.pulled(Stream(values[0], specs).ignore_errors().open())
            if next(items, None) is None and not check.gate.is_stopped:
                source = tags.describe(tags.sources(outer.origin.tag(as_ids(values[1:]), Lookup())))
                check.problems.issue(Fault.STARVED, self.label, f"passes nothing from its endless input for {source}.")

        first = check.feeds.event(look, specs, [kept.variant, *context.carrier.outer_ids])
        return kept.with_stream(first.concatenate(kept.stream, specs))


class TakeWhile(ByPredicate):
    methods = ("take_while",)
    stops = True
    is_endless = False

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, wanted=0)

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        kept = super().pass_on(walk, seen)
        if kept.fate is not Fate.DELIVERED:
            return kept
        if seen.fixed_place is None or kept.place is None:
            return kept.noting("whether an earlier element ends the dataset depends on their order")
        if kept.place.position() < seen.fixed_place.position():
            return kept.dropped(f"element {kept.place.position():,} has ended the dataset")
        return kept
