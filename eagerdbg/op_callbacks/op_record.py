"""Measures the tensors of one op, on the way to its record."""

from collections.abc import Sequence
from typing import Any

from eagerdbg._tf.tensors import flat_view, id_of
from eagerdbg.op_callbacks.marks import Mark, Marks
from eagerdbg.op_callbacks.plans import Plan, Slot
from eagerdbg.trace import dtypes, encoding, layout
from eagerdbg.trace.encoding import HEALTH_COUNTS, NO_OUTPUT, tensor_id
from eagerdbg.trace.health import Measures, measure
from eagerdbg.trace.layout import ALL_ZERO, BAD_INPUT, FLOAT_BLOCK, HAS_INF, HAS_NAN, LINK

#: In health mode, the most that is kept of the values around one error or non-finite result...
MAX_EVIDENCE_BYTES = 4 << 20
#: ...and how often for one site, since a mask can make harmless infinities in every step.
MAX_EVIDENCE_COUNT = 16


def _block(slot: Slot, measures: Measures, flags: int = 0) -> bytes:
    if slot.integer:
        return layout.integer_block(slot.number, flags, measures)
    return FLOAT_BLOCK.pack(slot.number, flags, *measures)


def _flags(measures: Measures) -> int:
    return (HAS_NAN if measures[0] else 0) | (HAS_INF if measures[1] or measures[2] else 0)


class OpRecord:
    __slots__ = (
        "_blocks", "_input_ids", "_inputs", "_links", "_output_ids", "_outputs", "_protos", "_rest", "_unlinked",
        "flags", "made_non_finite", "output_count", "plan", "too_large",
    )  # fmt: skip

    def __init__(
        self,
        plan: Plan,
        serial: int,
        marks: Marks,
        inputs: Sequence[Any],
        input_marks: list[Mark | None],
        outputs: Sequence[Any],
        updated: list[tuple[Any, Any]],
    ) -> None:
        key, epoch = marks.key, marks.epoch
        blocks: list[tuple[Slot, Measures]] = []
        unlinked = []
        links = input_ids = b""
        flags = input_flags = 0
        for slot, tensor, mark in zip(plan.inputs, inputs, input_marks, strict=True):
            if mark is None:
                measures, own_flags = None, 0
                if slot.dtype is not None:
                    measures = measure(flat_view(tensor, slot.dtype))
                    blocks.append((slot, measures))
                    if own_flags := _flags(measures):
                        flags = BAD_INPUT
                mark = (
                    epoch,
                    LINK.pack(serial, slot.number),
                    tensor_id(id_of(tensor)),
                    slot.kind,
                    own_flags,
                    measures,
                )
                unlinked.append((slot, tensor))
                # A handle's mark says which op last updated its variable.
                if slot.kind.dtype != dtypes.RESOURCE:
                    tensor.__dict__[key] = mark
            links += mark[1]
            input_ids += mark[2]
            input_flags |= mark[4]

        self.output_count = count = len(outputs)
        holders = outputs
        if updated:
            holders = [*outputs, *(handle for handle, _ in updated)]
            outputs = [*outputs, *(value for _, value in updated)]
        known = input_marks[0][5] if plan.same_values and input_marks and input_marks[0] else None
        protos: list[bytes] = []
        output_ids = b""
        vectors = plan.mode == "health"
        for slot, tensor, holder in zip(plan.outputs, outputs, holders, strict=True):
            measures, own_flags, proto = None, 0, NO_OUTPUT
            if slot.dtype is not None:
                measures = known or measure(flat_view(tensor, slot.dtype))
                blocks.append((slot, measures))
                nan, neg_inf, pos_inf, zeros, negatives = measures[:5]
                if nan or neg_inf or pos_inf:
                    flags |= (own_flags := _flags(measures))
                elif zeros == slot.size:
                    flags |= ALL_ZERO
                if vectors:
                    positives = slot.size - nan - neg_inf - pos_inf - zeros - negatives
                    proto = slot.health_prefix + HEALTH_COUNTS.pack(neg_inf, pos_inf, nan, negatives, zeros, positives)
            encoded_id = tensor_id(id_of(holder))
            holder.__dict__[key] = (
                epoch,
                LINK.pack(serial, slot.number),
                encoded_id,
                slot.kind,
                own_flags,
                measures,
            )
            if slot.number < count:
                output_ids += encoded_id
                if vectors:
                    protos.append(proto)

        self.plan, self.flags = plan, flags
        self.made_non_finite = bool(flags & HAS_NAN > input_flags & HAS_NAN or (flags & HAS_INF and not input_flags))
        self.too_large: tuple[int, ...] = ()
        self._inputs, self._outputs, self._unlinked = inputs, outputs, unlinked
        self._links, self._input_ids, self._output_ids = links, input_ids, output_ids
        self._blocks, self._protos = blocks, protos
        self._rest: list[bytes] = []

    def add_error(self, error: BaseException) -> None:
        self.flags |= layout.FAILED
        self._rest.append(encoding.error_field(error))

    def add_evidence(self, room: float) -> None:
        """Keep the values that explain an error or a new non-finite value, as far as they fit."""
        plan = self.plan
        if plan.evidence_count >= MAX_EVIDENCE_COUNT:
            return
        plan.evidence_count += 1
        room = min(room, MAX_EVIDENCE_BYTES)
        for slot, tensor in zip([*plan.inputs, *plan.outputs], [*self._inputs, *self._outputs], strict=True):
            if slot.kept and slot.size <= room and (size := sum(map(len, value := slot.value(tensor)))) <= room:
                room -= size
                self._rest += encoding.slot_value(slot.number, value)

    def add_values(self, room: float) -> bool:
        """Keep the outputs, and the inputs that no record has yet. False, keeping none, if `room` is too little."""
        protos: list[bytes] = []
        rest: list[bytes] = []
        used = 0
        for slot, tensor in [*zip(self.plan.outputs, self._outputs, strict=True), *self._unlinked]:
            value = slot.value(tensor) if slot.kept else []
            size = sum(map(len, value))
            if used + size > encoding.MAX_RECORD_BYTES:
                self.too_large += (slot.number,)
                value, size = [], 0
            used += size
            if 0 <= slot.number < self.output_count:
                protos += encoding.output_value(value)
            elif value:
                rest += encoding.slot_value(slot.number, value)
        fits = used <= room
        self._protos = protos if fits else [NO_OUTPUT] * self.output_count
        self._rest += rest if fits else []
        return fits

    def encode(self, encoder: encoding.RecordEncoder, time: float, header: bytes) -> bytes:
        op = header + self._links
        for slot, measures in self._blocks:
            op += _block(slot, measures, layout.TOO_LARGE if slot.number in self.too_large else 0)
        return encoder.encode(time, self._input_ids, self._output_ids, self._protos, op, self._rest)
