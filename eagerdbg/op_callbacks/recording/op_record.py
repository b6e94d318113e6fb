"""Measures the tensors of one op, on the way to its record."""

from collections.abc import Sequence
from typing import Any

from eagerdbg._tf.ops.tensors import id_of
from eagerdbg.op_callbacks.marks import Mark, Marks
from eagerdbg.op_callbacks.plans import Plan
from eagerdbg.trace import layout
from eagerdbg.trace.dtypes import RESOURCE
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.encoding import NO_OUTPUT, tensor_id
from eagerdbg.trace.layout import BAD_INPUT, HAS_NAN, LINK, NON_FINITE

#: In health mode, the most that is kept of the values around one error or non-finite result...
MAX_EVIDENCE_BYTES = 4 << 20
#: ...and how often for one site, since a mask can make harmless infinities in every step.
MAX_EVIDENCE_COUNT = 16


class OpRecord:
    """This is the recorder's hot path: it runs between TensorFlow's kernels, on cold caches."""

    too_large: tuple[int, ...] = ()
    made_non_finite = False
    #: The pieces of tfdbg's `tensor_protos` and of our further fields, once there are values.
    _values: tuple[list[bytes], list[bytes]] | None = None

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
        links = blocks = input_ids = output_ids = vectors = b""
        flags = input_flags = position = 0
        for mark in input_marks:
            if mark is None:
                slot, tensor = plan.inputs[position], inputs[position]
                measures, own, block, _ = slot.measure(tensor)
                mark = epoch, LINK.pack(serial, slot.number), tensor_id(id_of(tensor)), slot.kind, own, measures
                blocks += block
                if own & NON_FINITE:
                    flags = BAD_INPUT
                # A handle's mark says which op last updated its variable.
                if slot.kind.dtype != RESOURCE:
                    tensor.__dict__[key] = mark
            links += mark[1]
            input_ids += mark[2]
            input_flags |= mark[4]
            position += 1  # noqa: SIM113

        self.output_count = count = len(outputs)
        holders = outputs
        if updated:
            holders = [*outputs, *(handle for handle, _ in updated)]
            outputs = [*outputs, *(value for _, value in updated)]
        known = mark[5] if plan.same_values and (mark := input_marks[0]) else None
        for slot in plan.outputs:
            position = slot.number
            holder = holders[position]
            measures, own, block, vector = (
                slot.encode(known) if known and slot.kept else slot.measure(outputs[position])
            )
            encoded_id = tensor_id(id_of(holder))
            holder.__dict__[key] = epoch, LINK.pack(serial, position), encoded_id, slot.held_as, own, measures
            flags |= own
            blocks += block
            if position < count:
                output_ids += encoded_id
                vectors += vector

        if flags & NON_FINITE:
            self.made_non_finite = bool(flags & ~input_flags & HAS_NAN or not input_flags & NON_FINITE)
        self.plan, self.flags = plan, flags
        self._tensors = inputs, input_marks, outputs
        self._parts = input_ids, output_ids, vectors, links, blocks

    def _rest(self) -> list[bytes]:
        self._values = self._values or ([self._parts[2]], [])
        return self._values[1]

    def add_error(self, error: BaseException) -> None:
        self.flags |= layout.FAILED
        self._rest().append(encoding.error_field(error))

    def add_evidence(self, room: float) -> None:
        """Keep the values that explain an error or a new non-finite value, as far as they fit."""
        plan = self.plan
        if plan.evidence_count >= MAX_EVIDENCE_COUNT:
            return
        plan.evidence_count += 1
        room = min(room, MAX_EVIDENCE_BYTES)
        for slot, tensor in zip([*plan.inputs, *plan.outputs], [*self._tensors[0], *self._tensors[2]], strict=True):
            if slot.kept and slot.size <= room and (size := sum(map(len, value := slot.value(tensor)))) <= room:
                room -= size
                self._rest().extend(encoding.slot_value(slot.number, value))

    def add_values(self, room: float) -> bool:
        """Keep the outputs, and the inputs that no record has yet. False, keeping none, if `room` is too little."""
        protos: list[bytes] = []
        rest: list[bytes] = []
        used, (inputs, input_marks, outputs) = 0, self._tensors
        unlinked = [(self.plan.inputs[i], inputs[i]) for i, mark in enumerate(input_marks) if mark is None]
        for slot, tensor in [*zip(self.plan.outputs, outputs, strict=True), *unlinked]:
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
        self._values = (protos, self._rest() + rest) if fits else ([NO_OUTPUT] * self.output_count, self._rest())
        return fits

    def encode(self, encoder: encoding.RecordEncoder, time: float, header: bytes) -> bytes | list[bytes]:
        """The framed record; in pieces if it is large."""
        input_ids, output_ids, vectors, links, blocks = self._parts
        if self._values is None:
            return encoder.encode(time, input_ids, output_ids, vectors, header + links + blocks)
        op = header + links + layout.with_too_large(blocks, self.too_large)
        return encoder.encode_with_values(time, input_ids, output_ids, self._values[0], op, self._values[1])
