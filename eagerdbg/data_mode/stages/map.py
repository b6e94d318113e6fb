"""`map`, and `parse_example_dataset`, which is a map in one kernel."""

import dataclasses
import functools

import tensorflow as tf

from eagerdbg._tf.data import Spec, Tensors, bodies, graphs, parsing, streams
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.streams import Stream
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import IdContext
from eagerdbg.data_mode.compiled.edited import Rerun, Scope
from eagerdbg.data_mode.compiled.gauges import Gauge
from eagerdbg.data_mode.compiled.origins import Mapped
from eagerdbg.data_mode.compiled.taps import Tap
from eagerdbg.data_mode.eager.debug_dataset import DebugDataset
from eagerdbg.data_mode.eager.rule import DebugContext
from eagerdbg.data_mode.follow.seen import Seen
from eagerdbg.data_mode.follow.walk import Walk
from eagerdbg.data_mode.pipeline.elements import Element
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage
from eagerdbg.data_mode.stages.functions import CORES, applied, taking_ids, watched_input, with_positions
from eagerdbg.graphs import contents

__tracebackhide__ = True


def _map_with_ids(context: IdContext, call: Call, function: TracedFunction) -> Carried:
    given = watched_input(context, function)
    call = taking_ids(call, function, given, returned=True)
    carrier = context.carrier
    is_the_programs = not (carrier.parent or carrier.is_copy or carrier.is_private)
    if isinstance(given.origin, Tap) and is_the_programs and function.may_block:
        given.origin.gauge = Gauge()
        count = len(function.parameters)
        call = call.calling("f", given.origin.gauge.around(call["f"], slice(count, count + given.origin.width)))
    return context.result(call, [given], given.id_specs, Mapped(given.origin, function))


def _parallel_calls(check: Instruments, stage: Stage, function: TracedFunction) -> int:
    """As the program asks, or else as many as there are cores if nobody could tell, which is what tf.data does."""
    asked = stage.call.known("num_parallel_calls")
    if not check.uses[stage].reads_ahead or stage.is_inner:
        return 1
    if asked is None:
        return CORES if contents.is_repeatable(function.traced) else 1
    return CORES if asked == tf.data.AUTOTUNE else int(asked)


def map_in_check(check: Instruments, context: IdContext, function: TracedFunction, spec: Spec) -> Carried:
    """A map with a ledger around its function. `spec` is that of the results, if their values can be looked at."""
    stage = context.stage
    (given,) = context.inputs
    origin = Mapped(given.origin, function)
    watched = check.watch(stage, function, given)
    call = taking_ids(context.call, function, given, returned=True)
    traced = watched.ledger.around(call["f"], len(given.stream.specs), check.finite_check(stage, spec, origin))
    parallel_calls = _parallel_calls(check, stage, function)
    watched.is_parallel = parallel_calls > 1
    watched.spec = spec
    if isinstance(stage.inputs[0], Map) and stage.inputs[0] in check.watched:
        check.watched[stage.inputs[0]].following = watched
    specs = (*bodies.specs_of(function.traced.outputs), *given.id_specs)
    captured = call.calling("f", traced).captured_by("f")
    numbered = with_positions(given).stream
    stream = streams.mapped_by(numbered, traced, captured, specs, parallel_calls, bodies.needs_pool(traced))
    return Carried(stream, origin)


def _has_rows(tensors: Tensors, like: Tensors) -> bool:
    """Whether results have as many rows as the batch that they were made of. Sparse and ragged parts do not say."""
    sizes = {
        tensor.shape[0] if tensor.shape.rank else None for tensor in (*tensors, *like) if tensor.dtype != tf.variant
    }
    return len(sizes) <= 1 and None not in sizes


def follow_call(walk: Walk, stage: Stage, function: TracedFunction, seen: Seen) -> Seen:
    """What a function makes of the wanted element, which may be a row of the batch that it is given."""
    made = walk.called(stage, function, seen)
    if not seen.rows or made.error is not None:
        return made
    if function.keeps_rows:
        return dataclasses.replace(made, rows=seen.rows[:1])
    if _has_rows(made.tensors, seen.tensors):
        note = f"this is row {seen.rows[0]} of its result; the function may move or mix the rows of its batch"
        return dataclasses.replace(made, rows=seen.rows[:1]).noting(note)
    note = "its result has no row for each element, so all of it is shown"
    return dataclasses.replace(made, rows=(), is_mixed=True).noting(note)


def _counted_map_in_check(check: Instruments, context: IdContext, function: TracedFunction) -> Carried:
    stage = context.stage
    result = map_in_check(check, context, function, check.spec(stage))
    check.counts[stage] = check.watched[stage].ledger.passed.count
    return result.with_stream(Stream(result.variant, (*context.plain.specs, *result.id_specs)))


class Map(Stage):
    methods = ("map",)
    takes_function = True
    keeps_count = True
    comes_from_generator = False
    passes_end_flag = True
    may_starve = True
    may_augment = True

    @property
    def may_be_optimized_away(self) -> bool:
        return graphs.is_identity(self.call["f"])

    @property
    def is_asynchronous(self) -> bool:
        # tf.data makes a stateless map parallel.
        return "num_parallel_calls" in self.call.arguments or contents.is_pure(self.call["f"])

    @property
    def only_encodes(self) -> bool:
        return self.call.site.function is None

    def pass_ids(self, context: IdContext) -> Carried:
        return _map_with_ids(context, context.call, TracedFunction.of(self.call))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        function = context.functions[0]
        debug = context.from_chains(lambda chain: applied(function, chain))
        debug.sample = function.sample
        return debug

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        return _counted_map_in_check(check, context, TracedFunction.of(self.call))

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        inputs = rerun.run(self.call.inputs[0], saved, scope)
        return [rerun.call(rerun.function(self.call), given, scope) for given in inputs]

    @functools.cached_property
    def _function(self) -> TracedFunction:
        return TracedFunction.of(self.call)

    @property
    def may_mix_rows(self) -> bool:
        return not self._function.keeps_rows

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        return follow_call(walk, self, self._function, seen)


class ParseExample(Stage):
    """TensorFlow's kernel takes nothing beside the records, so the map that it stands for runs in its place."""

    methods = ("parse_example",)

    def pass_ids(self, context: IdContext) -> Carried:
        call = parsing.as_map(context.call)
        return _map_with_ids(context, call, TracedFunction.of(call))

    def in_debug_mode(self, context: DebugContext) -> DebugDataset | None:
        """Its kernel reads ahead on a thread of its own, so it is given one element at a time."""
        call = self.call.detached()
        if call is None:
            return None
        label = self.label
        specs = context.plain.specs

        def parse(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            try:
                return tag, call.over([Stream.once(tensors)], specs).only_element()
            except tf.errors.OpError as error:
                label.blame(error, index, tag)
                raise

        return context.from_chains(lambda chain: chain.then(parse, specs))

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        call = parsing.as_map(context.call)
        return _counted_map_in_check(check, dataclasses.replace(context, call=call), TracedFunction.of(call))

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        function = rerun.function(rerun.lookup.once(self, lambda: parsing.as_map(self.call)))
        return [rerun.call(function, given, scope) for given in rerun.run(self.call.inputs[0], saved, scope)]

    def pass_on(self, walk: Walk, seen: Seen) -> Seen:
        return walk.called(self, TracedFunction.of(parsing.as_map(self.call)), seen)
