"""Follows one non-finite value back to where it began."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from eagerdbg._tf import names
from eagerdbg.analysis import overview
from eagerdbg.analysis.op_types import DELIVERIES, VARIABLE_READS
from eagerdbg.analysis.values import Value, is_bad, is_float, lowest, values_in
from eagerdbg.analysis.why.suspects import Hop, suspects
from eagerdbg.trace import events, layout, query, tags
from eagerdbg.trace.records import Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

#: Which input of a collective op has the key.
_INSTANCE_KEYS = {"CollectiveReduce": 3, "CollectiveGather": 3}
_MAX_COLLECTIVES = 500


class OriginKind(enum.Enum):
    OP = enum.auto()
    INPUT = enum.auto()
    PIPELINE_DATA = enum.auto()
    PIPELINE_CODE = enum.auto()
    COMPILED = enum.auto()
    VARIABLE = enum.auto()
    PLAIN_DATASET = enum.auto()
    #: It may come from an op that the trace has lost.
    LOST = enum.auto()


@dataclass(frozen=True)
class FaultOrigin:
    kind: OriginKind
    hop: Hop
    #: In a pipeline, the element at fault.
    call: events.ElementSeen | None = None

    def path(self) -> list[Op]:
        ops = [self.hop.op]
        for hop in self.hop.onward():
            ops.append(hop.tensor.producer or ops[-1])
        return list({op.index: op for op in ops}.values())


def _bad_rows(tensor: Tensor, size: int) -> list[int] | None:
    """The rows that hold non-finite values, if the tensor's value was kept and has this many rows."""
    if not tensor.has_value or not tensor.shape or tensor.shape[0] != size or not is_bad(tensor):
        return None
    return np.flatnonzero(~np.isfinite(tensor.value()).reshape(size, -1).all(axis=1)).tolist()


def _is_deliberate(hop: Hop) -> bool:
    """Whether an infinity was put there on purpose, as in a mask or a running minimum."""
    tensor = hop.tensor
    op = hop.tensor.op
    if hop.value == Value.NAN or (tensor.health and tensor.health.nan_count):
        return False
    if tensor.slot < 0 or op.type in ("Const", "ReadVariableOp"):
        return hop.value == Value.NEGATIVE or math.prod(tensor.shape or ()) == 1
    return op.type == "Log" and names.LOG_SUM_EXP.is_in(op.stack)


def _is_unmeasured(tensor: Tensor) -> bool:
    """Whether an input may have held a NaN without the trace showing it."""
    return tensor.health is None and (is_float(tensor) or tensor.dtype == "resource")


#: An op's index, a slot, and the kind of value that is followed there.
_HopKey = tuple[int, int, Value]


def _key(hop: Hop) -> _HopKey:
    return hop.tensor.op.index, hop.tensor.slot, hop.value


class OriginSearch:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._has_lost_ops = overview.has_lost_ops(trace)
        #: What has been followed already, and led to nothing but deliberate infinities.
        self._harmless: set[_HopKey] = set()

    def _through_pipeline(self, hop: Hop) -> list[Hop] | FaultOrigin:
        """Follow a value that came out of tf.data's kernels to the function call that put it in."""
        trace = self._trace
        op = hop.op
        process = query.process_of(trace, op.index)
        call = query.element_event(trace, op.index, events.ElementSeen)
        rows = _bad_rows(hop.tensor, len(op.element.rows)) if op.element and op.element.rows else None
        row_at_fault = rows[0] if rows else None
        while call is not None:
            calls = tags.calls(call.tag, row_at_fault)
            before = (process.event(events.ElementReturned, call_id) for call_id in calls)
            if (returned := next(filter(None, before), None)) is None:
                is_lost = self._has_lost_ops and not all(
                    process.event(events.ElementSeen, call_id) for call_id in calls
                )
                return FaultOrigin(OriginKind.LOST if is_lost else OriginKind.PIPELINE_DATA, hop, call)
            if any(link and process.place(link) is None for link in returned.bad):
                return FaultOrigin(OriginKind.LOST, hop, call)
            tensors = [query.tensor_at(trace, *place) for place in filter(None, map(process.place, returned.bad))]
            made = [Hop(t, value, hop) for t in tensors if t and t.producer for value in values_in(t)]
            if made := [lead for lead in made if hop.value in (lead.value, Value.NAN)]:
                return made
            call = process.event(events.ElementSeen, returned.id)
            row_at_fault = None
            if not returned.bad_inputs:
                return FaultOrigin(OriginKind.PIPELINE_CODE, hop, call)
        return FaultOrigin(OriginKind.INPUT, hop)

    def _inside_tfdbg_call(self, hop: Hop) -> list[Hop]:
        """TensorFlow's dumps have a function's nodes just before its call, with no edge between them."""
        flags = query.column(self._trace, "flags")
        numbers = query.column(self._trace, "number")
        start = index = hop.tensor.op.index
        while start and numbers[start - 1] < 0:
            start -= 1
        inner = [t for at in range(start, index) if flags[at] & layout.NON_FINITE for t in self._trace.ops[at].outputs]
        return [Hop(tensor, value, hop) for tensor in inner[::-1] for value in values_in(tensor)][:1]

    def _on_other_replicas(self, hop: Hop) -> list[Hop]:
        """The ops of one collective have a key in common, and no edge between them."""
        op = hop.tensor.op
        position = next((at for start, at in _INSTANCE_KEYS.items() if op.type.startswith(start)), None)
        if position is None and op.type != "NcclAllReduce":
            return []

        def key(peer: Op) -> object:
            if position is None:
                return peer.attrs.get("shared_name")
            return peer.attrs.get("instance_key") or [lowest(tensor) for tensor in peer.inputs[position : position + 1]]

        alike = query.select(self._trace, lambda site: site.type == op.type, layout.NON_FINITE, op.step)
        nearest = sorted(alike.tolist(), key=lambda index: abs(index - op.index))[:_MAX_COLLECTIVES]
        peers = [peer for peer in map(self._trace.ops.__getitem__, nearest) if peer.inputs and key(peer) == key(op)]
        return [Hop(peer.inputs[0], value, hop, peer) for peer in peers for value in values_in(peer.inputs[0])]

    def _earlier(self, hop: Hop) -> list[Hop] | FaultOrigin:
        tensor = hop.tensor
        op = hop.tensor.op
        if tensor.slot < 0:
            if tensor.variable:
                return FaultOrigin(OriginKind.VARIABLE, hop)
            if self._has_lost_ops and not query.column(self._trace, "flags")[op.index] & layout.BAD_INPUT:
                return FaultOrigin(OriginKind.LOST, hop)
            served = (hop.user or op).element is not None and not _is_deliberate(hop)
            return self._through_pipeline(hop) if served else FaultOrigin(OriginKind.INPUT, hop)
        if op.type in DELIVERIES and op.element and op.element.stage == tags.OUTPUT:
            return self._through_pipeline(hop)
        if op.type.startswith("IteratorGetNext"):
            return FaultOrigin(OriginKind.PLAIN_DATASET, hop) if op.inputs else self._through_pipeline(hop)
        if found := suspects(hop) or (self._inside_tfdbg_call(hop) if op.opaque else []):
            return found
        if found := self._on_other_replicas(hop):
            return found
        if op.opaque:
            return FaultOrigin(OriginKind.COMPILED, hop)
        producers = [tensor.op.type for tensor in op.inputs if tensor.producer]
        if op.type.startswith("Optional") and any(producer.startswith("IteratorGetNext") for producer in producers):
            return FaultOrigin(OriginKind.PLAIN_DATASET, hop)
        if op.type in VARIABLE_READS or op.type == "VariableV2":
            return FaultOrigin(OriginKind.VARIABLE, hop)
        if self._has_lost_ops and any(map(_is_unmeasured, op.inputs)):
            return FaultOrigin(OriginKind.LOST, hop)
        return FaultOrigin(
            OriginKind.INPUT if op.type in ("Const", "Placeholder", names.ARGUMENT_OP) else OriginKind.OP, hop
        )

    def origin(self, tensor: Tensor, user: Op | None = None, any_will_do: bool = False) -> FaultOrigin | None:
        """None if the tensor holds nothing but deliberate infinities, unless `any_will_do`."""
        return self.follow([Hop(tensor, value, None, user) for value in values_in(tensor)], any_will_do)

    def follow(self, hops: list[Hop], any_will_do: bool = False) -> FaultOrigin | None:
        """Goes back from the likeliest of these, and from the others if that leads only to deliberate infinities."""
        leads: dict[_HopKey, list[Hop]] = {}
        fallback = None
        for hop in walk(hops, lambda later: leads[_key(later)], depth_first=True, key=_key):
            leads[_key(hop)] = []
            if _key(hop) in self._harmless:
                continue
            earlier = self._earlier(hop)
            if isinstance(earlier, list):
                leads[_key(hop)] = earlier
                # A NaN made from deliberate infinities, as by a softmax over a masked row, begins where it is made.
                if hop.value == Value.NAN and fallback is None and all(lead.value != Value.NAN for lead in earlier):
                    fallback = FaultOrigin(OriginKind.OP, hop)
            elif earlier.kind in (OriginKind.PIPELINE_DATA, OriginKind.PIPELINE_CODE) or not _is_deliberate(hop):
                return earlier
            elif any_will_do:
                fallback = fallback or earlier
        self._harmless.update(key for key in leads if key[2] != Value.NAN)
        return fallback
