"""Checks for labels and ids out of range, which a GPU and XLA let pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis import batches
from eagerdbg.analysis.checks import needs
from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.checks.places import line_of, problem
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.rows import rows_at
from eagerdbg.graphs import indexing
from eagerdbg.graphs.indexing import Indexing
from eagerdbg.trace import query, tags
from eagerdbg.trace.events import IndexOutOfRange
from eagerdbg.trace.problem import Certainty, Problem
from eagerdbg.trace.records import Op, Source
from eagerdbg.trace.trace import Trace

_LABEL = (
    "the label",
    "made NaN of it",
    "correct that label, or give the model one output for each class, counted from 0",
)
_LOOKUP = (
    "index",
    "gave zeros for it on a GPU, or the nearest entry under XLA",
    "correct that index, or make the table larger (an Embedding's input_dim)",
)
_SEGMENT = "the segment id", "left its values out", "raise num_segments, or give -1 to what is to be left out"
_UPDATE = "index", "left its update out", "correct that index, or make the table larger"
#: What the index is called, what the op did, and the fix.
_WORDS = {
    Indexing.LABELS: _LABEL,
    Indexing.GATHER: _LOOKUP,
    Indexing.GATHER_ND: _LOOKUP,
    Indexing.SEGMENTS: _SEGMENT,
    Indexing.SCATTER: _UPDATE,
    Indexing.SCATTER_ND: _UPDATE,
}


@dataclass(frozen=True)
class _Passed:
    op: Op
    kind: Indexing
    event: IndexOutOfRange

    def repeats(self, earlier: "_Passed") -> bool:
        """An optimizer uses the ids of a lookup again, to update the table."""
        same_table = (self.op.step, self.event.limit) == (earlier.op.step, earlier.event.limit)
        shares_values = not set(self.event.values).isdisjoint(earlier.event.values)
        return same_table and shares_values and Indexing.LABELS not in (self.kind, earlier.kind)

    @property
    def message(self) -> str:
        name, outcome, _ = _WORDS[self.kind]
        first, *others = self.event.values
        text = f"{name} {first} is not in [0, {self.event.limit})"
        if self.event.count > 1:
            such_as = f", such as {' and '.join(map(str, others))}" if others else ""
            text += f" ({self.event.count:,} are out of range{such_as})"
        return f"{text}, and {self.op.name} raised no error: it {outcome}"


def evidence(trace: Trace) -> str | None:
    if missing := needs.all_ops(trace):
        return missing
    return None if query.run(trace).checks_indices else needs.RECORD_AGAIN


def _passed(trace: Trace) -> list[_Passed]:
    found: list[_Passed] = []
    for process in query.processes(trace):
        for event in process.events(IndexOutOfRange):
            index = process.index_of_serial(event.op)
            if index is None or (kind := indexing.of(trace.ops[index].type)) is None:
                continue
            passed = _Passed(trace.ops[index], kind, event)
            if not any(map(passed.repeats, found)):
                found.append(passed)
    return found


def _sources(trace: Trace, passed: _Passed) -> list[Source]:
    record = batches.element_behind(trace, passed.op)
    indices = passed.op.inputs[indexing.position(passed.op.type)]
    if record is None or not indices.shape:
        return []
    batch = tags.element(record.stage, record.index, record.tag).rows or ()
    places = np.isin(np.arange(indices.shape[0]), passed.event.rows)
    rows = rows_at(passed.op, indices, places, len(batch)) if batch else []
    return list(dict.fromkeys(source for row in rows for source in batch[row]))


def index_out_of_range(trace: Trace) -> Iterator[Problem]:
    for passed in _passed(trace):
        # Code that is written for a GPU alone may pad with -1, to get zeros.
        may_be_padding = list(passed.event.values) == [-1] and passed.kind is not Indexing.LABELS
        certainty: Certainty = "likely" if may_be_padding else "certain"
        yield problem(
            ProblemKind.INDEX_OUT_OF_RANGE,
            certainty,
            line_of(trace, passed.op),
            passed.message,
            _WORDS[passed.kind][2],
            step=passed.op.step,
            sources=_sources(trace, passed),
        )


def notes(trace: Trace, told: Op | None) -> Iterator[Note]:
    """For all but the op that a finding has told of."""
    for passed in _passed(trace):
        if told is None or (passed.op.type, passed.op.file, passed.op.line) != (told.type, told.file, told.line):
            yield Note(NoteKind.INDEX_OUT_OF_RANGE, passed.op.name, passed.message, *line_of(trace, passed.op))
