"""Takes saved records through the pipeline of a script that may have been edited since.

Functions, filters and batching are the script's. The stages that only choose and order elements, such as `shuffle` and
`take`, are passed over, since the saved batch has settled both.
"""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Tensors, Variant, bodies, calls, parsing
from eagerdbg._tf.data.builders import Kind
from eagerdbg._tf.data.calls import Call
from eagerdbg.data_mode.compiled import elements, keras_arrays, matching, starts
from eagerdbg.data_mode.compiled.elements import NOTHING, Element, How, NotRepeatable
from eagerdbg.data_mode.compiled.functions import StageFunction, stage_of
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.stages.kinds import PASSAGES, Passage
from eagerdbg.graphs import saving
from eagerdbg.graphs.saving import Reader
from eagerdbg.trace import tags

_COMPUTED_INSIDE = Kind.from_tensor_slices, Kind.from_tensors, Kind.range


class Misfit(Exception):
    """The records do not fit the pipeline. The message says why."""


class Raised(Exception):
    """A stage fails on a record. The message says which."""


@dataclass(frozen=True)
class _Scope:
    """The inside of the functions that build an inner dataset."""

    depth: int = 0
    #: The outer element, with the values of the functions' placeholders.
    outer: Element = NOTHING
    #: For each placeholder of a dataset, by its `id`, what that dataset makes of some saved records.
    datasets: dict[int, Callable[[Element], list[Element]]] = field(default_factory=dict)


def _misfit(call: Call) -> Misfit:
    return Misfit(f"the saved batch was not made by a stage like {stage_of(call.site)}")


def _rows(call: Call, saved: Element) -> Sequence[Element]:
    if saved.how is How.BATCH:
        return saved.inputs
    if saved.how is not How.RECORD or not tags.has_rows(saved.tag):
        raise _misfit(call)
    return [Element(row.tag, row.tensors) for row in _split(saved)]


def _split(whole: Element) -> list[Element]:
    return [elements.row_of(whole, row) for row in range(len(whole.tensors[0]))]


def _outline(rows: Sequence[Element]) -> Element:
    return Element(tags.NONE, [], how=How.BATCH, inputs=rows)


def _chunks(rows: list[Element], sizes: Sequence[int], are_full: bool) -> Iterator[list[Element]]:
    """Where a short batch would be dropped, the rows come again to fill it."""
    start = 0
    for size in itertools.cycle(filter(None, sizes)):
        if start >= len(rows):
            return
        yield [rows[at % len(rows)] for at in range(start, start + size) if are_full or at < len(rows)]
        start += size


def _outer_of(saved: Element, depth: int) -> Element | None:
    """The saved element for which a function at this depth built the inner dataset."""
    if saved.position is not None and saved.position.depth <= depth + 1:
        return next(iter(saved.inputs), None) if saved.position.depth > depth else None
    return next(filter(None, (_outer_of(each, depth) for each in saved.inputs)), None)


def _is_still_there(saved: Element, own: Callable[[], Tensors]) -> bool:
    """Whether the script's arrays have the saved record where the real run had it."""
    try:
        pairs = list(zip(own(), saved.tensors, strict=True))
    except (NotRepeatable, ValueError, IndexError, *messages.OP_ERRORS):
        return False
    return all(matching.has_value(old) and matching.same(*map(matching.array_of, (new, old))) for new, old in pairs)


class Rerun:
    """Each method gives what one stage makes of a part of the saved batch's outline."""

    def __init__(self, read: Reader) -> None:
        self._read, self._lookup = read, Lookup()
        #: Whether a saved record was made by the program, which may now make another in its place.
        self.has_stale_records = False

    def run(self, variant: Variant, saved: Element, scope: _Scope | None = None) -> list[Element]:
        variant, scope = calls.original_of(variant), scope or _Scope()
        if id(variant) in scope.datasets:
            return scope.datasets[id(variant)](saved)
        if tf.is_symbolic_tensor(variant) and variant.op.type == "Identity":
            return self.run(variant.op.inputs[0], saved, scope)
        if (call := calls.call_of(variant)) is None:
            raise Misfit(f"records cannot be taken through {calls.name_of(variant) or 'one of its stages'}")
        try:
            if PASSAGES[call.kind] in (Passage.STARTS_POSITIONS, Passage.READS_RECORDS):
                return [self._start(call, calls.specs_of(variant), saved, scope)]
            return _STAGES.get(call.kind, Rerun._passed_over)(self, call, saved, scope)
        except NotRepeatable:
            raise Misfit(f"{stage_of(call.site)} needs an outer element that was not saved") from None
        except messages.OP_ERRORS as error:
            raise Raised(f"{stage_of(call.site)} fails on them: {messages.first_line(error)}") from None

    def _start(self, call: Call, specs: Sequence[tf.TensorSpec], saved: Element, scope: _Scope) -> Element:
        position = saved.position
        if saved.how is not How.RECORD or (position and position.kind != call.kind.name):
            raise _misfit(call)
        if position and scope.depth and call.kind in _COMPUTED_INSIDE and not call.arguments.get("is_files"):
            tensors = starts.tensors_at(scope.outer.real(call), tuple(specs), position.index)
            return dataclasses.replace(saved, tensors=tensors, inputs=[scope.outer])
        if len(specs) != len(saved.tensors) or not all(map(tf.TensorSpec.is_compatible_with, specs, saved.tensors)):
            raise Misfit(f"{stage_of(call.site)} gives other dtypes or shapes than the saved records have")
        if position and call.kind in _COMPUTED_INSIDE and not scope.depth:
            if not _is_still_there(saved, lambda: starts.tensors_at(call, tuple(specs), position.index)):
                self.has_stale_records = True
        elif PASSAGES[call.kind] is not Passage.READS_RECORDS and not call.arguments.get("is_files"):
            self.has_stale_records = True
        return dataclasses.replace(saved, inputs=())

    def _passed_over(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        if PASSAGES[call.kind] is not Passage.PASSES_ON:
            raise Misfit(f"what {stage_of(call.site)} gives depends on records that were not saved")
        return self.run(call.inputs[0], saved, scope)

    def _function(self, call: Call, *names: str) -> StageFunction:
        def make() -> StageFunction:
            function = StageFunction(parsing.as_map(call) if call.kind is Kind.parse_example else call, *names)
            if not saving.is_changed_by_loading(bodies.op_types(function.traced)):
                return function
            reading = copy.copy(function)
            reading.keeps_rows = function.keeps_rows
            reading.traced = saving.load(saving.save(function.traced), self._read)
            return reading

        return self._lookup.once((call, names), make)

    def _call(self, function: StageFunction, given: Element, scope: _Scope) -> Element:
        try:
            return elements.called(function, given, scope.outer.value_of(function.captured))
        except messages.OP_ERRORS as error:
            source = tags.describe(tags.sources(given.tag))
            raise Raised(f"{function.stage} fails on {source}: {messages.first_line(error)}") from None

    def _rows_of_arrays(self, call: Call, saved: Element) -> Element:
        rows = _rows(call, saved)
        arrays = keras_arrays.ArrayRow(call, bodies.specs_of(rows[0].tensors))

        def own(row: Element) -> Tensors:
            return arrays.element([tags.sources(row.tag)[0].index], self._lookup).tensors

        if not all(_is_still_there(row, functools.partial(own, row)) for row in rows):
            self.has_stale_records = True
        return elements.batched(rows)

    def _map(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        if keras_arrays.takes_rows(call):
            return [self._rows_of_arrays(call, saved)]
        return [self._call(self._function(call), each, scope) for each in self.run(call.inputs[0], saved, scope)]

    def _filter(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        predicate = self._function(call, "predicate")
        return [
            each for each in self.run(call.inputs[0], saved, scope) if self._call(predicate, each, scope).tensors[0]
        ]

    def _ignore_errors(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        try:
            return self.run(call.inputs[0], saved, scope)
        except Raised:
            return []

    def _batch(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        rows = [each for row in _rows(call, saved) for each in self.run(call.inputs[0], row, scope)]
        if call.kind is Kind.map_and_batch:
            rows = [self._call(self._function(call), row, scope) for row in rows]
        real = scope.outer.real(call)
        gatherer = real.keeping_remainder() if call.kind in (Kind.padded_batch, Kind.sparse_batch) else None
        chunks = _chunks(rows, [int(real["batch_size"])], bool(real.arguments.get("drop_remainder", False)))
        return [elements.batched(chunk, gatherer) for chunk in chunks]

    def _unbatch(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        whole, row = (saved.inputs[0], saved.number) if saved.how is How.ROW else (_outline([saved]), 0)
        made = self._lookup.once((call, whole), lambda: self.run(call.inputs[0], whole, scope))
        return [each for batch in made for each in _split(batch)][row : row + 1]

    def _rebatch(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        if any(row.how is How.ROW for row in _rows(call, saved)):
            rows = [each for row in saved.inputs for each in self._unbatch(call, row, scope)]
        else:
            rows = [row for batch in self.run(call.inputs[0], saved, scope) for row in _split(batch)]
        real = scope.outer.real(call).arguments
        if "batch_sizes" in real:
            sizes = tf.reshape(real["batch_sizes"], [-1]).numpy().tolist()
        else:
            sizes = [math.ceil(len(rows) / int(real["num_replicas"]))]
        return list(map(elements.batched, _chunks(rows, sizes, bool(real.get("drop_remainder", False)))))

    def _zip(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        if saved.how is not How.ZIP or len(saved.inputs) != len(call.inputs):
            raise _misfit(call)
        columns = [self.run(variant, part, scope) for variant, part in zip(call.inputs, saved.inputs, strict=True)]
        return list(map(elements.zipped, zip(*columns, strict=False)))

    def _choice(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        choices = call.arguments.get("data_input_datasets") or call.inputs
        if saved.how is not How.CHOICE or saved.number >= len(choices):
            raise _misfit(call)
        return self.run(choices[saved.number], saved.inputs[0], scope)

    def _inside(self, function: StageFunction, outer: Element, scope: _Scope) -> _Scope:
        placeholders, datasets = function.traced.graph.inputs, dict(scope.datasets)
        around = scope.outer.around | dict(zip(map(id, function.parameters), outer.tensors, strict=False))
        for placeholder, value in zip(placeholders[len(function.parameters) :], function.captured, strict=True):
            if value.dtype == tf.variant:
                datasets[id(placeholder)] = functools.partial(
                    self.run, value, scope=scope if tf.is_symbolic_tensor(value) else None
                )
            else:
                with contextlib.suppress(NotRepeatable):
                    around[id(placeholder)] = scope.outer.value_of(value)
        return _Scope(scope.depth + 1, dataclasses.replace(outer, around=around), datasets)

    def _window_part(self, window: Call, scope: _Scope, at: int, saved: Element) -> list[Element]:
        if saved.how is not How.PART:
            raise _misfit(window)
        return [elements.part_of(each, at) for each in self.run(window.inputs[0], saved.inputs[0], scope)]

    def _open_each(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        function = StageFunction(call)
        (result,), before = bodies.results(function.traced), calls.call_of(call.inputs[0])
        if before is not None and before.kind is Kind.window:
            inside = self._inside(function, NOTHING, scope)
            for at, parameter in enumerate(function.parameters):
                inside.datasets[id(parameter)] = functools.partial(self._window_part, before, scope, at)
            return self.run(result, saved, inside)
        outers = [NOTHING]
        if (outer := _outer_of(saved, scope.depth)) is not None:
            # Most often it is a file's name, which nothing needs: the file's record is saved.
            with contextlib.suppress(Misfit):
                outers = self.run(call.inputs[0], outer, scope)
        return [each for outer in outers for each in self.run(result, saved, self._inside(function, outer, scope))]

    def _group_by_window(self, call: Call, saved: Element, scope: _Scope) -> list[Element]:
        key = self._function(call, "key_func", "key_func_other_arguments")
        reduce = StageFunction(call, "reduce_func", "reduce_func_other_arguments")
        groups = collections.defaultdict[int, list[Element]](list)
        for row in _rows(call, saved):
            for each in self.run(call.inputs[0], row, scope):
                groups[int(self._call(key, each, scope).tensors[0])].append(each)
        made = []
        for number, rows in groups.items():
            inside = self._inside(reduce, Element(tags.NONE, [tf.constant(number, tf.int64)]), scope)
            inside.datasets[id(reduce.parameters[1])] = lambda row: [row]
            made += self.run(bodies.results(reduce.traced)[0], _outline(rows), inside)
        return made


_STAGES: dict[Kind, Callable[[Rerun, Call, Element, _Scope], list[Element]]] = {
    **dict.fromkeys((Kind.map, Kind.parse_example), Rerun._map),
    **dict.fromkeys((Kind.filter, Kind.take_while), Rerun._filter),
    **dict.fromkeys((Kind.batch, Kind.padded_batch, Kind.sparse_batch, Kind.map_and_batch), Rerun._batch),
    **dict.fromkeys((Kind.concatenate, Kind.choose_from_datasets), Rerun._choice),
    **dict.fromkeys((Kind.flat_map, Kind.interleave), Rerun._open_each),
    Kind.ignore_errors: Rerun._ignore_errors,
    Kind.unbatch: Rerun._unbatch,
    Kind.rebatch: Rerun._rebatch,
    Kind.zip: Rerun._zip,
    Kind.group_by_window: Rerun._group_by_window,
}


def through(variant: Variant, batches: Sequence[Element], rerun: Rerun) -> list[Element]:
    """What a dataset makes of the outlines of saved batches. Replicas' shares are put together again first."""
    is_split = any(call.kind is Kind.rebatch for call in filter(None, map(calls.call_of, calls.upstream(variant))))
    if is_split and all(batch.how is How.BATCH for batch in batches):
        batches = [_outline([row for batch in batches for row in batch.inputs])]
    return [each for batch in batches for each in rerun.run(variant, batch)]
