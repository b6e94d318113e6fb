"""`concatenate` and `choose_from_datasets`, in which `sample_from_datasets` ends. An element comes from one input."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import tensorflow as tf

from eagerdbg._tf.data import Variant
from eagerdbg._tf.data.streams import NUMBER, TEXT, Stream
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import carrier, edited
from eagerdbg.data_mode.compiled.carried import Carried, pick
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Chosen, Unknown
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.data_mode.pipeline.stage import Stage

#: Above this many ids, those of a long chain of `concatenate` become one.
_MAX_WIDTH = 8
#: In a check's single pass, the datasets take turns after this many choices, so that each comes to its end.
_CHOICES = 10_000


def _one_of(context: IdContext, selectors: list[Carried], inputs: list[Carried]) -> Carried:
    """Gives all inputs the same ids: the number of the input, then as many numbers and strings as any of them has."""
    inputs = [given.packed() if given.origin.width > _MAX_WIDTH else given.with_scalar_ids() for given in inputs]
    numbers = max(given.id_specs.count(NUMBER) for given in inputs)
    texts = max(given.id_specs.count(TEXT) for given in inputs)
    id_specs = (NUMBER,) * (1 + numbers) + (TEXT,) * texts
    alike = []
    all_places = []
    for number, given in enumerate(inputs):
        free = {tf.int64: itertools.count(1), tf.string: itertools.count(1 + numbers)}
        places = [next(free[spec.dtype]) for spec in given.id_specs]
        # An id that this input lacks is one of two constants, which `pick` finds after the element's tensors.
        fillers = [tf.constant(number, tf.int64), tf.constant("")]
        ids = [len(given.stream.specs) + (spec == TEXT) for spec in id_specs]
        for at, place in enumerate(places):
            ids[place] = given.count + at
        alike.append(given.with_stream(pick(given.stream, [*range(given.count), *ids], fillers)))
        all_places.append(places)
    origin = Chosen([given.origin for given in inputs], all_places, len(id_specs))
    return context.result(context.call, selectors + alike, id_specs, origin)


def _choice_again(stage: Stage, choices: list[Variant], rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
    if saved.how is not How.CHOICE or saved.number >= len(choices):
        raise edited.made_otherwise(stage)
    return rerun.run(choices[saved.number], saved.inputs[0], scope)


class Concatenate(Stage):
    methods = ("concatenate",)

    def pass_ids(self, context: IdContext) -> Carried:
        return _one_of(context, [], context.inputs)

    def errors_that_end_a_zip(self, debug: DebugDataset, after_an_end: bool) -> list[DebugDataset]:
        first, second = debug.inputs
        return first.errors_that_end_a_zip(after_an_end) + second.errors_that_end_a_zip(after_an_end=True)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        first, second = context.inputs
        if self.inputs[0].is_endless:
            context = context.with_inputs(first, second.with_stream(second.stream.take(0)))
        return self.with_ids(context)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        return _choice_again(self, self.call.inputs, rerun, saved, scope)

    def follow(self, walk: Walk) -> Iterator[Seen]:
        first, second = self.inputs

        def after_first(seen: Seen) -> Seen:
            place = seen.place
            if first.is_endless:
                return seen.dropped("its first input never ends")
            if place is None:
                return seen
            return seen.at(place.moved(lambda limit: walk.count(first) + place.position(limit), first.size is not None))

        return itertools.chain(walk.follow(first), walk.each(second, after_first))

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        first, second = self.inputs
        return walk.element_at(first, position) or walk.element_at(second, position - walk.count(first))

    def count_in(self, walk: Walk) -> int:
        return sum(map(walk.count, self.inputs))


class ChooseFromDatasets(Stage):
    """Its first input only chooses among the others."""

    methods = ("choose_from_datasets",)
    kernel_may_fail = True

    @functools.cached_property
    def is_endless(self) -> bool:
        choices, *endless = [stage.is_endless for stage in self.inputs]
        if self.call.known("stop_on_empty_dataset"):
            return choices and all(endless)
        return choices and any(endless)

    @property
    def endless_feeders(self) -> list[Stage]:
        return [stage for stage in self.inputs[1:] if stage.is_endless]

    def with_ids(self, context: IdContext) -> Carried:
        selector, *inputs = context.inputs
        if not any(given.origin.width for given in inputs):
            return context.without_ids(carrier.BUILT_EARLIER)
        return _one_of(context, [selector.without_ids("")], inputs)

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        return context.from_streams(lambda choices, *inputs: context.run_kernel(choices.pick(slice(-1)), *inputs))

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        if check.uses[self].once:
            selector, *inputs = context.inputs
            turns = check.feeds.gated(Stream.count(len(inputs)).repeat())
            choices = selector.without_ids("").stream.take(_CHOICES).concatenate(turns, (NUMBER,))
            context = context.with_arguments(stop_on_empty_dataset=False)
            context = context.with_inputs(Carried(choices, Unknown("")), *inputs)
        return self.with_ids(context)

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, counted=True)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        return _choice_again(self, self.call.inputs[1:], rerun, saved, scope)

    def follow(self, walk: Walk) -> Iterator[Seen]:
        def chosen(seen: Seen) -> Seen:
            if self.call.known("stop_on_empty_dataset") and not self.is_endless:
                seen = seen.noting("it ends with the first input that does, which may be before this element")
            return seen.at(None)

        for stage in self.inputs[1:]:
            yield from walk.each(stage, chosen)
