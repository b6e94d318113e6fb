"""Makes a finding of the origin of a non-finite value."""

import dataclasses

from eagerdbg._tf import error_text, names
from eagerdbg.analysis import batches, growth, overview
from eagerdbg.analysis.notes import Note, NoteKind
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.overview import GapKind
from eagerdbg.analysis.stacks import ran_inside
from eagerdbg.analysis.values import number
from eagerdbg.analysis.why import blame, causes, columns, mismatches, statistics
from eagerdbg.analysis.why.causes import gradients, labels
from eagerdbg.analysis.why.causes.cause import FROM_OUTSIDE, Cause, CauseKind, Fix
from eagerdbg.analysis.why.causes.overflows import UNSCALED
from eagerdbg.analysis.why.finding import Finding, with_gap, with_plain_cause
from eagerdbg.analysis.why.origins import FaultOrigin, OriginKind, OriginSearch
from eagerdbg.trace import query
from eagerdbg.trace.events import BadArrayRows, ElementSeen, GuardFault
from eagerdbg.trace.records import Op, Source, Tensor
from eagerdbg.trace.trace import Trace

_LOSE_OPS = GapKind.FILTER, GapKind.STEPS, GapKind.DAMAGE
_EXPLAINING_GAPS = {
    OriginKind.COMPILED: [GapKind.FUNCTIONS, GapKind.COMPILED],
    OriginKind.PLAIN_DATASET: [GapKind.PIPELINE],
    OriginKind.LOST: [GapKind.TRIMMED],
    OriginKind.VARIABLE: [GapKind.TRIMMED],
}
#: Weights that have grown this much are the cause, even of a formula that has a sturdier form.
_BEYOND_DOUBT = 1e3


def with_cause(finding: Finding, cause: Cause) -> Finding:
    text = f"{cause.text}; {cause.aside}" if cause.aside else cause.text
    return dataclasses.replace(finding, cause=text, fix=cause.fix and cause.fix.value, _cause_kind=cause.kind)


def _since(trace: Trace, grown: growth.Growth) -> str:
    if grown.since is not None:
        first = grown.since[0]
        last = grown.since[-1]
        return f"from step {first}" if first == last else f"from a step between {first} and {last}"
    if grown.onset is None:
        return f"before step {trace.ops[0].step}, where the recording begins"
    update, count = grown.onset
    # A loop with no Keras optimizer in it counts no steps.
    return f"from step {update.step}" if trace.ops[-1].step else f"from their update {count}"


def _name(grown: growth.Growth) -> str:
    return "a variable" if grown.variable == names.UNNAMED_VARIABLE else grown.variable


def _diverged(trace: Trace, finding: Finding, op: Op, cause: Cause, grown: growth.Growth) -> Finding:
    text = f"{_name(grown)} holds values up to {number(grown.last)}"
    if grown.onset is not None or grown.since is not None:
        text = f"{_name(grown)} grew from {number(grown.first)} to {number(grown.last)}"
    summary = f"the weights diverged {_since(trace, grown)}, until {finding.summary}"
    finding = dataclasses.replace(finding, summary=summary, _diverged=True)
    then = f". Then {cause.text}"
    delivery = batches.delivery_behind(trace, grown.onset[0] if grown.onset else op)
    if delivery and grown.onset and (odd := batches.odd_size(trace, delivery)) and odd.usual is not None:
        text += f", after the batch of step {delivery.step} held {odd}"
        cause = Cause(text + then, Fix.REPAIR_INPUT, at=odd.places(), kind=cause.kind)
        return blame.with_places(trace, with_cause(finding, cause), delivery, cause)
    fix = Fix.LOWER_RATE if growth.trained(trace) else None
    if delivery and (usual := batches.usual_size(trace, delivery)) >= UNSCALED:
        text = f"{text}, on batches with values up to {number(usual)}"
        fix = Fix.SCALE_INPUTS
    finding = blame.with_batch(dataclasses.replace(finding, _batch_role="innocent"), batches.element_behind(trace, op))
    return with_cause(finding, Cause(text + then, fix, kind=cause.kind))


def _by_size(trace: Trace, finding: Finding, origin: FaultOrigin, cause: Cause) -> Finding:
    """Either the batch is odd, or the weights have grown, or the formula is frail."""
    op = origin.hop.op
    delivery = batches.delivery_behind(trace, op)
    odd = delivery and batches.odd_size(trace, delivery)
    if odd and odd.usual is not None:
        cause = dataclasses.replace(cause, aside=f"this batch holds {odd}", fix=Fix.REPAIR_INPUT, at=odd.places())
    elif grown := growth.growth(trace, growth.weights_behind(trace, op)):
        has_own_fix = cause.fix not in (None, Fix.FLOAT32, Fix.SCALE_INPUTS, Fix.BOUND_EXPONENT)
        if not has_own_fix or grown.last >= _BEYOND_DOUBT:
            return _diverged(trace, finding, op, cause, grown)
        aside = f"{_name(grown)} has grown to {number(grown.last)} {_since(trace, grown)}"
        cause = dataclasses.replace(cause, aside=aside)
    return blame.with_rows(trace, with_cause(finding, cause), origin, cause)


def _on_an_empty_replica(trace: Trace, finding: Finding, op: Op) -> Finding | None:
    if (short := batches.short_batch(trace, op)) is None:
        return None
    shares, replicas = short
    count = sum((delivery.outputs[0].shape or (1,))[0] for delivery in shares)
    text = (
        f"the batch of step {op.step} has only {count} row{'' if count == 1 else 's'} for {replicas} replicas, "
        f"so a replica gets none, and {op.type} has no values to work on"
    )
    sources = tuple(source for delivery in shares if delivery.element for source in delivery.element.sources)
    return with_cause(
        dataclasses.replace(finding, batch=sources, _batch_role="whole"),
        Cause(text, Fix.DROP_REMAINDER, kind=CauseKind.NO_VALUES),
    )


def _through_where(trace: Trace, origin: FaultOrigin, cause: Cause) -> Cause:
    """Adds that the value did harm only in the backward pass, if a tf.where is why."""
    for hop in origin.hop.onward():
        if hop.op.phase == "forward" and hop.after and hop.after.op.phase == "backward":
            return gradients.behind_where(trace, hop.op, cause)
    return cause


def _made_by_op(trace: Trace, finding: Finding, origin: FaultOrigin) -> Finding:
    op = origin.hop.op
    cause = _through_where(trace, origin, causes.cause_of(trace, origin.hop))
    if any(tensor.health is None and tensor.producer is None and tensor.dtype == "unknown" for tensor in op.inputs):
        cause = dataclasses.replace(cause, text=f"{cause.text} (or an input that the dump does not have)")
    if on_replica := _on_an_empty_replica(trace, finding, op):
        return on_replica
    # The user cannot change a line of Keras's.
    is_in_keras = ran_inside(op.forward or op, names.KERAS_LAYER_LOSS_OR_METRIC)
    out_of_reach = is_in_keras and cause.fix not in (None, *FROM_OUTSIDE)
    if out_of_reach:
        cause = dataclasses.replace(cause, fix=None)
    if cause.by_size:
        return _by_size(trace, finding, origin, cause)
    cause = dataclasses.replace(cause, text=cause.text + columns.throughout(origin.hop))
    finding = blame.with_rows(trace, with_cause(finding, cause), origin, cause)
    return dataclasses.replace(finding, fix=Fix.REPAIR_INPUT.value) if out_of_reach and finding.rows else finding


def _with_rival(trace: Trace, finding: Finding, origin: FaultOrigin) -> Finding:
    """Where the trace cannot tell which branch a tf.where selected."""
    for hop in origin.hop.onward():
        other = OriginSearch(trace).follow([hop.rival]) if hop.rival else None
        if other and hop.user and (op := other.hop.op) != origin.hop.op:
            text = (
                f"both branches of {hop.user.name} hold {hop.value}, and the trace cannot tell which it selected; "
                f"--mode full can. The other comes from {op.name}"
            )
            notes = (*finding.notes, Note(NoteKind.CANDIDATE, op.name, text, op.file, op.line))
            return dataclasses.replace(finding, summary=f"{finding.summary}, or else {op.name} did", notes=notes)
    return finding


def _from_mismatch(trace: Trace, origin: FaultOrigin, reached: Tensor) -> Finding | None:
    for mismatch in mismatches.in_trace(trace):
        if mismatch.call is not None and mismatch.call.index == origin.hop.op.index:
            finding = mismatches.finding_for(mismatch)
            whole = tuple({step.index: step for step in (*finding.path, *origin.path())}.values())
            finding = dataclasses.replace(finding, path=whole, damage=reached)
            if mismatch.op and mismatch.op.error:
                return of_error(trace, finding, mismatch.op)
            return blame.with_element(finding, batches.element_behind(trace, mismatch.op or origin.hop.op))
    return None


def of_error(trace: Trace, finding: Finding, op: Op) -> Finding:
    """Adds the cause and the input of an op that raised."""
    cause = labels.cause_of(op, error_text.kernel_message(op.error.message if op.error else ""))
    return blame.with_places(trace, with_cause(finding, cause), op, cause)


def _bad_array_rows(trace: Trace, op: Op) -> tuple[Source, ...]:
    """All of them: an early trace does not say which one was in the op's batch."""
    noted = [event for event in query.events(trace, BadArrayRows) if event.step <= op.step]
    return tuple(Source("row", None, row, label=name) for name, row in noted[-1].bad) if noted else ()


def _beside_the_batch(trace: Trace, finding: Finding, op: Op) -> Finding:
    """For a value that did not come with the batch."""
    finding = dataclasses.replace(finding, rows=(), sources=(), _batch_role="beside")
    return blame.with_batch(finding, batches.element_behind(trace, op))


def _in_variable(finding: Finding, origin: FaultOrigin, what: str) -> Finding:
    """The guard checks the variables from its first step on, so no step that it has seen put the value there."""
    held = origin.hop.tensor.variable or next(
        (given.variable for given in origin.hop.op.inputs if given.variable), None
    )
    name = "a variable" if held in (None, names.UNNAMED_VARIABLE) else f"the variable {held}"
    text = "it had that value before the step: from its initializer, from weights that were loaded, or by assignment"
    finding = dataclasses.replace(finding, summary=f"{name} held {what}")
    return with_plain_cause(finding, text + columns.first_place(origin.hop), "check what sets or loads that variable")


def _only_seen(trace: Trace, finding: Finding, origin: FaultOrigin, what: str) -> Finding:
    """For a value that came from outside the recorded ops."""
    gaps = {gap.kind: gap for gap in overview.gaps(trace)}
    op = origin.hop.op
    finding = dataclasses.replace(finding, summary=f"the input held {what}", _only_seen=True)
    if adapted := statistics.cause_of(trace, origin):
        finding = dataclasses.replace(finding, summary=f"a layer's adapted statistics held {what}")
        return with_cause(_beside_the_batch(trace, finding, op), adapted)
    in_data = dataclasses.replace(causes.IN_DATA, text=causes.IN_DATA.text + columns.describe(trace, origin.hop))
    cause = _through_where(trace, origin, in_data)
    finding = blame.with_rows(trace, with_cause(finding, cause), origin, in_data)
    if origin.kind in (OriginKind.PIPELINE_DATA, OriginKind.PIPELINE_CODE) and (item := blame.item_on(finding.path)):
        record = query.element_event(trace, item.index, ElementSeen)
        file, line = record.place if record else (op.file, op.line)
        text = "__getitem__ made it outside TensorFlow, or read it" + columns.describe(trace, origin.hop)
        finding = dataclasses.replace(finding, summary=f"the PyDataset gave {what}", file=file, line=line)
        return with_plain_cause(finding, text, finding.fix) if cause is in_data else finding
    if origin.kind is OriginKind.PIPELINE_DATA or (origin.kind is OriginKind.INPUT and cause is not in_data):
        return finding
    if origin.kind is OriginKind.PIPELINE_CODE and origin.call:
        file, line = origin.call.place
        summary = f"Python code in {origin.call.stage} returned {what}"
        text = "code outside TensorFlow, such as NumPy, made it or read it" + columns.first_place(origin.hop)
        finding = dataclasses.replace(finding, summary=summary, file=file, line=line)
        return with_plain_cause(finding, text, "look at that function's result")
    if origin.kind in (OriginKind.INPUT, OriginKind.VARIABLE) and op.type not in DELIVERIES and op.element is None:
        finding = _beside_the_batch(trace, finding, op)
    if origin.kind is OriginKind.VARIABLE and query.events(trace, GuardFault):
        return _in_variable(finding, origin, what)
    if origin.kind is OriginKind.INPUT and gaps.keys().isdisjoint(_LOSE_OPS):
        text = "no recorded op made it: it came from Python or NumPy, or from before the recording"
        text += columns.first_place(origin.hop)
        return with_plain_cause(finding, text, "check the array that this line is given")
    if origin.kind is OriginKind.PLAIN_DATASET and (arrays := _bad_array_rows(trace, op)):
        return dataclasses.replace(finding, summary=f"the arrays given to fit held {what}", sources=arrays)
    summary = f"the {what}, comes from code that was not observed"
    finding = dataclasses.replace(finding, status="unknown", summary=summary)
    for kind in (*_EXPLAINING_GAPS.get(origin.kind, ()), *_LOSE_OPS):
        if kind in gaps:
            return with_gap(finding, gaps[kind])
    fix = "start recording earlier, or find the first bad step with --guard"
    return with_plain_cause(finding, "it was there before the recording began", fix)


def explain(trace: Trace, origin: FaultOrigin, reached: Tensor) -> Finding:
    op = origin.hop.op
    if origin.kind is OriginKind.COMPILED and (finding := _from_mismatch(trace, origin, reached)):
        return finding
    what = f"{origin.hop.value} in step {op.step}"
    summary = f"{op.name} made {what}" + (f", in the gradient of {op.forward.name}" if op.forward else "")
    finding = Finding("found", summary, op, op.file, op.line, tuple(origin.path()), reached)
    if origin.kind is OriginKind.OP:
        finding = _made_by_op(trace, finding, origin)
    else:
        finding = _only_seen(trace, finding, origin, f"{what}, first seen at {op.name}")
    return _with_rival(trace, finding, origin)
