"""`flat_map`, `interleave` and `group_by_window`, whose function gives a dataset. Its elements have their own sources.

With ids, a copy of the traced function builds that dataset. In debug mode the function itself does, for each element.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import (
    Dataset,
    Spec,
    Tensors,
    Variant,
    bodies,
    calls,
    codec,
    datasets,
    rewrites,
    streams,
)
from eagerdbg._tf.data.calls import Call
from eagerdbg._tf.data.codec import Codec, stream_of
from eagerdbg._tf.data.streams import HANDLE, NUMBER, TEXT, GraphFunction, Specs, Stream
from eagerdbg._tf.types import TfTensor
from eagerdbg.data_mode.check.instruments import Instruments
from eagerdbg.data_mode.check.plan import Use
from eagerdbg.data_mode.compiled import edited
from eagerdbg.data_mode.compiled.carried import Carried
from eagerdbg.data_mode.compiled.carrier import Carrier, IdContext
from eagerdbg.data_mode.compiled.edited import Misfit, Rerun, Scope
from eagerdbg.data_mode.compiled.origins import (
    Part,
    Unknown,
    Windowed,
)
from eagerdbg.data_mode.compiled.starts import Outer
from eagerdbg.data_mode.eager import dispatch
from eagerdbg.data_mode.eager.debug_dataset import Caveat, DebugDataset, untag
from eagerdbg.data_mode.eager.findings import findings
from eagerdbg.data_mode.eager.function import PythonFunction
from eagerdbg.data_mode.eager.rule import DebugContext, dataset_from, debug_dataset_of
from eagerdbg.data_mode.follow.names import Effort
from eagerdbg.data_mode.follow.seen import CannotTell, Place, Seen
from eagerdbg.data_mode.follow.walk import Walk, numbers_of, pulled
from eagerdbg.data_mode.pipeline.elements import NOTHING, Element
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage, stage_of
from eagerdbg.data_mode.stages.functions import CORES, taking_ids, with_positions
from eagerdbg.data_mode.stages.window import Window, window_tag
from eagerdbg.errors import OutputSpecError
from eagerdbg.op_callbacks.thread_state import StageCall
from eagerdbg.trace import tags

__tracebackhide__ = True

_TURN_USED_UP = (
    "in a parallel interleave a failure uses up a turn, and in debug mode's sequential one it does not. "
    "The same elements come out, in another order."
)


def _tagged_variant(function: PythonFunction, stage_call: StageCall, inner: Any) -> Variant:
    """The debug side of the dataset that a function has returned."""
    if not isinstance(inner, datasets.DatasetV2):
        raise function.misfit(OutputSpecError(f"the function must return a Dataset, not {inner!r}"), stage_call)
    findings.built_earlier(inner, in_part=True)
    debug = debug_dataset_of(inner)
    wanted = Codec(function.outputs.spec.element_spec)
    chain = debug.chain_under(dispatch.current().rewrites)
    if streams.dtypes_of(debug.specs) != streams.dtypes_of(wanted.flat_specs):
        # Built from Python numbers rather than from traced tensors, it can have other dtypes.
        given = Codec(inner.element_spec)

        def convert(index: int, tag: bytes, tensors: Tensors) -> tuple[bytes, Tensors]:
            try:
                return tag, wanted.pack(given.unpack(tensors))
            except OutputSpecError as error:
                raise function.misfit(error, function.label.stage_call(index, tag)) from None

        chain = chain.then(convert, wanted.flat_specs)
    return chain.stream(debug.label).variant


def _with_window_sources(function: PythonFunction, tag: bytes, tensors: Tensors) -> tuple[Any, ...] | None:
    """The arguments of a function that is given a window, with each of its elements tagged."""
    rows = tags.window_rows(tag)
    if rows is None:
        return None
    row_tags = Stream.slices(tf.constant(rows, tf.string))

    def tagged(window: Dataset) -> Dataset:
        return dataset_from(function.label, Stream.zip(stream_of(window), row_tags), window.element_spec)

    return codec.map_structure(tagged, function.inputs.arguments(tensors[: len(function.inputs.flat_specs)]))


def _opener(function: PythonFunction) -> GraphFunction:
    def open_inner(tensors: Tensors) -> Tensors:
        index, tag, given = untag(tensors, len(function.inputs.flat_specs))
        stage_call = function.label.stage_call(index, tag)
        inner = function.result(stage_call, given, _with_window_sources(function, tag, given))
        return [_tagged_variant(function, stage_call, inner)]

    return function.in_graph(open_inner, (HANDLE,))


def _outer_of(saved: Element, depth: int) -> Element | None:
    """The saved element for which a function at this depth built the inner dataset."""
    if saved.position is not None and saved.position.depth <= depth:
        return None
    if saved.position is not None and saved.position.depth == depth + 1:
        return next(iter(saved.inputs), None)
    for part in saved.inputs:
        if outer := _outer_of(part, depth):
            return outer
    return None


def _counting(start: TfTensor, stop: TfTensor) -> Tensors:
    return [Stream.count(stop, start).variant]


class WithInnerDataset(Stage):
    takes_function = True
    may_add_non_finite = True
    #: The op's argument that has the function which gives a dataset.
    function_name = "f"

    @functools.cached_property
    def inner_dataset(self) -> Stage:
        function = self.call[self.function_name]
        placeholders = function.graph.inputs[len(bodies.parameters(function)) :]
        for placeholder, captured in zip(placeholders, self.call.captured_by(self.function_name), strict=True):
            if captured.dtype == tf.variant:
                calls.set_description(placeholder, stage_of(captured))
        return stage_of(bodies.results(function)[0])

    def _copy_with_ids(
        self, call: Call, function: TracedFunction, specs: Specs, enter: Callable[..., Carrier]
    ) -> tuple[Call, Carried]:
        """The call with a function that gives its dataset with ids, and that dataset.

        `enter(*tensors)` copies the function, for arguments that have these `specs`.
        """
        made: list[Carried] = []

        def body(*tensors: TfTensor) -> Tensors:
            made.append(enter(*tensors).carry(bodies.results(function.traced)[0]))
            return [made[0].variant]

        traced = bodies.trace(body, specs, function.traced)
        return call.calling(self.function_name, traced), made[0]

    def _result(self, context: IdContext, call: Call, given: Carried, inner: Carried) -> Carried:
        id_specs = inner.id_specs if inner.origin.width else ()
        result = context.result(call, [given], id_specs, inner.origin)
        return dataclasses.replace(result, taps=result.taps + inner.taps)


class OpensDatasets(WithInnerDataset):
    """Its function gives a dataset for each element."""

    opens_datasets = True
    may_starve = True

    def _opening_with_ids(self, context: IdContext, function: TracedFunction, given: Carried) -> tuple[Call, Carried]:
        builder = context.carrier
        count = len(function.parameters)
        width = given.origin.width
        is_exact = given.origin.is_exact and function.is_pure and (builder.outer is None or builder.outer.is_exact)
        outer = Outer(given.origin, function, is_exact, builder.depth + 1)
        origin = context.inputs[0].origin

        def enter(*tensors: TfTensor) -> Carrier:
            element = list(tensors[:count])
            ids = list(tensors[count : count + width])
            inside = builder.inside(function, [*element, *tensors[count + width :]], outer, ids)
            if isinstance(origin, Windowed):
                columns = [Stream(variant, (spec,)) for variant, spec in zip(ids, origin.id_specs, strict=True)]
                for at, (parameter, window) in enumerate(zip(function.parameters, element, strict=True)):
                    stream = Stream.zip(Stream(window, calls.specs_of(parameter)), *columns)
                    inside.known[id(parameter)] = Carried(stream, Part(origin.source, at))
            return inside

        own = bodies.specs_of(function.traced.graph.inputs)
        return self._copy_with_ids(context.call, function, (*own[:count], *given.id_specs, *own[count:]), enter)

    def with_ids(self, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call)
        (given,) = context.inputs
        if context.carrier.taps_all and context.has_ids:
            given = context.tapped(given, function)
        call, inner = self._opening_with_ids(context, function, given)
        return self._result(context, call, given, inner)

    @classmethod
    def guessed_spec(cls, input_spec: Spec) -> Spec:
        return tf.data.DatasetSpec(input_spec)

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        function = TracedFunction.of(self.call)
        if not function.is_users:
            return self.with_ids(context)
        (given,) = context.inputs
        watched = check.watch(self, function, given)
        watched.is_parallel = True
        call, inner = self._opening_with_ids(context, function, given)
        call = call.calling("f", watched.ledger.around(call["f"], len(given.stream.specs), None))
        return self._result(context, call, with_positions(given), inner)

    def count_follows(self, use: Use) -> bool:
        """It does if all that it gives comes straight from a reader of its own."""
        inner = self.inner_dataset
        return inner.is_inner and (inner.reads_files or (inner.opens_datasets and inner.count_follows(use)))

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        function = TracedFunction.of(self.call)
        (result,) = bodies.results(function.traced)
        before = self.inputs[0]
        if isinstance(before, Window):
            inside = rerun.inside(function, NOTHING, scope)
            for at, parameter in enumerate(function.parameters):
                inside.datasets[id(parameter)] = functools.partial(before.part_again, rerun, scope, at)
            return rerun.run(result, saved, inside)
        outers = [NOTHING]
        if (saved_outer := _outer_of(saved, scope.depth)) is not None:
            # Most often it is a file's name, which nothing needs: the file's record is saved.
            with contextlib.suppress(Misfit):
                outers = rerun.run(self.call.inputs[0], saved_outer, scope)
        made = []
        for outer in outers:
            made += rerun.run(result, saved, dataclasses.replace(rerun.inside(function, outer, scope), opener=self))
        return made

    @functools.cached_property
    def _function(self) -> TracedFunction:
        return TracedFunction.of(self.call)

    def _inner_counts(self, walk: Walk) -> Iterator[int]:
        """How many elements each of its inner datasets has."""
        for at, tensors in enumerate(pulled(walk.copy(self.inputs[0]).ignore_errors())):
            count = functools.partial(walk.inside(self._function, Seen(tensors, None)).count, self.inner_dataset)
            yield walk.lookup.once((self, at), count)

    def position_of(self, walk: Walk, outer: int, inner: int, limit: int) -> int:
        """That of an element in its output, from that of its dataset and its own in there. As `Place.find`."""
        for count in itertools.islice(self._inner_counts(walk), outer):
            inner += count
            if inner >= limit:
                break
        return inner

    def _place(self, walk: Walk, outer: Place | None, inner: Place | None) -> Place | None:
        if outer is None or inner is None:
            return None
        is_cheap = inner.is_cheap and not any(stage.computes_elements for stage in self.inputs[0].upstream())
        return outer.moved(
            lambda limit: self.position_of(walk, outer.position(), inner.position(limit), limit), is_cheap, inner.varies
        )

    def _windows(self, outer: Seen) -> dict[int, Seen]:
        """The wanted element in each parameter of the function that is a window."""
        given = {}
        for parameter, tensor in zip(self._function.parameters, outer.tensors, strict=True):
            if outer.rows and tensor.dtype == tf.variant and (specs := calls.specs_of(parameter)):
                own = next(pulled(Stream(tensor, specs).skip(outer.rows[0])))
                place = Place.fixed(outer.rows[0])
                given[id(parameter)] = dataclasses.replace(outer, tensors=own, rows=outer.rows[1:], place=place)
        return given

    def pass_on(self, walk: Walk, seen: Seen) -> Iterator[Seen]:
        walk.stepped(self, seen)
        inside = dataclasses.replace(walk.inside(self._function, seen), given=self._windows(seen))
        is_empty = True
        try:
            for inner in inside.follow(self.inner_dataset):
                is_empty = False
                yield inner if inner.has_ended else inner.at(self._place(walk, seen.place, inner.place))
        except messages.OP_ERRORS as error:
            yield seen.failed(messages.first_line(error))
            return
        if is_empty and seen.source and not seen.awaits_reader:
            if next(pulled(inside.copy(self.inner_dataset)), None) is not None:
                raise CannotTell("its function gives a dataset whose stages are not known")
            yield seen.dropped("its function gives an empty dataset")

    def follow(self, walk: Walk) -> Iterator[Seen]:
        is_found = False
        for seen in super().follow(walk):
            is_found = True
            yield seen
        inner = self.inner_dataset.upstream()
        has_names = any(stage.reads_files or stage.lists_files or not stage.is_inner for stage in inner)
        if is_found or not has_names or walk.names.effort is not Effort.COMPUTED_NAMES or self.is_plumbing:
            return
        is_ordered = not any(stage.reorders for stage in self.inputs[0].upstream())
        for position, tensors in enumerate(walk.any_elements(self.inputs[0])):
            yield from self.pass_on(walk, Seen(tensors, Place.fixed(position) if is_ordered else None))

    def count_in(self, walk: Walk) -> int:
        return sum(self._inner_counts(walk))


class FlatMap(OpensDatasets):
    methods = ("flat_map",)
    passes_end_flag = True

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        function = context.functions[0]

        def make(stream: Stream) -> Stream:
            return stream.numbered().flat_map(_opener(function), context.tagged_specs)

        return context.from_streams(make, hand_off=function.users is not None)


class Interleave(OpensDatasets):
    methods = ("interleave",)

    @property
    def is_asynchronous(self) -> bool:
        return "num_parallel_calls" in self.call.arguments

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        function = context.functions[0]
        call = self.call
        cycle = call["cycle_length"]
        if self.is_asynchronous and call.known("cycle_length") == tf.data.AUTOTUNE:
            cycle = rewrites.parallel_cycle_length(int(call.known("num_parallel_calls") or tf.data.AUTOTUNE))

        def make(stream: Stream) -> Stream:
            return stream.numbered().interleave(_opener(function), cycle, call["block_length"], context.tagged_specs)

        debug = context.from_streams(make, hand_off=function.users is not None)
        # Only the parallel kernels have this argument.
        is_parallel_and_ordered = call.arguments.get("deterministic", "false") != "false"
        if is_parallel_and_ordered and tf.get_static_value(cycle) != 1:
            debug.caveats |= {Caveat(self.label, debug.failing_stages, _TURN_USED_UP)}
        return debug

    def in_check(self, check: Instruments, context: IdContext) -> Carried:
        cycle = self.call.known("cycle_length") or 0
        if self.call.known("num_parallel_calls") == tf.data.AUTOTUNE and cycle > 0:
            context = context.with_arguments(num_parallel_calls=tf.constant(min(CORES, int(cycle)), tf.int64))
        return super().in_check(check, context)

    def _place(self, walk: Walk, outer: Place | None, inner: Place | None) -> Place | None:
        has_any_order = self.call.arguments.get("deterministic") in ("false", b"false")
        return None if has_any_order or self.is_endless else super()._place(walk, outer, inner)

    def position_of(self, walk: Walk, outer: int, inner: int, limit: int) -> int:
        """TensorFlow's kernel interleaves numbers in place of the elements."""
        call = walk.real(self)
        ends = np.cumsum([0, *self._inner_counts(walk)])
        cycle = int(call["cycle_length"])
        if self.is_asynchronous and cycle == tf.data.AUTOTUNE:
            cycle = rewrites.parallel_cycle_length(int(call.arguments["num_parallel_calls"]))
        bounds = Stream.zip(Stream.slices(tf.constant(ends[:-1])), Stream.slices(tf.constant(ends[1:])))
        order = bounds.interleave(GraphFunction(_counting, (HANDLE,)), cycle, call["block_length"], (NUMBER,))
        found = np.flatnonzero(numbers_of(order.take(limit)) == ends[outer] + inner)
        return int(found[0]) if len(found) and inner < limit else limit


class GroupByWindow(WithInnerDataset):
    methods = ("group_by_window",)
    function_name = "reduce_func"
    kernel_may_fail = True

    def pass_ids(self, context: IdContext) -> Carried:
        (given,) = context.inputs
        key = TracedFunction.of(self.call, "key_func")
        reduce = TracedFunction.of(self.call, "reduce_func")

        def enter(number: TfTensor, variant: TfTensor, *captured: TfTensor) -> Carrier:
            window = Carried(Stream(variant, given.stream.specs), given.origin)
            outer = Outer(Unknown("which elements of its group"), None, False, context.carrier.depth + 1)
            inside = context.carrier.inside(reduce, [number, window.without_ids("").variant, *captured], outer, [])
            inside.known[id(reduce.parameters[1])] = window
            return inside

        call = taking_ids(context.call, key, given, returned=False, name="key_func")
        call, inner = self._copy_with_ids(call, reduce, bodies.specs_of(reduce.traced.graph.inputs), enter)
        return self._result(context, call, given, inner)

    @classmethod
    def sample_arguments(cls, element: Any, given: dict[str, Any], earlier: Sequence[PythonFunction]) -> Any:
        # Only the reduce function is sampled, and the key function was prepared before it.
        key = earlier[0]
        _, (number,) = key(None, tags.NONE, key.inputs.pack(element))
        return number, tf.data.Dataset.from_tensors(element)

    @classmethod
    def guessed_spec(cls, input_spec: Spec) -> Spec:
        return input_spec[1]

    def in_debug_mode(self, context: DebugContext) -> DebugDataset:
        key, reduce, size = context.functions
        count = len(key.inputs.flat_specs)
        window_specs = (NUMBER, *key.inputs.flat_specs, TEXT)

        def key_of_element(tensors: Tensors) -> Tensors:
            return key(*untag(tensors, count))[1]

        def size_of_window(tensors: Tensors) -> Tensors:
            return size(None, tags.NONE, tensors)[1]

        def reduce_window(tensors: Tensors) -> Tensors:
            window = Stream(tensors[1], window_specs).pick(slice(1, None))
            stage_call = reduce.label.stage_call(None, window_tag(window.pick(slice(-1, None))))
            dataset = dataset_from(reduce.label, window, key.inputs.spec)
            given = [tensors[0], stream_of(dataset).variant, *tensors[2:]]
            return [_tagged_variant(reduce, stage_call, reduce.result(stage_call, given, (tensors[0], dataset)))]

        def make(stream: Stream) -> Stream:
            key_call = key.in_graph(key_of_element, (NUMBER,))
            reduce_call = reduce.in_graph(reduce_window, (HANDLE,))
            size_call = size.in_graph(size_of_window, (NUMBER,))
            return stream.numbered().group_by_window(key_call, reduce_call, size_call, context.tagged_specs)

        return context.from_streams(make, hand_off=True)

    def rerun(self, rerun: Rerun, saved: Element, scope: Scope) -> list[Element]:
        key = rerun.function(self.call, "key_func")
        reduce = TracedFunction.of(self.call, "reduce_func")
        groups = collections.defaultdict[int, list[Element]](list)
        for saved_row in edited.saved_rows(self, saved):
            for row in rerun.run(self.call.inputs[0], saved_row, scope):
                groups[int(rerun.call(key, row, scope).tensors[0])].append(row)
        made = []
        for number, rows in groups.items():
            inside = rerun.inside(reduce, Element(tags.NONE, [tf.constant(number, tf.int64)]), scope)
            inside.datasets[id(reduce.parameters[1])] = lambda row: [row]
            made += rerun.run(bodies.results(reduce.traced)[0], edited.outline(rows), inside)
        return made

    def pass_on(self, walk: Walk, seen: Seen) -> Iterator[Seen]:
        """In a group of its own, as the others are known only after a whole pass."""
        keyed = walk.called(self, TracedFunction.of(self.call, "key_func"), dataclasses.replace(seen, source=""))
        if keyed.error is not None:
            yield dataclasses.replace(keyed, source=seen.source)
            return
        reduce = TracedFunction.of(self.call, "reduce_func")
        group = dataclasses.replace(seen, tensors=[keyed.tensors[0], Stream.once(seen.tensors).variant])
        inside = dataclasses.replace(walk.inside(reduce, group), given={id(reduce.parameters[1]): seen.at(None)})
        inside = dataclasses.replace(inside, is_alone=True)
        for inner in inside.follow(self.inner_dataset):
            note = f"its key is {int(keyed.tensors[0])}; this is without the others of its group, which may pad it"
            yield inner if inner.has_ended else inner.at(None).noting(note)
