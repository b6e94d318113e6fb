"""Adds to a finding what the guard knew of the real run, of which the trace is a replay."""

import dataclasses
import os

from eagerdbg.analysis import overview
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.why import proofs
from eagerdbg.analysis.why.finding import Finding, not_all_observed, with_plain_cause
from eagerdbg.graphs import effects
from eagerdbg.trace import lineage, query, tags
from eagerdbg.trace.events import FaultKind, Guarded, GuardFault, Spike
from eagerdbg.trace.records import Op
from eagerdbg.trace.trace import Trace

_NO_OP_AT_FAULT = "its ops, run one by one, stay finite"


def came_from_another_worker(finding: Finding) -> bool:
    origin = finding.origin
    # NCCL's own op joins only the devices of one process.
    return origin is not None and effects.is_collective(origin.type) and origin.type != "NcclAllReduce"


def without_trace(finding: Finding) -> Finding:
    assert finding.origin is not None
    summary = f"the NaN or infinity in step {finding.origin.step} came from another worker"
    cause = "this worker's own input and gradients were finite until they were added to those of the others"
    return Finding("unknown", summary, cause=cause, fix="see the output of the other workers")


def _is_sure(trace: Trace, origin: Op) -> bool:
    """Whether the op has what it had in the real run, since that comes from the batch alone."""
    ops = [origin, *map(trace.ops.__getitem__, lineage.ancestors(trace.ops, origin.index))]
    return not any(op.opaque or effects.reads_state(op.type) for op in ops)


def _of_spike(trace: Trace, fault: GuardFault, spike: Spike) -> Finding:
    index = None if spike.op is None else query.processes(trace)[0].index_of_serial(spike.op)
    op = None if index is None else trace.ops[index]
    times = f"{spike.loss / spike.level:,.1f} times its recent level of {spike.level:.4g}"
    summary = f"the loss was {spike.loss:.4g} in step {op.step if op else fault.number}, {times}"
    element = tags.element(tags.OUTPUT, None, spike.tag or "[]")
    sources = tuple(source for row in spike.rows if element.rows for source in element.rows[row])
    cause = "no few rows carry it: the whole batch is unusual, or the weights have changed for the worse"
    fix = None
    if rows := fault.proof.rows if fault.proof else spike.rows:
        cause = f"{len(rows)} of the batch's rows {'carry' if rows[1:] else 'carries'} it"
        fix = "look at that input's values and its label"
    finding = Finding("found", summary, cause=cause, fix=fix)
    if op is not None:
        finding = dataclasses.replace(finding, origin=op, file=op.file, line=op.line, path=(op,))
    return dataclasses.replace(finding, batch=element.sources, rows=tuple(spike.rows), sources=sources)


def of_guarded_run(trace: Trace) -> Finding:
    """For the trace that stands for a guarded run as a whole."""
    guarded = next(iter(query.events(trace, Guarded)), None)
    if guarded is not None and guarded.fault is not None:
        summary = f"the guard met a fault in step {guarded.fault}, and this folder has no trace of it"
        return Finding("unknown", summary, fix="see what the run printed")
    if gap := overview.unobserved(trace, besides=[overview.GapKind.GUARD]):
        return not_all_observed(gap, "the guard has left no fault here")
    if guarded is None or not guarded.steps:
        return Finding("unknown", "the guard saw no step of training", fix="run without --guard")
    steps = "1 step" if guarded.steps == 1 else f"{guarded.steps:,} steps"
    return Finding("clean", f"the guard found no fault in {steps}")


def amended(trace: Trace, finding: Finding) -> Finding:
    fault = next(iter(query.events(trace, GuardFault)), None)
    if fault is None:
        return finding
    is_lost = finding.origin is None and fault.how is FaultKind.NON_FINITE
    if fault.spike is not None:
        finding = _of_spike(trace, fault, fault.spike)
    elif is_lost or (fault.departure and not (finding.origin and _is_sure(trace, finding.origin))):
        summary = f"the fault was noticed in step {fault.number}, but did not happen again in the replay"
        finding = Finding("unknown", summary, cause=fault.departure or _NO_OP_AT_FAULT)
    elif fault.input_doubt and finding.origin and finding.origin.type == "IteratorGetNext":
        fix = "`eagerdbg run` without --guard watches all code, and names the line"
        finding = with_plain_cause(finding, fault.input_doubt, fix)
    if fault.proof is not None and (finding.origin is not None or fault.spike is not None):
        finding = proofs.applied(finding, fault.proof)
    if fault.change is not None and finding.origin is not None and not finding.proved:
        cause = f"{fault.change}, and the loss has risen since. {finding.cause or ''}".rstrip()
        where = f" at {os.path.basename(fault.change.place[0])}:{fault.change.place[1]}" if fault.change.place else ""
        finding = dataclasses.replace(finding, cause=cause, fix=f"check the schedule or the code that sets it{where}")
    if fault.epoch is not None and fault.batch is not None:
        later = finding.origin.step - fault.number if finding.origin else 0
        where = f"epoch {fault.epoch}, batch {fault.batch + later}, counting from 0"
        finding = dataclasses.replace(finding, summary=f"{finding.summary} ({where})")
    notes = tuple(Note(NoteKind.GUARD, "", text) for text in fault.notes)
    # A row of one replica's share is no row of the batch.
    return dataclasses.replace(finding, rows=() if fault.is_split else finding.rows, notes=(*finding.notes, *notes))
