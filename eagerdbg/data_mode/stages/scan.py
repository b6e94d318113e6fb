"""`scan`. An element keeps its sources, but its rows lose theirs, and it cannot be made again."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, codec
from eagerdbg._tf.data.streams import TEXT, Stream
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.origins import Scanned
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset, untag
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk, pulled
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.functions import taking_ids, with_positions
from eagerdbg.trace import tags

__tracebackhide__ = True


class Scan(Stage):
    methods = ("scan",)
    takes_function = True
    passes_end_flag = True

    def pass_ids(self, context: IdContext) -> Carried:
        (given,) = context.inputs
        call = taking_ids(context.call, TracedFunction.of(self.call), given, returned=True)
        return context.result(call, [given], given.id_specs, Scanned(given.origin))

    @classmethod
    def main_function(cls, functions: Sequence[PythonFunction]) -> PythonFunction:
        # TensorFlow traces again until the state's shapes are general enough.
        return functions[-1]

    @classmethod
    def sample_arguments(cls, element: Any, given: dict[str, Any], earlier: Sequence[PythonFunction]) -> Any:
        return codec.normalize(given["initial_state"]), element

    @classmethod
    def spec_from_sample(cls, input_spec: Spec, sample_spec: Spec) -> Spec:
        if not isinstance(sample_spec, tuple):
            return sample_spec
        return codec.without_sizes(input_spec[0]), *sample_spec[1:]

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        function = self.main_function(context.functions)
        state = list(self.call["initial_state"])
        held = len(state)
        count = len(function.inputs.flat_specs) - held

        def step(tensors: Tensors) -> Tensors:
            index, tag, element = untag(tensors[held:], count)
            tag, results = function(index, tags.mixed(tag), [*tensors[:held], *element])
            return [*results, tf.constant(tag)]

        def make(stream: Stream) -> Stream:
            return stream.numbered().scan(state, function.in_graph(step, (*function.outputs.flat_specs, TEXT)))

        return context.from_streams(make, hand_off=function.users is not None)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call)
        (given,) = context.inputs
        origin = Scanned(given.origin)
        ledger = check.watch(self, function, given).ledger
        check.counts[self] = ledger.passed.count
        call = taking_ids(context.call, function, given, returned=True)
        count = len(function.parameters) + given.origin.width
        call = call.calling("f", ledger.around(call["f"], count, check.finite_check(self, check.spec(self), origin)))
        return context.result(call, [with_positions(given)], given.id_specs, origin)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        raise edited.needs_other_records(self)

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        """Its state takes all earlier elements to work out."""
        before = self.inputs[0]
        place = seen.fixed_place
        earlier = walk.copy(before).take(0 if place is None else place.position())
        given = earlier.concatenate(Stream.once(seen.tensors), before.specs)
        (last,) = collections.deque(pulled(self.copy(walk, [given])), maxlen=1)
        made = dataclasses.replace(seen, tensors=last, rows=(), is_mixed=bool(seen.rows))
        return (
            made if place else made.noting("its state depends on an order that changes; this is from the first state")
        )
