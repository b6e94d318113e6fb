"""Takes saved records through the pipeline of a script that may have been edited since.

Functions, filters and batching are the script's. The stages that only choose and order elements, such as `shuffle` and
`take`, are passed over, since the saved batch has settled both. Each stage does its part in `Stage.rerun`.
"""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from eagerdbg._tf import messages
from eagerdbg._tf.data import Variant, bodies, calls
from eagerdbg._tf.data.calls import Call
from eagerdbg.data_mode.compiled.failed_element import PipelineFailure
from eagerdbg.data_mode.compiled.origins import Lookup
from eagerdbg.data_mode.compiled.present import Now
from eagerdbg.data_mode.pipeline import culprits, elements
from eagerdbg.data_mode.pipeline.elements import NOTHING, Element, How, NotRepeatable
from eagerdbg.data_mode.pipeline.functions import TracedFunction
from eagerdbg.data_mode.pipeline.stage import Stage, class_of, noted_stages, stage_of
from eagerdbg.graphs import saving
from eagerdbg.graphs.saving import Reader
from eagerdbg.trace import tags


class Misfit(Exception):
    """The records do not fit the pipeline. The message says why."""


class Raised(Exception):
    """A stage fails on a record."""

    def __init__(self, failure: PipelineFailure) -> None:
        source = tags.describe(tags.sources(failure.tag)) if failure.making else "them"
        super().__init__(f"{failure.stage} fails on {source}: {messages.first_line(failure.error)}")
        self.failure = failure


@dataclass(frozen=True)
class Scope:
    """The inside of the functions that build an inner dataset."""

    depth: int = 0
    #: The outer element, with the values of the functions' placeholders.
    outer: Element = NOTHING
    #: For each placeholder of a dataset, by its `id`, what that dataset makes of some saved records.
    datasets: dict[int, Callable[[Element], list[Element]]] = field(default_factory=dict)
    #: The stage whose function has built the dataset.
    opener: Stage | None = None


def made_otherwise(stage: Stage) -> Misfit:
    return Misfit(f"the saved batch was not made by a stage like {stage.label}")


def needs_other_records(stage: Stage) -> Misfit:
    return Misfit(f"what {stage.label} gives depends on records that were not saved")


def check_record(stage: Stage, saved: Element) -> None:
    """For a stage that starts a pipeline: raises Misfit unless it could have given the saved record."""
    if saved.how is not How.RECORD or (saved.position and saved.position.kind != stage.call.site.method):
        raise made_otherwise(stage)
    specs = stage.specs
    if len(specs) != len(saved.tensors) or not all(map(tf.TensorSpec.is_compatible_with, specs, saved.tensors)):
        raise Misfit(f"{stage.label} gives other dtypes or shapes than the saved records have")


def saved_rows(stage: Stage, saved: Element) -> Sequence[Element]:
    """For a stage that gathers rows: those of the saved batch."""
    if saved.how is not How.BATCH:
        raise made_otherwise(stage)
    return saved.inputs


def outline(rows: Sequence[Element]) -> Element:
    """A batch of saved rows that has not been gathered."""
    return Element(tags.NONE, [], how=How.BATCH, inputs=rows)


def in_batches(rows: list[Element], sizes: Sequence[int], are_full: bool) -> Iterator[list[Element]]:
    """Where a short batch would be dropped, the rows come again to fill it."""
    start = 0
    for size in itertools.cycle(filter(None, sizes)):
        if start >= len(rows):
            return
        yield [rows[at % len(rows)] for at in range(start, start + size) if are_full or at < len(rows)]
        start += size


def records_in(saved: Element) -> list[Element]:
    """Those of an outline."""
    return [saved] * (saved.how is How.RECORD) + [record for given in saved.inputs for record in records_in(given)]


class Rerun:
    def __init__(self, read: Reader, records: Sequence[Element], unchanged_files: Container[str]) -> None:
        """`read` gives the bytes of a file that a function reads. `records` are all the saved ones."""
        self._read = read
        self.records = records
        self.unchanged_files = unchanged_files
        of_files = [record for record in records if record.position and class_of(record.position.kind).reads_files]
        #: Those that only name the file of another. That one's record is saved, so no other name can stand for them.
        self._file_names = {outer for record in of_files for outer in records_in(record)[1:]}
        self.lookup = Lookup()
        #: How many random ops of each type the functions have.
        self.seeded = collections.Counter[str]()
        #: What the script now gives for each saved record that has been asked for.
        self.found: dict[Element, Now] = {}
        #: Whether that takes the place of the saved record.
        self.uses_repairs = False
        #: Whether the records are only looked for, and a stage that fails on one drops it.
        self.only_looks = False

    def start(self, saved: Element, look: Callable[[], Now]) -> list[Element]:
        """What a stage that starts a pipeline gives for a saved record."""
        if saved not in self.found and saved not in self._file_names:
            self.found[saved] = look()
        records = self.found[saved].records() if self.uses_repairs and saved in self.found else [saved]
        return [dataclasses.replace(record, inputs=()) for record in records]

    def run(self, variant: Variant, saved: Element, scope: Scope | None = None) -> list[Element]:
        """What a dataset makes of a part of the saved batch's outline."""
        variant = calls.original_of(variant)
        scope = scope or Scope()
        if id(variant) in scope.datasets:
            return scope.datasets[id(variant)](saved)
        if tf.is_symbolic_tensor(variant) and variant.op.type == "Identity":
            return self.run(variant.op.inputs[0], saved, scope)
        if calls.call_of(variant) is None:
            raise Misfit(f"records cannot be taken through {calls.name_of(variant) or 'one of its stages'}")
        stage = stage_of(variant)
        try:
            with contextlib.suppress(*([Raised, *messages.OP_ERRORS] if self.only_looks else [])):
                return stage.rerun(self, saved, scope)
            return []
        except NotRepeatable:
            raise Misfit(f"{stage.label} needs an outer element that was not saved") from None
        except messages.OP_ERRORS as error:
            tag = tags.join(record.tag for record in records_in(saved))
            raise Raised(PipelineFailure(stage.label, tags.mixed(tags.rows([tag])), None, error)) from None

    def function(self, call: Call, name: str = "f") -> TracedFunction:
        """A function of a stage, which reads the saved files."""

        def make() -> TracedFunction:
            function = TracedFunction.of(call, name)
            if not saving.is_changed_by_loading(bodies.op_types(function.traced)):
                return function
            reading = copy.copy(function)
            reading.keeps_rows = function.keeps_rows
            reading.traced = saving.load(saving.save(function.traced), self._read, self.seeded)
            return reading

        return self.lookup.once((call, name), make)

    def call(self, function: TracedFunction, given: Element, scope: Scope) -> Element:
        """What a function gives for one element."""
        captured = scope.outer.value_of(function.captured)
        try:
            return elements.called(function, given, captured)
        except messages.OP_ERRORS as error:
            making = Element(given.tag, [], how=How.CALL, inputs=[given], function=function, captured=captured)
            proof = culprits.of_error(functools.partial(function, captured=captured), error, [(given, [])])
            raise Raised(PipelineFailure(function.label, given.tag, None, error, proof, making)) from None

    def inside(self, function: TracedFunction, outer: Element, scope: Scope) -> Scope:
        """The scope of a function that builds a dataset for an `outer` element."""
        placeholders = function.traced.graph.inputs[len(function.parameters) :]
        datasets = dict(scope.datasets)
        around = scope.outer.around | dict(zip(map(id, function.parameters), outer.tensors, strict=False))
        for placeholder, value in zip(placeholders, function.captured, strict=True):
            if value.dtype == tf.variant:
                home = scope if tf.is_symbolic_tensor(value) else None
                datasets[id(placeholder)] = functools.partial(self.run, value, scope=home)
            else:
                with contextlib.suppress(NotRepeatable):
                    around[id(placeholder)] = scope.outer.value_of(value)
        return Scope(scope.depth + 1, dataclasses.replace(outer, around=around), datasets)


def through(variant: Variant, batches: Sequence[Element], rerun: Rerun) -> list[Element]:
    """What a dataset makes of the outlines of saved batches. Replicas' shares are put together again first."""
    is_split = any(stage.rebatches for stage in noted_stages(variant))
    if is_split and all(batch.how is How.BATCH for batch in batches):
        batches = [outline([row for batch in batches for row in batch.inputs])]
    made = []
    for batch in batches:
        made += rerun.run(variant, batch)
    return made
