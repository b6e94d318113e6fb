"""The input pipelines of a run, stage by stage."""

import collections
import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field

from eagerdbg.trace import events, protos, query, tags
from eagerdbg.trace.ops import Process
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace


@dataclass(frozen=True)
class Failure:
    #: The stage that raised, which may be one of an inner dataset.
    stage: str
    sources: tuple[Source, ...]
    #: The exception's type, and its first line.
    error: str
    dropped: bool
    error_type: str | None = None


@dataclass(eq=False)
class StageTotals:
    """One line's stage, however often the program built it."""

    name: str
    file: str
    line: int
    spec: str
    inputs: tuple["StageTotals", ...]
    #: How many elements a source holds, if TensorFlow knows, and if it was the same each time.
    size: int | None
    method: str = ""
    builds: int = 0
    calls: int = 0
    read: int = 0
    delivered: int = 0
    seconds: float = 0.0
    #: Calls of its function that returned a NaN or an infinity without having been given one.
    non_finite: int = 0
    failures: list[Failure] = field(default_factory=list)


def _read_stages(process: Process, known: dict[Hashable, StageTotals]) -> dict[int, StageTotals]:
    by_id: dict[int, StageTotals] = {}
    for built in process.events(events.StageBuilt):
        key = (
            built.name,
            *built.place,
            built.spec,
            tuple(by_id[input_id] for input_id in built.inputs if input_id in by_id),
        )
        stage = by_id[built.id] = known.setdefault(key, StageTotals(*key, built.size, built.method))
        stage.builds += 1
        if stage.size != built.size:
            stage.size = None
    return by_id


def _add_counts(process: Process, by_id: dict[int, StageTotals]) -> None:
    for counts in process.events(events.StageCounts):
        for number, calls, read, delivered, seconds in counts.added:
            if stage := by_id.get(number):
                stage.calls += calls
                stage.read += read
                stage.delivered += delivered
                stage.seconds += seconds
    by_place = {(stage.name, stage.file, stage.line): stage for stage in by_id.values()}
    for returned in process.events(events.ElementReturned):
        call = process.event(events.ElementSeen, returned.id)
        if call and not returned.bad_inputs and (stage := by_place.get((call.stage, *call.place))):
            stage.non_finite += 1


def _add_failures(process: Process, by_id: dict[int, StageTotals]) -> None:
    dropped = collections.Counter((drop.stage, drop.tag) for drop in process.events(events.ElementDropped))
    for failed in process.events(events.ElementFailed):
        with contextlib.suppress(*protos.MALFORMED):  # Damage can spoil its tag, or take its stage.
            key = failed.stage, failed.tag
            failure = Failure(failed.stage, tags.sources(failed.tag), failed.error, dropped[key] > 0, failed.error_type)
            dropped[key] -= 1
            by_id[failed.in_].failures.append(failure)


def stages(trace: Trace) -> list[StageTotals]:
    """Each comes after its inputs."""
    known: dict[Hashable, StageTotals] = {}
    for process in query.processes(trace):
        by_id = _read_stages(process, known)
        _add_counts(process, by_id)
        _add_failures(process, by_id)
    return list(known.values())


def unplaced_drops(trace: Trace, found: list[StageTotals]) -> int:
    """Dropped elements that no stage has among its failures, such as those on which a kernel failed."""
    placed = sum(failure.dropped for stage in found for failure in stage.failures)
    return len(query.events(trace, events.ElementDropped)) - placed
