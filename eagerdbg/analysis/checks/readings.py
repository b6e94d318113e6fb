"""What a program read from each of its pipelines, pass by pass."""

import ast
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from eagerdbg.analysis.checks import statements, training
from eagerdbg.analysis.op_types import DELIVERIES, PRODUCTS
from eagerdbg.trace import events, lineage, query, tags
from eagerdbg.trace.ops import Process
from eagerdbg.trace.records import Element, Op, Source
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

#: Of each pipeline, at most so many sources are looked at.
_MAX_SOURCES = 200_000
_MAX_OPS_FOLLOWED = 200


@dataclass(eq=False)
class StageNode:
    built: events.StageBuilt
    inputs: list["StageNode"]
    rows: events.RowsNumbered | None = None

    @functools.cached_property
    def row_numbers(self) -> list[int]:
        """For a stage that starts from arrays, one for each row. Equal rows have the same."""
        runs = self.rows.runs if self.rows else ()
        return [number for first, count in runs for number in range(first, first + count)]

    @property
    def method(self) -> str:
        return self.built.method

    @functools.cached_property
    def upstream(self) -> list["StageNode"]:
        """This stage and all that feed it, each once and after its inputs."""
        return list(dict.fromkeys([*(stage for earlier in self.inputs for stage in earlier.upstream), self]))

    def having(self, *methods: str) -> list["StageNode"]:
        return [stage for stage in self.upstream if stage.method in methods]

    @functools.cached_property
    def recipe(self) -> tuple[object, ...]:
        """The same for a pipeline that the program builds again, as for each epoch."""
        return tuple((stage.built.name, stage.built.place, stage.built.count) for stage in self.upstream)

    @property
    def roots(self) -> list["StageNode"]:
        return [stage for stage in self.upstream if not stage.inputs]


def _loop_reads_last_name(trace: Trace, delivery: Op) -> bool:
    """For `for x, y in data`, whether the loop names `y` again. No op shows a use through NumPy."""
    if (tree := statements.parsed("\n".join(trace.source(delivery.file or "")))) is None:
        return False
    for node in ast.walk(tree):
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", []):
            is_ours = delivery.line in (loop.iter.lineno, getattr(node, "lineno", None))
            if is_ours and isinstance(loop.target, ast.Tuple):
                last = {part.id for part in ast.walk(loop.target.elts[-1]) if isinstance(part, ast.Name)}
                names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
                return any(name.id in last and isinstance(name.ctx, ast.Load) for name in names)
    return False


def _types_after(trace: Trace, index: int, slot: int) -> set[str]:
    """The types of the first ops that the values of one output went through."""

    def later(user: int) -> list[int]:
        return [] if query.site_of(trace, user).type in lineage.VALUE_FREE else lineage.consumers(trace.ops, user)

    users = walk(lineage.consumers(trace.ops, index, slot), later, limit=_MAX_OPS_FOLLOWED)
    return {query.site_of(trace, user).type for user in users} - lineage.VALUE_FREE - {"Identity"}


@dataclass(eq=False)
class Reading:
    """One pass over a pipeline, or the start of one."""

    last: StageNode
    #: The ops that handed its elements to the program.
    ops: list[int] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)
    #: Whether its pipeline fed a training step.
    trains: bool = False
    #: Whether gradients were taken during this very pass.
    updates: bool = False

    @property
    def rows(self) -> Iterator[tuple[Source, ...]]:
        return (row for element in self.elements for row in element.rows or [element.sources])

    @functools.cached_property
    def sources(self) -> list[Source]:
        """In order; none if one is unknown."""
        found = [source for element in self.elements for source in element.sources]
        return [] if any(source.kind == "unknown" for source in found) else found

    def uses(self, trace: Trace) -> list[set[str]]:
        """For each tensor of the first element, the types of the ops that its values went through."""
        index = self.ops[0]
        slots = range(len(query.site_of(trace, index).outputs))
        return [_types_after(trace, index, slot) for slot in slots]

    def runs_model(self, trace: Trace) -> bool:
        return any(types & PRODUCTS for types in self.uses(trace))

    def uses_labels(self, trace: Trace) -> bool:
        """Whether its last component is used, as by a loss or a metric."""
        uses = self.uses(trace)
        return len(uses) > 1 and (bool(uses[-1]) or _loop_reads_last_name(trace, trace.ops[self.ops[0]]))


def _stages_of(process: Process) -> dict[int, StageNode]:
    found: dict[int, StageNode] = {}
    for built in process.events(events.StageBuilt):
        found.setdefault(
            built.id, StageNode(built, [found[input_id] for input_id in built.inputs if input_id in found])
        )
    for rows in process.events(events.RowsNumbered):
        if rows.stage in found:
            found[rows.stage].rows = rows
    return found


def _readings_of(trace: Trace, process: Process, trained_on: set[int]) -> list[Reading]:
    stages = _stages_of(process)
    found = []
    current: dict[int, Reading] = {}
    counts = dict.fromkeys(stages, 0)
    training_pipelines: set[StageNode] = set()
    deliveries = query.select(trace, lambda site: site.type in DELIVERIES, among=[process])
    for index in deliveries[query.column(trace, "element")[deliveries] >= 0].tolist():
        seen = query.element_event(trace, index, events.ElementSeen)
        if seen is None or seen.pipeline is None or seen.pipeline not in stages:
            continue
        if index in trained_on:
            training_pipelines.add(stages[seen.pipeline])
        if counts[seen.pipeline] < _MAX_SOURCES:
            if seen.index == 0 or seen.pipeline not in current:
                found.append(reading := Reading(stages[seen.pipeline]))
                current[seen.pipeline] = reading
            element = tags.element(seen.stage, seen.index, seen.tag)
            current[seen.pipeline].ops.append(index)
            current[seen.pipeline].elements.append(element)
            counts[seen.pipeline] += len(element.sources)
    # One function may build a pipeline anew for each epoch, and those for evaluation too.
    recipes = {stage.recipe for stage in training_pipelines}
    updates = np.array([backward.last_op or 0 for loss in training.losses(trace) for backward in loss.passes])
    for reading, later in itertools.zip_longest(found, found[1:]):
        end = reading.ops[-1] if reading.ops[1:] else (later.ops[0] if later else len(trace.ops))
        reading.updates = bool(np.any((updates > reading.ops[0]) & (updates < end)))
        reading.trains = reading.last in training_pipelines or (reading.last.recipe in recipes and reading.updates)
    return found


@functools.lru_cache(maxsize=1)
def readings(trace: Trace) -> list[Reading]:
    """In the order in which they began."""
    trained_on = {op.index for graph in training.graphs(trace) for op in graph.ops if op.type in DELIVERIES}
    return [reading for process in query.processes(trace) for reading in _readings_of(trace, process, trained_on)]
