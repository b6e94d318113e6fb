"""`zip`. An element has the sources of one element from each input."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import tensorflow as tf

from eagerdbg._tf.data import Tensors
from eagerdbg._tf.data.streams import GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried, pick, taps_of
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Zipped
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline import elements
from eagerdbg.data_mode.pipeline.elements import Element, How
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.shuffle import gives_new_orders, shuffles_up_to
from eagerdbg.trace import zips
from eagerdbg.trace.check_report import Fault


def _join_tags(places: tuple[int, ...], *tensors: TfTensor) -> Tensors:
    """Makes one tag, at the end, of those at these `places`."""
    element = [tensor for at, tensor in enumerate(tensors) if at not in places]
    joined = tf.strings.join([tensors[at] for at in places], separator=",")
    return [*element, tf.strings.join(["[", joined, "]"])]


def _order(stage: Stage) -> list[object]:
    """Equal for two datasets that are shuffled alike."""
    found: list[object] = []
    for shuffle in shuffles_up_to(stage):
        seeds = int(shuffle.call["seed"]), int(shuffle.call["seed2"])
        found.append((seeds if any(seeds) else shuffle, shuffle.call.known("buffer_size"), shuffle.reshuffles))
    return found


def _as_input(check: Instruments, stage: Stage) -> zips.Input:
    roots = [root for root in stage.upstream() if not root.feeders and not root.is_inner]
    debug = check.debug_of(stage)
    spec = None if debug is None else debug.element_spec
    is_endless = any(root.is_endless for root in roots)
    return zips.Input({root: root.size for root in roots}, is_endless, spec, isinstance(spec, tuple | dict))


class Zip(Stage):
    methods = ("zip",)
    needs_fixed_order = True
    pairs_inputs = True
    # The rows of zipped batches have to be the real ones.
    may_mix_rows = True

    @functools.cached_property
    def is_endless(self) -> bool:
        return all(stage.is_endless for stage in self.inputs)

    @functools.cached_property
    def has_passes(self) -> bool:
        if not self.is_endless:
            return False
        with_passes = sum(stage.has_passes for stage in self.inputs)
        return with_passes == 1 if self.is_inner else with_passes > 0

    def pass_ids(self, context: IdContext) -> Carried:
        specs: Specs = ()
        own: list[int] = []
        ids: list[int] = []
        for given in context.inputs:
            places = range(len(specs), len(specs) + len(given.stream.specs))
            own += places[: given.count]
            ids += places[given.count :]
            specs += given.stream.specs
        zipped = context.call.over([given.stream for given in context.inputs], specs)
        origin = Zipped([given.origin for given in context.inputs])
        return Carried(pick(zipped, own + ids), origin, taps_of(context.inputs))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        def make(*inputs: Stream) -> Stream:
            ends = itertools.accumulate(len(stream.specs) for stream in inputs)
            places = tuple(end - 1 for end in ends)
            return Stream.zip(*inputs).map(GraphFunction(_join_tags, context.tagged_specs, (places,)))

        return context.from_streams(make).with_early_end_caveat()

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        """Of the inputs that make one pass, those that finish early go round again until the last has."""
        unfinished = {at for at, stage in enumerate(self.inputs) if check.uses[stage].once}
        sizes = {check.size_of_pass(self.inputs[at]) or None for at in unfinished}
        if len(unfinished) < 2 or (len(sizes) == 1 and None not in sizes):
            return self.with_ids(context)

        def goes_on(at: int) -> bool:
            unfinished.discard(at)
            return bool(unfinished)

        inputs = list(context.inputs)
        for at in unfinished:
            stream = check.feeds.then_for_ever(inputs[at].stream, functools.partial(goes_on, at))
            inputs[at] = inputs[at].with_stream(stream)
        return self.with_ids(context.with_inputs(*inputs))

    def use_of_feeders(self, use: Use) -> Use:
        return dataclasses.replace(use, counted=True)

    def check_order(self, check: Instruments, last: Stage) -> None:
        if self.is_inner:
            return
        for first, second in itertools.combinations(self.inputs, 2):
            shared = [shuffle for shuffle in shuffles_up_to(first) if shuffle in second.upstream()]
            is_read_twice = any(gives_new_orders(shuffle, first) for shuffle in shared)
            if not is_read_twice and _order(first) == _order(second):
                continue
            if not zips.may_be_a_pair(_as_input(check, first), _as_input(check, second)):
                continue
            places = sorted({shuffle.label.place[1] for shuffle in shuffles_up_to(first) + shuffles_up_to(second)})
            how = "each reads the shuffle in an order of its own" if is_read_twice else "they are shuffled apart"
            message = f"its inputs do not stay in pairs: {how} (line {', '.join(map(str, places))})."
            check.problems.issue(Fault.ZIP_OUT_OF_STEP, self.label, message, "likely")

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        if saved.how is not How.ZIP or len(saved.inputs) != len(self.call.inputs):
            raise edited.made_otherwise(self)
        columns = []
        for variant, part in zip(self.call.inputs, saved.inputs, strict=True):
            columns.append(rerun.run(variant, part, scope))
        return list(map(elements.zipped, zip(*columns, strict=False)))

    def _may_be_out_of_step(self) -> bool:
        for first, second in itertools.combinations(self.inputs, 2):
            shared = [shuffle for shuffle in shuffles_up_to(first) if shuffle in second.upstream()]
            if any(gives_new_orders(shuffle, first) for shuffle in shared) or _order(first) != _order(second):
                return True
        return False

    def _paired(self, walk: Walk, own: int, seen: Seen) -> Seen:
        """With what the other inputs have at its position."""
        parts = []
        stops = list(seen.stops)
        for at, stage in enumerate(self.inputs):
            part = seen if at == own else walk.element_at(stage, seen.place.position() if seen.place else 0)
            if part is None:
                return seen.dropped(f"its input {at} has ended before this element")
            new = [stop for stop in part.stops if all(stop.stage is not known.stage for known in stops)]
            stops += [dataclasses.replace(stop, is_partner=True) for stop in new]
            if part.has_ended:
                return dataclasses.replace(part, source=seen.source, stops=tuple(stops))
            parts.append(part)
        tensors = [tensor for part in parts for tensor in part.tensors]
        made = dataclasses.replace(seen, tensors=tensors, stops=tuple(stops))
        if seen.rows and not all(tensor.shape.rank or tensor.dtype == tf.variant for tensor in tensors):
            made = dataclasses.replace(made, rows=(), is_mixed=True).noting("the whole batch is shown")
        if seen.place is None or (not self.is_inner and self._may_be_out_of_step()):
            return made.noting("its inputs are not in one fixed order, so this is one of the pairs that it may make")
        return made

    def follow(self, walk: Walk) -> Iterator[Seen]:
        for own, stage in enumerate(self.inputs):
            forms = walk.each(stage, functools.partial(self._paired, walk, own))
            if (first := next(forms, None)) is not None:
                return itertools.chain([first], forms)
        return iter(())

    def element_at(self, walk: Walk, position: int) -> Seen | None:
        first = walk.element_at(self.inputs[0], position)
        return first if first is None or first.has_ended else self._paired(walk, 0, first)

    def count_in(self, walk: Walk) -> int:
        return min(map(walk.count, self.inputs))
