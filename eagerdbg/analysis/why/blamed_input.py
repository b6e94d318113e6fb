"""The input that a finding blames, after each function of its pipeline."""

from collections.abc import Sequence

from eagerdbg.analysis import batches
from eagerdbg.analysis.why.finding import Finding
from eagerdbg.trace import events, kept_arrays, query, tags
from eagerdbg.trace.journey import Component, Fate, Journey, StageResult
from eagerdbg.trace.records import Source
from eagerdbg.trace.trace import Trace


def _row_of(source: Source, call: events.ElementSeen) -> int | None:
    rows = tags.element(call.stage, call.index, call.tag).rows or ()
    return next((row for row, sources in enumerate(rows) if source in sources), None)


def calls(trace: Trace, finding: Finding) -> dict[int, int | None]:
    """The ids of the calls on it in the pass that went wrong, in their order. Each has its row, if it got a batch."""
    if finding.origin is None or not finding.sources:
        return {}
    source = finding.sources[0]
    process = query.process_of(trace, finding.origin.index)
    ops = filter(None, [finding.origin, batches.delivery_behind(trace, finding.origin), *finding.path])
    numbers = set(query.column(trace, "element")[[op.index for op in ops]].tolist())
    for number in list(numbers):
        if call := process.event(events.ElementSeen, number):
            numbers.update(tags.all_calls(call.tag, source))
    found = {}
    for number in sorted(numbers):
        call = process.event(events.ElementSeen, number)
        if call and call.stage != tags.OUTPUT and source in tags.sources(call.tag):
            row = _row_of(source, call)
            # A batch whose rows a function has moved has none that is known to be the input's.
            if row is not None or not tags.is_batch(call.tag.encode()):
                found[number] = row
    return found


def _components(arrays: Sequence[events.KeptArray]) -> tuple[Component, ...]:
    return tuple(kept_arrays.unpack(str(at) if len(arrays) > 1 else "", kept) for at, kept in enumerate(arrays))


def journey(trace: Trace, finding: Finding) -> Journey | None:
    """None if the recording has kept nothing of it."""
    origin = finding.origin
    if origin is None:
        return None
    process = query.process_of(trace, origin.index)
    stages: list[StageResult] = []
    for number, row in calls(trace, finding).items():
        call = process.event(events.ElementSeen, number)
        values = process.event(events.ElementValues, number)
        if call is None or values is None:
            continue
        if values.given:
            stages.append(StageResult(f"before {call.stage}", *call.place, _components(values.given)))
        notes = () if row is None else (f"row {row} of its batch",)
        stages.append(StageResult(call.stage, *call.place, _components(values.results), notes))
    if not stages:
        return None
    failed = query.element_event(trace, origin.index, events.ElementSeen) if origin.error else None
    if failed is not None:
        stages.append(StageResult(failed.stage, *failed.place, (), error=str(origin.error).partition("\n")[0]))
    return Journey(str(finding.sources[0]), tuple(stages), Fate.DELIVERED if failed is None else Fate.FAILED)
