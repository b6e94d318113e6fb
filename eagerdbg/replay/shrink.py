"""Finds the fewest rows of a saved batch that still give its fault."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from eagerdbg._tf.ops import pause
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.experiment import bisection
from eagerdbg.experiment.rows import Rows
from eagerdbg.experiment.trial import Outcome
from eagerdbg.guard.search import evidence
from eagerdbg.guard.step.replayable import ReplayableStep
from eagerdbg.replay import rerun
from eagerdbg.replay.reader import SavedStep
from eagerdbg.trace import tags
from eagerdbg.trace.dump_dirs import DumpDir
from eagerdbg.trace.records import Source


@dataclass(frozen=True)
class Shrunk:
    rows: Rows
    #: Empty if the batch cannot be cut.
    kept: list[int]
    sources: list[Source]


def filled(rows: Rows, kept: Sequence[int]) -> list[int]:
    """A graph is traced for one size of batch, so fewer rows are repeated until they fill it."""
    return [kept[place % len(kept)] for place in range(rows.count)]


def shrink(saved: SavedStep, finding: Finding) -> Shrunk:
    """A smaller batch has the same fault if it is of the same kind, and begins at the same op."""
    # What was drawn or looked up for a row, such as its dropout mask, goes with it.
    fed = [tensor for entries in saved.step.fed.values() for entry in entries for tensor in entry or ()]
    rows = Rows(saved.step.groups, fed)
    fault = saved.index.fault
    trial = saved.trial()

    def origin_with(step: ReplayableStep) -> object:
        with tempfile.TemporaryDirectory() as folder:
            found = rerun.recorded(step, [], None, [], evidence.Setting(DumpDir.of(folder), fault.number)).finding
            # The count in its name may be that of another replica.
            return found.origin and (found.origin.name.rpartition("_")[0], found.file, found.line)

    # Without the pipeline, a NaN from it is first seen at another op than the finding has.
    origin = None if fault.spike else origin_with(saved.step)

    def fails(kept: list[int]) -> bool:
        with pause.paused():
            changes = rows.with_picks(filled(rows, kept))
        if trial.outcome(changes) is not Outcome.FAULT:
            return False
        return fault.spike is not None or origin_with(saved.step.with_tensors(changes)) == origin

    likely = [[row] for row in finding.rows[:1] if row < rows.count]
    kept = next(filter(fails, likely), None) or bisection.fewest(list(range(rows.count)), fails)
    named = [row for share in saved.index.shares for row in tags.element("", None, share.tag).rows or ()]
    return Shrunk(rows, kept, [source for row in kept for source in named[row]] if len(named) == rows.count else [])
