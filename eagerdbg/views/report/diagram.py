"""Lays out the input pipelines as chains of boxes."""

from dataclasses import dataclass

from eagerdbg.analysis import overview, pipelines
from eagerdbg.trace.trace import Trace
from eagerdbg.views import summary
from eagerdbg.views.report.contents import Contents

_MAX_BOXES = 200
_MAX_DEPTH = 6
_MAX_FAILURES = 100


@dataclass(frozen=True)
class Chain:
    #: The chains that meet in the first box.
    branches: list["Chain"]
    stages: list[pipelines.StageTotals]


@dataclass(frozen=True)
class Diagram:
    chains: list[Chain]
    failures: list[pipelines.Failure]
    remarks: list[str]


def _chain(last: pipelines.StageTotals, drawn: list[pipelines.StageTotals], depth: int = 0) -> Chain:
    line = [last]
    while len(line[-1].inputs) == 1 and len(drawn) + len(line) < _MAX_BOXES:
        line.append(line[-1].inputs[0])
    drawn += line
    inputs = line[-1].inputs if depth < _MAX_DEPTH else ()
    branches = [_chain(earlier, drawn, depth + 1) for earlier in inputs if len(drawn) < _MAX_BOXES]
    return Chain(branches, line[::-1])


def diagram(trace: Trace, shown: Contents) -> Diagram:
    stages = pipelines.stages(trace)
    drawn = list[pipelines.StageTotals]()
    used = {earlier for stage in stages for earlier in stage.inputs}
    chains = [_chain(stage, drawn) for stage in stages if stage not in used and len(drawn) < _MAX_BOXES]
    failed = sorted((failure for stage in stages for failure in stage.failures), key=lambda failure: failure.dropped)
    failures = list(map(shown.failure, failed[:_MAX_FAILURES]))
    hidden = len(set(stages) - set(drawn))
    unplaced = pipelines.unplaced_drops(trace, stages)
    remarks = [
        hidden and f"{summary.count_of(hidden, 'more stage')} not drawn.",
        any(stage.builds > 1 for stage in drawn) and "A stage that was built several times shows their total.",
        drawn and overview.is_cut_off(trace) and "The run did not end, so its last counts are missing.",
        len(drawn) > len(set(drawn)) and "A stage that is drawn twice shows its total both times.",
        len(failed) > len(failures) and f"{len(failed) - len(failures):,} more elements failed or were dropped.",
        unplaced > 0 and f"{summary.count_of(unplaced, 'element')} dropped at a stage that the trace does not name.",
    ]
    return Diagram(chains, failures, [str(remark) for remark in remarks if remark])
