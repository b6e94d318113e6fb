"""`why`: from the damage to the op, the line and the input that caused it."""

import dataclasses
import itertools
import re
from typing import Any

from eagerdbg.analysis import overview
from eagerdbg.analysis.checks import gradient_health
from eagerdbg.analysis.overview import GapKind
from eagerdbg.analysis.why import causes, damage, mismatches, origins
from eagerdbg.analysis.why.finding import Finding, Status
from eagerdbg.analysis.why.origins import Kind, Origin, OriginSearch
from eagerdbg.errors import EagerdbgError, TraceError, UsageError
from eagerdbg.trace import layout, lineage, protos, query, tags
from eagerdbg.trace.events import BadArrayRows, ElementFailed, ElementSeen, MismatchKind, RunError
from eagerdbg.trace.records import Op, Source, Tensor
from eagerdbg.trace.trace import Trace

# After one of these, row i need no longer belong to element i of the batch.
_MOVES_ROWS = frozenset("Transpose GatherV2 GatherNd ReverseV2 RandomShuffle Roll TopKV2 Einsum ScatterNd".split())
_NOT_FAILURES = ("KeyboardInterrupt", "BdbQuit", "SystemExit")
_ASSERTIONS = ("AssertionError", "Failed")
_MAX_OPS_TO_BATCH = 20_000
_LOSE_OPS = GapKind.FILTER, GapKind.STEPS, GapKind.DAMAGE
_EXPLAINING_GAPS = {Kind.COMPILED: [GapKind.FUNCTIONS, GapKind.COMPILED], Kind.PLAIN_DATASET: [GapKind.PIPELINE]}


def _sources(record: ElementSeen | ElementFailed | None) -> dict[str, Any]:
    """An element as a whole is at fault only if it is no batch: a batch may have lost track of its rows."""
    if record is None:
        return {}
    sources = tags.sources(record.tag)
    is_batch = len(sources) > 1 and tags.has_rows(record.tag.encode())
    return {"batch": sources, "sources": () if is_batch else sources}


def _batch_behind(trace: Trace, op: Op) -> tuple[ElementSeen | None, bool]:
    """The record of the batch that an op's inputs were computed from, and whether its rows are still in order."""
    if op.element is not None:
        return query.element_event(trace, op.index, ElementSeen), False
    in_step = query.select(trace, steps=op.step)
    moved: dict[int, bool] = {}
    upstream = lineage.upstream(trace.ops, op.index, int(in_step[0]))
    for index, consumer in itertools.islice(upstream, _MAX_OPS_TO_BATCH):
        op_type = query.site_of(trace, index).type
        moved[index] = moved.get(consumer, op.type in _MOVES_ROWS) or op_type in _MOVES_ROWS
        if op_type == "IteratorGetNext" and trace.ops[index].element:
            return query.element_event(trace, index, ElementSeen), not moved[index]
    return None, False


def _elements(trace: Trace, origin: Origin, path: list[Op]) -> dict[str, Any]:
    """The `batch`, `rows` and `sources` of a finding."""
    op, tensor = origin.hop.op, origin.hop.tensor
    leaving = next((each for each in path if each.type == "IteratorGetNext" and each.element), None)
    record, in_order = _batch_behind(trace, op)
    if (record := origin.call or record) is None:
        return {}
    element, whole = tags.element(record.stage, record.index, record.tag), _sources(record)
    if element.rows is None and whole["sources"] and (op.element or origin.call):
        batch = leaving.element if leaving and leaving.element else element
        rows = [row for row, sources in enumerate(batch.rows or ()) if sources == element.sources]
        return {"batch": batch.sources, "rows": tuple(rows), "sources": element.sources}
    if element.rows is None:
        return whole
    rows = (origins.bad_rows(tensor, len(element.rows)) if in_order or op.element else None) or []
    rows = rows if len(rows) < len(element.rows) or len(rows) == 1 or origin.call else []
    return {"batch": element.sources, "rows": tuple(rows), "sources": tuple(s for r in rows for s in element.rows[r])}


def _bad_array_rows(trace: Trace, op: Op) -> tuple[Source, ...]:
    """All of them: which one was in the op's batch is not known."""
    noted = [event for event in query.events(trace, BadArrayRows) if event.step <= op.step]
    return tuple(Source("row", None, row, label=name) for name, row in noted[-1].bad) if noted else ()


def _explain(trace: Trace, origin: Origin, reached: Tensor) -> Finding:
    op, hop, path = origin.hop.op, origin.hop, origin.path()
    if origin.kind is Kind.COMPILED:
        for each in mismatches.in_trace(trace):
            if each.call is not None and each.call.index == op.index:
                finding = mismatches.finding_for(each)
                batch = _sources(_batch_behind(trace, each.op or op)[0])
                whole = tuple({step.index: step for step in (*finding.path, *path)}.values())
                return dataclasses.replace(finding, path=whole, damage=reached, **batch)
    gaps = {gap.kind: gap for gap in overview.gaps(trace)}
    what, when = f"{hop.value} in step {op.step}", f"first seen at {op.name}"
    file, line = op.file, op.line
    cause, fix = causes.IN_DATA
    status: Status = "found"
    arrays = _bad_array_rows(trace, op) if origin.kind is Kind.PLAIN_DATASET else ()
    if origin.kind is Kind.OP:
        summary = f"{op.name} made {what}" + (f", in the gradient of {op.forward.name}" if op.forward else "")
        cause, fix = causes.cause_of(hop.tensor, hop.value)
        if any(each.health is None and each.producer is None and each.dtype == "unknown" for each in op.inputs):
            cause = f"{cause or 'unclear'} (or an input that the dump does not have)"
    elif origin.kind is Kind.PIPELINE_CODE and origin.call:
        summary, (file, line) = f"Python code in {origin.call.stage} returned {what}, {when}", origin.call.place
        cause, fix = "code outside TensorFlow, such as NumPy, made it or read it", "look at that function's result"
    elif origin.kind is Kind.PIPELINE_DATA or (origin.kind is Kind.INPUT and gaps.keys().isdisjoint(_LOSE_OPS)):
        summary = f"the input held {what}, {when}"
        if origin.kind is Kind.INPUT:
            cause = "no recorded op made it: it came from Python or NumPy, or from before the recording"
            fix = "check the array that this line is given"
    elif arrays:
        summary = f"the arrays given to fit held {what}, {when}"
    else:
        about = _EXPLAINING_GAPS.get(origin.kind, ())
        gap = next((gaps[kind] for kind in (*about, *_LOSE_OPS) if kind in gaps), None)
        status, summary = "unknown", f"the {what}, {when}, comes from code that was not observed"
        cause = f"not observed: {gap.text}" if gap else "it was there before the recording began"
        fix = gap.remedy if gap else "start recording earlier, or find the first bad step with --guard"
    facts: dict[str, Any] = {"sources": arrays} if arrays else _elements(trace, origin, path)
    finding = Finding(status, summary, op, file, line, tuple(path), reached, cause, fix, **facts)
    return dataclasses.replace(finding, _only_seen=origin.kind is not Kind.OP)


def _from_tensor(trace: Trace, tensor: Tensor | str) -> Finding:
    if isinstance(tensor, str):
        name, variable = tensor, query.variable_named(trace, tensor)
        updates = (each for each in damage.in_variables(trace) if each.variable == variable)
        candidates = updates if variable else query.tensors(trace, *query.occurrences(trace, name))
        found = next(filter(damage.is_bad, candidates), None)
        if found is None and variable:
            return Finding("clean", f"no recorded update made {variable} non-finite")
        tensor = found or next(query.tensors(trace, *query.occurrences(trace, name)))
    if not isinstance(tensor, Tensor):
        raise UsageError(f"tensor must be a tensor of the trace or its name, not {tensor!r}")
    if origin := OriginSearch(trace).origin(tensor, any_will_do=True):
        return _explain(trace, origin, tensor)
    if tensor.health is None:
        return Finding("unknown", f"the trace has no statistics for {tensor.name}", fix="record with --mode health")
    return Finding("clean", f"{tensor.name} is finite")


def _kernel_message(message: str) -> str:
    return message.rpartition("}} ")[2].partition(" [Op:")[0]


def _ended_the_run(trace: Trace, op: Op, error: RunError | None) -> bool:
    """TensorFlow, Keras and tests catch some errors and go on. Others are raised again in new words."""
    is_last = op.index == len(trace.ops) - 1
    if error is None or op.error is None:
        return is_last
    messages = [error.message, *(error.earlier or ())]
    if any(_kernel_message(op.error.message)[:60] in message for message in messages):
        return is_last or error.type == op.error.type
    # Not every trace says which exceptions the last one was raised from.
    return is_last and error.earlier is None and error.type not in _ASSERTIONS


def _from_error(trace: Trace, search: OriginSearch) -> Finding | None:
    error, failed_ops = overview.ending(trace), query.select(trace, flags=layout.FAILED)
    op = trace.ops[failed_ops[-1]] if len(failed_ops) else None
    if error is not None and error.type in _NOT_FAILURES:
        return None
    if op and op.error and _ended_the_run(trace, op, error):
        for tensor in filter(damage.is_bad, op.inputs):
            if origin := search.origin(tensor, op):
                return _explain(trace, origin, tensor)
        message, sources = _kernel_message(op.error.message), _sources(_batch_behind(trace, op)[0])
        summary = f"{op.name} raised {op.error.type} in step {op.step}"
        return Finding("found", summary, op, op.file, op.line, (op,), None, message, **sources)
    if error is None:
        return None
    file, line = error.place or (None, None)
    message = re.sub(r"\x1b\[\d+m", "", error.message)  # Keras sets a layer's own error in bold.
    for failed in query.events(trace, ElementFailed)[-1:]:
        if failed.led_to(error):
            position = "an element" if failed.index is None else f"element {failed.index}"
            summary = f"{position} raised {error.type} in {failed.stage}"
            # A reader's error has no frame of its own, and is raised at the line that iterates.
            file, line = (file, line) if failed.is_in_function() else failed.place
            # The record has the error's first line, which for a Keras layer says only that there was an error.
            cause = "\n".join([failed.error, *message.splitlines()[1:]])
            return Finding("found", summary, None, file, line, cause=cause, **_sources(failed))
    summary = f"the run ended on {error.type}, raised outside any op"
    return Finding("found", summary, None, file, line, cause=" ".join([message, *error.notes]))


def _verdict(trace: Trace, with_notes: bool) -> Finding:
    search = OriginSearch(trace)
    failure = _from_error(trace, search)
    if failure is not None and failure.origin is not None:
        return failure
    total = None
    for tensor in itertools.chain(damage.in_variables(trace), damage.in_results(trace), damage.on_their_way(trace)):
        if origin := search.origin(tensor):
            return _explain(trace, origin, tensor)
        total = total or (tensor if damage.is_total(tensor) else None)
    # An infinity may have been put in on purpose, but not to end up in a loss.
    origin = OriginSearch(trace).origin(total, any_will_do=True) if total else None
    if total and origin and origin.kind is Kind.INPUT:
        return _explain(trace, origin, total)
    if failure is not None:
        for tensor in damage.in_failed_check(trace, failure.file, failure.line):
            if origin := search.origin(tensor):
                return _explain(trace, origin, tensor)
        return failure
    for each in sorted(mismatches.in_trace(trace), key=lambda each: each.event.how is MismatchKind.OTHER_DRAWS):
        return mismatches.finding_for(each)
    notes = gradient_health.notes(trace) if with_notes else ()
    for gap in overview.gaps(trace):
        if gap.kind not in (GapKind.COMPILED, GapKind.PIPELINE):
            summary = "nothing recorded went wrong, but not all was observed"
            return Finding("unknown", summary, cause=f"not observed: {gap.text}", fix=gap.remedy, notes=notes)
    harmless = len(query.select(trace, flags=layout.NON_FINITE))
    aside = f" ({harmless:,} {'ops' if harmless > 1 else 'op'} had ones that did not)" if harmless else ""
    return Finding("clean", f"no NaN or infinity reached a variable or a result{aside}", notes=notes)


def why(trace: Trace, tensor: Tensor | str | None = None, with_notes: bool = True) -> Finding:
    try:
        finding = _verdict(trace, with_notes) if tensor is None else _from_tensor(trace, tensor)
        unsaid = tuple(
            note for note in mismatches.notes(mismatches.in_trace(trace)) if note.message not in finding.summary
        )
        code = query.code(trace, finding.file, finding.line)
        return dataclasses.replace(finding, code=code, notes=(*unsaid, *finding.notes))
    except protos.MALFORMED as error:
        if isinstance(error, EagerdbgError):
            raise
        raise TraceError(f"{trace.path} has records that make no sense together: {error!r}") from error


def not_reproduced(finding: Finding, summary: str, cause: str) -> Finding:
    return dataclasses.replace(finding, status="unknown", summary=summary, cause=cause, fix=None)
