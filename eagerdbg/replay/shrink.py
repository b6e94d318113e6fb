"""Finds the fewest rows of a saved batch that still give its fault."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow as tf

from eagerdbg._tf.ops import pause, tensors
from eagerdbg._tf.types import TfTensor
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.guard.search import evidence
from eagerdbg.guard.step import inputs
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.replay import rerun, verdict
from eagerdbg.replay.reader import SavedStep
from eagerdbg.trace import tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.records import Source


class Rows:
    """The rows of a step's batch, through all replicas' shares.

    A graph is traced for one size of batch, so fewer rows are repeated until they fill it.
    """

    def __init__(self, step: ReplayableStep) -> None:
        self._step = step
        groups = [[each for each in group if tensors.shape_of(each)] for group in step.groups]
        sizes = [inputs.row_count(group) or 0 for group in groups]
        are_alike = len({len(group) for group in groups}) == 1
        are_dense = all(
            each.dtype != tf.variant and each.shape[0] == size
            for group, size in zip(groups, sizes, strict=True)
            for each in group
        )
        #: 0 if the batch cannot be cut: a part of it is sparse or ragged, or has no rows.
        self.count = sum(sizes) if are_alike and are_dense else 0
        #: Each part of the batch, as the tensors that the replicas have of it.
        self.columns: list[Sequence[TfTensor]] = list(zip(*groups, strict=True)) if self.count else []
        # What was drawn or looked up for a row, such as its dropout mask, goes with it.
        in_batch = {id(each) for column in self.columns for each in column}
        fed = [each for entries in step.fed.values() for entry in entries for each in entry or ()]
        if len(groups) == 1 and self.count:
            own = [each for each in fed if id(each) not in in_batch and tensors.shape_of(each)[:1] == (self.count,)]
            self.columns += [[each] for each in own]

    def kept(self, column: Sequence[TfTensor], rows: Sequence[int]) -> TfTensor:
        return tf.gather(tf.concat(list(column), 0), list(rows))

    def step_with(self, rows: Sequence[int]) -> ReplayableStep:
        filled = [rows[at % len(rows)] for at in range(self.count)]
        new = dict[int, TfTensor]()
        with pause.paused():
            for column in self.columns:
                parts = tf.split(self.kept(column, filled), [len(each) for each in column])
                new.update(zip(map(id, column), parts, strict=True))
        return self._step.with_tensors(new)


def fewest(rows: list[int], fails: Callable[[list[int]], bool]) -> list[int]:
    """Delta debugging: no single row can be left out of the result."""
    parts = 2
    while len(rows) > 1:
        chunks = [rows[len(rows) * at // parts : len(rows) * (at + 1) // parts] for at in range(parts)]
        others = [[row for row in rows if row not in chunk] for chunk in chunks] if parts > 2 else []
        smaller = next((each for each in [*chunks, *others] if fails(each)), None)
        if smaller is not None:
            parts = 2 if smaller in chunks else parts - 1
            rows = smaller
            parts = min(parts, len(smaller))
        elif parts < len(rows):
            parts = min(2 * parts, len(rows))
        else:
            break
    return rows


@dataclass(frozen=True)
class Shrunk:
    rows: Rows
    #: Empty if the batch cannot be cut.
    kept: list[int]
    sources: list[Source]


def shrink(saved: SavedStep, finding: Finding) -> Shrunk:
    """A smaller batch has the same fault if it is of the same kind, and begins at the same op."""
    rows = Rows(saved.step)
    fault = saved.index.fault
    kind, _ = verdict.fault_of(saved.step, saved.trained, fault.spike)

    def origin_with(step: ReplayableStep) -> object:
        with tempfile.TemporaryDirectory() as folder:
            found = rerun.recorded(step, [], None, [], evidence.Setting(DumpDir.of(folder), fault.number)).finding
            # The count in its name may be that of another replica.
            return found.origin and (found.origin.name.rpartition("_")[0], found.file, found.line)

    # Without the pipeline, a NaN from it is first seen at another op than the finding has.
    origin = None if fault.spike else origin_with(saved.step)

    def fails(kept: list[int]) -> bool:
        step = rows.step_with(kept)
        if verdict.fault_of(step, saved.trained, fault.spike)[0] is not kind:
            return False
        return fault.spike is not None or origin_with(step) == origin

    likely = [[row] for row in finding.rows[:1] if row < rows.count]
    kept = next(filter(fails, likely), None) or fewest(list(range(rows.count)), fails)
    named = [row for share in saved.index.shares for row in tags.element("", None, share.tag).rows or ()]
    return Shrunk(rows, kept, [source for row in kept for source in named[row]] if len(named) == rows.count else [])
