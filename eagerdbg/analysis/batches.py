"""Finds the batch behind an op, and compares it with the others."""

import statistics
from dataclasses import dataclass

import numpy as np

from eagerdbg.analysis import values
from eagerdbg.analysis.op_types import DELIVERIES
from eagerdbg.analysis.values import magnitude
from eagerdbg.trace import lineage, query
from eagerdbg.trace.events import ElementSeen
from eagerdbg.trace.ops import OpSlot
from eagerdbg.trace.records import Array, Op, Tensor
from eagerdbg.trace.trace import Trace
from eagerdbg.trace.walk import walk

_MAX_OPS_TO_BATCH = 20_000
_BATCHES_COMPARED = 40
#: How many times larger than the usual batch an odd one is; and with no others to compare, than 1.
_ODD = 20.0
_ODD_ALONE = 1e3


def _wrap_behind(trace: Trace, index: int) -> int | None:
    """For an op that opens an optional, the one that filled it. A strategy puts all replicas' batches in one."""
    optional = next(iter(lineage.inputs(trace.ops, index)), None)
    return optional[0] if optional and query.site_of(trace, optional[0]).type == "OptionalFromValue" else None


def _is_delivery(trace: Trace, index: int) -> bool:
    return query.site_of(trace, index).type in DELIVERIES and _wrap_behind(trace, index) is None


def delivery_behind(trace: Trace, op: Op) -> Op | None:
    """The op that gave the nearest batch from which this op's inputs were computed, other than through a variable."""
    if _is_delivery(trace, op.index):
        return op
    first_of_step = int(query.select(trace, steps=op.step)[0])

    def in_step(places: list[OpSlot | None]) -> list[OpSlot]:
        return [place for place in places if place and place[0] >= first_of_step]

    def earlier(place: OpSlot) -> list[OpSlot]:
        index, slot = place
        site = query.site_of(trace, index)
        if site.type in DELIVERIES and (wrap := _wrap_behind(trace, index)) is not None:
            return in_step(lineage.inputs(trace.ops, wrap)[slot : slot + 1])
        if any(output.variable for output in site.outputs):
            return []
        return in_step(lineage.inputs(trace.ops, index))

    for index, _ in walk(in_step(lineage.inputs(trace.ops, op.index)), earlier, limit=_MAX_OPS_TO_BATCH):
        if _is_delivery(trace, index):
            return trace.ops[index]
    return None


def element_behind(trace: Trace, op: Op) -> ElementSeen | None:
    served = op if op.element is not None else delivery_behind(trace, op)
    return None if served is None else query.element_event(trace, served.index, ElementSeen)


@dataclass(frozen=True)
class OddSize:
    tensor: Tensor
    #: In the other batches; None if there are none.
    usual: float | None

    def __str__(self) -> str:
        usual = "" if self.usual is None else f", where others reach about {values.number(self.usual)}"
        return f"values up to {values.number(magnitude(self.tensor))}{usual}"

    def places(self) -> tuple[Tensor, Array] | None:
        if not self.tensor.has_value or self.usual is None:
            return None
        return self.tensor, np.abs(self.tensor.value()) > _ODD * max(self.usual, 1)


def _nearest_others(trace: Trace, delivery: Op) -> list[Op]:
    kinds = [kind.dtype for kind in query.site_of(trace, delivery.index).outputs]
    alike = query.select(trace, lambda site: site.type == delivery.type and [k.dtype for k in site.outputs] == kinds)
    nearest = alike[np.argsort(np.abs(alike - delivery.index), kind="stable")]
    return [trace.ops[index] for index in nearest[1:_BATCHES_COMPARED]]


def odd_size(trace: Trace, delivery: Op) -> OddSize | None:
    """If the batch holds far larger values than the others do."""
    others = _nearest_others(trace, delivery)
    for tensor in filter(values.is_float, delivery.outputs):
        sizes = [magnitude(other.outputs[tensor.slot]) for other in others]
        usual = statistics.median_low(sizes) if sizes else None
        if magnitude(tensor) > (_ODD_ALONE if usual is None else _ODD * max(usual, 1)):
            return OddSize(tensor, usual)
    return None


def usual_size(trace: Trace, delivery: Op) -> float:
    """The largest value in a typical batch."""
    batches = delivery, *_nearest_others(trace, delivery)
    return statistics.median_low(max(map(magnitude, filter(values.is_float, op.outputs)), default=0) for op in batches)


def short_batch(trace: Trace, op: Op) -> tuple[list[Op], int] | None:
    """If the op's replica got no rows: the ops that gave the others theirs, and the number of replicas."""
    stem = query.site_of(trace, op.index).stem
    replicas = len({site.device for site in query.sites(trace) if site.stem == stem})
    if replicas < 2 or not any((tensor.shape or ())[:1] == (0,) for tensor in op.inputs):
        return None
    # A replica past the end of the data gets an empty optional.
    given = query.select(trace, lambda site: site.type in (*DELIVERIES, "OptionalNone"), steps=op.step).tolist()
    before = [index for index in given if index < op.index and _wrap_behind(trace, index) is None]
    shares = [trace.ops[index] for index in before[-replicas:]]
    filled = [
        delivery
        for delivery in shares
        if delivery.type in DELIVERIES and not any(map(values.is_empty, delivery.outputs))
    ]
    return (filled, replicas) if 0 < len(filled) < len(shares) else None
