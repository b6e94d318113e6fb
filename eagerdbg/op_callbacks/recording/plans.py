"""Works out all that is the same in the records of one site, so that the native core can write the later ones.

`_native/ops.h` has the positions in these tuples.
"""

import enum
from typing import NamedTuple

from eagerdbg._tf.types import Attrs
from eagerdbg.op_callbacks import cores
from eagerdbg.op_callbacks.executed_op import ExecutedOp, updates_variables
from eagerdbg.op_callbacks.recording import index_ranges, keras_inputs, op_record, spot_checks
from eagerdbg.op_callbacks.sites import FilteredSite
from eagerdbg.op_callbacks.slots import Slot
from eagerdbg.trace import layout, protos
from eagerdbg.trace.formats import encoding
from eagerdbg.trace.formats.writer import Queue
from eagerdbg.trace.sites import DECODERS, TensorType


class Tail(enum.IntEnum):
    NOTHING = 0
    #: The end of tfdbg's FULL_HEALTH vector.
    COUNTS = 1
    VALUES = 2


class SlotPlan(NamedTuple):
    #: 0 if it is not measured.
    dtype: int
    byte_count: int
    held_as: TensorType
    #: The start of its field in a record, and what follows that.
    entry: bytes
    tail: Tail

    def length(self) -> int:
        return len(self.entry) + (0, encoding.HEALTH_COUNTS.size, self.byte_count)[self.tail]


class Plan(NamedTuple):
    site: FilteredSite
    attrs: Attrs
    stem: str
    #: Whether such an op may update variables.
    updates: bool
    #: None for ops that a filter leaves out. They only count towards the names of others.
    site_id: int | None
    #: What goes before the ids of the inputs, the ids of the outputs, and the lengths of our own fields.
    start: bytes = b""
    before_outputs: bytes = b""
    op_tag: bytes = protos.varint(layout.OP_FIELD << 3 | 2)
    order_tag: bytes = protos.varint(layout.ORDER_FIELD << 3 | 2)
    inputs: tuple[SlotPlan, ...] = ()
    outputs: tuple[SlotPlan, ...] = ()
    same_values: bool = False
    #: Whether its 1st, 2nd, 4th... run needs the recorder's own code.
    spot_checked: bool = False
    #: Whether the recorder has to hear of each such op, to take a closer look once it is written.
    looked_at: bool = False
    selects: bool = False
    #: Until the site has kept evidence so often, that is left to the recorder's own code too.
    max_evidence: int = 0
    queue: Queue | None = None
    #: The size up to which the trace may grow by such records.
    limit: float = 0.0


def _slot_plan(slot: Slot, keeps_values: bool, in_tfdbg: bool) -> SlotPlan:
    if slot.dtype is None:
        entry = encoding.NO_OUTPUT if keeps_values and in_tfdbg else slot.unmeasured.vector
        return SlotPlan(0, 0, slot.held_as, entry, Tail.NOTHING)
    byte_count = slot.size * slot.dtype.itemsize
    if keeps_values:
        prefix = slot.value_prefix()
        length = len(prefix) + byte_count
        start = encoding.output_start(length) if in_tfdbg else encoding.slot_start(slot.number, length)
        entry = start + prefix
        tail = Tail.VALUES
    elif slot.health_prefix is not None:
        entry = slot.health_prefix
        tail = Tail.COUNTS
    else:
        entry = b""
        tail = Tail.NOTHING
    return SlotPlan(slot.kind.dtype, byte_count, slot.held_as, entry, tail)


def is_looked_at(site: FilteredSite) -> bool:
    return site.site.type in DECODERS or index_ranges.are_watched(site)


def plan(op: ExecutedOp, site: FilteredSite, queue: Queue, limit: float) -> Plan | None:
    """For the site of an op that has just been recorded or left out. None if each such op needs the recorder's code."""
    keeps_values = site.mode == "full"
    output_count = len(op.outputs)
    known = site, site.attrs, site.stem, updates_variables(op.type)
    if site.seeded or op.type in keras_inputs.DELIVERIES:
        return None
    if site.declared is None:
        return None if site.wanted or op.updated else Plan(*known, site_id=None)
    needed = [slot for slot in (*site.inputs, *site.outputs) if slot.dtype is not None or (slot.kept and keeps_values)]
    if not all(cores.current().can_plan(slot.kind.dtype) for slot in needed):
        return None
    inputs = tuple(_slot_plan(slot, keeps_values, False) for slot in site.inputs)
    outputs = tuple(_slot_plan(slot, keeps_values, slot.number < output_count) for slot in site.outputs)
    if sum(slot.length() for slot in inputs + outputs) > op_record.most_values(limit):
        return None
    site_id, encoder = site.declared
    return Plan(
        *known,
        site_id,
        encoder.start(sum(slot.length() for slot in outputs[:output_count])),
        encoder.before_outputs,
        inputs=inputs,
        outputs=outputs,
        same_values=site.same_values,
        spot_checked=op.type in spot_checks.NOW_AND_THEN,
        looked_at=is_looked_at(site),
        selects=op.type.startswith("Select"),
        max_evidence=op_record.MAX_EVIDENCE_COUNT,
        queue=queue,
        limit=float(limit),
    )
