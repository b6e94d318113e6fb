"""Measures the tensors of one op, on the way to its record."""

import math

from eagerdbg._tf.ops.tensors import id_of
from eagerdbg.op_callbacks.executed_op import ExecutedOp
from eagerdbg.op_callbacks.origins import Origin, Origins, measures_of
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.trace import layout
from eagerdbg.trace.dtypes import RESOURCE
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.encoding import tensor_id
from eagerdbg.trace.layout import BAD_INPUT, HAS_NAN, LINK, NON_FINITE

#: In health mode, the most that is held of the values around one error or non-finite result...
MAX_EVIDENCE_BYTES = 4 << 20
#: ...and how often for one site, since a mask can make harmless infinities in every step.
MAX_EVIDENCE_COUNT = 16


def most_values(max_bytes: float) -> float:
    """The bytes of values that one record may have, in a trace of at most this size."""
    return min(encoding.MAX_RECORD_BYTES, max_bytes / 4)


class OpRecord:
    """With the Python core this is the recorder's hot path: it runs between TensorFlow's kernels, on cold caches."""

    too_large: tuple[int, ...] = ()
    #: Whether its values may explain a non-finite one: it made that, got it from Python, or selected it.
    is_evidence = False
    #: The pieces of tfdbg's `tensor_protos` and of our further fields, once there are values.
    _values: tuple[list[bytes], list[bytes]] | None = None

    def __init__(
        self, op: ExecutedOp, site: FilteredSite, serial: int, origins: Origins, input_origins: list[Origin | None]
    ) -> None:
        inputs = op.inputs
        outputs = op.outputs
        updated = op.updated
        key = origins.key
        epoch = origins.epoch
        links = blocks = input_ids = output_ids = vectors = orders = b""
        flags = input_flags = position = 0
        for origin in input_origins:
            if origin is None:
                slot = site.inputs[position]
                tensor = inputs[position]
                _, own, block, _, order = slot.measure(tensor)
                origin = epoch, LINK.pack(serial, slot.number), tensor_id(id_of(tensor)), slot.kind, own, block
                blocks += block
                orders += order
                if own & NON_FINITE:
                    flags = BAD_INPUT
                # A handle's origin says which op last updated its variable.
                if slot.kind.dtype != RESOURCE:
                    tensor.__dict__[key] = origin
            links += origin[1]
            input_ids += origin[2]
            input_flags |= origin[4]
            position += 1  # noqa: SIM113

        self.output_count = count = len(outputs)
        holders = outputs
        if updated:
            holders = [*outputs, *(handle for handle, _ in updated)]
            outputs = [*outputs, *(value for _, value in updated)]
        known = measures_of(input_origins[0]) if site.same_values else None
        for slot in site.outputs:
            position = slot.number
            holder = holders[position]
            measures, own, block, vector, order = (
                slot.encode(known) if known and slot.kept else slot.measure(outputs[position])
            )
            encoded_id = tensor_id(id_of(holder))
            holder.__dict__[key] = epoch, LINK.pack(serial, position), encoded_id, slot.held_as, own, block
            flags |= own
            blocks += block
            orders += order
            if position < count:
                output_ids += encoded_id
                vectors += vector

        if flags & NON_FINITE:
            made = flags & ~input_flags & HAS_NAN or not input_flags & NON_FINITE
            chose = op.type.startswith("Select") and measures and 0 < measures[0] < slot.size
            self.is_evidence = bool(made or chose or flags & BAD_INPUT)
        self.site = site
        self.flags = flags
        self._tensors = inputs, input_origins, outputs
        self._parts = input_ids, output_ids, vectors, links
        self._blocks = blocks
        self._orders = orders

    def _rest(self) -> list[bytes]:
        self._values = self._values or ([self._parts[2]], [])
        return self._values[1]

    def add_error(self, error_type: str, message: str) -> None:
        self.flags |= layout.FAILED
        self._rest().append(encoding.error_field(error_type, message))

    def add_health_of_inputs(self) -> None:
        """The record then shows that this op made its NaN, also in a trace that has lost the ops before it."""
        for slot, origin in zip(self.site.inputs, self._tensors[1], strict=True):
            if origin is not None and origin[5]:
                self._blocks += layout.in_slot(origin[5], slot.number)
                self._orders += layout.ORDER.pack(math.nan)

    def evidence(self) -> bytes:
        """The values of its inputs and outputs, as far as they fit, encoded as fields of an event."""
        site = self.site
        room = MAX_EVIDENCE_BYTES
        fields = list[bytes]()
        for slot, tensor in zip([*site.inputs, *site.outputs], [*self._tensors[0], *self._tensors[2]], strict=True):
            value = slot.value(tensor) if slot.kept and slot.size <= room else []
            if value and (size := sum(map(len, value))) <= room:
                room -= size
                fields += encoding.slot_value(slot.number, value)
        return b"".join(fields)

    def add_values(self, room: float) -> None:
        """Keep the outputs, and the inputs that no record has yet. Those beyond `room` bytes are `too_large`."""
        protos: list[bytes] = []
        rest: list[bytes] = []
        used, (inputs, input_origins, outputs) = 0, self._tensors
        unlinked = [(self.site.inputs[i], inputs[i]) for i, origin in enumerate(input_origins) if origin is None]
        for slot, tensor in [*zip(self.site.outputs, outputs, strict=True), *unlinked]:
            value = slot.value(tensor) if slot.kept else []
            size = sum(map(len, value))
            if used + size > room:
                self.too_large += (slot.number,)
                value = []
                size = 0
            used += size
            if 0 <= slot.number < self.output_count:
                protos += encoding.output_value(value)
            elif value:
                rest += encoding.slot_value(slot.number, value)
        self._values = protos, self._rest() + rest

    def encode(self, encoder: encoding.RecordEncoder, time: float, header: bytes) -> bytes | list[bytes]:
        """The framed record; in pieces if it is large."""
        input_ids, output_ids, vectors, links = self._parts
        own = encoding.own_fields(header + links + layout.with_too_large(self._blocks, self.too_large), self._orders)
        if self._values is None:
            return encoder.encode(time, input_ids, output_ids, vectors, own)
        return encoder.encode_with_values(time, input_ids, output_ids, self._values[0], own, self._values[1])
