"""`window`. Each id becomes a dataset, as each part of the element does."""

import dataclasses
import itertools

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import HANDLE, TEXT, Stream
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Windowed
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Place, Seen
from eagerdbg.data_mode.follow.walk import Walk, pulled, stream_of
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.trace import tags

__tracebackhide__ = True


def window_tag(row_tags: Stream) -> bytes:
    return tags.rows(row_tags.all_scalars(), tags.WINDOW_OPEN)


def _with_window_tag(tensors: Tensors) -> Tensors:
    return [*tensors[:-1], tf.constant(window_tag(Stream(tensors[-1], (TEXT,))))]


class Window(Stage):
    methods = ("window",)

    def pass_ids(self, context: IdContext) -> Carried:
        (given,) = context.inputs
        id_specs = (HANDLE,) * given.origin.width
        return context.result(context.call, [given], id_specs, Windowed(given.origin, given.id_specs))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        read_tags = dispatch.python(self.label, _with_window_tag, context.tagged_specs)

        def make(stream: Stream) -> Stream:
            windows = self.call.over([stream], (*context.plain.specs, HANDLE))
            return windows.map(read_tags).with_clean_last_error()

        return context.from_streams(make).with_early_end_caveat()

    def errors_that_end_a_zip(self, debug: DebugDataset, after_an_end: bool) -> list[DebugDataset]:
        return [debug]

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        """An endless pipeline has no short window. Those that end the single pass reach into the start of the next."""
        if check.uses[self].once:
            (given,) = context.inputs
            reach = (tf.cast(context.call["size"], tf.int64) - 1) * context.call["stride"]
            stream = given.stream.concatenate(given.stream.take(reach), given.stream.specs)
            context = context.with_arguments(drop_remainder=tf.constant(True)).with_inputs(given.with_stream(stream))
        windows = self.with_ids(context)
        return windows.with_stream(windows.stream.with_clean_last_error())

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        raise edited.needs_other_records(self)

    def part_again(self, rerun: Rerun, scope: Scope, at: int, saved: Element) -> list[Element]:
        """For a function that is given its windows: what the window of one flat tensor makes of a saved element."""
        if saved.how is not How.PART:
            raise edited.made_otherwise(self)
        return [elements.part_of(whole, at) for whole in rerun.run(self.call.inputs[0], saved.inputs[0], scope)]

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        """The first window that has the element."""
        call = walk.real(self)
        size, shift, stride = (int(call[name]) for name in ("size", "shift", "stride"))
        before = self.inputs[0]
        reach = (size - 1) * stride
        place = seen.fixed_place
        if place is None:
            number = position = 0
            others = itertools.islice(walk.any_elements(before), reach)
            seen = seen.noting("the order changes, so the other elements of this window are any of them")
            members = [seen.tensors, *others]
        else:
            position = place.position()
            starts = range(max(0, -((reach - position) // shift)) * shift, position + 1, shift)
            start = next((start for start in starts if not (position - start) % stride), None)
            if start is None:
                return seen.dropped("it lies between two windows")
            number, position = start // shift, position - start
            members = walk.around(before, seen, range(start, start + reach + 1))
        if len(members) <= reach and call["drop_remainder"]:
            return seen.dropped("its window is not full, and drop_remainder is on")
        window = next(pulled(self.copy(walk, [stream_of(members, before.specs)])))
        rows = (position // stride, *seen.rows)
        made = dataclasses.replace(seen, tensors=window, rows=rows, place=place and Place.fixed(number))
        return made.noting(f"element {rows[0]} of the first window that has it")
